"""Checks on what users give to the functions of this package."""

import math
from numbers import Real
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.families import Diagonal, FamilyMetric, Metric, as_metric
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.memory import require_memory
from kappastar.linalg.validation import real_entries

# A matrix, its factor, an eigendecomposition and LAPACK's workspace.
_DENSE_COPIES = 10


def dense_spd(matrix: Any, name: str = "H", size: int | None = None) -> Array:
    """An array, sparse matrix, operator, metric or vector of diagonal entries, as a dense array."""
    count = size_of(matrix, name)
    if size is not None and count != size:
        raise InputError(f"{name} has size {count}, but it must have size {size}")
    require_memory(
        8.0 * _DENSE_COPIES * count**2,
        f"working with {name} as a dense matrix of size {count:,}",
        "Use `best`, `reach` or `condition`, which keep a matrix sparse",
    )
    if isinstance(matrix, Metric):
        return matrix.toarray()
    try:
        described = described_matrix(np.diag(matrix) if is_vector(matrix) else matrix)
        _ = described.solve
        if described.is_operator:
            return dense_spd(described.toarray(), "as an array")
    except InputError as error:
        # These functions have no options for mending a matrix, so leave out the advice to use them.
        message = str(error).partition(" Use --")[0].partition(" For least squares")[0]
        remedy = " Add a multiple of the identity" if "positive definite" in message else ""
        raise InputError(f"{name}: {message}{remedy}") from None
    return described.toarray()


def size_of(matrix: Any, name: str = "H") -> int:
    try:
        return int((matrix.shape if hasattr(matrix, "shape") else np.shape(matrix))[0])
    except (IndexError, ValueError):
        raise InputError(f"{name} must be a square matrix, not {type(matrix).__name__}") from None


def root_of(matrix: Any, name: str = "H", size: int | None = None) -> Array:
    """A dense factor W with matrix = W Wᵀ."""
    dense = dense_spd(matrix, name, size)
    if isinstance(matrix, FamilyMetric):
        return matrix.family.toarray(matrix.root)
    return np.linalg.cholesky(dense)


def diagonal_of(matrix: Any, name: str, size: int | None = None) -> Array:
    """The entries of a matrix that must be diagonal and positive definite."""
    return as_metric(Diagonal(size or size_of(matrix, name)), matrix, name).factors


def finite_array(values: Any, name: str, dimensions: int) -> Array:
    if np.ndim(values) != dimensions:
        kind = "a vector" if dimensions == 1 else "a matrix"
        raise InputError(f"{name} must be {kind}, but it has shape {np.shape(values)}")
    array = np.asarray(values)
    # Subtracting logarithms leaves values far below the range that suits a matrix's entries.
    real_entries(np.append(array, 1)[None] if array.size else array, name)
    return array.astype(np.float64)


def positive(value: float, name: str) -> float:
    if not isinstance(value, Real) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def probability(value: float, name: str) -> float:
    if not isinstance(value, Real) or not 0 < value < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}")
    return float(value)


def is_vector(matrix: Any) -> bool:
    return len(matrix.shape if hasattr(matrix, "shape") else np.shape(matrix)) == 1
