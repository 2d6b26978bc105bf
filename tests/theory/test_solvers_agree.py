"""The general solvers against each closed form, brute force, and the paper's inequalities."""

import numpy as np
import pytest
from scipy.optimize import minimize
from support import kappa, random_spd
from theory import direct

import kappastar as ks
from kappastar import theory

KRON = "kron:2x3"


def assert_brackets(bracket, value):
    assert bracket.lower - 1e-11 * value <= value <= bracket.upper + 1e-11 * value
    assert (bracket.lower, bracket.upper) == pytest.approx((value, value), rel=1e-6, abs=1e-9)


def best(H, family):
    return ks.best(H, family, tol=1e-7)


def distance(H, family, target, start=None):
    return ks.reach(H, family, target, start=start, tol=1e-7).distance


def test_theorem_1(rng):
    for target in (1, 2, 20):
        H, start = random_spd(rng, 6), random_spd(rng, 6, 5)
        assert_brackets(
            distance(H, "full", target, start), theory.full_distance(H, target, start=start)
        )


def test_corollary_1(rng):
    for target in (1, 1.5, 10):
        H, start = np.diag(rng.lognormal(0, 2, 7)), rng.lognormal(0, 1, 7)
        expected = theory.aligned_distance(H, target, start=start)
        assert_brackets(distance(H, "diagonal", target, start), expected)


def test_theorem_3(rng):
    for factor in (1.001, 1.2, 2, 5):
        H, start = random_spd(rng, 2, 50), np.array([1, rng.choice([1e-3, 1e3])])
        threshold = theory.diagonal_threshold_2x2(H)
        assert_brackets(best(H, "diagonal"), threshold)
        expected = theory.diagonal_distance_2x2(H, factor * threshold, start=start)
        assert_brackets(distance(H, "diagonal", factor * threshold, start), expected)
        assert ks.reach(H, "diagonal", threshold * (1 - 1e-6)).verdict == "unreachable"


def test_two_blocks(rng):
    H = random_spd(rng, 6)
    assert_brackets(best(H, "block:2,4"), theory.sign_flip(H, "block:2,4").lower_bound)
    assert_brackets(best(H, "block:2,4"), theory.block_jacobi_bounds(H, "block:2,4").condition)


@pytest.mark.parametrize("shape", [(2, 2), (2, 3), (4, 3)])
def test_no_other_basis_beats_the_fixed_one(rng, shape):
    """Propositions 8 and 9 hold for the whole Kronecker family.

    So, against the last sentence of Proposition 9, a target that the fixed basis cannot reach is
    out of reach for factors with any eigenvectors.
    """
    (m, n), spec = shape, "kron:{}x{}".format(*shape)
    U, V, Y = direct.orthogonal(rng, m), direct.orthogonal(rng, n), rng.standard_normal(shape)
    Y0 = 2 * rng.standard_normal((m, 1)) + 2 * rng.standard_normal(n)
    H, start = direct.in_basis(Y, U, V), direct.in_basis(Y0, U, V)
    threshold = theory.fixed_basis_threshold(Y).threshold
    assert_brackets(best(H, spec), threshold)
    assert_brackets(best(np.diag(np.exp(Y).ravel()), f"kron-diag:{m}x{n}"), threshold)
    assert ks.reach(H, spec, threshold * (1 - 1e-5)).verdict == "unreachable"
    expected = theory.kronecker_spectral_distance(Y - Y0, 1.3 * threshold)
    assert_brackets(distance(H, spec, 1.3 * threshold, start), expected)


@pytest.mark.parametrize("spec", [KRON, "block:2,4", "kron-diag:2x3"])
def test_the_self_conditioned_target_is_the_relative_one_for_the_identity(rng, spec):
    G = direct.MEMBERS[spec](rng)
    assert_brackets(
        distance(np.eye(6), spec, 1.5, G), theory.self_conditioned_distance(G, spec, 1.5)
    )


def test_a_kronecker_target_of_one_is_the_distance_to_the_matrix(rng):
    """Rounding leaves H just outside the family, so K = 1 itself cannot be decided."""
    H = direct.MEMBERS[KRON](rng)
    assert ks.reach(H, KRON, 1).verdict == "undecided"
    assert_brackets(distance(H, KRON, 1.001), theory.self_conditioned_distance(H, KRON, 1.001))


def test_low_rank(rng):
    H = random_spd(rng, 7) + np.diag(rng.lognormal(0, 3, 7))
    for rank in (1, 3):
        threshold = theory.lowrank_thresholds(H)[rank]
        assert_brackets(best(H, f"lowrank:{rank}"), threshold)
        found = ks.reach(H, f"lowrank:{rank}", 1.2 * threshold).spectral_distance
        assert found == pytest.approx(theory.lowrank_distance(H, rank, 1.2 * threshold))


