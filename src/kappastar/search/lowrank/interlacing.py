"""The best correction of rank r, which interlacing gives exactly.

With λ₁ ≤ … ≤ λ_d the eigenvalues of H, a correction of rank r can move the p largest and the r − p
smallest in among the others, and nothing better: κ* is the least λ_(d−p) / λ_(r−p+1) over p.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from kappastar.certificates.witnesses import Ritz
from kappastar.families import Corrected, CorrectedMetric, Metric, Scalar
from kappastar.families.lowrank import Deflation, deflations, ends_in_frame
from kappastar.linalg.arrays import Array
from kappastar.linalg.eigenpairs import is_direct, prepared_for_pairs
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget
from kappastar.search.fitted import measurements
from kappastar.search.iterate import Iterate, Start

# Moved eigenvalues land this factor inside the others. On the very edge, an error in a vector would
# show in κ at first order; far inside, G would be needlessly ill-conditioned.
_MARGIN = 2.0
# A refutation that new vectors have not mended after so many tries is due to rounding.
_MAX_RESTARTS = 3


def lowrank(
    matrix: SPDMatrix,
    family: Corrected | Scalar,
    tol: float,
    seed: int,
    budget: Budget | None = None,
    start: Start | None = None,
) -> Iterator[Iterate]:
    """Solve `lowrank:R`, or `scalar` as rank 0. The caller stops it once `tol` is met."""
    budget, rng = budget or Budget(), np.random.default_rng(seed)
    rank = family.rank if isinstance(family, Corrected) else 0
    matrix, unit = prepared_for_pairs(matrix, rank + 1, budget), Scalar(matrix.size).unit()
    vectors = None if start is None else start_vectors(start)
    if isinstance(family, Scalar) and vectors is None and not is_direct(matrix.size, 1):
        yield from measurements(matrix, unit, tol, rng, budget, witnessed=True)
        return
    for restarts_left in range(_MAX_RESTARTS, -1, -1):
        refutations: list[None] = []
        for deflation in deflations(matrix, unit, rank, rng, budget, start=vectors):
            iterate = iterate_of(deflation, family)
            if deflation.rank < family.size - 1:
                # Ritz values err inwards, so no correction of this rank does better.
                witness = partial(Ritz, *deflation.vectors)
                iterate = replace(iterate, lower=deflation.kappa, witness=witness)
            yield replace(iterate, refute=partial(refutations.append, None))
            if refutations and restarts_left and iterate.guessed:
                break
        else:
            return
        # LOBPCG has settled beside an eigenvalue. Lanczos in the corrected frame finds its vector.
        extremes = Extremes(Framed(matrix, iterate.metric, budget), rng, keep_vectors=True)
        missed = iterate.metric.whiten(
            np.stack(extremes.settle(tol, budget).vectors(), 1), transpose=True
        )
        vectors = (
            np.c_[deflation.top.vectors, missed[:, 0]],
            np.c_[deflation.bottom.vectors, missed[:, 1]],
        )


def iterate_of(deflation: Deflation, family: Corrected | Scalar) -> Iterate:
    """The corrected metric, with the eigenvalues that it should leave."""
    (low, high), guessed = deflation.window, not is_direct(family.size, deflation.rank + 1)
    if isinstance(family, Scalar):
        return Iterate(family.unit(), low, high, max(deflation.errors), guessed=guessed)
    margin = min(_MARGIN, (high / low) ** 0.5)
    metric, highest = deflation.corrected(family, low * margin, high / margin)
    return Iterate(metric, low, max(high, highest), max(deflation.errors), guessed=guessed)


def start_vectors(start: Start) -> tuple[Array, Array] | None:
    """What an earlier answer knows of the eigenvectors at the top and at the bottom."""
    if isinstance(start.witness, Ritz):
        return start.witness.X, start.witness.Y
    if not isinstance(start.metric, CorrectedMetric):
        return None
    _, basis, values = start.metric.factors
    return basis[:, values > 1], basis[:, values < 1]


def kappa_by_rank(
    matrix: SPDMatrix,
    base: Metric,
    max_rank: int,
    tol: float,
    seed: int,
    budget: Budget | None = None,
) -> Array:
    """Estimates of κ for this metric with its best correction of rank 0, 1, …, `max_rank`."""
    budget, ranks = budget or Budget(), np.minimum(np.arange(max_rank + 1), matrix.size - 1)
    count, settled = int(ranks[-1]) + 1, []
    matrix = prepared_for_pairs(matrix, count, budget)
    for end in ends_in_frame(matrix, base, count, np.random.default_rng(seed), budget):
        for pairs in end:
            if pairs.errors.max() <= tol / 2 or budget.expired:
                break
        settled.append(pairs.values)
    top, bottom = settled
    return np.array([max(1.0, (top[: rank + 1] / bottom[rank::-1]).min()) for rank in ranks])
