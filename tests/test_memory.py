"""Memory follows neither the number of files, past a limit, nor an image's size, past a tile."""

import resource
import subprocess
import sys
import tracemalloc
from functools import partial

import numpy as np
from conftest import COMMAND, TINY, save, write_lesions
from PIL import Image

from hyperkendall.data.cache import remembered
from hyperkendall.training import plan
from hyperkendall.training.loop import train


def test_ten_times_the_files_hold_no_more_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(plan, "remembered", partial(remembered, limit=5 * 400 * 400))
    train(write_lesions(tmp_path / "warm", 4), tmp_path / "warm-up", steps=1, **TINY)
    peaks = []
    for count in [10, 100]:
        for index in range(count):
            for kind in ["images", "masks"]:
                save(tmp_path / f"{count}/{kind}/{index}.png", np.eye(400, dtype=np.uint8) * 255)
        tracemalloc.start()
        train(tmp_path / str(count), tmp_path / f"run{count}", steps=2, window=(32, 32), **TINY)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 90 * 400 * 400 / 10  # a tenth of one byte for each extra pixel


def test_a_batch_from_large_pictures_reads_only_its_windows(tmp_path):
    for kind in ["images", "masks"]:
        save(tmp_path / f"data/{kind}/0.png", np.eye(1500, dtype=np.uint8) * 255)
    batches = plan.plan_run(
        tmp_path / "data", tmp_path / "run", TINY | {"window": (32, 32)}
    ).batches
    tracemalloc.start()
    images, _ = batches[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert images.shape == (4, 1, 32, 32) and peak < 1500 * 1500 / 4


def test_a_4k_frame_is_predicted_in_under_4_gb(lesions, tmp_path):
    (lesions / "dataset.toml").write_text(f"values = {[0, 255, *range(1, 18)]}")  # 19 classes
    run = train(lesions, tmp_path / "run", steps=1, **TINY)
    frame = save(tmp_path / "frame.png", np.eye(2160, 4096, dtype=np.uint8) * 255)
    measure = f"""
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage({resource.RUSAGE_CHILDREN}).ru_maxrss)
"""
    command = [COMMAND, "predict", run, frame, "--out", tmp_path / "out", "--device", "cpu"]
    peak = int(subprocess.check_output([sys.executable, "-c", measure, *command]))
    assert peak * (1 if sys.platform == "darwin" else 1024) < 4e9
    assert Image.open(tmp_path / "out/frame_mask.png").size == (4096, 2160)
