"""`data get`, against a server on this machine."""

import dataclasses
import http.server
import tarfile
import threading
from functools import partial

import numpy as np
import pytest
from conftest import save

from hyperkendall.basics import InputError
from hyperkendall.data.download import SOURCES, get_data
from hyperkendall.data.layouts import open_dataset
from hyperkendall.data.public import DUBAI

NODULE = "repo/data/LIDC-IDRI-slices/LIDC-IDRI-0001/nodule-0"
TILE = "repo/Semantic segmentation dataset/Tile 1"
ARCHIVES = {
    "camvid": [["repo/CamVid/train/a.png", "repo/CamVid/trainannot/a.png", "repo/other/b.png"]],
    "dubai": [[f"{TILE}/images/image_part_001.jpg", f"{TILE}/masks/image_part_001.png"]],
    "lidc": [[f"{NODULE}/images/slice-0.png", f"{NODULE}/mask-0/slice-0.png"]],
    "lidc-crops": [
        [f"{split}/images/P/z-1_c0.png", f"{split}/gt/P/z-1_c0_l0.png"]
        for split in ["train", "val", "lidc_crops_test"]
    ],
}


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The folder behind every source's addresses."""
    root = tmp_path / "server"
    picture = save(root / "picture.png", np.eye(8, dtype=np.uint8))
    land = save(root / "land.png", np.uint8([*DUBAI.values()])[np.eye(8, dtype=int)])
    handler = partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        for name, source in list(SOURCES.items()):
            urls = []
            for index, members in enumerate(ARCHIVES[name]):
                with tarfile.open(root / f"{name}{index}.tar.gz", "w:gz") as tar:
                    for member in members:
                        tar.add(land if name == "dubai" else picture, member)
                urls.append(f"http://127.0.0.1:{server.server_port}/{name}{index}.tar.gz")
            monkeypatch.setitem(SOURCES, name, dataclasses.replace(source, urls=tuple(urls)))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield root
        server.shutdown()


@pytest.mark.parametrize("name", ARCHIVES)
def test_a_download_opens_as_its_layout(served, tmp_path, caplog, name):
    caplog.set_level("INFO", "hyperkendall")
    folder = get_data(name, tmp_path / "data")
    data = open_dataset(folder)
    assert data.layout == name and len(data.cases()) == len(ARCHIVES[name])
    assert list((tmp_path / "data").iterdir()) == [folder] and "Credit" in caplog.text

    for archive in served.glob("*.tar.gz"):
        archive.unlink()
    assert get_data(name, tmp_path / "data") == folder


@pytest.mark.parametrize("keep", [None, 0, 100, -4])
def test_a_failed_download_leaves_nothing(served, tmp_path, keep):
    last = served / "lidc-crops2.tar.gz"
    last.unlink() if keep is None else last.write_bytes(last.read_bytes()[:keep])
    with pytest.raises(InputError, match="lidc-crops2.tar.gz.*Nothing was kept"):
        get_data("lidc-crops", tmp_path / "data")
    assert not list((tmp_path / "data").iterdir())
