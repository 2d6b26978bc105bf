"""The factored solver, end to end, against LAPACK, closed forms and the interior-point solver."""

import csv
import tracemalloc
from itertools import islice, pairwise

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, aslinearoperator, lsqr
from support import kappa, random_spd

import kappastar as ks
from kappastar.analysis import routes
from kappastar.families import parse_family
from kappastar.io import read_matrix
from kappastar.io.gallery import diffusion, fibre_sheet
from kappastar.linalg import factor, product
from kappastar.linalg.matrix import spd_matrix
from kappastar.runtime import threads as rows
from kappastar.runtime.budget import Budget
from kappastar.search.blocks import thin_factors, top
from kappastar.search.dense.threshold import interior_point

TOL = 1e-2


@pytest.fixture
def only_factored(monkeypatch):
    """Small problems would otherwise go to the dense solver, which could also hide a stall."""
    monkeypatch.setattr(routes, "can_use_dense", lambda *_: False)


pytestmark = pytest.mark.usefixtures("only_factored")


def dense(H):
    return H.toarray() if sp.issparse(H) else np.asarray(H)


def path(size):
    return sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(size, size), format="csr")


def path_threshold(size):
    """A change of signs reflects the spectrum about the diagonal, so Jacobi is best."""
    return np.tan(np.pi / (2 * size + 2)) ** -2


def frustrated(rng, size):
    """Sparse, with odd cycles of both signs, so that Jacobi is not the best."""
    A = sp.random_array((2 * size, size), density=3 / size, rng=rng, data_sampler=rng.normal)
    return sp.csr_array(A.T @ A + 0.01 * sp.eye_array(size))


def laplacian(side):
    H = diffusion(side, contrast=10.0)
    return sp.csr_array(H - sp.diags_array(H.sum(axis=1)))


def dense_bracket(H, spec):
    matrix = spd_matrix(dense(H))
    steps = interior_point(matrix, parse_family(spec, matrix.size), 1e-6, 0)
    last = next(step for step in steps if step.width < 1e-5)
    return last.lower, last.upper


def assert_converged(H, result, tol=TOL):
    assert result.status == "converged"
    assert result.width <= tol
    assert result.lower <= kappa(dense(H), result.metric.toarray()) <= result.upper
    checked = ks.verify(H, result.certificate)
    assert (checked.lower, checked.upper) == (result.lower, result.upper)


SHUFFLED = np.split(np.random.default_rng(1).permutation(60), np.cumsum([1, 4, 8] * 4))
SPECS = {
    "diagonal": "diagonal",
    "pairs": "block:2",
    "short last block": "block:7",
    "unequal": "block:1,2,12,2,12,1,2,12,12,2,2",
    "index lists": "block:" + ",".join(str(piece.tolist()).replace(" ", "") for piece in SHUFFLED),
    "mixed": "sum(scalar:10,full:5,diagonal:45)",
}


@pytest.mark.parametrize("spec", SPECS.values(), ids=SPECS)
@pytest.mark.parametrize("make", [frustrated, random_spd])
def test_both_solvers_agree(rng, make, spec):
    H = make(rng, 60)
    result = ks.best(H, spec, tol=3e-3)
    assert_converged(H, result, 3e-3)
    lower, upper = dense_bracket(H, spec)
    assert result.lower <= upper
    assert lower <= result.upper


@pytest.mark.parametrize("size", [2, 3, 50, 3000])
def test_a_scaled_path_has_its_closed_form(rng, size):
    scaling = sp.diags_array(rng.lognormal(size=size))
    result = ks.best(scaling @ path(size) @ scaling)
    assert result.status == "converged"
    assert result.lower <= path_threshold(size) * (1 + 1e-12)
    assert path_threshold(size) <= result.upper * (1 + 1e-12)


def test_it_reaches_a_tight_tolerance(rng):
    H = frustrated(rng, 200)
    assert_converged(H, ks.best(H, tol=1e-5), 1e-5)


