"""A user's own network, loss and arrays, through `import hyperkendall as hk`."""

import monai
import numpy as np
import pytest
import segmentation_models_pytorch as smp
import torch
import torch.nn.functional as F
from conftest import TINY, hyperkendall, save
from monai.data import MetaTensor
from PIL import Image
from test_resume import outcome, stop_at
from torch import nn
from torch.autograd import grad

import hyperkendall as hk
from hyperkendall.data.synthetic import lesion
from hyperkendall.models import catalogue

SCANS, RATERS = map(np.stack, zip(*(lesion(3, index) for index in range(30)), strict=True))
IMAGES, MASKS = np.uint8(255 * SCANS[:, 0]), RATERS.max(1)
BRIEF = {"steps": 12, "batch_size": 4, "window": (32, 32), "save_every": 4, "validations": 2}
BRIEF |= {"device": "cpu"}


@pytest.fixture(scope="module")
def data():
    return hk.from_arrays(IMAGES, MASKS)


def small(outputs=2):
    return nn.Sequential(nn.Conv2d(1, 4, 3, padding=1), nn.ReLU(), nn.Conv2d(4, outputs, 1))


class Learned(nn.Module):
    """A loss with a weight of its own."""

    def __init__(self):
        super().__init__()
        self.sharpness = nn.Parameter(torch.tensor(1.0))

    def forward(self, logits, target):
        return F.cross_entropy(self.sharpness * logits, target)


