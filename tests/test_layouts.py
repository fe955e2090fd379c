"""The layouts of public data sets and labelling tools, filled with generated pictures.

Each entry gives the path of a case's image and of its masks. `{p}` is one of six patients, `{i}`
one of two slices, `{n}` counts all twelve, `{h}` is a hash, and `{s}` is train or test.
"""

import hashlib
from dataclasses import dataclass, field

import numpy as np
import pytest
from conftest import save

from hyperkendall.data.check import check_data
from hyperkendall.data.layouts import open_dataset

Y, X = np.mgrid[:40, :48]


def disc(x, radius):
    return np.hypot(Y - 20, X - x) < radius


SHAPES = {
    "object": lambda n: disc(14 + n % 3, 8),
    "again": lambda n: disc(15 + n % 3, 7),  # another rater's opinion of it
    "inside": lambda n: disc(14 + n % 3, 4),
    "apart": lambda n: disc(37, 5),
    "view": lambda n: disc(24, 23),
}


@dataclass
class Layout:
    image: str
    masks: str | dict[str, str]  # each with its shape
    means: str = "raters"  # or classes, or parts
    groups: int = 12
    asks: bool = False
    others: dict[str, str] = field(default_factory=dict)  # files that must be left out
    bands: list[str] = field(default_factory=list)  # further images of the case


