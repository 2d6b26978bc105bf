"""What changes in positive curvature. The paper's lemmas run on the sphere in test_lemmas.py."""

import math

import numpy as np
import pytest
from online_cases import GLOBE, anchored_losses, at, ball, edge_points, named
from scipy.optimize import minimize

from kappastar import online
from kappastar.errors import InputError
from kappastar.manifolds import Sphere
from kappastar.online.curvature import convexity

ROUNDING = 1e-12


def test_clipping_brings_any_point_no_further_from_the_ball(rng):
    cap = named("spherical cap")
    edge = edge_points(cap, rng, 30)
    for distance in [*rng.uniform(0.8, math.pi, 20), math.pi]:
        y = at(cap, distance, rng)
        assert all(GLOBE.dist(cap.clip(y), z) <= GLOBE.dist(y, z) + ROUNDING for z in edge)


def test_shrinking_clears_the_boundary_by_its_share_of_the_inner_radius(rng):
    lens = named("spherical lens")
    assert lens.constants.r_bar == lens.constants.r_tilde == lens.inner_radius
    for x, shrink in zip(edge_points(lens, rng, 40), rng.uniform(0, 1, 40), strict=True):
        assert lens.margin(lens.scale(1 - shrink, x)) >= shrink * lens.inner_radius - ROUNDING


def test_a_jump_is_safe_at_a_gap_of_half_sigma_d_squared_and_not_at_the_flat_one(rng):
    def gain(a, d, gap):
        """d(y, z) − d(x, z), where d(x, z) = a, d(x, y) = d and ⟨log y, log z⟩ = gap at x."""
        x, cosine = GLOBE.origin, min(gap / (a * d), 1)
        y = GLOBE.exp(x, np.array([0, d, 0]))
        return GLOBE.dist(y, GLOBE.exp(x, a * np.array([0, cosine, (1 - cosine**2) ** 0.5]))) - a

    for a, d in rng.uniform(0.01, math.pi / 2, (300, 2)):
        assert gain(a, d, convexity(1, a) * d**2 / 2) >= -ROUNDING
    assert gain(1.4, 0.1, 0.1**2 / 3) < 0


def test_a_bandits_mean_slope_is_a_gradient_up_to_the_price_of_smoothing(rng):
    cap, probe = named("spherical cap"), 0.3
    price = 2 * probe + 2 * cap.radius * (1 - math.sin(probe) / probe)
    circle = np.linspace(0, 2 * math.pi, 32, endpoint=False)
    for loss in set(anchored_losses(cap, 20, rng)):
        x = at(cap, cap.radius - probe, rng)
        directions = [GLOBE.tangent(x, np.array([np.cos(t), np.sin(t)])) for t in circle]
        slope = (
            np.mean([loss.value(GLOBE.exp(x, probe * u)) * u for u in directions], 0) * 2 / probe
        )
        assert GLOBE.norm(x, slope) <= 1
        for z in edge_points(cap, rng, 8):
            assert loss.value(x) - loss.value(z) <= -slope @ GLOBE.log(x, z) + price


def test_an_intersection_of_caps_has_the_radius_of_its_corners():
    corner = math.acos(math.cos(0.75) / math.cos(0.3))
    assert corner <= named("spherical lens").outer_radius <= corner + 1e-3


@pytest.mark.parametrize("side", [1, -1])
def test_the_best_fixed_point_agrees_with_slsqp_on_either_side_of_the_sphere(side, rng):
    space = Sphere(5)
    middle = online.Ball(space, side * space.origin, 0.5)
    centres = np.array([at(middle, 0.25, rng) for _ in range(4)])
    domain = online.Intersection(*(online.Ball(space, centre, 0.5) for centre in centres))
    losses = anchored_losses(domain, 10, rng)

    def total(v):
        return sum(np.arccos(v @ loss.target / np.linalg.norm(v)) for loss in losses)

    inside = {"type": "ineq", "fun": lambda v: centres @ v / np.linalg.norm(v) - math.cos(0.5)}
    least = minimize(total, domain.center, constraints=inside, tol=1e-13).fun
    found = online.best_fixed_point(domain, losses)
    assert found.value - found.gap - 1e-9 <= least <= found.value + 1e-9
    assert found.gap < 1e-5


