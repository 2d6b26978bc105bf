"""Low-rank corrections as offers: pivoted Cholesky for a kernel matrix, and deflation at a gap."""

from functools import partial

import numpy as np

from kappastar.families.family import Metric
from kappastar.families.kinds import Kind
from kappastar.families.lowrank.deflation import ritz_correction
from kappastar.families.lowrank.family import (
    Corrected,
    CorrectedMetric,
    DiagonalLowRank,
    LowRank,
    with_correction,
)
from kappastar.families.lowrank.gaps import MOST_STEPS, is_outside, outlying_vectors, ritz_values
from kappastar.families.lowrank.pivoted import noise_level, pivoted_cholesky, pivoted_cost
from kappastar.families.offers import (
    LARGE,
    Lead,
    Offer,
    Offers,
    Outlook,
    Prior,
    Request,
    iterations_for,
)
from kappastar.linalg.arrays import Array
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.framed import Framed
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.runtime.budget import cost

# A pivoted Cholesky of lower rank says nothing of how the spectrum decays.
_LEAST_RANK = 8
_DOUBT = 2.0
# Small enough to cost little more than a diagonal.
_SHOWN_RANK = 5
# The rank of a deflation is weighed for every split between the two ends, up to this.
_MOST_RANK = 200
# What is left has no outliers for CG to gain from, and takes this much longer than is usual.
_EVEN_SPECTRUM = 1.25
# A correction must promise to bring the total down to this share, or its own trial eats the gain.
_LEAST_SAVING = 0.85


def _offers(request: Request) -> Offers:
    matrix, size = request.matrix, request.matrix.size
    most = int(min(size / 4, (request.storage - size) / (size + 1)))
    if not matrix.is_sparse and most >= _LEAST_RANK:
        work = request.reading + pivoted_cost(size, _LEAST_RANK)
        yield Lead(work, partial(_pivoted, request, most), chance=1 / 2)


def _pivoted(request: Request, most: int, outlook: Outlook) -> Offers:
    """The rank that the allowance pays for, and higher ranks by its decay."""
    H, size = request.explicit.entries, request.matrix.size
    floor, rank = noise_level(H), max(_LEAST_RANK, int(min(most, outlook.storage / (size + 1))))
    while rank > _LEAST_RANK and pivoted_cost(size, rank) > outlook.allowance:
        rank = max(_LEAST_RANK, rank * 3 // 4)

    def prior(top: float) -> Prior:
        return Prior(iterations_for(max(top / floor, 1.1), request.rtol), doubt=_DOUBT)

    def built(rank: int) -> tuple[Offer, float, float]:
        """With it come the largest eigenvalue left, and what doubling the rank multiplies it by."""
        metric = pivoted_cholesky(H, floor, rank, request.budget)
        level = 1 / (metric.scaling[0] ** 2 * H[0, 0])
        values = level * np.append((1 + metric.correction) ** -2, 1)
        # Pivoting leaves about twice the least value that it takes, unless it ran out of them.
        top = 2 * values[min(rank, len(values)) - 1]
        decay = values[-2] / values[len(values) // 2] if len(values) > rank else 1.0
        return Offer.of(metric, prior(top), pivoted_cost(size, len(metric.correction))), top, decay

    offer, top, decay = built(rank)
    yield offer
    while decay < 1 and top > 4 * floor and 2 * rank <= most:
        rank, top = 2 * rank, top * decay
        family = DiagonalLowRank(size, rank)
        work = pivoted_cost(size, rank), cost(calls=1, entries=rank * size)
        build = partial(lambda rank: built(rank)[0], rank)
        yield Offer(family.spec, family.storage, *work, prior(top), build)


def _deflations(request: Request, metric: Preconditioner, run: ConjugateGradients) -> Offers:
    """The best number of outliers to move at each end within the storage, if there are any.

    A trial sees a repeated eigenvalue only once. So a metric may hold a correction already, whose
    vectors then compete with the new ones for the storage.
    """
    if not (isinstance(metric, Metric) and run.has_basis and 3 <= run.steps <= MOST_STEPS):
        return
    size, apply, (base, held) = request.matrix.size, metric.cost(), _split(metric)
    room = (request.storage - metric.storage) / (size + 1)
    most = int(min(_MOST_RANK, size / 4, held.shape[1] + room))
    if most < 1:
        return
    values, at_bottom, at_top = ritz_values(run.lanczos())
    least, greatest = values[[0, -1]]
    if held.size and at_bottom + at_top:
        moved = np.einsum("ij,ij->j", held, Framed(request.matrix, base, request.budget) @ held)
        below = moved[moved < values[min(at_bottom, len(values) - 1)]]
        above = moved[moved > values[max(0, len(values) - 1 - at_top)]]
        values = np.sort(np.concatenate([values, below, above]))
        at_bottom, at_top = at_bottom + len(below), at_top + len(above)
    low, high = np.indices((min(most, at_bottom) + 1, min(most, at_top) + 1)).reshape(2, -1)
    allowed = (low + high <= min(most, len(values) - 1)) & (low + high > 0)
    low, high = low[allowed], high[allowed]
    if not low.size:
        return
    ranks, kappas = low + high, values[-1 - high] / values[low]
    added = ranks - held.shape[1]
    applying = apply + cost(calls=0 if held.size else 0.5) + added * cost(entries=size)
    set_ups = cost(calls=30, numbers=run.steps * size) + ranks**2 * cost(flops=30 * size)
    set_ups += ranks * (request.product + 2 * apply + cost(flops=2 * run.steps * size))
    iterations = _EVEN_SPECTRUM * iterations_for(kappas, request.rtol)
    totals = set_ups + request.solves * iterations * (request.product + applying)
    best = int(np.argmin(totals))
    if totals[best] > _LEAST_SAVING * request.solves * run.steps * (request.product + apply):
        return
    window = float(values[low[best]]), float(values[-1 - high[best]])
    if not is_outside(np.array([least, greatest]), window).any():
        return
    rank = int(ranks[best])
    yield Offer(
        with_correction(base.family, rank).name,
        metric.storage + int(added[best]) * (size + 1),
        float(set_ups[best]),
        float(applying[best]),
        Prior(float(iterations[best])),
        partial(_deflated, request, metric, run, window, rank),
    )


def _split(metric: Metric) -> tuple[Metric, Array]:
    """Its base, and the vectors of its correction."""
    if isinstance(metric, CorrectedMetric):
        return metric.base, metric.basis
    return metric, np.empty((metric.family.size, 0))


def _deflated(
    request: Request,
    metric: Metric,
    run: ConjugateGradients,
    window: tuple[float, float],
    rank: int,
) -> Metric | None:
    """Move the eigenvalues outside the window to its middle."""
    base, held = _split(metric)
    found = base.whiten(outlying_vectors(run, window))
    vectors = np.hstack([held, found / np.linalg.norm(found, axis=0)])
    framed, middle = Framed(request.matrix, base, request.budget), np.sqrt(window[0] * window[1])
    if (moved := ritz_correction(framed, vectors, middle, rank)) is None:
        return None
    basis, correction = moved
    return with_correction(base.family, len(correction)).member(base, basis, correction)


def _first_look(request: Request) -> list[str]:
    if not 4 * _SHOWN_RANK <= request.matrix.size <= LARGE:
        return []
    family = DiagonalLowRank(request.matrix.size, _SHOWN_RANK)
    return [family.spec] if family.storage <= request.storage else []


KINDS = (
    Kind(LowRank),
    Kind(DiagonalLowRank, _offers, _deflations, _first_look),
    Kind(Corrected),
)
