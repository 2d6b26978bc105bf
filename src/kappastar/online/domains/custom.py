"""Domains that the user defines, by constraints or by oracles."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import upper_bound
from kappastar.manifolds import Manifold
from kappastar.manifolds.base import finite_array
from kappastar.online.domains.base import (
    Cut,
    Domain,
    no_separation_oracle,
    require_interior,
    require_small,
    require_space,
)
from kappastar.online.losses import Loss, checked_gradient, checked_value

# The inner radius is the user's promise. These few probes catch the careless ones.
_PROBES = 16
_JUST_INSIDE = 1 - 1e-6


class DeclaredDomain(Domain):
    """A domain whose centre and radii are the user's word."""

    def __init__(
        self, space: Manifold, center: ArrayLike, inner_radius: float, outer_radius: float
    ) -> None:
        self.space = require_space(space)
        self.center = space.check_point(center, "the centre")
        self.inner_radius = require_interior(
            float(finite_array(inner_radius, (), "inner_radius")), "Give a positive inner_radius"
        )
        if upper_bound(outer_radius, "outer_radius") < inner_radius:
            raise InputError(f"outer_radius must be at least inner_radius, not {outer_radius}")
        require_small(space, self.inner_radius, "inner_radius", "Give a smaller one")
        self.outer_radius = require_small(
            space, float(outer_radius), "outer_radius", "Describe a smaller set"
        )

    def _check_inner_ball(self) -> None:
        if not self._holds(self.center):
            raise InputError("the centre is outside the domain; give a point strictly inside it")
        rng = np.random.default_rng(0)
        for _ in range(_PROBES):
            step = _JUST_INSIDE * self.inner_radius * self.space.random_direction(self.center, rng)
            if not self._holds(self.space.exp(self.center, step)):
                raise self._inner_ball_error()

    def _inner_ball_error(self) -> InputError:
        return InputError(
            f"a point within {self.inner_radius:g} of the centre is outside the domain; "
            "give a smaller inner_radius"
        )

    def _holds(self, x: Array) -> bool:
        return self.separate(x) is None

    def _nonzero(self, normal: Array, name: str) -> Array:
        if not normal.any():
            raise InputError(f"{name} is zero at a point outside the domain, so it cuts nothing")
        return normal


class ConstrainedDomain(DeclaredDomain):
    """The points where each constraint, a geodesically convex `Loss`, is at most zero.

    The set must hold the ball of `inner_radius` about `center`, and lie within `outer_radius`.
    """

    def __init__(
        self,
        space: Manifold,
        constraints: Iterable[Loss],
        *,
        center: ArrayLike,
        inner_radius: float,
        outer_radius: float = math.inf,
    ) -> None:
        super().__init__(space, center, inner_radius, outer_radius)
        self.constraints = (constraints,) if isinstance(constraints, Loss) else tuple(constraints)
        self._slacks = [-value for value in self._values(self.center)]
        if min(self._slacks, default=0) <= 0:
            raise InputError(
                "the domain has no interior at its centre. "
                "Give one or more constraints, and a centre where all are negative"
            )
        self._check_inner_ball()

    def separate(self, x: Array) -> Cut | None:
        values = self._values(x)
        worst = int(np.argmax(np.divide(values, self._slacks)))
        if values[worst] <= 0:
            return None
        name = f"the gradient of constraint {worst}"
        normal = checked_gradient(self.space, self.constraints[worst], x, name)
        return Cut(self._nonzero(normal, name), values[worst], self._slacks[worst])

    def contains(self, x: ArrayLike, *, tol: float = 1e-9) -> bool:
        return max(self._values(self.space.check_point(x))) <= tol

    def _values(self, x: Array) -> list[float]:
        return [checked_value(h, x, f"constraint {i}") for i, h in enumerate(self.constraints)]


class OracleDomain(DeclaredDomain):
    """A set known only through the user's oracles.

    Args:
        separate: Given y, returns None if y is inside, and otherwise a tangent vector g at y with
            ⟨g, log(y, x)⟩ < 0 for every x inside.
        linear_oracle: Given x and g, returns the point z inside that minimises ⟨g, log(x, z)⟩.
        exact: Whether that minimum is the global one.
    """

    def __init__(
        self,
        space: Manifold,
        *,
        center: ArrayLike,
        inner_radius: float,
        outer_radius: float = math.inf,
        separate: Callable[[Array], Array | None] | None = None,
        linear_oracle: Callable[[Array, Array], Array] | None = None,
        exact: bool = True,
    ) -> None:
        super().__init__(space, center, inner_radius, outer_radius)
        self._separate, self._linear_oracle = separate, linear_oracle
        if separate is None and linear_oracle is None:
            raise InputError("an OracleDomain needs separate=, linear_oracle=, or both")
        if linear_oracle is not None:
            self.linear_oracle_kind = "exact" if exact else "approximate"
        self.separable = separate is not None
        if self.separable:
            self._check_inner_ball()

    def separate(self, x: Array) -> Cut | None:
        if self._separate is None:
            raise no_separation_oracle()
        answer = self._separate(x.copy())
        if answer is None:
            return None
        name = "the separation oracle's answer (None, or a tangent vector)"
        return Cut(self._nonzero(self.space.check_tangent(x, answer, name), name))

    def linear_oracle(self, x: Array, g: Array) -> Array:
        if self._linear_oracle is None:
            return super().linear_oracle(x, g)
        answer = self._linear_oracle(x.copy(), g.copy())
        point = self.space.check_point(answer, "the linear oracle's answer")
        if self.space.dist(self.center, point) * _JUST_INSIDE > self.outer_radius:
            raise InputError("the linear oracle's answer lies beyond outer_radius; enlarge that")
        return point
