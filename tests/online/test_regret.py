import math

import cvxpy as cp
import numpy as np
import pytest
from online_cases import H, at, ball, named

import kappastar as ks
from kappastar import online
from kappastar.experiments import online_regret
from kappastar.experiments.study import Measurements
from kappastar.manifolds import Euclidean, FamilyManifold, Hyperbolic


def assert_brackets(minimum, least, width):
    assert minimum.value - minimum.gap - 1e-7 <= least <= minimum.value + 1e-7
    assert minimum.gap <= width


@pytest.mark.parametrize("spread", [0.3, 1, 5])
def test_a_median_in_a_polytope_agrees_with_a_conic_solver(spread, rng):
    A, b = rng.standard_normal((14, 4)), np.ones(14)
    anchors = spread * (1 + rng.standard_normal((5, 4)))
    x = cp.Variable(4)
    least = cp.Problem(cp.Minimize(sum(cp.norm(x - a) for a in anchors)), [A @ x <= b]).solve()
    losses = [online.distance_loss(Euclidean(4), anchor) for anchor in anchors]
    assert_brackets(online.best_fixed_point(online.Polytope(A, b), losses), least, 1e-4)


@pytest.mark.parametrize("name", ["hyperbolic ball", "spd ball", "kronecker ball"])
def test_a_minimum_at_a_kink_or_on_the_boundary(name, rng):
    domain = named(name)
    near, far = at(domain, 0.7, rng), at(domain, 4, rng)
    to_near, to_far = (online.distance_loss(domain.space, x) for x in (near, far))
    kink = online.best_fixed_point(domain, [to_near, to_near, to_far])
    assert_brackets(kink, domain.space.dist(near, far), 1e-5)
    assert_brackets(online.best_fixed_point(domain, [to_far]), 4 - domain.radius, 1e-5)


def test_the_least_condition_loss_is_the_proved_threshold():
    space = FamilyManifold("diagonal", 4)
    found = online.best_fixed_point(ball(space, 5), [online.condition_loss(space, H)])
    proved = ks.best(H, "diagonal", tol=1e-6)
    assert math.log(proved.lower) <= found.value <= math.log(proved.upper) + 1e-5
    assert found.value - found.gap <= math.log(proved.upper)


def test_a_minimum_on_many_faces_of_an_interval_has_a_small_gap(rng):
    interval = online.LoewnerInterval(np.eye(6), 2 * np.eye(6))
    logs = np.array([-2, -1, -0.5, 1, 2, 3])
    basis = np.linalg.qr(rng.standard_normal((6, 6)))[0]
    loss = online.squared_distance_loss(interval.space, (basis * np.exp(logs)) @ basis.T)
    least = ((logs - logs.clip(0, math.log(2))) ** 2).sum() / 2
    assert_brackets(online.best_fixed_point(interval, [loss], tol=1e-4, budget=100), least, 1e-2)


def test_a_linear_oracle_alone_is_enough():
    square = online.OracleDomain(
        Euclidean(2),
        center=[0, 0],
        inner_radius=1,
        outer_radius=1.5,
        linear_oracle=lambda x, g: -np.sign(g),
    )
    loss = online.squared_distance_loss(square.space, [3, 2])
    assert_brackets(online.best_fixed_point(square, [loss]), 2.5, 1e-6)


@pytest.mark.parametrize("rounds", [9, 40])
def test_adaptive_regret_agrees_with_brute_force(rounds, rng):
    domain = ball(Euclidean(1), 1)
    anchors = np.where(np.arange(rounds) < 0.6 * rounds, 0.9, -1.2) + rng.normal(0, 0.2, rounds)
    losses = [online.squared_distance_loss(domain.space, [a]) for a in anchors]
    values = online.play(online.SeparationLearner(domain), losses).values

    def regret(span):
        return (
            values[span].sum() - ((anchors[span] - anchors[span].mean().clip(-1, 1)) ** 2).sum() / 2
        )

    worst = max((slice(i, j) for j in range(rounds + 1) for i in range(j)), key=regret)
    found = online.adaptive_regret(domain, losses, values)
    assert (found.start, found.stop, found.exhaustive) == (worst.start, worst.stop, rounds <= 16)
    assert found.value == pytest.approx(regret(worst), abs=1e-6)


@pytest.mark.parametrize("guarantee", online_regret.EXPONENTS)
def test_regret_and_calls_grow_no_faster_than_the_theorems_say(guarantee):
    table = Measurements(
        [
            {"horizon": T, **row}
            for T in (300, 3000)
            for row in online_regret.measure(
                space="hyperbolic",
                guarantee=guarantee,
                horizon=T,
                anchors=8,
                rng=np.random.default_rng(1),
            )
        ]
    )
    assert 0.3 < online_regret.slope(table, "regret") < online_regret.EXPONENTS[guarantee] + 0.1
    assert online_regret.slope(table, "oracle_calls") < 1.1
    assert (table["regret"] < np.minimum(table["bound"], table["standing_still"])).all()


@pytest.mark.parametrize("seed", range(3))
def test_one_noisy_value_a_round_beats_standing_still(seed):
    (row,) = online_regret.measure(
        space="spd", guarantee="one-point", horizon=1000, anchors=8, rng=np.random.default_rng(seed)
    )
    assert row["regret"] < row["standing_still"]


def test_the_block_learner_does_not_zigzag_along_a_face():
    (row,) = online_regret.measure(
        space="spd",
        guarantee="strongly-convex",
        horizon=100,
        anchors=8,
        rng=np.random.default_rng(0),
    )
    assert row["oracle_calls"] < 1000


@pytest.mark.parametrize("family", ["full", "kron:3x3"])
def test_the_gap_closes_where_many_eigenvalues_meet_a_cap(family, rng):
    """The matrices commute, so by symmetry the best metric commutes with them."""
    logs = np.linspace(0, 7, 9) + 0.3 * rng.standard_normal((6, 9))
    turn = np.kron(*np.linalg.qr(rng.standard_normal((2, 3, 3)))[0])
    sums = np.hstack([np.kron(np.eye(3), np.ones((3, 1))), np.kron(np.ones((3, 1)), np.eye(3))])
    g = cp.Variable(9) if family == "full" else sums @ cp.Variable(6)
    mean = sum(cp.norm(g - y) for y in logs) / len(logs)
    least = cp.Problem(cp.Minimize(mean), [cp.max(g) - cp.min(g) <= math.log(3)]).solve()
    stream = [turn * np.exp(y) @ turn.T for y in logs]
    report = online.track(stream, family, loss="distance", max_condition=3)
    assert report.baselines["best_fixed"] == pytest.approx(least, abs=1e-6)
    assert report.regret_gap < 0.02


def test_the_search_keeps_near_a_large_hyperbolic_domain(rng):
    space = Hyperbolic(2)
    a, b, c = (
        space.exp(space.origin, 15 * space.random_direction(space.origin, rng)) for _ in "abc"
    )
    losses = [online.distance_loss(space, x) for x in [a] * 8 + [b, c]]
    domain = online.Ball(space, space.origin, 10)
    turns = np.linspace(-1e-4, 1e-4, 201) + math.atan2(a[2], a[1])
    rim = (space.exp(space.origin, 10 * np.array([0, math.cos(t), math.sin(t)])) for t in turns)
    least = min(sum(loss.value(x) for loss in losses) for x in rim)
    found = online.best_fixed_point(domain, losses, budget=100)
    assert found.value == pytest.approx(least, abs=1e-3)
