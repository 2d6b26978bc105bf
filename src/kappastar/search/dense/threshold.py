"""The dense solver for the threshold κ* of any exp(L) family."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np

from kappastar.families import ExpFamily, as_metric
from kappastar.linalg.arrays import UNIT_ROUNDOFF
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, OutOfTime, finished
from kappastar.runtime.threads import quiet_blas
from kappastar.search.dense.bounds import lower_end, upper_end
from kappastar.search.dense.newton import begin, follow, least_k, step_cost
from kappastar.search.dense.opening import WARM_WIDTH, Opening
from kappastar.search.dense.point import PrimalDual
from kappastar.search.fitted import measurements
from kappastar.search.iterate import Iterate, Start

# The Newton steps from the centre. A warm start costs a step or two, and each then gains fivefold.
TYPICAL_STEPS, _OPENING_STEPS, _GAIN_PER_STEP = 15, 1.5, 5
# The first-order solver for blocks hands over once it has spent this share of what is left to do.
_FIRST_ORDER_SHARE = 0.4
# That for Kronecker families slows near this width. It gets the work of this many Newton steps if
# that is narrow enough, and if not.
_FIRST_ORDER_WIDTH, _STEPS_TO_FINISH, _STEPS_TO_WARM = 4e-3, 4, 2
# A warm start that stalls without this gain in the width is followed by a start from the centre.
_WARM_GAIN = 100
# Even with no time left, this much work is done for the exact eigenvalues of the first metric.
_NEGLIGIBLE_WORK = 0.05


def interior_point(
    matrix: SPDMatrix,
    family: ExpFamily,
    tol: float,
    seed: int,
    budget: Budget | None = None,
    start: Start | None = None,
) -> Iterator[Iterate]:
    """Begin at the start, or at the family's baseline, and never yield a worse metric.

    After one iterate, it raises `OutOfTime` in place of a step that would not end in time.
    """
    budget, rng = budget or Budget(), np.random.default_rng(seed)
    if start is None:
        metric = finished(family.first_guess(matrix, rng, budget))
    else:
        metric = as_metric(family, start.metric)
    if not budget.affords(Opening.cost(family)) and Opening.cost(family) > _NEGLIGIBLE_WORK:
        if start is None or start.width is None:  # otherwise the caller has measured it
            yield from measurements(matrix, metric, tol, rng, budget)
        raise OutOfTime
    opening = Opening(matrix, metric, budget)
    if start is not None and not opening.is_resolved:  # The baseline may still be well conditioned.
        baseline = finished(family.first_guess(matrix, rng, budget))
        opening, start = Opening(matrix, baseline, budget), None
    if not opening.is_resolved:
        yield from measurements(matrix, metric, tol, rng, budget)
        return
    if start is not None:
        opening = opening.with_multipliers(start, tol, rng)
    yield (best := opening.iterate)
    # Rounding alone leaves a bracket about this wide.
    resolution = family.size * best.lower * UNIT_ROUNDOFF
    if resolution < best.width <= WARM_WIDTH:
        begin(step_cost(family) / 2, budget)
        steps = _improvements(best, opening.warm_start(), seed, budget)
        for best in steps:
            yield best
    if best.width > max(resolution, opening.iterate.width / _WARM_GAIN):
        begin(step_cost(family) / 2, budget)
        yield from _improvements(best, opening.cold_start(), seed, budget)


def hand_over_work(family: ExpFamily, width: float, tol: float) -> float:
    """The work after which a first-order solver should hand over a bracket of this width."""
    if family.is_linear:
        warm_steps = _OPENING_STEPS + math.log(max(width / tol, 1), _GAIN_PER_STEP)
        steps = _FIRST_ORDER_SHARE * (TYPICAL_STEPS if width > WARM_WIDTH else warm_steps)
    elif width > WARM_WIDTH:
        steps = TYPICAL_STEPS
    else:
        steps = _STEPS_TO_FINISH if tol >= _FIRST_ORDER_WIDTH else _STEPS_TO_WARM
    return steps * step_cost(family)


def _improvements(
    best: Iterate, first: list[PrimalDual], seed: int, budget: Budget
) -> Iterator[Iterate]:
    rng = np.random.default_rng(seed)
    # The first point knows no more than `best` does.
    for (point,) in islice(follow(least_k, first, seed, budget), 1, None):
        with quiet_blas("numpy"):
            best = best.with_upper(upper_end(point, rng))
            best = best.with_lower(lower_end(point, best.lower, rng, budget))
        yield best
