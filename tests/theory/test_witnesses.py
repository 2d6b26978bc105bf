from itertools import product

import numpy as np
import pytest
import scipy.linalg
from support import kappa, random_spd
from theory import direct

import kappastar as ks
from kappastar import theory

LINEAR = ["scalar", "diagonal", "block:2,4"]


def least_eigenvalue(A):
    return np.linalg.eigvalsh(A)[0]


@pytest.mark.parametrize("spec", direct.MEMBERS)
def test_the_sandwich_touches_on_both_sides(rng, spec):
    """Theorems 2, 4 and 8."""
    H, G = random_spd(rng, 6), direct.MEMBERS[spec](rng)
    found = theory.sandwich(H, G, spec)
    E = found.metric.toarray()
    assert found.condition == pytest.approx(kappa(H, G))
    assert E / E[0, 0] == pytest.approx(G / G[0, 0])
    assert least_eigenvalue(H - E) == pytest.approx(0, abs=1e-9)
    assert least_eigenvalue(found.condition * E - H) == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("spec", LINEAR)
def test_a_dual_pair_exists_just_below_the_threshold_and_not_above(rng, spec):
    """Proposition 3, with its three conditions checked directly."""
    H, basis = random_spd(rng, 6), direct.log_space(spec)
    best = ks.best(H, spec, tol=1e-8)
    for target in (1, best.lower / 2, best.lower * (1 - 1e-6)):
        pair = theory.dual_pair(H, spec, target)
        size = np.linalg.norm(pair.P)
        assert pair.excludes
        assert min(least_eigenvalue(pair.P), least_eigenvalue(pair.Q)) > -1e-13 * size
        assert np.linalg.norm(direct.onto(basis, pair.P - target * pair.Q)) < 1e-12 * size
        assert pair.value == pytest.approx(np.vdot(pair.P - pair.Q, H))
        assert pair.value < 0
    assert not theory.dual_pair(H, spec, best.upper).excludes


def test_a_dual_pair_survives_bad_scaling_and_isolated_rows(rng):
    H = scipy.linalg.block_diag(random_spd(rng, 4), 1, 2)
    threshold, scales = ks.best(H, tol=1e-7).lower, np.geomspace(1e-6, 1e6, 6)
    assert theory.dual_pair(H * np.outer(scales, scales), "diagonal", threshold * 0.9999).excludes


def test_no_pair_excludes_a_target_that_is_met(rng):
    H = random_spd(rng, 4)
    target = kappa(H, np.diag(H.diagonal()))
    for _ in range(30):
        x, y = rng.standard_normal((2, 4, 2))
        pair = theory.check_dual_pair(H, x @ x.T, y @ y.T, "diagonal", target)
        assert not pair.excludes
    # A negative value means nothing while the projections differ.
    pair = theory.check_dual_pair(H, np.zeros((4, 4)), np.eye(4), "diagonal", target)
    assert (pair.excludes, pair.value < 0, pair.residual) == (
        False,
        True,
        pytest.approx(2 * target),
    )


@pytest.mark.parametrize("spec", direct.MEMBERS)
def test_no_witness_excludes_a_target_of_one_for_a_member(rng, spec):
    for _ in range(5):
        H = direct.MEMBERS[spec](rng)
        assert not theory.sign_flip(H, spec).excludes(1)
        assert theory.check_candidate(H, 3 * H, spec, 1).passes
    if "kron" not in spec:
        assert not theory.dual_pair(H, spec, 1).excludes


def test_the_sign_flip_is_the_papers_witness(rng):
    """Corollary 2."""
    H, signs = random_spd(rng, 6), [1, -1, 1]
    T = np.diag(np.repeat(signs, 2))
    flip = theory.sign_flip(H, "block:2", signs=signs)
    for target in flip.lower_bound * np.array([0.5, 0.999999, 1.000001, 2]):
        assert flip.excludes(target) == (least_eigenvalue(target * T @ H @ T - H) < 0)
        pair = theory.check_dual_pair(H, *flip.pair(target), "block:2", target)
        assert pair.excludes == flip.excludes(target)
        assert pair.residual < 1e-12 * target


