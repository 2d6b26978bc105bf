"""The direct solve as an offer. A sparse H is ordered first, and weighed again at its true size."""

import math
from functools import partial

from kappastar.cholesky.envelope import small_envelope
from kappastar.families.cholesky.family import Cholesky
from kappastar.families.family import Metric
from kappastar.families.kinds import Kind
from kappastar.families.offers import ONE_STEP, Lead, Offer, Offers, Outlook, Request
from kappastar.linalg.fill import Fill
from kappastar.runtime.budget import cost

# A predicted factor is usually within this factor of its true size.
_FILL_DOUBT = 2.0
# But on a graph that is no mesh, the work may be overstated many times. So H is ordered, which
# tells, once the best other offer costs a few orderings.
_MOST_OVERSTATED, _WORTH_ORDERING = 20, 5
# Loading the compiler takes this long, and is not worth it up to this size.
_LOADING_WORK, _SMALL_SIZE = 0.5, 5_000


def _offers(request: Request) -> Offers:
    matrix = request.matrix
    if not matrix.is_sparse:
        fill, family = Fill.dense(matrix.size), Cholesky(matrix.size)
        set_up = request.reading + fill.factor_cost

        def build() -> Metric:
            return family.fit(request.explicit, request.seed, request.budget)

        if set_up < math.inf:
            yield Offer("cholesky", fill.entries, set_up, fill.solve_cost(), ONE_STEP, build)
    elif matrix.pattern.is_ordered:
        yield from filter(None, [_ordered(request)])
    elif (matrix.entries.nnz + matrix.size) / 2 <= request.storage:
        work = cost(calls=2, numbers=10 * matrix.size, entries=20 * matrix.entries.nnz)
        yield Lead(work, partial(_predicted, request))


def _predicted(request: Request, _: Outlook) -> Offers:
    fill = request.matrix.pattern.predicted(compiled=True)
    chance = min(1, 0.5 + math.log(request.storage / fill.entries, _FILL_DOUBT**2))
    if chance > 0:
        storage = min(fill.entries, request.storage)
        predicted = fill.analysis_cost / request.factorings + fill.factor_cost
        hoped = max(
            _WORTH_ORDERING * fill.ordering_cost / request.factorings**0.5,
            predicted / _MOST_OVERSTATED,
        )
        set_up = min(predicted, hoped) + fill.analysis_cost * (1 / chance - 1)
        build = partial(_ordered, request)
        yield Offer("cholesky", storage, set_up, fill.solve_cost(), ONE_STEP, build)


def _ordered(request: Request) -> Offer | None:
    matrix = request.matrix
    analysis = matrix.pattern.analysis(request.budget, uses=request.factorings, compiled=True)
    if analysis is None:
        return None
    fill = Fill.of(matrix.entries, analysis)
    build = partial(Cholesky(matrix.size).fit, matrix, request.seed, request.budget, analysis)
    work = fill.factor_cost, fill.solve_cost()
    return Offer("cholesky", fill.entries, *work, ONE_STEP, build, paid=fill.analysis_cost)


def small_factor(request: Request) -> Offers | None:
    """The direct solve alone, where it is over before any other offer's kernels have loaded."""
    matrix = request.matrix
    if matrix.is_operator or matrix.size > _SMALL_SIZE:
        return None
    if matrix.is_sparse and small_envelope(matrix.entries) is None:
        return None
    if (
        fill := matrix.pattern.fill
    ).factor_cost > _LOADING_WORK or fill.entries > request.storage / _FILL_DOUBT**2:
        return None
    return [Offer.of(Cholesky(matrix.size).fit(matrix.checked()), ONE_STEP, fill.factor_cost)]


def _first_look(request: Request) -> list[str]:
    matrix = request.matrix
    fits = not matrix.is_operator and matrix.pattern.fill.entries <= _FILL_DOUBT * request.storage
    return ["cholesky"] if fits else []


KINDS = (Kind(Cholesky, _offers, first_look=_first_look),)
