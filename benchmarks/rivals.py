"""What a SciPy user would write instead of `choose`, each at its best. Each returns a solver."""

import numba
import numpy as np
import pyamg
import scipy.sparse as sp
from scipy.sparse.linalg import LinearOperator, cg, splu

RTOL, MAX_ITERATIONS = 1e-8, 50_000


def through_cg(H, M, rtol=RTOL, cap=MAX_ITERATIONS):
    """A function from b to x and the number of iterations."""

    def solve(b):
        steps = []
        x, _ = cg(H, b, rtol=rtol, maxiter=cap, M=M, callback=lambda _: steps.append(None))
        return x, len(steps)

    return solve


def operator(H, apply):
    return LinearOperator(H.shape, apply, dtype=np.float64)


def jacobi(H):
    inverse = 1 / H.diagonal()
    return through_cg(H, operator(H, lambda b: inverse * b))


def incomplete_cholesky(H):
    """IC(0) on a unit diagonal, which is shifted until the factor exists."""
    rows = H.indptr.astype(np.uint64), H.indices.view(f"u{H.indices.itemsize}"), H.data
    scale, shift = H.diagonal() ** -0.5, 0.0
    starts, columns, lower = _lower_triangle(*rows, scale)
    while not (factor := _factor(starts, columns, lower.copy(), shift))[1].all():
        shift = max(4 * shift, 1e-3)
    values, inverses = factor
    # As (I + L) D (I + L)ᵀ in H's own scale, so that no division lies on the critical path.
    values = _unit_lower(starts, columns, values, inverses * scale, scale)
    pivots = (inverses * scale) ** 2
    return through_cg(H, operator(H, lambda b: _substitute(starts, columns, values, pivots, b)))


def smoothed_aggregation(H):
    """On a unit diagonal, with the constant vector scaled to match."""
    scale = H.diagonal() ** -0.5
    scaled = _for_pyamg(sp.diags_array(scale) @ H @ sp.diags_array(scale))
    cycle = pyamg.smoothed_aggregation_solver(
        scaled, 1 / scale, max_coarse=300, coarse_solver="splu"
    )
    M = cycle.aspreconditioner()
    return through_cg(H, operator(H, lambda b: scale * M.matvec(scale * b)))


def classical_multigrid(H):
    cycle = pyamg.ruge_stuben_solver(_for_pyamg(H), max_coarse=300, coarse_solver="splu")
    return through_cg(H, cycle.aspreconditioner())


def superlu(H):
    options = {"SymmetricMode": True}
    factor = splu(H.T, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options=options)
    return lambda b: (factor.solve(b), 1)


RIVALS = {
    "Jacobi": [jacobi],
    "IC(0)": [incomplete_cholesky],
    "PyAMG": [smoothed_aggregation, classical_multigrid],
    "splu": [superlu],
}
"""Where a rival has two settings, the faster on each matrix counts."""


def _for_pyamg(H):
    return sp.csr_array((H.data, H.indices.astype(np.int32), H.indptr.astype(np.int32)), H.shape)


@numba.njit(cache=True)
def _lower_triangle(starts, columns, values, scale):
    kept_starts = np.zeros(len(starts), np.uint64)
    kept_columns, kept = np.empty(len(values) // 2, np.uint32), np.empty(len(values) // 2)
    count = 0
    for i in range(len(scale)):
        for p in range(starts[i], starts[i + 1]):
            if columns[p] < i:
                kept_columns[count] = columns[p]
                kept[count] = values[p] * scale[i] * scale[columns[p]]
                count += 1
        kept_starts[i + 1] = count
    return kept_starts, kept_columns[:count], kept[:count]


@numba.njit(cache=True, fastmath={"contract"})
def _factor(starts, columns, values, shift):
    """L and the inverses of its diagonal, which end in zeros if a pivot is not positive."""
    inverses, row = np.zeros(len(starts) - 1), np.zeros(len(starts) - 1)
    for i in range(len(inverses)):
        pivot = 1 + shift
        for p in range(starts[i], starts[i + 1]):
            j, total = columns[p], values[p]
            for q in range(starts[j], starts[j + 1]):
                total -= values[q] * row[columns[q]]
            row[j] = values[p] = total * inverses[j]
            pivot -= values[p] ** 2
        if pivot < 1e-8:
            break
        inverses[i] = pivot**-0.5
        for p in range(starts[i], starts[i + 1]):
            row[columns[p]] = 0
    return values, inverses


@numba.njit(cache=True)
def _unit_lower(starts, columns, values, column_scale, row_scale):
    for i in range(len(row_scale)):
        for p in range(starts[i], starts[i + 1]):
            values[p] *= column_scale[columns[p]] / row_scale[i]
    return values


@numba.njit(cache=True, fastmath={"contract"})
def _substitute(starts, columns, values, inverse_pivots, b):
    x, one = np.empty(len(b)), np.uint64(1)
    for i in range(np.uint64(len(b))):
        total = b[i]
        for p in range(starts[i], starts[i + one]):
            total -= values[p] * x[columns[p]]
        x[i] = total
    x *= inverse_pivots
    for done in range(np.uint64(len(b))):
        i = np.uint64(len(b)) - one - done
        known = x[i]
        for p in range(starts[i], starts[i + one]):
            x[columns[p]] -= values[p] * known
    return x
