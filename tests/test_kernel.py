"""The Triton kernel with no GPU: interpreted against the plain loss, and compiled for an H100.

Triton decides at import whether to interpret, so the comparison runs this file as a script.
"""

import itertools
import os
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

from hyperkendall.losses.hyperul import HyperULLoss

SIZES = [((5, 6), (5, 6)), ((4, 6), (16, 24)), ((5, 7), (13, 16)), ((1, 3), (2, 3)), ((9,), (20,))]


def compare_with_plain(path, device, sizes=SIZES):
    torch.manual_seed(0)
    variants = zip(["ce", "ohem", "ce-ohem"], ["mean", "sum", "none"], [19, 2, 5], strict=True)
    for (small, large), (variant, reduction, classes) in itertools.product(sizes, variants):
        logits = (3 * torch.randn(2, classes, *small, device=device)).requires_grad_()
        target = torch.randint(classes, (2, *large), device=device, dtype=torch.uint8)
        target[..., 1] = 255
        results = []
        for each in [path, "plain"]:
            value = HyperULLoss(variant, ignore_index=255, reduction=reduction, path=each)(
                logits, target
            )
            results.append((value, *torch.autograd.grad(value.square().sum(), logits)))
        for ours, expected in zip(*results, strict=True):
            assert_close(ours, expected, rtol=1e-4, atol=1e-5 * expected.abs().max().item())


def compare_on_a_tall_volume(device):
    """Folded, it has 36,000 rows, and twice the square of that overflows 32 bits."""
    logits = torch.randn(1, 2, 180, 200, 1, device=device, requires_grad=True)
    target = logits.argmax(1)
    values = [HyperULLoss(path=path)(logits, target) for path in ["triton", "plain"]]
    assert_close(*values)
    assert_close(*(1e4 * torch.autograd.grad(value, logits)[0] for value in values))


def test_the_kernel_equals_the_plain_loss_when_interpreted():
    pytest.importorskip("triton")
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    done = subprocess.run([sys.executable, __file__], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()


@pytest.mark.parametrize("name", ["forward_kernel", "backward_kernel"])
@pytest.mark.parametrize("logits, labels", [("*bf16", "*u8"), ("*fp32", "*i64")])
def test_the_kernel_compiles_for_sm_90(name, logits, labels):
    triton = pytest.importorskip("triton")
    from hyperkendall.losses import kernel

    function = getattr(kernel, name)
    constants = {
        "ROWS": 8,
        "COLUMNS": 8,
        "CLASSES": 32,
        "BLOCK": 64,
        "INDEX": triton.language.int32,
    }
    constants = {key: value for key, value in constants.items() if key in function.arg_names}
    types = {"logits": logits, "gradient": logits, "labels": labels}
    types |= dict.fromkeys(["classes", "h", "w", "height", "width"], "i32")
    types |= dict.fromkeys(constants, "constexpr")
    signature = {key: types.get(key, "*fp32") for key in function.arg_names}
    compiled = triton.compile(
        triton.compiler.ASTSource(function, signature, constants),
        target=triton.backends.compiler.GPUTarget("cuda", 90, 32),
    )
    assert "sm_90" in compiled.asm["ptx"] and compiled.asm["cubin"]


if __name__ == "__main__":
    compare_with_plain("triton", "cpu")
    compare_on_a_tall_volume("cpu")
