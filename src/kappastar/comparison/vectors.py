"""A user's vector, which may come as a list, a row or a column, dense or sparse."""

from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.validation import real_entries


def shape_of(value: Any, name: str) -> tuple[int, ...]:
    try:
        return np.shape(value)
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Give an array") from None


def is_vector(shape: tuple[int, ...], length: int) -> bool:
    return shape in ((length,), (length, 1), (1, length))


def flattened(value: Any, name: str) -> Array:
    dense = value.toarray() if scipy.sparse.issparse(value) else value
    return real_entries(np.reshape(np.asarray(dense), (-1, 1)), name).ravel()
