"""Runs that are killed, interrupted, starved of disk or sent to infinity."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from conftest import COMMAND, TINY, hyperkendall, write_lesions
from filelock import FileLock
from safetensors import safe_open

from hyperkendall.basics import InputError
from hyperkendall.data.batches import Batches
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.prediction import predict
from hyperkendall.training.runs import open_run
from hyperkendall.training.state import State, load_checkpoint

SETTINGS = {"steps": 60, "batch_size": 2, "average": 0.9, "validations": 3}


def saved_step(run):
    if not (run / "checkpoint.safetensors").exists():
        return 0
    with safe_open(run / "checkpoint.safetensors", "pt") as file:
        return json.loads(file.metadata()["notes"])["step"]


def outcome(run):
    return [(run / name).read_bytes() for name in ["model.safetensors", "metrics.jsonl"]]


def snapshot(run):
    return {path.name: (path.stat().st_mtime_ns, path.read_bytes()) for path in run.iterdir()}


def stop_at(monkeypatch, last):
    fetch = Batches.__getitem__

    def fetch_or_stop(self, step):
        if step == last:
            raise KeyboardInterrupt
        return fetch(self, step)

    monkeypatch.setattr(Batches, "__getitem__", fetch_or_stop)


def test_killed_and_interrupted_runs_end_bit_for_bit_the_same(tmp_path):
    data, run = write_lesions(tmp_path / "data", 24, raters=2), tmp_path / "stopped"
    (tmp_path / "a.toml").write_text("\n".join(f"{k} = {v}" for k, v in SETTINGS.items()))
    words = ["train", data, "--config", tmp_path / "a.toml", "--save-every", "1", "--device", "cpu"]
    hyperkendall(*words, "--out", tmp_path / "straight")

    for stop, after in [(signal.SIGKILL, 7), (signal.SIGINT, 19), (signal.SIGKILL, 33)]:
        process = subprocess.Popen(
            [COMMAND, *words, "--out", run],
            stderr=subprocess.PIPE,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        while saved_step(run) < after and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(stop)
        assert b"Traceback" not in process.communicate(timeout=60)[1]
        assert process.returncode != 0 and after <= saved_step(run) < 60

    assert "Resuming after step" in hyperkendall(*words, "--out", run).stderr
    assert outcome(run) == outcome(tmp_path / "straight")
    before = snapshot(run)
    hyperkendall(*words, "--out", run)
    assert snapshot(run) == before


@pytest.mark.parametrize("failing_write", [1, 2, 3, 9, 10, 14, 18, 19])
def test_a_full_disk_loses_nothing_and_no_data_is_replayed(
    lesions, tmp_path, monkeypatch, failing_write
):
    settings = {"steps": 10, "save_every": 3, "validations": 2, "device": "cpu", **TINY}
    straight, writes, steps = train(lesions, tmp_path / "straight", **settings), [], []

    def flush(_):
        writes.append(1)
        if len(writes) >= failing_write:
            raise OSError(28, "No space left on device")

    with monkeypatch.context() as full, pytest.raises(OSError, match="No space"):
        full.setattr(os, "fsync", flush)
        train(lesions, tmp_path / "run", **settings)

    reached, fetch = saved_step(tmp_path / "run"), Batches.__getitem__
    monkeypatch.setattr(Batches, "__getitem__", lambda self, i: steps.append(i) or fetch(self, i))
    assert outcome(train(lesions, tmp_path / "run", **settings)) == outcome(straight)
    assert not reached or steps == list(range(reached, 10))


def test_a_loss_that_is_not_finite_leaves_the_last_good_checkpoint(lesions, tmp_path, monkeypatch):
    fetch = Batches.__getitem__

    def poisoned(self, step):
        images, target = fetch(self, step)
        return images * (torch.nan if step == 12 else 1), target

    monkeypatch.setattr(Batches, "__getitem__", poisoned)
    with pytest.raises(InputError, match="stopped being finite"):
        train(lesions, tmp_path / "run", steps=1000, save_every=5, **TINY)
    assert saved_step(tmp_path / "run") == 10
    with safe_open(tmp_path / "run/checkpoint.safetensors", "pt") as file:
        assert all(tensor.isfinite().all() for tensor in file.get_tensors().values())


def test_a_huge_buffer_is_not_divergence(lesions, tmp_path):
    network = torch.nn.Conv2d(1, 2, 1)
    network.register_buffer("mask", torch.full((4, 4), torch.finfo().min))  # as attention has
    assert saved_step(train(lesions, tmp_path / "run", model=network, steps=1)) == 1


def test_a_run_that_cannot_take_a_step_does_not_claim_its_folder(lesions, tmp_path):
    with pytest.raises(InputError, match="2 class weights"):
        train(lesions, tmp_path / "run", steps=1, loss_options={"weight": [1, 2, 3]}, **TINY)
    assert saved_step(train(lesions, tmp_path / "run", steps=1, **TINY)) == 1


def test_float16_resumes_with_its_gradient_scale(lesions, tmp_path, monkeypatch):
    settings = {"model": "gaussian", "precision": "float16", "steps": 24, "batch_size": 2}
    settings |= {"window": (16, 16), "validations": 0, "save_every": 4, "device": "cpu"}
    straight = train(lesions, tmp_path / "straight", **settings)
    with monkeypatch.context() as stopping, pytest.raises(KeyboardInterrupt):
        stop_at(stopping, 21)
        train(lesions, tmp_path / "run", **settings)
    assert outcome(train(lesions, tmp_path / "run", **settings)) == outcome(straight)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_resumed_checkpoint_is_not_left_mapped(lesions, tmp_path):
    run = open_run(train(lesions, tmp_path / "run", steps=1, **TINY))
    load_checkpoint(state := State(run.build(), run.config, torch.device("cpu")), run.folder)
    assert state.notes.step == 1 and str(run.folder) not in Path("/proc/self/maps").read_text()


def test_an_unfinished_run_says_so(lesions, tmp_path, monkeypatch, caplog):
    stop_at(monkeypatch, 9)
    with pytest.raises(KeyboardInterrupt):
        train(lesions, tmp_path / "run", steps=10, **TINY)
    assert "unfinished" in evaluate(tmp_path / "run", lesions)["warnings"][0]
    predict(tmp_path / "run", lesions / "images", tmp_path / "out")
    assert caplog.text.count("is unfinished") == 2


def test_a_run_without_its_weights_is_not_finished(lesions, tmp_path):
    (train(lesions, tmp_path / "run", steps=1, **TINY) / "model.safetensors").unlink()
    with pytest.raises(InputError, match="model.safetensors is gone"):
        train(lesions, tmp_path / "run", steps=1, **TINY)


def test_two_commands_cannot_share_a_folder(lesions, tmp_path):
    with FileLock(tmp_path / "run/.lock"), pytest.raises(InputError, match="Another command"):
        train(lesions, tmp_path / "run", steps=1, **TINY)
