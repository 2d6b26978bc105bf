"""Reference values that were computed without the library."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from kappastar import online
from kappastar.experiments import online_counterexamples
from kappastar.experiments.study import Measurements
from kappastar.manifolds import SPD, Hyperbolic
from kappastar.online.curvature import Constants
from kappastar.online.domains.ball import _hyperbolic_exit

PLANE = Hyperbolic(2)


def pairing(space, x, g, z):
    return space.inner(x, g, space.log(x, z))


@pytest.mark.parametrize(
    ("curvature", "R", "r", "zeta", "r_bar"),
    [
        (-1, 1, 0.5, 2.074629, 0.1455454),
        (-1, 2, 1, 4.002685, 0.02017869),
        (-1, 4, 2, 8.000002, 5.401722e-5),
        (0, 4, 2, 1, 2),
    ],
)
def test_curvature_constants(curvature, R, r, zeta, r_bar):
    constants = Constants(curvature, r, R)
    assert (constants.zeta, constants.r_bar) == pytest.approx((zeta, r_bar), rel=5e-7)


def test_the_cut_of_lemma_4_needs_its_missing_zeta():
    """On a thin half-disc, the step as printed moves away from a point of the shrunken set."""
    center = PLANE.from_poincare([0, -math.tanh(0.05)])
    along = math.tanh(math.acosh(math.cosh(2) / math.cosh(0.1)) / 2)
    y, opposite = PLANE.from_poincare([along, 1e-15]), PLANE.from_poincare([-along, 0])

    def separate(x):
        return PLANE.riemannian_gradient(x, np.array([0.0, 0, 1])) if x[2] > 0 else None

    domain = online.OracleDomain(
        PLANE, center=center, inner_radius=0.1, outer_radius=2 + 1e-12, separate=separate
    )
    z = domain.scale(0.9, opposite)
    assert domain.constants.r_bar == pytest.approx(0.007097714, rel=1e-6)
    safe = online.separation_projection(domain, y, 0.1, deep=False, max_calls=1).point
    printed = PLANE.exp(y, -0.1 * domain.constants.r_bar * separate(y))
    assert PLANE.dist(safe, z) - PLANE.dist(y, z) == pytest.approx(-2.8856e-8, rel=1e-4)
    assert PLANE.dist(printed, z) - PLANE.dist(y, z) == pytest.approx(7.3651e-8, rel=1e-4)


@pytest.mark.parametrize(
    ("radius", "offset", "downhill", "angle", "value"),
    [(2, 1, math.pi / 2, (1.077257, 1e-6), -1.755282), (8, 8, 1.4, (2.1e-5, 1e-6), -2.71964)],
)
def test_linear_oracle_of_a_hyperbolic_ball(radius, offset, downhill, angle, value):
    x = PLANE.origin
    ball = online.Ball(PLANE, PLANE.exp(x, np.array([0.0, offset, 0])), radius)
    g = -np.array([0, math.cos(downhill), math.sin(downhill)])
    _, inward, sideways = PLANE.log(x, ball.linear_oracle(x, g))
    assert g[1:] @ [inward, sideways] == pytest.approx(value, rel=2e-6)
    assert math.atan2(sideways, inward) == pytest.approx(angle[0], abs=angle[1])
    assert radius == 8 or math.hypot(inward, sideways) == pytest.approx(1.993140, abs=1e-6)


def test_a_large_ball_has_a_second_lower_peak():
    angles = np.linspace(0.2, 1.4, 2001)
    heights = _hyperbolic_exit(8, 8, angles) * np.cos(1.4 - angles)
    assert heights.max() == pytest.approx(1.72566, abs=1e-5)
    assert angles[heights.argmax()] == pytest.approx(0.377, abs=1e-3)


def test_linear_oracle_of_an_interval_beats_the_closed_form():
    interval = online.LoewnerInterval(np.eye(2) / 2, [[3, 2], [2, 3]])
    x, g = np.eye(2), np.diag([1.0, -1])
    z = interval.linear_oracle(x, g)
    assert pairing(SPD(2), x, g, z) == pytest.approx(-1.201679, abs=1e-6)
    assert_allclose(z, [[0.6208, 0.4183], [0.4183, 1.9485]], atol=1e-4)
    # The closed form depends on which square root of the width it takes.
    width = interval.upper - interval.lower
    root, symmetric_root = np.linalg.cholesky(width), SPD(2).geodesic(x, width, 0.5)
    columns = root[::-1, 0], root[:, 1], symmetric_root[:, 1]
    closed_forms = [pairing(SPD(2), x, g, interval.lower + np.outer(c, c)) for c in columns]
    assert_allclose(closed_forms, [-0.487142, -1.029619, -1.075056], atol=1e-6)


def test_linear_oracle_of_an_spd_ball():
    space = SPD(2)
    x, g = np.diag([math.e, 1 / math.e]), np.array([[0, 1], [1, 0]]) / math.sqrt(2)
    z = online.Ball(space, np.eye(2), 2).linear_oracle(x, g)
    assert pairing(space, x, g, z) == pytest.approx(-1.731995, abs=1e-6)
    assert pairing(space, x, g, space.exp(np.eye(2), -2 * g)) == pytest.approx(-1.605435, abs=1e-6)


def test_the_counterexamples_of_theorems_6_and_7():
    table = Measurements(list(online_counterexamples.measure(points=3)))
    chord, gauge = table.where(curve="chord"), table.where(curve="gauge")
    assert_allclose(chord["across"], [-0.875676708, 0, 0.875676708], atol=1e-9)
    assert_allclose(chord["height"], [1.408738343, 1.658720415, 1.408738343], atol=1e-9)
    assert_allclose(gauge["gauge"], [1.310051715, 1.763994084, 2.210332931], atol=1e-9)
    assert_allclose([gauge["across"][1], gauge["height"][1]], [-1.464101615, 1.926866088])
    assert_allclose(
        list(online_counterexamples.summarise(table).values()),
        [1.658720415, 1.639474117, 1.763994084, 0.003801761],
        atol=1e-9,
    )
