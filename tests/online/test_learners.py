import math
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from online_cases import DOMAINS, PLANE, anchored_losses, ball, named

from kappastar import online
from kappastar.errors import InputError
from kappastar.manifolds import SPD, Euclidean, Hyperbolic

# The anchors of `anchored_losses` are within this many outer radii of any point of the domain.
REACH = 3.5
LEARNERS = {
    "separation": lambda domain, T: online.SeparationLearner(domain),
    "projected": lambda domain, T: online.ProjectedGradientDescent(domain),
    "infeasible": lambda domain, T: online.InfeasibleGradientDescent(domain, domain.clip),
    "drift": lambda domain, T: online.DriftLearner(domain),
    "one-point": online.OnePointBandit,
    "two-point": online.TwoPointBandit,
    "linear-oracle": lambda domain, T: online.LinearOracleLearner(domain, T, 1),
    "strong separation": lambda domain, T: online.SeparationLearner(domain, strong_convexity=1),
    "strong linear-oracle": lambda domain, T: online.LinearOracleLearner(
        domain, T, REACH * domain.outer_radius, strong_convexity=1
    ),
}


def problem(kind, domain, rounds, rng):
    make = online.squared_distance_loss if "strong" in kind else online.distance_loss
    return LEARNERS[kind](domain, rounds), anchored_losses(domain, rounds, rng, make)


def bound(kind, learner):
    reach = REACH * learner.domain.outer_radius
    arguments = (1, reach) if kind == "one-point" else (reach if "strong" in kind else 1,)
    return learner.regret_bound(*arguments)


def assert_feasible(domain, run):
    points = np.unique(run.points.reshape(-1, *domain.space.shape), axis=0)
    assert all(domain.contains(x, tol=1e-12) for x in points)


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *((kind, "hyperbolic ball") for kind in LEARNERS),
        *((kind, "interval") for kind in ("separation", "one-point", "two-point", "linear-oracle")),
    ],
)
def test_defaults_beat_standing_still_within_their_bounds(kind, name, rng):
    domain = named(name)
    learner, losses = problem(kind, domain, 1000, rng)
    run = online.play(learner, losses)
    assert_feasible(domain, run)
    regret = online.static_regret(domain, losses, run.values, bound=bound(kind, learner))
    still = online.static_regret(domain, losses, [loss.value(domain.center) for loss in losses])
    assert regret.value + regret.gap < regret.bound
    assert regret.value < (0.7 if kind == "one-point" else 0.2) * still.value
    assert learner.oracle_calls < 10 * 1000
    assert learner.stalls == 0


@pytest.mark.parametrize("name", DOMAINS)
@pytest.mark.parametrize("kind", ["separation", "one-point", "two-point", "drift"])
def test_play_is_feasible_in_every_domain(kind, name, rng):
    learner, losses = problem(kind, named(name), 4 if kind == "drift" else 25, rng)
    assert_feasible(named(name), online.play(learner, losses))
    assert learner.stalls == 0


@pytest.mark.parametrize("kind", ["separation", "two-point", "linear-oracle"])
def test_the_worst_interval_is_within_the_bound_when_the_optimum_jumps(kind, rng):
    domain = named("hyperbolic ball")
    losses = [loss for _ in range(3) for loss in anchored_losses(domain, 100, rng)]
    learner = LEARNERS[kind](domain, 300)
    values = online.play(learner, losses).values
    worst = online.adaptive_regret(domain, losses, values, bound=bound(kind, learner))
    assert online.static_regret(domain, losses, values).value < worst.value < worst.bound


@pytest.mark.parametrize("kind", LEARNERS)
def test_a_pickled_learner_resumes(kind, rng):
    learner, losses = problem(kind, named("hyperbolic ball"), 30, rng)
    online.play(learner, losses[:15])
    if "point" in kind:
        learner.ask()
    resumed = pickle.loads(pickle.dumps(learner))
    first, second = (online.play(player, losses[15:]) for player in (learner, resumed))
    assert_array_equal(first.points, second.points)
    assert_array_equal(first.oracle_calls, second.oracle_calls)


@pytest.mark.parametrize("name", ["hyperbolic ball", "spd ball", "interval", "constraint"])
@pytest.mark.parametrize("kind", ["separation", "one-point", "two-point"])
def test_play_ignores_the_units_of_the_loss(kind, name, rng):
    learner, losses = problem(kind, named(name), 40, rng)
    scaled = [
        online.Loss(lambda x, f=f: 7.3e5 * f.value(x), lambda x, f=f: 7.3e5 * f.gradient(x))
        for f in losses
    ]
    again = online.play(LEARNERS[kind](named(name), 40), scaled)
    assert_allclose(again.points, online.play(learner, losses).points, atol=1e-8)


def test_the_drift_learner_follows_a_moving_target_from_gradients_alone():
    domain = ball(Euclidean(2), 10)
    anchors = 8 * np.exp(1j * np.arange(300) / 40)
    losses = [
        replace(online.distance_loss(domain.space, [z.real, z.imag]), target=None) for z in anchors
    ]
    assert online.play(online.DriftLearner(domain), losses).values[50:].mean() < 0.4


