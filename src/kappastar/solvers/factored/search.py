"""Which metric to keep, when to measure a new one, and when to give up."""

import math
from collections.abc import Generator, Iterator
from functools import partial
from itertools import count
from typing import TypeVar

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.factored.ascent import Ascent, Bound
from kappastar.solvers.factored.effort import Task
from kappastar.solvers.factored.estimates import Estimate
from kappastar.solvers.factored.problem import Problem
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.pair import dominated_pair

# The share of the tolerance that the solver aims for. The proof's rounding needs the rest.
_GOAL_SHARE = 0.9
_WITHIN_REACH, _ROUGH_SHARE, _FINE_SHARE = 0.7, 2.0, 0.25
_LEAST_WAIT, _WAIT_GROWTH, _ROUNDS_PER_MEASUREMENT = 2, 0.15, 2.0
# The width must shrink by this factor within half as many rounds again, or within the least.
_PROGRESS, _LEAST_PATIENCE = 0.75, 12
# Trying harder this many times in a row, all in vain, is a stall.
_ATTEMPTS = 3
_SETTLED = 0.5
# The chance that an estimate misses an eigenvalue. The work grows as its logarithm.
_RISK, _RISK_ONCE_REFUTED = 3e-3, 1e-7
# Within a round, an iterate is yielded after this much effort, for the sake of the time limit.
_REPORT_SECONDS = 0.2

_Result = TypeVar("_Result")


def factored(matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int) -> Iterator[Iterate]:
    """Ever narrower brackets for a linear family, from thin factors of the lower bound's witness.

    The first iterate is the baseline, and no later metric is worse.
    """
    rng = np.random.default_rng(seed)
    problem = Problem(matrix, family, rng)
    effort, bracket = problem.effort, _Bracket(problem, _GOAL_SHARE * tol, rng)
    yield bracket.iterate()

    ascent = Ascent(problem, rng)
    next_round, next_effort = 3, 0.0
    deadline, width_to_beat, attempts = _LEAST_PATIENCE, np.inf, 0
    for rounds in count(1):
        if bracket.refuted:
            bracket.start_over()
            width_to_beat = np.inf
        if bracket.width <= bracket.goal:
            bracket.goal = bracket.width / 2
        ascent.bottom.expect(max(bracket.best.ratio, bracket.lower))
        width = max(bracket.best.ratio / bracket.lower - 1, bracket.goal)
        bound = yield from bracket.paced(ascent.round(width))
        gain = yield from bracket.paced(bracket.offer_bound(bound))
        # While the bound climbs fast, a candidate is not yet worth what it costs to measure.
        due = effort.seconds >= next_effort and rounds >= next_round * (
            1 if gain <= _SETTLED * bracket.goal else 2
        )
        if bracket.width > bracket.goal and (due or rounds >= deadline):
            before = effort.seconds
            excess = yield from bracket.paced(bracket.offer_metric(ascent.candidate()))
            next_round = rounds + max(_LEAST_WAIT, int(_WAIT_GROWTH * rounds))
            next_effort = effort.seconds + _ROUNDS_PER_MEASUREMENT * (effort.seconds - before)
        yield bracket.iterate()

        if bracket.width <= 4 * bracket.best.noise:
            return
        if bracket.width <= width_to_beat:
            width_to_beat, attempts = _PROGRESS * bracket.width, 0
        elif rounds < deadline:
            continue
        elif attempts == _ATTEMPTS:
            return
        else:
            top_lags = excess.top.value - 1 > (excess.ratio / bracket.lower - 1) / 2
            if top_lags or attempts:
                ascent.top.try_harder()
            if not top_lags or attempts:
                ascent.bottom.try_harder()
            attempts += 1
        deadline = rounds + max(_LEAST_PATIENCE, rounds // 2)


class _Bracket:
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

    def offer_bound(self, bound: Bound) -> Task[float]:
        """Keep the bound if it is the best, and return the relative gain."""
        gain = bound.value / self.lower - 1
        if gain > 0:
            self._bound = bound
        yield from self._measure(self.best)
        return gain

    def offer_metric(self, relative: FamilyMetric) -> Task[Estimate]:
        candidate, best = self._estimate(relative), self.best
        # The baseline gives way only to a metric that is better for certain.
        to_beat = best.ratio if best is self._baseline else best.upper
        yield from self._measure(candidate, best.ratio, to_beat)
        if candidate.upper < to_beat:
            self.best = candidate
        return candidate

    def iterate(self) -> Iterate:
        best, start, bound = self.best, self._problem.start, self._bound
        self._last_report = effort = self._problem.effort.seconds
        if bound is None:
            return Iterate(best.metric, *best.ends(), refute=self._refute, effort=effort)
        witness = partial(dominated_pair, start.family, start.frame, bound.X, bound.Y)
        return Iterate(
            best.metric, *best.ends(), min(bound.value, best.upper), witness, self._refute, effort
        )

    def paced(self, task: Task[_Result]) -> Generator[Iterate, None, _Result]:
        """Run a task, and yield the bracket so far whenever it has been long."""
        while True:
            try:
                next(task)
            except StopIteration as stop:
                return stop.value
            if self._problem.effort.seconds >= self._last_report + _REPORT_SECONDS:
                yield self.iterate()

    def start_over(self) -> None:
        """Measure the best metric again, and every later one with more care."""
        self.refuted, self._risk = False, _RISK_ONCE_REFUTED
        was_baseline = self.best is self._baseline
        self.best = self._estimate(self.best.relative)
        if was_baseline:
            self._baseline = self.best

    def _refute(self) -> None:
        self.refuted = True

    def _estimate(self, relative: FamilyMetric) -> Estimate:
        return Estimate(self._problem, relative, self._risk, self._rng)

    def _measure(
        self, estimate: Estimate, give_up: float = math.inf, to_beat: float = math.inf
    ) -> Task[None]:
        """Refine an estimate until it meets the goal or, if that is out of reach, roughly."""
        while estimate.ratio < give_up and estimate.upper > self.lower * (1 + self.goal):
            width = estimate.ratio / self.lower - 1
            share = _ROUGH_SHARE if estimate.upper < to_beat else _FINE_SHARE
            if width > _WITHIN_REACH * self.goal and estimate.error <= min(share * width, 1):
                return
            if not (yield from estimate.improve()):
                return
