"""Each error's remedy, followed, with a value that shows the problem to be the same."""

import math
import re

import numpy as np
import pytest

from kappastar import online
from kappastar.errors import InputError
from kappastar.manifolds import SPD, Euclidean, Hyperbolic
from kappastar.online import Tracker

H, X = np.array([[2.0, 1], [1, 2]]), np.array([3.0, 4])
LOG_KAPPA, FLAT, CURVED = math.log(3), Euclidean(2), Hyperbolic(2)
BALL, PULL = online.Ball(FLAT, FLAT.origin, 1), online.distance_loss(FLAT, X)
CAP, CONDITION = online.ConditionCap(SPD(2), 10), online.condition_loss(SPD(2), H)
IN_BALL = online.Intersection(CAP, online.Ball(CAP.space, CAP.center, 1))


def first(item, **options):
    """The loss of the identity."""
    return Tracker(**options).update(item)


def disc(*oracles, **options):
    known = {
        "separate": lambda x: x if x @ x > 1 else None,
        "linear_oracle": lambda x, g: -g / np.linalg.norm(g),
    }
    options = {"center": [0, 0], "inner_radius": 1, "outer_radius": 1} | options
    return online.OracleDomain(FLAT, **{name: known[name] for name in oracles}, **options)


def by_cuts(domain, loss=PULL, **options):
    return online.SeparationLearner(domain, **options).update(loss)


def by_vertices(domain, loss=PULL):
    return online.LinearOracleLearner(domain, 1, 1).update(loss)


def square(b):
    return online.Polytope(np.r_[np.eye(2), -np.eye(2)], [b] * 4)


def tangent(space, x, v):
    return space.norm(x, space.check_tangent(x, v))


