"""Hyperbolic space, on the hyperboloid.

At distance r from the origin the coordinates are of size eʳ, and the Minkowski product of two
nearby points cancels e²ʳ of them. No formula here forms that product: distances come from chords of
the Poincaré ball, and tangent vectors are measured after transport to the origin. That loses only
the factor eʳ that storing the point has lost already.
"""

import math

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.labels import refuse_labels
from kappastar.linalg.scalars import whole_number
from kappastar.manifolds.base import NOISE, ROUNDING, Manifold, finite_array, length

# Here neighbouring doubles are 1e-5 apart in hyperbolic distance.
MAX_RADIUS = 25.0
# With room for rounding, so that a point at that very distance passes in every model.
_MAX_HEIGHT = math.cosh(MAX_RADIUS + 1e-3)


class Hyperbolic(Manifold):
    """The space of curvature −1, as {x : x₀² = 1 + x₁² + … + xₙ², x₀ > 0}, time coordinate first.

    Within distance r of the origin, errors are below 1e-14·eʳ, times the length of any vector
    that is longer than 1. Rays spread, so `exp` magnifies the rounding of v by a further e^‖v‖: go
    between far points with `geodesic`, which does that only past its ends. Points beyond distance
    25 are refused, never clamped.
    """

    curvature = -1.0
    constant_curvature = True

    def __init__(self, n: int) -> None:
        self.dim = whole_number(n, "the dimension")
        self.shape = (self.dim + 1,)

    @property
    def origin(self) -> Array:
        return _lift(np.zeros(self.dim))

    def exp(self, x: Array, v: Array) -> Array:
        step = self.coordinates(x, v)
        distance = length(step)
        if distance == 0:
            return np.array(x, dtype=np.float64)
        if not distance <= 2 * MAX_RADIUS:
            raise _too_far(f"the end of a step of length {distance:.3g}")
        return _within_reach(_lift(_ray(x, step / distance, distance)), "the end of the step")

    def geodesic(self, x: Array, y: Array, t: float) -> Array:
        if not 0 <= t <= 1:
            return self.geodesic(y, x, 1 - t) if t > 1 else self.exp(x, t * self.log(x, y))
        distance = self.dist(x, y)
        if distance == 0:
            return np.array(x, dtype=np.float64)
        # Both weights lie in [0, 1], so no error grows, as it would along a ray from x.
        first, second = (math.sinh(s * distance) / math.sinh(distance) for s in (1 - t, t))
        return _lift(first * x[1:] + second * y[1:])

    def log(self, x: Array, y: Array) -> Array:
        chord, half_sinh = _chord(x, y)
        if half_sinh == 0:
            return np.zeros(self.shape)
        # y − cosh(d)·x, transported to the origin; its length is sinh d.
        direction = (1 + y[0]) * chord - 2 * half_sinh**2 / (1 + x[0]) * x[1:]
        distance = 2 * math.asinh(half_sinh)
        return self.tangent(x, direction * (distance / math.sinh(distance)))

    def dist(self, x: Array, y: Array) -> float:
        return 2 * math.asinh(_chord(x, y)[1])

    def transport(self, x: Array, y: Array, v: Array) -> Array:
        # Between the frames at x and y, transport is the gyration of Möbius addition.
        a, b, w = y[1:] / (1 + y[0]), -x[1:] / (1 + x[0]), self.coordinates(x, v)
        chord = a + b
        along_b, along_chord = b @ w, chord @ w
        room = 2 / (1 + x[0])  # 1 − ‖b‖², without the cancellation
        square, overlap = chord @ chord, chord @ b
        denominator = square + room * 2 / (1 + y[0])
        on_chord = along_b * (room + 2 * overlap) - along_chord * (1 - room)
        on_b = -along_b * square - along_chord * room
        return self.tangent(y, w + 2 / denominator * (on_chord * chord + on_b * b))

    def coordinates(self, x: Array, v: Array) -> Array:
        return v[1:] - v[0] / (1 + x[0]) * x[1:]

    def tangent(self, x: Array, coordinates: Array) -> Array:
        v = np.empty(self.shape)
        v[0] = x[1:] @ coordinates
        v[1:] = coordinates + v[0] / (1 + x[0]) * x[1:]
        return v

    def riemannian_gradient(self, x: Array, gradient: Array) -> Array:
        """The Riemannian gradient, from the partial derivatives in all n + 1 coordinates."""
        refuse_labels(gradient, "the gradient")
        along = gradient[0] + gradient[1:] @ x[1:] / (1 + x[0])
        return self.tangent(x, gradient[1:] + along * x[1:])

    def check_point(self, x: ArrayLike, name: str = "the point") -> Array:
        given = super().check_point(x, name)
        point = _lift(given[1:])
        if abs(given[0] - point[0]) > ROUNDING * point[0]:
            raise InputError(
                f"{name} is not on the hyperboloid: its first coordinate is {given[0]:.9g}, "
                f"where the others need {point[0]:.9g}. Put the time coordinate first, or "
                "convert with from_poincare or from_half_space"
            )
        return _within_reach(point, name)

    def check_tangent(self, x: Array, v: ArrayLike, name: str = "the vector") -> Array:
        vector = super().check_tangent(x, v, name)
        time = x[1:] @ vector[1:] / x[0]
        if abs(vector[0] - time) > ROUNDING * length(vector) + NOISE * x[0]:
            raise InputError(
                f"{name} is not tangent to the hyperboloid. "
                "Convert partial derivatives with space.riemannian_gradient(x, gradient)"
            )
        vector[0] = time
        return vector

    def to_poincare(self, x: ArrayLike) -> Array:
        """The same point in the open unit ball."""
        point = self.check_point(x)
        return point[1:] / (1 + point[0])

    def from_poincare(self, point: ArrayLike) -> Array:
        """The point of the hyperboloid for a point of the open unit ball."""
        refuse_labels(point, "the point")
        inside = finite_array(point, (self.dim,), "the point of the Poincaré ball")
        radius = length(inside)
        if radius >= 1:
            raise InputError(f"a point of the Poincaré ball needs norm below 1, not {radius:.9g}")
        return self.check_point(_lift(2 * inside / ((1 - radius) * (1 + radius))))

    def to_half_space(self, x: ArrayLike) -> Array:
        """The same point in the upper half-plane or half-space, height last."""
        point = self.check_point(x)
        across, last = point[1:-1], point[-1]
        # The height is 1/(x₀ − xₙ), which cancels when xₙ > 0.
        height = (point[0] + last) / (1 + across @ across) if last > 0 else 1 / (point[0] - last)
        return np.append(across * height, height)

    def from_half_space(self, point: ArrayLike) -> Array:
        """The point of the hyperboloid for a point of the upper half-space, height last."""
        refuse_labels(point, "the point")
        above = finite_array(point, (self.dim,), "the point of the half-space")
        across, height = above[:-1], above[-1]
        if height <= 0:
            raise InputError(f"a point of the half-space needs a positive height, not {height:g}")
        last = (across @ across + (height - 1) * (height + 1)) / 2
        return self.check_point(_lift(np.append(across, last) / height))


