"""Weights stored in format 1 still fit their models.

A model's names and shapes can change without our doing, through transformers or timm. If this
fails, stored runs no longer open: write a migration in `load_model`, don't update the checksum.
"""

import hashlib

import pytest

from hyperkendall.models.catalogue import build_model

FORMAT_1 = {
    "resnet18": "e37ea0aa0750",
    "segformer": "f114ece6498c",
    "stdc": "6faa17c80c98",
    "bisenet": "e4281d6a07bd",
    "unet": "51b93a04f6c9",
    "gaussian": "d8553c0c94b2",
    "kendall": "8a9734e665e9",
    "gaussian-mixture": "4cc8d62450af",
    "kendall-mixture": "4d034d9553ea",
}


def layout(name):
    weights = build_model(name, 3, 5).state_dict()
    listing = sorted((key, tuple(value.shape)) for key, value in weights.items())
    return hashlib.sha256(repr(listing).encode()).hexdigest()[:12]


@pytest.mark.parametrize("name", FORMAT_1)
def test_names_and_shapes_of_weights(name):
    assert layout(name) == FORMAT_1[name]
