"""The order of work: a start, then ever longer stages of descent, each measured and bounded."""

import math
from collections.abc import Iterator

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.baseline import baseline
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.products.baseline import estimate_baseline
from kappastar.solvers.products.bounds import Bounds
from kappastar.solvers.products.descent import Descent
from kappastar.solvers.products.frames import Task, Whitened, finished
from kappastar.solvers.products.spectrum import Spectrum

_FIRST_STAGE_ROUNDS, _STAGE_GROWTH = 6, 1.4
# The gap closes slowly at the end, so the work is capped: at some 400 rounds for a `tol` of 1%.
_LEAST_STAGES, _STAGES_PER_DIGIT = 6, 2
# A measurement is as fine as this share of the last gain or of the bracket, within these limits.
_ERROR_SHARE, _COARSEST, _FINEST = 0.1, 0.1, 1e-4
# It stops once this many stages together, which are over half its work, have closed less than
# this share of the bracket and have gained less than this multiple of `tol`.
_PATIENCE, _WORTHWHILE_SHARE, _WORTHWHILE_TOLERANCES = 2, 1 / 3, 5


def from_products(matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int) -> Iterator[Iterate]:
    """Ever better metrics and lower bounds for a family with Kronecker structure.

    The first metric is the identity, and one gives way only to another that measures better by
    more than the error of the measurement.
    """
    search = _Search(matrix, family, max(tol, 4 * _FINEST), np.random.default_rng(seed))
    for _ in search.run():
        yield search.iterate()
    yield search.iterate()


class _Search:
    def __init__(
        self, matrix: SPDMatrix, family: ExpFamily, tol: float, rng: np.random.Generator
    ) -> None:
        self._matrix, self._family, self._tol, self._rng = matrix, family, tol, rng
        self._bounds = Bounds(matrix, family, tol, rng)
        self._bound = self._bounds.best
        self._best = self._spectrum(FamilyMetric(family, family.identity()))
        finished(self._best.advance())

    def iterate(self) -> Iterate:
        best, bound = self._best, self._bound
        ends = best.bottom, best.top, best.error
        return Iterate(best.whitened.metric, *ends, bound.value, bound.witness)

    def run(self) -> Task[None]:
        yield
        descent = Descent(self._matrix, (yield from self._start()), self._rng)
        accuracy, history = _COARSEST, []
        digits = max(-math.log10(self._tol), 0)
        for stage in range(_LEAST_STAGES + round(_STAGES_PER_DIGIT * digits)):
            for _ in range(int(_FIRST_STAGE_ROUNDS * _STAGE_GROWTH**stage)):
                yield from descent.round()
            yield from self._challenge(descent.average, accuracy)
            yield from self._bounds.improve(descent)
            # The caller stops at a narrow bracket, so its upper end must be sure before it is one.
            yield from self._settle(accuracy)
            self._bound = self._bounds.best
            history.append(math.log(self._best.kappa))
            if stage > 0:
                gain = history[-2] - history[-1]
                accuracy = max(min(accuracy, _ERROR_SHARE * gain), accuracy / 3)
            if stage > _PATIENCE and not descent.is_rough and self._has_stalled(history):
                break
        yield from self._settle(0.0)

    def _start(self) -> Task[FamilyMetric]:
        """The baseline. Where the entries give it exactly, no later answer is worse."""
        matrix, family = self._matrix, self._family
        if matrix.diagonal is not None and all(slot.size == 1 for slot in family.slots):
            start = baseline(family, scipy.sparse.diags_array(matrix.diagonal, format="csr"))
        elif matrix.is_operator or matrix.is_sparse:
            return (yield from estimate_baseline(matrix, family, self._rng, fine_sweeps=0))
        else:
            start = baseline(family, matrix.entries)
        yield from self._challenge(start, _COARSEST)
        return self._best.whitened.metric

    def _has_stalled(self, history: list[float]) -> bool:
        gain = history[-1 - _PATIENCE] - history[-1]
        share = _WORTHWHILE_SHARE * self._width(self._best)
        return gain <= min(share, _WORTHWHILE_TOLERANCES * self._tol)

    def _challenge(self, metric: FamilyMetric, accuracy: float) -> Task[None]:
        """Measure only what it takes to tell: a loser is out as soon as its Ritz values say so."""
        rival, best = self._spectrum(metric), self._best
        while True:
            if rival.kappa < best.kappa and not self._is_settled(rival, accuracy):
                yield from rival.advance()
            elif rival.kappa * (1 + rival.error) < best.kappa:
                self._best = rival
                return
            elif self._is_settled(best, accuracy):
                return
            else:
                yield from best.advance()

    def _settle(self, accuracy: float) -> Task[None]:
        while not self._is_settled(self._best, accuracy):
            yield from self._best.advance()
        if self._best.is_singular:
            raise InputError(
                "the matrix is not positive definite: its products show it to be indefinite, or "
                "singular to working precision. Use --shift (shift=) to add a multiple of the "
                "identity"
            )

    def _is_settled(self, spectrum: Spectrum, accuracy: float) -> bool:
        accuracy = min(accuracy, _ERROR_SHARE * self._width(spectrum))
        return spectrum.is_settled(max(accuracy, min(self._tol / 4, _COARSEST)))

    def _width(self, spectrum: Spectrum) -> float:
        return math.log(spectrum.kappa / self._bounds.best.value)

    def _spectrum(self, metric: FamilyMetric) -> Spectrum:
        start = self._rng.standard_normal(self._matrix.size)
        return Spectrum(Whitened(self._matrix, metric), start)
