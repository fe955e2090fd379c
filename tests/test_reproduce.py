"""The reproduction as a command, and the papers' own recipes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from conftest import hyperkendall
from PIL import Image

from hyperkendall.basics import InputError
from hyperkendall.data import outlines
from hyperkendall.data.cases import Survey
from hyperkendall.data.outlines import shipped_outlines
from hyperkendall.data.synthetic import synthetic_lesions, synthetic_streets
from hyperkendall.reproduction import study
from hyperkendall.reproduction.gallery import EXHIBITS, show
from hyperkendall.reproduction.reproduce import reproduce, without_data
from hyperkendall.reproduction.study import PRESETS, SWEEPS, experiments
from hyperkendall.training import cohorts
from hyperkendall.training.loop import train
from hyperkendall.training.runs import open_run

TABLE = {"preset": "synthetic", "only": ["kendall-table-1"], "device": "cpu", "steps": 2}
PAPER = [run for run in experiments(PRESETS["paper"]) if run.seed == 0 and run.data != "uavid"]


def first_outlines():
    """A tenth of the shipped outlines, for studies that take only a few steps."""
    return tuple(each[:740] for each in shipped_outlines())


@pytest.fixture(autouse=True)
def short_study(monkeypatch):
    monkeypatch.setattr(outlines, "shipped_outlines", first_outlines)


@pytest.mark.parametrize("run", PAPER, ids=lambda run: run.name)
def test_each_configuration_of_the_paper_preset_takes_a_step(tmp_path, monkeypatch, run):
    monkeypatch.setattr("hyperkendall.training.state._write", lambda *_: None)  # gigabytes, in all
    data = synthetic_lesions((2,)) if run.data == "lidc" else synthetic_streets((2,))
    shrunk = {"steps": 1, "batch_size": 2, "window": (32, 32), "pretrained": False}
    opened = open_run(train(data, tmp_path, **run.recipe | shrunk))
    assert opened.config.learning_rate == (1e-4 if run.data == "lidc" else 1.5e-3)
    assert opened.config.loss_options.items() >= run.settings.get("loss_options", {}).items()
    assert not opened.config.loss_options.get("normalise")
    assert opened.read("metrics.jsonl")[0]["loss"] > 0


def scores(out):
    files = sorted(out.glob("results/synthetic/*-seed?.json"))
    return {file.name: json.loads(file.read_bytes())["test"] for file in files}


def test_two_workers_can_be_killed_and_end_with_the_same_results(tmp_path):
    out = tmp_path / "killed"
    process = subprocess.Popen([sys.executable, __file__, out], stderr=subprocess.PIPE)
    while len(scores(out)) < 2:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.05)
    os.kill(process.pid, signal.SIGKILL)
    process.communicate(timeout=30)  # the pipe closes only when the workers have gone too
    assert len(scores(out)) < 15
    finished = {path: path.stat().st_mtime_ns for path in out.glob("results/*/*.json")}

    (table,) = reproduce(out, **TABLE)
    assert finished == {path: path.stat().st_mtime_ns for path in finished}
    assert "Preset synthetic" in table.read_text("utf-8") and len(scores(out)) == 15

    before = scores(out)
    for path in finished:  # what the workers did, done again in this process
        path.unlink()
    (out / "runs").rename(out / "set aside")
    reproduce(out, **TABLE)
    assert scores(out) == before


def test_the_street_pictures_come_from_one_command(tmp_path):
    only = ["hyperul-table-1", "hyperul-figure-1", "hyperul-figure-5", "hyperul-figure-8"]
    drawn = reproduce(tmp_path, preset="synthetic", only=only, device="cpu", steps=2)
    assert [path.stem for path in drawn] == only and all(path.stat().st_size for path in drawn)

    panels = tmp_path / "results/synthetic/synthetic-streets-panels.npz"
    whole = dict(np.load(panels))
    without_data(panels, panels)
    bare, key = dict(np.load(panels)), "0/segformer-hyperul/uncertain"
    assert whole.keys() - bare.keys() == {f"{n}/{x}" for n in range(4) for x in ("image", "target")}
    assert np.array_equal(bare[key], whole[key]) and show("hyperul-figure-1", tmp_path).axes


@pytest.mark.parametrize(
    "arguments, message",
    [
        (
            ["reproduce", "--out", "new", "--preset", "synthetic", "--only", "hyperul-2"],
            "Did you mean 'hyperul",
        ),
        (["figures", "--from", "new"], "has no results"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(tmp_path, arguments, message):
    done = hyperkendall(*arguments, check=False, cwd=tmp_path)
    assert done.returncode == 1 and message in done.stderr and done.stderr.count("\n") == 1
    assert not any(tmp_path.iterdir())


def blurred(path):
    """Letters are drawn differently on other machines."""
    return np.asarray(Image.open(path).convert("RGB").reduce(8), float)


def test_the_committed_figures_and_tables_come_back_from_the_results(tmp_path):
    committed = Path(__file__).parents[1] / "figures"
    (tmp_path / "figures").mkdir()
    (tmp_path / "figures/results").symlink_to(committed / "results")
    drawn = [tmp_path / line for line in hyperkendall("figures", cwd=tmp_path).stdout.split()]
    assert [path.stem for path in drawn] == list(EXHIBITS)
    index = (committed / "README.md").read_text("utf-8")
    pictures = {path.name: blurred(path) for path in committed.glob("*.png")}
    for path in drawn:
        assert f"({path.name})" in index
        if path.suffix == ".md":
            assert path.read_bytes() == (committed / path.name).read_bytes()
        else:
            ours, stored = blurred(path), pictures[path.name]
            others = [p for p in pictures.values() if p is not stored and p.shape == ours.shape]
            nearest = min(np.abs(wrong - stored).mean() for wrong in [255, *others])
            assert np.abs(ours - stored).mean() < nearest / 4, path.name


def test_no_committed_panel_holds_an_image_or_a_mask_of_the_data():
    """The committed pictures come back from these files, so they show none either."""
    files = list((Path(__file__).parents[1] / "figures").rglob("*.npz"))
    names = {key.split("/")[-1] for file in files for key in np.load(file)}
    outputs = {"predicted", "uncertain", "distance", "logits", "kinds", "0", "1", "2"}
    labels = {"format", "colours", "classes", "steps", "every", "names", "source"}
    assert files and names <= outputs | labels


def test_a_failed_run_does_not_hold_up_the_others(tmp_path):
    (weights := tmp_path / "weights.safetensors").write_text("not weights")
    only, out = ["hyperul-figure-1", "kendall-figure-2"], tmp_path / "out"
    with pytest.raises(InputError, match="failed, first synthetic-streets-panels"):
        reproduce(out, None, "synthetic", only, "cpu", pretrained={"stdc": str(weights)}, steps=2)
    assert [path.name for path in out.glob("*.png")] == ["kendall-figure-2.png"]
    assert len(reproduce(out, None, "synthetic", only, "cpu", steps=2)) == 2


def test_changing_the_list_of_experiments_changes_no_table(monkeypatch):
    committed, usual = Path(__file__).parents[1] / "figures", study.lesion_variants
    added = {"k-5": {"model": "kendall", "model_options": {"k": 5}}}
    monkeypatch.setattr(study, "lesion_variants", lambda beta: usual(beta) | added)
    monkeypatch.setitem(PRESETS, "gpu", replace(PRESETS["gpu"], beta=1))
    monkeypatch.setitem(SWEEPS, "t", (1.02, 1.2, 1.869, 2.294, 2.718))
    for name in ["kendall-table-3", "kendall-verdicts", "hyperul-table-3"]:
        assert show(name, committed).markdown() == (committed / f"{name}.md").read_text("utf-8")


def test_a_new_result_gets_a_row_under_its_own_settings(tmp_path):
    folder = shutil.copytree(
        Path(__file__).parents[1] / "figures/results/gpu", tmp_path / "results/gpu"
    )
    for seed in range(2):
        record = json.loads((folder / f"lidc-latents-k-8-seed{seed}.json").read_bytes())
        record["config"]["model_options"]["k"], record["test"]["ged"] = 5, 0.1 + seed / 5
        (folder / f"lidc-latents-anything-seed{seed}.json").write_text(json.dumps(record))
    table = show("kendall-table-3", tmp_path)
    assert [row["Change"] for row in table.rows[4:7]] == ["k = 3", "k = 5", "k = 8"]
    assert table.rows[5]["GED ↓"] == "0.200 ± 0.141" and "2 to 8 seeds" in table.notes[0]


def test_six_runs_train_six_times_and_read_the_data_once(tmp_path, monkeypatch):
    trained, looks, add, fit = [], Counter(), Survey.add, cohorts.fit
    monkeypatch.setattr(cohorts, "fit", lambda runs, *a: trained.extend(runs) or fit(runs, *a))
    monkeypatch.setattr(Survey, "add", lambda s, c, *a: looks.update([c.name]) or add(s, c, *a))
    reproduce(tmp_path, preset="synthetic", only=["kendall-figure-2"], device="cpu", steps=2)
    assert len(trained) == 6 and set(looks.values()) == {
        2
    }  # in its split's survey, and the whole's
    assert not list(tmp_path.rglob("checkpoint.*"))


def test_compare_on_the_command_line_resumes_with_another_candidate(lesions, tmp_path):
    (tmp_path / "small.toml").write_text("window = [32, 32]\nbatch_size = 2\nvalidations = 0")
    command = ["compare", lesions, "--out", "out", "--config", "small.toml"]
    command += ["--steps", "2", "--seeds", "1", "--folds", "2", "--jobs", "1", "--model", "unet"]
    first = hyperkendall(*command, "--loss", "ce", "--loss", "ce-focal", cwd=tmp_path)
    assert "unet with ce-focal" in first.stdout and "points of mIoU" in first.stdout
    assert "to go" in first.stderr and (tmp_path / "out/comparison.png").is_file()
    second = hyperkendall(*command, "--loss", "ce", "--loss", "hyperul", cwd=tmp_path)
    assert "2 of 2 runs" in second.stderr and "focal" not in second.stdout


if __name__ in ("__main__", "__mp_main__"):  # the study that is killed, and its workers
    outlines.shipped_outlines = first_outlines
if __name__ == "__main__":
    reproduce(sys.argv[1], jobs=2, **TABLE)
