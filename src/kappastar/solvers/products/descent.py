"""Stochastic descent on a smoothed log κ, in the moving frame.

The gradient of (log tr H̃ᵖ + log tr H̃⁻ᵖ)/p is Π(Q − P), with P ∝ H̃ᵖ and Q ∝ H̃⁻ᵖ of trace 1. One
Lanczos run gives a sample of both. A sample is a blend of all the extreme eigenvectors, so its
marginals have high rank, and it moves hundreds of eigenvalues where Ritz vectors would move a few.
"""

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.families.slots import Slot
from kappastar.linalg.arrays import Array, expm, power
from kappastar.linalg.definiteness import not_definite
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.products.frames import (
    Task,
    Whitened,
    between,
    marginal,
    mean_eigenvalue,
    moved,
)
from kappastar.solvers.products.spectrum import Spectrum, resolving_steps

# The first round's step, in log κ, and its power p. The step falls and p grows as √rounds, from
# about this round on.
_FIRST_STEP, _FIRST_POWER, _COOLING_ROUNDS = 0.3, 16.0, 10
# A run starts from the last two samples, each of norm 1, and this much noise to find new outliers.
_FRESH_NOISE = 0.5
# Cross terms between Ritz vectors are pure noise, so a sample keeps them in several columns.
_SAMPLE_PARTS = 3
# Directions with less than this share of the mean weight get less than a whole step.
_DAMPING = 0.3
# The average weights round t as t³, which forgets the start but still smooths the noise.
_AVERAGING_POWER = 3
# One run keeps at most this many single-precision numbers (0.5 GB), but at least this many vectors.
_BASIS_ENTRIES, _LEAST_ROOM, _MOST_ROOM = 2**27, 16, 1000


class Descent:
    """Its answer is `average`, a running geodesic mean of the iterates."""

    def __init__(
        self, matrix: SPDMatrix, start: FamilyMetric, kappa: float, rng: np.random.Generator
    ) -> None:
        self._matrix, self._kappa, self._rng = matrix, kappa, rng
        self.metric = self.average = start
        self.rounds = 0
        self.X = self.Y = np.zeros((matrix.size, _SAMPLE_PARTS))
        """The latest samples of the top and the bottom, in the frame of `metric`."""

    def round(self) -> Task[None]:
        cooling = (1 + self.rounds / _COOLING_ROUNDS) ** 0.5
        X, Y = yield from self._samples(_FIRST_POWER * cooling)
        family = self.metric.family
        # The moves of the slots that overlap add up.
        overlap = sum(slot.indices.size for slot in family.slots) / family.size
        step = _FIRST_STEP / cooling / overlap
        change = [expm(-step * _imbalance(slot, X, Y)) for slot in family.slots]
        self.metric = moved(self.metric, change)
        # H·Tᵀx and Tᵀy stay put, so that no sample gains a part from the other end.
        self.X, self.Y = family.apply(change, X), FamilyMetric(family, change).unwhiten(Y)
        self.rounds += 1
        share = (_AVERAGING_POWER + 1) / (_AVERAGING_POWER + self.rounds)
        self.average = between(self.average, self.metric, share)

    def _samples(self, exponent: float) -> Task[tuple[Array, Array]]:
        size = self._matrix.size
        whitened = Whitened(self._matrix, self.metric)
        room = int(np.clip(_BASIS_ENTRIES // size, _LEAST_ROOM, _MOST_ROOM))
        steps = min(resolving_steps(whitened, self._kappa), room)
        noise = _FRESH_NOISE / size**0.5 * self._rng.standard_normal(size)
        spectrum = Spectrum(whitened, (self.X + self.Y).sum(axis=1) + noise, steps)
        yield from spectrum.advance(steps)
        self._kappa = spectrum.kappa
        X, Y = spectrum.samples(exponent, _SAMPLE_PARTS)
        if spectrum.looks_indefinite:
            self._refuse_if_negative(
                *(self.metric.whiten(V.sum(1), transpose=True) for V in (Y, X))
            )
        return X, Y

    def _refuse_if_negative(self, *vectors: Array) -> None:
        matrix = self._matrix
        smallest, largest = (float(v @ (matrix @ v) / (v @ v)) for v in vectors)
        if smallest <= 0:
            raise not_definite(smallest, largest, matrix.precision, matrix.shift)


def _imbalance(slot: Slot, X: Array, Y: Array) -> Array:
    """(P − Q)/(P + Q) for the marginals on a slot. Its eigenvalues lie between −1 and 1.

    That is the natural scale for log κ, which moves by no more than the spread of a step.
    """
    P, Q = marginal(slot, X), marginal(slot, Y)
    total = P + Q
    damping = _DAMPING * mean_eigenvalue(total) + np.finfo(float).tiny
    scaling = power(total + damping * np.eye(slot.size), -1 / 2)
    return scaling @ (P - Q) @ scaling
