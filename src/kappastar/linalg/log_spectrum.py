"""The log-spectrum of F Fᵀ from the factor F, accurate at its small end however F is scaled."""

import numpy as np
from scipy.linalg import lapack

from kappastar.linalg.arrays import Array, Mask, symmetric_part

# The usual SVD keeps eight digits of singular values this far apart. Further apart, F Fᵀ can only
# be definite in floating point because it is badly scaled, which the slower Jacobi SVD ignores.
_WIDEST = 1e8
# LAPACK's JOBA = 'F', for scaled rows and columns; JOBV = JOBR = JOBP = 'N'.
_JACOBI_OPTIONS = {"joba": 2, "jobv": 3, "jobr": 0, "jobp": 0}


def log_eigenvalues(factor: Array) -> Array:
    """The logarithms of the eigenvalues of F Fᵀ, descending."""
    values = np.linalg.svdvals(factor)
    return 2 * np.log(_jacobi(factor)[1] if _too_wide(values) else values)


def log_eigenpairs(factors: Array) -> tuple[Array, Array]:
    """Those logarithms and the eigenvectors, for one square F or for each of a stack."""
    if factors.shape[-1] == 1:
        return 2 * np.log(np.abs(factors[..., 0])), np.ones_like(factors)
    vectors, values, _ = np.linalg.svd(factors)
    for index in map(tuple, np.argwhere(_too_wide(values))):
        vectors[index], values[index] = _jacobi(factors[index])
    return 2 * np.log(values), vectors


def log_of_square(factors: Array) -> Array:
    """log(F Fᵀ) for each F of a stack, without forming the product."""
    logs, vectors = log_eigenpairs(factors)
    return symmetric_part((vectors * logs[..., None, :]) @ vectors.mT)


def _too_wide(values: Array) -> Mask:
    return values[..., 0] > _WIDEST * values[..., -1]


def _jacobi(factor: Array) -> tuple[Array, Array]:
    values, vectors, _, scales, _, info = lapack.dgejsv(factor, **_JACOBI_OPTIONS)
    if info:
        raise np.linalg.LinAlgError("the Jacobi SVD did not converge")
    return vectors, values * (scales[0] / scales[1])
