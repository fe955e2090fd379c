"""Whatever a folder holds, `check_data` answers, and a saved suggestion leaves no question."""

import numpy as np
import pytest
from conftest import save

from hyperkendall.data.check import check_data

VALUES = [0, 0, 0, 1, 1, 2, 3, 7, 38, 64, 127, 128, 200, 254, 255, 255, 255]
COLOURS = [
    [0, 0, 0],
    [255, 255, 255],
    [128, 0, 0],
    [0, 128, 0],
    [9, 9, 9],
    [224, 224, 192],
    [1, 0, 0],
]
FOLDERS = [
    "",
    "masks/",
    "gt/",
    "a/",
    "b/",
    "masks/1/",
    "masks/2/",
    "masks/left/",
    "train/",
    "x (1)/",
]
ENDINGS = ["", "", "_mask", "_1", "_mask_2", "-seg", ".v2", "_left"]
STATED = [
    "",
    "",
    "",
    "ignore = 255",
    "classes = ['a', 'b']",
    "classes = ['a', 'b', 'c']",
    "others = 'nearest'",
]


def random_mask(rng, values):
    blocks = values[rng.integers(len(values), size=(3, 3))]
    mask = blocks.repeat(6, 0).repeat(6, 1).astype(np.uint8)
    if rng.random() < 0.2:
        mask[2, 2] = rng.choice(VALUES)
    return mask


@pytest.mark.parametrize("seed", range(60))
def test_a_random_folder(tmp_path, seed):
    rng = np.random.default_rng(seed)
    pool = np.array(COLOURS if rng.random() < 0.3 else VALUES)
    values, images = rng.choice(pool, rng.integers(1, 6)), rng.choice(["images/", "", "photos/"])
    above = rng.choice(["", "", "P{0}/", "{1}/", "{2}/"])
    views = [(rng.choice(FOLDERS), rng.choice(ENDINGS)) for _ in range(rng.integers(1, 4))]
    for case in range(rng.integers(1, 7)):
        top = above.format(case // 2, ["train", "test"][case % 2], ["cats", "dogs"][case % 2])
        save(tmp_path / f"{top}{images}c{case}.jpg", rng.integers(256, size=(18, 18), dtype="u1"))
        for folder, ending in (view for view in views if rng.random() < 0.9):
            save(tmp_path / f"{top}{folder}c{case}{ending}.png", random_mask(rng, values))
    (tmp_path / "dataset.toml").write_text(rng.choice(STATED))

    asked = check_data(tmp_path)
    if asked["suggestion"]:
        (tmp_path / "dataset.toml").write_text(asked["suggestion"], "utf-8")
        answered = check_data(tmp_path)
        assert answered["suggestion"] is None, answered["problems"]
        for key in ["pairs", "class_shares", "ignored_share", "splits"]:
            assert answered[key] == asked[key]
    else:
        assert asked["problems"] or np.isclose(sum(asked["class_shares"].values()), 1)
