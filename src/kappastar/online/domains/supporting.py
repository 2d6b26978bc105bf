"""Half-spaces that hold a convex set, found by asking only whether points are in it.

At constant curvature c, the chart that puts exp(b, a·u) at u·sn(a)/cs(a) has straight geodesics:
it is Klein's model, or the gnomonic projection. Seen from a point b of its boundary, the set lies
under the graph of a concave function. As in Lee, Sidford and Vempala, finite differences give its
slope. Here they are taken on both sides, so that they enclose it, and a kink only costs a retry.

A half-space is a vector (N, M) with ‖N‖² + cM² = 1, in the frame at the centre p. The point
exp(p, a·u) is outside it by the distance h with sn(h) = sn(a)·⟨N, u⟩ − cs(a)·M.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.manifolds import Manifold
from kappastar.manifolds.base import length
from kappastar.online.curvature import arctangent, cosine, sine, tangent

# Making a point costs a few roundings, and so does judging it.
_ROUNDINGS = 16 * UNIT_ROUNDOFF
# Over this share of the inner radius, a smooth boundary's fourth differences are below rounding,
# and single precision shows its steps.
_SPACING, _RAYS = 1e-4, 6


def bisect(
    inside: Callable[[float], bool], low: float, high: float, width: Callable[[float, float], float]
) -> tuple[float, float]:
    """Narrow a bracket, inside at its low end, until `width` is at most 1 or it cannot shrink."""
    while width(low, high) > 1 and low < (middle := (low + high) / 2) < high:
        low, high = (middle, high) if inside(middle) else (low, middle)
    return low, high


def slid(curvature: float, plane: Array, axis: Array, distance: float) -> Array:
    """The same half-space, in the frame carried this far along a unit axis."""
    sn, cs = sine(curvature, distance), cosine(curvature, distance)
    normal, offset = plane[:-1], plane[-1]
    along = normal @ axis
    turned = normal - along * axis + (along * cs + curvature * offset * sn) * axis
    return np.append(turned, offset * cs - along * sn)


def rounding(space: Manifold, center: Array, R: float) -> float:
    """How far rounding can move a point within R of the centre."""
    if space.curvature:
        return _ROUNDINGS * length(center) * max(cosine(space.curvature, R), 1)
    return _ROUNDINGS * (space.norm(center, center) + R)


@dataclass(frozen=True)
class Survey:
    """The set where `holds` is true, between the balls of radii r and R about `center`.

    Directions are unit vectors of coordinates at the centre. `holds` may err within `noise` of the
    boundary. A `stretch` lengthens the step of the differences, for a flatter boundary.
    """

    space: Manifold
    holds: Callable[[Array], bool]
    center: Array
    r: float
    R: float
    noise: float
    stretch: float = 1.0

    @cached_property
    def step(self) -> float:
        """That of the differences. It balances noise against bending like the inner ball's."""
        return self.stretch * 2 * math.sqrt(self.noise * tangent(self.space.curvature, self.r))

    @cached_property
    def finest(self) -> float:
        """The narrowest enclosure of a slope that leaves room for both."""
        return 16 * self.noise / self.step

    def point(self, u: Array, distance: float) -> Array:
        return self.space.exp(self.center, self.space.tangent(self.center, distance * u))

    def exit(self, u: Array, beyond: float, tol: float, share: float = 0) -> tuple[float, float]:
        """Where the ray leaves the set: to within `tol`, or a share of the way left to `beyond`."""
        v = self.space.tangent(self.center, u)
        return bisect(
            lambda t: self.holds(self.space.exp(self.center, t * v)),
            0,
            beyond,
            lambda low, high: (high - low) / max(tol, share * (beyond - high)),
        )

    def tilted(self, u: Array, distance: float, sideways: Array) -> Array:
        """The direction whose ray is displaced by about `sideways` at this distance."""
        v = u + (sideways - (sideways @ u) * u) / sine(self.space.curvature, distance)
        return v / length(v)

    def roughness(self, u: Array, sideways: Array) -> float:
        """An estimate of the noise in `holds`, from the exits of a few neighbouring rays."""
        beyond, spacing = self.R + self.step, _SPACING * tangent(self.space.curvature, self.r)
        exits = [self.exit(u, beyond, self.noise / 2)[1]]
        for i in range(1, _RAYS):
            ray = self.tilted(u, exits[0], i * spacing * sideways)
            exits.append(self.exit(ray, beyond, self.noise / 2)[1])
        # A fourth difference is √70 times the noise's deviation, so this is some three of those.
        return float(abs(np.diff(exits, 4)).max()) / 3

    def looseness(self, distance: float, width: float) -> float:
        """How far a plane can be off across the set, if each slope is enclosed to this width."""
        sn, cs = partial(sine, self.space.curvature), partial(cosine, self.space.curvature)
        # The outer ball's radius across the ray, in the chart at this distance along it.
        extent = sn(self.R) / math.sqrt(cs(self.R + distance) * cs(self.R - distance))
        tilt = extent * math.sqrt(self.space.dim - 1) * width / 2
        return tilt + _ROUNDINGS * sn(self.R) * cs(self.R)

    def half_spaces(
        self, u: Array, beyond: float, wanted: float, leeway: float
    ) -> tuple[Array, Array] | None:
        """One that holds the set, and the estimate of the tangent one that it is moved out from.

        They are for the place where the ray leaves the set. Slopes are enclosed to the `wanted`
        width, or `leeway` times the finest. None if the boundary bends by more within a step.
        """
        space, curvature, floor = self.space, self.space.curvature, leeway * self.finest
        width = max(wanted, floor)
        distance = self.exit(u, beyond, self.step * width / 8)[1]
        base, axes = self.point(u, distance), np.linalg.qr(u[:, None], mode="complete")[0].T[1:]
        up, *sideways = (
            space.transport(self.center, base, space.tangent(self.center, v)) for v in (u, *axes)
        )
        lines = [partial(self._holds_on_line, base, up, across) for across in sideways]
        slopes = np.array([_steepest(partial(line, self.step), width / 4) for line in lines])
        if not np.isfinite(slopes).all():
            return None
        # Along a ray that grazes the boundary, its noise and its bending are both magnified.
        width = max(wanted, floor * math.hypot(1, *slopes))
        # The base is outside, so a tangent's slope lies between those to two points inside.
        if not all(line(-self.step, s + width) for line, s in zip(lines, slopes, strict=True)):
            return None
        normal = u - (slopes + width / 2) @ axes
        noise = self.noise * length(normal)
        height = noise + self.looseness(distance, width + 4 * noise / self.step)
        if (square := normal @ normal + curvature * height**2) <= 0:
            return None
        safe = np.append(normal, height) / math.sqrt(square)
        tight = np.append(normal / length(normal), 0)
        return slid(curvature, safe, u, -distance), slid(curvature, tight, u, -distance)

    def _holds_on_line(
        self, base: Array, up: Array, across: Array, step: float, slope: float
    ) -> bool:
        """Whether the set holds step·(across + slope·up), in the chart at the base."""
        curvature, size = self.space.curvature, abs(step) * math.hypot(1, slope)
        if -curvature * size**2 >= 1:
            return False
        stretch = step * arctangent(curvature, size) / size
        return self.holds(self.space.exp(base, stretch * (across + slope * up)))


def _steepest(below: Callable[[float], bool], tol: float) -> float:
    """A slope within `tol` below the boundary's, or −∞. Bisecting the angle needs no bracket."""
    low, _ = bisect(
        lambda angle: below(math.tan(angle)),
        -math.pi / 2,
        math.pi / 2,
        lambda low, high: (math.tan(high) - math.tan(low)) / tol,
    )
    return math.tan(low) if low > -math.pi / 2 else -math.inf
