"""The order of work: starts, then ever longer stages that raise the bound and lower the metric."""

import math
from collections.abc import Iterator
from itertools import chain

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric, as_metric
from kappastar.linalg.arrays import Array
from kappastar.linalg.budget import Budget, Task
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate, Start
from kappastar.solvers.kronecker.damped import damped_starts
from kappastar.solvers.kronecker.descent import Descent
from kappastar.solvers.kronecker.race import Race
from kappastar.solvers.kronecker.samples import resolving_steps, sample_ends
from kappastar.solvers.multipliers import Columns, LowerBound, Multipliers, witness_columns

# Each stage does this share of all the work before it, and the stages are capped by `tol`.
_STAGE_SHARE, _LEAST_STAGES, _STAGES_PER_DIGIT = 0.5, 6, 2
# The multipliers' share of a stage that they share with the descent: while they gain, and after.
_RISING_SHARE, _LEVEL_SHARE = 0.4, 0.15
# They have levelled off once a stage closes less than this share of the bracket.
_LEVEL = 0.1
# With fewer columns balancing all but stalls. From the second number on, G may be good too.
_LEAST_COLUMNS, _AMPLE_COLUMNS, _MOST_COLUMNS = 2, 32, 512
# V and Y have at most this many numbers each, which with their copies is about 0.5 GB.
_MOST_NUMBERS = 2**22
# With a factor, the first columns are as many as this work a round allows, up to this number.
_FIRST_ROUND_WORK, _MOST_FIRST_COLUMNS = 0.1, 64
# Rounds in any stage; with ample columns, enough to pass the momentum's first swing.
_LEAST_ROUNDS, _AMPLE_ROUNDS = 2, 10
# New columns without a factor are samples of H̃ to this power, and of its inverse.
_SAMPLE_POWER = 16.0
# A measurement is as fine as this share of the bracket, within these limits. The last is finer.
_ERROR_SHARE, _COARSEST, _FINEST, _LAST_ERROR_SHARE = 0.2, 0.3, 1e-4, 0.02
# The shares of `tol` that the bracket aims for, and that a witness's imbalance may cost.
_GOAL_SHARE, _LOSS_SHARE = 0.9, 0.05
# A start that is this far from its own bound, in log κ, has to race the usual ones.
_STALE_WIDTH = 0.2
# It stops once this many stages, which are most of its work, leave this share of the bracket.
_PATIENCE, _STALLED_SHARE = 3, 0.8


def from_products(
    matrix: SPDMatrix,
    family: ExpFamily,
    tol: float,
    seed: int,
    budget: Budget | None = None,
    start: Start | None = None,
) -> Iterator[Iterate]:
    """Ever better metrics and lower bounds for a family with Kronecker structure.

    The first metric is the start, or else the identity, and no later one is worse.
    """
    first = as_metric(family, start.metric) if start else family.unit()
    rng = np.random.default_rng(seed)
    stages = _Stages(matrix, first, max(tol, 4 * _FINEST), rng, budget or Budget())
    for _ in chain([None], stages.run(start), [None]):
        yield stages.iterate()