SKEW, LIKELIHOOD, ORACLE = np.array([[0, 2.0], [0, 0]]), "likelihood", "linear-oracle"
# The error's words, what raises it, the same with the remedy, and what that must give.
CASES = [
    ('loss="likelihood"', lambda: first(X), lambda: first(X, loss=LIKELIHOOD), 12.5),
    ("numpy.diag", lambda: first(X), lambda: first(np.diag(X)), math.log(4 / 3)),
    (
        "covariances=True",
        lambda: first(H, loss=LIKELIHOOD),
        lambda: first(H, loss=LIKELIHOOD, covariances=True),
        2,
    ),
    (
        "leave out covariances",
        lambda: first(X, loss=LIKELIHOOD, covariances=True),
        lambda: first(X, loss=LIKELIHOOD),
        12.5,
    ),
    (
        "ravel",
        lambda: first(np.ones((2, 2, 2)), loss=LIKELIHOOD),
        lambda: first(np.ones(8), loss=LIKELIHOOD),
        4,
    ),
    (
        "max_condition",
        lambda: first(X, loss=LIKELIHOOD, shift=1),
        lambda: first(X, loss=LIKELIHOOD, max_condition=9),
        12.5,
    ),
    (
        "horizon=",
        lambda: first(H, learner=ORACLE),
        lambda: first(H, learner=ORACLE, horizon=5),
        LOG_KAPPA,
    ),
    (
        "drift or separation",
        lambda: first(H, learner=ORACLE, max_condition=9),
        lambda: first(H, learner="separation", max_condition=9),
        LOG_KAPPA,
    ),
    (
        "drift or separation",
        lambda: first(X, learner=ORACLE, loss=LIKELIHOOD),
        lambda: first(X, learner="separation", loss=LIKELIHOOD),
        12.5,
    ),
    (
        "triangle=True",
        lambda: first(np.tril(H)),
        lambda: first(np.tril(H), triangle=True),
        LOG_KAPPA,
    ),
    ("gram=True", lambda: first(np.r_[H, H]), lambda: first(np.r_[H, H], gram=True), 2 * LOG_KAPPA),
    (
        "smaller blocks",
        lambda: first(np.ones(600), loss=LIKELIHOOD),
        lambda: first(np.ones(600), loss=LIKELIHOOD, family="block:2"),
        300,
    ),
    (
        "inside a ball",
        lambda: by_cuts(CAP, CONDITION),
        lambda: by_cuts(IN_BALL, CONDITION),
        LOG_KAPPA,
    ),
    (
        "a SeparationLearner",
        lambda: by_vertices(IN_BALL, CONDITION),
        lambda: by_cuts(IN_BALL, CONDITION),
        LOG_KAPPA,
    ),
    (
        "a LinearOracleLearner",
        lambda: by_cuts(disc("linear_oracle")),
        lambda: by_vertices(disc("linear_oracle")),
        5,
    ),
    (
        "outer_radius=",
        lambda: by_vertices(disc("linear_oracle", outer_radius=math.inf)),
        lambda: by_vertices(disc("linear_oracle")),
        5,
    ),
    (
        "separate=",
        lambda: online.Intersection(disc("linear_oracle"), BALL),
        lambda: by_cuts(online.Intersection(disc("linear_oracle", "separate"), BALL)),
        5,
    ),
    (
        "smaller inner_radius",
        lambda: disc("separate", inner_radius=2, outer_radius=2),
        lambda: by_cuts(disc("separate", outer_radius=2)),
        5,
    ),
    (
        "strictly inside",
        lambda: disc("separate", center=[2, 0]),
        lambda: by_cuts(disc("separate")),
        5,
    ),
    ("Loosen b", lambda: square(0), lambda: by_cuts(square(1)), 5),
    (
        "is 1: raise the limit",
        lambda: online.ConditionCap(SPD(2), 1),
        lambda: CAP.inner_radius,
        math.log(10) / 2**0.5,
    ),
    (
        "practical schedule",
        lambda: by_cuts(BALL, schedule="paper"),
        lambda: by_cuts(BALL, schedule="practical"),
        5,
    ),
    (
        "domain's space",
        lambda: by_cuts(BALL, CONDITION),
        lambda: by_cuts(IN_BALL, CONDITION),
        LOG_KAPPA,
    ),
    (
        "from_poincare",
        lambda: CURVED.check_point([0.5, 0, 0]),
        lambda: CURVED.dist(CURVED.origin, CURVED.from_poincare([0.5, 0])),
        LOG_KAPPA,
    ),
    (
        "riemannian_gradient",
        lambda: tangent(SPD(2), np.eye(2), SKEW),
        lambda: tangent(SPD(2), np.eye(2), SPD(2).riemannian_gradient(np.eye(2), SKEW)),
        2**0.5,
    ),
    (
        "riemannian_gradient",
        lambda: tangent(CURVED, CURVED.origin, np.r_[1, X]),
        lambda: tangent(
            CURVED, CURVED.origin, CURVED.riemannian_gradient(CURVED.origin, np.r_[1, X])
        ),
        5,
    ),
]


@pytest.mark.parametrize(("words", "before", "after", "value"), CASES, ids=[c[0] for c in CASES])
def test_the_remedy_works(words, before, after, value):
    with pytest.raises(InputError, match=words):
        before()
    assert after() == pytest.approx(value)


def test_a_singular_matrix_is_offered_only_what_a_tracker_takes():
    singular = np.array([[1.0, -1], [-1, 1]])
    with pytest.raises(InputError) as caught:
        first(singular)
    assert "nullspace" not in str(caught.value)
    shift = float(re.search(r"shift=(\S+)\)", str(caught.value))[1])
    assert shift < 1e-6
    assert first(singular, shift=shift) == pytest.approx(math.log(2 / shift))


@pytest.mark.parametrize("radius", [None, "1", math.nan])
def test_an_outer_radius_that_is_no_number_is_named(radius):
    with pytest.raises(InputError, match="outer_radius must be a number of at least 0, or inf"):
        disc("separate", outer_radius=radius)
    assert disc("separate", outer_radius=math.inf).outer_radius == math.inf
