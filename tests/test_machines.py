"""What other machines need of us, as far as this one can show it."""

import pytest
import torch
from conftest import TINY
from torch.utils._python_dispatch import TorchDispatchMode

from hyperkendall.models.building import build_model
from hyperkendall.models.catalogue import MODELS
from hyperkendall.models.interface import fast_layout
from hyperkendall.training.devices import pick_device
from hyperkendall.training.loop import train


class PooledLayouts(TorchDispatchMode):
    """Notes whether each input to average pooling has its channels last."""

    def __init__(self):
        super().__init__()
        self.last = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        if function is torch.ops.aten.avg_pool2d.default:
            self.last.append(not args[0].is_contiguous())
        return function(*args, **kwargs or {})


NEVER_POOL = ("resnet18", "segformer", "dinov2", "frozen-resnet18", "frozen-dinov2")


@pytest.mark.parametrize("name", [n for n in MODELS if n not in NEVER_POOL])
def test_only_cpus_and_cuda_pool_with_channels_last(name):
    """The meta device stands in for MPS, and takes the same branch."""
    assert fast_layout(torch.device("mps")) == fast_layout(torch.device("meta"))
    for device in map(torch.device, ["cpu", "meta"]):
        model = build_model(name, 3, 2).to(device, memory_format=fast_layout(device))
        images = torch.rand(2, 3, 64, 64).to(device, memory_format=fast_layout(device))
        with PooledLayouts() as seen:
            if hasattr(model, "heads"):
                model.heads(images)
            else:
                model.unet(images)
            if hasattr(model, "prior_net"):
                model.prior_net.encoder(images)
        assert set(seen.last) == {device.type == "cpu"}


@pytest.mark.skipif(torch.cuda.is_available() or torch.mps.is_available(), reason="has a GPU")
def test_a_gpu_that_torch_cannot_use_is_mentioned(monkeypatch, caplog):
    monkeypatch.setattr("shutil.which", lambda name: f"/usr/bin/{name}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    pick_device("cpu")
    assert not caplog.text
    pick_device()
    assert "can't use a GPU" in caplog.text


def test_the_caller_s_choice_of_float32_precision_survives(lesions, tmp_path):
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        train(lesions, tmp_path / "run", steps=1, **TINY)
        assert matmul.fp32_precision == "tf32"
    finally:
        matmul.fp32_precision = before