def _lift(spatial: Array) -> Array:
    x = np.empty(len(spatial) + 1)
    x[0] = math.hypot(1, length(spatial))
    x[1:] = spatial
    return x


def _ray(x: Array, direction: Array, distance: float) -> Array:
    """The space part of the point at this distance from x, along a unit vector of coordinates."""
    spread, sinh_radius = math.sinh(distance), length(x[1:])
    if sinh_radius == 0:
        return spread * direction
    outward = x[1:] / sinh_radius
    cosine = float(direction @ outward)
    across = direction - cosine * outward
    if cosine >= 0:
        height = math.cosh(distance) * sinh_radius + spread * x[0] * cosine
    else:
        # Inwards those two terms cancel. Start from the straight way in, and add the turn.
        across -= (across @ outward) * outward
        turn = across @ across / (1 - cosine)  # 1 + cosine
        height = math.sinh(math.asinh(sinh_radius) - distance) + spread * x[0] * turn
    return np.asarray(height * outward + spread * across)


def _chord(x: Array, y: Array) -> tuple[Array, float]:
    """The straight line from x to y in the Poincaré ball, and sinh of half their distance."""
    chord = y[1:] / (1 + y[0]) - x[1:] / (1 + x[0])
    return chord, length(chord) * math.sqrt((1 + x[0]) * (1 + y[0])) / 2


def _within_reach(x: Array, what: str) -> Array:
    if x[0] > _MAX_HEIGHT:
        raise _too_far(what)
    return x


def _too_far(what: str) -> InputError:
    return InputError(
        f"{what} is more than {MAX_RADIUS:g} from the origin, where double precision cannot "
        "tell points apart. Move the data nearer to the origin"
    )
