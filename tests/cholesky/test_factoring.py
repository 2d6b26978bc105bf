"""Every method of factoring, against dense linear algebra and exact arithmetic."""

import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import scipy.sparse as sp

from kappastar.cholesky import TooCostly, analyse, dense, ordering, supervision, symbolic, tree
from kappastar.cholesky.pattern import Pattern, symmetric_pattern
from kappastar.runtime import workers


def mesh(side, dimensions=2, unknowns=1):
    H = line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    for _ in range(dimensions - 1):
        H = sp.kronsum(H, line)
    return sp.kron(H, np.eye(unknowns) + 1, format="csr")


def scattered(rng, size, row_entries):
    B = sp.random_array((size, size), density=min(row_entries / size, 1), rng=rng)
    return sp.csr_array(sp.diags_array((B + B.T).sum(axis=1) + 0.1) - B - B.T)


def arrow(size, hub):
    spokes = sp.csr_array((np.ones(size), (np.full(size, hub), np.arange(size))), (size, size))
    return sp.csr_array(spokes + spokes.T + sp.eye_array(size) * size)


def jittered(rng, H):
    """No entry of its factor cancels to zero."""
    noise = rng.uniform(0.499, 0.501, H.shape)
    return sp.csr_array(H.multiply(noise + noise.T))


PATTERNS = {
    "one row": lambda rng: sp.csr_array([[2.0]]),
    "diagonal": lambda rng: sp.diags_array(rng.uniform(1, 2, 9), format="csr"),
    "path": lambda rng: mesh(70, 1),
    "mesh": lambda rng: mesh(13),
    "solid": lambda rng: mesh(5, 3, 3),
    "forest": lambda rng: scattered(rng, 200, 0.5),
    "expander": lambda rng: scattered(rng, 250, 4),
    "full": lambda rng: scattered(rng, 90, 90),
    "arrow": lambda rng: arrow(150, 40),
    "pieces": lambda rng: sp.block_diag([mesh(9), sp.eye_array(3), mesh(4, 3, 2)], format="csr"),
}
METHODS = ["simplicial", "multifrontal", "threads", "lapack", "dense"]


@pytest.fixture(params=METHODS)
def prepared(request, monkeypatch):
    """Gives a matrix in the form that a method takes, and its analysis."""
    if request.param == "threads":
        request.getfixturevalue("threads")
    if request.param == "dense":
        monkeypatch.setattr(dense, "_ONE_CALL", 0)
        monkeypatch.setattr(dense, "_SLAB", 500)

    def prepare(M):
        if request.param in ("lapack", "dense"):
            return M.toarray(), analyse(M.toarray())
        return M, analyse(M, method=request.param.replace("threads", "multifrontal"))

    return prepare


@pytest.mark.parametrize("name", PATTERNS)
def test_solves_and_half_solves(rng, prepared, name):
    H = PATTERNS[name](rng)
    M, analysis = prepared(H)
    factor, size, H = analysis.factor(M), H.shape[0], H.toarray()
    for shape, layout in [((), "C"), ((1,), "C"), ((3,), "F"), ((8,), "C"), ((17,), "F")]:
        B = np.array(rng.standard_normal((size, *shape)), order=layout)
        np.testing.assert_allclose(factor.solve(B), np.linalg.solve(H, B), atol=1e-10)
    L, P = np.linalg.cholesky(H[analysis.order][:, analysis.order]), np.eye(size)[analysis.order]
    np.testing.assert_allclose(L @ factor.forward(np.eye(size)), P, atol=1e-11)
    np.testing.assert_allclose(L.T @ P @ factor.backward(np.eye(size)), np.eye(size), atol=1e-11)
    np.testing.assert_allclose(factor.lower() @ np.eye(size), L, atol=1e-11)
    assert np.count_nonzero(L) <= analysis.entries


