"""A metric that follows a stream of matrices or observations."""

import math
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.families import Family, FamilyMetric
from kappastar.families.reading import stated_size
from kappastar.linalg.arrays import Array
from kappastar.linalg.labels import Labels
from kappastar.linalg.scalars import whole_number
from kappastar.linalg.validation import shape_of
from kappastar.manifolds.base import finite_array
from kappastar.online.domains.ball import Ball
from kappastar.online.domains.base import Domain
from kappastar.online.domains.condition import ConditionCap, own_extremes
from kappastar.online.domains.intersection import Intersection
from kappastar.online.learners.base import Learner, in_round, optional_positive
from kappastar.online.learners.blocks import LinearOracleLearner
from kappastar.online.learners.descent import ProjectedGradientDescent, SeparationLearner
from kappastar.online.losses import Loss, spread
from kappastar.online.tracking.alignment import square_with_labels
from kappastar.online.tracking.goal import LARGEST_RADIUS, Averages, Goal, Sample
from kappastar.online.tracking.likelihood import LikelihoodGoal
from kappastar.online.tracking.matrices import MATRIX_LOSSES, MatrixGoal
from kappastar.online.tracking.reading import StreamReader

_LEARNERS: dict[str, Callable[[Domain], Learner]] = {
    "separation": SeparationLearner,
    "projected": ProjectedGradientDescent,
}
_DRIFT, _LINEAR_ORACLE, _LIKELIHOOD = "drift", "linear-oracle", "likelihood"
# The default radius is a few times the distance to the farthest of this many matrices, and at
# least enough to move an eigenvalue by a factor of 100.
_WARM_UP, _ROOM, _LEAST_RADIUS = 10, 3.0, math.log(100)
# A linear oracle visits the boundary, where a larger ball has matrices singular to rounding.
_LINEAR_ORACLE_RADIUS = 8.0
# Play touches the boundary when it is within this share of the inner radius from it.
_TOUCHING = 0.05


@dataclass(frozen=True)
class Round:
    """One item of the stream as a loss, what it taught, the point played, and the loss there."""

    goal: Goal
    loss: Loss
    sample: Sample | None
    played: Array
    value: float


@dataclass(frozen=True)
class _State:
    goal: Goal
    learner: Learner
    radius: float
    advisers: Averages | None
    first_losses: tuple[Loss, ...] = ()


