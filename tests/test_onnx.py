"""Every model exports to ONNX, and onnxruntime gives the same outputs."""

import numpy as np
import onnxruntime
import pytest
import torch

import hyperkendall as hk
from hyperkendall.data.synthetic import lesion, synthetic_lesions
from hyperkendall.models.catalogue import MODELS
from hyperkendall.training.export import Deployed

SMALL = {"widths": [8, 8], "depth": 1, "prior_widths": [8, 16], "posterior_widths": [8, 16]}
SETTINGS = {
    name: {"model": name, "model_options": SMALL if entry.latent else {}}
    for name, entry in MODELS.items()
}
SETTINGS["kendall"] = {"model": "kendall"}  # deep enough to blur and halve
SETTINGS["gated"] = SETTINGS["gaussian"] | {"loss": "energy"}
SETTINGS["zoomed, with the later form"] = {"model": "unet", "zoom": 0.5, "loss": "hyperul-later"}


@pytest.mark.parametrize("name", SETTINGS)
def test_onnxruntime_gives_the_same_outputs(tmp_path, name):
    brief = {"steps": 12, "batch_size": 2, "pretrained": False, "window": (48, 48)}
    run = hk.train(synthetic_lesions((4,)), tmp_path / "run", **SETTINGS[name], **brief)
    session = onnxruntime.InferenceSession(hk.export(run, tmp_path / "model.onnx"))
    rng = np.random.default_rng(0)
    inputs = {"images": np.stack([lesion(1, index)[0] for index in range(3)])}
    for noise in session.get_inputs()[1:]:
        inputs["noise"] = rng.standard_normal((3, 5, noise.shape[2]), np.float32)
    with torch.no_grad():
        expected = Deployed(hk.load(run, device="cpu"))(*map(torch.tensor, inputs.values()))
    first, second = session.run(None, inputs)
    assert first.shape == expected[0].shape and np.allclose(second, expected[1], atol=1e-4)
    if "noise" in inputs:
        assert (first != expected[0].numpy()).mean() < 1e-3
    else:
        assert np.allclose(first, expected[0], atol=1e-3)
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
