"""The papers' data sets and recipes, on small generated folders."""

import numpy as np
import pytest
from conftest import TINY, save
from PIL import Image

from hyperkendall.data.streets import CITYSCAPES_IDS, UAVID
from hyperkendall.data.synthetic import street, synthetic_lesions, synthetic_streets
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.prediction import predict
from hyperkendall.training.runs import open_run


def cityscapes(split, index):
    name = f"{split}/ulm/ulm_{split}_{index:06}"
    return f"leftImg8bit/{name}_leftImg8bit.png", f"gtFine/{name}_gtFine_labelIds.png"


def uavid(split, index):
    sequence = f"uavid_{split}/seq{index + 10 * len(split)}"
    return f"{sequence}/Images/000000.png", f"{sequence}/Labels/000000.png"


@pytest.mark.parametrize(
    "layout, encoding, images",
    [
        (cityscapes, CITYSCAPES_IDS, "leftImg8bit/val"),
        (uavid, np.uint8(list(UAVID.values())), "uavid_val"),
    ],
)
def test_a_submission_is_in_the_format_of_the_labels(tmp_path, layout, encoding, images):
    root = tmp_path / "data"
    for split in ["train", "val"]:
        for index in range(2):
            image, labels = street(len(split), index)
            image_path, label_path = layout(split, index)
            save(root / image_path, np.uint8(255 * image.transpose(1, 2, 0)))
            save(root / label_path, encoding[labels[0] % 8])
    run = train(root, tmp_path / "run", steps=20, learning_rate=0.03, **TINY)
    assert 0 < evaluate(run, root, "val", multiscale=True)["miou"] < 1

    files = predict(run, root / images, tmp_path / "out", submission=layout.__name__)
    for index, file in enumerate(files):  # put the predictions in place of the labels
        image_path, label_path = layout("val", index)
        assert (label_path if layout is uavid else image_path).endswith(
            file.relative_to(tmp_path / "out").as_posix()
        )
        save(root / label_path, Image.open(file))
    assert len(files) == 2 and evaluate(run, root, "val")["miou"] == 1


@pytest.mark.parametrize("model", ["segformer", "stdc", "bisenet", "gaussian", "kendall"])
def test_the_paper_preset_takes_a_step(tmp_path, model):
    generate = synthetic_lesions if model in ("gaussian", "kendall") else synthetic_streets
    shrunk = {"steps": 1, "batch_size": 2, "window": (48, 48), "pretrained": False}
    run = open_run(train(generate((2,)), tmp_path, preset="paper", model=model, **shrunk))
    assert run.config.learning_rate in (1.5e-3, 1e-4)
    assert run.read("metrics.jsonl")[0]["loss"] > 0
