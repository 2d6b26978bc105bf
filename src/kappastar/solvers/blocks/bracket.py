"""Which metric and which bound to keep, and how finely to measure a metric."""

import math
from collections.abc import Generator
from functools import partial
from typing import TypeVar

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.linalg.budget import finished
from kappastar.solvers.blocks.ascent import Bound
from kappastar.solvers.blocks.effort import Task
from kappastar.solvers.blocks.estimates import Estimate
from kappastar.solvers.blocks.problem import Problem
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.pair import dominated_pair

# A metric whose Ritz values leave less than this share of the goal is measured until it meets it.
_WITHIN_REACH = 0.7
# Any other is measured to these shares of its width: the finer if it is a close rival of the best.
_ROUGH_SHARE, _FINE_SHARE = 2.0, 0.25
# The roughest measurement with a factor, and without, where the bottom is far dearer.
_ROUGHEST, _ROUGHEST_UNFACTORED = 0.2, 1.0
_BASELINE_ERROR = 5e-3
# The chance that an estimate misses an eigenvalue. The work grows as its logarithm.
_RISK, _RISK_ONCE_REFUTED = 3e-3, 1e-7
# Within a round, an iterate is yielded after this much effort, for the sake of the time limit.
_REPORT_SECONDS = 0.2

_Result = TypeVar("_Result")


class Bracket:
    """The best metric and the best bound so far."""

    def __init__(self, problem: Problem, goal: float, rng: np.random.Generator) -> None:
        self._problem, self._rng = problem, rng
        self.goal = goal
        self.refuted, self._risk = False, _RISK
        self._bound: Bound | None = None
        unchanged = FamilyMetric(problem.family, problem.family.identity())
        self.best = self._baseline = self._estimate(unchanged)
        self._last_report = 0.0

    @property
    def lower(self) -> float:
        return self._bound.value if self._bound else 1.0

    @property
    def width(self) -> float:
        return self.best.upper / self.lower - 1

    @property
    def likely_width(self) -> float:
        """By the Ritz values, which are usually much better than their error bounds."""
        return self.best.ratio / self.lower - 1

    def offer_bound(self, bound: Bound) -> float:
        """Keep the bound if it is the best, and return the relative gain."""
        gain = bound.value / self.lower - 1
        if gain > 0:
            self._bound = bound
        return gain

    def offer_metric(self, relative: FamilyMetric) -> Task[Estimate]:
        candidate, best = self._estimate(relative), self.best
        # The baseline gives way only to a metric that is better for certain.
        to_beat = best.ratio if best is self._baseline else best.upper
        yield from self._measure(candidate, best.ratio, to_beat)
        if candidate.upper < to_beat:
            self.best = candidate
        return candidate

    def offer_identity(self) -> Task[None]:
        """Jacobi can be far worse than no scaling, and a slow search may be cut off early."""
        start = self._problem.start
        roots = np.concatenate([np.linalg.norm(W, axis=-1).ravel() for W in start.root])
        # κ(H) is at least the spread of its diagonal.
        if 1 < roots.max() / roots.min() < self.best.ratio**0.5:
            yield from self.offer_metric(FamilyMetric(start.family, start.root))

    def measure_baseline(self) -> None:
        """Finely and without a pause, so that no time limit leaves a weaker claim than Jacobi's."""
        with self._problem.threads():
            while self.best.error > _BASELINE_ERROR and finished(self.best.improve()):
                pass

    def measure_best(self, *, last: bool = False) -> Task[None]:
        """For the `last` time, it is measured as finely as a close rival."""
        return self._measure(self.best, to_beat=0 if last else math.inf)

    def start_over(self) -> None:
        """Measure the best metric again, and every later one with more care."""
        self.refuted, self._risk = False, _RISK_ONCE_REFUTED
        was_baseline = self.best is self._baseline
        self.best = self._estimate(self.best.relative)
        if was_baseline:
            self._baseline = self.best

    def iterate(self) -> Iterate:
        if self.best.is_singular:
            raise self._problem.not_definite()
        best, start, bound = self.best, self._problem.start, self._bound
        self._last_report = effort = self._problem.effort.seconds
        iterate = partial(Iterate, best.metric, *best.ends(), refute=self._refute, effort=effort)
        if bound is None:
            return iterate()
        witness = partial(dominated_pair, start.family, start.frame, bound.X, bound.Y)
        return iterate(lower=min(bound.value, best.upper), witness=witness)

    def paced(self, task: Task[_Result]) -> Generator[Iterate, None, _Result]:
        """Run a task, and yield the bracket so far whenever it has been long."""
        while True:
            try:
                with self._problem.threads():
                    while self._problem.effort.seconds < self._last_report + _REPORT_SECONDS:
                        next(task)
            except StopIteration as stop:
                return stop.value
            yield self.iterate()

    def _refute(self) -> None:
        self.refuted = True

    def _estimate(self, relative: FamilyMetric) -> Estimate:
        return Estimate(self._problem, relative, self._risk, self._rng)

    def _measure(
        self, estimate: Estimate, give_up: float = math.inf, to_beat: float = math.inf
    ) -> Task[None]:
        """Refine an estimate until it meets the goal or, if that is out of reach, roughly."""
        roughest = _ROUGHEST if self._problem.can_solve else _ROUGHEST_UNFACTORED
        while estimate.ratio < give_up and estimate.upper > self.lower * (1 + self.goal):
            width = estimate.ratio / self.lower - 1
            share = _ROUGH_SHARE if estimate.upper < to_beat else _FINE_SHARE
            if width > _WITHIN_REACH * self.goal and estimate.error <= min(share * width, roughest):
                return
            if not (yield from estimate.improve()):
                return
