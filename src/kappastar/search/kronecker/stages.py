"""The order of work: starts, then ever longer stages that raise the bound and lower the metric."""

import math
from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric, as_metric
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, OutOfTime, Task
from kappastar.search.iterate import Iterate, Start
from kappastar.search.kronecker.bounds import Bounds
from kappastar.search.kronecker.descent import Descent
from kappastar.search.kronecker.probes import responses
from kappastar.search.kronecker.race import Race

# A stage does this share of all the work before it, or this many times that of its measurement.
_STAGE_SHARE, _STAGE_MEASUREMENTS = 0.5, 3
_LEAST_STAGES, _STAGES_PER_DIGIT = 6, 2
# The bound and the descent share a stage by their last rates of gain, but each gets this much.
_LEAST_SHARE = 0.25
# A measurement is as fine as this share of the bracket, within these limits. The last is finer.
_ERROR_SHARE, _COARSEST, _FINEST, _LAST_ERROR_SHARE = 0.2, 0.3, 1e-4, 0.05
# However loose `tol` is, a bracket that meets it has an upper end this accurate.
_SHARP = 0.03
# The share of `tol` that the bracket aims for. The proof's rounding needs the rest.
_GOAL_SHARE = 0.9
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
        self._bounds = Bounds(matrix, first.family, tol, self._width, rng, budget)
        self._goal = _GOAL_SHARE * tol
        self._descent: Descent | None = None
        self._bound_share = 0.5

    def iterate(self) -> Iterate:
        best, bound = self._race.best, self._bounds.best
        # The caller stops at a narrow bracket, so it sees none until the measurement is sharp.
        is_sharp = best.error <= _SHARP
        lower = min(bound.value, best.upper / (1 if is_sharp else 1 + self._tol))
        return Iterate(best.metric, *best.ends(), lower, bound.witness, self._race.refute)

    def run(self, start: Start | None) -> Task[None]:
        yield from self._open(start)
        widths, digits = [self._width()], max(-math.log10(self._tol), 0)
        is_late = False
        for _ in range(_LEAST_STAGES + round(_STAGES_PER_DIGIT * digits)):
            if is_late := self._budget.left < self._reserve():
                break
            if self._meets_goal(self._race.best):
                self._goal /= 2  # the caller wants more
            yield from self._stage()
            widths.append(self._width())
            if self._has_stalled(widths):
                break
        error = 0.0 if is_late else self._last_error()
        yield from self._race.settle(lambda extremes: extremes.error <= error)
        if is_late:
            yield
            raise OutOfTime

    def _open(self, start: Start | None) -> Task[None]:
        """A first metric and a first bound. The bound is the cheaper, so it comes first."""
        race, bounds = self._race, self._bounds
        plain: Extremes = race.holder
        if start is not None:
            yield from bounds.resume(start.witness, race.holder.metric)
            yield from bounds.open(race.holder)
            yield from race.settle(self._is_measured)
            if self._width() <= _STALE_WIDTH:
                return
            plain = Extremes(Framed(self._matrix, self._family.unit(), self._budget), self._rng)
        elif self._family.widest_block == 1 and self._matrix.inverse is None:
            yield from bounds.open(race.holder)  # often no diagonal gains on the identity
        guess = yield from self._family.first_guess(self._matrix, self._rng, self._budget)
        yield from race.enter([guess])
        probed = yield from responses(self._family, plain, self._rng, race.leader.ratio)
        yield from race.enter(probed.starts())
        yield from bounds.open(race.leader, probed)
        yield from race.settle(self._is_measured)

    def _stage(self) -> Task[None]:
        race, bounds = self._race, self._bounds
        work, share = _STAGE_SHARE * self._work, 1.0
        lower, ratio = bounds.best.value, race.holder.ratio
        if not bounds.finds_metrics or bounds.is_spent:
            work = max(work, _STAGE_MEASUREMENTS * self._measuring_work(self._stage_error()))
            share = self._bound_share
            yield from self._descend(self._allowance(work, 1 - share))
        goes_on = self._allowance(share * work, 1.0)
        metrics = yield from bounds.improve(goes_on, race.holder, self._goal, self._descent)
        yield from race.enter(metrics)
        yield from race.settle(self._is_measured)
        rise = (1 - share) * math.log(bounds.best.value / lower)
        fall = share * max(math.log(ratio / race.holder.ratio), 0)
        if share < 1 and rise + fall > 0:
            self._bound_share = min(max(rise / (rise + fall), _LEAST_SHARE), 1 - _LEAST_SHARE)

    def _descend(self, goes_on: Callable[[], bool]) -> Task[None]:
        if self._descent is None:
            start, width = self._race.holder.metric, self._width()
            self._descent = Descent(self._matrix, start, width, self._rng, self._budget)
        yield from self._descent.round()
        while goes_on():
            yield from self._descent.round()
        yield from self._race.enter([self._descent.average])

    def _allowance(self, work: float, share: float) -> Callable[[], bool]:
        """Says whether any is left of this share of the work, and of the time to spare."""
        budget, enough = self._budget, self._budget.work + share * work
        deadline = budget.seconds + share * (budget.left - self._reserve())
        return lambda: budget.work < enough and budget.seconds < deadline

    def _reserve(self) -> float:
        """The seconds that a last measurement would take, at the pace so far."""
        pace = self._budget.seconds / self._budget.work
        return pace * self._measuring_work(self._last_error())

    def _measuring_work(self, error: float) -> float:
        """In a dense spectrum the error falls as 1/steps²."""
        extremes = self._race.holder
        growth = math.sqrt(min(extremes.error, _COARSEST) / error)
        return growth * extremes.steps * extremes.matrix.product_cost()

    @property
    def _work(self) -> float:
        return self._budget.work - self._earlier_work

    def _width(self, extremes: Extremes | None = None) -> float:
        """In log κ, by the Ritz values, which are usually far better than their error bounds."""
        ratio = (extremes or self._race.best).ratio
        return max(math.log(ratio / self._bounds.best.value), 0.0)

    def _stage_error(self, extremes: Extremes | None = None) -> float:
        return min(max(_ERROR_SHARE * self._width(extremes), _FINEST), _COARSEST)

    def _last_error(self) -> float:
        return max(self._tol / 4, min(_LAST_ERROR_SHARE * math.expm1(self._width()), _COARSEST))

    def _meets_goal(self, extremes: Extremes) -> bool:
        return extremes.upper <= self._bounds.best.value * (1 + self._goal)

    def _is_measured(self, extremes: Extremes) -> bool:
        """To within the goal if that is in reach, and otherwise to a share of the bracket."""
        in_reach = self._width(extremes) < (1 - _ERROR_SHARE) * math.log1p(self._goal)
        error = _FINEST if in_reach else self._stage_error(extremes)
        return extremes.error <= (_SHARP if self._meets_goal(extremes) else error)

    def _has_stalled(self, widths: list[float]) -> bool:
        if len(widths) <= _PATIENCE + 1 or (self._descent and self._descent.is_rough):
            return False
        return widths[-1] >= _STALLED_SHARE * widths[-1 - _PATIENCE]