def test_repeated_extreme_eigenvalues_get_more_columns(rng):
    basis = np.linalg.qr(rng.standard_normal((200, 200))).Q
    H = (basis * np.pad(np.geomspace(1, 100, 150), 25, "edge")) @ basis.T
    assert_converged(H, ks.best(H))


@pytest.mark.parametrize("spec", ["diagonal", "block:2"])
@pytest.mark.parametrize("rank", [1, 3, 12])
def test_low_rank_plus_the_identity_has_a_flat_bottom(rng, rank, spec):
    B = rng.standard_normal((200, rank))
    H = B @ B.T + 1e-3 * np.eye(200)
    assert_converged(H, ks.best(H, spec))


@pytest.mark.parametrize("spec", ["diagonal", "block:3"])
def test_a_member_of_the_family_reaches_one(rng, spec):
    size = 1 if spec == "diagonal" else 3
    result = ks.best(sp.block_diag([sp.csr_array(random_spd(rng, size)) for _ in range(40)]), spec)
    assert (result.status, result.lower) == ("converged", 1)


def test_an_impossible_tolerance_is_a_stall_with_a_sound_bracket():
    result = ks.best(path(40), tol=1e-15)
    assert result.status == "stalled"
    assert result.lower <= path_threshold(40) <= result.upper <= 1.0001 * result.lower


def test_the_seed_fixes_the_answer(rng):
    H = frustrated(rng, 150)
    first, again, other = (ks.best(H, seed=seed) for seed in (3, 3, 4))
    assert (first.lower, first.upper) == (again.lower, again.upper)
    assert first.lower != other.lower


def test_iterates_start_at_jacobi_and_only_improve(rng):
    H = frustrated(rng, 100)
    budget = Budget()
    _, solver = thin_factors(spd_matrix(H), parse_family("diagonal", 100), 1e-6, 0, budget)
    steps, work = zip(*((step, budget.work) for step in islice(solver, 20)), strict=True)
    assert (np.diff(work) > 0).all()
    np.testing.assert_allclose(steps[0].metric.factors, H.diagonal())
    for earlier, later in pairwise(steps):
        assert later.lower >= earlier.lower
        assert later.upper <= earlier.upper * (1 + 1e-12)
    for step in steps:
        assert step.lower <= kappa(dense(H), step.metric.toarray()) <= step.upper


def test_a_refuted_estimate_is_made_again(rng):
    H = frustrated(rng, 100)
    _, steps = thin_factors(spd_matrix(H), parse_family("diagonal", 100), TOL, 0)
    refuted = next(step for step in steps if step.width <= TOL)
    refuted.refute()
    again = next(step for step in steps if step.width <= TOL)
    assert again.metric is not refuted.metric
    assert kappa(dense(H), again.metric.toarray()) <= again.upper


# Awkward input


