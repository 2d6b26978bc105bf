"""IC(0) of a sparse H as an offer. It is not shifted: after a breakdown, an FSAI does better."""

from functools import partial

import numpy as np

from kappastar.families.incomplete.family import Incomplete, IncompleteMetric, substitution_cost
from kappastar.families.incomplete.fit import ICFitter
from kappastar.families.kinds import Kind
from kappastar.families.offers import ONE_STEP, Offer, Offers, Prior, Request
from kappastar.runtime.budget import Budget, cost

# Jacobi's iterations over its own, beyond the first: the medians on 16 meshes, structures and
# graphs, and for modified IC on 7 diffusion problems. At times it is far better.
_PLAIN, _MODIFIED = Prior(1, 1 / 4, doubt=4), Prior(1, 1 / 6, doubt=4)
# A row that differs in length from the one before costs so much more, in mispredicted branches.
_RAGGED_SET_UP, _RAGGED_APPLY, _SAMPLED_ROWS = 15, 2, 2_000


def _offers(request: Request) -> Offers:
    H, size = request.matrix.entries, request.matrix.size
    if request.matrix.is_sparse and size < (H.nnz + size) // 2 <= request.storage:
        fitter = ICFitter(H)
        prior = ONE_STEP if fitter.is_exact else _MODIFIED if fitter.is_modified else _PLAIN
        ragged = size * np.mean(np.diff(H.indptr[(size - 1) // 2 :][:_SAMPLED_ROWS], 2) != 0)
        work = (
            fitter.cost + cost(numbers=_RAGGED_SET_UP * ragged),
            substitution_cost(size, fitter.entries) + cost(numbers=_RAGGED_APPLY * ragged),
        )
        build = partial(_built, fitter, request.budget)
        yield Offer(Incomplete.kind, fitter.entries, *work, prior, build)


def _built(fitter: ICFitter, budget: Budget) -> IncompleteMetric | None:
    R = fitter.factor(budget)
    return None if R is None else IncompleteMetric.of(R)


KINDS = (Kind(Incomplete, _offers),)
