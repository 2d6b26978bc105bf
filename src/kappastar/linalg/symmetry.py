"""The symmetric part of a matrix, with one transposition, and no copy if it is symmetric."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.linalg.arrays import Array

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
    scale = np.sqrt(np.abs(A.diagonal()))
    return 1 / (scale if scale.all() else np.where(scale > 0, scale, abs(A).max() ** 0.5))


def _sparse(A: Any) -> tuple[Any, float]:
    mirror = A.tocsc()
    if not (np.array_equal(A.indptr, mirror.indptr) and np.array_equal(A.indices, mirror.indices)):
        return ((A + mirror.T) / 2).tocsr(), float(relative_skew(A).max())
    if np.array_equal(A.data, mirror.data):
        return A, 0.0
    weights, part = _weights(A), mirror.T
    skew = np.abs(A.data - mirror.data)
    skew *= weights.take(A.indices)
    skew *= weights.repeat(np.diff(A.indptr))
    part.data += A.data
    part.data /= 2
    if not part.data.all():
        part.eliminate_zeros()
    return part, float(skew.max())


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
