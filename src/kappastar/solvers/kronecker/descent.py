"""Stochastic descent on a smoothed log κ, in the moving frame.

The gradient of (log tr H̃ᵖ + log tr H̃⁻ᵖ)/p is Π(Q − P), with P ∝ H̃ᵖ and Q ∝ H̃⁻ᵖ of trace 1. One
Lanczos run gives a sample of both. A sample is a blend of all the extreme eigenvectors, so its
marginals have high rank, and it moves hundreds of eigenvalues where Ritz vectors would move a few.
"""

import math

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array, power
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.kronecker.frames import (
    Task,
    Whitened,
    effort_of,
    marginal,
    moved,
    overlap,
)
from kappastar.solvers.kronecker.spectrum import Spectrum, resolving_steps

# The first round's step, in log κ, and its power p. Where log κ is below `_FULL_SPREAD`, both are
# scaled to it, so that κ = 1 is approached at a linear rate.
_FIRST_STEP, _FIRST_POWER, _FULL_SPREAD = 0.3, 16.0, 1.5
# With age = 1 + rounds/10, the step, p and the length of a Lanczos run go as these powers of it.
_AGEING_ROUNDS, _STEP_EXPONENT, _POWER_EXPONENT, _LENGTH_EXPONENT = 10, -0.75, 0.65, 0.4
# Far from the optimum, many rough rounds beat a few exact ones: runs start short, and grow.
_FIRST_LENGTH, _LENGTH_GROWTH = 6, 1.1
# A run starts from the last two samples, each of norm 1, and this much noise to find new outliers.
_FRESH_NOISE = 0.25
# Cross terms between Ritz vectors are pure noise, so a sample keeps them in several columns.
_SAMPLE_PARTS = 3
# The latest samples' share of the weights. Dividing a sample by itself alone would bias the step.
_LATEST_SHARE = 0.4
# Directions with less than this share of the mean weight get less than a whole step.
_DAMPING = 0.3
# The average weights round t as t³, which forgets the start but still smooths the noise.
_AVERAGING_POWER = 3
# One run keeps at most this many single-precision numbers (0.5 GB), but at least this many vectors.
_BASIS_ENTRIES, _LEAST_ROOM, _MOST_ROOM = 2**27, 16, 1000
# The effort of a round besides its products: mostly two eigendecompositions of each block.
_FLOPS_PER_CUBE, _CALLS_PER_ROUND = 40, 25


class Descent:
    """Its answer is `average`, a running geodesic mean of the iterates."""

    def __init__(self, matrix: SPDMatrix, start: FamilyMetric, rng: np.random.Generator) -> None:
        self._matrix, self._rng = matrix, rng
        self.metric = self.average = start
        self.weights: Stacks = start.family.identity()
        """The marginals of P + Q of late, in the frame of `metric`: where the two ends live."""
        self.rounds = self.products = 0
        self.is_rough = True
        """Whether the runs are still too short to see the bottom of the spectrum."""
        self._kappa = 1 / matrix.precision
        self._longest = float(_FIRST_LENGTH)
        self._samples = np.zeros(matrix.size)

    def round(self) -> Task[None]:
        family, age = self.metric.family, 1 + self.rounds / _AGEING_ROUNDS
        spectrum = yield from self._lanczos(age**_LENGTH_EXPONENT)
        scale = min(math.log(self._kappa) / _FULL_SPREAD, 1.0) + self._matrix.precision
        X, Y = spectrum.samples(_FIRST_POWER * age**_POWER_EXPONENT / scale, _SAMPLE_PARTS)
        if spectrum.is_singular:
            spectrum.whitened.refuse_if_negative(Y.sum(axis=1), X.sum(axis=1))
        step = _FIRST_STEP * age**_STEP_EXPONENT * scale / overlap(family)
        change = [_short_exponential(-step * Z) for Z in self._imbalance(X, Y)]
        self.metric = moved(self.metric, change)
        self._samples = (X + Y).sum(axis=1)
        self.rounds += 1
        share = (_AVERAGING_POWER + 1) / (_AVERAGING_POWER + self.rounds)
        self.average = self.average.towards(self.metric, share)
        cubes = sum(slot.count * slot.size**3 for slot in family.slots)
        yield effort_of(_FLOPS_PER_CUBE * cubes, _CALLS_PER_ROUND)

    def _lanczos(self, thoroughness: float) -> Task[Spectrum]:
        size, whitened = self._matrix.size, Whitened(self._matrix, self.metric)
        room = np.clip(_BASIS_ENTRIES // size, _LEAST_ROOM, _MOST_ROOM)
        wanted = min(thoroughness * resolving_steps(whitened, self._kappa), room)
        steps = int(min(wanted, self._longest))
        self.is_rough = self._longest < wanted / thoroughness
        self._longest = min(self._longest * _LENGTH_GROWTH, room)
        noise = _FRESH_NOISE / size**0.5 * self._rng.standard_normal(size)
        spectrum = Spectrum(whitened, self._samples + noise, steps)
        yield from spectrum.advance(steps)
        self._kappa, self.products = spectrum.kappa, self.products + steps
        return spectrum

    def _imbalance(self, X: Array, Y: Array) -> Stacks:
        """(P − Q)/(P + Q) for the marginals on each slot, with P + Q averaged over a few rounds.

        That is the natural scale for log κ, which moves by no more than the spread of a step.
        """
        share, tangent = max(_LATEST_SHARE, 1 / (1 + self.rounds / 4)), []
        for i, slot in enumerate(self.metric.family.slots):
            P, Q = marginal(slot, X), marginal(slot, Y)
            weight = self.weights[i] = (1 - share) * self.weights[i] + share * (P + Q)
            damping = _DAMPING * np.einsum("caa->ca", weight).mean() + np.finfo(float).tiny
            scaling = power(weight + damping * np.eye(slot.size), -1 / 2)
            tangent.append(scaling @ (P - Q) @ scaling)
        return tangent


def _short_exponential(Z: Array) -> Array:
    """exp Z to second order, which is positive definite for every symmetric Z."""
    return np.eye(Z.shape[-1]) + Z + Z @ Z / 2
