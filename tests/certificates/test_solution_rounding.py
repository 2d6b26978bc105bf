"""Each bound in the proof of a solution holds in exact arithmetic, and fails without its allowance.

The evidence is made here, with no help from `solve`, and is often poor.
"""

from contextlib import nullcontext, suppress
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sparse
from exact_systems import LONG, exact, exact_matrix, flushing, solved, system

from kappastar.checker import ProofError, error_free, rounding
from kappastar.checker.balls import Ball, Entries
from kappastar.checker.given import Given
from kappastar.checker.inverse import Dominance, Floor
from kappastar.checker.nullspace import NullBasis
from kappastar.checker.solution import Candidate
from kappastar.checker.system import System
from kappastar.cholesky import dense, simplicial

FORMS = "dense", "unsymmetric", "shift", "least squares", "null basis", "penalty"
SEEDS = 12 + 100 * LONG


def products(rng, mode, reach=3):
    """b − Ax, where b cancels most of it, with entries over so many decades each way."""
    rows, columns = rng.integers(1, 7, 2)
    A, x = (
        rng.standard_normal(s) * 10 ** rng.uniform(-reach, min(reach, 140), s)
        for s in ((rows, columns), columns)
    )
    b = A @ x * rng.choice([0, 1])
    for form in (np.ascontiguousarray, np.asfortranarray, sparse.csr_array):
        with mode():
            high, low, radius = Ball(b).less(Entries(form(A)), x)
        yield "radius", abs(exact(b) - exact(A) @ exact(x) - exact(high) - exact(low)), radius


def tiny_products(rng, mode):
    return products(rng, mode, reach=322)


def small_system(rng, form, kappa):
    """The checker's, the exact K, and the exact projector."""
    A, rows, options = system(
        rng, form, kappa, 10 ** rng.choice([0, 20]), 10 ** rng.uniform(-100, 100)
    )
    Z, arrays = options.pop("nullspace", None), {}
    if Z is not None:
        arrays = {"pins": np.arange(2), "pin_values": A.diagonal()[:2].copy()}
    given = Given(A, **options, null=None if Z is None else NullBasis.of(Z))
    K, P = exact_matrix(A, **options, Z=None if Z is None else exact(Z))
    M = K + np.diag(exact(np.append(arrays.get("pin_values", []), np.zeros(len(K)))[: len(K)]))
    return System(given, arrays), rows, K, P, M


def inverses(rng, checked):
    """Each as near to failing as it can be, so that the bound is tight."""
    H, D = checked.entries, checked.diagonal
    roots = np.sqrt(D)
    unit = H / np.outer(roots, roots)
    with suppress(ProofError, np.linalg.LinAlgError):
        w = np.linalg.solve(2 * np.eye(len(D)) - abs(unit), np.ones(len(D))) / roots
        yield Dominance(checked, {"weights": w})
    with suppress(ProofError):
        floor = Floor(checked, {"floor": np.linalg.eigvalsh(unit)[0] * rng.uniform(0.9, 1.1) * D})
        floor.plain(D)
        yield floor


def is_definite(M):
    with suppress(AssertionError):
        solved(M, M[:, :0])
        return True
    return False


def matrices(rng, mode):
    for form in FORMS:
        checked, _, _, _, M = small_system(rng, form, 10 ** rng.uniform(0, 16))
        v = rng.random(len(M)) / np.sqrt(checked.diagonal)
        with mode():
            doubt, couplings = checked.doubt(v), checked.couplings(v)
        yield "doubt", abs(M - exact(checked.entries)) @ exact(v), doubt
        yield "couplings", abs(M - np.diag(exact(checked.diagonal))) @ exact(v), couplings


def floors(rng, mode):
    """What is left of a floor within rounding of the least eigenvalue is a true one."""
    for form in FORMS:
        checked, _, _, _, M = small_system(rng, form, 10 ** rng.uniform(1, 10))
        D = checked.diagonal
        least = np.linalg.eigvalsh(checked.entries / np.sqrt(D) / np.sqrt(D)[:, None])[0]
        floor = (least + rng.uniform(-1e-16, 1e-16)) * D
        try:
            with mode():
                left = floor - Floor(checked, {"floor": floor}).rounding
        except ProofError:
            continue
        yield "floor", np.array([1]), np.array([1.0 * is_definite(M - np.diag(exact(left)))])