class Stubborn:
    """Experts that always propose the same point."""

    def __init__(self, proposal):
        self.proposal = proposal

    def after(self, *_):
        return self, []


@pytest.mark.parametrize("space", [Euclidean(1), PLANE], ids=repr)
def test_the_drift_learner_keeps_its_bound_whatever_its_experts_do(space, rng):
    domain, T = ball(space, 1), 1000
    direction = space.random_direction(domain.center, rng)
    anchor, bad = (space.exp(domain.center, distance * direction) for distance in (2, -0.99))
    learner = online.DriftLearner(domain)
    learner._experts = Stubborn(bad)
    run = online.play(learner, [online.distance_loss(space, anchor)] * T)
    # The best point loses 1 a round, and the experts would lose 1.99 more.
    assert run.values.sum() - T < learner.regret_bound(1) < 0.2 * 1.99 * T
    # The allowance grows, so the experts are tried again.
    assert run.values[T // 2 :].max() == pytest.approx(2.99)


def test_the_drift_learner_keeps_its_bound_against_an_adversary():
    domain = ball(PLANE, 1)
    menu = [online.distance_loss(PLANE, PLANE.from_poincare([s, 0])) for s in (-0.4, 0.4)]
    learner, losses, values = online.DriftLearner(domain), [], []
    for _ in range(300):
        losses.append(max(menu, key=lambda loss: loss.value(learner.predict())))
        values.append(learner.update(losses[-1]))
    regret = online.static_regret(domain, losses, values)
    assert 0 < regret.value + regret.gap < learner.regret_bound(1) < sum(values)


class TestThePapersSchedules:
    def test_they_have_the_theorems_parameters(self):
        domain, T = named("constraint"), 10_000
        zeta, r_tilde = 2 / math.tanh(2), 0.5 * 1.5 / math.sinh(1.5)
        full = online.SeparationLearner(domain, schedule="paper", horizon=T, lipschitz=3)
        one = online.OnePointBandit(domain, T, schedule="paper")
        two = online.TwoPointBandit(domain, T, schedule="paper")
        assert full.step == pytest.approx(2 / (300 * math.sqrt(zeta)))
        assert (one.step, one.shrink, one.probe_radius) == pytest.approx((0.01, 0.1, r_tilde / 10))
        assert (two.step, two.shrink, two.probe_radius) == pytest.approx((1, 0.01, r_tilde / 100))
        convex = online.LinearOracleLearner(ball(PLANE, 1), 10**8, 2, schedule="paper")
        assert convex.block == 50_000
        assert (convex.step(1), convex.tolerance(1)) == pytest.approx((zeta / 2e6, 6e-3 * zeta**2))
        strong = online.LinearOracleLearner(
            ball(PLANE, 1), 10**9, 2, strong_convexity=2, schedule="paper"
        )
        assert strong.block == 10**6
        assert (strong.step(2), strong.tolerance(2)) == pytest.approx((5e-7, 16 * zeta))

    @pytest.mark.parametrize("kind", ["separation", "one-point", "two-point"])
    def test_play_is_feasible_and_within_both_bounds(self, kind, rng):
        domain, T = named("constraint"), 100
        learner = (
            online.SeparationLearner(domain, schedule="paper", horizon=T, lipschitz=1)
            if kind == "separation"
            else LEARNERS[kind](domain, T, schedule="paper")
        )
        losses = anchored_losses(domain, T, rng)
        run = online.play(learner, losses)
        assert_feasible(domain, run)
        assert online.static_regret(domain, losses, run.values).value < bound(kind, learner)
        if kind == "separation":
            zeta, r_bar = domain.constants.zeta, domain.constants.r_bar
            assert learner.regret_bound(1) <= 2.5 * math.sqrt(zeta * T)
            assert learner.oracle_calls <= T * (1 + (16 + 8 * math.sqrt(zeta)) / r_bar**2)

    @pytest.mark.parametrize("strong_convexity", [None, 1])
    def test_the_block_learner_warns_and_indeed_stands_still(self, strong_convexity, rng):
        domain = named("hyperbolic ball")
        with pytest.warns(online.LearnerWarning, match="cannot move in 600 rounds"):
            learner = online.LinearOracleLearner(
                domain, 600, REACH, strong_convexity=strong_convexity, schedule="paper"
            )
        run = online.play(learner, anchored_losses(domain, 600, rng, online.squared_distance_loss))
        assert (run.points == domain.center).all()

    def test_the_block_learner_moves_once_its_tolerance_allows(self, rng):
        domain = named("hyperbolic ball")
        learner = online.LinearOracleLearner(domain, 600, 1, schedule="paper", tolerance_scale=1e-3)
        run = online.play(learner, anchored_losses(domain, 600, rng))
        assert_feasible(domain, run)
        # Each result is used one block late.
        assert (run.points != domain.center).any(axis=1).argmax() == 2 * learner.block

    def test_the_warning_ends_where_the_point_can_first_move(self):
        horizon = round(32400 * (2 / math.tanh(2)) ** 4)
        with pytest.warns(online.LearnerWarning):
            online.LinearOracleLearner(ball(PLANE, 1), horizon - 10, 1, schedule="paper")
        with warnings.catch_warnings(action="error"):
            online.LinearOracleLearner(ball(PLANE, 1), horizon + 10, 1, schedule="paper")

    def test_vanishing_cuts_are_warned_of(self):
        with pytest.warns(online.LearnerWarning, match="cannot move at the boundary"):
            online.SeparationLearner(ball(PLANE, 8), schedule="paper", horizon=10**4, lipschitz=1)


@pytest.mark.parametrize("kind", [kind for kind in LEARNERS if "point" not in kind])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (online.Loss(lambda x: math.nan, np.zeros_like), "loss holds NaN"),
        (online.Loss(lambda x: math.inf, np.zeros_like), "loss holds NaN or infinity"),
        (online.Loss(lambda x: x, np.zeros_like), "loss has shape"),
        (online.Loss(np.sum, lambda x: x * math.nan), "gradient holds NaN"),
        (online.Loss(np.sum, lambda x: np.zeros(2)), "gradient has shape"),
        (online.Loss(np.sum, lambda x: x), "gradient is not tangent"),
        (np.sum, "must be a Loss"),
    ],
)
def test_a_bad_loss_names_the_round_and_changes_nothing(kind, bad, cause, rng):
    learner, losses = problem(kind, named("hyperbolic ball"), 2, rng)
    online.play(learner, losses)
    before = pickle.dumps(learner)
    with pytest.raises(InputError, match=f"round 3: .*{cause}"):
        learner.update(bad)
    assert pickle.dumps(learner) == before


