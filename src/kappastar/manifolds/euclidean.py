"""Flat space."""

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.linalg.labels import refuse_labels
from kappastar.linalg.scalars import whole_number
from kappastar.manifolds.base import Manifold


class Euclidean(Manifold):
    """Vectors of length n, with the usual inner product."""

    curvature = 0.0
    constant_curvature = True

    def __init__(self, n: int) -> None:
        self.dim = whole_number(n, "the dimension")
        self.shape = (self.dim,)

    @property
    def origin(self) -> Array:
        return np.zeros(self.dim)

    def exp(self, x: Array, v: Array) -> Array:
        return np.add(x, v)

    def log(self, x: Array, y: Array) -> Array:
        return np.subtract(y, x)

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        return np.array(v, dtype=np.float64)

    def coordinates(self, x: Array, v: Array) -> Array:
        return np.asarray(v, dtype=np.float64)

    def tangent(self, x: Array, coordinates: Array) -> Array:
        return np.asarray(coordinates, dtype=np.float64)

    def riemannian_gradient(self, x: Array, gradient: Array) -> Array:
        """In flat space it is the partial derivatives themselves."""
        refuse_labels(gradient, "the gradient")
        return np.array(gradient, dtype=np.float64)