@pytest.mark.parametrize("radius", [0.3, 0.78])
@pytest.mark.parametrize("strong", [False, True])
def test_each_learner_beats_standing_still_within_its_bound(radius, strong, rng):
    cap, T = ball(GLOBE, radius), 250
    make = online.squared_distance_loss if strong else online.distance_loss
    losses = anchored_losses(cap, T, rng, make)
    far = radius + max(GLOBE.dist(cap.center, loss.target) for loss in losses)
    G, options = (far, {"strong_convexity": convexity(1, far)}) if strong else (1, {})
    learners = [
        online.SeparationLearner(cap, **options),
        online.ProjectedGradientDescent(cap, **options),
        online.InfeasibleGradientDescent(cap, cap.clip, **options),
        online.LinearOracleLearner(cap, T, G, **options),
    ]
    if not strong:
        learners += [online.DriftLearner(cap), online.TwoPointBandit(cap, T)]
        learners += [online.OnePointBandit(cap, T), online.OnePointBandit(cap, T, schedule="paper")]
        learners += [online.SeparationLearner(cap, schedule="paper", horizon=T, lipschitz=1)]
    best = online.best_fixed_point(cap, losses)
    still = sum(loss.value(cap.center) for loss in losses) - best.value
    for learner in learners:
        run = online.play(learner, losses)
        limits = (G, far + radius) if isinstance(learner, online.OnePointBandit) else (G,)
        regret = run.values.sum() - best.value
        assert all(cap.contains(x, tol=1e-12) for x in run.points.reshape(-1, 3))
        assert regret + best.gap < learner.regret_bound(*limits) < math.inf
        # Near the limit hardly any strong convexity is left, and steps of 1/(αt) are too long.
        assert regret < (1 if len(limits) == 2 else 0.6) * still or (strong and radius > 0.7)


def test_frank_wolfe_finds_the_nearest_point_of_a_cap(rng):
    cap = ball(GLOBE, 0.5)
    loss = online.squared_distance_loss(GLOBE, at(cap, 1, rng))
    result = online.frank_wolfe(cap, loss, start=at(cap, 0.4, rng))
    assert (result.converged, result.exact_oracle) == (True, True)
    assert result.value == pytest.approx(0.5**2 / 2, abs=1e-6)


FAR = online.distance_loss(GLOBE, [0, 1, 0])
CAP = ball(GLOBE, 0.5)
RADII = {"center": GLOBE.origin, "inner_radius": 0.1, "outer_radius": 0.8}


@pytest.mark.parametrize(
    "call",
    [
        lambda: ball(GLOBE, math.pi / 4),
        lambda: ball(GLOBE, 4),
        lambda: online.OracleDomain(GLOBE, separate=lambda x: None, **RADII),
        lambda: online.MembershipDomain(GLOBE, CAP.contains, **RADII),
        lambda: online.SeparationLearner(online.Intersection(CAP, center=[0.84**0.5, 0.4, 0])),
    ],
)
def test_a_domain_that_is_too_large_is_refused_with_the_limit(call):
    with pytest.raises(InputError, match=r"below π/4 = 0\.7854"):
        call()


@pytest.mark.parametrize(
    "use",
    [
        lambda loss: online.play(online.SeparationLearner(CAP), [loss]),
        lambda loss: online.play(online.TwoPointBandit(CAP, 9), [loss]),
        lambda loss: online.best_fixed_point(CAP, [loss]),
        lambda loss: online.frank_wolfe(CAP, loss),
    ],
)
def test_a_loss_that_is_not_convex_on_the_domain_is_refused(use):
    with pytest.raises(InputError, match=r"not convex.* 1\.571 from the centre.* 1\.071"):
        use(FAR)
    assert use(online.Loss(FAR.value, FAR.gradient))
