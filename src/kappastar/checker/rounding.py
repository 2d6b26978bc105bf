"""The allowance for rounding, and sums whose roundings can be counted."""

import math
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
_Numbers = TypeVar("_Numbers", float, Array)

# The unit roundoff. The extra 1% covers evaluating the bounds themselves.
ONE_ROUNDING = 1.01 * 2.0**-53


def gamma(roundings: Any) -> Any:
    """The relative error of that many roundings."""
    return ONE_ROUNDING * roundings


def down(x: _Numbers) -> _Numbers:
    """Covers the few roundings in a formula for x that has no cancellation before its last step."""
    return x - gamma(16) * abs(x)


def up(x: _Numbers) -> _Numbers:
    return x + gamma(16) * abs(x)


def total(values: Array) -> float:
    """The sum of a vector, with one rounding."""
    return math.fsum(np.ascontiguousarray(values).data)


def row_dots(X: Array, Y: Array) -> Array:
    return np.einsum("ij,ij->i", X, Y)


def dot(X: Array, Y: Array) -> float:
    """tr(XᵀY), with no more roundings than X has columns, plus one."""
    return total(row_dots(X, Y))


def lengths(X: Array) -> Array:
    """The 2-norms along the last axis, even where the entries' squares are out of range."""
    exponents = np.frexp(abs(X).max(axis=-1))[1]
    return np.ldexp(np.linalg.norm(np.ldexp(X, -exponents[..., None]), axis=-1), exponents)