@pytest.mark.parametrize("name", PATTERNS)
def test_negative_pivots_count_negative_eigenvalues(rng, prepared, name):
    H = PATTERNS[name](rng)
    size = H.shape[0]
    H = H + sp.diags_array(rng.random(size))
    values = np.append(np.linalg.eigvalsh(H.toarray()), 1e4)
    for count in {1, min(3, size), (size + 1) // 2, size}:
        M, analysis = prepared(H - values[count - 1 : count + 1].mean() * sp.eye_array(size))
        assert analysis.inertia(M, np.ones(size), size).negative == count
        assert analysis.inertia(M, np.ones(size), count).negative == count
        with pytest.raises(np.linalg.LinAlgError):
            analysis.inertia(M, np.ones(size), count - 1)
        with pytest.raises(np.linalg.LinAlgError):
            analysis.factor(M)


@pytest.mark.parametrize(
    "rows", [[[1, 1], [1, 1]], [[0, 1], [1, 0]], [[1, 0], [0, np.nan]], [[np.inf, 1], [1, 1]]]
)
def test_a_pivot_that_is_zero_or_no_number_proves_nothing(prepared, rows):
    M, analysis = prepared(sp.csr_array(np.array(rows, float)))
    with pytest.raises(np.linalg.LinAlgError):
        analysis.inertia(M, np.ones(2), 2)


@pytest.mark.parametrize("name", ["mesh", "solid", "expander", "arrow", "pieces"])
def test_the_bound_is_the_formula(rng, prepared, name):
    H = jittered(rng, PATTERNS[name](rng))
    weights = 10 ** rng.uniform(-3, 3, H.shape[0])
    M, analysis = prepared(H)
    order = analysis.order
    L = abs(np.linalg.cholesky(H.toarray()[order][:, order]))
    v = weights[order] * np.sqrt(1.01 * 2.0**-53 * (np.count_nonzero(L, axis=1) + 4))
    np.testing.assert_allclose(analysis.inertia(M, weights).error[order], v * (L @ L.T @ v))


def exact_negatives(M, shifts):
    """The negative eigenvalues of M + diag(shifts), by elimination in integers."""
    A = np.vectorize(Fraction, otypes=[object])(M) + np.diag(shifts)
    unit = max(entry.denominator for entry in A.flat)
    A, previous, count = np.vectorize(int, otypes=[object])(A * unit), 1, 0
    while len(A):
        pivot = A[0, 0]
        count += (pivot > 0) != (previous > 0)
        A, previous = (pivot * A[1:, 1:] - np.outer(A[0, 1:], A[0, 1:])) // previous, pivot
    return count


def on_the_edge(prepared, H, scale, negative):
    """Shifts of H, a rounding apart, between which the computed count passes `negative`."""
    analysis, sides = prepared(sp.csr_array(H))[1], {}
    low, high = np.linalg.eigvalsh(H)[negative] + np.array([-1e-13, 1e-13])
    for _ in range(11):
        shifted = (H - (middle := (low + high) / 2) * np.eye(len(H))) * np.outer(scale, scale)
        try:
            inertia = analysis.inertia(sp.csr_array(shifted), 1 / scale, len(H))
        except np.linalg.LinAlgError:  # the last pivot came out as exactly zero
            high = middle
            continue
        sides[inertia.negative] = shifted, inertia
        low, high = (middle, high) if inertia.negative <= negative else (low, middle)
    return sides.values()


@pytest.mark.parametrize("negative", [0, 2])
def test_the_bound_holds_in_exact_arithmetic_and_is_needed(rng, prepared, negative):
    for _ in range(40):
        H = sp.block_diag([scattered(rng, 7, 1), scattered(rng, 7, 1), scattered(rng, 6, 6)])
        H = H.toarray() * (1 - np.eye(20))
        H[:14, 14:] = rng.standard_normal((14, 6)) * (rng.random((14, 6)) < 0.3)
        scale, wrong = 2.0 ** rng.integers(-8, 8, 20), False
        for M, (count, error, _) in on_the_edge(prepared, H + H.T, scale, negative):
            allowance = np.array([Fraction(float(np.float32(e))) for e in error * scale**2])
            assert exact_negatives(M, allowance) <= count <= exact_negatives(M, -allowance)
            wrong |= exact_negatives(M, 0 * allowance) != count
        if wrong:
            return
    pytest.fail("without the allowance, the count was never wrong")


def test_the_residual_of_large_fronts_is_within_the_bound(rng):
    """Large enough for every path through BLAS, and for sums that pass through many fronts."""
    H = jittered(rng, mesh(5, 3, 3))
    analysis = analyse(H, method="multifrontal")
    L = analysis.factor(H).lower().toarray()
    # Products of the leading 20 bits sum without rounding, and the rest is a millionth as large.
    high = np.round(L * 2.0**16) / 2.0**16
    M, low = H.toarray()[analysis.order][:, analysis.order], L - high
    residual = abs(M - high @ high.T - (high @ low.T + low @ L.T)).sum(axis=1)
    error = analysis.inertia(H, np.ones(375)).error[analysis.order]
    assert 1e-4 < (residual / error).max() < 1


@pytest.mark.parametrize("name", PATTERNS)
def test_counts_are_exact_in_any_order(rng, name):
    H = PATTERNS[name](rng)
    order = rng.permutation(H.shape[0]).astype(np.int32)
    found = tree.elimination_tree(Pattern.of(H), order)
    filled = []
    for candidate in (order, found.order):
        L = H.toarray()[candidate][:, candidate] != 0
        for j in range(len(L)):
            L[j:, j:] |= np.outer(L[j:, j], L[j:, j])
        filled.append(np.tril(L))
    assert filled[0].sum() == filled[1].sum()
    assert np.array_equal(found.column_counts, filled[1].sum(axis=0))
    assert np.array_equal(found.row_counts, filled[1].sum(axis=1))
    b = rng.standard_normal(len(order))
    np.testing.assert_allclose(H @ analyse(H, order).factor(H).solve(b), b, atol=1e-10)


def test_random_patterns_on_threads(rng, threads):
    for _ in range(30):
        H = scattered(rng, int(rng.integers(1, 150)), rng.uniform(0, 4))
        H = sp.kron(H, np.eye(unknowns := rng.integers(1, 3)) + np.ones(unknowns), format="csr")
        B = rng.standard_normal((H.shape[0], 9))
        solve = analyse(H, method="multifrontal").factor(H).solve
        np.testing.assert_allclose(H @ solve(B), B, atol=1e-10)


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 1], [0, 1, 3], [-1, 0, 1], [0.0, 1.0, 2.0]])
def test_an_order_is_not_trusted(order):
    with pytest.raises(ValueError, match="not a permutation"):
        analyse(mesh(3, 1), np.array(order))


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 1], [0, 1, 3], [-1, 0, 1]])
def test_nor_is_an_order_that_we_found(order, monkeypatch):
    monkeypatch.setattr(symbolic, "candidate_orders", lambda *_: [np.array(order, np.int32)])
    with pytest.raises(ValueError, match="not a permutation"):
        analyse(mesh(3, 1), method="multifrontal")


