"""The stated accuracy, against the textbook formulas in 60-digit arithmetic."""

import math

import mpmath as mp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from support import random_spd

from kappastar.manifolds import SPD, FamilyManifold, Hyperbolic, Sphere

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


def exact_distance(X, Y):
    return mp.acosh(max(-minkowski(X, Y), 1))


def exact_ray(X, V):
    speed = mp.sqrt(abs(minkowski(V, V)))
    return mp.cosh(speed) * X + mp.sinc(1j * speed).real * V


def polar(radius, angle, plane):
    spatial = math.sinh(radius) * plane @ [math.cos(angle), math.sin(angle)]
    return np.append(math.hypot(1, *spatial), spatial)


@pytest.mark.parametrize("radius", [0, 0.5, 5, 12, 18, 25])
@pytest.mark.parametrize("angle", [0, 1e-10, 1e-6, 1e-3, 0.3, 2, math.pi - 1e-6, math.pi])
@pytest.mark.parametrize("n", [2, 5])
@mp.workdps(100)
def test_every_hyperbolic_operation_between_any_two_points(radius, angle, n, rng):
    space, allowed = Hyperbolic(n), ERROR * math.exp(radius)
    plane = np.linalg.qr(rng.standard_normal((n, 2)))[0]
    for first, second in (1, 1), (1, 0.97), (1, 0.4), (0.4, 1), (1, 0):
        x, y = polar(first * radius, 0, plane), polar(second * radius, angle, plane)
        u, w = space.random_direction(x, rng), space.random_direction(x, rng)
        X, Y = exact_point(x), exact_point(y)
        U, W, distance = exact_tangent(X, u), exact_tangent(X, w), exact_distance(X, Y)
        damping = 1 / mp.sinc(1j * distance).real
        log = (Y - mp.cosh(distance) * X) * damping
        assert abs(space.dist(x, y) - distance) < allowed
        assert abs(space.norm(x, w) - 1) < allowed
        assert abs(space.inner(x, u, w) - minkowski(U, W)) < allowed
        assert tangent_error(X, space.log(x, y), log) < allowed * max(1, distance)

        carried = W + minkowski(Y, W) / (1 + mp.cosh(distance)) * (X + Y)
        assert tangent_error(Y, space.transport(x, y, w), carried) < allowed

        for t in -0.02, 0, 1e-9, 0.3, 0.5, 0.999, 1, 1.02:
            beyond, end = max(-t, 0, t - 1) * distance, exact_ray(X, t * log)
            if mp.acosh(end[0]).real + beyond <= 25.0001:
                error = exact_distance(exact_point(space.geodesic(x, y, t)), end)
                assert error < allowed * mp.exp(beyond)
        for v in space.log(x, y) / 3, space.log(x, y):
            V = exact_tangent(X, v)
            bound = allowed * mp.exp(mp.sqrt(abs(minkowski(V, V))))
            if bound < 0.1:
                assert exact_distance(exact_point(space.exp(x, v)), exact_ray(X, V)) < bound

        partials = rng.standard_normal(n + 1)
        raised = mp.matrix([-partials[0], *partials[1:]])
        gradient = raised + minkowski(X, raised) * X
        size = mp.sqrt(minkowski(gradient, gradient))
        error = tangent_error(X, space.riemannian_gradient(x, partials), gradient)
        assert error < allowed * max(1, size)
        for back in (
            space.from_poincare(space.to_poincare(y)),
            space.from_half_space(space.to_half_space(y)),
        ):
            assert exact_distance(exact_point(back), Y) < allowed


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


def on_sphere(x):
    return mp.matrix(x) / mp.norm(mp.matrix(x))


