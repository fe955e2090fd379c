"""The same calls on several CPU processes. Each process runs this file as a script."""

import atexit
import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from conftest import TINY, write_lesions

from hyperkendall.data.cases import checksum
from hyperkendall.training import loop
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.step import Stepper

DEVICE = "cpu" if torch.mps.is_available() else "auto"


def gloo_threads():
    """Only Linux lists a process's threads by name."""
    names = [path.read_text() for path in Path("/proc/self/task").glob("*/comm")]
    return sum("gloo" in name for name in names)


def one_process(root):
    def last_words():
        report["gloo threads"].append(gloo_threads())
        (root / f"{os.environ['RANK']}.json").write_text(json.dumps(report | {"seen": seen}))

    atexit.register(last_words)  # the first registered runs last
    seen, models, take_step = [], [], Stepper.start

    def watch(self, images, target):
        seen.extend(checksum(image.numpy()) for image in images)
        models[:] = [self.state.model]
        return take_step(self, images, target)

    Stepper.start = watch
    report = {}
    for name, settings in [("single", TINY), ("raters", {})]:
        run = loop.train(
            root / name,
            root / f"run-{name}",
            device=DEVICE,
            **settings | {"steps": 4, "batch_size": 6},
        )
        weights = checksum(*(p.detach().numpy() for p in models[0].parameters()))
        report[name] = {"weights": weights, "scores": evaluate(run, root / name, device=DEVICE)}
    report["gloo threads"] = [gloo_threads()]


@pytest.mark.parametrize("processes", [2, 3])
def test_processes_share_the_work_and_agree(tmp_path, processes):
    for name, raters in [("single", 1), ("raters", 2)]:
        write_lesions(tmp_path / name / "train", 8, raters, first=100 * raters)
        write_lesions(tmp_path / name / "val", 2, raters, first=20)
        write_lesions(tmp_path / name / "test", 5, raters, first=30)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    launch += ["--master-addr=127.0.0.1", f"--master-port={port}", __file__, tmp_path]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = os.environ | loopback | {"CUDA_VISIBLE_DEVICES": ""}
    done = subprocess.run(launch, capture_output=True, text=True, timeout=300, env=environment)
    assert done.returncode == 0, done.stderr

    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(processes)]
    assert len({image for report in reports for image in report["seen"]}) == 2 * 4 * 6
    if sys.platform == "linux":
        for at_work, at_exit in (report["gloo threads"] for report in reports):
            assert at_work > at_exit == 0
    for name, key in [("single", "confusion"), ("raters", "ged")]:
        assert len({report[name]["weights"] for report in reports}) == 1
        alone = evaluate(tmp_path / f"run-{name}", tmp_path / name, device="cpu")
        assert alone["images"] == 5
        assert all(report[name]["scores"][key] == alone[key] for report in reports)


if __name__ == "__main__":
    one_process(Path(sys.argv[1]))
