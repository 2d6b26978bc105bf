"""Manifolds whose points are metrics, and the kernels that they share."""

from abc import abstractmethod
from typing import Any

import numpy as np
from scipy.linalg import lapack

from kappastar.errors import InputError
from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.manifolds.base import ROUNDING, Manifold, length

# The exponential of a larger eigenvalue overflows.
_MAX_EXPONENT = 700.0


class MatrixManifold(Manifold):
    """A totally geodesic set of `size` × `size` SPD matrices, with ⟨U,V⟩ = tr(G⁻¹UG⁻¹V) at G."""

    size: int
    family: ExpFamily

    @abstractmethod
    def matrix(self, x: Array) -> Array:
        """The dense matrix G that the point x stands for."""

    @abstractmethod
    def metric(self, x: Array) -> FamilyMetric:
        """G as a metric, with its factors and its preconditioner."""

    @abstractmethod
    def point(self, G: Any) -> Array:
        """The point for a metric or a matrix; raises `InputError` unless it is in the family."""

    @abstractmethod
    def riemannian_gradient(self, x: Array, gradient: Array) -> Array:
        """The Riemannian gradient, from the partial derivatives in the entries of G."""

    def log_eigenvalues(self, x: Array, H: Array) -> Array:
        """The logarithms of the eigenvalues of G⁻¹H, ascending."""
        return logarithms(pencil_values(H, self.matrix(x)))

    def log_eigenpairs(self, x: Array, H: Array) -> tuple[Array, Array]:
        """The same logarithms, and the eigenvectors V as columns, with VᵀGV = I."""
        values, vectors = pencil(H, self.matrix(x))
        return logarithms(values), vectors

    def spectral_gradient(self, x: Array, vectors: Array, weights: Array) -> Array:
        """The gradient of Σ weightᵢ·log λᵢ(G⁻¹H), from the eigenvectors of those λᵢ."""
        return self.riemannian_gradient(x, (vectors * -weights) @ vectors.T)


def pencil(A: Array, G: Array) -> tuple[Array, Array]:
    """The eigenvalues Λ and eigenvectors V with AV = GVΛ and VᵀGV = I.

    LAPACK is called directly: at size 8, SciPy's wrapper costs more than the arithmetic.
    """
    values, vectors, info = lapack.dsygvd(A, G)
    if info:
        raise not_definite()
    return values, vectors


def pencil_values(A: Array, G: Array) -> Array:
    values, _, info = lapack.dsygvd(A, G, jobz="N")
    if info:
        raise not_definite()
    return values


def logarithms(ascending: Array) -> Array:
    if not ascending[0] > 0:
        raise not_definite()
    return np.log(ascending)


def log_slopes(logs: Array) -> Array:
    """The divided differences of log between eigenvalues, times their geometric means."""
    half_gap = (logs[..., :, None] - logs[..., None, :]) / 2
    return np.divide(half_gap, np.sinh(half_gap), out=np.ones_like(half_gap), where=half_gap != 0)


def nearly_symmetric(A: Array, allowance: float) -> bool:
    return length((A - A.mT).ravel()) <= ROUNDING * length(A.ravel()) + allowance


def check_exponent(size: float) -> None:
    if not size <= _MAX_EXPONENT:
        raise InputError(f"a step of length {size:.3g} overflows; take a shorter one")


def not_definite() -> InputError:
    return InputError(
        "a matrix is not positive definite to working precision, alone or relative to another. "
        "Check the points with space.check_point, and keep condition numbers below 1e15"
    )