@pytest.mark.parametrize("latitude", [0, 1, math.pi / 2, math.pi - 1e-9, math.pi])
@pytest.mark.parametrize("angle", [1e-12, 1e-6, 0.5, math.pi / 2, 3, math.pi - 1e-7])
@pytest.mark.parametrize("n", [1, 5])
def test_every_spherical_operation_between_any_two_points(latitude, angle, n, rng):
    space = Sphere(n)
    x = space.exp(space.origin, latitude * space.random_direction(space.origin, rng))
    v, w = angle * space.random_direction(x, rng), space.random_direction(x, rng)
    y = space.exp(x, v)
    X, Y, V, W = on_sphere(x), on_sphere(y), mp.matrix(v), mp.matrix(w)
    speed, cosine = mp.norm(V), mp.fdot(X, Y)
    distance = mp.acos(cosine)
    log = (Y - cosine * X) / mp.sinc(distance)
    directions = ERROR / (math.sin(angle) if angle > math.pi / 2 else 1)
    assert abs(mp.fdot(X, W)) < ERROR
    assert abs(mp.norm(W) - 1) < ERROR
    assert abs(space.dist(x, y) - distance) < ERROR
    assert mp.norm(mp.cos(speed) * X + mp.sinc(speed) * V - mp.matrix(y)) < ERROR
    for result, exact in [
        (space.log(x, y), log),
        (space.transport(x, y, w), W - mp.fdot(Y, W) / (1 + cosine) * (X + Y)),
        (
            space.geodesic(x, y, 0.3),
            mp.cos(0.3 * distance) * X + 0.3 * mp.sinc(0.3 * distance) * log,
        ),
    ]:
        assert mp.norm(mp.matrix(result) - exact) < directions
    assert_allclose(space.tangent(x, space.coordinates(x, w)), w, rtol=0, atol=ERROR)


def test_opposite_points_are_joined_by_one_of_their_geodesics(rng):
    space = Sphere(3)
    for x in space.origin, -space.origin, np.full(4, 0.5):
        v, w = space.log(x, -x), space.random_direction(x, rng)
        assert space.norm(x, v) == pytest.approx(math.pi)
        assert_allclose(space.exp(x, v), -x, atol=ERROR)
        assert_allclose(space.transport(x, -x, v), -v, atol=ERROR)
        assert space.norm(-x, space.check_tangent(-x, space.transport(x, -x, w))) == pytest.approx(
            1
        )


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


@pytest.mark.parametrize("conditions", [(1e3, 1e3), (1e6, 1e6), (1e12, 2), (2, 1e12), (1e9, 1e3)])
@pytest.mark.parametrize("in_factors", [False, True])
def test_spd_matrices_far_apart(conditions, in_factors, rng):
    space = FamilyManifold("full", 4) if in_factors else SPD(4)
    x, y = (random_spd(rng, 4, condition) for condition in conditions)
    w = SPD(4).random_direction(x, rng)
    X, Y, W = map(mp.matrix, (x, y, w))
    x, y, w = (array.reshape(space.shape) for array in (x, y, w))
    root = mp.cholesky(X)
    values, vectors = mp.eigsy(root**-1 * Y * root.T**-1)
    logs, frame = [mp.log(value) for value in values], root * vectors
    allowed = ERROR * max(*conditions, max(values) / min(values))

    def seen_at(t, result):
        """The result, in the frame that whitens the point at time t and stays parallel."""
        whitening = mp.diag([mp.exp(-t * log / 2) for log in logs]) * frame**-1
        return whitening * mp.matrix(result.reshape(4, 4)) * whitening.T

    entries = frame**-1 * W * frame.T**-1
    damped = mp.matrix(
        [
            [entries[i, j] / mp.sinc(0.5j * (logs[i] - logs[j])).real for j in range(4)]
            for i in range(4)
        ]
    )
    for t, result, exact in [
        *((t, space.geodesic(x, y, t), mp.eye(4)) for t in (0, 0.5, 1)),
        (0, space.log(x, y), mp.diag(logs)),
        (1, space.transport(x, y, w), entries),
        (1, space.pairing_gradient(x, w, y), damped),
    ]:
        assert mp.mnorm(seen_at(t, result) - exact, "f") < allowed
    assert abs(space.dist(x, y) - mp.norm(logs)) < allowed


@pytest.mark.parametrize("step", [1e-9, 0.9, 30])
def test_the_series_for_large_matrices(step, rng):
    space = SPD(16)
    v = step * space.random_direction(space.origin, rng)
    expected = np.array(matrix_function(mp.exp, mp.matrix(v)).tolist(), dtype=float)
    assert_allclose(space.exp(space.origin, v), expected, rtol=0, atol=3e-14 * expected.max())
