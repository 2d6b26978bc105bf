"""A diagonal scaling and a correction of rank r together. Only an upper bound is known.

For a given scaling the best correction is exact. The scaling starts as the best diagonal, Jacobi
or none, and is then refitted to what the correction leaves, as in principal-axis factor analysis.
"""

from collections.abc import Generator, Iterator

import numpy as np

from kappastar.families import DiagonalLowRank, FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.eigenpairs import spectrum_ends
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.lowrank.deflation import Deflation, deflations

# Each eigenvalue is found to this share of the tolerance, which leaves room for the proof.
_SHARE_OF_TOLERANCE = 0.1
# A refit goes on while κ falls by this share of the tolerance, with this many lapses allowed.
_WORTHWHILE_SHARE, _LAPSES, _MAX_REFITS = 0.25, 2, 60
# A scaling that has lost is measured only this well, for the sake of the next refit.
_ROUGH = 0.03
# One refit shrinks no entry of the diagonal by more than this factor.
_LEAST_REMAINDER = 1e-3


def diagonal_lowrank(
    matrix: SPDMatrix, family: DiagonalLowRank, tol: float, seed: int, diagonal_metric: FamilyMetric
) -> Iterator[Iterate]:
    """Never worse than the given diagonal, Jacobi or no scaling, with its best correction."""
    contest = _Contest(matrix, family, tol, np.random.default_rng(seed))
    given = diagonal_metric.frame[0].ravel()
    deflation = yield from contest.enter(given)
    if matrix.diagonal is not None:
        jacobi = matrix.diagonal**-0.5
        if contest.is_new(jacobi):
            deflation = yield from contest.enter(jacobi, to_the_end=True)
        yield from _refits(contest, deflation, matrix.diagonal, tol)
    if contest.is_new(unscaled := np.ones(matrix.size)):
        yield from contest.enter(unscaled)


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


class _Contest:
    """The best scaling so far. Ritz values flatter, so only a settled one can take the lead."""

    def __init__(
        self, matrix: SPDMatrix, family: DiagonalLowRank, tol: float, rng: np.random.Generator
    ) -> None:
        self._matrix, self._family, self._rng = matrix, family, rng
        self._accuracy = _SHARE_OF_TOLERANCE * tol
        self._best: Iterate | None = None
        self._tried: list[Array] = []

    def is_new(self, scaling: Array) -> bool:
        """A change of scaling moves log κ by at most twice the spread of its logarithm."""
        return all(2 * np.ptp(np.log(scaling / old)) > self._accuracy for old in self._tried)

    def enter(
        self, scaling: Array, *, to_the_end: bool = False
    ) -> Generator[Iterate, None, Deflation]:
        """Measure a scaling. Unless its vectors are wanted, a loser is dropped early."""
        self._tried = [*self._tried[:2], scaling]
        for deflation in deflations(self._matrix, scaling, self._family.rank, self._rng):
            candidate = Iterate(*deflation.corrected(self._family), max(deflation.errors))
            yield self._best or candidate
            if candidate.accuracy <= self._accuracy:
                break
            has_lost = self._best is not None and deflation.kappa > self._best.upper
            if has_lost and (not to_the_end or candidate.accuracy <= _ROUGH):
                break
        if self._best is None or candidate.upper < self._best.upper:
            self._best = candidate
        yield self._best
        return deflation


def _refits(
    contest: _Contest, deflation: Deflation, diagonal: Array, tol: float
) -> Iterator[Iterate]:
    least, lapses = deflation.kappa, 0
    for _ in range(_MAX_REFITS):
        scaling = _refitted(deflation, diagonal)
        if not contest.is_new(scaling):
            return
        deflation = yield from contest.enter(scaling, to_the_end=True)
        lapses += deflation.kappa * (1 + _WORTHWHILE_SHARE * tol) > least
        least = min(least, deflation.kappa)
        if lapses == _LAPSES:
            return


def _refitted(deflation: Deflation, diagonal: Array) -> Array:
    """Jacobi's scaling of what is left once the moved eigenvalues sit at the mean of the others.

    If H is in the family, its own diagonal part is a fixed point.
    """
    values, vectors = deflation.outliers
    scaled = diagonal * deflation.scaling**2
    low, high = deflation.window
    mean = np.clip((scaled.sum() - values.sum()) / (len(scaled) - len(values)), low, high)
    remainder = np.maximum(scaled - vectors**2 @ (values - mean), _LEAST_REMAINDER * scaled)
    return deflation.scaling / np.sqrt(remainder / mean)
