"""First-order rounds with a few columns for each matrix.

The matrices share the constraints between them, so each one's multipliers have a low rank.
"""

import math
from collections.abc import Iterator
from itertools import count

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.runtime.budget import Budget, finished
from kappastar.search.balancing import Columns
from kappastar.search.dense.newton import step_cost
from kappastar.search.dense.threshold import hand_over_work
from kappastar.search.iterate import Iterate, Start
from kappastar.search.multipliers import Multipliers, witness_columns
from kappastar.search.several.lifted import Lifted

# Each matrix has this many columns, or its share of the second number if that is more. V and Y
# have at most the third number of entries each, unless the blocks need more.
_COLUMNS, _COLUMNS_IN_ALL, _MOST_NUMBERS = 8, 48, 2**22
# A measurement costs about a dozen rounds. The first follows this many, and each wait is longer.
_FIRST_LOOK, _GROWTH = 36, 1.45
# Before it a bound is taken after these rounds, so that an early stop has one.
_EARLY_BOUNDS = (2, 6, 15)
# The metric rings, so what is measured is a running mean that gives the newest this share.
_NEWEST_SHARE = 0.15
# A measurement's error and the loss in balancing, as shares of `tol`. Newton steps do the finest.
_ERROR_SHARE, _LOSS_SHARE, _FINEST = 0.1, 0.05, 1e-3
# The start is only measured to this error, unless a witness shows it to be nearly the answer.
_ROUGH = 0.1
# Two waits that leave this share of the bracket, in log κ, are a stall.
_STALLED_SHARE = 0.7
# Newton steps begin again whenever their set grows, which makes them this many times dearer.
_RESTARTS = 3
# With time for fewer Newton steps than this, first-order steps make better use of it.
_USEFUL_STEPS = 4


def thin_rounds(
    lifted: Lifted, tol: float, seed: int, budget: Budget, start: Start, *, before_newton: bool
) -> Iterator[Iterate]:
    """Iterates of the lifted problem, for a linear family. The first is the start.

    They end when they stall or, `before_newton`, when Newton steps would be cheaper.
    """
    rng, began, goal = np.random.default_rng(seed), budget.work, max(tol, _FINEST)
    member, columns = start.metric, _column_count(lifted)
    assert isinstance(member, FamilyMetric)
    mean = lifted.shared_part(member)

    def with_bound(best: Iterate, found: Columns) -> Iterate:
        return best.with_lower(finished(found.bound(_LOSS_SHARE * goal, budget)))

    known = finished(witness_columns(lifted.matrix, start.witness, lifted.family, columns, budget))
    error = _ROUGH if known is None else _ERROR_SHARE * goal
    best = lifted.iterate(lifted.measured(mean, error, rng, budget))
    yield (best := best if known is None else with_bound(best, known))

    V, Y = rng.standard_normal((2, lifted.family.size, columns))
    multipliers, next_look = Multipliers(lifted.matrix, member, V, Y, budget), _FIRST_LOOK
    widths = [math.inf] * 2
    for rounds in count(1):
        before = budget.seconds
        stepped = finished(multipliers.round(for_bound=True))
        mean = mean.towards(lifted.shared_part(multipliers.metric), _NEWEST_SHARE)
        is_late = budget.left < 2 * (budget.seconds - before)
        if rounds < next_look and not is_late:
            yield (best := with_bound(best, stepped) if rounds in _EARLY_BOUNDS else best)
            continue
        best, next_look = with_bound(best, stepped), math.ceil(_GROWTH * rounds)
        each = lifted.measured(mean, _ERROR_SHARE * goal, rng, budget)
        yield (best := best.with_upper(lifted.iterate(each)))
        widths.append(math.log1p(best.width))
        if widths[-1] >= _STALLED_SHARE * widths[-3]:
            return
        binding = max(1, sum(own.upper >= best.lower for own in each))
        if before_newton and is_newton_due(lifted, binding, best, tol, began, budget):
            return


def is_newton_due(
    lifted: Lifted, binding: int, latest: Iterate, tol: float, began: float, budget: Budget
) -> bool:
    """Whether the work since `began` is about what Newton steps on so many matrices would take."""
    enough = _RESTARTS * binding * hand_over_work(lifted.shared, latest.width, tol)
    steps = _USEFUL_STEPS * step_cost(lifted.shared, binding)
    return budget.work - began > enough and budget.affords(steps)


def _column_count(lifted: Lifted) -> int:
    wanted = max(_COLUMNS, _COLUMNS_IN_ALL // len(lifted.matrices))
    return max(min(wanted, _MOST_NUMBERS // lifted.family.size), 2 * lifted.shared.widest_block)
