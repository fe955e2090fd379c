"""Scans in and scans out, in the forms that scanners and tools really save."""

import json
import locale
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from conftest import hyperkendall

import hyperkendall as hk
from hyperkendall.data.synthetic import lesion, lesion_scan
from hyperkendall.training.runs import open_run

SMALL = {"model_options": {"widths": [8, 16], "depth": 1}, "steps": 150, "validations": 1}
SMALL |= {"learning_rate": 0.006, "batch_size": 8}
SPACING = (0.8, 0.8, 2.0)


def as_scan(voxels, spacing=SPACING):
    scan = sitk.GetImageFromArray(voxels)
    scan.SetSpacing(spacing), scan.SetOrigin((5.0, -7.0, 11.0))
    return scan


def write(path, scan):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix:
        sitk.WriteImage(scan, path)
        return path
    path.mkdir()
    writer, before = sitk.ImageFileWriter(), locale.setlocale(locale.LC_ALL)
    writer.KeepOriginalImageUIDOn()
    for k in range(scan.GetDepth()):
        tags = {
            "0020|0032": scan.TransformIndexToPhysicalPoint((0, 0, k)),
            "0020|0037": np.reshape(scan.GetDirection(), (3, 3)).T[:2].ravel(),
        }
        one = scan[:, :, k]
        for tag, numbers in tags.items():
            one.SetMetaData(tag, "\\".join(f"{x:.6f}" for x in numbers))
        one.SetMetaData("0008|0060", "CT"), one.SetMetaData("0020|000e", "1.2.3")
        writer.SetFileName(str(path / f"{scan.GetDepth() - k}.dcm"))
        writer.Execute(one)
    locale.setlocale(locale.LC_ALL, before)  # writing DICOM leaves the whole process in ASCII
    return path


def write_folder(root, count, image="images/case{}.nii.gz", mask="labels/case{}.nii.gz"):
    for index in range(count):
        voxels, ids = lesion_scan(index)
        write(root / image.format(index), as_scan(voxels))
        write(root / mask.format(index), as_scan(ids))
    return root


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    root = tmp_path_factory.mktemp("scans")
    return hk.train(data := write_folder(root / "data", 80), root / "run", **SMALL), data


def test_evaluate_gives_volumes_scores_and_intervals(trained, tmp_path):
    run, data = trained
    scores = json.loads(hyperkendall("evaluate", run, data, "--out", tmp_path, "--json").stdout)
    assert scores["dice"] > 0.8 and scores["images"] == scores["groups"]
    assert scores["intervals"]["dice"][0] < scores["dice"] < scores["intervals"]["dice"][1]
    table = pd.read_csv(tmp_path / "cases.csv")
    assert set(table["unit"]) == {"mm³"} and (table["size_low"] < table["size"]).all()
    for name, size in zip(table["name"], table["true_size"], strict=True):
        assert np.isclose(size, lesion_scan(int(name[4:]))[1].sum() * np.prod(SPACING), rtol=1e-4)
    assert open_run(run).read("config.json")["data"]["slicing"]["intensities"][0]["method"] == "ct"


@pytest.mark.parametrize(
    "name, orientation",
    [("a.nii.gz", "RAS"), ("a.nii", "SPL"), ("a.nrrd", "AIR"), ("a.mha", "LPI"), ("a", "LPS")],
)
def test_any_format_and_order_of_axes_gives_the_same_answer(trained, tmp_path, name, orientation):
    scan = as_scan(lesion_scan(999)[0])
    sources = (
        write(tmp_path / "plain.nii.gz", scan),
        write(tmp_path / name, turned := sitk.DICOMOrient(scan, orientation)),
    )
    files = hk.predict(trained[0], sources, tmp_path / "out", probabilities=True)
    for expected, found in zip(files[:2], files[3:5], strict=True):
        found = sitk.ReadImage(found)
        assert found.GetSize() == turned.GetSize()
        assert np.allclose(
            found.GetDirection() + found.GetOrigin(),
            turned.GetDirection() + turned.GetOrigin(),
            atol=1e-4,
        )
        same = (sitk.DICOMOrient(found, "LPS"), sitk.ReadImage(expected))
        assert np.array_equal(*map(sitk.GetArrayFromImage, same))
    mask, probabilities = (np.asarray(nibabel.load(file).dataobj) for file in files[3::2])
    assert mask.any() and np.array_equal(mask, probabilities.argmax(3))
    assert np.array_equal(hk.load(trained[0]).predict(sources[1]).mask, mask.T)
    (size,) = set(pd.read_csv(tmp_path / "out/cases.csv")["size"])
    assert np.isclose(size, mask.sum() * np.prod(SPACING), rtol=1e-4)


def test_finer_voxels_give_nearly_the_same_volume(trained, tmp_path):
    voxels, run = lesion_scan(999)[0], hk.load(trained[0])
    finer = as_scan(voxels.repeat(2, 0).repeat(2, 1).repeat(2, 2), np.divide(SPACING, 2))
    scans = write(tmp_path / "a.nii", as_scan(voxels)), write(tmp_path / "b.nii", finer)
    coarse, fine = (run.predict(scan).sizes["size"].item() for scan in scans)
    assert abs(fine / coarse - 1) < 0.1


@pytest.mark.parametrize(
    "image, mask",
    [("{}/ct", "{}/mask.nii.gz"), ("p{}.nrrd", "p{}_seg.nrrd"), ("dicom/p{}", "masks/p{}.nii")],
)
def test_other_layouts_are_found(tmp_path, image, mask):
    report = hk.check_data(write_folder(tmp_path, 4, image, mask), tmp_path / "overlays.png")
    assert not report["problems"] and len(report["pairs"]) == 4


