"""A metric that follows a stream of matrices."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.families import Family, FamilyMetric
from kappastar.families.base import whole_number
from kappastar.families.specs import stated_size
from kappastar.linalg.arrays import Array
from kappastar.manifolds.base import finite_array, optional_positive
from kappastar.online.domains.ball import Ball
from kappastar.online.domains.base import Domain
from kappastar.online.domains.condition import LIPSCHITZ, ConditionCap
from kappastar.online.domains.intersection import Intersection
from kappastar.online.learners.base import Learner, in_round
from kappastar.online.learners.blocks import LinearOracleLearner
from kappastar.online.learners.descent import ProjectedGradientDescent, SeparationLearner
from kappastar.online.learners.drift import DriftLearner
from kappastar.online.losses import Loss, spread
from kappastar.online.tracking.task import LOSSES, Reading, Task

_LEARNERS: dict[str, Callable[[Domain], Learner]] = {
    "drift": DriftLearner,
    "separation": SeparationLearner,
    "projected": ProjectedGradientDescent,
}
_LINEAR_ORACLE = "linear-oracle"
# The default radius is a few times the distance to the farthest of this many matrices, and at
# least enough to move an eigenvalue by a factor of 100.
_WARM_UP, _ROOM, _LEAST_RADIUS = 10, 3.0, math.log(100)
# A step across a larger ball could leave the range of doubles.
_LARGEST_RADIUS = 200.0
# A linear oracle visits the boundary, where a larger ball has matrices singular to rounding.
_LINEAR_ORACLE_RADIUS = 8.0
# Play touches the boundary when it is within this share of the inner radius from it.
_TOUCHING = 0.05


@dataclass(frozen=True)
class Round:
    """One matrix of the stream, the usual member for it, the point played, and its loss."""

    task: Task
    matrix: Array
    target: Array
    played: Array
    loss: float


@dataclass(frozen=True)
class _State:
    task: Task
    learner: Learner
    radius: float
    first_losses: tuple[Loss, ...] = ()


class Tracker:
    """Plays a metric from a family before each matrix of a stream arrives, in constant memory.

    Play stays in a ball. By default its centre is the usual member (Jacobi, or the nearest) for
    the first matrix, and its radius grows to hold the first ten or, for "drift", all of them.
    Unless `center` is given, the first round comes before there is a ball, and plays the identity.

    Args:
        family: An exp(L) family or its spec.
        loss: "condition" for log κ(G⁻¹H), or "distance" for d(G, H).
        learner: "drift", "separation", "projected" or "linear-oracle".
        center: The centre of the ball, a member of the family.
        radius: The radius of the ball.
        max_condition: A cap on κ(G).
        shift: This multiple of the identity is added to each matrix.
        gram: Each item is a rectangular A, and stands for AᵀA.
        triangle: Each item holds one triangle of its matrix.
        size: The size of the matrices, so that there is a `metric` before the first.
        horizon: The length of the stream, which only "linear-oracle" needs.

    Attributes:
        rounds: How many matrices it has seen.
        total_loss: The sum of its losses on them.
        boundary_rounds: In how many of those rounds play was at the domain's boundary.
    """

    def __init__(
        self,
        family: str | Family = "full",
        *,
        loss: str = "condition",
        learner: str = "drift",
        center: Any = None,
        radius: float | None = None,
        max_condition: float | None = None,
        shift: float = 0.0,
        gram: bool = False,
        triangle: bool = False,
        size: int | None = None,
        horizon: int | None = None,
    ) -> None:
        self._family = family
        self.loss = _choice(loss, [*LOSSES], "loss")
        self.learner = _choice(learner, [*_LEARNERS, _LINEAR_ORACLE], "learner")
        self._reading = Reading(float(finite_array(shift, (), "the shift")), gram, triangle)
        self._radius = optional_positive(radius, "the radius")
        self._cap = optional_positive(max_condition, "the cap")
        self._horizon = horizon
        if self._cap is not None and self._cap <= 1:
            raise InputError(f"a cap on the condition number must be above 1, not {self._cap:g}")
        if self._radius is not None and self._radius > _LARGEST_RADIUS:
            raise InputError(
                f"the radius is a distance between logarithms, and at most {_LARGEST_RADIUS:g}. "
                "Moving k eigenvalues by a factor c takes √k·log c"
            )
        if learner == _LINEAR_ORACLE and (horizon is None or self._cap):
            raise InputError(
                "the linear-oracle learner needs the horizon, and has no oracle for a cap on the "
                "condition number. Use the drift or separation learner"
            )
        self.rounds = self.boundary_rounds = 0
        self.total_loss = 0.0
        if size is None and center is not None:
            size = (np.shape(center) or (1,))[0]
        if size is None:
            size = stated_size(family)
        self._task = None if size is None else Task(family, whole_number(size, "the size"), loss)
        self._state: _State | None = None
        if self._task is not None and center is not None:
            self._state = self._started(self._task, self._task.space.point(center))

    @property
    def metric(self) -> FamilyMetric | None:
        """The metric to use on the next matrix; None while the size is unknown."""
        if self._task is None:
            return None
        space = self._task.space
        return space.metric(self._state.learner.predict() if self._state else space.origin)

    @property
    def domain(self) -> Domain | None:
        """The set that play stays in; None until it has a centre."""
        return self._state.learner.domain if self._state else None

    @property
    def radius(self) -> float | None:
        return self._state.radius if self._state else None

    @property
    def oracle_calls(self) -> int:
        return self._state.learner.oracle_calls if self._state else 0

    def update(self, H: Any) -> float:
        """Learn from the next matrix, and return the loss of the metric that was played on it.

        A bad matrix raises `InputError` and changes nothing, so the stream can go on without it.
        """
        return self._advance(H).loss

    def _advance(self, H: Any) -> Round:
        with in_round(self.rounds + 1):
            matrix = self._reading.dense(H, self._task.space.size if self._task else None)
            task = self._task or Task(self._family, len(matrix), self.loss)
            state = self._state or self._started(task, self._capped(task, task.target(matrix)))
            domain = state.learner.domain
            played = state.learner.predict() if self._state else task.space.origin
            target = task.target(matrix, domain.center)
            loss = task.loss(matrix, target)
            value = loss.value(played)
            touching = self._state and domain.margin(played) < _TOUCHING * domain.inner_radius
            state = self._widened(state, loss, target)
        state.learner.update(loss)
        self._task, self._state = task, state
        self.rounds += 1
        self.total_loss += value
        self.boundary_rounds += bool(touching)
        return Round(task, matrix, target, played, value)

    def _widened(self, state: _State, loss: Loss, target: Array) -> _State:
        """Make room for the target, unless the radius is the user's, or is settled."""
        drifting = self.learner == "drift"
        if self._radius or (self.rounds >= _WARM_UP and not drifting):
            return replace(state, first_losses=())
        task, center = state.task, state.learner.domain.center
        radius = self._default_radius(task, _ROOM * task.space.dist(center, target))
        if radius > state.radius and drifting:
            learner = copy(state.learner)
            learner.domain = self._domain(task, center, radius)
            return _State(task, learner, radius)
        if radius > state.radius:
            # The other learners' guarantees are for one domain, so they replay the first rounds.
            state = self._started(task, center, radius, state.first_losses)
        return state if drifting else replace(state, first_losses=(*state.first_losses, loss))

    def _domain(self, task: Task, center: Array, radius: float) -> Domain:
        ball = Ball(task.space, center, radius)
        if self._cap is None:
            return ball
        return Intersection(ball, ConditionCap(task.space, self._cap, center=center), center=center)

    def _started(
        self, task: Task, center: Array, wanted: float = 0, past: tuple[Loss, ...] = ()
    ) -> _State:
        radius = self._radius or self._default_radius(task, wanted)
        domain = self._domain(task, center, radius)
        if self.learner == _LINEAR_ORACLE and self._horizon is not None:
            lipschitz = LIPSCHITZ if task.ignores_scale else 1
            learner: Learner = LinearOracleLearner(domain, self._horizon, lipschitz)
        else:
            learner = _LEARNERS[self.learner](domain)
        for loss in past:
            learner.update(loss)
        return _State(task, learner, radius, past)

    def _default_radius(self, task: Task, wanted: float) -> float:
        if self.learner == "drift":
            # Its steps do not grow with the ball, so it can afford room for every eigenvalue.
            wanted = max(wanted, _LEAST_RADIUS * math.sqrt(task.space.size))
        most = _LINEAR_ORACLE_RADIUS if self.learner == _LINEAR_ORACLE else _LARGEST_RADIUS
        return min(max(wanted, _LEAST_RADIUS), most)

    def _capped(self, task: Task, x: Array) -> Array:
        """x, moved towards a multiple of the identity until its log κ is half of the cap's."""
        space = task.space
        width = float(spread(space.log_eigenvalues(x, space.matrix(space.origin)))[0])
        if not self._cap or width <= math.log(self._cap) / 2:
            return x
        level = task.rescaled(space.metric(space.origin), like=x)
        return space.geodesic(level, x, math.log(self._cap) / (2 * width))

    def __repr__(self) -> str:
        return f"<Tracker of {self._family} metrics by {self.loss}: {self.rounds} rounds>"


def _choice(given: str, choices: list[str], name: str) -> str:
    if given not in choices:
        raise InputError(f"there is no {name} {given!r}. Choose from: {', '.join(choices)}")
    return given