@pytest.mark.parametrize("spec", ["diagonal", "block:2,4", KRON])
def test_the_distance_agrees_with_a_general_optimiser(rng, spec):
    """Definition 1, as a search over the end point (Proposition 2, Theorem 8)."""
    H = direct.moved(direct.MEMBERS[spec](rng), direct.symmetric(rng, 6) / 3)
    basis, target = direct.log_space(spec), 0.85 * np.linalg.cond(H)

    def room(x):
        return np.log(target / kappa(H, direct.apply(np.exp, np.tensordot(x, basis, 1))))

    brute = minimize(
        lambda x: x @ x,
        np.zeros(len(basis)),
        constraints={"type": "ineq", "fun": room},
        method="SLSQP",
        options={"ftol": 1e-13},
    )
    found = distance(H, spec, target)
    assert (found.lower, found.upper) == pytest.approx([brute.fun**0.5] * 2, rel=1e-6)


def test_the_kronecker_threshold_agrees_with_a_search_without_derivatives(rng):
    """Corollary 5, where nothing commutes."""
    H = random_spd(rng, 4, 30)

    def cost(x):
        A, B = (np.array([[1, b], [0, np.exp(a)]]) for a, b in x.reshape(2, 2))
        return kappa(H, np.kron(A.T @ A, B.T @ B))

    x = np.zeros(4)
    for _ in range(4):
        x = minimize(cost, x, method="Nelder-Mead", options={"xatol": 1e-9, "fatol": 1e-10}).x
    found = best(H, "kron:2x2")
    assert found.lower <= cost(x) <= found.upper * (1 + 1e-6)


def test_larger_families_and_looser_targets_are_never_further(rng):
    """Proposition 1."""
    H = direct.moved(np.diag(np.kron([1, 9], [1, 3, 8.0])), direct.symmetric(rng, 6) / 5)
    for nested in (["kron-diag:2x3", "diagonal", "block:3"], ["kron-diag:2x3", KRON]):
        table = [[distance(H, spec, K) for K in (5, 12)] for spec in ("scalar", *nested)]
        lower = np.array([[bracket.lower for bracket in row] for row in table])
        upper = np.array([[bracket.upper for bracket in row] for row in table])
        assert np.isinf(lower[0]).all()
        assert np.isfinite(upper[1:]).all()
        assert (lower[:-1] > upper[1:]).all()
        assert (lower[1:, 0] > upper[1:, 1]).all()
        assert (lower[-1] > [theory.full_distance(H, K) for K in (5, 12)]).all()


def test_candidates_bound_the_distance_and_their_target_is_convex(rng):
    """Proposition 10, Theorem 8 and Corollary 5."""
    H, start = random_spd(rng, 6), direct.MEMBERS[KRON](rng)
    nearest, optimum = theory.project(H, KRON), best(H, KRON)
    assert optimum.upper < nearest.condition
    candidate = theory.check_candidate(H, nearest.metric, KRON, nearest.condition, start=start)
    assert distance(H, KRON, nearest.condition, start).upper <= candidate.distance_bound < np.inf
    for fraction in rng.uniform(0, 1, 10):
        A, B = direct.MEMBERS[KRON](rng), direct.MEMBERS[KRON](rng)
        between = direct.moved(A, fraction * direct.apply(np.log, direct.whitened(B, A)))
        assert theory.log_mismatch(between, KRON) < 1e-10
        bound = kappa(H, A) ** (1 - fraction) * kappa(H, B) ** fraction
        assert optimum.lower <= kappa(H, between) <= bound


@pytest.mark.parametrize("spec", ["diagonal", "block:2,4", KRON])
def test_a_target_at_the_threshold_gets_an_honest_answer(rng, spec):
    H = random_spd(rng, 6)
    threshold = ks.best(H, spec, tol=1e-12)
    assert ks.reach(H, spec, 1).verdict == "unreachable"
    assert ks.reach(H, spec, threshold.upper).verdict != "unreachable"
    assert ks.reach(H, spec, threshold.lower).verdict != "reachable"


def test_the_cut_bounds_every_kronecker_metric(rng):
    """The inequality behind the certificate in docs/theory.md, for arbitrary P and Q."""
    H, basis = random_spd(rng, 6), direct.log_space(KRON)
    threshold, ends = best(H, KRON).upper, np.linalg.eigh(H)[1][:, [-1, 0]].T
    for _ in range(30):
        x, y = ends + 0.1 * rng.standard_normal((2, 6))
        P, Q = np.outer(x, x) / (x @ x), np.outer(y, y) / (y @ y)
        b, r = -np.log(np.vdot(P, np.linalg.inv(H)) * np.vdot(Q, H)), direct.onto(basis, Q - P)
        Z = direct.onto(basis, direct.symmetric(rng, 6)) / 5
        assert np.log(kappa(H, direct.apply(np.exp, Z))) >= b + np.vdot(r, Z)
        rho = 6**0.5 * np.linalg.norm(r) / 2
        assert np.log(threshold) >= (b - rho * np.log(np.linalg.cond(H))) / (1 + rho)
