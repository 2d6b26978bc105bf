"""The order of work: a start, then ever longer stages of descent, each measured and bounded."""

from collections.abc import Iterator

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.baseline import baseline
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.products.baseline import estimate_baseline
from kappastar.solvers.products.descent import Descent
from kappastar.solvers.products.frames import Task, Whitened, finished
from kappastar.solvers.products.spectrum import Spectrum

# The descent does better than more sweeps would.
_START_SWEEPS = 3
_FIRST_STAGE_ROUNDS, _STAGE_GROWTH, _MAX_STAGES = 5, 1.5, 14
# A measurement is as fine as this share of the last gain, within these limits.
_SHARE_OF_GAIN, _COARSEST, _FINEST = 0.1, 0.1, 1e-4
# It stops once this many stages together, which are over half its work, gain less than `tol`.
_PATIENCE = 2


def from_products(matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int) -> Iterator[Iterate]:
    """Ever better metrics and lower bounds for a family with Kronecker structure.

    The first metric is the identity, and one gives way only to another that measures better by
    more than the error of the measurement.
    """
    search = _Search(matrix, family, tol, np.random.default_rng(seed))
    for _ in search.run():
        yield search.iterate()
    yield search.iterate()


class _Search:
    def __init__(
        self, matrix: SPDMatrix, family: ExpFamily, tol: float, rng: np.random.Generator
    ) -> None:
        self._matrix, self._family, self._tol, self._rng = matrix, family, tol, rng
        self._best = self._spectrum(FamilyMetric(family, family.identity()))
        finished(self._best.advance())

    def iterate(self) -> Iterate:
        best = self._best
        return Iterate(best.whitened.metric, best.bottom, best.top, best.error)

    def run(self) -> Task[None]:
        yield
        yield from self._challenge((yield from self._baseline()), _COARSEST)
        descent = Descent(self._matrix, self._best.whitened.metric, self._best.kappa, self._rng)
        finest = max(self._tol / 4, _FINEST)
        accuracy, history = _COARSEST, [self._best.kappa]
        for stage in range(_MAX_STAGES):
            for _ in range(int(_FIRST_STAGE_ROUNDS * _STAGE_GROWTH**stage)):
                yield from descent.round()
            yield from self._challenge(descent.average, accuracy)
            history.append(self._best.kappa)
            gain = history[-2] / history[-1] - 1
            accuracy = max(finest, min(accuracy, _SHARE_OF_GAIN * gain), accuracy / 4)
            if stage > _PATIENCE and history[-1 - _PATIENCE] <= history[-1] * (1 + 4 * finest):
                break
        while not self._best.is_settled(finest):
            yield from self._best.advance()

    def _baseline(self) -> Task[FamilyMetric]:
        matrix, family = self._matrix, self._family
        if matrix.is_operator or matrix.is_sparse:
            return (yield from estimate_baseline(matrix, family, self._rng, _START_SWEEPS))
        return baseline(family, matrix.entries)

    def _challenge(self, metric: FamilyMetric, accuracy: float) -> Task[None]:
        """Measure only what it takes to tell: a loser is out as soon as its Ritz values say so."""
        rival, best = self._spectrum(metric), self._best
        while True:
            if rival.kappa < best.kappa and not rival.is_settled(accuracy):
                yield from rival.advance()
            elif rival.kappa * (1 + rival.error) < best.kappa:
                self._best = rival
                return
            elif best.is_settled(accuracy):
                return
            else:
                yield from best.advance()

    def _spectrum(self, metric: FamilyMetric) -> Spectrum:
        start = self._rng.standard_normal(self._matrix.size)
        return Spectrum(Whitened(self._matrix, metric), start)