@pytest.mark.parametrize("kind", ["array", "matrix"])
@pytest.mark.parametrize("layout", ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"])
def test_every_sparse_format_gives_the_same_answer(layout, kind):
    H = fibre_sheet(5)
    expected, result = ks.best(H), ks.best(getattr(sp, f"{layout}_{kind}")(H))
    assert (result.lower, result.upper) == (expected.lower, expected.upper)


@pytest.mark.parametrize("dtype", [np.int8, np.int64, np.float32])
def test_narrow_types(dtype):
    result = ks.best((60 * path(200)).astype(dtype))
    assert result.status == "converged"
    assert result.lower <= path_threshold(200) <= result.upper


def test_duplicates_are_summed_and_stored_zeros_ignored(rng):
    H = frustrated(rng, 80).tocoo()
    stray_rows, stray_columns = rng.integers(80, size=(2, 200))
    values = np.r_[H.data / 2, H.data / 2, np.zeros(200)]
    where = np.r_[H.row, H.row, stray_rows], np.r_[H.col, H.col, stray_columns]
    expected, result = ks.best(H), ks.best(sp.coo_array((values, where)))
    assert (result.lower, result.upper) == (expected.lower, expected.upper)


@pytest.mark.parametrize("spec", ["diagonal", "block:3"])
def test_a_disconnected_graph_is_as_hard_as_its_hardest_part(rng, spec):
    parts = [path(30), frustrated(rng, 45), 1e6 * path(30), sp.eye_array(12), path(3)]
    result = ks.best(sp.block_diag(parts), spec)
    assert result.status == "converged"
    lower, upper = max(dense_bracket(part, spec) for part in parts[:2])
    assert result.lower <= upper
    assert lower <= result.upper


@pytest.mark.parametrize("spec", ["diagonal", "block:2"])
def test_a_diagonal_from_1e_minus_12_to_1e12_changes_nothing(rng, spec):
    H = frustrated(rng, 120)
    scaling = sp.diags_array(rng.permutation(np.geomspace(1e-6, 1e6, 120)) / H.diagonal() ** 0.5)
    plain, scaled = ks.best(H, spec), ks.best(scaling @ H @ scaling, spec)
    assert scaled.status == "converged"
    assert max(plain.lower, scaled.lower) <= min(plain.upper, scaled.upper)


@pytest.mark.parametrize("spec", ["diagonal", "block:2"])
def test_nothing_of_size_d_by_d_is_formed_even_with_a_dense_row(rng, spec):
    size = 8000
    hub = sp.csr_array(rng.uniform(-1, 1, (1, size - 1)) / size**0.5)
    H = sp.block_array([[[[3.0]], hub], [hub.T, path(size - 1) + 0.2 * sp.eye_array(size - 1)]])
    tracemalloc.start()
    try:
        result = ks.best(H, spec, tol=0.05)
        ks.verify(H, result.certificate)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.status == "converged"
    assert peak < size**2  # one byte for each entry


@pytest.mark.parametrize("wrap", [sp.csr_array, aslinearoperator])
@pytest.mark.parametrize("flaw", ["singular", "scaled singular", "indefinite", "unsymmetric"])
def test_what_is_not_spd_gets_an_error_and_no_bracket(rng, flaw, wrap):
    scaling = sp.diags_array(rng.lognormal(size=900))
    H = {
        "singular": laplacian(30),
        "scaled singular": scaling @ laplacian(30) @ scaling,
        "indefinite": path(900) - 2e-5 * sp.eye_array(900),
        "unsymmetric": path(900) + 0.1 * sp.eye_array(900, k=2),
    }[flaw]
    cause = "not symmetric" if flaw == "unsymmetric" else "not positive definite"
    with pytest.raises(ks.InputError, match=cause):
        ks.best(wrap(H))


# From products alone


def assert_estimated(H, result, spec):
    assert (result.status, result.lower_proved, result.upper_proved) == ("estimated", True, False)
    assert result.width <= TOL
    assert kappa(dense(H), result.metric.toarray()) <= result.upper
    assert result.lower <= ks.best(H, spec, tol=3e-3).upper


@pytest.mark.parametrize("spec", ["diagonal", "block:3"])
@pytest.mark.parametrize("with_diagonal", [True, False])
def test_an_operator_gets_a_witness_and_an_estimate(rng, with_diagonal, spec):
    scaling = sp.diags_array(rng.lognormal(sigma=2, size=300))
    H = scaling @ frustrated(rng, 300) @ scaling
    operator = LinearOperator(H.shape, H.__matmul__, dtype=float)
    result = ks.best(operator, spec, diagonal=H.diagonal() if with_diagonal else None)
    assert_estimated(H, result, spec)
    assert ks.verify(operator, result.certificate).lower == result.lower


def test_an_operator_whose_blocks_have_nearly_equal_rows():
    H = scipy.linalg.toeplitz(0.999 ** np.arange(150))
    assert_estimated(H, ks.best(aslinearoperator(H), "block:3"), "block:3")


def test_a_factor_that_would_not_fit_is_not_made(rng, monkeypatch):
    H = frustrated(rng, 400)
    with monkeypatch.context() as small_machine:
        small_machine.setattr(factor, "memory_limit", lambda: 1e3)
        small_machine.setattr(factor, "analyse", None)
        result = ks.best(H, "block:2")
        assert ks.verify(H, result.certificate).lower == result.lower
    assert_estimated(H, result, "block:2")


def test_a_large_operator_is_interrupted_every_few_products():
    H, products, reports = diffusion(150), [0], []

    def times(x):
        products[0] += 1
        return H @ x

    matrix = spd_matrix(LinearOperator(H.shape, times, dtype=float), diagonal=H.diagonal())
    for step in thin_factors(matrix, parse_family("diagonal", matrix.size), TOL, 0)[1]:
        reports.append((products[0], step.lower))
        if products[0] > 1000:
            break
    assert np.diff([count for count, _ in reports]).max() < 150
    assert next(count for count, lower in reports if lower > 10) < 400


# Least squares


def test_column_scaling_of_a_sparse_rectangular_matrix(rng):
    A = sp.random_array((900, 300), density=0.02, rng=rng) @ sp.diags_array(
        rng.lognormal(0, 2, 300)
    )
    result = ks.best(A, gram=True)
    assert result.status == "converged"
    S = result.metric.inverse_factor()
    assert result.lower <= np.linalg.cond(A @ (S @ np.eye(300))) ** 2 <= result.upper
    x = rng.standard_normal(300)
    y, _, steps, *_ = lsqr(aslinearoperator(A) @ S, A @ x, atol=1e-12, btol=1e-12)
    np.testing.assert_allclose(S @ y, x, atol=1e-6)
    assert steps < 150


# Matrices from applications


@pytest.mark.parametrize(
    "name", ["nos1.mat", "plat362.mtx", "bcsstk06.mtx", "bcsstk08.mat", "bcsstk18.mtx"]
)
def test_brackets_agree_with_the_reference(shared, name):
    with (shared / "matrices" / "reference.tsv").open() as table:
        row = next(row for row in csv.DictReader(table, delimiter="\t") if row["file"] == name)
    result = ks.best(read_matrix(shared / "matrices" / name))
    assert result.status == "converged"
    assert result.lower <= float(row["diagonal_upper"])
    assert float(row["diagonal_lower"]) <= result.upper


@pytest.mark.parametrize(
    ("name", "spec", "threshold"),
    [("bcsstk01.mtx", "block:6", 1283.363), ("bcsstk05.mtx", "block:3", 2755.649)],
)
def test_block_thresholds(shared, name, spec, threshold):
    H = read_matrix(shared / "matrices" / name)
    result = ks.best(H, spec)
    assert_converged(H, result)
    assert result.lower <= threshold <= result.upper


# Compiled loops


@pytest.mark.parametrize("columns", [(), (1,), (4,), (7,), (8,), (13,), (24,)])
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_the_compiled_product_is_scipy_s(rng, monkeypatch, columns, index):
    monkeypatch.setattr(product, "LEAST_COMPILED", 0)
    monkeypatch.setattr(rows, "thread_count", lambda: 3)
    monkeypatch.setattr(rows, "_LEAST_SHARE", 1)
    H, X = frustrated(rng, 50), rng.standard_normal((50, *columns))
    H.indices, H.indptr = H.indices.astype(index), H.indptr.astype(index)
    np.testing.assert_allclose(product.product_with(H)(np.asfortranarray(X)), H @ X, atol=1e-13)


@pytest.mark.parametrize("spec", ["diagonal", SPECS["mixed"]])
def test_the_compiled_sweep_is_numpy_s(rng, monkeypatch, spec):
    H = frustrated(rng, 60)
    plain = ks.best(H, spec)
    monkeypatch.setattr(top, "_LEAST_COMPILED_ROWS", 0)
    compiled = ks.best(H, spec)
    assert [compiled.lower, compiled.upper] == pytest.approx([plain.lower, plain.upper], rel=1e-6)


def test_an_operator_of_low_rank_plus_the_identity_gets_an_early_bound(rng):
    B = rng.standard_normal((2000, 5)) * 0.5 ** np.arange(5)
    operator = aslinearoperator(B) @ aslinearoperator(B.T)
    _, steps = thin_factors(spd_matrix(operator, shift=1.0), parse_family("diagonal", 2000), TOL, 0)
    assert next(step.lower for step in steps if step.lower > 1) > 0.9 * np.linalg.norm(B, 2) ** 2
