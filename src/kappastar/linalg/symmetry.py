"""The symmetric part of a matrix, in one pass, and with no copy if it is symmetric."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.linalg.arrays import Array
from kappastar.linalg.product import LEAST_COMPILED, diagonal_of

# A tile and its mirror image fit in the second-level cache.
_TILE = 128


def symmetrised(A: Any) -> tuple[Any, float]:
    """(A + Aᵀ)/2 and the largest of `relative_skew`, for an array or a canonical CSR array."""
    return _sparse(A) if scipy.sparse.issparse(A) else _dense(A)


def relative_skew(A: Any) -> Any:
    """|A − Aᵀ|, as it is once A is scaled to a unit diagonal."""
    weights = scipy.sparse.diags_array(_weights(A))
    return weights @ abs(A - A.T) @ weights


def _weights(A: Any) -> Array:
    scale = np.sqrt(np.abs(diagonal_of(A)))
    return 1 / (scale if scale.all() else np.where(scale > 0, scale, abs(A).max() ** 0.5))


def _sparse(A: Any) -> tuple[Any, float]:
    if A.nnz >= LEAST_COMPILED:
        return _by_cursors(A)
    mirror = A.T.tocsr()
    parts = (A.indptr, mirror.indptr), (A.indices, mirror.indices), (A.data, mirror.data)
    if all(np.array_equal(own, other) for own, other in parts):
        return A, 0.0
    part, skew, weights = A + mirror, A - mirror, _weights(A)
    part.data /= 2
    scales = weights.take(skew.indices) * weights.repeat(np.diff(skew.indptr))
    return part, float((abs(skew.data) * scales).max(initial=0))


def _by_cursors(A: Any) -> tuple[Any, float]:
    from kappastar.linalg.symmetry_kernels import mirror_skew

    work = np.empty(A.shape[0], np.uint64), np.zeros(A.nnz, bool)
    skew = mirror_skew(A.indptr, A.indices, A.data, *work, np.empty(0))
    if not (lone := np.flatnonzero(work[1])).size and not skew:
        return A, 0.0
    # An assembly may cancel on one side of the diagonal only. Half of such an entry moves across.
    i, j, weights = np.searchsorted(A.indptr, lone, "right") - 1, A.indices[lone], _weights(A)
    halves = scipy.sparse.csr_array((A.data[lone] / 2, (i.astype(j.dtype), j)), A.shape)
    part = A + (halves.T - halves) if lone.size else A.copy()
    skew = mirror_skew(
        part.indptr, part.indices, part.data, work[0], np.zeros(part.nnz, bool), weights
    )
    if not part.data.all():
        part.eliminate_zeros()
    return part, max(skew, float((abs(A.data[lone]) * weights[i] * weights[j]).max(initial=0)))


def _dense(A: Array) -> tuple[Array, float]:
    if all(np.array_equal(A[rows, columns], A[columns, rows].T) for rows, columns in _tiles(A)):
        return A, 0.0
    weights, part, worst = _weights(A), np.empty_like(A), 0.0
    for rows, columns in _tiles(A):
        tile, mirror = A[rows, columns], A[columns, rows].T.copy()
        worst = max(worst, ((abs(tile - mirror) * weights[columns]).max(1) * weights[rows]).max())
        part[rows, columns] = mean = (tile + mirror) / 2
        part[columns, rows] = mean.T
    return part, float(worst)


def _tiles(A: Array) -> Iterator[tuple[slice, slice]]:
    for row in range(0, len(A), _TILE):
        for column in range(row, len(A), _TILE):
            yield slice(row, row + _TILE), slice(column, column + _TILE)
