"""The package is the notebooks' export, and works when installed from a wheel."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def modules(root):
    return {p.relative_to(root): p.read_text("utf-8") for p in root.glob("hyperkendall/**/*.py")}


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_package_equals_the_export(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "settings.ini", tmp_path)
    subprocess.run([Path(sys.executable).with_name("nbdev_export")], cwd=tmp_path, check=True)
    ours, exported = modules(ROOT), modules(tmp_path)
    assert exported
    stale = [str(name) for name in ours | exported if ours.get(name) != exported.get(name)]
    assert not stale, "Run `make export`, and delete modules whose notebook is gone."


def test_a_wheel_holds_everything(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "hyperkendall", source / "hyperkendall")
    for name in ["pyproject.toml", "README.md", "LICENSE"]:
        shutil.copy(ROOT / name, source)
    python("-m", "pip", "install", "--no-deps", "--target", site, source)
    assert modules(site) == modules(ROOT)

    program = """
import sys, torch, hyperkendall
sys.modules["escnn"] = None  # as if it weren't installed
from hyperkendall.training.runs import load_model
print(hyperkendall.__file__, tuple(load_model("lidc").sample(torch.rand(1, 1, 128, 128), 3).shape))
"""
    output = python("-c", program, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert output.strip() == f"{site / 'hyperkendall/__init__.py'} (1, 3, 128, 128)"


def test_geomstats_leaves_the_process_as_it_was():
    program = """
import logging, torch
from hyperkendall.metrics.shape import frechet_mean
frechet_mean(torch.rand(3, 5, 2))
root = logging.getLogger()
print(root.level, root.handlers, torch.get_default_dtype())
"""
    assert python("-c", program).strip() == "30 [] torch.float32"