def test_the_search_tries_every_sign_when_there_are_few(rng):
    H = random_spd(rng, 6)
    flips = map(np.diag, product((1, -1), repeat=6))
    flip = theory.sign_flip(H)
    assert flip.exhaustive
    assert flip.lower_bound == pytest.approx(max(kappa(H, T @ H @ T) ** 0.5 for T in flips))
    assert flip.lower_bound <= ks.best(H, tol=1e-6).upper


def test_the_local_search_finds_the_colouring_of_a_bipartite_graph(rng):
    """There Jacobi is the best diagonal, and flipping one colour shows it."""
    size, order = 40, rng.permutation(40)
    couplings = rng.uniform(0.2, 0.5, size - 1) * rng.choice([-1, 1], size - 1)
    H = (np.eye(size) + np.diag(couplings, 1) + np.diag(couplings, -1))[np.ix_(order, order)]
    flip = theory.sign_flip(H)
    assert not flip.exhaustive
    assert flip.lower_bound == pytest.approx(np.linalg.cond(H), rel=1e-6)


def test_the_local_search_beats_random_signs_and_repeats_itself(rng):
    H = random_spd(rng, 30)
    drawn = [theory.sign_flip(H, signs=s).lower_bound for s in rng.choice([-1, 1], (30, 30))]
    assert max(drawn) < theory.sign_flip(H).lower_bound == theory.sign_flip(H).lower_bound
    assert theory.sign_flip(H).lower_bound <= ks.best(H).upper


def test_with_two_blocks_both_witnesses_meet_and_spare_the_threshold(rng):
    H = random_spd(rng, 6)
    jacobi = theory.block_jacobi_bounds(H, "block:[0,3],[1,2,4,5]")
    assert theory.sign_flip(H, "block:[0,3],[1,2,4,5]").lower_bound == pytest.approx(
        jacobi.condition
    )
    assert jacobi.coupling_bound == pytest.approx(jacobi.condition)
    for b in range(1, 16):
        flip = theory.sign_flip([[b + 1, b], [b, b + 1]])
        assert not flip.excludes(2 * b + 1)
        assert flip.excludes((2 * b + 1) * (1 - 1e-10))


def test_the_block_jacobi_bounds_are_in_order(rng):
    """Proposition 4."""
    finite = []
    for condition in (1.5, 4, 30, 1e4):
        H = random_spd(rng, 8, condition)
        G = H * np.kron(np.eye(4), np.ones((2, 2)))
        found = theory.block_jacobi_bounds(H, "block:2")
        assert found.metric.toarray() == pytest.approx(G)
        assert found.coupling == pytest.approx(np.linalg.norm(direct.whitened(H, G) - np.eye(8), 2))
        assert found.condition == pytest.approx(kappa(H, G))
        assert ks.best(H, "block:2").lower <= found.condition <= found.coupling_bound
        finite.append(found.coupling_bound < np.inf)
    assert set(finite) == {True, False}


def test_a_candidate_that_fails_bounds_nothing(rng):
    """Proposition 10."""
    H, start, G = random_spd(rng, 6), *(direct.MEMBERS["kron:2x3"](rng) for _ in range(2))
    passing, failing = (
        theory.check_candidate(H, 5 * G, "kron:2x3", kappa(H, G) * factor, start=start)
        for factor in (1.001, 0.999)
    )
    assert (passing.passes, failing.passes, failing.distance_bound) == (True, False, np.inf)
    assert passing.condition == pytest.approx(kappa(H, G))
    assert passing.distance == pytest.approx(direct.distance(start, 5 * G))
    assert passing.distance_bound == pytest.approx(direct.distance(start, G))
