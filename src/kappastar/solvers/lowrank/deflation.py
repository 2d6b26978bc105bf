"""The best correction of rank r, which interlacing gives exactly.

With λ₁ ≤ … ≤ λ_d the eigenvalues of H, a correction of rank r can move the p largest and the r − p
smallest in among the others, and nothing better: K* is the least λ_(d−p) / λ_(r−p+1) over p.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kappastar.certificates.witnesses import Ritz
from kappastar.families import FamilyMetric, LowRank, LowRankMetric, Metric, Scalar
from kappastar.families.lowrank import RankFamily
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.eigenpairs import Eigenpairs, spectrum_ends
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate

# Moved eigenvalues land this factor inside the others. On the very edge, an error in a vector would
# show in κ at first order; far inside, G would be needlessly ill-conditioned.
_MARGIN = 2.0
# The frame stores a shrinking factor as its difference from 1, which loses anything smaller.
_LEAST_FACTOR = 128 * UNIT_ROUNDOFF


@dataclass(frozen=True)
class Deflation:
    """The best use of a rank on S H S, where S = diag(scaling), by the pairs known so far."""

    scaling: Array
    top: Eigenpairs
    bottom: Eigenpairs
    rank: int
    """Less than the number of pairs at each end."""

    @property
    def kappa(self) -> float:
        """Ritz values err inwards, so no correction of this rank does better with this scaling."""
        return max(1.0, float(self._ratios.min()))

    @property
    def moved(self) -> tuple[int, int]:
        """How many eigenvalues move at the top, and how many at the bottom."""
        from_top = int(self._ratios.argmin())
        return from_top, self.rank - from_top

    @property
    def errors(self) -> tuple[float, float]:
        """At the top and the bottom, the largest error of a pair that the metric relies on."""
        p, q = self.moved
        return float(self.top.errors[: p + 1].max()), float(self.bottom.errors[: q + 1].max())

    @property
    def window(self) -> tuple[float, float]:
        """The least and greatest eigenvalue that stay."""
        p, q = self.moved
        low, high = sorted((float(self.bottom.values[q]), float(self.top.values[p])))
        return low, high

    @property
    def outliers(self) -> tuple[Array, Array]:
        """The eigenvalues that move, and their vectors."""
        p, q = self.moved
        values = np.concatenate([self.top.values[:p], self.bottom.values[:q]])
        return values, np.hstack([self.top.vectors[:, :p], self.bottom.vectors[:, :q]])

    @property
    def _ratios(self) -> Array:
        return self.top.values[: self.rank + 1] / self.bottom.values[self.rank :: -1]

    def corrected(self, family: RankFamily) -> tuple[LowRankMetric, float, float]:
        """The metric, and the least and greatest eigenvalue that it should leave."""
        (low, high), (values, vectors) = self.window, self.outliers
        margin = min(_MARGIN, (high / low) ** 0.5)
        if family.rank > self.rank:  # With rank d there is one column more than there is use for.
            values = np.append(values, low)
            vectors = np.c_[vectors, self.bottom.vectors[:, self.moved[1]]]
        targets = np.clip(values, low * margin, high / margin)
        factors = np.maximum(np.sqrt(targets / values), _LEAST_FACTOR)
        # The ends can share an eigenspace. QR then replaces a later vector, which need not move.
        order = np.argsort(-abs(np.log(factors)), kind="stable")
        basis = np.linalg.qr(vectors[:, order]).Q
        metric = LowRankMetric(family, self.scaling, basis, factors[order] - 1)
        return metric, low, float((values * factors**2).max(initial=high))


def deflations(
    matrix: SPDMatrix, scaling: Array, rank: int, rng: np.random.Generator
) -> Iterator[Deflation]:
    """Ever more accurate deflations. Each step works on the end that is less well known."""
    rank = min(rank, matrix.size - 1)
    ends = spectrum_ends(matrix, scaling, rank + 1, rng)
    pairs = [next(end) for end in ends]
    while True:
        deflation = Deflation(scaling, pairs[0], pairs[1], rank)
        yield deflation
        worse = int(np.argmax(deflation.errors))
        better_pairs = next(ends[worse], None)
        if better_pairs is None:
            return
        pairs[worse] = better_pairs


def lowrank(
    matrix: SPDMatrix, family: LowRank | Scalar, tol: float, seed: int
) -> Iterator[Iterate]:
    """Solve `lowrank:R`, or `scalar` as rank 0. The caller stops it once `tol` is met."""
    rank = family.rank if isinstance(family, LowRank) else 0
    for deflation in deflations(matrix, np.ones(1), rank, np.random.default_rng(seed)):
        yield _iterate(deflation, family)


def _iterate(deflation: Deflation, family: LowRank | Scalar) -> Iterate:
    metric: Metric
    if isinstance(family, LowRank):
        metric, bottom, top = deflation.corrected(family)
    else:
        metric = FamilyMetric(family, family.identity())
        bottom, top = sorted(float(end.values[0]) for end in (deflation.bottom, deflation.top))
    accuracy = max(deflation.errors)
    if deflation.rank == family.size - 1:
        return Iterate(metric, bottom, top, accuracy)
    witness = Ritz(deflation.top.vectors, deflation.bottom.vectors)
    return Iterate(metric, bottom, top, accuracy, deflation.kappa, lambda: witness)
