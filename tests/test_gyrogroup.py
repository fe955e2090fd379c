"""Ungar's gyrogroup laws, at seeded random points of the Poincaré ball."""

import itertools
from functools import partial
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from hyperkendall.geometry import poincare

CASES = itertools.product([0.01, 1.0, 7.5], [1, 2, 19], [-1, 1])


@pytest.fixture(params=list(CASES), ids=str)
def ball(request):
    c, d, dim = request.param
    generator = torch.Generator().manual_seed(d)
    directions = torch.randn(4, 50, 3, d, generator=generator, dtype=torch.float64)
    radii = 0.95 * torch.rand(4, 50, 3, 1, generator=generator, dtype=torch.float64) / c**0.5
    points = [p.movedim(-1, dim) for p in radii * torch.nn.functional.normalize(directions, dim=-1)]
    add = partial(poincare.mobius_add, c=c, dim=dim)
    return SimpleNamespace(
        points=points,
        add=add,
        gyr=lambda a, b, x: add(-add(a, b), add(a, add(b, x))),
        dist=partial(poincare.dist, c=c, dim=dim),
        where={"c": c, "dim": dim},
    )


def test_identity_and_inverse(ball):
    a, *_ = ball.points
    assert_close(ball.add(0 * a, a), a)
    assert_close(ball.add(a, 0 * a), a)
    assert_close(ball.add(-a, a), 0 * a)


def test_left_cancellation(ball):
    a, b, *_ = ball.points
    assert_close(ball.add(-a, ball.add(a, b)), b)


def test_gyrations_are_rotations(ball):
    a, b, x, y = ball.points
    assert_close(ball.gyr(a, b, x / 2 + y / 3), ball.gyr(a, b, x) / 2 + ball.gyr(a, b, y) / 3)
    assert_close(ball.gyr(a, b, x).norm(dim=ball.where["dim"]), x.norm(dim=ball.where["dim"]))


def test_gyrations_are_automorphisms(ball):
    a, b, x, y = ball.points
    assert_close(ball.gyr(a, b, ball.add(x, y)), ball.add(ball.gyr(a, b, x), ball.gyr(a, b, y)))


def test_right_gyroassociativity(ball):
    a, b, x, _ = ball.points
    assert_close(ball.add(ball.add(a, b), x), ball.add(a, ball.add(b, ball.gyr(b, a, x))))


def test_left_loop_property(ball):
    a, b, x, _ = ball.points
    assert_close(ball.gyr(ball.add(a, b), b, x), ball.gyr(a, b, x))


def test_gyrocommutativity(ball):
    a, b, *_ = ball.points
    assert_close(ball.add(a, b), ball.gyr(a, b, ball.add(b, a)))


def test_translation_is_an_isometry(ball):
    a, x, y, _ = ball.points
    assert_close(ball.dist(ball.add(a, x), ball.add(a, y)), ball.dist(x, y))


def test_halfway_along_a_geodesic_is_half_the_distance(ball):
    x, y, *_ = ball.points
    middle = poincare.expmap(x, poincare.logmap(x, y, **ball.where) / 2, **ball.where)
    assert_close(ball.dist(x, middle), ball.dist(x, y) / 2)
    assert_close(ball.dist(middle, y), ball.dist(x, y) / 2)