class _Stages:
    def __init__(
        self,
        matrix: SPDMatrix,
        first: FamilyMetric,
        tol: float,
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        self._matrix, self._family, self._tol = matrix, first.family, tol
        self._rng, self._budget, self._earlier_work = rng, budget, budget.work
        self._race = Race(matrix, first, rng, budget)
        self._bound, self._goal = LowerBound(), _GOAL_SHARE * tol
        self._descent: Descent | None = None
        most = min(_MOST_COLUMNS, matrix.size // 2, _MOST_NUMBERS // matrix.size)
        self._most_columns = max(most, _LEAST_COLUMNS)

    def iterate(self) -> Iterate:
        metric, extremes = self._race.best
        lower = min(self._bound.value, extremes.upper)
        return Iterate(metric, *extremes.ends(), lower, self._bound.witness, self._race.refute)

    def run(self, start: Start | None) -> Task[None]:
        multipliers = yield from self._opening(start)
        widths, is_level = [self._width()], False
        digits = max(-math.log10(self._tol), 0)
        for _ in range(_LEAST_STAGES + round(_STAGES_PER_DIGIT * digits)):
            if self._race.best.extremes.upper <= self._bound.value * (1 + self._goal):
                self._goal /= 2  # the caller wants more
            work, before = _STAGE_SHARE * self._work, self._bound.value
            if self._needs_descent(multipliers, is_level):
                share = _LEVEL_SHARE if is_level else _RISING_SHARE
                yield from self._raise_bound(multipliers, share * work)
                yield from self._descend((1 - share) * work)
            else:
                yield from self._raise_bound(multipliers, work)
            yield from self._race.settle(self._is_measured)
            widths.append(self._width())
            if self._has_stalled(widths):
                break
            is_level = math.log(self._bound.value / before) < _LEVEL * widths[-1]
            if is_level:
                yield from self._widen(multipliers)
        error = max(self._tol / 4, _LAST_ERROR_SHARE * min(self._width(), 1.0))
        yield from self._race.settle(lambda extremes: extremes.error <= error)

    @property
    def _work(self) -> float:
        return self._budget.work - self._earlier_work

    def _width(self) -> float:
        """In log κ, by the Ritz values, which are usually far better than their error bounds."""
        return max(math.log(self._race.leader.extremes.ratio / self._bound.value), 0.0)

    def _opening(self, start: Start | None) -> Task[Multipliers]:
        """A first metric and a first bound. The bound is the cheaper, so it comes first."""
        matrix, race, budget = self._matrix, self._race, self._budget
        columns = None
        if start is None:
            yield from self._enter_starts(race.holder.extremes)
        else:
            most = self._most_columns
            columns = yield from witness_columns(matrix, start.witness, self._family, most, budget)
        metric = race.leader.metric
        if columns is None:
            V, Y = yield from self._new_columns(metric, self._first_columns())
            multipliers = Multipliers(matrix, metric, V, Y, budget)
            yield from self._raise_bound(multipliers, 0.0)
        else:
            yield from self._offer(columns)
            columns = columns.carried(metric)
            multipliers = Multipliers(matrix, metric, columns.V, columns.Y, budget)
        yield from race.settle(self._is_measured)
        if start is not None and self._width() > _STALE_WIDTH:
            yield from self._enter_starts(
                Extremes(Framed(matrix, self._family.unit(), budget), self._rng)
            )
            yield from race.settle(self._is_measured)
        return multipliers

    def _enter_starts(self, plain: Extremes) -> Task[None]:
        guess = yield from self._family.first_guess(self._matrix, self._rng, self._budget)
        yield from self._race.enter([guess])
        yield from self._race.enter((yield from damped_starts(self._family, plain, self._rng)))

    def _first_columns(self) -> int:
        if self._matrix.solve is None:
            return _LEAST_COLUMNS
        most = min(_MOST_FIRST_COLUMNS, self._most_columns)
        framed = self._race.holder.extremes.matrix
        # Balancing costs about as much again as the products and solves.
        work = 2 * (framed.product_cost(most) + framed.solve_cost(most))
        return int(np.clip(most * _FIRST_ROUND_WORK / work, _LEAST_COLUMNS, most))

    def _new_columns(self, metric: FamilyMetric, count: int) -> Task[tuple[Array, Array]]:
        """With a factor, rounds soon filter noise. Without, Lanczos does so in fewer products."""
        V, Y = self._rng.standard_normal((2, self._matrix.size, count))
        if self._matrix.solve is None:
            framed = Framed(self._matrix, metric, self._budget)
            steps = resolving_steps(framed, self._race.leader.extremes.ratio)
            for i in range(count):
                samples = yield from sample_ends(framed, V[:, i].copy(), steps)
                V[:, [i]], Y[:, [i]] = samples.columns(_SAMPLE_POWER)
        return V, Y

    def _widen(self, multipliers: Multipliers) -> Task[None]:
        count = min(multipliers.columns, self._most_columns - multipliers.columns)
        # More columns are of use only if the next stage can afford some rounds with them.
        if count > 0 and multipliers.rounds_at_this_width >= _AMPLE_ROUNDS:
            multipliers.widen(*(yield from self._new_columns(multipliers.metric, count)))

    def _is_ample(self, multipliers: Multipliers) -> bool:
        return multipliers.columns >= min(_AMPLE_COLUMNS, self._most_columns)

    def _needs_descent(self, multipliers: Multipliers, is_level: bool) -> bool:
        return not self._is_ample(multipliers) or (
            is_level and multipliers.columns == self._most_columns
        )

    def _raise_bound(self, multipliers: Multipliers, work: float) -> Task[None]:
        is_ample, enough = self._is_ample(multipliers), self._budget.work + work
        rounds = multipliers.rounds + (_AMPLE_ROUNDS if is_ample else _LEAST_ROUNDS)
        while multipliers.rounds < rounds or self._budget.work < enough:
            columns = yield from multipliers.round()
            # Cheap to see, and the stage may be about to close the bracket.
            if columns.quotient > self._bound.value and self._would_close(columns):
                break
        yield from self._offer(columns)
        if is_ample:
            yield from self._race.enter([multipliers.metric])

    def _would_close(self, columns: Columns) -> bool:
        upper = self._race.best.extremes.upper
        return upper <= columns.quotient * (1 + self._goal / 2)

    def _offer(self, columns: Columns) -> Task[None]:
        bound = yield from columns.bound(_LOSS_SHARE * self._tol, self._budget)
        if bound.value > self._bound.value:
            self._bound = bound

    def _descend(self, work: float) -> Task[None]:
        race, budget = self._race, self._budget
        if self._descent is None:
            self._descent = Descent(
                self._matrix, race.holder.metric, self._width(), self._rng, budget
            )
        enough = budget.work + work
        while budget.work < enough:
            yield from self._descent.round()
            if self._descent.rounds > 1 and self._is_time_to_measure():
                break
        yield from race.enter([self._descent.average])

    def _is_time_to_measure(self) -> bool:
        """Whether the time left, at the pace so far, is only just enough for a measurement."""
        extremes = self._race.holder.extremes
        work = extremes.steps * extremes.matrix.product_cost()
        return 1.5 * work * self._budget.seconds / self._work >= self._budget.left

    def _is_measured(self, extremes: Extremes) -> bool:
        """To within the goal if that is in reach, and otherwise to a share of the bracket."""
        width = extremes.ratio / self._bound.value - 1
        if extremes.upper <= self._bound.value * (1 + self._goal):
            return True
        in_reach = width < (1 - _ERROR_SHARE) * self._goal
        error = _FINEST if in_reach else np.clip(_ERROR_SHARE * width, _FINEST, _COARSEST)
        return bool(extremes.error <= error)

    def _has_stalled(self, widths: list[float]) -> bool:
        if len(widths) <= _PATIENCE + 1 or (self._descent and self._descent.is_rough):
            return False
        return widths[-1] >= _STALLED_SHARE * widths[-1 - _PATIENCE]
