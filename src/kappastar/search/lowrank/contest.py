"""A contest among bases. For a given base the best correction is exact, so that decides."""

from collections.abc import Generator
from typing import TypeAlias

import numpy as np

from kappastar.families import Corrected, Metric
from kappastar.families.lowrank import Deflation, deflations
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget
from kappastar.search.iterate import Iterate
from kappastar.search.lowrank.interlacing import iterate_of

_Round: TypeAlias = Generator[Iterate, None, Deflation]

# Each eigenvalue is found to this share of the tolerance, which leaves room for the proof.
_SHARE_OF_TOLERANCE = 0.1
# A base that has lost is measured only this well, for the sake of the next refit.
_ROUGH = 0.03


class Contest:
    """The best base so far. Ritz values flatter, so only a settled one can take the lead."""

    best: Iterate
    """The leader's metric, with any lower end that `Narrowing` has found."""
    leader: Deflation

    def __init__(
        self,
        matrix: SPDMatrix,
        family: Corrected,
        tol: float,
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        self.matrix, self.family, self.rng, self.budget = matrix, family, rng, budget
        self.tol, self._accuracy = tol, _SHARE_OF_TOLERANCE * tol
        self._tried: list[Deflation] = []

    def enter(
        self, base: Metric, start: tuple[Array, Array] | None = None, *, to_the_end: bool = False
    ) -> _Round:
        """Measure a base. Unless its vectors are wanted, a loser is dropped early."""
        if (twin := self.twin_of(base)) is not None:
            return twin
        has_leader, rank, finest = bool(self._tried), self.family.rank, self._accuracy / 100
        for deflation in deflations(
            self.matrix, base, rank, self.rng, self.budget, start=start, accuracy=finest
        ):
            candidate = iterate_of(deflation, self.family)
            if candidate.accuracy <= self._accuracy:
                break
            has_lost = has_leader and deflation.kappa > self.best.upper
            if has_lost and (not to_the_end or candidate.accuracy <= _ROUGH):
                break
            yield self.best if has_leader else candidate
        self._tried = [*self._tried[:2], deflation]
        if not has_leader or candidate.upper < self.best.upper:
            self.best = self.best.with_upper(candidate) if has_leader else candidate
            self.leader = deflation
        yield self.best
        return deflation

    def twin_of(self, base: Metric) -> Deflation | None:
        """A change of scaling moves log κ by at most twice the spread of its logarithm."""
        for old in self._tried:
            if old.base is base:
                return old
            if base.family.is_diagonal:
                spread = np.ptp(np.log(abs(scaling_of(base) / scaling_of(old.base))))
                if 2 * spread <= self._accuracy:
                    return old
        return None


def scaling_of(diagonal: Metric) -> Array:
    return diagonal.whiten(np.ones(diagonal.family.size))
