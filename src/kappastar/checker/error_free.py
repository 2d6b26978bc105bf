"""b − Ax in twice the working precision.

Products and sums are split into their rounded value and its exact error, after Dekker, Knuth, and
Ogita, Rump and Oishi. Only those errors are then added up with rounding.
"""

from typing import Any

import numpy as np

from kappastar.checker.rounding import Array
from kappastar.runtime.threads import by_rows

# With fewer entries, NumPy is done long before Numba has loaded.
LEAST_SPARSE, LEAST_DENSE = 150_000, 1_000_000
# Multiplying by this splits a float into halves whose products are exact.
_SPLITTER = 2.0**27 + 1
# So many dense entries at a time stay in the cache.
_TILE = 1 << 14


def less_product(b: Array, A: Any, x: Array) -> tuple[Array, Array]:
    """b − Ax as a sum of two vectors, for an array or a CSR array.

    For a row of k terms, and with no underflow, that sum errs by at most 4γ(k + 2)²·(|b| + |A||x|).
    Each route adds up 2k + 1 or fewer exact errors, none through more than k + 2 roundings, and
    their magnitudes total at most 4γ(k + 2) times the row's. Overflow leaves NaN or infinity.
    """
    is_dense = isinstance(A, np.ndarray)
    if A.size >= (LEAST_DENSE if is_dense else LEAST_SPARSE):
        return _compiled(b, A, x)
    if is_dense:
        step = max(1, _TILE // A.shape[1])
        tiles = [_dense_rows(b[i : i + step], A[i : i + step], x) for i in range(0, len(A), step)]
        high, low = np.concatenate(tiles, axis=1)
        return high, low
    rows = np.repeat(np.arange(len(b)), np.diff(A.indptr))
    products, errors = two_product(-A.data, x[A.indices])
    leading = _leading(products, _grid(np.bincount(rows, abs(products), len(b)))[rows])
    high, lost = two_sum(b, np.bincount(rows, leading, len(b)))
    return high, lost + np.bincount(rows, (products - leading) + errors, len(b))


def _compiled(b: Array, A: Any, x: Array) -> tuple[Array, Array]:
    from kappastar.checker import error_free_kernels as kernels

    def plain(array: Any) -> Any:
        return np.require(array, requirements=["C", "W"])

    kernel: Any
    if not isinstance(A, np.ndarray):
        # Unsigned indices spare the loops a test for negative ones.
        indices = (plain(index).view(f"u{index.itemsize}") for index in (A.indptr, A.indices))
        kernel, entries = kernels.subtract_sparse_rows, (*indices, plain(A.data))
    elif A.flags.f_contiguous:
        kernel, entries = kernels.subtract_dense_columns, plain(A.T)
    else:
        kernel, entries = kernels.subtract_dense_rows, plain(A)
    high, low = b.copy(), np.zeros(len(b))
    by_rows(kernel, len(b), A.size, entries, plain(x), high, low)
    return high, low


def _dense_rows(b: Array, A: Array, x: Array) -> tuple[Array, Array]:
    products, errors = two_product(A, -x)
    leading = _leading(products, _grid(abs(products).sum(axis=1, keepdims=True)))
    high, lost = two_sum(b, leading.sum(axis=1))
    return high, lost + ((products - leading) + errors).sum(axis=1)


def _grid(bounds: Any) -> Array:
    """A power of two above twice each bound, and at most four times it; NaN if that overflowed."""
    return np.ldexp(2.0, np.frexp(bounds)[1]) + 0 * bounds


def _leading(terms: Array, grid: Array) -> Array:
    """The terms, rounded to the last digit of their row's grid. These add up exactly."""
    return (grid + terms) - grid


def two_sum(a: Array, b: Any) -> tuple[Array, Array]:
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def two_product(a: Any, b: Array) -> tuple[Array, Array]:
    product, (a_high, a_low), (b_high, b_low) = a * b, _halves(a), _halves(b)
    return product, a_low * b_low - (
        ((product - a_high * b_high) - a_low * b_high) - a_high * b_low
    )


def _halves(a: Any) -> tuple[Any, Any]:
    scaled = _SPLITTER * a
    high = scaled - (scaled - a)
    return high, a - high
