"""A run that reuses a frozen encoder's features, and the default that selects one."""

import json

import numpy as np
import pytest
import torch

import hyperkendall as hk
from hyperkendall.data.synthetic import street, synthetic_streets
from hyperkendall.models.dinov2 import DinoNet
from hyperkendall.models.foreign import copied
from hyperkendall.training.loop import Training, start
from hyperkendall.training.plan import plan_run, write_description

BRIEF = {"steps": 9, "batch_size": 2, "window": (32, 32), "pretrained": False, "device": "cpu"}


def test_each_window_is_encoded_once_and_a_stopped_run_ends_the_same(tmp_path, monkeypatch):
    data, settings = synthetic_streets((4,)), BRIEF | {"model": "dinov2", "reuse": 3}
    encoded, features, attend = [], DinoNet.features, Training.attend
    monkeypatch.setattr(DinoNet, "features", lambda m, x: encoded.append(x) or features(m, x))
    whole = hk.train(data, tmp_path / "whole", **settings)
    assert len(encoded) == 3

    def stop_after_five(training, *arguments):
        attend(training, *arguments)
        if training.state.notes.step == 5:
            raise KeyboardInterrupt

    monkeypatch.setattr(Training, "attend", stop_after_five)
    with pytest.raises(KeyboardInterrupt):
        hk.train(data, tmp_path / "stopped", save_every=5, **settings)
    resumed = hk.train(data, tmp_path / "stopped", **settings)
    assert len({(run / "model.safetensors").read_bytes() for run in (whole, resumed)}) == 1


def test_an_encoder_that_learns_is_refused(tmp_path):
    with pytest.raises(hk.InputError, match="frozen encoder"):
        hk.train(synthetic_streets((4,)), tmp_path / "run", model="unet", reuse=2, **BRIEF)
    assert not (tmp_path / "run").exists()


def test_photographs_get_dinov2_unless_an_earlier_release_began_the_run(tmp_path):
    images, masks = ([np.tile(street(n)[i], (3, 2)) for n in range(3)] for i in (0, 1))
    data = hk.from_arrays([x.transpose(1, 2, 0) for x in images], [y[0] for y in masks])
    assert plan_run(data, tmp_path, {}).run.config.model == "dinov2"

    write_description(plan_run(data, tmp_path, {"model": "resnet18"}))
    stored = json.loads((tmp_path / "config.json").read_bytes())
    del stored["config"]["reuse"]
    (tmp_path / "config.json").write_text(json.dumps(stored))
    assert plan_run(data, tmp_path, {}).run.config.model == "resnet18"


@pytest.mark.parametrize("loss", ["ce", "hyperul-later"])  # the second wraps the network
def test_the_last_blocks_learn_slowly_and_each_copy_has_its_own(tmp_path, loss):
    settings = {"model": "dinov2", "pretrained": False, "loss": loss, "encoder_rate": 0.01}
    state = start(plan_run(synthetic_streets((4,)), tmp_path, settings), torch.device("cpu"))
    ours, copy = (getattr(each, "network", each) for each in (state.model, copied(state.model)))
    shares = {p: group["share"] for group in state.optimizer.param_groups for p in group["params"]}
    assert {(p.requires_grad, shares[p]) for p in ours.tuned.parameters()} == {(True, 0.01)}
    assert copy.encoder is ours.encoder
    assert not set(copy.tuned.parameters()) & set(ours.parameters())
