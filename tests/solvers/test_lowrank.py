import tracemalloc

import mpmath
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from support import kappa, random_spd

from kappastar.errors import InputError
from kappastar.families import FamilyMetric, LowRank, Scalar
from kappastar.linalg.matrix import SPDMatrix, spd_matrix
from kappastar.solvers.lowrank import lowrank


def solved(H, rank, tol=1e-6, **options):
    matrix = spd_matrix(H, **options)
    for iterate in lowrank(matrix, LowRank(matrix.size, rank), tol, 0):
        if iterate.upper <= (1 + tol) * iterate.lower:
            break
    return iterate


def threshold(eigenvalues, rank):
    """The narrowest window that holds all but `rank` of the eigenvalues."""
    values = np.sort(eigenvalues)
    kept = max(len(values) - rank, 1)
    return min(values[i + kept - 1] / values[i] for i in range(len(values) - kept + 1))


def witnessed(H, witness):
    top = np.linalg.eigvalsh(witness.X.T @ (H @ witness.X))
    bottom = np.linalg.eigvalsh(witness.Y.T @ (H @ witness.Y))
    return min(top / bottom)


def grid_laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    values = 2 - 2 * np.cos(np.pi * np.arange(1, side + 1) / (side + 1))
    return scipy.sparse.kronsum(line, line).tocsr(), np.add.outer(values, values).ravel()


def with_spectrum(rng, values):
    basis = np.linalg.qr(rng.standard_normal((len(values), len(values)))).Q
    return (basis * values) @ basis.T


@pytest.mark.parametrize("size", [1, 2, 7, 260])
@pytest.mark.parametrize("rank", [0, 1, 2, 6, 7])
def test_the_metric_attains_the_threshold(rng, size, rank):
    rank = min(rank, size)
    values = np.exp(2 * rng.standard_normal(size))
    H = with_spectrum(rng, values)
    result = solved(H, rank)
    assert result.lower == pytest.approx(threshold(values, rank), rel=1e-6)
    assert kappa(H, result.metric.toarray()) == pytest.approx(result.lower, rel=1e-6)
    assert result.metric.scaling.shape == (1,)
    assert result.metric.basis.T @ result.metric.basis == pytest.approx(np.eye(rank), abs=1e-13)
    if rank >= size - 1:
        assert result.witness() is None
    else:
        assert witnessed(H, result.witness()) == pytest.approx(result.lower, rel=1e-8)


def test_no_search_over_rank_one_metrics_does_better(rng):
    H = random_spd(rng, 4) + np.diag([300.0, 0, 0, 0])

    def condition(x):
        u = x[1:] / np.linalg.norm(x[1:])
        return kappa(H, np.eye(4) + np.expm1(np.clip(x[0], -9, 9)) * np.outer(u, u))

    runs = [
        scipy.optimize.minimize(condition, x, method="Nelder-Mead")
        for x in rng.standard_normal((6, 5))
    ]
    assert min(run.fun for run in runs) == pytest.approx(solved(H, 1).lower, rel=1e-4)


def test_scalar_is_rank_zero(rng):
    H = random_spd(rng, 9, 50.0)
    (result,) = lowrank(spd_matrix(H), Scalar(9), 1e-6, 0)
    assert isinstance(result.metric, FamilyMetric)
    assert result.metric.toarray() == pytest.approx(np.eye(9))
    assert [result.lower, result.upper, witnessed(H, result.witness())] == pytest.approx([50] * 3)


@pytest.mark.parametrize("form", [lambda H: H, aslinearoperator], ids=["sparse", "operator"])
@pytest.mark.parametrize("rank", [2, 3, 4])
def test_repeated_eigenvalues_are_not_missed(form, rank):
    block, values = grid_laplacian(19)
    H = scipy.sparse.block_diag([block] * 4, format="csr")
    result = solved(form(H), rank, tol=1e-4)
    assert result.lower <= threshold(np.tile(values, 4), rank) * (1 + 1e-10) <= result.upper
    assert result.upper <= (1 + 1e-4) * result.lower


@pytest.mark.parametrize("size", [12, 400])
@pytest.mark.parametrize("rank", [2, 3, 8])
def test_both_ends_in_one_eigenspace(rng, size, rank):
    values = np.array([1e-3, 50, 900] + [1.0] * (size - 3))
    H = with_spectrum(rng, values)
    result = solved(H, rank)
    assert kappa(H, result.metric.toarray()) == pytest.approx(threshold(values, rank), rel=1e-6)


@pytest.mark.parametrize("padding", [0, 300], ids=["direct", "iterative"])
@pytest.mark.parametrize("rank", [0, 1, 2, 3, 4])
def test_rows_scaled_by_1e10_either_way(rng, padding, rank):
    scales = rng.permutation([1e-10, 3e-10, 1e10, 1e4] + [1.0] * 8)
    core = random_spd(rng, 12) * np.outer(scales, scales)
    with mpmath.workdps(80):
        values = [float(v) for v in mpmath.eigsy(mpmath.matrix(core.tolist()), eigvals_only=True)]
    filler = np.linspace(15, 20, padding)
    H = scipy.sparse.block_diag([core, scipy.sparse.diags_array(filler)] if padding else [core])
    result = solved(H, rank)
    expected = threshold([*values, *filler], rank)
    assert [result.lower, result.upper] == pytest.approx([expected] * 2, rel=2e-6)
    lowest = result.witness().Y[:, 0]
    assert lowest @ (H @ lowest) / min(values) == pytest.approx(1)


def test_a_large_sparse_matrix_stays_sparse():
    H, values = grid_laplacian(120)
    tracemalloc.start()
    result = solved(H, 3, tol=1e-2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert result.lower <= threshold(values, 3) <= result.upper <= 1.01 * result.lower
    assert peak < 400 * 8 * H.shape[0]


@pytest.mark.parametrize("size", [50, 1500])
def test_an_indefinite_operator_is_refused_when_it_shows(size):
    H = scipy.sparse.diags_array(np.r_[-1e-3, np.linspace(1e-3, 1, size - 1)])
    matrix = SPDMatrix(aslinearoperator(H))
    vars(matrix)["solve"] = None  # As if the quick check at the door had passed it.
    with pytest.raises(InputError, match="not positive definite"):
        list(lowrank(matrix, LowRank(size, 1), 1e-2, 0))


def test_the_same_seed_gives_the_same_metric():
    H, _ = grid_laplacian(20)
    assert np.array_equal(solved(H, 2).metric.basis, solved(H, 2).metric.basis)
