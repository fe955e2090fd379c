"""The installed command, as a user runs it."""

import json
import sys

import numpy as np
import pytest
from conftest import TINY_TOML, hyperkendall, installed, save
from PIL import Image

from hyperkendall.cli import main
from hyperkendall.data.synthetic import lesion


def strict(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_check_train_evaluate_predict(lesions, tmp_path):
    (lesions / "dataset.toml").write_text(
        'classes = ["<b>", "=lesion", "$never$"]\nvalues = [0, 255, 9]'
    )
    (tmp_path / "tiny.toml").write_text(TINY_TOML)
    found = strict(installed("data", "check", lesions, "--json", cwd=tmp_path).stdout)
    assert found["sizes"] == {"48×48": 24} and (tmp_path / "overlays.png").exists()

    run = tmp_path / "run"
    options = ["--config", tmp_path / "tiny.toml", "--steps", 150, "--tracker", "tensorboard"]
    options += ["--loss", "hyperul"]
    trained = installed("train", lesions, "--out", run, "--json", *options)
    assert strict(trained.stdout)["steps"] == 150
    assert trained.stderr.startswith("Device: ")
    assert "3 classes" in trained.stderr and "from scratch" in trained.stderr
    assert "leaked" not in trained.stderr  # as Triton says if the last garbage goes uncollected
    assert b"val_miou" in next(run.rglob("events.out.*")).read_bytes()

    scores = strict(installed("evaluate", run, lesions, "--json").stdout)
    assert scores["class_iou"]["$never$"] is None and scores["class_iou"]["=lesion"] > 0.2
    installed("predict", run, lesions / "images/case00.png", "--out", tmp_path / "out")
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    pictures = ["case00_mask.png", "case00_overlay.png", "case00_uncertainty.png"]
    assert names == [".cases.json", *pictures, "cases.csv", "report.html"]


def test_a_question_comes_with_its_answer_and_json_is_always_json(lesions, tmp_path):
    save(lesions / "masks/case00.png", np.eye(48, dtype=np.uint8))
    asked = strict(
        hyperkendall("data", "check", lesions, "--json", cwd=tmp_path, check=False).stdout
    )
    shown = hyperkendall("data", "check", lesions, cwd=tmp_path, check=False)
    assert shown.returncode == 1 and asked["suggestion"] in shown.stdout
    assert "masks/{case}.*" in shown.stdout and "case00.png holds 1" in shown.stderr

    (lesions / "dataset.toml").write_text("classes = [")
    broken = hyperkendall("data", "check", lesions, "--json", cwd=tmp_path, check=False)
    assert broken.returncode == 1 and strict(broken.stdout).keys() == asked.keys()


def test_the_shipped_model_finds_a_bright_spot(tmp_path):
    image, _ = lesion(0)
    save(tmp_path / "crops/a.png", np.uint8(255 * np.pad(image[0] - 0.15, 40, "edge").clip(0, 1)))
    hyperkendall("predict", "lidc", "crops", "--samples", 16, "--out", "out", cwd=tmp_path)
    samples = np.array([Image.open(tmp_path / f"out/a_sample_{i:02}.png") for i in range(16)])
    assert samples.shape == (16, 128, 128) and len(np.unique(samples, axis=0)) > 4
    assert samples[:, 64, 64].mean() > 0.4 and not samples[:, :40].any()


@pytest.mark.parametrize(
    "command, message",
    [
        ("train nowhere --out run", "nowhere doesn't exist"),
        ("train data --out run --config typo.toml", "Did you mean 'batch_size'?"),
        ("train data --out run --config missing.toml", "missing.toml"),
        ("train data --out run --model segfromer", "Did you mean 'segformer'?"),
        ("train data --out run --model unet --loss hyperlu", "Did you mean 'hyperul'?"),
        ("train data --out run --steps many", "Invalid value for '--steps'"),
        ("train data --out run --device cuda:99", "no device"),
        ("train data --out run --pretrained weights.pt", "--no-pretrained"),
        ("train data --out data", "isn't a run"),
        ("train data", "Missing option '--out'"),
        ("evaluate weights.pt data", "is a pickle"),
        ("evaluate lidc data --split all", "128×128 crops"),
        ("predict lidc nothing.png --out out", "doesn't exist"),
        ("data get imagenet data", "Choose from camvid"),
    ],
)
def test_a_mistake_is_one_line(lesions, tmp_path, monkeypatch, command, message):
    (tmp_path / "typo.toml").write_text("batchsize = 4")
    (tmp_path / "weights.pt").write_bytes(b"cos\nmkdir\n(S'executed'\ntR.")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["hyperkendall", *command.split()])
    monkeypatch.setattr("logging.Logger.addHandler", lambda *_: None)
    monkeypatch.setattr("hyperkendall.basics.log.propagate", True)
    with pytest.raises(SystemExit) as stopped:
        main()
    assert message in stopped.value.code and "\n" not in stopped.value.code
    assert not (tmp_path / "run").exists() and not (tmp_path / "executed").exists()