@pytest.mark.parametrize("make", [online.OnePointBandit, online.TwoPointBandit])
def test_a_bad_tell_names_the_round_and_changes_nothing(make):
    bandit = make(named("hyperbolic ball"), 10)
    count = len(bandit.ask())
    bandit.tell(np.arange(count))
    with pytest.raises(InputError, match="round 2: tell came before ask"):
        bandit.tell(np.arange(count))
    bandit.ask()
    before = pickle.dumps(bandit)
    for bad, cause in ([math.nan] * count, "NaN"), ([1, 2, 3], "one for each"), ("1", "real"):
        with pytest.raises(InputError, match=f"round 2: .*{cause}"):
            bandit.tell(bad)
    assert pickle.dumps(bandit) == before


@pytest.mark.parametrize("kind", ["separation", "two-point", "drift", "projected"])
def test_an_oracle_that_never_says_inside_cannot_hang_a_learner(kind):
    calls = []

    def separate(x):
        return calls.append(x) or np.array([0.6, 0.8]) if ready else None

    ready = False
    domain = online.OracleDomain(
        Euclidean(2), center=[0, 0], inner_radius=1, outer_radius=2, separate=separate
    )
    learner, ready = LEARNERS[kind](domain, 10), True
    learner.max_calls = 50
    with pytest.warns(online.LearnerWarning, match="round 1: .*ran out of oracle calls"):
        run = online.play(learner, [online.distance_loss(domain.space, [1, 0])] * 2)
    assert learner.stalls >= 2
    assert learner.oracle_calls == len(calls)
    assert kind == "two-point" or not run.points.any()
    assert bound(kind, learner) == math.inf


@pytest.mark.parametrize(
    "make", [online.distance_loss, online.squared_distance_loss, online.condition_loss]
)
def test_a_loss_for_another_space_names_the_round(make):
    with pytest.raises(InputError, match=r"round 1: the loss is on SPD\(3\)"):
        online.SeparationLearner(named("spd ball")).update(make(SPD(3), np.eye(3)))


@pytest.mark.parametrize(
    ("kind", "calls"), [(online.OnePointBandit, 1), (online.TwoPointBandit, 2)]
)
def test_a_bandit_is_charged_the_noisy_values_that_it_saw(kind, calls, rng):
    seen = []

    def noisy(x):
        seen.append(x[0] + rng.standard_normal())
        return seen[-1]

    run = online.play(kind(ball(Euclidean(2), 1), 9), [online.Loss(noisy, np.ones_like)] * 9)
    assert_allclose(run.values, np.reshape(seen, (9, calls)).mean(axis=1))


@pytest.mark.parametrize("kind", LEARNERS)
def test_no_regret_is_bounded_from_a_negative_length(kind):
    learner = LEARNERS[kind](online.Ball(Euclidean(2), np.zeros(2), 1), 100)
    with pytest.raises(InputError, match="lipschitz must be a number of at least 0"):
        learner.regret_bound(*[-1, 1][: 1 + (kind == "one-point")])


def test_projected_play_is_feasible_where_rounding_is_coarse(rng):
    space = Hyperbolic(2)
    center = space.exp(space.origin, 22 * space.random_direction(space.origin, rng))
    anchor = space.exp(center, 2 * space.random_direction(center, rng))
    learner = online.ProjectedGradientDescent(online.Ball(space, center, 1))
    points = online.play(learner, [online.distance_loss(space, anchor)] * 40).points
    assert 1 - 1e-5 < max(space.dist(center, x) for x in points) <= 1