def test_nnunet_s_layout_with_two_channels_and_two_raters(tmp_path):
    data = write_folder(
        tmp_path / "raw", 24, "imagesTr/c_{:03}_0000.nii.gz", "labelsTr/c_{:03}.nii.gz"
    )
    for first in list(data.glob("imagesTr/*")):
        write(first.with_name(first.name.replace("_0000.", "_0001.")), sitk.ReadImage(first) + 2000)
    about = {"channel_names": {"0": "CT", "1": "T2"}, "labels": {"background": 0, "=node": 1}}
    (data / "dataset.json").write_text(json.dumps(about))
    run = hk.train(data, tmp_path / "run", model="energy-unet", steps=20, validations=1)
    opened = open_run(run)
    assert [each.method for each in opened.data.slicing.intensities] == ["ct", "z-score"]
    assert opened.read("split.json")["val"] and 0 < hk.evaluate(run, data)["ged"] < 2

    files = hk.predict(run, sorted(data.glob("imagesTr/c_00[01]*")), tmp_path / "out", samples=1)
    assert [file.name for file in files[::3]] == ["c_000_mask.nii.gz", "c_001_mask.nii.gz"]
    table = pd.read_csv(tmp_path / "out/cases.csv")
    assert set(table["class"]) == {"'=node"} and table["size_low"].isna().all()
    assert "Too few validation cases" in (tmp_path / "out/report.html").read_text("utf-8")
    (data / "imagesTr/c_000_0001.nii.gz").unlink()
    with pytest.raises(hk.InputError, match="c_000_0001.nii.gz doesn't exist"):
        hk.predict(run, data / "imagesTr/c_000_0000.nii.gz", tmp_path / "out")


def test_each_broken_file_is_named(trained, tmp_path):
    data = write_folder(tmp_path / "data", 6, "images/case{}")
    (data / "images/case0/5.dcm").unlink()
    (cut := data / "images/case1/3.dcm").write_bytes(cut.read_bytes()[:1500])
    (cut := data / "labels/case2.nii.gz").write_bytes(cut.read_bytes()[:-20])
    write(data / "labels/case3.nii.gz", as_scan(lesion_scan(3)[1], (1.0, 1.0, 1.0)))
    problems = " ".join(hk.check_data(data)["problems"])
    for cause in [
        "case0 has a missing slice",
        "case1/3.dcm is truncated",
        "case2.nii.gz is truncated",
        "case3.nii.gz is in another geometry",
    ]:
        assert cause in problems
    with pytest.raises(hk.InputError, match="2 of 6 .*missing slice"):
        hk.predict(trained[0], data / "images", tmp_path / "out")
    assert len(pd.read_csv(tmp_path / "out/cases.csv")) == 4


def test_a_run_refuses_the_wrong_kind_of_input(trained, tmp_path):
    mri = write(tmp_path / "mri.nii", as_scan(lesion_scan(0)[0] + 2000))
    for run, source, cause in [
        (trained[0], mri, "are CT in Hounsfield units"),
        (trained[0], np.eye(9), "learned from scans"),
        ("lidc", mri, "position with --at"),
    ]:
        with pytest.raises(hk.InputError, match=cause):
            hk.load(run).predict(source)


def test_the_shipped_model_crops_a_scan_itself(tmp_path):
    crop = np.int16(1200 * np.pad(lesion(3)[0][0], 40, "edge") - 1000)
    voxels = np.full((5, 200, 180), -800, np.int16)
    voxels[3, 30:158, 10:138] = crop
    scan = sitk.DICOMOrient(upright := as_scan(voxels), "RAI")
    point, path = (
        upright.TransformIndexToPhysicalPoint((74, 94, 3)),
        write(tmp_path / "a.nii", scan),
    )
    hyperkendall(
        "predict", "lidc", path, "--at", ",".join(map(str, point)), "--mm", "--out", tmp_path
    )
    expected, found = hk.load("lidc").predict(crop), sitk.ReadImage(tmp_path / "a_mask.nii.gz")
    mask = sitk.GetArrayFromImage(sitk.DICOMOrient(found, "LPS"))
    assert mask.sum() == expected.mask.sum() > 0
    assert np.array_equal(mask[3, 30:158, 10:138], expected.mask)

    hk.predict("lidc", path, tmp_path, at=scan.TransformPhysicalPointToIndex(point))
    table = pd.read_csv(tmp_path / "cases.csv")
    assert list(table["name"]) == ["a", "a_2"] and set(table["unit"]) == {"mm²"}
    assert np.allclose(table["size_high"], expected.sizes["size_high"].item() * 0.64, rtol=1e-4)


def test_a_run_with_no_calibration_gets_one_and_others_start_from_it(trained, tmp_path, caplog):
    run, data = shutil.copytree(trained[0], tmp_path / "run"), trained[1]
    (run / "calibration.json").unlink()
    hk.predict(run, data / "images/case0.nii.gz", tmp_path / "out")
    assert "isn't calibrated" in caplog.text
    assert hk.load(hk.calibrate(run, data)).calibration == hk.load(trained[0]).calibration
    with pytest.raises(hk.InputError, match="--out"):
        hk.calibrate(run, data)
    for source in [run, "lidc"]:
        new = hk.train(
            "synthetic-streets",
            tmp_path / f"from-{len(str(source))}",
            pretrained=source,
            steps=1,
            validations=0,
        )
        assert open_run(new).config.model == open_run(source).config.model
