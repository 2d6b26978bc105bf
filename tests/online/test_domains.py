"""Laws that every domain obeys, and what is particular to each."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from online_cases import DOMAINS, LINEAR, PLANE, H, at, ball, edge_points, named
from scipy.optimize import minimize
from support import kappa, random_spd

from kappastar import online
from kappastar.errors import InputError
from kappastar.manifolds import SPD, Euclidean, FamilyManifold
from kappastar.online.projections import nearest_point


def test_every_exported_domain_is_covered():
    exported = (getattr(online, name) for name in online.__all__)
    kinds = {k for k in exported if isinstance(k, type) and issubclass(k, online.Domain)}
    members = (d for name in DOMAINS for d in (named(name), *getattr(named(name), "domains", ())))
    assert kinds - {online.Domain, online.WalledDomain} == set(map(type, members))


@pytest.mark.parametrize("name", DOMAINS)
def test_radii_hold_and_cuts_separate(name, rng):
    domain = named(name)
    space, inside = domain.space, edge_points(domain, rng, 5)
    for _ in range(5):
        assert domain.contains(at(domain, 0.999 * domain.inner_radius, rng))
        y = at(domain, 1.001 * domain.outer_radius, rng)
        cut = domain.separate(y)
        for x in inside:
            assert space.inner(y, cut.normal, space.log(y, x)) < -cut.violation + 1e-12
    assert domain.contains(space.geodesic(inside[0], inside[1], 0.4))


@pytest.mark.parametrize("name", [*LINEAR, "large hyperbolic ball", "kronecker ball"])
def test_linear_oracle_beats_random_search(name, rng):
    domain = named(name)
    space, rivals = domain.space, edge_points(domain, rng, 12)
    for x in rivals[:2]:
        g = 3 * space.random_direction(x, rng)
        z = domain.linear_oracle(x, g)
        assert domain.contains(z)
        best, *others = (space.inner(x, g, space.log(x, point)) for point in (z, *rivals))
        assert best <= min(others) + 1e-9


def test_an_approximate_oracle_says_so():
    kinds = {name: named(name).linear_oracle_kind for name in (*LINEAR, "lens")}
    assert [name for name in kinds if kinds[name] == "approximate"] == ["spd ball", "interval"]
    loss = online.squared_distance_loss(SPD(2), np.eye(2))
    assert not online.frank_wolfe(named("interval"), loss, max_iterations=1).exact_oracle
    assert kinds["lens"] is None


@pytest.mark.parametrize(
    "name", ["hyperbolic ball", "interval", "polytope", "lens", "constraint", "spherical lens"]
)
def test_the_nearest_point_sees_the_domain_at_an_obtuse_angle(name, rng):
    domain = named(name)
    space, inside = domain.space, edge_points(domain, rng, 8)
    for _ in range(4):
        y = at(domain, 1.5 * domain.outer_radius, rng)
        x = nearest_point(domain, y).point
        assert domain.contains(x)
        assert max(space.inner(x, space.log(x, y), space.log(x, z)) for z in inside) < 1e-3


def test_projection_onto_an_interval_agrees_with_slsqp(rng):
    interval, space = named("interval"), SPD(2)
    y = space.exp(interval.center, np.array([[2.0, 1], [1, -2]]))

    def matrix(entries):
        return np.array([entries[:2], entries[1:]])

    def room(entries):
        X = matrix(entries)
        return np.linalg.eigvalsh([X - interval.lower, interval.upper - X]).ravel()

    reference = minimize(
        lambda entries: space.dist(matrix(entries), y),
        interval.center[np.triu_indices(2)],
        constraints={"type": "ineq", "fun": room},
        bounds=[(0.5, 2), (-0.4, 0.9), (0.4, 2.5)],
        tol=1e-12,
    )
    assert_allclose(interval.project(y), matrix(reference.x), atol=1e-4)


@pytest.mark.parametrize("spec", ["full", "diagonal", "block:3", "kron:2x2"])
@pytest.mark.parametrize("matrix", [None, H], ids=["own", "relative"])
def test_a_cap_holds_the_metrics_below_its_limit(spec, matrix, rng):
    space = FamilyManifold(spec, 4)
    cap = online.ConditionCap(space, 30, matrix)
    points = [at(cap, distance, rng) for distance in np.linspace(0, 6, 12)]
    below = [kappa(np.eye(4) if matrix is None else H, space.matrix(x)) <= 30 for x in points]
    assert [cap.contains(x) for x in points] == below
    assert set(below) == {True, False}


def test_a_constraint_that_is_barely_violated_does_not_answer_for_the_others():
    flat, edge = Euclidean(2), 1 + 1e-12
    discs = online.Intersection(ball(flat, 1), online.Ball(flat, [-1, 0], 1.5))
    assert discs.contains([-edge, 0])
    assert not discs.contains([edge, 0])
    interval = online.LoewnerInterval(np.eye(2) / 4, np.eye(2))
    assert interval.contains(np.diag([edge, 0.5]))
    assert not interval.contains(np.diag([edge, 1e-3]))
    sides = [
        online.Loss(lambda x: 1e-12 * (x[0] - 1), lambda x: [1e-12, 0]),
        online.Loss(lambda x: x[1] - 1, lambda x: [0, 1]),
    ]
    corner = online.ConstrainedDomain(flat, sides, center=[0, 0], inner_radius=1)
    assert corner.contains([0, edge])
    assert not corner.contains([9, 2])


@pytest.mark.parametrize("far", [1e3, 1e15, 1e20, 1e30])
@pytest.mark.parametrize("units", [1, 1e-200])
def test_a_bound_that_is_out_of_reach_changes_no_polytope(far, units):
    A, b = np.r_[-np.eye(2), [[3, 4]], np.eye(2)], np.array([0, 0, 12, far, far])
    triangle = online.Polytope(units * A, units * b)
    assert_allclose([*triangle.center, triangle.inner_radius], 1)
    assert_allclose(triangle.linear_oracle(triangle.center, -np.ones(2)), [4, 0], atol=1e-9)
    with pytest.raises(InputError, match="no interior"):
        online.Polytope(A, b * [1, 1, 1, 1, -1])


def test_an_intersection_finds_its_middle():
    assert PLANE.dist(named("lens").center, PLANE.origin) < 1e-3
    assert named("lens").inner_radius == pytest.approx(1.1 - 2 * math.atanh(0.3), abs=1e-6)


@pytest.mark.parametrize("make", [online.distance_loss, online.squared_distance_loss, None])
@pytest.mark.parametrize("space", [SPD(4), FamilyManifold("kron:2x2", 4)], ids=repr)
def test_ready_losses_are_convex_with_the_right_gradient(make, space, rng):
    x, z, anchor = (at(ball(space, 1), 1.5, rng) for _ in range(3))
    matrix = random_spd(rng, 4)
    loss = make(space, anchor) if make else online.condition_loss(space, matrix)
    ahead, behind = (loss.value(space.geodesic(x, z, t)) for t in (1e-5, -1e-5))
    slope = space.inner(x, loss.gradient(x), space.log(x, z))
    assert slope == pytest.approx((ahead - behind) / 2e-5, abs=1e-6)
    assert loss.value(z) >= loss.value(x) + slope
    assert make or loss.value(x) == pytest.approx(math.log(kappa(matrix, space.matrix(x))))


def declared(**options):
    return online.OracleDomain(Euclidean(1), **{"center": [0], "inner_radius": 1, **options})


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ball(PLANE, 0), "no interior"),
        (lambda: ball(PLANE, math.nan), "NaN"),
        (lambda: online.Ball(PLANE, [0, 0, 0], 1), "hyperboloid"),
        (lambda: online.Ball("spd", [1], 1), "must be a manifold"),
        (lambda: online.LoewnerInterval(np.eye(2), np.diag([2, 1])), "no interior"),
        (lambda: online.LoewnerInterval(np.eye(2), np.eye(3)), "shape"),
        (lambda: online.Polytope([[1], [-1]], [0, 0]), "no interior"),
        (lambda: online.Polytope([[1], [-1]], [0, -1]), "no interior"),
        (lambda: online.ConditionCap(SPD(2), 1), "no interior"),
        (lambda: online.ConditionCap(FamilyManifold("diagonal", 4), 2, H), "raise the limit"),
        (lambda: online.ConditionCap(PLANE, 2), "need SPD"),
        (lambda: online.Intersection(ball(PLANE, 1), ball(SPD(2), 1)), "cannot intersect"),
        (
            lambda: online.Intersection(ball(Euclidean(1), 1), online.Ball(Euclidean(1), [3], 1)),
            "no interior",
        ),
        (lambda: online.SeparationLearner(online.ConditionCap(SPD(2), 9)), "unbounded"),
        (lambda: online.SeparationLearner(online.ConditionCap(SPD(4), 9, H)), "unbounded"),
        (lambda: online.LinearOracleLearner(online.Polytope([[1, 0]], [1]), 9, 1), "unbounded"),
        (lambda: online.LinearOracleLearner(named("lens"), 9, 1), "no linear oracle"),
        (lambda: declared(), "needs separate"),
        (lambda: declared(separate=lambda x: np.ones(1)), "centre is outside"),
        (lambda: declared(separate=lambda x: x if abs(x) > 0.5 else None), "smaller inner_radius"),
        (
            lambda: online.SeparationLearner(declared(outer_radius=1, linear_oracle=min)),
            "no separation oracle",
        ),
        (lambda: online.separation_projection(ball(PLANE, 1), [0, 0, 1], 0.1), "hyperboloid"),
        (lambda: online.linear_oracle_projection(ball(Euclidean(1), 1), [2], [3], 1), "outside"),
    ],
)
def test_errors_name_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()


def test_a_cap_sees_a_condition_number_past_the_reach_of_an_eigensolver(rng):
    """In units this far apart, the least eigenvalue is the least entry's Schur complement."""
    for _ in range(8):
        C, units = np.cov(rng.standard_normal((4, 20))), np.array([1e-9, 1, 1e9, 1])
        G, cap = C * np.outer(units, units), online.ConditionCap(SPD(4), 100)
        width = np.log(1e36 * C[2, 2] * np.linalg.inv(C)[0, 0] / 100)
        assert cap.margin(G) == pytest.approx(-width / 2**0.5)
        assert not cap.contains(G)