class Awkward(nn.Module):
    """With tied and frozen weights, a `view`, a kept activation, and a dict for an answer."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Conv2d(1, 4, 3, 2, 1), nn.Conv2d(4, 2, 1)
        self.middle = self.again = nn.Conv2d(4, 4, 3, padding=1)
        self.first.bias.requires_grad_(False)

    def forward(self, images):
        self.seen = maps = self.again(self.middle(self.first(images)).relu())
        return {"out": self.last(maps.view(len(maps), -1).view(maps.shape))}


PAIRS = {
    "smp": lambda: (
        smp.Unet("resnet18", 2, None, decoder_channels=(8, 8), in_channels=1, classes=2),
        hk.HyperULLoss(t=1.5),
    ),
    "monai": lambda: (
        monai.networks.nets.UNet(2, 1, 2, (4, 8), (2,), dropout=0.1),
        monai.losses.DiceCELoss(to_onehot_y=True, softmax=True),
    ),
    "one logit": lambda: (small(1), nn.BCEWithLogitsLoss()),
    "awkward": lambda: (Awkward(), Learned()),
    "deep supervision": lambda: (
        monai.networks.nets.DynUNet(
            2, 1, 2, [3] * 3, [1, 2, 2], [2, 2], [4] * 3, deep_supervision=True
        ),
        monai.losses.DiceLoss(softmax=True, weight=2.0),
    ),
}


@pytest.mark.parametrize("name", PAIRS)
def test_a_network_and_a_loss_train_resume_evaluate_and_predict(data, tmp_path, monkeypatch, name):
    def train(folder, seed):
        torch.manual_seed(seed)
        network, loss = PAIRS[name]()
        return hk.train(data, tmp_path / folder, model=network, loss=loss, average=0.5, **BRIEF)

    straight = train("straight", 0)
    with monkeypatch.context() as stopping, pytest.raises(KeyboardInterrupt):
        stop_at(stopping, 10)
        train("stopped", 0)
    assert outcome(train("stopped", 1)) == outcome(straight)  # whatever the new one holds

    network = PAIRS[name]()[0]
    run = hk.load(straight, model=network)
    scores, result = hk.evaluate(straight, data, "val", model=network), run.predict(IMAGES[0])
    assert scores["miou"] == pytest.approx(run.read("result.json")["validation_score"], abs=1e-3)
    files = hk.predict(run, save(tmp_path / "a.png", IMAGES[0]), tmp_path / "out")
    assert np.array_equal(Image.open(files[0]), result.mask)
    assert np.allclose(result.uncertainty, 1 - result.probabilities.max(0), atol=1e-6)


def test_a_loss_object_trains_as_its_name_does(data, tmp_path):
    named = hk.train(data, tmp_path / "a", loss_options={"t": 1.5}, **TINY | BRIEF)
    given = hk.train(data, tmp_path / "b", loss=hk.HyperULLoss(t=1.5), **TINY | BRIEF)
    assert outcome(given) == outcome(named) and hk.load(given).config.loss_options["t"] == 1.5
    with pytest.raises(hk.InputError, match="holds a different run"):
        hk.train(data, given, loss=hk.HyperULLoss(t=2.0), **TINY | BRIEF)


def test_train_changes_the_network_and_load_does_not(data, tmp_path, caplog):
    first = hk.train(data, tmp_path / "a", model=(network := small()), **BRIEF)
    kept = hk.load_model(first, model=small()).network[0].weight
    assert torch.equal(network[0].weight, kept) and "trained before" not in caplog.text

    hk.train(data, tmp_path / "b", model=network, **BRIEF)
    assert "trained before" in caplog.text
    assert torch.equal(hk.load(first, network, "cpu").model.network[0].weight, kept)
    hk.train(data, first, model=network, **BRIEF)
    assert "already finished" in caplog.text and not torch.equal(network[0].weight, kept)


def test_a_run_of_one_s_own_network_says_what_it_needs(data, lesions, tmp_path):
    run = hk.train(data, tmp_path / "run", model=small(), **BRIEF)
    assert "model=network" in hyperkendall("evaluate", run, lesions, check=False).stderr
    with pytest.raises(hk.InputError, match="doesn't fit this network"):
        hk.load(run, model=Awkward())
    with pytest.raises(hk.InputError, match="holds a different run"):
        hk.train(data, run, model=Awkward(), **BRIEF)
    assert hk.evaluate(run, lesions, model=small())["images"] == 24  # a folder, after arrays


def test_our_own_sampler_can_be_given_as_an_object(tmp_path):
    def sampler():
        return hk.ProbabilisticUNet(latent="gaussian", crop=32)

    run = hk.train(hk.from_arrays(IMAGES, RATERS), tmp_path, model=sampler(), steps=2, batch_size=2)
    loaded = hk.load(run, model=sampler())
    assert loaded.config.window == (32, 32) and loaded.sample(IMAGES[0], 3).shape == (3, 48, 48)


class Pairs(torch.utils.data.Dataset):
    def __init__(self, flips=False):
        self.flips = flips

    def __len__(self):
        return len(IMAGES)

    def __getitem__(self, index):
        axes = [-1] if self.flips and torch.rand(()) < 0.5 else []
        return torch.tensor(IMAGES[index][None]).flip(axes), torch.tensor(MASKS[index]).long().flip(
            axes
        )


def test_a_torch_dataset_trains_as_its_arrays_do(data, tmp_path):
    runs = [
        hk.train(each, tmp_path / str(i), **TINY | BRIEF) for i, each in enumerate([data, Pairs()])
    ]
    assert outcome(runs[0]) == outcome(runs[1])
    shuffled = hk.from_arrays(IMAGES[::-1], MASKS[::-1])
    assert hk.evaluate(runs[0], shuffled)["confusion"] == hk.evaluate(runs[0], Pairs())["confusion"]


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"data": Pairs(flips=True)}, "random transforms"),
        ({"data": torch.utils.data.DataLoader(Pairs())}, "give its `dataset`"),
        ({"data": (IMAGES, MASKS)}, "from_arrays"),
        ({"model": small(), "encoder_rate": 0.1}, "needs a model with a part"),
        ({"model": nn.Conv2d}, "an instance"),
        ({"model": small(3)}, "the data has 2 classes"),
        ({"model": small(), "model_options": {"depth": 1}}, "Give an object its own"),
        ({"loss": nn.CrossEntropyLoss}, "an instance"),
        ({"loss": lambda logits: logits}, "must take"),
        ({"model": "gaussian", "loss": nn.CrossEntropyLoss()}, "can't be trained with"),
        ({"model": "gaussian", "model_options": {"group_order": 5}}, "Unknown option"),
        ({"model": "kendall", "model_options": {"components": 3}}, "Unknown option"),
    ],
)
def test_a_mistake_is_named_and_claims_no_folder(data, tmp_path, changes, message):
    with pytest.raises(hk.InputError, match=message):
        hk.train(**{"data": data, "out": tmp_path, "model": "unet"} | BRIEF | changes)
    assert not (tmp_path / "config.json").exists()


def test_registered_functions_take_their_own_options(data, tmp_path, monkeypatch):
    def scaled(logits, target, gamma=1.0):
        return gamma * F.cross_entropy(logits, target)

    def plain(bands, classes, width=4, activation=nn.ReLU):
        return nn.Sequential(nn.Conv2d(bands, width, 1), activation(), nn.Conv2d(width, classes, 1))

    for table in ["LOSSES", "MODELS"]:  # so that other tests don't see them
        monkeypatch.setitem(getattr(catalogue, table), "mine", None)
    hk.register_loss("mine", scaled)
    hk.register_model("mine", plain, steps=1)
    mine = {"model": "mine", "loss": "mine", "model_options": {"width": 6}}
    runs = [
        hk.load(hk.train(data, tmp_path / f"{g}", loss_options={"gamma": g}, **mine))
        for g in (1, 3)
    ]
    (once,), (thrice,) = (run.read("metrics.jsonl") for run in runs)
    assert (
        thrice["loss"] == pytest.approx(3 * once["loss"])
        and runs[0].model.network[0].out_channels == 6
    )
    with pytest.raises(hk.InputError, match="Did you mean 'gamma'"):
        hk.train(data, tmp_path / "typo", loss_options={"gama": 2}, **mine)


def test_objects_that_training_changed_still_resume_and_edited_ones_do_not(
    data, tmp_path, monkeypatch
):
    weights, seen = [1.0, 2.0], []

    def loss(logits, target):
        seen.append(1)
        return F.cross_entropy(logits, target, torch.tensor(weights))

    call = {"model": nn.Sequential(nn.LazyConv2d(2, 1)), "loss": loss} | BRIEF
    with monkeypatch.context() as stopping, pytest.raises(KeyboardInterrupt):
        stop_at(stopping, 10)
        hk.train(data, tmp_path, **call)
    assert hk.load(hk.train(data, tmp_path, **call), call["model"]).finished
    weights[1] = 5.0
    with pytest.raises(hk.InputError, match="holds a different run"):
        hk.train(data, tmp_path, **call)


def test_a_study_never_takes_one_run_for_another(tmp_path, monkeypatch):
    monkeypatch.setitem(catalogue.LOSSES, "mine", None)
    hk.register_loss("mine", lambda logits, target: F.cross_entropy(logits, target))
    settings = TINY | {"loss": "mine", "steps": 1, "seed": np.int64(0)}
    folds = [
        hk.from_arrays(IMAGES, MASKS, splits=["train"] * n + ["test"] * (30 - n)) for n in (9, 20)
    ]
    runs = [hk.Experiment(fold, settings, variant="a/b") for fold in folds]
    results = hk.run_experiments(
        [*runs, hk.Experiment(folds[0], settings | {"flip": True})], tmp_path
    )
    assert sorted(results["test.images"]) == [10, 21]

    with pytest.raises(hk.InputError, match="Two experiments"):
        hk.run_experiments(
            [hk.Experiment(folds[0], {"steps": n}, variant="x") for n in (1, 2)], tmp_path
        )
    hk.register_loss("mine", lambda logits, target: -F.cross_entropy(logits, target))
    with pytest.raises(hk.InputError, match="other settings or code"):
        hk.run_experiments(runs, tmp_path)


def test_validation_images_never_pass_for_test_images(tmp_path, monkeypatch):
    def split(*order):
        return hk.from_arrays(IMAGES, MASKS, splits=np.repeat(["train", *order], 10))

    with monkeypatch.context() as stopping, pytest.raises(KeyboardInterrupt):
        stop_at(stopping, 10)
        hk.train(split("val", "test"), tmp_path, **TINY | BRIEF)
    with pytest.raises(hk.InputError, match="now for validation"):
        hk.train(split("test", "val"), tmp_path, **TINY | BRIEF)
    again = hk.from_arrays(IMAGES[10:20], MASKS[10:20], splits=["test"] * 10)
    assert "chose the run's weights" in hk.evaluate(tmp_path, again)["warnings"][1]


@pytest.mark.parametrize("classes, side", [(3, 16), (9, 16), (3, 4)])
@pytest.mark.parametrize("name", [n for n in catalogue.LOSSES if n not in ("elbo", "energy")])
def test_the_losses_take_the_tensors_of_monai_s_loaders(name, classes, side):
    torch.manual_seed(0)
    given, found = (torch.randn(2, classes, side, side), torch.randint(classes, (2, 1, 16, 16))), []
    for kind in (torch.clone, MetaTensor):
        torch.manual_seed(0)
        logits, target = kind(given[0]).requires_grad_(), kind(given[1].float())
        value = catalogue.build_loss(name, {})(logits, target)
        found.append([torch.Tensor(x).numpy(force=True) for x in (value, *grad(value, logits))])
    for plain, theirs in zip(*found, strict=True):
        assert np.allclose(plain, theirs, atol=1e-6)