LAYOUTS = {
    "ade20k": Layout("images/{s}/ADE_{s}_{n:08}.jpg", "annotations/{s}/ADE_{s}_{n:08}.png"),
    "mmsegmentation": Layout("data/img_dir/{s}/{n}.jpg", "data/ann_dir/{s}/{n}.png"),
    "carvana": Layout("train/{g}_0{i}.jpg", "train_masks/{g}_0{i}_mask.gif", groups=6),
    "kvasir": Layout("images/cju{h}.jpg", "masks/cju{h}.jpg"),
    "clinicdb": Layout("Original/{n}.tif", "Ground Truth/{n}.tif"),
    "penn-fudan": Layout("PNGImages/FudanPed{n:05}.png", "PedMasks/FudanPed{n:05}_mask.png"),
    "deepglobe": Layout("{n}7_sat.jpg", "{n}7_mask.png"),
    "cellpose": Layout("{s}/{n:03}_img.png", "{s}/{n:03}_masks.png"),
    "msra": Layout("Imgs/{n}.jpg", "Imgs/{n}.png"),
    "prefixes": Layout("image{n}.png", "label{n}.png"),
    "deepcrack": Layout("{s}_img/{n}.jpg", "{s}_lab/{n}.png"),
    "segnet": Layout("{s}/wall{n}.png", "{s}annot/wall{n}.png"),
    "massachusetts": Layout("tiff/{s}/{n}.tiff", "tiff/{s}_labels/{n}.tif"),
    "roads": Layout("{s}/sat/{n}.tiff", "{s}/map/{n}.tif"),
    "camvid-32": Layout("701_StillsRaw_full/f{n}.png", "LabeledApproved_full/f{n}_L.png"),
    "weizmann": Layout("rgb/horse{n:03}.jpg", "figure_ground/horse{n:03}.jpg"),
    "duts": Layout("DUTS-{s}/DUTS-{s}-Image/a{n}.jpg", "DUTS-{s}/DUTS-{s}-Mask/a{n}.png"),
    "kitti": Layout("training/image_2/um_{n:06}.png", "training/gt_image_2/um_road_{n:06}.png"),
    "potsdam": Layout("top_potsdam_{p}_{i}_RGB.tif", "top_potsdam_{p}_{i}_label.tif", groups=6),
    "nerves": Layout("train/{p}_{i}.tif", "train/{p}_{i}_mask.tif", groups=6),
    "hc18": Layout("training_set/{n:03}_HC.png", "training_set/{n:03}_HC_Annotation.png"),
    "lgg": Layout(
        "TCGA_CS_49{p}/TCGA_CS_49{p}_{i}.tif", "TCGA_CS_49{p}/TCGA_CS_49{p}_{i}_mask.tif", groups=6
    ),
    "davis": Layout(
        "JPEGImages/480p/clip{p}/{i:05}.jpg", "Annotations/480p/clip{p}/{i:05}.png", groups=6
    ),
    "cell-tracking": Layout("0{p}/t{i:03}.tif", "0{p}_GT/SEG/man_seg{i:03}.tif", groups=6),
    "ph2": Layout(
        "IMD{n}/IMD{n}_Dermoscopic_Image/IMD{n}.bmp", "IMD{n}/IMD{n}_lesion/IMD{n}_lesion.bmp"
    ),
    "a-folder-each": Layout("cases/{h}/image.png", "cases/{h}/mask.png"),
    "flat-masks": Layout("images/ward{p}/{n}.png", "masks/{n}.png", groups=6),
    "lyft": Layout("data{p}/CameraRGB/{i}.png", "data{p}/CameraSeg/{i}.png", groups=6),
    "isic": Layout(
        "ISIC2018_Task1-2_Training_Input/ISIC_{n:07}.jpg",
        "ISIC2018_Task1_Training_GroundTruth/ISIC_{n:07}_segmentation.png",
        others={"ISIC2018_Task1-2_Training_Input/ISIC_{n:07}_superpixels.png": "view"},
    ),
    "voc": Layout(
        "JPEGImages/{n}.jpg",
        "SegmentationClass/{n}.png",
        others={
            "SegmentationObject/{n}.png": "object",
            "SegmentationClassVisualization/{n}.jpg": "photo",
        },
    ),
    "membrane": Layout(
        "train/image/{n}.png",
        "train/label/{n}.png",
        others={"test/{n}.png": "photo", "test/{n}_predict.png": "again"},
    ),
    "with-predictions": Layout(
        "images/{n}.png",
        "masks/{n}.png",
        others={
            "out/{n}_mask.png": "again",
            "out/{n}_uncertainty.png": "photo",
            "new/{n}.png": "photo",
        },
    ),
    "stare": Layout(
        "stare/im{n:04}.ppm", {"ah/im{n:04}.ah.ppm": "object", "vk/im{n:04}.vk.ppm": "again"}
    ),
    "chase": Layout(
        "Image_0{p}{e}.jpg",
        {"Image_0{p}{e}_1stHO.png": "object", "Image_0{p}{e}_2ndHO.png": "again"},
        groups=6,
    ),
    "drive": Layout(
        "{s}/images/{n}_{s}.tif",
        {"{s}/1st_manual/{n}_manual1.gif": "object", "{s}/2nd_manual/{n}_manual2.gif": "again"},
        others={"{s}/mask/{n}_{s}_mask.gif": "view"},
        asks=True,
    ),
    "hrf": Layout("images/{n}.JPG", "manual1/{n}.tif", others={"masks/{n}.tif": "view"}, asks=True),
    "montgomery": Layout(
        "CXR_png/MCUCXR_{n:04}_0.png",
        {
            "ManualMask/leftMask/MCUCXR_{n:04}_0.png": "object",
            "ManualMask/rightMask/MCUCXR_{n:04}_0.png": "apart",
        },
        "classes",
    ),
    "idrid": Layout(
        "1. Original Images/a. {s} Set/IDRiD_{n}.jpg",
        {
            "2. Groundtruths/a. {s} Set/1. Microaneurysms/IDRiD_{n}_MA.tif": "object",
            "2. Groundtruths/a. {s} Set/3. Hard Exudates/IDRiD_{n}_EX.tif": "apart",
        },
        "classes",
    ),
    "organs": Layout(
        "case{n}/ct.png",
        {"case{n}/masks/liver.png": "object", "case{n}/masks/spleen.png": "apart"},
        "classes",
    ),
    "optic-disc": Layout(
        "fundus/{n}.jpg",
        {"gt/{n}_OD.png": "object", "gt/{n}_cup.png": "inside"},
        "classes",
        asks=True,
    ),
    "science-bowl": Layout(
        "{h}/images/{h}.png",
        {"{h}/masks/{g}{n}a.png": "object", "{h}/masks/b{n}{g}.png": "apart"},
        "parts",
    ),
    "a-folder-of-objects": Layout(
        "images/{n}.png", {"masks/{n}/{h}.png": "object", "masks/{n}/x{h}.png": "apart"}, "parts"
    ),
    "padded": Layout("photos/{n}.jpg", "labels/{n:03}.png"),
    "glas": Layout("{s}_{n}.bmp", "{s}_{n}_anno.bmp"),
    "with-model-outputs": Layout(
        "images/{n}.png", "gt/{n}.png", others={"unet/{n}.png": "again"}, asks=True
    ),
    "levir": Layout("A/{n}.png", "label/{n}.png", bands=["B/{n}.png"], asks=True),
    "busi": Layout("{k}/{k} ({n}).png", "{k}/{k} ({n})_mask.png", asks=True),
    "nnunet": Layout(
        "imagesTr/la_{n:03}_0000.png",
        "labelsTr/la_{n:03}.png",
        bands=["imagesTr/la_{n:03}_0001.png"],
    ),
    "clouds": Layout(
        "train_blue/blue_patch_{n}.tif",
        "train_gt/gt_patch_{n}.tif",
        bands=["train_nir/nir_patch_{n}.tif"],
        asks=True,
    ),
}


