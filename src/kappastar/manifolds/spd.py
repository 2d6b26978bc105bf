"""Symmetric positive definite matrices, with the affine-invariant metric."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from kappastar.errors import InputError
from kappastar.families import FamilyMetric, Full
from kappastar.linalg.arrays import Array, Indices, symmetric_part
from kappastar.linalg.labels import refuse_labels
from kappastar.linalg.scalars import whole_number
from kappastar.manifolds.base import NOISE, length
from kappastar.manifolds.matrices import (
    LARGEST_BATCHED,
    MatrixManifold,
    Spectral,
    at_unit_diagonal,
    check_exponent,
    log_pencil,
    log_pencil_values,
    log_slopes,
    lower_root,
    nearly_symmetric,
    pencil,
)

# From this size on, a few matrix products cost less than one eigendecomposition.
_TAYLOR_SIZE = 16
# The series for exp to degree 15, in four cubics; at norm ½ its remainder is below 1e-18.
_TAYLOR = np.array([1 / math.factorial(degree) for degree in range(16)]).reshape(4, 4)
_TAYLOR_NORM = 0.5


class SPD(MatrixManifold):
    """The n × n SPD matrices, with ⟨U,V⟩ = tr(X⁻¹UX⁻¹V) at X. Tangent vectors are symmetric.

    Errors, measured in this metric, are about 1e-16 times the largest of κ(X), κ(Y) and κ(X⁻¹Y)
    for the points X and Y involved.
    """

    def __init__(self, n: int) -> None:
        self.size = whole_number(n, "the matrix size")
        self.family = Full(self.size)
        self.shape = (self.size, self.size)
        self.dim = self.size * (self.size + 1) // 2
        self.curvature = -0.5 if self.size > 1 else 0.0
        self.constant_curvature = self.size == 1

    @property
    def origin(self) -> Array:
        return np.eye(self.size)

    def exp(self, x: Array, v: Array) -> Array:
        if self.size >= _TAYLOR_SIZE:
            factor = lower_root(x)
            return _times_transpose(factor @ _taylor_exp(_whiten(factor, v) / 2))
        values, vectors = pencil(v, x)
        check_exponent(max(-values[0], values[-1]))
        return _times_transpose((x @ vectors) * np.exp(values / 2))

    def log(self, x: Array, y: Array) -> Array:
        logs, vectors = log_pencil(y, x)
        frame = x @ vectors
        half = (frame * (logs / 2)) @ frame.T
        return half + half.T

    def dist(self, x: Array, y: Array) -> float:
        return length(log_pencil_values(y, x))

    def geodesic(self, x: Array, y: Array, t: float) -> Array:
        logs, vectors = log_pencil(y, x)
        return _times_transpose((x @ vectors) * np.exp(logs * (t / 2)))

    def geodesic_each(self, xs: Array, y: Array, ts: Array) -> Array:
        if self.size > LARGEST_BATCHED:
            return super().geodesic_each(xs, y, ts)
        logs, vectors = _log_pencils(y, xs)
        frames = (xs @ vectors) * np.exp(logs * (ts[:, None] / 2))[:, None]
        return symmetric_part(frames @ frames.mT)

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        logs, vectors = log_pencil(y, x)
        frame = (x @ vectors) * np.exp(logs / 2)
        # Forming (YX⁻¹)^½ first would be shorter, but loses a further √κ.
        return symmetric_part(frame @ (vectors.T @ v @ vectors) @ frame.T)

    def norm(self, x: Array, v: Array) -> float:
        return length(_whiten(lower_root(x), v).ravel("K"))

    def coordinates(self, x: Array, v: Array) -> Array:
        entries, weights = _triangle(self.size)
        return _whiten(lower_root(x), v)[entries] * weights

    def tangent(self, x: Array, coordinates: Array) -> Array:
        entries, weights = _triangle(self.size)
        half = np.zeros(self.shape)
        half[entries] = coordinates * weights / 2
        factor = lower_root(x)
        half = factor @ half @ factor.T
        return half + half.T

    def pairing_gradient(self, x: Array, g: Array, z: Array) -> Array:
        logs, vectors = log_pencil(z, x)
        frame = (x @ vectors) * np.exp(logs / 2)
        return symmetric_part(frame @ (log_slopes(logs) * (vectors.T @ g @ vectors)) @ frame.T)

    def matrix(self, x: Array) -> Array:
        return x

    def metric(self, x: Array) -> FamilyMetric:
        return FamilyMetric.from_factors(self.family, x)

    def point(self, G: Any) -> Array:
        return self.check_point(G.toarray() if hasattr(G, "toarray") else G, "the metric")

    def riemannian_gradient(self, x: Array, gradient: Array) -> Array:
        refuse_labels(gradient, "the gradient")
        return symmetric_part(x @ np.asarray(gradient) @ x)

    def spectral_gradient(self, x: Array, vectors: Array, weights: Array) -> Array:
        frame = x @ vectors
        half = (frame * (weights[..., None, :] / -2)) @ frame.mT
        return half + half.mT

    def spectral_slopes(self, xs: Array, H: Array, function: Spectral) -> tuple[Array, ...]:
        logs, vectors = _log_pencils(H, xs)
        values, weights = function(logs)
        sizes = np.sqrt(np.vecdot(weights, weights))
        return values, self.spectral_gradient(xs, vectors, weights), sizes

    def check_point(self, x: ArrayLike, name: str = "the point") -> Array:
        given = super().check_point(x, name)
        if not nearly_symmetric(at_unit_diagonal(given)):
            raise InputError(f"{name} is not symmetric; give a symmetric positive definite matrix")
        point = symmetric_part(given)
        if lapack.dpotrf(point)[1]:
            raise InputError(
                f"{name} is not positive definite: its smallest eigenvalue is "
                f"{np.linalg.eigvalsh(point)[0]:.3g}. Add a multiple of the identity"
            )
        return point

    def check_tangent(self, x: Array, v: ArrayLike, name: str = "the vector") -> Array:
        given = super().check_tangent(x, v, name)
        if not nearly_symmetric(given, NOISE * length(x.ravel())):
            raise InputError(
                f"{name} is not symmetric, so it is not tangent to {self!r}. "
                "Convert partial derivatives with space.riemannian_gradient(x, gradient)"
            )
        return symmetric_part(given)

    def __repr__(self) -> str:
        return f"SPD({self.size})"


@functools.lru_cache(maxsize=8)
def _triangle(size: int) -> tuple[tuple[Indices, Indices], Array]:
    """The entries of the lower triangle, and the weights that make them orthonormal."""
    rows, columns = np.tril_indices(size)
    return (rows, columns), np.where(rows == columns, 1.0, math.sqrt(2))


def _log_pencils(A: Array, batch: Array) -> tuple[Array, Array]:
    logs, vectors = zip(*(log_pencil(A, G) for G in batch), strict=True)
    return np.array(logs), np.array(vectors)


def _whiten(factor: Array, v: Array) -> Array:
    """L⁻¹VL⁻ᵀ for the lower triangular factor L."""
    inverse = lapack.dtrtri(factor, lower=True)[0]
    return inverse @ v @ inverse.T


def _times_transpose(factor: Array) -> Array:
    # NumPy recognises this product, and makes it exactly symmetric.
    return factor @ factor.T


def _taylor_exp(A: Array) -> Array:
    """exp of a symmetric matrix, by scaling, a Paterson–Stockmeyer polynomial and squaring."""
    check_exponent(length(A.ravel()))
    powers = np.empty((4, *A.shape))
    powers[0] = np.eye(len(A))
    powers[1] = A
    np.matmul(A, A, out=powers[2])
    np.matmul(A, powers[2], out=powers[3])
    fourth = powers[2] @ powers[2]
    radius = length(fourth.ravel()) ** 0.25  # at least the spectral radius, and close to it
    squarings = max(0, math.frexp(radius / _TAYLOR_NORM)[1])
    scaled = _TAYLOR * 0.5 ** (squarings * np.arange(16).reshape(4, 4))
    cubics = (scaled @ powers.reshape(4, -1)).reshape(powers.shape)
    result = cubics[3]
    for cubic in cubics[2::-1]:
        result = result @ fourth + cubic
    for _ in range(squarings):
        result = result @ result
    return result
