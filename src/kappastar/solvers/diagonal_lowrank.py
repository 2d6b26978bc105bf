"""A diagonal scaling and a correction of rank r together. Only an upper bound is known."""

from collections.abc import Iterator

import numpy as np

from kappastar.families import DiagonalLowRank, FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.eigenpairs import spectrum_ends
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.lowrank import Deflation, deflations

# Each eigenvalue is found to this share of the tolerance, which leaves room for the proof.
_SHARE_OF_TOLERANCE = 0.05


def diagonal_lowrank(
    matrix: SPDMatrix, family: DiagonalLowRank, tol: float, seed: int, diagonal_metric: FamilyMetric
) -> Iterator[Iterate]:
    """Never worse than the given diagonal, Jacobi or no scaling, with its best correction."""
    rng = np.random.default_rng(seed)
    best: Iterate | None = None
    for scaling in _starts(matrix, diagonal_metric):
        for deflation in deflations(matrix, scaling, family.rank, rng):
            candidate = Iterate(*deflation.corrected(family), max(deflation.errors))
            if best is None or candidate.upper < best.upper:
                best = candidate
            yield best
            if deflation.kappa > best.upper or candidate.accuracy <= _SHARE_OF_TOLERANCE * tol:
                break


def kappa_by_rank(
    matrix: SPDMatrix, diagonal_metric: FamilyMetric, max_rank: int, tol: float, seed: int
) -> Array:
    """Estimates of κ for this diagonal with its best correction of rank 0, 1, …, `max_rank`."""
    ranks = np.minimum(np.arange(max_rank + 1), matrix.size - 1)
    scaling = diagonal_metric.frame[0].ravel()
    ends = spectrum_ends(matrix, scaling, int(ranks[-1]) + 1, np.random.default_rng(seed))
    settled = []
    for end in ends:
        for pairs in end:
            if pairs.errors.max() <= tol / 2:
                break
        settled.append(pairs)
    return np.array([Deflation(scaling, settled[0], settled[1], rank).kappa for rank in ranks])


def _starts(matrix: SPDMatrix, diagonal_metric: FamilyMetric) -> Iterator[Array]:
    given = diagonal_metric.frame[0].ravel()
    yield given
    jacobi = [] if matrix.diagonal is None else [matrix.diagonal**-0.5]
    yield from (*jacobi, np.ones(matrix.size))
