"""Folders as people really save them."""

import os
import shutil
import sys

import cv2
import numpy as np
import pytest
import tifffile
from conftest import TINY, save, write_lesions
from PIL import Image

from hyperkendall.basics import InputError
from hyperkendall.data.check import check_data
from hyperkendall.data.layouts import open_dataset
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.prediction import predict
from hyperkendall.training.runs import open_run


def contents(root):
    data = open_dataset(root)
    assert not data.problems
    return sorted(tuple(array.tobytes() for array in case.read()) for case in data.cases())


def turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return exif


def test_masks_in_mixed_formats_give_the_same_ids(lesions):
    clean = contents(lesions)
    for index, path in enumerate(sorted(lesions.glob("masks/*"))):
        mode = ["L", "1", "P", "RGB", "RGBA", "16"][index % 6]
        mask = Image.open(path)
        save(path, np.uint16(mask) * 257 if mode == "16" else mask.convert(mode))
    assert contents(lesions) == clean


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_class_ids_in_16_bit_colour_are_not_lost(lesions, suffix):
    clean = contents(lesions)
    for path in list(lesions.glob("masks/*")):
        ids = np.uint16(Image.open(path)) // 255
        path.unlink()
        cv2.imwrite(str(path.with_suffix(suffix)), np.dstack([ids] * 3))
    assert contents(lesions) == clean


def test_untidy_names_and_litter_change_nothing(lesions):
    clean = contents(lesions)
    for path in list(lesions.glob("images/*")):
        path.rename(path.with_name(f"caf\u00e9 <&$> {path.stem}.v1.2.PNG"))
    for path in list(lesions.glob("masks/*")):
        path.rename(path.with_name(f"cafe\u0301 <&$> {path.stem}.v1.2.png"))
    for folder in [lesions, lesions / "images", lesions / "masks"]:
        for name in [".DS_Store", "._case00.png", "Thumbs.db"]:
            (folder / name).write_bytes(b"litter")
        (folder / ".ipynb_checkpoints").mkdir()
    (lesions / "dataset.toml").write_bytes('\ufeffclasses = ["fond", "lésion"]\r\n'.encode())
    assert contents(lesions) == clean
    assert open_dataset(lesions).classes == ["fond", "lésion"]


def test_every_problem_is_listed_at_once_and_training_writes_nothing(lesions, tmp_path):
    save(lesions / "masks/case00.tif", Image.open(lesions / "masks/case06.png"))
    (lesions / "images/case01.png").unlink()
    save(lesions / "masks/case02.png", np.zeros((5, 5), np.uint8))
    for name in ["images/case03.png", "masks/case04.png"]:
        (lesions / name).write_bytes((lesions / name).read_bytes()[:50])
    shutil.copy(lesions / "images/case05.png", lesions / "images/case05.tif")

    problems = check_data(lesions)["problems"]
    assert [sum(f"case0{i}" in problem for problem in problems) for i in range(6)] == [1] * 6
    with pytest.raises(InputError, match="case01.png has no image.*lists 1 more"):
        train(lesions, tmp_path / "run", **TINY)
    assert not (tmp_path / "run").exists()


def test_an_empty_folder_is_named(tmp_path):
    (tmp_path / "images").mkdir()
    (tmp_path / "masks").mkdir()
    assert "holds no files" in check_data(tmp_path)["problems"][0]


def test_palettes_that_an_editor_made_are_read_by_colour(lesions):
    clean, masks = contents(lesions), sorted(lesions.glob("masks/*"))
    for path in masks:
        save(path, Image.open(path).convert("RGB").convert("P"))
    assert contents(lesions) == clean
    for path in masks:
        red = np.asarray(Image.open(path).convert("RGB")) * np.uint8([1, 0, 0])
        save(path, Image.fromarray(red).quantize())
    assert contents(lesions) == clean
    (lesions / "dataset.toml").write_text("colours = [[0, 0, 0], [255, 0, 0]]")
    assert contents(lesions) == clean


def test_a_labelling_tool_s_palette_is_read_by_index(tmp_path):
    for index, ids in enumerate([[0, 1], [0, 2]]):
        mask = Image.fromarray(np.uint8([ids]))
        mask.putpalette([0, 0, 0, 128, 0, 0, 128, 128, 128])
        save(tmp_path / f"train/masks/{index}.png", mask)
        save(tmp_path / f"train/images/{index}.png", np.uint8([ids]))
    assert [c.read()[1].ravel().tolist() for c in open_dataset(tmp_path).cases()] == [
        [0, 1],
        [0, 2],
    ]


def test_an_object_that_is_only_in_the_alpha_channel_is_noticed(lesions):
    for path in lesions.glob("masks/*"):
        save(path, np.asarray(Image.open(path))[..., None] * np.uint8([0, 0, 0, 1]))
    assert "only one class" in check_data(lesions)["problems"][0]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_names_that_are_not_utf_8(lesions, tmp_path):
    for kind in ["images", "masks"]:
        save(
            lesions / kind / os.fsdecode(b"caf\xe9.tif"), Image.open(lesions / kind / "case01.png")
        )
    run = train(lesions, tmp_path / "run", steps=1, **TINY)
    assert evaluate(run, lesions, "all")["images"] == 25


