"""Geodesic balls."""

import math
from functools import partial
from typing import Any

import numpy as np
import scipy  # loads scipy.optimize on first use; it is slow to import
from numpy.typing import ArrayLike

from kappastar.linalg.arrays import Array
from kappastar.manifolds import Euclidean, Manifold
from kappastar.manifolds.base import DIFFERENCE_STEP, finite_array, length
from kappastar.online.domains.base import (
    THINNEST,
    Cut,
    WalledDomain,
    require_interior,
    require_small,
    require_space,
)
from kappastar.online.offline import local_minimum

# The planar objective has at most two peaks, and this many angles tell them apart.
_SCAN = 65


class Ball(WalledDomain):
    """The points within `radius` of `center`.

    The linear oracle is exact in constant curvature. Elsewhere it is a local search.
    """

    projects_exactly = True

    def __init__(self, space: Manifold, center: ArrayLike, radius: float) -> None:
        self.space = require_space(space)
        self.center = space.check_point(center, "the centre")
        self.radius = require_interior(
            float(finite_array(radius, (), "the radius")), f"Give a radius above {THINNEST:g}"
        )
        require_small(space, self.radius, "the radius", "Give a smaller one")
        self.inner_radius = self.outer_radius = self.radius
        self.linear_oracle_kind = "exact" if space.constant_curvature else "approximate"

    def separate(self, x: Array) -> Cut | None:
        return super().separate(x) if self.space.dist(self.center, x) > self.radius else None

    def margin(self, x: Array) -> float:
        return self.radius - self.space.dist(self.center, x)

    def project(self, x: Array) -> Array:
        return self.clip(x)

    def linear_oracle(self, x: Array, g: Array) -> Array:
        size = self.space.norm(x, g)
        if size == 0:
            return x
        downhill = g / -size
        if self.space.curvature and self.space.constant_curvature:
            return self._planar_optimum(x, downhill)
        space, center = self.space, self.center
        guess = self.radius * space.coordinates(center, space.transport(x, center, downhill))
        if space.curvature < 0:
            pairing = partial(self._pairing, x, -downhill)
            guess, _ = local_minimum(Euclidean(space.dim), pairing, guess, self.radius, self._short)
        return self.clip(space.exp(center, space.tangent(center, guess)))

    def _short(self, w: Array) -> Array:
        return w * (self.radius / max(length(w), self.radius))

    def _pairing(self, x: Array, g: Array, w: Array) -> tuple[float, Array]:
        """⟨g, log(x, z)⟩ and its gradient in z's normal coordinates w, where it is nearly linear.

        In a symmetric space the derivative of exp is self-adjoint up to parallel transport.
        """
        space, center = self.space, self.center
        v = space.tangent(center, w)
        z = space.exp(center, v)
        slope = space.transport(z, center, space.pairing_gradient(x, g, z))
        step = DIFFERENCE_STEP / space.norm(center, slope)
        ahead, behind = (space.log(z, space.exp(center, v + h * slope)) for h in (step, -step))
        gradient = space.transport(z, center, ahead - behind) / (2 * step)
        return space.inner(x, g, space.log(x, z)), space.coordinates(center, gradient)

    def _planar_optimum(self, x: Array, downhill: Array) -> Array:
        """By symmetry the optimum lies in the plane of the centre and the downhill direction."""
        space, k = self.space, math.sqrt(abs(self.space.curvature))
        inward = space.log(x, self.center)
        offset = space.norm(x, inward)
        inward = inward / offset if offset else downhill
        along = space.inner(x, downhill, inward)
        sideways = downhill - along * inward
        across = space.norm(x, sideways)
        exit_length = _spherical_exit if space.curvature > 0 else _hyperbolic_exit
        reach = partial(exit_length, k * self.radius, k * min(offset, self.radius))
        angle = _best_angle(reach, math.atan2(across, along))
        direction = math.cos(angle) * inward + math.sin(angle) / (across or 1) * sideways
        return self.clip(space.exp(x, reach(angle) / k * direction))


def _hyperbolic_exit(radius: float, offset: float, angle: Any) -> Any:
    """How far a ray runs in a ball of curvature −1, at `angle` from the way to the centre."""
    sinh = math.sinh(offset)
    root = np.sqrt(
        math.sinh(radius - offset) * math.sinh(radius + offset) + (sinh * np.cos(angle)) ** 2
    )
    return np.log(
        (math.cosh(radius) + root) / (math.exp(-offset) + 2 * sinh * np.sin(angle / 2) ** 2)
    )


def _spherical_exit(radius: float, offset: float, angle: Any) -> Any:
    """The same in curvature 1: to the point of the ray nearest the centre, and half a chord on."""
    inward = math.sin(offset) * np.cos(angle)
    root = np.sqrt(math.sin(radius - offset) * math.sin(radius + offset) + inward**2)
    return np.arctan2(inward, math.cos(offset)) + np.arctan2(root, math.cos(radius))


def _best_angle(reach: Any, downhill: float) -> float:
    """The angle of the ray that gets furthest downhill. A peak near 0 can be very narrow."""

    def height(angle: Any) -> Any:
        return -reach(angle) * np.cos(downhill - angle)

    angles = np.linspace(max(0, downhill - math.pi / 2), downhill, _SCAN)
    heights = np.concatenate([[np.inf], height(angles), [np.inf]])
    dips = np.flatnonzero((heights[1:-1] < heights[:-2]) & (heights[1:-1] <= heights[2:]))
    candidates = list(angles[dips])
    for i in map(int, dips):
        bounds = angles[max(i - 1, 0)], angles[min(i + 1, _SCAN - 1)]
        candidates.append(
            scipy.optimize.minimize_scalar(height, bounds=bounds, options={"xatol": 1e-13}).x
        )
    return float(min(candidates, key=height))
