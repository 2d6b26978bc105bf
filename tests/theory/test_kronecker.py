"""Kronecker families in a fixed basis."""

import numpy as np
import pytest
from scipy.optimize import minimize
from support import kappa, random_spd
from theory import direct

from kappastar import theory


def additive(rng, m, n):
    return rng.standard_normal((m, 1)) + rng.standard_normal(n)


def least_move(Y, width):
    """Definition 2 as a general constrained problem, in a, b and the window's edge."""
    m, n = Y.shape

    def move(x):
        return x[:m, None] + x[m:-1]

    def room(x):
        left = (Y - move(x) - x[-1]).ravel()
        return np.append(left, width - left)

    found = minimize(
        lambda x: np.sum(move(x) ** 2),
        np.zeros(m + n + 1),
        constraints={"type": "ineq", "fun": room},
        method="SLSQP",
        options={"ftol": 1e-13},
    )
    return found.fun**0.5


def test_partial_traces_follow_the_order_of_numpy_kron(rng):
    A, B, C = (random_spd(rng, size) for size in (2, 3, 4))
    first, second = theory.partial_traces(np.kron(A, B), (2, 3))
    assert first == pytest.approx(B.trace() * A)
    assert second == pytest.approx(A.trace() * B)
    middle = theory.partial_traces(np.kron(np.kron(A, B), C), (2, 3, 4))[1]
    assert middle == pytest.approx(A.trace() * C.trace() * B)


def test_the_residual_is_orthogonal_to_additive_updates_and_unmoved_by_them(rng):
    Y, Z = rng.standard_normal((3, 5)), additive(rng, 3, 5)
    found = theory.double_centring(Y)
    assert np.vdot(found.residual, Z) == pytest.approx(0, abs=1e-13)
    assert theory.double_centring(Y + Z).residual == pytest.approx(found.residual)
    H = direct.in_basis(Y, direct.orthogonal(rng, 3), direct.orthogonal(rng, 5))
    assert theory.log_mismatch(H, "kron:3x5") == pytest.approx(found.mismatch)


def test_the_residual_bounds_the_threshold_on_both_sides(rng):
    for m, n in rng.integers(1, 6, (12, 2)):
        Y = rng.standard_normal((m, n))
        centring, threshold = theory.double_centring(Y), theory.fixed_basis_threshold(Y).threshold
        assert centring.lower_bound <= threshold * (1 + 1e-9)
        assert np.log(threshold) <= np.ptp(centring.residual) + 1e-9


def test_the_linear_program_returns_a_metric_that_attains_it(rng):
    """Proposition 9."""
    Y, U, V = rng.standard_normal((3, 4)), direct.orthogonal(rng, 3), direct.orthogonal(rng, 4)
    H = direct.in_basis(Y, U, V)
    assert theory.kronecker_log_spectrum(H, U, V) == pytest.approx(Y)
    found = theory.fixed_basis_threshold(Y)
    G = found.metric(U, V).toarray()
    assert kappa(H, G) == pytest.approx(found.threshold)
    assert theory.log_spectrum(H, G)[0] == pytest.approx(0, abs=1e-12)


def test_with_two_rows_the_threshold_has_a_closed_form(rng):
    Y = rng.standard_normal((2, 7))
    assert np.log(theory.fixed_basis_threshold(Y).threshold) == pytest.approx(
        np.ptp(Y[0] - Y[1]) / 2
    )


@pytest.mark.parametrize(("small", "dtype"), [(1e-11, float), (1e-20, float), (1e-6, np.float32)])
def test_small_eigenvalues_do_not_hide_a_wrong_basis(small, dtype):
    H = np.diag([1, 1, small, small]).astype(dtype)
    assert theory.kronecker_log_spectrum(H, np.eye(2), np.eye(2))[1] == pytest.approx(np.log(small))
    H[2, 3] = H[3, 2] = 0.9 * small
    with pytest.raises(ValueError, match="not diagonal in the basis"):
        theory.kronecker_log_spectrum(H, np.eye(2), np.eye(2))


@pytest.mark.parametrize(("condition", "dtype"), [(1e5, float), (30, np.float32)])
def test_a_computed_basis_of_an_ill_conditioned_product_is_taken(rng, condition, dtype):
    for _ in range(10):
        A, B = (random_spd(rng, n, condition).astype(dtype) for n in (3, 4))
        (a, U), (b, V) = np.linalg.eigh(A), np.linalg.eigh(B)
        found = theory.kronecker_log_spectrum(np.kron(A, B), U, V)
        assert found == pytest.approx(np.log(np.outer(a, b)), abs=1e-3)


def test_the_spectral_distance_agrees_with_a_general_optimiser(rng):
    """Definition 2, and the inequality of Proposition 5."""
    for trial, (m, n) in enumerate(rng.integers(2, 5, (12, 2))):
        Y = rng.standard_normal((m, n)) + 2 * additive(rng, m, n)
        Y = Y.round() if trial % 3 == 0 else Y  # ties
        least = np.log(theory.fixed_basis_threshold(Y).threshold)
        width = least + rng.uniform(0.01, 1) * (np.ptp(Y) - least)
        found = theory.kronecker_spectral_distance(Y, np.exp(width))
        assert found == pytest.approx(least_move(Y, width), rel=1e-6)
        assert found >= theory.full_distance(np.exp(Y).ravel(), np.exp(width)) - 1e-12


def test_the_spectral_distance_is_the_full_one_when_clipping_is_additive():
    Y = np.array([[0.0, 0, 0], [1, 1, 1], [5, 5, 5]])
    full = theory.full_distance(np.exp(Y).ravel(), 4)
    assert theory.kronecker_spectral_distance(Y, 4) == pytest.approx(full)


def test_the_spectral_distance_at_the_threshold_and_beyond(rng):
    for m, n in ((2, 2), (4, 5), (12, 20)):
        Y = rng.standard_normal((m, n)) + additive(rng, m, n)
        threshold = theory.fixed_basis_threshold(Y).threshold
        near, at, below = (
            theory.kronecker_spectral_distance(Y, threshold * factor)
            for factor in (1 + 1e-8, 1, 1 - 1e-8)
        )
        assert (at, below) == (pytest.approx(near, rel=1e-6), np.inf)
        assert theory.kronecker_spectral_distance(Y, np.exp(np.ptp(Y)) + 1) == 0
        Z = additive(rng, m, n)
        assert theory.kronecker_spectral_distance(Z, 1) == pytest.approx(
            np.linalg.norm(Z - Z.mean())
        )
