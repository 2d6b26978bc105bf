"""The unit sphere.

The cosine of a distance near 0 or π keeps half of its digits, so no formula here inverts one.
Distances and directions come from the chords y − x and y + x, which are exact where they are short.
"""

import math
from copy import copy
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.labels import refuse_labels
from kappastar.linalg.scalars import whole_number
from kappastar.manifolds.base import NOISE, ROUNDING, Manifold, length


class Sphere(Manifold):
    """The space of curvature 1, as the unit vectors of n + 1 entries.

    Errors are below 1e-14, times the length of any vector that is longer than 1. Geodesics meet
    again at distance π, so between points at distance d near that, directions lose a factor
    1/sin d. Between opposite points, `log` and `transport` choose one geodesic of the many.
    """

    curvature = 1.0
    constant_curvature = True
    convexity_radius = math.pi / 2
    # No frame is smooth everywhere. This one is, except opposite to `_pole` times the origin.
    _pole = 1.0

    def __init__(self, n: int) -> None:
        self.dim = whole_number(n, "the dimension")
        self.shape = (self.dim + 1,)

    @property
    def origin(self) -> Array:
        return np.eye(1, self.dim + 1)[0]

    def exp(self, x: Array, v: Array) -> Array:
        distance = length(v)
        if distance == 0:
            return np.array(x, dtype=np.float64)
        if not math.isfinite(distance):
            raise InputError(f"a step must be finite, and this has length {distance}")
        end = math.cos(distance) * x + math.sin(distance) / distance * v
        return end / length(end)

    def log(self, x: Array, y: Array) -> Array:
        distance, direction = self._heading(x, y)
        return distance * direction

    def dist(self, x: Array, y: Array) -> float:
        return 2 * math.atan2(length(y - x), length(y + x))

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        distance, u = self._heading(x, y)
        return v - (u @ v) * (2 * math.sin(distance / 2) ** 2 * u + math.sin(distance) * x)

    def coordinates(self, x: Array, v: Array) -> Array:
        mirror = self._mirror(x)
        return v[1:] - 2 * (mirror @ v) * mirror[1:]

    def tangent(self, x: Array, coordinates: Array) -> Array:
        mirror = self._mirror(x)
        return np.append(0.0, coordinates) - 2 * (mirror[1:] @ coordinates) * mirror

    def framed_at(self, x: Array) -> Self:
        space = copy(self)
        space._pole = math.copysign(1, x[0])
        return space

    def inner(self, x: Array, u: Array, v: Array) -> float:
        return float(u @ v)

    def norm(self, x: Array, v: Array) -> float:
        return length(v)

    def riemannian_gradient(self, x: Array, gradient: Array) -> Array:
        """The Riemannian gradient, from the partial derivatives in all n + 1 coordinates."""
        refuse_labels(gradient, "the gradient")
        return _across(x, _across(x, np.asarray(gradient, dtype=np.float64)))

    def check_point(self, x: ArrayLike, name: str = "the point") -> Array:
        point = super().check_point(x, name)
        size = length(point)
        if abs(size - 1) > ROUNDING:
            raise InputError(
                f"{name} is not on the unit sphere: its norm is {size:.9g}. Divide it by its norm"
            )
        return point / size

    def check_tangent(self, x: Array, v: ArrayLike, name: str = "the vector") -> Array:
        vector = super().check_tangent(x, v, name)
        if abs(x @ vector) > ROUNDING * length(vector) + NOISE:
            raise InputError(
                f"{name} is not tangent to the sphere. "
                "Convert partial derivatives with space.riemannian_gradient(x, gradient)"
            )
        return _across(x, _across(x, vector))

    def _heading(self, x: Array, y: Array) -> tuple[float, Array]:
        """The distance to y, and the unit vector at x that points there."""
        chord = y - x if x @ y > 0 else y + x
        direction = _across(x, _across(x, chord))
        # The shorter chord is within 45° of the tangent, unless it is only the rounding of a norm.
        if (size := length(direction)) <= length(chord) / 8:
            direction, size = self.tangent(x, np.eye(1, self.dim)[0]), 1
        return self.dist(x, y), direction / size

    def _mirror(self, x: Array) -> Array:
        """The unit normal of the reflection that takes the frame at the pole to that at x."""
        height, normal = self._pole * x[0], np.array(x, dtype=np.float64)
        # 1 + height, without the cancellation.
        normal[0] = self._pole * (1 + height if height > 0 else x[1:] @ x[1:] / (1 - height))
        size = length(normal)
        return normal / size if size else np.eye(1, self.dim + 1, 1)[0]


def _across(x: Array, v: Array) -> Array:
    """v less its part along x. Where most of v cancels, a second pass removes what is left."""
    return np.asarray(v - (x @ v) * x)
