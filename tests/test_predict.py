"""What `predict` reads, draws and leaves behind."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tifffile
import torch
from conftest import TINY, save
from PIL import Image
from safetensors.torch import load_file, save_file

from hyperkendall.basics import InputError
from hyperkendall.data.synthetic import lesion, street, synthetic_streets
from hyperkendall.training import runs
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.prediction import predict


@pytest.fixture
def run(lesions, tmp_path):
    return train(lesions, tmp_path / "run", steps=2, **TINY)


def crop(seed):
    """A lesion as the shipped model's card asks for it."""
    image = np.pad(lesion(seed)[0][0], 40, "edge")
    return np.uint8(np.round(255 * (image - image.min()) / np.ptp(image)))


def pictures(files):
    return [np.array(Image.open(file)).tobytes() for file in files if "overlay" not in file.name]


def test_the_shipped_model_scales_any_units_itself(tmp_path):
    expected = predict("lidc", save(tmp_path / "a.png", crop(0)), tmp_path / "8", samples=2)
    assert np.array(Image.open(expected[0])).any()
    for name, pixels in [("12", np.uint16(crop(0)) * 16), ("hu", np.int16(crop(0)) * 5 - 1000)]:
        tifffile.imwrite(tmp_path / "a.tif", pixels)
        found = predict("lidc", tmp_path / "a.tif", tmp_path / name, samples=2)
        assert pictures(found) == pictures(expected)


def test_images_draw_independently_and_repeatably(tmp_path):
    for name in "abcdef":
        save(tmp_path / f"in/{name}.png", crop(0))
    files = predict("lidc", tmp_path / "in", tmp_path / "all", samples=2)
    draws = {tuple(pictures(files[start + 3 : start + 5])) for start in range(0, 30, 5)}
    assert len(draws) == 6 and len(set(pictures(files[::5]))) == 1
    alone = predict("lidc", tmp_path / "in/f.png", tmp_path / "alone", samples=2)
    reseeded = predict("lidc", tmp_path / "in/f.png", tmp_path / "seed", samples=2, seed=1)
    assert pictures(files[-5:]) == pictures(alone) != pictures(reseeded)


def test_samples_only_add_files(tmp_path):
    image = save(tmp_path / "a.png", crop(1))
    none, one, many = (pictures(predict("lidc", image, tmp_path / f"{n}", n)) for n in (0, 1, 20))
    assert none == one[:2] and one == many[:3] and any(none[1])


def test_two_commands_into_one_folder_lose_and_mix_nothing(tmp_path, caplog):
    a, b = (save(tmp_path / f"{seed}/slice-0.png", crop(seed)) for seed in range(2))
    first = predict("lidc", a, out := tmp_path / "out", samples=3)
    before, second = pictures(first), predict("lidc", b, out)
    assert pictures(first) == before and second[0].name == "slice-0_2_mask.png"
    assert "slice-0_2" in caplog.text and predict("lidc", b, out) == second
    rows = (out / "cases.csv").read_text().splitlines()[1:]
    assert sorted(row.split(",")[0] for row in rows) == ["slice-0", "slice-0_2"]

    again = predict("lidc", a, out, samples=1, seed=5)
    assert again == first[:4] and set(out.glob("*.png")) == {*again, *second}


def test_inputs_with_one_name_both_get_outputs(run, tmp_path):
    for folder, side in [("a", 20), ("b", 30)]:
        save(tmp_path / folder / "x.png", np.zeros((side, side), np.uint8))
    predict(run, [tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    assert [Image.open(tmp_path / f"out/{f}/x_mask.png").width for f in "ab"] == [20, 30]


def test_every_picture_below_a_folder_is_predicted_once(run, tmp_path, caplog):
    names = ["a.png", "b.webp", "c.gif", "deep/d.JPG", "deep/er/e.tif"]
    for name in names:
        save(tmp_path / "in" / name, crop(0))
    (tmp_path / "in/scan.dcm").touch()
    for _ in range(2):  # the second time, the outputs lie among the inputs
        masks = predict(run, tmp_path / "in", tmp_path / "in/out")[::3]
        assert masks == [
            tmp_path / f"in/out/{Path(name).with_suffix('')}_mask.png" for name in names
        ]
    assert "scan.dcm" in caplog.text


def test_a_full_disk_leaves_nothing_that_blocks_the_rerun(run, lesions, tmp_path):
    if not Path("/dev/full").exists():
        pytest.skip("needs /dev/full")
    (out := tmp_path / "out").mkdir()
    (out / ".case00_overlay.png.partial").symlink_to("/dev/full")
    with pytest.raises(OSError, match="No space"):
        predict(run, lesions / "images/case00.png", out)
    assert sorted(path.name for path in out.iterdir()) == [
        "case00_mask.png",
        "case00_uncertainty.png",
    ]
    (out / "case00_overlay.png").touch()  # as another program might leave it
    assert predict(run, lesions / "images/case00.png", out)[2] == out / "case00_overlay.png"


def test_a_model_that_predicts_only_background_says_so(run, lesions, tmp_path, caplog):
    weights = load_file(shutil.copy(run / "model.safetensors", tmp_path))
    weights["classifier.bias"][0] = 1e3
    save_file(weights, run / "model.safetensors")
    assert "predicts only 'class 0'" in evaluate(run, lesions)["warnings"][0]
    predict(run, lesions / "images", tmp_path / "out")
    assert caplog.text.count("predicts only") == 2


def test_a_bad_count_of_samples_is_refused(tmp_path):
    with pytest.raises(InputError, match="-1 samples"):
        predict("lidc", save(tmp_path / "a.png", crop(0)), tmp_path, samples=-1)


def test_only_dinov2_predicts_in_bfloat16_and_it_changes_little(tmp_path, monkeypatch):
    data, image = synthetic_streets((2,)), street(0)[0]
    brief = {"steps": 1, "batch_size": 2, "window": (32, 32), "pretrained": False, "device": "cpu"}
    folders = [train(data, tmp_path / name, model=name, **brief) for name in ("dinov2", "resnet18")]
    monkeypatch.setattr(runs, "pick_precision", lambda *_: torch.bfloat16)  # on any processor
    run, other, exact = (runs.load(folder, device="cpu") for folder in (*folders, folders[0]))
    exact.config = replace(exact.config, precision="float32")
    assert run.bfloat16 and not other.bfloat16 and not exact.bfloat16
    rounded, full = (each.predict(image).probabilities for each in (run, exact))
    assert 0 < np.abs(rounded - full).max() < 0.02
    run.bfloat16 = False
    assert np.array_equal(run.predict(image).probabilities, full)
