"""What only a CUDA device can show. `make gpu` runs these and the benchmark."""

import math

import pytest
import torch
from test_kernel import SIZES, compare_on_a_tall_volume, compare_with_plain
from test_second_device import SETTINGS
from torch.distributions import kl_divergence
from torch.testing import assert_close

from hyperkendall.data.synthetic import synthetic_lesions, synthetic_streets
from hyperkendall.geometry.hyperbolicity import gromov_delta
from hyperkendall.geometry.vmf import VonMisesFisher
from hyperkendall.models.interface import laid_out
from hyperkendall.models.realtime import padded_pool
from hyperkendall.models.segmenters import halve
from hyperkendall.training.devices import batch_loader, make_accelerator
from hyperkendall.training.evaluation import evaluate
from hyperkendall.training.loop import train
from hyperkendall.training.plan import plan_run
from hyperkendall.training.state import State
from hyperkendall.training.step import GraphStepper, Stepper

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("path", ["tiled", "triton"])
def test_fast_losses_equal_the_plain_one(path):
    compare_with_plain(path, "cuda", [*SIZES, ((32, 64), (128, 256))])


def test_the_kernel_indexes_a_tall_volume():
    compare_on_a_tall_volume("cuda")


@pytest.mark.parametrize("pool", [halve, padded_pool()], ids=["halve", "padded"])
def test_padded_pooling_has_the_cpu_s_gradient(pool):
    """Some builds of torch get it wrong with channels last (pytorch#188344)."""
    maps = torch.randn(2, 8, 9, 11, requires_grad=True)
    pooled = [pool(laid_out(maps.to(device))) for device in ["cuda", "cpu"]]
    assert_close(*(torch.autograd.grad(each.square().sum(), maps) for each in pooled))


def test_geometry_agrees_with_the_cpu():
    torch.manual_seed(0)
    points = torch.nn.functional.normalize(torch.randn(300, 6), dim=1)
    distances, kappa = torch.cdist(points, points), torch.logspace(-6, 6, 300)
    assert math.isclose(gromov_delta(distances.cuda()), gromov_delta(distances), rel_tol=1e-5)
    divergences = [
        kl_divergence(VonMisesFisher(points.to(d), kappa.to(d)), VonMisesFisher(points[0].to(d), 5))
        for d in ["cuda", "cpu"]
    ]
    assert_close(*divergences, check_device=False)


def test_batches_made_on_the_device_are_those_of_the_host(tmp_path):
    plan = plan_run(synthetic_lesions((20,)), tmp_path, {})
    images, target = next(
        batch_loader(plan.batches, range(1), torch.device("cuda"), None, plan.found)
    )
    assert images.is_cuda
    assert_close(images.cpu(), plan.batches[0][0], atol=0.02, rtol=0)
    assert (target.cpu() != plan.batches[0][1]).float().mean() < 1e-3


def stepped(kind, plan, steps, workers=None, nudge=1.0):
    accelerator, model = make_accelerator(), plan.run.build()
    for weights in model.parameters():
        weights.data *= nudge
    step = kind(state := State(model, plan.run.config, accelerator.device), accelerator)
    loader = batch_loader(plan.batches, range(steps), accelerator.device, workers, plan.found)
    losses = [step(*next(loader))["loss"]]
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses += [step(*batch)["loss"] for batch in loader]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return torch.stack(losses), state


def test_a_step_on_loaded_batches_never_waits(tmp_path):
    plan = plan_run(synthetic_streets((4,)), tmp_path, {"model": "unet", "batch_size": 4})
    assert stepped(Stepper, plan, 3, workers=1)[0].isfinite().all()


@pytest.mark.parametrize("settings", SETTINGS, ids=lambda s: "-".join(map(str, s.values())))
def test_a_recorded_step_is_the_ordinary_one_and_neither_waits(tmp_path, settings):
    gentle = {"steps": 6, "batch_size": 8, "learning_rate": 1e-4, "warmup": 0.5, "average": 0.5}
    plan = plan_run(
        synthetic_lesions((16,)), tmp_path, gentle | settings | {"precision": "float32"}
    )
    (losses, ours), (expected, theirs), (_, again) = (
        stepped(kind, plan, 6, nudge=nudge)
        for kind, nudge in [(GraphStepper, 1), (Stepper, 1), (Stepper, 1 + 1e-6)]
    )
    assert_close(losses, expected, rtol=0.02, atol=0)
    start, first, second, third = (
        torch.cat([p.detach().cpu().flatten() for p in model.parameters()])
        for model in (plan.run.build(), ours.averaged, theirs.averaged, again.averaged)
    )
    by_luck = (third - second).norm()  # a deep network amplifies rounding
    assert (first - second).norm() < max(0.3 * (second - start).norm(), 1.3 * by_luck)


@pytest.mark.parametrize("options", [{}, {"precision": "float16"}, {"compile": True}], ids=str)
def test_both_methods_learn(tmp_path, options):
    streets, lesions = synthetic_streets(), synthetic_lesions()
    run = train(streets, tmp_path / "a", model="unet", steps=400, **options)
    assert evaluate(run, streets)["miou"] > 0.5
    run = train(lesions, tmp_path / "b", steps=600, **options)
    assert evaluate(run, lesions)["ged"] < 0.25