@pytest.mark.parametrize("method", ["simplicial", "multifrontal"])
def test_an_order_gives_the_same_bound_again(method):
    H, weights = mesh(20), np.ones(400)
    first = analyse(H, method=method)
    again = analyse(H, first.order)
    assert type(again) is type(first)
    np.testing.assert_allclose(again.inertia(H, weights).error, first.inertia(H, weights).error)


@pytest.mark.parametrize("method", ["simplicial", "multifrontal"])
def test_one_analysis_serves_any_matrix_within_its_pattern(method):
    analysis, part = analyse(mesh(10), method=method), sp.kron(sp.eye_array(10), mesh(10, 1), "csr")
    np.testing.assert_allclose(part @ analysis.factor(part).solve(np.ones(100)), 1)
    assert np.array_equal(analysis.order, analyse(mesh(10), method=method).order)


def test_a_matrix_that_changed_since_its_analysis_is_factored_as_it_is_now():
    H = mesh(5)
    analysis = analyse(H)
    assert analysis.entries > 25
    H.data *= 2
    np.testing.assert_allclose(H @ analysis.factor(H).solve(np.ones(25)), 1)


def test_any_entry_outside_the_pattern_is_refused_or_counted():
    H, refused = mesh(6), 0
    analysis = analyse(H, method="multifrontal")
    for i, j in zip(*np.triu_indices(36, 1), strict=True):
        M = H + sp.csr_array(([0.01, 0.01], ([i, j], [j, i])), H.shape)
        try:
            analysis.inertia(M, np.ones(36))
        except ValueError:
            refused += 1
            continue
        L = np.linalg.cholesky(M.toarray()[analysis.order][:, analysis.order])
        assert (np.count_nonzero(L, axis=1) <= analysis._schedule.terms).all()
    assert refused > 400


def test_zeros_stored_on_one_side_and_duplicates(rng):
    H = mesh(8).tocoo()
    rows, columns = np.r_[H.row, H.row, 0, 0], np.r_[H.col, H.col, 40, 63]
    by_row = np.argsort(rows, kind="stable")
    values, starts = np.r_[H.data, H.data, 0, 0][by_row], np.r_[0, np.bincount(rows).cumsum()]
    M = sp.csr_array((values, columns[by_row], starts))
    analysis, ones = analyse(M, method="multifrontal"), np.ones(64)
    np.testing.assert_allclose(H @ analysis.factor(M).solve(ones), 0.5)
    assert np.array_equal(analysis.inertia(M, ones).error, analysis.inertia(2 * H, ones).error)


@pytest.mark.parametrize("given", [False, True])
def test_a_border_with_a_zero_diagonal_comes_last(rng, given):
    H, U = mesh(12), sp.random_array((144, 3), density=0.02, rng=rng)
    M = sp.block_array([[H, U], [U.T, None]], format="csr")
    analysis = analyse(M, analyse(H).order if given else None, last=3)
    assert analysis.inertia(M, np.ones(147), 5).negative == 3