class Tracker:
    """Plays a metric from a family before each item of a stream arrives, in constant memory.

    Play stays in a ball. By default its centre is the usual member (Jacobi, or the nearest) for
    the first matrix, and its radius grows to hold the first ten or, for "drift", all of them.
    Unless `center` is given, the first round comes before there is a ball, and plays the identity.
    Items with labels, as pandas and xarray give them, are put in the order of `labels`.

    Args:
        family: An exp(L) family or its spec.
        loss: "condition" for log κ(G⁻¹H), or "distance" for d(G, H). With "likelihood" an item is
            an observation x of mean zero, and the loss ½(xᵀG⁻¹x + log det G); or a batch with one
            to a row, and their mean loss.
        learner: "drift", "separation", "projected" or "linear-oracle".
        center: The centre of the ball, a member of the family.
        radius: The radius of the ball.
        max_condition: A cap on κ(G).
        shift: This multiple of the identity is added to each matrix.
        gram: Each item is a rectangular A, and stands for AᵀA.
        triangle: Each item holds one triangle of its matrix.
        covariances: For the likelihood, each item is the mean of xxᵀ over a batch. `gram` and
            `triangle` imply it.
        size: The size of the matrices, so that there is a `metric` before the first.
        horizon: The length of the stream, which only "linear-oracle" needs.

    Attributes:
        rounds: How many items it has seen.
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
        covariances: bool = False,
    ) -> None:
        self._family = family
        self.loss = _choice(loss, [*MATRIX_LOSSES, _LIKELIHOOD], "loss")
        self.learner = _choice(learner, [_DRIFT, *_LEARNERS, _LINEAR_ORACLE], "learner")
        center, labels = square_with_labels(center)
        shift = float(finite_array(shift, (), "the shift"))
        self._reader = StreamReader(loss == _LIKELIHOOD, covariances, gram, triangle, shift, labels)
        if shift and self._reader.takes_observations:
            raise InputError(
                "a shift is added to matrices, and observations need none. To keep the metric well "
                "conditioned, cap it with max_condition (--max-condition)"
            )
        self._radius = optional_positive(radius, "the radius")
        self._cap = optional_positive(max_condition, "the cap")
        self._horizon = horizon
        if self._cap is not None and self._cap <= 1:
            raise InputError(f"a cap on the condition number must be above 1, not {self._cap:g}")
        if self._radius is not None and self._radius > LARGEST_RADIUS:
            raise InputError(
                f"the radius is a distance between logarithms, and at most {LARGEST_RADIUS:g}. "
                "Moving k eigenvalues by a factor c takes √k·log c"
            )
        if learner == _LINEAR_ORACLE:
            _check_linear_oracle(loss, self._cap, horizon)
        self.rounds = self.boundary_rounds = 0
        self.total_loss = 0.0
        if labels:
            center = np.asarray(center)
        if size is None and center is not None:
            size = (shape_of(center, "the centre") or (1,))[0]
        if size is None:
            size = stated_size(family)
        self._goal = None if size is None else self._goal_for(whole_number(size, "the size"))
        self._state: _State | None = None
        if self._goal is not None and center is not None:
            self._state = self._started(self._goal, self._goal.space.point(center))

    @property
    def metric(self) -> FamilyMetric | None:
        """The metric to use on the next matrix; None while the size is unknown."""
        return self._goal.space.metric(self._next_point(self._goal)) if self._goal else None

    @property
    def labels(self) -> Labels | None:
        """Those of the metric's rows: from `center`, or the first item that had any."""
        return self._reader.labels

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
        """Learn from the next item, and return the loss of the metric that was played on it.

        A bad item raises `InputError` and changes nothing, so the stream can go on without it. An
        observation or batch that is all zero is taken for a dropout: it has a loss, but teaches
        nothing.
        """
        return self._advance(H).value

    def regret_bound(self, lipschitz: float | None = None) -> float:
        """What the regret after round 1 cannot exceed, against any point that every ball has held.

        `lipschitz` bounds the gradients in the domain. The likelihood has no such bound of its
        own, so without one its result is infinite. Dropouts are left out.
        """
        if self._state is None:
            return 0.0
        bound = optional_positive(lipschitz, "lipschitz") or self._state.goal.lipschitz
        return bound if math.isinf(bound) else self._state.learner.regret_bound(bound)

    def _next_point(self, goal: Goal) -> Array:
        return self._state.learner.predict() if self._state else goal.space.origin

    def _goal_for(self, size: int) -> Goal:
        if self.loss == _LIKELIHOOD:
            return LikelihoodGoal(self._family, size)
        return MatrixGoal(self._family, size, self.loss)

    def _advance(self, item: Any) -> Round:
        with in_round(self.rounds + 1):
            size = self._goal.space.size if self._goal else None
            data, reader = self._reader.read(item, size, has_order=bool(self.rounds or self._state))
            goal, state = self._goal or self._goal_for(len(data)), self._state
            played = self._next_point(goal)
            domain = self.domain
            touching = domain and domain.margin(played) < _TOUCHING * domain.inner_radius
            if state is None and (first := goal.sample(data)):
                state = self._started(goal, self._capped(goal, first.target))
            sample = goal.sample(data, state.learner.domain.center) if state else None
            loss = goal.loss(data, sample.target if sample else None)
            value = loss.value(played)
            if state and sample:
                # One observation says little of the shape, so play shows how far that reaches.
                grows = touching and (self.loss, self.learner) == (_LIKELIHOOD, _DRIFT)
                points = [sample.target, played] if grows else [sample.target]
                state = self._widened(state, loss, points)
                if state.advisers:
                    advisers = state.advisers.after(sample, played)
                    state = replace(state, advisers=advisers)
                    loss = replace(loss, _advice=advisers.points)
        if state and sample:
            state.learner.update(loss)
        self._goal, self._state, self._reader = goal, state, reader
        self.rounds += 1
        self.total_loss += value
        self.boundary_rounds += bool(touching)
        return Round(goal, loss, sample, played, value)

    def _widened(self, state: _State, loss: Loss, points: list[Array]) -> _State:
        """Make room for the points, unless the radius is the user's, or is settled."""
        drifting = self.learner == _DRIFT
        if self._radius or (state.learner.rounds >= _WARM_UP and not drifting):
            return replace(state, first_losses=())
        goal, center = state.goal, state.learner.domain.center
        farthest = max(goal.space.dist(center, point) for point in points)
        radius = self._default_radius(goal, _ROOM * farthest)
        if radius > state.radius and drifting:
            learner = copy(state.learner)
            learner.domain = self._domain(goal, center, radius)
            return replace(state, learner=learner, radius=radius)
        if radius > state.radius:
            # The other learners' guarantees are for one domain, so they replay the first rounds.
            state = self._started(goal, center, radius, state.first_losses)
        return state if drifting else replace(state, first_losses=(*state.first_losses, loss))

    def _domain(self, goal: Goal, center: Array, radius: float) -> Domain:
        ball = Ball(goal.space, center, radius)
        if self._cap is None:
            return ball
        return Intersection(ball, ConditionCap(goal.space, self._cap, center=center), center=center)

    def _started(
        self, goal: Goal, center: Array, wanted: float = 0, past: tuple[Loss, ...] = ()
    ) -> _State:
        radius = self._radius or self._default_radius(goal, wanted)
        domain = self._domain(goal, center, radius)
        if self.learner == _DRIFT:
            return _State(goal, goal.drift_learner(domain), radius, goal.advisers(self._cap))
        if self.learner == _LINEAR_ORACLE and self._horizon is not None:
            learner: Learner = LinearOracleLearner(domain, self._horizon, goal.lipschitz)
        else:
            learner = _LEARNERS[self.learner](domain)
        for loss in past:
            learner.update(loss)
        return _State(goal, learner, radius, None, past)

    def _default_radius(self, goal: Goal, wanted: float) -> float:
        if self.learner == _DRIFT:
            # Its steps do not grow with the ball, so it can afford room for every eigenvalue.
            least = _LEAST_RADIUS * math.sqrt(goal.space.size)
            return min(max(wanted, least), goal.largest_radius)
        most = _LINEAR_ORACLE_RADIUS if self.learner == _LINEAR_ORACLE else LARGEST_RADIUS
        return min(max(wanted, _LEAST_RADIUS), most)

    def _capped(self, goal: Goal, x: Array) -> Array:
        """x, moved towards a multiple of the identity until its log κ is half of the cap's."""
        if not self._cap:
            return x
        width = float(spread(own_extremes(goal.space.metric(x))[0])[0])
        if width <= math.log(self._cap) / 2:
            return x
        return goal.space.geodesic(goal.level(x), x, math.log(self._cap) / (2 * width))

    def __repr__(self) -> str:
        return f"<Tracker of {self._family} metrics by {self.loss}: {self.rounds} rounds>"


def _check_linear_oracle(loss: str, cap: float | None, horizon: int | None) -> None:
    if cap:
        raise InputError(
            "the linear-oracle learner has no oracle for a cap on the condition number. "
            "Use the drift or separation learner"
        )
    if loss == _LIKELIHOOD:
        raise InputError(
            "the linear-oracle learner needs a bound on the gradients, and the likelihood has "
            "none. Use the drift or separation learner"
        )
    if horizon is None:
        raise InputError(
            "the linear-oracle learner needs the horizon. Give the stream's length as horizon="
        )


def _choice(given: str, choices: list[str], name: str) -> str:
    if given not in choices:
        raise InputError(f"there is no {name} {given!r}. Choose from: {', '.join(choices)}")
    return given
