"""The arrays of a certificate, each checked as it is read."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.failure import require
from kappastar.checker.rounding import Array

Data: TypeAlias = Mapping[str, Any]
Shape: TypeAlias = tuple[int | None, ...]
"""None allows any length."""


def stored(arrays: Data, name: str, shape: Shape) -> Array:
    array = _shaped(arrays, name, shape)
    require(array.dtype == np.float64, f"the array {name} has the wrong shape or type")
    require(np.isfinite(array).all(), f"the array {name} holds NaN or infinity")
    return array


def stored_indices(arrays: Data, name: str, length: int, below: int) -> Any:
    array = _shaped(arrays, name, (length,))
    require(array.dtype.kind == "i", f"the array {name} has the wrong shape or type")
    require(array.min(initial=0) >= 0 and array.max(initial=0) < below, f"{name} is out of range")
    return array


def stored_permutation(arrays: Data, name: str, size: int) -> Any:
    order = stored_indices(arrays, name, size, size)
    require(np.bincount(order).max() == 1, f"the array {name} is no permutation")
    return order


def stored_sparse(arrays: Data, size: int) -> Any:
    """A square matrix in compressed rows, with no entry given twice."""
    values = stored(arrays, "values", (None,))
    columns = stored_indices(arrays, "columns", len(values), size)
    starts = stored_indices(arrays, "starts", size + 1, len(values) + 1)
    ascending = starts[0] == 0 and starts[-1] == len(values) and np.diff(starts).min() >= 0
    require(ascending, "the array starts does not ascend from 0 to the number of values")
    matrix = sparse.csr_array((values, columns, starts), (size, size)).sorted_indices()
    require(matrix.has_canonical_format, "the array columns repeats an entry")
    return matrix


def _shaped(arrays: Data, name: str, shape: Shape) -> Any:
    require(name in arrays, f"the array {name} is missing")
    array = arrays[name]
    fits = type(array) is np.ndarray and array.ndim == len(shape)
    fits = fits and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    require(fits, f"the array {name} has the wrong shape or type")
    return array
