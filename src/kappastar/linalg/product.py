"""Products with the entries of a symmetric matrix, each by the quickest routine."""

from functools import cached_property, partial
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg.blas import dgemm, dsymv

from kappastar.linalg.arrays import Apply, Array
from kappastar.runtime.budget import cost
from kappastar.runtime.threads import by_rows

# With fewer entries, a whole search takes less time than loading Numba does.
LEAST_COMPILED = 150_000
# The compiled product takes about this many more columns for the work of reading an entry.
_LANES = 3
# Rows of fewer entries are quicker as triplets. But those are a copy, and take one thread, which
# tells against them past the second figure.
_SHORT_ROW, _MOST_TRIPLETS = 20, 8_000_000


def product_with(H: Any) -> Apply:
    """The function X ↦ HX, for a dense or CSR matrix that is to be applied many times."""
    if isinstance(H, np.ndarray):
        return partial(_dense_product, H.T)
    return H.__matmul__ if H.nnz < LEAST_COMPILED else _Compiled(H)


def product_cost(H: Any, columns: int) -> float:
    """The work of that product, with the array operations that an iteration adds to it."""
    if isinstance(H, np.ndarray):
        # With no indices to read, an entry costs half as much, and BLAS does the arithmetic.
        work = cost(entries=H.size / 2, flops=H.size * columns)
    else:
        lanes = 1 if H.nnz < LEAST_COMPILED else _LANES
        work = cost(entries=H.nnz * (2 + (columns - 1) / lanes))
    return work + cost(calls=1, numbers=columns * H.shape[0])


def diagonal_of(H: Any) -> Array:
    """Of an array or a CSR array. SciPy would read every entry to find it."""
    if isinstance(H, np.ndarray) or H.nnz < LEAST_COMPILED or not H.has_canonical_format:
        return H.diagonal()
    from kappastar.linalg.product_kernels import find_diagonal

    find_diagonal(compressed_rows(H), diagonal := np.zeros(H.shape[0]))
    return diagonal


def compressed_rows(H: Any) -> tuple[Any, Any, Array]:
    """The starts, sorted columns and values of a CSR array, in the types that kernels take."""
    H = H if H.has_sorted_indices else H.sorted_indices()
    columns = np.require(H.indices, np.int32, ["C", "W"]).view(np.uint32)
    return H.indptr.astype(np.uint64), columns, np.require(H.data, np.float64, ["C", "W"])


def from_rows(rows: tuple[Any, Any, Array]) -> Any:
    """The inverse of that, for a square matrix."""
    starts, columns, values = rows
    kind, size = scipy.sparse.get_index_dtype(maxval=len(values)), len(starts) - 1
    return scipy.sparse.csr_array((values, columns.astype(kind), starts.astype(kind)), (size, size))


def _dense_product(H: Array, X: Array) -> Array:
    """In SciPy's BLAS, which does the solves too."""
    return dsymv(1.0, H, X) if X.ndim == 1 else dgemm(1.0, X.T, H).T


class _Compiled:
    def __init__(self, H: Any) -> None:
        self._H, self._has_short_rows = H, H.nnz < min(_SHORT_ROW * H.shape[0], _MOST_TRIPLETS)

    def __call__(self, X: Array) -> Array:
        from kappastar.linalg.product_kernels import times_columns, times_vector

        H, X = self._H, np.require(X, np.float64, ["C", "W"])
        if len(X) != H.shape[1]:
            raise ValueError(f"the matrix has {H.shape[1]} columns, and the operand {len(X)} rows")
        if X.ndim == 1 and self._has_short_rows:
            diagonal, less_lower = self._triplets
            return less_lower.subtract_symmetric(X, diagonal * X)
        out = np.empty_like(X)
        # Unsigned indices spare the loops a test for negative ones.
        starts, columns = (index.view(f"u{index.itemsize}") for index in (H.indptr, H.indices))
        kernel = times_vector if X.ndim == 1 else times_columns
        by_rows(kernel, len(X), H.nnz * (X.size // len(X)), starts, columns, H.data, X, out)
        return out

    @cached_property
    def _triplets(self) -> tuple[Array, Any]:
        from kappastar.linalg.triplets import Triplets

        return diagonal_of(self._H), Triplets.lower(compressed_rows(self._H), None)
