"""First-order rounds with a few columns for each matrix, until Newton steps would be cheaper.

The matrices share the constraints between them, so each one's multipliers have a low rank.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.linalg.budget import Budget, finished
from kappastar.solvers.balancing import Columns
from kappastar.solvers.dense.newton import step_cost
from kappastar.solvers.dense.threshold import hand_over_work
from kappastar.solvers.iterate import Iterate, Start
from kappastar.solvers.multipliers import Multipliers, witness_columns
from kappastar.solvers.several.lifted import Lifted

# Each matrix has this many columns, or its share of the second number if that is more.
_COLUMNS, _COLUMNS_IN_ALL = 8, 48
# A measurement costs about a dozen rounds. The first follows this many, and each wait is longer.
_FIRST_ROUNDS, _GROWTH = 36, 1.45
# The metric rings, so what is measured is a running mean that gives the newest this share.
_NEWEST_SHARE = 0.15
# A measurement's error and the loss in balancing, as shares of `tol`. Newton steps do the finest.
_ERROR_SHARE, _LOSS_SHARE, _FINEST = 0.1, 0.05, 1e-3
# Newton steps begin again whenever their set grows, which makes them this many times dearer.
_RESTARTS = 3
# A bracket within this multiple of `tol` is likely to close by the next look, and gets it once.
_IN_REACH = 2.5
# With time for fewer Newton steps than this, these rounds make better use of it.
_USEFUL_STEPS = 4


def thin_rounds(
    lifted: Lifted, tol: float, seed: int, budget: Budget, start: Start
) -> Iterator[Iterate]:
    """Iterates of the lifted problem, for a linear family. The first is the start."""
    rng, began, error = np.random.default_rng(seed), budget.work, max(tol, _FINEST)
    member, shared = start.metric, lifted.shared
    assert isinstance(member, FamilyMetric)
    mean = lifted.shared_part(member)

    def with_bound(best: Iterate, columns: Columns) -> Iterate:
        bound = finished(columns.bound(_LOSS_SHARE * error, budget))
        is_higher = bound.value > best.lower
        return replace(best, lower=bound.value, witness=bound.witness) if is_higher else best

    best = lifted.iterate(lifted.measured(mean, _ERROR_SHARE * error, rng, budget))
    width = max(_COLUMNS, _COLUMNS_IN_ALL // len(lifted.matrices), 2 * shared.widest_block)
    known = finished(witness_columns(lifted.matrix, start.witness, lifted.family, width, budget))
    if known is not None:
        best = with_bound(best, known)
    yield best
    V, Y = rng.standard_normal((2, lifted.family.size, width))
    multipliers, next_look = Multipliers(lifted.matrix, member, V, Y, budget), _FIRST_ROUNDS
    is_patient = True
    for rounds in count(1):
        before = budget.seconds
        columns = finished(multipliers.round(for_bound=True))
        mean = mean.towards(lifted.shared_part(multipliers.metric), _NEWEST_SHARE)
        is_last = budget.left < 2 * (budget.seconds - before)
        if rounds >= next_look or is_last:
            next_look = math.ceil(_GROWTH * rounds)
            each = lifted.measured(mean, _ERROR_SHARE * error, rng, budget)
            best = with_bound(best, columns)
            found = replace(lifted.iterate(each), lower=best.lower, witness=best.witness)
            best = min(best, found, key=lambda iterate: iterate.upper)
            binding = max(1, sum(own.upper >= best.lower for own in each))
            newton = _RESTARTS * binding * hand_over_work(shared, best.width, tol)
            is_due = budget.work - began > newton
            if is_due and is_patient and best.width <= _IN_REACH * tol:
                is_patient = False
            elif is_due and budget.affords(_USEFUL_STEPS * step_cost(shared, binding)):
                yield best
                return
        yield best
