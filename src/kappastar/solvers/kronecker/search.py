"""The order of work: a start, then ever longer stages of descent, each measured and bounded."""

import math
from collections.abc import Iterator
from itertools import accumulate, chain

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.baseline import baseline
from kappastar.linalg.budget import finished
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.kronecker.baseline import damped_baseline, estimate_baseline
from kappastar.solvers.kronecker.bounds import Bounds
from kappastar.solvers.kronecker.descent import Descent
from kappastar.solvers.kronecker.frames import Task, Whitened
from kappastar.solvers.kronecker.spectrum import Spectrum

_FIRST_STAGE_ROUNDS, _STAGE_GROWTH = 6, 1.4
# The gap closes slowly at the end, so the work is capped: at some 400 rounds for a `tol` of 1%.
_LEAST_STAGES, _STAGES_PER_DIGIT = 6, 2
# A measurement is as fine as this share of the last gain or of the bracket, within these limits.
_ERROR_SHARE, _COARSEST, _FINEST = 0.1, 0.1, 1e-4
# In a bracket that stays wide, even the last measurement need be no finer than this.
_ENOUGH = 0.01
# The exact baseline of a dense matrix cannot pause, so it is for sizes where it takes seconds.
_LARGEST_EXACT_BASELINE, _BASELINE_SECONDS_PER_ENTRY = 3000, 2e-7
# It stops once this many stages together, which are over half its work, have closed less than
# this share of the bracket and have gained less than this multiple of `tol`.
_PATIENCE, _WORTHWHILE_SHARE, _WORTHWHILE_TOLERANCES = 2, 1 / 3, 5


def from_products(matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int) -> Iterator[Iterate]:
    """Ever better metrics and lower bounds for a family with Kronecker structure.

    The first metric is the identity, and one gives way only to another that measures better by
    more than the error of the measurement.
    """
    search = _Search(matrix, family, max(tol, 4 * _FINEST), np.random.default_rng(seed))
    for effort in accumulate(chain(search.run(), [0.0])):
        yield search.iterate(effort)


class _Search:
    def __init__(
        self, matrix: SPDMatrix, family: ExpFamily, tol: float, rng: np.random.Generator
    ) -> None:
        self._matrix, self._family, self._tol, self._rng = matrix, family, tol, rng
        self._bounds = Bounds(matrix, family, tol, rng)
        self._bound = self._bounds.best
        self._best = self._spectrum(FamilyMetric(family, family.identity()))
        finished(self._best.advance())

    def iterate(self, effort: float) -> Iterate:
        best, bound = self._best, self._bounds.best
        # The caller stops at a narrow bracket, so the upper end must be sure before it sees one.
        if self._width(best) > 2 * self._tol or self._is_settled(best, 0.0):
            self._bound = bound
        ends = best.bottom, best.top, best.error
        lower, witness = self._bound.value, self._bound.witness
        return Iterate(best.whitened.metric, *ends, lower, witness, self._look_again, effort)

    def run(self) -> Task[None]:
        yield 0.0
        yield from self._challenge((yield from self._starts()), _COARSEST)
        descent = Descent(self._matrix, self._best.whitened.metric, self._rng)
        accuracy, history = _COARSEST, [math.log(self._best.kappa)]
        digits = max(-math.log10(self._tol), 0)
        for stage in range(_LEAST_STAGES + round(_STAGES_PER_DIGIT * digits)):
            rounds = descent.rounds + int(_FIRST_STAGE_ROUNDS * _STAGE_GROWTH**stage)
            # No stage is cheaper than measuring its result.
            products = descent.products + self._best.steps
            while descent.rounds < rounds or descent.products < products:
                yield from descent.round()
            yield from self._bounds.improve(descent)
            yield from self._challenge([descent.average], accuracy)
            history.append(math.log(self._best.kappa))
            accuracy = max(min(accuracy, _ERROR_SHARE * (history[-2] - history[-1])), accuracy / 3)
            if stage > _PATIENCE and not descent.is_rough and self._has_stalled(history):
                break
        yield from self._challenge([], 0.0)

    def _starts(self) -> Task[list[FamilyMetric]]:
        """Where the entries give the baseline exactly it is one, so that no answer is worse."""
        matrix, family = self._matrix, self._family
        damped = yield from damped_baseline(self._best, self._rng)
        if matrix.diagonal is not None and all(slot.size == 1 for slot in family.slots):
            start = baseline(family, scipy.sparse.diags_array(matrix.diagonal, format="csr"))
        elif matrix.is_operator or matrix.is_sparse or matrix.size > _LARGEST_EXACT_BASELINE:
            start = yield from estimate_baseline(matrix, family, self._rng, fine_sweeps=0)
        else:
            start = baseline(family, matrix.entries)
            yield matrix.size**2 * _BASELINE_SECONDS_PER_ENTRY
        return [start, damped]

    def _has_stalled(self, history: list[float]) -> bool:
        gain = history[-1 - _PATIENCE] - history[-1]
        share = _WORTHWHILE_SHARE * self._width(self._best)
        return gain <= min(share, _WORTHWHILE_TOLERANCES * self._tol)

    def _challenge(self, metrics: list[FamilyMetric], accuracy: float) -> Task[None]:
        """Measure only the leader: the others' Ritz values already show that they are no better."""
        field = [self._best, *map(self._spectrum, metrics)]
        while True:
            leader = min(field, key=lambda spectrum: spectrum.kappa)
            if not self._is_settled(leader, accuracy):
                yield from leader.advance()
            elif leader is self._best or leader.kappa * (1 + leader.error) < self._best.kappa:
                break
            else:
                field.remove(leader)
        if leader.is_singular:
            raise InputError(
                "the matrix is not positive definite: its products show it to be indefinite, or "
                "singular to working precision. Use --shift (shift=) to add a multiple of the "
                "identity"
            )
        self._best = leader

    def _look_again(self) -> None:
        """An eigenvalue that the start all but missed still grows exponentially with the steps."""
        finished(self._best.advance(self._best.steps))

    def _is_settled(self, spectrum: Spectrum, accuracy: float) -> bool:
        blur = _ERROR_SHARE * self._width(spectrum)
        finest = max(self._tol / 4, min(blur / 4, _ENOUGH))
        return spectrum.is_settled(min(max(min(accuracy, blur), finest), _COARSEST))

    def _width(self, spectrum: Spectrum) -> float:
        return math.log(spectrum.kappa / self._bounds.best.value)

    def _spectrum(self, metric: FamilyMetric) -> Spectrum:
        start = self._rng.standard_normal(self._matrix.size)
        return Spectrum(Whitened(self._matrix, metric), start)
