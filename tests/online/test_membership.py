"""Cuts from membership alone, held against sets whose exact walls are known."""

import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from online_cases import PLANE, anchored_losses, at, ball, by_membership, edge_points, named

from kappastar import online
from kappastar.errors import InputError
from kappastar.manifolds import SPD, Euclidean, FamilyManifold, Hyperbolic, Sphere
from kappastar.online.curvature import arcsine, cosine, sine

FLAT = Euclidean(2)


def cube(n, contains=lambda x: abs(x).max() <= 1, **options):
    known = {"center": np.zeros(n), "inner_radius": 1, "outer_radius": n**0.5}
    return online.MembershipDomain(Euclidean(n), contains, **known | options)


def height(space, y, cut, z):
    """The signed distance of z from the plane that the cut at y vouches for."""
    c, depth, distance = space.curvature, cut.violation - cut.error, space.dist(y, z)
    along = space.inner(y, cut.normal, space.log(y, z)) / distance
    sn = sine(c, distance) * along * cosine(c, depth) + cosine(c, distance) * sine(c, depth)
    return arcsine(c, sn)


@pytest.mark.parametrize(
    ("space", "radius", "offset"),
    [
        (Euclidean(1), 1, 0),
        (Euclidean(5), 1e-6, 0),
        (Euclidean(3), 1, 1e5),
        (Euclidean(3), 1e9, 0),
        (FamilyManifold("diagonal", 3), 2, 5),
        (Hyperbolic(3), 1, 6),
        (Hyperbolic(3), 7, 0),
        (Sphere(4), 0.55, math.pi),
    ],
    ids=str,
)
def test_a_plane_holds_a_ball_and_all_but_touches_it(space, radius, offset, rng):
    centre = at(ball(space, 0.1), offset, rng)
    exact = online.Ball(space, centre, radius)
    view = online.Intersection(exact, center=at(exact, 0.4 * radius, rng))
    domain = by_membership(view, lambda x: space.dist(x, centre) <= radius)
    for excess in radius * np.geomspace(0.1, 1e-11, 11):
        y = at(exact, radius + excess + 4 * domain._survey.noise, rng)
        cut = domain.separate(y)
        if cut.planar:
            assert height(space, y, cut, centre) <= -radius
            assert cut.error == 0 or excess < 4 * domain.resolution
            assert cut.error < 4 * domain.resolution
            assert cut.violation > 0.8 * excess or cut.calls == 1 or excess < 50 * domain.resolution


@pytest.mark.parametrize("n", [2, 6])
@pytest.mark.parametrize("excess", [0.1, 1e-3, 1e-9])
def test_a_ray_through_a_corner_gives_a_plane_that_holds_every_vertex(n, excess):
    y = np.full(n, 1 + excess)
    cut = cube(n, outer_radius=2 * n).separate(y)
    assert abs(cut.normal).sum() <= cut.normal @ y - cut.violation + cut.error
    assert cut.error == 0 if excess > 1e-5 else cut.error < 1e-4


def test_a_test_in_single_precision_is_allowed_for(rng):
    A = rng.standard_normal((12, 3)).astype(np.float32)
    exact = online.Polytope(A, np.ones(12))
    domain = by_membership(exact, lambda x: (A @ x.astype(np.float32)).max() <= 1)
    assert 1e-8 < domain._survey.noise < 1e-6
    losses = anchored_losses(exact, 300, rng)
    least = online.best_fixed_point(exact, losses).value
    ours, its = (online.play(online.SeparationLearner(d), losses).values for d in (domain, exact))
    assert ours.sum() - least < 1.1 * (its.sum() - least)
    for *normal, offset in domain._planes:
        vertex = exact.linear_oracle(exact.center, -np.array(normal))
        assert (vertex - exact.center) @ normal <= offset


def test_a_hyperbolic_step_goes_little_past_the_mirror_image():
    """A straight cut's overshoot δr would move away from the far end of a half-ball."""
    center, shrink = PLANE.exp(PLANE.origin, np.array([0, -0.5, 0])), 0.1
    domain = online.MembershipDomain(
        PLANE,
        lambda x: x[1] <= 0 and PLANE.dist(x, center) <= 3,
        center=center,
        inner_radius=0.5,
        outer_radius=3,
    )
    y, end = (PLANE.exp(PLANE.origin, np.array([0, 0, side])) for side in (2.8, -2.8))
    y, z = PLANE.exp(y, np.array([0, 1e-3, 0])), domain.scale(1 - shrink, end)
    cut = domain.separate(y)
    straight = PLANE.exp(y, -(cut.violation + shrink * cut.slack) * cut.normal)
    ours = online.separation_projection(domain, y, shrink).point
    assert PLANE.dist(ours, z) < PLANE.dist(y, z) < PLANE.dist(straight, z)


@pytest.mark.parametrize("name", ["polytope", "lens", "spherical lens"])
def test_a_projection_from_any_nearness_adds_at_most_twice_its_error(name, rng):
    exact, errors = named(name), []
    space, edge = exact.space, edge_points(exact, rng, 12)
    for excess, shrink in (1e-2, 1e-3), (1e-4, 0.3), (1e-9, 1e-9), (1e-12, 1e-12):
        y = online.separation_projection(exact, exact.scale(1.01, edge[0]), 1e-15).point
        y = exact.scale(1 + excess, y)
        result = online.separation_projection(by_membership(exact), y, shrink)
        assert exact.margin(result.point) >= 0
        for z in (exact.scale(1 - shrink, x) for x in edge):
            assert space.dist(result.point, z) <= space.dist(y, z) + 2 * result.cut_error + 1e-14
        errors.append(result.cut_error)
    assert errors[0] == 0 < errors[-1] < 1e-5


