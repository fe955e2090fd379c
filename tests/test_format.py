"""What users wrote and stored with the release at 2a622f3 still works.

Everything in `format-1/` came from that release. If a test here fails, write a migration, and don't
update the fixture. Names of weights can change without our doing, through timm.
"""

import json
import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from conftest import forked, save
from safetensors.torch import save_file

import hyperkendall as hk
from hyperkendall.data.synthetic import synthetic_lesions
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.runs import load_model, open_run
from hyperkendall.training.state import State, load_checkpoint

STORED = Path(__file__).with_name("format-1")
SETTINGS = {"model": "unet", "model_options": {"widths": [4], "depth": 1}, "steps": 40}
SETTINGS |= {"learning_rate": 0.05, "precision": "float32", "device": "cpu"}


def write_folder(root):
    """Patients in the names and ids from 1, both of which are read differently now."""
    for patient, number in np.ndindex(8, 3):
        y, x = np.mgrid[:16, :16]
        ids = 1 + (x > 3 + patient) + (y > 8 + number)
        save(root / f"images/P{patient}_s{number}.png", np.uint8(60 * ids + (7 * x + 3 * y) % 23))
        save(root / f"masks/P{patient}_s{number}.png", np.uint8(ids))
    return root


def test_a_stopped_run_scores_and_ends_as_it_did_in_format_1(tmp_path):
    """`format-1/run` was stopped after step 20, and `expected.json` is from that release too."""
    data, run = write_folder(tmp_path / "data"), shutil.copytree(STORED / "run", tmp_path / "run")
    expected = json.loads((STORED / "expected.json").read_bytes())
    scores = evaluate(run, data)
    assert scores["confusion"] == expected["confusion"]
    split = open_run(run).read("split.json")
    patients = {name[:2] for name in split["train"]}
    assert scores["leaked_images"] == sum(name[:2] in patients for name in split["test"]) > 0

    train(data, run, **SETTINGS)
    losses = [line["loss"] for line in open_run(run).read("metrics.jsonl")]
    assert np.allclose(losses, expected["losses"], rtol=0.01)
    for name in ["config.json", "split.json"]:
        assert (run / name).read_bytes() == (STORED / "run" / name).read_bytes()


def made_up(name, shape):
    """A weight that follows from its name, so that the fixture needn't hold any."""
    noise = torch.tensor(np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape))
    if len(shape) > 1 and not name.endswith(("mean", "std")):
        return (noise / np.prod(shape[1:]) ** 0.5).float()
    return (name.endswith(("weight", "var", "std")) + noise.clamp(-3, 3) / 10).float()


def outputs(model):
    """A segmenter's logits, or a sampler's, with the densities of its codes."""
    images, codes = made_up("images", (1, 3, 40, 48)) * 50, made_up("codes", (2, 1, 6))
    if not hasattr(model, "prior"):
        return model(images)[..., ::6, ::6].flatten()
    codes, target = torch.nn.functional.normalize(codes, dim=-1), (images[:, 0] > 0).long()
    densities = [
        each.log_prob(codes) for each in (model.prior(images), model.posterior(images, target))
    ]
    logits = model.decode(images, codes.transpose(0, 1))[..., ::9, ::9]
    return torch.cat([each.flatten() for each in (logits, *densities)])


def stored_run(name, folder):
    """Writes a run as that release did, and returns its record and its weights."""
    with np.load(STORED / "models.npz") as file:
        record = json.loads(file[name].tobytes())
    (folder / "config.json").write_text(record["config.json"])
    weights = {key: made_up(key, shape) for key, shape in record["shapes"].items()}
    save_file(weights, folder / "model.safetensors")
    return record, weights


MODELS = ["resnet18", "segformer", "stdc", "bisenet", "unet", "segformer with the later form"]
MODELS += ["gaussian", "kendall", "gaussian-mixture", "kendall-mixture"]


@pytest.mark.parametrize("name", MODELS)
def test_each_model_gives_its_old_outputs_and_finds_its_moments(tmp_path, name):
    record, weights = stored_run(name, tmp_path)
    expected = torch.tensor(record["outputs"])
    torch.testing.assert_close(
        outputs(load_model(tmp_path)), expected, rtol=1e-3, atol=1e-3 * expected.std()
    )

    run = open_run(tmp_path)
    parts = ["model", "averaged"] if run.config.average else ["model"]
    checkpoint = {
        f"{part}.{key}": value.clone() for part in parts for key, value in weights.items()
    }
    for index, key in enumerate(record["optimised"]):  # each weight is its own moment
        moments = {
            "step": torch.tensor(1.0),
            "exp_avg": weights[key],
            "exp_avg_sq": weights[key] ** 2,
        }
        checkpoint |= {f"optimizer.{index}.{kind}": value for kind, value in moments.items()}
    save_file(checkpoint, tmp_path / "checkpoint.safetensors", {"notes": "{}"})
    load_checkpoint(state := State(run.build(), run.config, torch.device("cpu")), tmp_path)
    assert all(
        torch.equal(state.optimizer.state[p]["exp_avg"], p) for p in state.model.parameters()
    )


def test_stored_results_open_whole_and_still_draw(tmp_path):
    results = hk.Results(STORED, "cpu")
    files = sorted(results.path("").glob("lidc-latents-kendall-other-beta-seed?.json"))
    arm = results.family("lidc", "latents").one(model="kendall", beta=1)
    assert list(arm["test.ged"]) == [json.loads(path.read_bytes())["test"]["ged"] for path in files]
    assert arm.usual.items() >= {"kl": "exact", "k": 4, "ramp": 0}.items() and len(files) == 2
    assert results.where(loss="hyperul-later").distinct("t") == [2.718]
    steep = results.where(loss="hyperul", t=1.02)
    assert steep.usual.items() >= {"h_r": 1, "normalise": False}.items()

    shutil.copytree(STORED / "results", tmp_path / "results")
    tables = [f"hyperul-table-{n}" for n in range(1, 7)] + [
        f"kendall-table-{n}" for n in range(1, 5)
    ]
    others = ["hyperul-verdicts", "hyperul-pixels", "hyperul-gains", "hyperul-sweeps"]
    others += ["hyperul-stages", "kendall-verdicts", "kendall-scores"]
    assert len(hk.figures(tmp_path, tables + others)) == 17
    assert f"{arm['test.ged'].mean():.3f}" in (tmp_path / "kendall-table-3.md").read_text("utf-8")


def test_a_stored_config_still_trains(tmp_path):
    results = STORED / "results/cpu"
    config = json.loads((results / "lidc-latents-gaussian-seed0.json").read_bytes())["config"]
    assert "group_order" in config["model_options"]
    run = train(synthetic_lesions((4,)), tmp_path, **config | {"steps": 1})
    assert open_run(run).config.loss_options["beta"] == 5


@pytest.mark.parametrize("name", ["own_data", "own_loop"])
def test_the_released_tutorials_run_unchanged(tmp_path, name):
    """Each script is the code cells of that tutorial, which assert what they show."""
    forked(STORED / f"{name}.txt", cwd=tmp_path)
