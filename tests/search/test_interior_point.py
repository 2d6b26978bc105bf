"""The dense solver against other ways to the same answer."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
from support import kappa, nearby, random_spd

import kappastar as ks
from kappastar.families import parse_family
from kappastar.io import read_matrix
from kappastar.linalg import dense
from kappastar.linalg.matrix import spd_matrix
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.search.blocks import thin_factors
from kappastar.search.dense import threshold
from kappastar.search.dense.newton import step_cost
from kappastar.search.dense.threshold import interior_point
from kappastar.search.iterate import Start


@pytest.mark.parametrize("sizes", [[1] * 9, [3, 3, 3], [1, 4, 2, 2]])
def test_blocks_agree_with_cvxpy(sizes, rng):
    import cvxpy

    H = random_spd(rng, 9)
    outside = 1 - scipy.linalg.block_diag(*(np.ones((n, n)) for n in sizes))
    G, K = cvxpy.Variable((9, 9), symmetric=True), cvxpy.Variable()
    constraints = [G >> H, K * H >> G, cvxpy.multiply(outside, G) == 0]
    optimum = cvxpy.Problem(cvxpy.Minimize(K), constraints).solve(solver="CLARABEL")
    best = ks.best(H, ks.families.Blocks(sizes), tol=1e-8)
    assert best.lower == pytest.approx(optimum, rel=1e-6)
    assert best.upper == pytest.approx(optimum, rel=1e-6)


def test_kronecker_agrees_with_a_search_from_many_starts(rng):
    H = random_spd(rng, 6, 30)

    def log_kappa(x):
        A, B = np.eye(2), np.eye(3)
        A[[1, 1], [0, 1]], B[[1, 1, 2, 2, 2], [0, 1, 0, 1, 2]] = x[:2], x[2:]
        values = scipy.linalg.svdvals(np.kron(A, B) @ np.linalg.cholesky(H))
        return 2 * np.log(values[0] / values[-1])

    found = [scipy.optimize.minimize(log_kappa, rng.standard_normal(7)).fun for _ in range(6)]
    best = ks.best(H, "kron:2x3", tol=1e-8)
    assert best.lower <= np.exp(min(found)) <= best.upper * (1 + 1e-3)
    assert kappa(H, np.kron(*best.metric.factors)) == pytest.approx(best.upper, rel=1e-7)


@pytest.mark.parametrize("correlation", [0.0, 0.4, -0.999999])
def test_two_by_two_closed_form(correlation):
    H = np.array([[9, 3 * correlation], [3 * correlation, 1]])
    best = ks.best(H, "diagonal", tol=1e-7)
    assert best.status == "converged"
    assert best.upper == pytest.approx((1 + abs(correlation)) / (1 - abs(correlation)), rel=1e-7)


@pytest.mark.parametrize("spec", ["diagonal", "block:3"])
def test_a_warm_start_reaches_the_same_answer_in_fewer_steps(spec, rng):
    matrix, family = spd_matrix(random_spd(rng, 60, 1e3)), parse_family(spec, 60)

    def until(width, iterates):
        return next((step, it) for step, it in enumerate(iterates) if it.width <= width)

    _, rough = until(1e-3, thin_factors(matrix, family, 1e-3, 0)[1])
    start = Start(rough.metric, rough.witness(), rough.width)
    warm_steps, warm = until(1e-6, interior_point(matrix, family, 1e-6, 0, start=start))
    cold_steps, cold = until(1e-6, interior_point(matrix, family, 1e-6, 0))
    assert warm.upper == pytest.approx(cold.upper, rel=1e-6)
    assert warm_steps < cold_steps


@pytest.mark.parametrize("spec", ["diagonal", "block:3", "kron:6x10"])
@pytest.mark.parametrize("change", [1e-3, 1e-2])
@pytest.mark.parametrize("with_witness", [True, False])
def test_a_start_from_a_nearby_matrix_halves_the_steps(spec, change, with_witness, rng):
    H, family, tol = random_spd(rng, 60, 1e3), parse_family(spec, 60), 1e-4

    def solve(H, start=None):
        iterates = enumerate(interior_point(spd_matrix(H), family, tol, 0, start=start))
        return next((it, steps) for steps, it in iterates if it.width <= tol)

    earlier, changed = solve(H)[0], nearby(rng, H, change)
    start = Start(earlier.metric, earlier.witness() if with_witness else None)
    (cold, cold_steps), (warm, warm_steps) = solve(changed), solve(changed, start)
    assert max(warm.lower, cold.lower) <= min(warm.upper, cold.upper)
    assert warm_steps <= cold_steps / 2


def test_a_large_matrix_is_factored_by_panels(rng, monkeypatch):
    monkeypatch.setattr(dense, "_PANEL", 7)
    A = random_spd(rng, 31)
    factor = dense.cholesky_in_place(A.copy())
    assert np.tril(factor) == pytest.approx(np.linalg.cholesky(A))
    assert np.array_equal(np.triu(factor, 1), np.triu(A.T, 1))
    A[-1, -1] = 0
    assert dense.cholesky_in_place(A) is None


def test_a_step_that_cannot_end_in_time_is_not_begun(rng, monkeypatch):
    matrix, family, budget = spd_matrix(random_spd(rng, 40)), parse_family("diagonal", 40), Budget()
    iterates = interior_point(matrix, family, 1e-9, 0, budget)
    for _ in range(3):
        next(iterates)
    monkeypatch.setattr(Budget, "left", step_cost(family) / 2)
    work = budget.work
    with pytest.raises(OutOfTime):
        next(iterates)
    assert budget.work == work


def test_with_no_time_for_all_eigenvalues_the_baseline_is_still_measured(rng, monkeypatch):
    monkeypatch.setattr(threshold, "_NEGLIGIBLE_WORK", 0)
    H, seen = random_spd(rng, 40), []
    with pytest.raises(OutOfTime):
        seen.extend(interior_point(spd_matrix(H), parse_family("diagonal", 40), 1e-3, 0, Budget(0)))
    assert seen[-1].upper == pytest.approx(kappa(H, np.diag(H.diagonal())), rel=1e-3)


@pytest.mark.parametrize("spec", ["diagonal", "block:2", "kron:2x3"])
@pytest.mark.parametrize("spread", [1e3, 1e5, 1e10])
def test_a_start_that_leaves_the_matrix_badly_scaled_changes_no_answer(spec, spread, rng):
    scales = np.repeat([1, spread], 3)
    H = random_spd(rng, 6, 30) * np.outer(scales, scales)
    cold, warm = (ks.best(H, spec, tol=1e-6, start=start) for start in (None, np.ones(6)))
    assert warm.status == "converged"
    assert warm.upper == pytest.approx(cold.upper, rel=2e-6)


@pytest.mark.parametrize(
    ("name", "spec", "lower", "upper"),
    [
        ("matrices/LFAT5.mtx", "diagonal", 151.314564, 151.314602),
        ("matrices/bcsstk01.mtx", "diagonal", 1293.653, 1293.65355),
        ("matrices/bcsstk01.mtx", "block:6", 1283.3628, 1283.3635),
        ("matrices/bcsstk02.mtx", "diagonal", 1622.71712, 1622.71744),
        ("matrices/nos4.mat", "diagonal", 985.628393, 985.629178),
        ("matrices/bcsstk05.mtx", "diagonal", 2817.19425, 2817.19584),
        ("matrices/bcsstk05.mtx", "block:3", 2755.6486, 2755.6504),
        ("matrices/nos1.mat", "diagonal", 3930242.3, 3930246.17),
        ("matrices/bcsstk06.mtx", "diagonal", 22277.3012, 22277.307),
        ("formats/ash219.mtx", "diagonal", 4.1944446, 4.1944459),
    ],
)
def test_published_matrices(shared, name, spec, lower, upper):
    gram = "ash219" in name
    best = ks.best(read_matrix(shared / name, gram=gram), spec, tol=1e-6, gram=gram)
    assert best.status == "converged"
    assert max(best.lower, lower) <= min(best.upper, upper) * (1 + 2e-8)


@pytest.mark.parametrize("spec", ["block:2", "sum(scalar:6,diagonal:2)"])
def test_unbalanced_multipliers_are_not_taken_for_a_bound(spec, rng):
    for _ in range(8):
        U = rng.standard_normal((8, 2))
        matrix = spd_matrix(U @ U.T + 0.01 * np.eye(8))
        iterates = list(interior_point(matrix, parse_family(spec, 8), 1e-9, 0))
        assert iterates[-1].lower <= iterates[-1].upper * (1 + 1e-10)