def solutions(rng, mode):
    for form in FORMS:
        checked, rows, K, P, _ = small_system(
            rng, form, 10 ** rng.choice([0.1, rng.uniform(0, 15)])
        )
        b, is_fit = rng.standard_normal(rows) * 10 ** rng.uniform(-100, 100), rows > len(K)
        side = exact(checked.given.A).T @ exact(b) if is_fit else exact(b)
        with mode():
            found = list(inverses(rng, checked))
        if not found:
            continue
        truth = solved(K + exact(np.eye(len(K))) - P, P @ side)
        noise = rng.choice([0, 1e-9, 1]) * rng.standard_normal(len(K))
        x = truth.astype(float) * (1 + noise)
        e = (truth - exact(x)).astype(float) * rng.choice([0, 0.5, 1, 1])
        for inverse in found:
            with mode():
                bounds = Candidate(checked, b, x, least_squares=is_fit).bounds(inverse, e)
            yield inverse.proof, abs(truth - exact(x)), bounds


def broken(trial, seeds, mode=nullcontext):
    """Each name that a trial gives, and whether its inequality ever failed."""
    found = {}
    for seed in range(seeds):
        with np.errstate(all="ignore"):
            for name, smaller, larger in trial(np.random.default_rng(seed), mode):
                assert np.isfinite(larger).all()
                found[name] = found.get(name, False) or bool((smaller > exact(larger)).any())
    return found


TRIALS = {
    products: {"radius"},
    tiny_products: {"radius"},
    matrices: {"doubt", "couplings"},
    floors: {"floor"},
    solutions: {"dominance", "floor"},
}
each_trial = pytest.mark.parametrize("trial", TRIALS, ids=lambda trial: trial.__name__)
each_mode = pytest.mark.parametrize("mode", [nullcontext, flushing], ids=["gradual", "flushing"])


@each_trial
@each_mode
def test_bound_holds_in_exact_arithmetic(trial, mode):
    assert broken(trial, SEEDS, mode) == dict.fromkeys(TRIALS[trial], False)


@each_mode
def test_the_compiled_products_keep_within_their_radius(mode, monkeypatch):
    monkeypatch.setattr(error_free, "LEAST_SPARSE", 0)
    monkeypatch.setattr(error_free, "LEAST_DENSE", 0)
    for trial in (products, tiny_products):
        assert broken(trial, 2 * SEEDS, mode) == {"radius": False}


@each_trial
def test_bound_fails_without_its_allowance(trial, monkeypatch):
    monkeypatch.setattr(rounding, "ONE_ROUNDING", 0.0)
    for method in (dense, simplicial):
        monkeypatch.setattr(method, "rounding_weights", lambda weights, terms: 0 * weights)
    assert broken(trial, 12) == dict.fromkeys(TRIALS[trial], True)


def test_underflow_needs_its_padding(monkeypatch):
    monkeypatch.setattr("kappastar.checker.balls.PADDING", 0.0)
    assert broken(tiny_products, 40, flushing) == {"radius": True}


@pytest.mark.parametrize("form", [np.array, sparse.csr_array])
@pytest.mark.parametrize("least", [0, 10])
def test_overflow_leaves_no_finite_ball(form, least, monkeypatch):
    monkeypatch.setattr(error_free, "LEAST_SPARSE", least)
    monkeypatch.setattr(error_free, "LEAST_DENSE", least)
    with np.errstate(all="ignore"):
        ball = Ball(np.ones(1)).less(Entries(form([[1e150, -1e150]])), np.full(2, 1.5e158))
        assert not np.isfinite(ball.above()).any()


def test_a_subnormal_right_side_is_not_taken_for_zero():
    checked, b = System(Given(np.array([[1e-150]])), {}), np.array([1e-310])
    with flushing():
        inverse = Dominance(checked, {"weights": np.ones(1)})
        bounds = Candidate(checked, b, np.zeros(1), least_squares=False).bounds(
            inverse, np.zeros(1)
        )
    assert Fraction(bounds[0]) >= Fraction(b[0]) / Fraction(1e-150)
