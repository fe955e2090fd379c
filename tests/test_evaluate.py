"""Which cases `evaluate` scores, and by which labels."""

import shutil

import numpy as np
import pytest
from conftest import TINY, save, write_lesions
from PIL import Image

from hyperkendall.basics import InputError
from hyperkendall.data.synthetic import street
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.runs import open_run

COLOURS = np.uint8([[250, 0, 0], [0, 0, 250], [0, 250, 0]])


@pytest.fixture
def run(lesions, tmp_path):
    return train(lesions, tmp_path / "run", steps=2, **TINY)


def test_a_second_folder_is_scored_whole_even_with_the_same_names(run, lesions, tmp_path):
    other = write_lesions(tmp_path / "other", 30, first=24)
    for path in sorted(other.glob("*/*.png")):
        path.rename(path.with_stem(f"case{int(path.stem[4:]) - 24:02}"))
    assert evaluate(run, other)["images"] == 30

    split = open_run(run).read("split.json")
    for kind in ["images", "masks"]:
        for name in ["train", "val", "test"]:
            shutil.copy(lesions / f"{kind}/{split[name][0]}.png", other / f"{kind}/{name}x.png")
    scores = evaluate(run, other)
    assert scores["images"] == 31 and "trainx, valx" in scores["warnings"][0]


def test_new_pictures_in_the_run_s_own_folder_are_scored_under_any_name(run, lesions, tmp_path):
    split, fresh = open_run(run).read("split.json"), write_lesions(tmp_path / "fresh", 2, first=50)
    for kind in ["images", "masks"]:
        shutil.copy(lesions / f"{kind}/{split['val'][0]}.png", lesions / f"{kind}/copy.png")
        shutil.copy(fresh / f"{kind}/case50.png", lesions / f"{kind}/{split['train'][0]}.png")
        shutil.copy(fresh / f"{kind}/case51.png", lesions / kind)
    scores = evaluate(run, lesions)
    assert scores["images"] == len(split["test"]) + 2 and "copy" in scores["warnings"][0]


def test_the_run_s_own_folder_saved_as_jpeg_is_suspected(run, lesions):
    for path in list(lesions.glob("images/*")):
        save(path.with_suffix(".jpg"), Image.open(path))
        path.unlink()
    assert "saved anew" in evaluate(run, lesions)["warnings"][0]


def test_the_run_keeps_its_split_and_a_later_group_names_the_leak(run, lesions, caplog):
    before = evaluate(run, lesions)
    assert (
        before["training_images"] == before["leaked_images"] == 0 and "run high" not in caplog.text
    )
    (lesions / "dataset.toml").write_text(r"group = '^case\d'")
    after = evaluate(run, lesions)
    assert after["confusion"] == before["confusion"] and after["leaked_images"] == after["images"]
    assert after["leaked_groups"][0] in caplog.text


def test_a_training_image_in_a_given_test_split_is_counted(run, lesions, tmp_path, caplog):
    name = open_run(run).read("split.json")["train"][0]
    for kind in ["images", "masks"]:
        save(tmp_path / f"other/test/{kind}/new.png", Image.open(lesions / f"{kind}/{name}.png"))
    assert evaluate(run, tmp_path / "other")["training_images"] == 1
    assert "training data" in caplog.text


def write_streets(root, seed, encode, toml=""):
    """Returns the pixels of each of three classes."""
    counts = 0
    for index in range(4):
        image, labels = street(seed, index)
        save(root / f"images/{index}.png", np.uint8(255 * image.transpose(1, 2, 0)))
        save(root / f"masks/{index}.png", encode(ids := labels[0] % 3))
        counts += np.bincount(ids.ravel())
    (root / "dataset.toml").write_text(toml)
    return counts.tolist()


def true_pixels(run, root):
    return np.sum(evaluate(run, root)["confusion"], 1).tolist()


def test_the_run_s_colours_apply_in_any_order_and_form(tmp_path):
    write_streets(tmp_path / "home", 0, lambda ids: COLOURS[ids], f"colours = {COLOURS.tolist()}")
    run = train(tmp_path / "home", tmp_path / "run", steps=1, **TINY)
    for name, encode, toml in [
        ("unstated", lambda ids: COLOURS[ids], ""),
        ("reversed", lambda ids: COLOURS[ids], f"colours = {COLOURS[::-1].tolist()}"),
        ("palette", lambda ids: Image.fromarray(COLOURS[ids]).quantize(), ""),
    ]:
        assert write_streets(tmp_path / name, 1, encode, toml) == true_pixels(run, tmp_path / name)
    write_streets(tmp_path / "strange", 1, lambda ids: (COLOURS + 1)[ids])
    with pytest.raises(InputError, match="isn't one of the run's labels"):
        evaluate(run, tmp_path / "strange")


def test_a_void_stays_a_void_where_the_object_is_absent(tmp_path):
    write_streets(tmp_path / "home", 0, lambda ids: np.uint8([0, 1, 255])[ids])
    run = train(tmp_path / "home", tmp_path / "run", steps=1, **TINY)
    counts = write_streets(tmp_path / "other", 1, lambda ids: np.uint8([0, 0, 255])[ids])
    assert true_pixels(run, tmp_path / "other") == [counts[0] + counts[1], 0]


def test_each_file_in_other_units_is_named(run, tmp_path):
    other = write_lesions(tmp_path / "other", 9, first=30)
    for path in sorted(other.glob("images/*"))[:7]:
        save(path, np.uint16(Image.open(path)) * (257 if path.stem == "case30" else 16))
    with pytest.raises(InputError) as refusal:
        evaluate(run, other)
    assert [n for n in range(30, 39) if f"case{n} " in str(refusal.value)] == list(range(31, 37))
