"""Losses: the type that learners take, and the usual ones ready made."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.manifolds import SPD, Manifold, MatrixManifold
from kappastar.manifolds.base import NOISE, finite_array
from kappastar.manifolds.matrices import LARGEST_BATCHED, Spectral


@dataclass(frozen=True, eq=False)
class Loss:
    """A geodesically convex function of a point.

    Attributes:
        value: Returns the loss at a point.
        gradient: Returns the Riemannian gradient there, or a subgradient.
        target: Optionally, a point where the loss is low. `DriftLearner` averages these.
        floor: Optionally, a value that the loss is never below. `DriftLearner` never steps past it.
    """

    value: Callable[[Array], float]
    gradient: Callable[[Array], Array]
    target: Array | None = field(default=None, kw_only=True)
    floor: float = field(default=-math.inf, kw_only=True)
    # A tracker's ordinary moving averages, this round included, for `DriftLearner` to weigh.
    _advice: Array | None = field(default=None, kw_only=True, repr=False)
    # On a sphere, a point within π/2 of which the loss is convex, and beyond which it is not.
    _anchor: Array | None = field(default=None, kw_only=True, repr=False)

    def __post_init__(self) -> None:
        if not (callable(self.value) and callable(self.gradient)):
            raise InputError("a Loss takes two functions of a point: its value and its gradient")

    def _values(self, xs: Array) -> Array:
        """The checked values at a batch of points."""
        return np.array([checked_value(self, x) for x in xs])

    def _slopes(self, space: Manifold, xs: Array) -> tuple[Array, ...]:
        """The checked values, gradients and gradient norms at a batch of points."""
        gradients = np.array([checked_gradient(space, self, x) for x in xs])
        return self._values(xs), gradients, np.array(list(map(space.norm, xs, gradients)))


@dataclass(frozen=True, eq=False)
class _BatchedLoss(Loss):
    """A spectral loss that takes a batch at once, and decomposes once for value and gradient."""

    space: MatrixManifold
    H: Array
    function: Spectral

    def _values(self, xs: Array) -> Array:
        return np.asarray(self.function(self.space.log_eigenvalues_each(xs, self.H))[0])

    def _slopes(self, space: Manifold, xs: Array) -> tuple[Array, ...]:
        return self.space.spectral_slopes(xs, self.H, self.function)


def checked_value(loss: Loss, x: Array, name: str = "the loss") -> float:
    if not isinstance(loss, Loss):
        raise InputError(f"{name} must be a Loss(value, gradient), not {type(loss).__name__}")
    value = loss.value(x.copy())
    if isinstance(value, float) and value - value == 0:
        return float(value)
    return float(finite_array(value, (), name))


def checked_gradient(space: Manifold, loss: Loss, x: Array, name: str = "the gradient") -> Array:
    return space.check_tangent(x, loss.gradient(x.copy()), name)


def distance_loss(space: Manifold, anchor: ArrayLike) -> Loss:
    """d(x, anchor). Its gradient has norm at most 1."""
    return _anchored(space, anchor, _distance_to, away_from)


def squared_distance_loss(space: Manifold, anchor: ArrayLike) -> Loss:
    """½d², for d = d(x, anchor). Its gradient has norm d.

    It is 1-strongly convex, but on a sphere only by d·cot d.
    """
    return _anchored(space, anchor, _half_squared_distance, _back)


def _anchored(space: Manifold, anchor: ArrayLike, *functions: Callable[..., Any]) -> Loss:
    point = space.check_point(anchor, "the anchor")
    value, gradient = (partial(function, space, point) for function in functions)
    local = math.isfinite(space.convexity_radius)
    return Loss(value, gradient, target=point, floor=0, _anchor=point if local else None)


def condition_loss(space: MatrixManifold, H: ArrayLike) -> Loss:
    """log κ(G⁻¹H), where G is the point's matrix. Its subgradient has norm at most √2."""
    return spectral_loss(space, checked_matrix(space, H), spread)


def matrix_space(space: Manifold) -> MatrixManifold:
    if not isinstance(space, MatrixManifold):
        raise InputError(f"condition numbers need SPD or a FamilyManifold, not {space!r}")
    return space


def checked_matrix(space: Manifold, H: ArrayLike) -> Array:
    dense = SPD(matrix_space(space).size)
    return dense.check_point(H.toarray() if hasattr(H, "toarray") else H, "H")


def spectral_loss(
    space: MatrixManifold, H: Array, function: Spectral, target: Array | None = None
) -> Loss:
    """A non-negative function of the log-eigenvalues of G⁻¹H."""
    arguments = (space, H, function)
    value, gradient = partial(_spectral_value, *arguments), partial(_spectral_gradient, *arguments)
    if space.size > LARGEST_BATCHED:
        return Loss(value, gradient, target=target, floor=0)
    return _BatchedLoss(value, gradient, *arguments, target=target, floor=0)


def spread(logs: Array) -> tuple[Any, Array]:
    """log κ."""
    slopes = np.zeros_like(logs)
    slopes[..., -1] += 1
    slopes[..., 0] -= 1
    return logs[..., -1] - logs[..., 0], slopes


def magnitude(logs: Array) -> tuple[Any, Array]:
    """d(G, H)."""
    distance = np.sqrt(np.vecdot(logs, logs))
    return distance, logs / np.maximum(distance, NOISE)[..., None]


def away_from(space: Manifold, anchor: Array, x: Array) -> Array:
    """A subgradient of the distance to the anchor: zero at the anchor itself."""
    towards = space.log(x, anchor)
    distance = space.norm(x, towards)
    return towards / -distance if distance else towards


def _on(space: Manifold, x: Array) -> Array:
    """x, unless its shape shows that the loss was made for another space."""
    if np.shape(x) != space.shape:
        raise InputError(
            f"the loss is on {space!r}, but the point has shape {np.shape(x)}. "
            "Make the loss with the domain's space"
        )
    return x


def _distance_to(space: Manifold, anchor: Array, x: Array) -> float:
    return space.dist(_on(space, x), anchor)


def _half_squared_distance(space: Manifold, anchor: Array, x: Array) -> float:
    return _distance_to(space, anchor, x) ** 2 / 2


def _back(space: Manifold, anchor: Array, x: Array) -> Array:
    return -space.log(x, anchor)


def _spectral_value(space: MatrixManifold, H: Array, function: Spectral, x: Array) -> float:
    return float(function(space.log_eigenvalues(_on(space, x), H))[0])


def _spectral_gradient(space: MatrixManifold, H: Array, function: Spectral, x: Array) -> Array:
    logs, vectors = space.log_eigenpairs(x, H)
    return space.spectral_gradient(x, vectors, function(logs)[1])