def test_one_bad_image_does_not_hold_up_the_rest(lesions, tmp_path):
    run = train(lesions, tmp_path / "run", steps=1, **TINY)
    (lesions / "images/case00.png").write_bytes(b"cut")
    with pytest.raises(InputError, match="1 of 24 images.*case00.png"):
        predict(run, lesions / "images", tmp_path / "out")
    assert len(list(tmp_path.glob("out/*_mask.png"))) == 23

    save(tmp_path / "dim.png", np.uint16(Image.open(lesions / "images/case01.png")))
    with pytest.raises(InputError, match="bit depth"):
        predict(run, tmp_path / "dim.png", tmp_path / "out")


@pytest.mark.parametrize("divisor", [1, 127])
def test_jpeg_masks_are_read_only_if_black_and_white(lesions, divisor):
    clean = contents(lesions)
    for path in list(lesions.glob("masks/*")):
        save(path.with_suffix(".jpg"), np.asarray(Image.open(path)) // divisor)
        path.unlink()
    if divisor == 1:
        assert contents(lesions) == clean
    else:
        assert "JPEG is lossy" in check_data(lesions)["problems"][0]


def answer(root, question):
    """Save the suggestion that comes with a `question`."""
    report = check_data(root)
    assert question in report["problems"][0]
    (root / "dataset.toml").write_text(report["suggestion"], "utf-8")


@pytest.mark.parametrize("pixels", [1, 9])
def test_strays_in_one_mask_are_a_question_and_the_object_stays(lesions, pixels):
    clean, mask = contents(lesions), np.array(Image.open(lesions / "masks/case03.png"))
    mask[:pixels, :pixels] = 1
    save(lesions / "masks/case03.png", mask)
    answer(lesions, "Is 255 the object")
    assert contents(lesions) == clean


@pytest.mark.parametrize("side", [24, 31, 96, 200])
def test_masks_resized_with_interpolation_are_thresholded(lesions, side):
    for path in lesions.glob("*/*.png"):
        save(path, Image.open(path).resize((side, side)))
    data = open_dataset(lesions)
    assert not data.problems and len(data.classes) == 2
    for case in data.cases():
        grey = np.array(Image.open(lesions / f"masks/{case.name}.png"))
        assert np.array_equal(case.read()[1][0], grey >= 128)


def test_a_mix_of_depths_is_a_question(lesions):
    for path in sorted(lesions.glob("images/*"))[:2]:
        save(path, np.uint16(Image.open(path)) * 16)
    answer(lesions, ": images/case00.png, images/case01.png. Should")
    assert {case.read()[0].max() for case in open_dataset(lesions).cases()} == {1}


@pytest.mark.parametrize("gap", [-9999, np.nan, np.finfo("f4").min])
def test_gaps_in_images_are_filled_and_ignored(lesions, gap):
    for path in list(lesions.glob("images/*")):
        heights = np.float32(Image.open(path))
        heights[:6] = gap
        save(path.with_suffix(".tif"), heights)
        path.unlink()
    answer(lesions, "missing data")
    image, masks = open_dataset(lesions).cases()[0].read()
    assert image.min() >= 0 and (masks[0, :6] == 255).all() and (masks[0, 6:] < 2).all()


@pytest.mark.parametrize("bands", [2, 4, 6])
def test_an_object_that_is_only_in_the_last_band_is_learned(lesions, tmp_path, bands):
    rng = np.random.default_rng(0)
    for path in list(lesions.glob("images/*")):
        planes = rng.integers(2000, size=(bands, 48, 48), dtype=np.uint16)
        planes[-1] += np.uint16(Image.open(lesions / "masks" / path.name)) * 16
        tifffile.imwrite(
            path.with_suffix(".tif"), planes, photometric="minisblack", planarconfig="separate"
        )
        path.unlink()
    assert check_data(lesions, tmp_path / "sheet.png")["channels"] == bands
    run = train(lesions, tmp_path / "run", steps=60, learning_rate=0.03, **TINY)
    assert evaluate(run, lesions)["miou"] > 0.9
    assert len(predict(run, lesions / "images", tmp_path / "out")) == 3 * 24
    with pytest.raises(InputError, match=f"the model takes {bands}"):
        predict(run, save(tmp_path / "grey.tif", planes[-1]), tmp_path / "out")


@pytest.mark.parametrize("mask_has_the_tag", [False, True])
def test_a_sideways_photo_stays_aligned(tmp_path, mask_has_the_tag):
    upright = np.zeros((40, 24), np.uint8)
    upright[:16, :8] = 255
    save(tmp_path / "images/a.jpg", np.rot90(upright), exif=turned(6))
    if mask_has_the_tag:
        save(tmp_path / "masks/a.png", np.rot90(upright), exif=turned(6))
    else:
        save(tmp_path / "masks/a.png", upright)
    data = open_dataset(tmp_path)
    image, masks = data.cases()[0].read()
    assert not data.problems
    assert np.array_equal(image > 0.5, masks) and np.array_equal(masks[0], upright > 0)


@pytest.mark.parametrize("orientation, size", [(3, (40, 24)), (6, (24, 24)), (6, (40, 24))])
def test_a_rotation_that_the_mask_may_lack_is_refused(tmp_path, orientation, size):
    save(tmp_path / "images/a.jpg", np.zeros(size, np.uint8), exif=turned(orientation))
    save(tmp_path / "masks/a.png", np.zeros(size, np.uint8))
    assert "EXIF rotation" in check_data(tmp_path)["problems"][0]


def test_a_missing_mask_is_not_an_empty_mask(tmp_path):
    root = write_lesions(tmp_path / "data", 6, raters=3)
    for name in ["rater0/case00", "rater1/case00", "rater2/case01"]:
        (root / f"masks/{name}.png").unlink()
    assert check_data(root)["raters"] == {"1": 1, "2": 1, "3": 4}
    run = train(root, tmp_path / "run", steps=2)  # also fewer images than a batch
    assert open_run(run).config.model == "energy-unet"
    assert open_run(run).config.model_options["crop"] is None
    assert evaluate(run, root, "all")["images"] == 6


def test_patients_stay_together_and_new_files_move_nobody(tmp_path):
    def homes():
        data = open_dataset(root)
        return {case.name: split for split in data.splits for case in data.cases(split)}

    root = write_lesions(tmp_path, 60)
    (root / "dataset.toml").write_text(r"group = '^(case\d)'")
    before = homes()
    assert len(set(before.values())) > 1
    assert len({(name[:5], split) for name, split in before.items()}) == 6
    write_lesions(root, 30, first=60)
    assert before.items() <= homes().items()


def test_patients_are_found_in_names_by_default(tmp_path):
    for path in list(write_lesions(tmp_path, 60).glob("*/*.png")):
        path.rename(path.with_stem("P{:04}_s{}".format(*divmod(int(path.stem[4:]), 3))))
    data = open_dataset(tmp_path)
    homes = {(case.name[:5], split) for split in data.splits for case in data.cases(split)}
    assert len(homes) == 20 and len({split for _, split in homes}) == 3


def test_an_image_in_two_given_splits_is_named_and_can_be_left_out(tmp_path):
    write_lesions(tmp_path / "train", 3)
    write_lesions(tmp_path / "test", 2, first=2)
    copy = tmp_path / "test/images/case02.png"
    save(copy.with_suffix(".tif"), Image.open(copy))
    copy.unlink()
    answer(tmp_path, "test/images/case02.tif is identical to train/images/case02.png")
    assert not check_data(tmp_path)["problems"]
    assert [case.name for case in open_dataset(tmp_path).cases("test")] == ["test/case03"]


def test_a_patient_in_two_given_splits_is_reported(tmp_path):
    write_lesions(tmp_path / "train", 2)
    write_lesions(tmp_path / "test", 2, first=2)
    (tmp_path / "dataset.toml").write_text(r"group = '^case\d'")
    assert check_data(tmp_path)["problems"] == ["case0 is in train and in another split."]


@pytest.mark.parametrize("model", ["unet", "kendall"])
def test_mixed_sizes_depths_and_a_class_that_a_split_lacks(tmp_path, model):
    rng, root = np.random.default_rng(0), tmp_path / "data"
    files = [("train", (37, 53), 3, "uint16"), ("train", (64, 40, 3), 3, "uint16")]
    files += [("train", (21, 90, 4), 2, "uint8"), ("test", (37, 53), 2, "uint8")]
    for index, (split, shape, classes, dtype) in enumerate(files):
        save(root / f"{split}/masks/{index}.png", rng.integers(classes, size=shape[:2], dtype="u1"))
        (root / split / "images").mkdir(exist_ok=True)
        pixels = rng.integers(np.iinfo(dtype).max, size=shape, dtype=dtype)
        cv2.imwrite(str(root / f"{split}/images/{index}.png"), pixels)

    run = train(root, tmp_path / "run", model=model, steps=2)
    assert len(open_run(run).data.classes) == 3 and evaluate(run, root)["images"] == 1
    written = predict(run, root / "train/images", tmp_path / "out")
    sizes = [Image.open(path).size[::-1] for path in written]
    assert sizes == [shape[:2] for _, shape, _, _ in files[:3] for _ in range(3)]


def test_hounsfield_units_give_the_same_masks_as_bytes(lesions, tmp_path):
    floats = tmp_path / "floats"
    shutil.copytree(lesions / "masks", floats / "masks")
    for path in lesions.glob("images/*"):
        save(floats / f"images/{path.stem}.tif", 8 * np.float32(Image.open(path)) - 1024)
    masks = []
    for root in [lesions, floats]:
        settings = {"steps": 40, "precision": "float32", "learning_rate": 0.03, **TINY}
        run = train(root, tmp_path / f"run-{root.name}", **settings)
        files = predict(run, root / "images", tmp_path / f"out-{root.name}")
        masks.append(np.array([Image.open(path) for path in files[::3]]))
    assert masks[0].any() and (masks[0] == masks[1]).mean() > 0.995
