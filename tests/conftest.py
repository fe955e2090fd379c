import gc
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hyperkendall.data.synthetic import lesion

gc.set_threshold(*gc.get_threshold()[:2], 1000)  # as the command does, for speed

COMMAND = str(Path(sys.executable).with_name("hyperkendall"))
TINY = {"model": "unet", "model_options": {"widths": [8, 8], "depth": 1}, "batch_size": 4}
TINY_TOML = 'model = "unet"\nbatch_size = 4\n[model_options]\nwidths = [8, 8]\ndepth = 1\n'


def pytest_sessionfinish():
    gc.freeze()  # or pytest goes through all of torch's objects five times


def hyperkendall(*arguments, check=True, prefix=(), **options):
    """Run the installed command."""
    words = [*prefix, COMMAND, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, timeout=300, **options)
    assert not check or done.returncode == 0, done.stderr
    return done


def save(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    picture = pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)
    picture.save(path, **options)
    return path


def write_lesions(root, count, raters=1, first=0):
    """A user's folder of synthetic lesions, with masks of 0 and 255."""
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
