"""The papers' data sets, on small generated folders."""

import numpy as np
import pytest
from conftest import TINY, save
from PIL import Image

from hyperkendall.data.public import CITYSCAPES_IDS, UAVID
from hyperkendall.data.synthetic import street
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.prediction import predict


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
