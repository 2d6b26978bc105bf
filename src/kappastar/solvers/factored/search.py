"""Which metric to keep, when to measure a new one, and when to give up."""

from collections.abc import Iterator
from functools import partial
from itertools import count

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.factored.ascent import Ascent, Bound
from kappastar.solvers.factored.estimates import Estimate
from kappastar.solvers.factored.problem import Problem, scaled_problem
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.pair import dominated_pair

# The share of the tolerance that the solver aims for. The proof's rounding needs the rest.
_GOAL_SHARE = 0.8
# The share of the bracket's width that the error of each eigenvalue may take up.
_ERROR_SHARE = 1 / 8
# Measuring a candidate costs a few rounds, so the rounds between two measurements grow.
_LEAST_WAIT, _WAIT_GROWTH = 3, 0.2
# The width must shrink by this factor within half as many rounds again, or within the least.
_PROGRESS, _LEAST_PATIENCE = 0.75, 12
# Trying harder this many times in a row, all in vain, is a stall.
_ATTEMPTS = 3
_SETTLED = 1
_TOP_LAG = 0.6


def factored(matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int) -> Iterator[Iterate]:
    """Ever narrower brackets for a linear family, from thin factors of the lower bound's witness.

    The first iterate is the baseline, and no later metric is worse.
    """
    rng = np.random.default_rng(seed)
    problem = scaled_problem(matrix, family, rng)
    bracket = _Bracket(problem, _GOAL_SHARE * tol, rng)
    yield bracket.iterate()

    ascent = Ascent(problem, bracket.best.ratio, rng)
    next_measurement, excess = _LEAST_WAIT, np.inf
    deadline, width_to_beat, attempts = _LEAST_PATIENCE, np.inf, 0
    for rounds in count(1):
        if bracket.width <= bracket.goal:
            bracket.goal = bracket.width / 2
        gain = bracket.offer_bound(ascent.round(bracket.width))
        # While the bound climbs fast, a candidate is not yet worth what it costs to measure.
        due = rounds >= (
            next_measurement if gain <= _SETTLED * bracket.goal else 2 * next_measurement
        )
        if bracket.width > bracket.goal and (due or rounds >= deadline):
            last_excess, excess = excess, bracket.offer_metric(ascent.candidate()) - 1
            if excess > max(_TOP_LAG * last_excess, bracket.width / 3):
                ascent.top.try_harder()
            next_measurement = rounds + max(_LEAST_WAIT, int(_WAIT_GROWTH * rounds))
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
            ascent.top.try_harder()
            ascent.bottom.try_harder()
            attempts += 1
        deadline = rounds + max(_LEAST_PATIENCE, rounds // 2)


class _Bracket:
    """The best metric and the best bound so far."""

    def __init__(self, problem: Problem, goal: float, rng: np.random.Generator) -> None:
        self._problem, self._rng = problem, rng
        self.goal = goal
        self._bound: Bound | None = None
        unchanged = FamilyMetric(problem.family, problem.family.identity())
        self.best = self._baseline = Estimate(problem, unchanged, rng)
        self._measure(self.best)

    @property
    def lower(self) -> float:
        return self._bound.value if self._bound else 1.0

    @property
    def width(self) -> float:
        return self.best.upper / self.lower - 1

    def offer_bound(self, bound: Bound) -> float:
        """Keep the bound if it is the best, and return the relative gain."""
        gain = bound.value / self.lower - 1
        if gain > 0:
            self._bound = bound
        self._measure(self.best)
        return gain

    def offer_metric(self, relative: FamilyMetric) -> float:
        candidate = Estimate(self._problem, relative, self._rng)
        # The baseline gives way only to a metric that is better for certain.
        to_beat = self.best.ratio if self.best is self._baseline else self.best.upper
        self._measure(candidate, give_up=self.best.ratio)
        if candidate.upper < to_beat:
            self.best = candidate
        return candidate._top

    def iterate(self) -> Iterate:
        best, start, bound = self.best, self._problem.start, self._bound
        ends = (best.metric, best.bottom, best.top, best.accuracy)
        if bound is None:
            return Iterate(*ends)
        witness = partial(dominated_pair, start.family, start.frame, bound.X, bound.Y)
        return Iterate(*ends, min(bound.value, best.upper), witness)

    def _measure(self, estimate: Estimate, give_up: float = np.inf) -> None:
        """Refine an estimate until its error is a small part of the width that it would leave."""
        while estimate.ratio < give_up:
            width = max(self.goal, estimate.ratio / self.lower - 1)
            if not estimate.improve(_ERROR_SHARE * width):
                return
