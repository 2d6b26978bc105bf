"""The stated accuracy, against the textbook formulas in 60-digit arithmetic."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import random_spd

from kappastar.manifolds import SPD, FamilyManifold, Hyperbolic

# The manual states errors as this constant times the difficulty of the points.
ERROR = 1e-14


@pytest.fixture(autouse=True)
def _sixty_digits():
    with mp.workdps(60):
        yield


def minkowski(u, v):
    return (u.T * v)[0] - 2 * u[0] * v[0]


def exact_point(x):
    spatial = mp.matrix(x[1:])
    return mp.matrix([mp.sqrt(1 + mp.norm(spatial) ** 2), *spatial])


def exact_tangent(X, v):
    return mp.matrix([mp.fdot(X[1:], v[1:]) / X[0], *v[1:]])


def tangent_error(X, v, V):
    difference = exact_tangent(X, v) - V
    return mp.sqrt(abs(minkowski(difference, difference)))


@pytest.mark.parametrize("radius", [0.5, 5, 12, 22])
@pytest.mark.parametrize("step", [1e-6, 1, 2.5])
def test_hyperbolic_steps(radius, step, rng):
    space = Hyperbolic(3)
    allowed = ERROR * math.exp(radius + step)
    for _ in range(4):
        x = space.exp(space.origin, radius * space.random_direction(space.origin, rng))
        v, w = step * space.random_direction(x, rng), space.random_direction(x, rng)
        y = space.exp(x, v)
        X, Y = exact_point(x), exact_point(y)
        V, W = exact_tangent(X, v), exact_tangent(X, w)
        speed, cosh = mp.sqrt(minkowski(V, V)), -minkowski(X, Y)
        end = mp.cosh(speed) * X + mp.sinh(speed) / speed * V
        assert mp.acosh(-minkowski(end, Y)).real < allowed
        assert abs(space.dist(x, y) - mp.acosh(cosh)) < allowed
        log = (Y - cosh * X) / mp.sinc(1j * mp.acosh(cosh)).real
        assert tangent_error(X, space.log(x, y), log) < allowed
        carried = W + minkowski(Y, W) / (1 + cosh) * (X + Y)
        assert tangent_error(Y, space.transport(x, y, w), carried) < allowed


@pytest.mark.parametrize("radius", [5, 15, 24])
def test_hyperbolic_points_far_apart(radius, rng):
    space = Hyperbolic(3)
    x, y = (
        space.exp(space.origin, radius * space.random_direction(space.origin, rng)) for _ in "xy"
    )
    X, Y = exact_point(x), exact_point(y)
    distance = mp.acosh(-minkowski(X, Y))
    assert space.dist(x, y) == pytest.approx(float(distance), rel=1e-14)
    log = (Y - mp.cosh(distance) * X) * distance / mp.sinh(distance)
    assert tangent_error(X, space.log(x, y), log) < ERROR * math.exp(radius) * distance


def test_the_other_models_have_the_same_distances(rng):
    space = Hyperbolic(3)
    x, y = (space.exp(space.origin, 2 * space.random_direction(space.origin, rng)) for _ in "xy")
    p, q = space.to_poincare(x), space.to_poincare(y)
    a, b = space.to_half_space(x), space.to_half_space(y)
    cosh = math.cosh(space.dist(x, y))
    assert 1 + 2 * (p - q) @ (p - q) / ((1 - p @ p) * (1 - q @ q)) == pytest.approx(cosh)
    assert 1 + (a - b) @ (a - b) / (2 * a[-1] * b[-1]) == pytest.approx(cosh)
    assert_allclose(space.from_poincare(p), x)
    assert_allclose(space.from_half_space(a), x)
    assert_allclose(space.to_half_space(space.from_half_space([0, 0, 1e9])), [0, 0, 1e9])


def matrix_function(function, A):
    values, vectors = mp.eigsy(A)
    return vectors * mp.diag([function(value) for value in values]) * vectors.T


@pytest.mark.parametrize("condition", [1e2, 1e6, 1e10, 1e12])
@pytest.mark.parametrize("in_factors", [False, True])
def test_spd_steps(condition, in_factors, rng):
    dense = SPD(4)
    space = FamilyManifold("full", 4) if in_factors else dense
    x = random_spd(rng, 4, condition)
    v, w = 2 * dense.random_direction(x, rng), dense.random_direction(x, rng)
    y = dense.exp(x, v)

    def call(method, *arguments):
        result = method(*(array.reshape(space.shape) for array in arguments))
        return mp.matrix(result.reshape(4, 4))

    def size(at, tangent):
        frame = mp.cholesky(at) ** -1
        return mp.mnorm(frame * tangent * frame.T, "f")

    X, Y, V, W = map(mp.matrix, (x, y, v, w))
    root = mp.cholesky(X)
    frame = root**-1
    log = root * matrix_function(mp.log, frame * Y * frame.T) * root.T
    end = root * matrix_function(mp.exp, frame * V * frame.T) * root.T
    half = root * matrix_function(mp.sqrt, frame * Y * frame.T) * frame
    allowed = ERROR * condition
    assert size(X, call(space.log, x, y) - log) < allowed
    assert size(end, call(space.exp, x, v) - end) < allowed
    assert size(Y, call(space.transport, x, y, w) - half * W * half.T) < allowed
    assert abs(space.dist(x.reshape(space.shape), y.reshape(space.shape)) - size(X, log)) < allowed


@pytest.mark.parametrize("step", [1e-9, 0.9, 30])
def test_the_series_for_large_matrices(step, rng):
    space = SPD(16)
    v = step * space.random_direction(space.origin, rng)
    expected = np.array(matrix_function(mp.exp, mp.matrix(v)).tolist(), dtype=float)
    assert_allclose(space.exp(space.origin, v), expected, rtol=0, atol=3e-14 * expected.max())
