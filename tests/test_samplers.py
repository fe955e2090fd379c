"""The samplers that are ours, through `train`, and the Kendall runs that came before them."""

import json

import numpy as np
import pytest
import torch
from test_resume import stop_at

import hyperkendall as hk
from hyperkendall.data.synthetic import lesion, synthetic_lesions, synthetic_streets
from hyperkendall.training.plan import plan_run
from hyperkendall.training.state import State

BRIEF = {"steps": 22, "batch_size": 2, "window": (24, 24), "device": "cpu", "save_every": 1}
PAIRS = [("energy-unet", "energy"), ("kendall-outline", "energy"), ("kendall-watson", "elbo")]
PAIRS += [("kendall", "energy")]


def stopped(monkeypatch, data, out, **settings):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        stop_at(patch, 18)
        hk.train(data, out, **BRIEF | settings)
    return out


def weights(run):
    return (run / "model.safetensors").read_bytes()


@pytest.mark.parametrize(("model", "loss"), PAIRS)
def test_a_stopped_run_in_mixed_precision_ends_the_same(tmp_path, monkeypatch, model, loss):
    data = synthetic_lesions((6, 0, 2))
    settings = BRIEF | {"model": model, "loss": loss, "precision": "bfloat16"}
    resumed = hk.train(data, stopped(monkeypatch, data, tmp_path / "a", **settings), **settings)
    assert weights(resumed) == weights(hk.train(data, tmp_path / "b", **settings))
    assert 0 <= hk.evaluate(resumed, data)["ged"] <= 2


@pytest.mark.parametrize("named", [{}, {"model": "kendall"}], ids=["default", "named"])
def test_a_run_begun_with_coarse_kernels_goes_on_by_its_own_command(tmp_path, monkeypatch, named):
    data = synthetic_lesions((6,))
    then = {"model": "kendall-mixture", "model_options": {"smooth": False, "disc": False}} | named
    record = json.loads(
        (stopped(monkeypatch, data, tmp_path / "a", **then) / "config.json").read_bytes()
    )
    for table, key in [
        ("", "fill"),
        ("", "sharp"),
        ("model_options", "smooth"),
        ("model_options", "disc"),
    ]:
        del record["config"].get(table, record["config"])[key]
    record["config"]["model_options"].setdefault("components", 4)  # every latent stored it then
    (tmp_path / "a/config.json").write_text(json.dumps(record))
    resumed = hk.train(data, tmp_path / "a", **BRIEF | named)
    assert weights(resumed) == weights(hk.train(data, tmp_path / "b", **BRIEF | then))


@pytest.mark.parametrize(
    ("settings", "model"),
    [
        ({"steps": 14000, "model_options": {"temperature": 3.0}}, "kendall-mixture"),
        ({"loss": "elbo"}, "kendall-mixture"),
        ({"loss_options": {"variety": 1.0}, "model_options": {"stride": 1}}, "energy-unet"),
        ({"loss": hk.EnergyScore()}, "energy-unet"),
    ],
)
def test_settings_with_no_model_find_the_one_that_takes_them(tmp_path, settings, model):
    assert plan_run(synthetic_lesions((2,)), tmp_path, settings).run.config.model == model


def test_the_shipped_model_is_the_default_one_trained_for_longer(tmp_path):
    shipped = vars(hk.load("lidc").config)
    default = vars(plan_run(synthetic_lesions((2,)), tmp_path, {"window": (64, 64)}).run.config)
    assert {k for k in default if default[k] != shipped[k]} <= {
        "steps",
        "model_options",
        "average",
        "keep",
        "validations",
        "validation_cases",
    }
    assert shipped["model_options"] | {"crop": None, "widths": 0} == default["model_options"] | {
        "widths": 0
    }


def two_objects():
    images, masks = zip(*(lesion(0, index) for index in range(8)), strict=True)
    return hk.from_arrays(np.tile(images, 2)[:, 0], np.tile(masks, 2))


@pytest.mark.parametrize(
    ("data", "settings", "message"),
    [
        (two_objects(), {"model": "kendall-outline"}, "100% of the masks.*several pieces"),
        (synthetic_streets((2,)), {"model": "kendall-outline"}, "has 8 besides"),
        (synthetic_lesions((2,)), {"model": "energy-unet", "loss": "elbo"}, "can't be trained"),
        (synthetic_lesions((2,)), {"loss": "ce"}, "pixel loss"),
        (synthetic_lesions((2,)), {"loss_options": {"varity": 1}}, "mean 'variety'"),
        (synthetic_lesions((2,)), {"model": "unet", "loss": "energy"}, "sampler's loss"),
        (synthetic_lesions((2,)), {"model": "kendall-mixture", "loss": "energy"}, "a mixture"),
    ],
)
def test_what_cannot_work_is_refused_before_any_file(tmp_path, data, settings, message):
    with pytest.raises(hk.InputError, match=message):
        hk.train(data, tmp_path / "run", steps=1, **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("make", [hk.EnergyUNet, hk.OutlineUNet])
@pytest.mark.parametrize("size", [(1, 1), (3, 50), (37, 53)])
def test_any_size_gives_samples_of_that_size(make, size):
    model = make().eval()
    model.presence_head[-1].bias.data.fill_(20)
    samples = model.sample(torch.rand(2, 1, *size), 3)
    assert samples.shape == (2, 3, *size) and samples.flatten(2).any(2).all()


@pytest.mark.parametrize("make", [hk.EnergyUNet, hk.OutlineUNet])
def test_the_energy_score_reads_no_value_back_from_the_device(make):
    images, target = torch.empty(2, 1, 20, 20), torch.empty(2, 3, 20, 20, dtype=torch.uint8)
    model, loss = make(crop=16).to("meta"), hk.EnergyScore()
    loss.asks = False
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "autocast", lambda *_, **__: torch.enable_grad())
        assert loss(model, images.to("meta"), target.to("meta"), 0.1)["loss"].is_meta


@pytest.mark.parametrize("model", ["unet", "energy-unet"])
def test_muon_takes_most_weights_and_adam_the_rest(tmp_path, model):
    run = plan_run(synthetic_lesions((2,)), tmp_path, {"model": model, "optimizer": "muon"}).run
    state = State(run.build(), run.config, torch.device("cpu"))
    muon, adam = (
        sum(p.numel() for group in each.param_groups for p in group["params"])
        for each in (state.muon, state.optimizer)
    )
    assert muon > 5 * adam and muon + adam == sum(p.numel() for p in state.model.parameters())


def test_an_image_smaller_than_the_window_is_seen_as_in_training(tmp_path):
    """Small cells among larger ones were once missed, even in the training set."""
    image, masks = lesion(0, 1)
    data = hk.from_arrays([image[0]], [masks], splits=["train"])
    plain = {"window": (64, 64), "scales": (1, 1), "flip": False, "jitter": 0.0, "steps": 2}
    model = hk.load_model(hk.train(data, tmp_path / "run", batch_size=2, **plain))
    window, target = (each[0] for each in plan_run(data, tmp_path / "other", plain).batches[0])
    assert not window[0, target[0] == 255].any() and window.sum().isclose(torch.tensor(image.sum()))
    seen = []
    model.standardise.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    assert model.sample(torch.tensor(image)[None], 2).shape == (1, 2, 48, 48)
    assert seen[0].shape == (1, 1, 64, 64) and seen[0].sum().isclose(window.sum())
