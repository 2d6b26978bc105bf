"""The order of work: rounds of ascent, a measurement now and then, and when to give up."""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from kappastar.families import ExpFamily
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.blocks.ascent import Ascent
from kappastar.solvers.blocks.bracket import Bracket
from kappastar.solvers.blocks.estimates import Estimate
from kappastar.solvers.blocks.problem import Problem
from kappastar.solvers.iterate import Iterate

# The share of the tolerance that the solver aims for. The proof's rounding needs the rest.
_GOAL_SHARE = 0.9
# Between two measurements lie at least this many rounds, this share of all rounds so far, and
# this multiple of the last measurement's effort.
_FIRST_WAIT, _LEAST_WAIT, _WAIT_SHARE, _WAIT_EFFORT = 3, 2, 0.15, 2.0
# While a round raises the bound by more than this share of the goal, measuring can wait longer.
_CLIMBING = 0.5
# The width must shrink by this factor within half as many rounds again, or within the least.
_PROGRESS, _LEAST_PATIENCE = 0.75, 12
# Trying harder this many times in a row, all in vain, is a stall.
_ATTEMPTS = 4


def factored(matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int) -> Iterator[Iterate]:
    """Ever narrower brackets for a linear family, from thin factors of the lower bound's witness.

    The first iterate is the baseline, and no later metric is worse.
    """
    rng = np.random.default_rng(seed)
    problem = Problem(matrix, family, rng)
    effort, bracket = problem.effort, Bracket(problem, _GOAL_SHARE * tol, rng)
    if problem.can_solve:  # without a factor this is slow, and a first bound is worth more
        bracket.measure_baseline()
    yield bracket.iterate()

    ascent, patience, top_lags = Ascent(problem, rng), _Patience(), False
    next_round, next_effort = _FIRST_WAIT, 0.0
    for rounds in count(1):
        if bracket.refuted:
            bracket.start_over()
            patience.width_to_beat = math.inf
        if bracket.width <= bracket.goal:  # and yet the caller wants more
            bracket.goal = bracket.width / 2
        ascent.bottom.expect(max(bracket.best.ratio, bracket.lower))
        bound = yield from bracket.paced(ascent.round(max(bracket.likely_width, bracket.goal)))
        climbing = bracket.offer_bound(bound) > _CLIMBING * bracket.goal
        yield from bracket.paced(bracket.measure_best())
        if rounds == 1 and not problem.can_solve:
            yield from bracket.paced(bracket.offer_identity())

        due = effort.seconds >= next_effort and rounds >= next_round * (2 if climbing else 1)
        if bracket.width > bracket.goal and (due or rounds >= patience.deadline):
            before = effort.seconds
            candidate = yield from bracket.paced(bracket.offer_metric(ascent.candidate()))
            top_lags = _top_lags(candidate, bracket.lower)
            ascent.heed(top_lags)
            next_round = rounds + max(_LEAST_WAIT, int(_WAIT_SHARE * rounds))
            next_effort = effort.seconds + _WAIT_EFFORT * (effort.seconds - before)
        yield bracket.iterate()

        if bracket.width <= 4 * bracket.best.noise and not bracket.refuted:
            return
        if patience.runs_out(rounds, bracket.width):
            if patience.failures > _ATTEMPTS:
                yield from bracket.paced(bracket.measure_best(last=True))
                yield bracket.iterate()
                return
            both = patience.failures > 1
            ascent.try_harder(top=both or top_lags, bottom=both or not top_lags)


def _top_lags(candidate: Estimate, lower: float) -> bool:
    """Whether the top eigenvalue, which should be 1, accounts for most of the width."""
    return candidate.top.value - 1 > (candidate.ratio / lower - 1) / 2


class _Patience:
    """Counts the deadlines in a row by which the width has failed to shrink."""

    def __init__(self) -> None:
        self.deadline, self.width_to_beat, self.failures = _LEAST_PATIENCE, math.inf, 0

    def runs_out(self, rounds: int, width: float) -> bool:
        if width <= self.width_to_beat:
            self.width_to_beat, self.failures = _PROGRESS * width, 0
        elif rounds >= self.deadline:
            self.failures += 1
        else:
            return False
        self.deadline = rounds + max(_LEAST_PATIENCE, rounds // 2)
        return self.failures > 0
