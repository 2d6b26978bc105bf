"""FSAI as offers: a ladder of thresholds, weighed on a sample of the rows.

A row takes entries for as long as each removes a share τ of its variance. For the same iterations
that needs about half the entries of a fixed width, since most rows are soon done and a few are not.
"""

import math
from functools import partial

import numpy as np

from kappastar.families.fsai.family import Sparse, SparseMetric, fsai_cost
from kappastar.families.fsai.fit import FSAIFitter
from kappastar.families.kinds import Kind
from kappastar.families.offers import Lead, Offer, Offers, Outlook, Prior, Request
from kappastar.linalg.arrays import Mask
from kappastar.runtime.budget import cost

# Each rung is a threshold τ and the width at which a row stops anyway.
_LADDER = ((1e-1, 4), (3e-2, 6), (1e-2, 12), (3e-3, 24), (1e-3, 40), (3e-4, 64), (1e-4, 96))
# A rung is sampled if τ times the work of all of Jacobi's solves, for each row, is above this.
# The best rung has about three times as much.
_REACH = cost(numbers=10)
_LEAST_ROWS, _MOST_ROWS, _SAMPLED_SHARE = 48, 200, 0.01
# Jacobi's iterations over FSAI's are about 1 + 2.6·L^¾·τ^-¼, where L is the mean of −log ψ.
# That was fitted on 25 meshes, structures and graphs, and is rarely out by more than 1.5.
_GAIN = 2.6
# FSAI does not divide these last iterations by that gain, but by about its root.
_LAST_STEPS_PER_DIGIT = 3.0
# The sample may understate the storage by this factor.
_STORAGE_MARGIN = 1.1
# The sample takes about as long as this many iterations, and for a sparse H this work besides.
_SAMPLE_STEPS, _SAMPLE_WORK = 10, cost(calls=30)
# The width that most often pays for one solve.
_USUAL_WIDTH = 4


def _offers(request: Request) -> Offers:
    if request.matrix.size < request.storage:
        work = request.reading + _SAMPLE_STEPS * request.product
        work += _SAMPLE_WORK * request.matrix.is_sparse
        yield Lead(work, lambda outlook: _Ladder(request, outlook).offers())


def _first_look(request: Request) -> list[str]:
    matrix, family = request.matrix, Sparse(request.matrix.size, _USUAL_WIDTH)
    suits = not matrix.is_operator and matrix.size >= 4 * _USUAL_WIDTH
    return [family.spec] if suits and family.storage <= request.storage else []


class _Ladder:
    def __init__(self, request: Request, outlook: Outlook) -> None:
        self._request, size = request, request.matrix.size
        self._fitter = FSAIFitter(request.explicit, Sparse(size, 1))
        work_per_row = request.solves * outlook.jacobi * request.product / size
        self._rungs = [rung for rung in _LADDER if rung[0] * work_per_row >= _REACH] or _LADDER[:1]
        count = min(size, max(_LEAST_ROWS, int(_SAMPLED_SHARE * size)), _MOST_ROWS)
        # One from each stretch of the rows, at random so as not to follow the period of a mesh.
        rows = ((np.arange(count) + request.rng.random(count)) * (size / count)).astype(np.intp)
        least_gain, width = self._rungs[-1]
        gains = self._fitter.gains(np.minimum(rows, size - 1), width, least_gain)
        self._weakest = np.minimum.accumulate(gains, axis=1)
        self._logs = -np.log1p(-np.minimum(gains, 1 - 1e-7))

    def _mean_log(self, taken: Mask) -> float:
        logs = self._logs[:, : taken.shape[1]]
        return float(np.add.reduce(logs, None, where=taken)) / len(logs)

    def offers(self) -> Offers:
        size, room = self._request.matrix.size, self._request.storage
        for least_gain, width in self._rungs:
            offer = self._offer(least_gain, width)
            if _STORAGE_MARGIN * offer.storage > room:
                yield from self._filling(room / size - 1, least_gain, width)
                return
            if offer.storage > size:
                yield offer

    def _filling(self, per_row: float, least_gain: float, width: int) -> Offers:
        """A rung that may not fit, with its threshold raised, and with a width that is sure to."""
        if per_row >= 1:
            yield self._offer(least_gain, min(width, int(per_row)))
        gains = np.sort(self._weakest[:, :width], axis=None)[::-1]
        allowed = int(((1 + per_row) / _STORAGE_MARGIN - 1) * len(self._weakest))
        if 0 < allowed < len(gains) and gains[0] > gains[allowed]:
            # A little higher, since entries that tie in the sample tie throughout a regular mesh.
            yield self._offer(max(least_gain, 1.001 * float(gains[allowed])), width)

    def _offer(self, least_gain: float, width: int) -> Offer:
        request, size = self._request, self._request.matrix.size
        weakest, rows = self._weakest[:, :width], len(self._weakest)
        taken = weakest > least_gain
        entries = np.add.reduce(taken, 1).tolist()
        storage = size + size * sum(entries) / rows
        # A row's work grows faster than its entries, and about as their square.
        typical = math.sqrt(sum(count * count for count in entries) / rows)
        # Rows that the width cuts short are as good as those of a higher threshold.
        threshold = sum(np.maximum(weakest[:, -1], least_gain).tolist()) / rows
        gain = _gain(self._mean_log(taken), threshold)
        last_steps = -_LAST_STEPS_PER_DIGIT * math.log10(request.rtol)
        offset = last_steps * (1 - 1 / gain) / math.sqrt(gain)
        return Offer(
            f"sparse:{max(entries)}",
            storage,
            cost(calls=6) + size * self._fitter.row_cost(typical, width),
            fsai_cost(size, storage),
            Prior(offset, 1 / gain),
            partial(self._built, least_gain, width),
        )

    def _built(self, least_gain: float, width: int) -> SparseMetric:
        """Its family is as wide as its longest row turns out."""
        T = self._fitter.factor(width, least_gain, self._request.budget)
        return SparseMetric(Sparse(self._fitter.size, int(np.diff(T.starts).max()) - 1), T)


def _gain(mean_log: float, threshold: float) -> float:
    return 1 + _GAIN * mean_log**0.75 * threshold**-0.25


KINDS = (Kind(Sparse, _offers, first_look=_first_look),)