def digest(number):
    return hashlib.sha256(str(number).encode()).hexdigest()[:20]


def write(root, layout):
    """Fill `root`, and return what each image's file should be read as."""
    rng, expected = np.random.default_rng(0), {}
    masks = layout.masks if isinstance(layout.masks, dict) else {layout.masks: "object"}
    for n, (p, i) in enumerate(np.ndindex(6, 2)):
        keys = {"n": n, "p": p, "i": i, "h": digest(n), "g": digest(-p)[:12], "e": "LR"[i]}
        keys |= {"s": "train" if p < 4 else "test", "k": "benign" if p < 4 else "malignant"}
        images = dict.fromkeys([layout.image, *layout.bands], "photo")
        for path, shape in (images | masks | layout.others).items():
            noise = rng.integers(150, size=Y.shape) + 100 * SHAPES["object"](n)
            save(
                root / path.format(**keys),
                np.uint8(noise if shape == "photo" else 255 * SHAPES[shape](n)),
            )
        drawn = np.array([SHAPES[shape](n) for shape in masks.values()], int)
        ids = np.arange(1, len(drawn) + 1)[:, None, None] if layout.means == "classes" else 1
        expected[layout.image.format(**keys)] = (
            drawn if layout.means == "raters" else (ids * drawn).max(0)[None]
        )
    return expected


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_as_its_authors_meant(tmp_path, name):
    expected, report = write(tmp_path, layout := LAYOUTS[name]), check_data(tmp_path)
    assert bool(report["problems"]) == bool(report["suggestion"]) == layout.asks, report["problems"]
    if layout.asks:
        (tmp_path / "dataset.toml").write_text(report["suggestion"], "utf-8")
    data = open_dataset(tmp_path)
    assert not data.problems and len(data.cases()) == 12
    assert len({case.group for case in data.cases()}) == layout.groups
    if "{s}" in layout.image:
        assert not data.hashed and len(data.cases("test")) == 4
    for case in data.cases():
        image, masks = case.read()
        assert len(image) == 1 + len(layout.bands)
        assert np.array_equal(masks, expected[min(case.files["images"].values())])


def test_lists_of_names_give_the_split(tmp_path):
    write(tmp_path, LAYOUTS["voc"])
    (lists := tmp_path / "ImageSets/Segmentation").mkdir(parents=True)
    for split, numbers in [("train", range(8)), ("val", range(8, 11)), ("trainval", range(11))]:
        (lists / f"{split}.txt").write_text("".join(f"{number}\r\n" for number in numbers))
    report = check_data(tmp_path)
    assert [split["images"] for split in report["splits"].values()] == [8, 3, 0]
    assert any("in no split" in note for note in report["notes"])


def test_stated_patterns_are_taken_as_given(tmp_path):
    write(tmp_path, Layout("x/{g}/{n}.png", {"y/{n}_a.png": "object", "y/{n}_b.png": "apart"}))
    patterns = 'images = "x/{group}/{case}.png"\nmasks = "y/{case}_{rater}.png"\n'
    (tmp_path / "dataset.toml").write_text(patterns + 'exclude = "x/*/0.png"')
    report = check_data(tmp_path)
    assert not report["problems"] and report["raters"] == {"2": 11} and len(report["groups"]) == 5


@pytest.mark.parametrize("name", ["carvana", "nerves", "lgg", "prefixes", "chase", "science-bowl"])
def test_loose_ends_are_named_and_never_paired(tmp_path, name):
    write(tmp_path, LAYOUTS[name])
    pairs = list(check_data(tmp_path)["pairs"].items())
    for lost in [pairs[0][0], *pairs[3][1]]:
        (tmp_path / lost).unlink()
    report = check_data(tmp_path)
    assert report["problems"] == [f"{mask} has no image." for mask in pairs[0][1]]
    assert report["unlabelled"] == 1 and list(report["pairs"].items()) == pairs[1:3] + pairs[4:]