@pytest.mark.parametrize("name", ["polytope", "lens", "spherical lens"])
def test_regret_is_within_a_tenth_of_the_exact_oracles(name, rng):
    exact = named(name)
    domain, losses = by_membership(exact), anchored_losses(exact, 400, rng)
    learner, before = online.SeparationLearner(domain), domain.calls
    run = online.play(learner, losses)
    assert learner.oracle_calls == domain.calls - before
    assert min(map(exact.margin, run.points)) >= 0
    best, blind = (online.best_fixed_point(d, losses) for d in (exact, domain))
    assert blind.value - blind.gap <= best.value <= blind.value + best.gap
    assert blind.gap < 0.02
    regret = run.values.sum() - best.value
    rival = online.play(online.SeparationLearner(exact), losses).values.sum() - best.value
    assert 0 < regret < min(1.1 * rival, learner.regret_bound(1))


def test_an_error_is_paid_for_in_the_bound():
    learner = online.SeparationLearner(cube(2), strong_convexity=1)
    learner.update(online.squared_distance_loss(FLAT, [1 + 1e-10, 0.3]))
    error, bound = learner.cut_error, learner.regret_bound(2)
    learner.cut_error = 0
    assert 0 < error < 1e-6
    assert bound - learner.regret_bound(2) == pytest.approx(4 * 2**0.5 * error, rel=1e-6)


def test_a_plane_costs_calls_in_proportion_to_the_dimension_and_is_remembered(rng):
    for n in 2, 16, 128:
        domain, y = cube(n), np.append(1.01, rng.uniform(-0.5, 0.5, n - 1))
        assert domain.separate(y).calls < 50 + 22 * n
        assert domain.separate(np.append(1.01, -y[1:])).calls == 1


@pytest.mark.parametrize("make", [online.ProjectedGradientDescent, online.DriftLearner])
def test_the_other_learners_count_their_calls_and_resume_from_a_pickle(make, rng):
    domain = by_membership(named("lens"))
    learner, losses, before = make(domain), anchored_losses(domain, 3, rng), domain.calls
    online.play(learner, losses[:2])
    resumed = pickle.loads(pickle.dumps(learner))
    first, second = (online.play(player, losses[2:]).points for player in (learner, resumed))
    assert_array_equal(first, second)
    assert (learner.oracle_calls, learner.stalls) == (domain.calls - before, 0)


def test_it_can_be_intersected(rng):
    both = online.Intersection(cube(3), online.Ball(Euclidean(3), [0.5, 0, 0], 1.2))
    run = online.play(online.SeparationLearner(both), anchored_losses(both, 50, rng))
    assert abs(run.points).max() <= 1
    assert np.linalg.norm(run.points - [0.5, 0, 0], axis=1).max() <= 1.2


def cross(x):
    return abs(x).min() <= 1 and abs(x).max() <= 3


def visit(domain, *points):
    return [domain.separate(np.array(point, dtype=float)) for point in points]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: by_membership(ball(SPD(2), 1)), "curvature varies.*ConstrainedDomain"),
        (lambda: cube(2, "x <= 1"), "must be a function"),
        (lambda: cube(2, lambda x: abs(x) <= 1), r"True or False, not bool of shape \(2,\)"),
        (lambda: cube(2, lambda x: 1 - abs(x).max()), "True or False, not float64"),
        (lambda: cube(2, lambda x: None), "True or False"),
        (lambda: cube(2, center=[2, 0]), "centre is outside"),
        (lambda: cube(2, inner_radius=1.3), "smaller inner_radius"),
        (lambda: cube(2, outer_radius=math.inf), "outer_radius must be a finite number"),
        (lambda: cube(2, lambda x: x[0] <= 1), "larger outer_radius"),
        (lambda: cube(2, seed=-1), "seed"),
        (
            lambda: cube(2, lambda x: abs(x).max() <= 1.1 + hash(x[0]) % 7 / 50, outer_radius=2),
            "repeatable",
        ),
        (lambda: by_membership(ball(PLANE, 20)), "nearer the origin"),
        (lambda: visit(cube(2, cross, outer_radius=4), [2, 1.2], [0, 2]), "beyond a plane"),
        # Random probes miss these in many dimensions.
        (lambda: visit(cube(30, inner_radius=1.2), 1.1 * np.eye(30)[0]), "smaller inner_radius"),
        (lambda: visit(cube(30, inner_radius=1.2), np.append(1.1, np.full(29, 0.5))), "inner ball"),
        (lambda: visit(cube(25, outer_radius=4), np.full(25, 0.8)), "larger outer_radius"),
        (lambda: online.LinearOracleLearner(cube(2), 9, 1), "no linear oracle"),
    ],
)
def test_errors_name_the_cause(call, cause):
    with pytest.raises(InputError, match=cause):
        call()
