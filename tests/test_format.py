"""Runs stored in format 1 still open, score and resume.

A model's names and shapes can change without our doing, through transformers or timm. If that test
fails, stored runs no longer open: write a migration in `load_model`, don't update the checksum.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import save

from hyperkendall.models.catalogue import build_model
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.runs import open_run

FORMAT_1 = {
    "resnet18": "e37ea0aa0750",
    "segformer": "f114ece6498c",
    "stdc": "6faa17c80c98",
    "bisenet": "e4281d6a07bd",
    "unet": "51b93a04f6c9",
    "gaussian": "d8553c0c94b2",
    "kendall": "8a9734e665e9",
    "gaussian-mixture": "4cc8d62450af",
    "kendall-mixture": "4d034d9553ea",
}


def layout(name):
    weights = build_model(name, 3, 5).state_dict()
    listing = sorted((key, tuple(value.shape)) for key, value in weights.items())
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", FORMAT_1)
def test_names_and_shapes_of_weights(name):
    assert layout(name) == FORMAT_1[name]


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
