"""Checks on what users give to the functions of this package."""

import re
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.families import Diagonal, ExpFamily, FamilyMetric, Metric, as_metric
from kappastar.linalg.arrays import Array, cholesky
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.remedies import NotDefiniteError
from kappastar.linalg.validation import check_real, shape_of
from kappastar.runtime.memory import require_memory

# A matrix, its factor, an eigendecomposition and LAPACK's workspace.
_DENSE_COPIES = 10
_BY_HAND = {
    r"Use --shift (\S+) .* identity": r"Add \1 times the identity",
    r"use --shift (\S+) .* identity": r"add \1 times the identity",
    r"Use --triangle .* mirror it": "Give H + H.T, less its diagonal once",
    r"use (--gram \(gram=True\)|gram=True) to work on AᵀA": "give A.T @ A",
}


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
        if described.is_operator:
            described.check_definite()  # Probes the symmetry that `toarray` would impose.
            described = described_matrix(described.toarray())
        described.check_definite()
    except InputError as error:
        raise InputError(f"{name}: {_without_options(error)}") from None
    return described.toarray()


def _without_options(error: InputError) -> str:
    """These functions have no options for mending a matrix, so say how to mend it beforehand."""
    message = error.without_null_space if isinstance(error, NotDefiniteError) else str(error)
    for option, by_hand in _BY_HAND.items():
        message = re.sub(option, by_hand, message)
    return message


def size_of(matrix: Any, name: str = "H") -> int:
    if not (shape := shape_of(matrix, name)):
        raise InputError(f"{name} must be a square matrix, not {type(matrix).__name__}")
    if 0 in shape:
        raise InputError(f"{name} is empty: it has shape {shape}")
    return int(shape[0])


def is_vector(matrix: Any, name: str = "H") -> bool:
    return len(shape_of(matrix, name)) == 1


def root_of(matrix: Any, name: str) -> Array:
    """A dense factor W with matrix = W Wᵀ."""
    dense = dense_spd(matrix, name)
    if isinstance(matrix, FamilyMetric):
        return matrix.family.toarray(matrix.root)
    return cholesky(dense)


def member_of(family: ExpFamily, metric: Any, name: str = "the metric") -> FamilyMetric:
    size_of(metric, name)
    if is_vector(metric):
        check_real(np.asarray(metric).dtype, name)
    return as_metric(family, metric, name)


def start_in(family: ExpFamily, start: Any) -> FamilyMetric:
    """The start as a member of the family; the identity by default."""
    return family.unit() if start is None else member_of(family, start, "the start")


def diagonal_of(matrix: Any, name: str, size: int | None = None) -> Array:
    """The entries of a matrix that must be diagonal and positive definite."""
    return member_of(Diagonal(size or size_of(matrix, name)), matrix, name).factors


def finite_matrix(values: Any, name: str) -> Array:
    shape = shape_of(values, name)
    if len(shape) != 2 or 0 in shape:
        raise InputError(f"{name} must be a matrix with entries, but it has shape {shape}")
    array = np.asarray(values)
    check_real(array.dtype, name)
    if not np.isfinite(array).all():
        raise InputError(f"{name} holds NaN or infinity. Remove or replace those entries")
    return array.astype(np.float64)
