"""`pretrained` gives those weights, or an error."""

import pytest
import torch
from safetensors.torch import load_file

from hyperkendall.basics import InputError
from hyperkendall.data.synthetic import synthetic_lesions, synthetic_streets
from hyperkendall.training.loop import train
from hyperkendall.training.runs import load_model

BRIEF = {"steps": 1, "window": (32, 32), "batch_size": 2, "learning_rate": 1e-12}


@pytest.mark.parametrize("model", ["resnet18", "kendall"])
def test_a_run_starts_from_another(tmp_path, model):
    data = synthetic_streets((2,))
    first = train(data, tmp_path / "first", model=model, pretrained=False, **BRIEF)
    source = str(first / "model.safetensors")
    second = train(data, tmp_path / "second", model=model, pretrained=source, seed=1, **BRIEF)
    expected = load_file(source)
    for name, weight in load_model(second).named_parameters():
        assert torch.allclose(weight, expected[name], atol=1e-6), name

    for start, cause in [(first, f"holds the model {model}"), (source, "another model's")]:
        with pytest.raises(InputError, match=cause):
            train(data, tmp_path / "third", pretrained=str(start), model="unet", **BRIEF)

    grey = load_model(train(synthetic_lesions((2,)), tmp_path / "grey", pretrained=first, **BRIEF))
    kept = [
        torch.allclose(weight, expected[name], atol=1e-6)
        for name, weight in grey.named_parameters()
        if weight.shape == expected[name].shape
    ]
    assert grey.num_classes == 2 and len(kept) > 20 and all(kept)