@pytest.mark.parametrize("hub", [0, 30_000, 99_999])
def test_a_dense_row_adds_no_fill_and_little_time(hub):
    analyse(arrow(5, 0), method="multifrontal")
    H, began = arrow(100_000, hub), time.process_time()
    assert analyse(H).entries < 210_000
    assert time.process_time() - began < 2


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("share_of_border", [1, 0.4])
def test_many_children_of_one_front_do_not_all_wait(request, rng, shared, share_of_border):
    if shared:
        request.getfixturevalue("threads")
    inner = sp.block_diag([sp.eye_array(6000), sp.kron(sp.eye_array(300), mesh(3))])
    U = sp.random_array((8700, 40), density=share_of_border, rng=rng) / 100
    M = sp.block_array([[inner, U], [U.T, 50 * sp.eye_array(40)]], format="csr")
    analysis, b = analyse(M), rng.standard_normal(8740)
    assert analysis.peak_bytes() < 2 * 8 * M.nnz
    assert analysis.entries < M.nnz
    np.testing.assert_allclose(M @ analysis.factor(M).solve(b), b, atol=1e-11)
    assert analysis.inertia(M, np.ones(8740)).negative == 0


@pytest.mark.parametrize("H", [mesh(60), mesh(14, 3), mesh(8, 3, 3)], ids=["2-D", "3-D", "solid"])
def test_the_greedy_order_is_as_good_as_a_library_s(H):
    pattern, hashes = symmetric_pattern(H)
    (order,) = ordering.candidate_orders(pattern, hashes, 0, 0, np.inf, lambda done: None)
    ours = tree.elimination_tree(pattern, order)
    assert ours.flops < 1.1 * analyse(H, method="simplicial").flops


def test_dissection_is_used_where_it_pays_in_this_process_or_another(monkeypatch):
    H = mesh(14, 3, 2)
    greedy, here = (analyse(H, method="multifrontal", uses=uses) for uses in (0, 1000))
    assert here.flops < 0.95 * greedy.flops
    monkeypatch.setattr(ordering, "_BRIEF_DISSECTION_SECONDS", 0)
    monkeypatch.setattr(symbolic, "_BRIEF_ENTRIES", 0)
    assert np.array_equal(analyse(H, method="multifrontal", uses=1000).order, here.order)
    monkeypatch.setattr(sys, "executable", "no such program")
    assert np.array_equal(analyse(H, method="multifrontal", uses=1000).order, greedy.order)


def test_metis_never_runs_beside_the_thread_that_gets_signals(monkeypatch):
    H = mesh(14, 3, 2)
    here = analyse(H, method="multifrontal", uses=1000)
    monkeypatch.setattr(ordering.metis, "dissect", lambda *_: pytest.fail("it ran in this process"))
    with ThreadPoolExecutor(1) as pool:
        there = pool.submit(analyse, H, method="multifrontal", uses=1000).result()
    assert np.array_equal(there.order, here.order)


def test_a_signal_that_metis_has_trapped_is_passed_on(monkeypatch):
    def trapped(*_):
        raise RuntimeError

    monkeypatch.setattr(ordering.metis, "dissect", trapped)
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            analyse(mesh(14, 3, 2), method="multifrontal", uses=1000)
    finally:
        signal.signal(signal.SIGTERM, before)


def test_a_hopeless_ordering_is_given_up(rng):
    with pytest.raises(TooCostly):
        analyse(scattered(rng, 20_000, 4), most_flops=1e9)


@pytest.mark.parametrize("storage", [np.asarray, sp.csr_array])
def test_one_large_front_reports_progress_and_can_be_stopped(monkeypatch, storage):
    monkeypatch.setattr(workers, "POLL_SECONDS", 0.001)
    monkeypatch.setattr(dense, "_ONE_CALL", 0)
    M, shares = storage(np.eye(1500) + 1), []
    analysis = analyse(M)
    analysis.factor(M, shares.append)
    assert shares == sorted(shares)
    assert any(0 < share < 1 for share in shares)

    def interrupt(done):
        raise KeyboardInterrupt

    run, statuses = supervision.run_together, []

    def spied(jobs, *arguments):
        statuses.append(jobs[0].args[1])
        run(jobs, *arguments)

    monkeypatch.setattr(supervision, "run_together", spied)
    with pytest.raises(KeyboardInterrupt):
        analysis.inertia(M, np.ones(1500), watch=interrupt)
    assert statuses[-1]["halt"][0] == supervision.STOPPED


def test_a_small_matrix_loads_no_compiler():
    script = (
        "import sys, kappastar as ks; from kappastar.io.gallery import diffusion;"
        "assert ks.best(diffusion(30)).upper < 1e9; assert 'numba' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
