"""Manifolds whose points are metrics, and the kernels that they share."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack, solve_triangular

from kappastar.errors import InputError
from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg.arrays import Array, cholesky
from kappastar.linalg.log_spectrum import log_eigenpairs
from kappastar.manifolds.base import ROUNDING, Manifold, length

# The exponential of a larger eigenvalue overflows.
_MAX_EXPONENT = 700.0
# An eigenvalue below this share of the largest has lost half its digits. Singular values of a
# factor cost more, and lose half as many.
WIDE = 1e-8
# Batches save the cost of calls. Beyond this matrix size they only take more memory.
LARGEST_BATCHED = 128

Spectral = Callable[[Array], tuple[Any, Array]]
"""A function of ascending log-eigenvalues (..., d): its values, and its slopes in each."""


_SINGULAR = (
    "a matrix is not positive definite to working precision, alone or relative to another. "
    "Check the points with space.check_point, and keep condition numbers below 1e15"
)


class SingularPoint(InputError):
    """A point has left the manifold, if only by rounding."""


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
        return log_pencil_values(H, self.matrix(x))

    def log_eigenpairs(self, x: Array, H: Array) -> tuple[Array, Array]:
        """The same logarithms, and the eigenvectors V as columns, with VᵀGV = I."""
        return log_pencil(H, self.matrix(x))

    @abstractmethod
    def spectral_gradient(self, x: Array, vectors: Array, weights: Array) -> Array:
        """The gradient of Σ weightᵢ·log λᵢ(G⁻¹H), from the eigenvectors of those λᵢ."""

    def log_eigenvalues_each(self, xs: Array, H: Array) -> Array:
        """`log_eigenvalues` for a batch of points, along the first axis."""
        return np.array([self.log_eigenvalues(x, H) for x in xs])

    @abstractmethod
    def spectral_slopes(self, xs: Array, H: Array, function: Spectral) -> tuple[Array, ...]:
        """The function's values, gradients and gradient norms, at a batch of points."""


def pencil(A: Array, G: Array) -> tuple[Array, Array]:
    """The eigenvalues Λ and eigenvectors V with AV = GVΛ and VᵀGV = I.

    LAPACK is called directly: at size 8, SciPy's wrapper costs more than the arithmetic.
    """
    values, vectors, info = lapack.dsygvd(A, G)
    if info:
        raise SingularPoint(_SINGULAR)
    return values, vectors


def log_pencil(A: Array, G: Array) -> tuple[Array, Array]:
    """`pencil` for a positive definite A, with the logarithms of the eigenvalues."""
    values, vectors = pencil(A, G)
    return (np.log(values), vectors) if values[0] > WIDE * values[-1] else _wide_pencil(A, G)


def log_pencil_values(A: Array, G: Array) -> Array:
    values, _, info = lapack.dsygvd(A, G, jobz="N")
    return np.log(values) if not info and values[0] > WIDE * values[-1] else _wide_pencil(A, G)[0]


def whitened_log_eigenpairs(T: Array, A: Array) -> tuple[Array, Array]:
    """The ascending log-eigenvalues, and the eigenvectors, of each TATᵀ in a stack."""
    values, vectors = np.linalg.eigh(T @ A @ T.mT)
    return (np.log(values), vectors) if narrow(values) else log_gram_eigenpairs(T @ lower_roots(A))


def narrow(values: NDArray[np.floating]) -> bool:
    """Whether an eigensolver has kept half the digits of all these ascending eigenvalues."""
    return bool((values[..., 0] > WIDE * values[..., -1]).all())


def log_gram_eigenpairs(factors: Array) -> tuple[Array, Array]:
    """The ascending log-eigenvalues, and the eigenvectors, of each FFᵀ in a stack of F."""
    if not np.isfinite(factors).all():
        raise SingularPoint(_SINGULAR)
    with np.errstate(divide="ignore"):
        logs, vectors = log_eigenpairs(factors)
    if not np.isfinite(logs).all():
        raise SingularPoint(_SINGULAR)
    return logs[..., ::-1], vectors[..., ::-1]


def _wide_pencil(A: Array, G: Array) -> tuple[Array, Array]:
    solve = partial(solve_triangular, lower_root(G), lower=True, check_finite=False)
    logs, vectors = log_gram_eigenpairs(solve(lower_root(A)))
    return logs, solve(vectors, trans="T")


def lower_root(G: Array) -> Array:
    factor, info = lapack.dpotrf(G, lower=True)
    if info:
        raise SingularPoint(_SINGULAR)
    return factor


def lower_roots(stack: Array) -> Array:
    try:
        return cholesky(stack)
    except np.linalg.LinAlgError:
        raise SingularPoint(_SINGULAR) from None


def log_slopes(logs: Array) -> Array:
    """The divided differences of log between eigenvalues, times their geometric means."""
    half_gap = (logs[..., :, None] - logs[..., None, :]) / 2
    return np.divide(half_gap, np.sinh(half_gap), out=np.ones_like(half_gap), where=half_gap != 0)


def nearly_symmetric(A: Array, allowance: float = 0.0) -> bool:
    return length((A - A.mT).ravel()) <= ROUNDING * length(A.ravel()) + allowance


def at_unit_diagonal(A: Array) -> Array:
    """Each matrix scaled, so that a large row cannot hide a flaw in the others."""
    roots = np.sqrt(abs(np.diagonal(A, 0, -2, -1)))
    roots = np.where(roots > 0, roots, 1)
    return A / roots[..., :, None] / roots[..., None, :]


def check_exponent(size: float) -> None:
    if not size <= _MAX_EXPONENT:
        raise InputError(f"a step of length {size:.3g} overflows; take a shorter one")
