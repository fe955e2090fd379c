import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hyperkendall.memory import tune_for_command

tune_for_command(keep=False)  # for speed, before torch is loaded
os.environ["MPLBACKEND"] = "agg"

COMMAND = str(Path(sys.executable).with_name("hyperkendall"))
TINY = {"model": "unet", "model_options": {"widths": [8, 8], "depth": 1}, "batch_size": 4}
TINY_TOML = 'model = "unet"\nbatch_size = 4\n[model_options]\nwidths = [8, 8]\ndepth = 1\n'


def installed(*arguments, check=True, cwd=None):
    """Run the installed command."""
    words = [COMMAND, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, cwd=cwd)
    assert not check or done.returncode == 0, done.stderr
    return done


def _script(words, cwd, streams):
    for number, path in enumerate(streams, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), number)
    os.chdir(cwd)
    sys.argv = words
    runpy.run_path(words[0], run_name="__main__")


def forked(*words, check=True, cwd="."):
    """Run a Python script in a process of its own, which starts with the slow imports done."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["hyperkendall.training.loop", "torch._dynamo", "pytest"])
    with tempfile.TemporaryDirectory() as folder:
        words, streams = list(map(str, words)), [Path(folder, name) for name in ("out", "err")]
        (process := context.Process(target=_script, args=(words, cwd, streams))).start()
        process.join(300)
        process.kill()
        done = subprocess.CompletedProcess(words, process.exitcode, *map(Path.read_text, streams))
    assert not check or done.returncode == 0, done.stderr
    return done


hyperkendall = partial(forked, COMMAND)


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    picture.save(path, **options)
    return path


def write_lesions(root, count, raters=1, first=0):
    """A user's folder of synthetic lesions, with masks of 0 and 255."""
    from hyperkendall.data.synthetic import lesion

    for index in range(first, first + count):
        image, masks = lesion(7, index, raters=raters)
        save(root / f"images/case{index:02}.png", np.uint8(255 * image[0]))
        for rater, mask in enumerate(masks):
            folder = f"masks/rater{rater}" if raters > 1 else "masks"
            save(root / folder / f"case{index:02}.png", 255 * mask)
    return root


@pytest.fixture
def lesions(tmp_path):
    return write_lesions(tmp_path / "data", 24)
