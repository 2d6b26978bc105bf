"""Array types, and functions of symmetric matrices that work on whole stacks (..., k, k)."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Complex: TypeAlias = NDArray[np.complex128]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Apply: TypeAlias = Callable[[Array], Array]
"""A linear map, such as a product with H or a preconditioner."""

UNIT_ROUNDOFF = 2.0**-53


def symmetric_part(A: Array) -> Array:
    return (A + A.mT) / 2


def spectral(function: Callable[[Array], Array], A: Array) -> Array:
    """Apply a scalar function to the eigenvalues of each symmetric matrix."""
    if A.shape[-1] == 1:
        return function(A)
    values, vectors = np.linalg.eigh(A)
    return symmetric_part((vectors * function(values)[..., None, :]) @ vectors.mT)


def expm(A: Array) -> Array:
    return spectral(np.exp, A)


def logm(A: Array) -> Array:
    return spectral(np.log, A)


def power(A: Array, exponent: float) -> Array:
    return spectral(lambda values: values**exponent, A)


def inverse(A: Array) -> Array:
    return 1 / A if A.shape[-1] == 1 else np.asarray(np.linalg.inv(A), np.float64)


def whitening(G: Array) -> Array:
    """The inverse of the Cholesky factor, by substitution: pivoting would depend on G's scaling."""
    return np.ascontiguousarray(inverse(cholesky(G).mT).mT)


def cholesky(A: Array) -> Array:
    """The lower factors; raises `numpy.linalg.LinAlgError` unless all are positive definite."""
    if A.shape[-1] == 1 and (A > 0).all():
        return np.sqrt(A)
    return np.asarray(np.linalg.cholesky(A), np.float64)
