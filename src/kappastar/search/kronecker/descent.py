"""Stochastic descent on a smoothed log κ, in the moving frame.

The gradient of (log tr H̃ᵖ + log tr H̃⁻ᵖ)/p is Π(Q − P), with P ∝ H̃ᵖ and Q ∝ H̃⁻ᵖ of trace 1. One
Lanczos run gives a sample of both. A sample is a blend of all the extreme eigenvectors, so its
marginals have high rank, and it moves hundreds of eigenvalues where Ritz vectors would move a few.
"""

import math
from collections import deque

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.families.exp import Stacks, blockwise
from kappastar.linalg.arrays import Array, cholesky, power
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, Task, cost
from kappastar.search.balancing import overlap
from kappastar.search.kronecker.samples import Samples, resolving_steps, sample_ends

# The first round's step, in log κ, and its power p. Where log κ is below `_FULL_SPREAD`, both are
# scaled to it, so that κ = 1 is approached at a linear rate.
_FIRST_STEP, _FIRST_POWER, _FULL_SPREAD = 0.2, 16.0, 1.5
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
# However narrow the bracket at its start, the descent begins no older than this.
_OLDEST_START = 20.0
# The work of a round besides its products: mostly an eigendecomposition of each block.
_FLOPS_PER_CUBE, _CALLS_PER_ROUND = 30, 40
_KEPT_SAMPLES = 16


class Descent:
    """Its answer is `average`, a running mean of the iterates."""

    def __init__(
        self,
        matrix: SPDMatrix,
        start: FamilyMetric,
        width: float,
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        """The start is within `width` of the optimum in log κ, so no step need be longer."""
        self._matrix, self._rng, self._budget = matrix, rng, budget
        self.metric = self._start = start
        # The frame relative to the start's, and the mean of its square, which is G⁻¹ in that frame.
        self._relative = self._mean = start.family.identity()
        self._latest: deque[tuple[FamilyMetric, Array, Array]] = deque(maxlen=_KEPT_SAMPLES)
        self.rounds = 0
        self.is_rough = True
        """Whether the runs are still too short to see the bottom of the spectrum."""
        # The marginals of P + Q of late, in the frame of `metric`: where the two ends live.
        self._weights: Stacks = start.family.identity()
        shortest = _FIRST_STEP * _OLDEST_START**_STEP_EXPONENT
        first_step = np.clip(width, shortest, _FIRST_STEP)
        self._first_age = (first_step / _FIRST_STEP) ** (1 / _STEP_EXPONENT)
        self._kappa = 1 / matrix.precision
        self._longest = _FIRST_LENGTH * self._first_age
        self._last = np.zeros(matrix.size)

    @property
    def average(self) -> FamilyMetric:
        return self._start.moved([cholesky(M).mT for M in self._mean])

    def samples(self, metric: FamilyMetric, count: int) -> tuple[Array, Array]:
        """The latest samples of the two ends, at most this many, in a member's frame."""
        latest = list(self._latest)[-count:]
        V = np.column_stack([own.unwhiten(x) for own, x, _ in latest])
        Y = np.column_stack([own.whiten(y, transpose=True) for own, _, y in latest])
        return metric.whiten(V), metric.unwhiten(Y, transpose=True)

    def round(self) -> Task[None]:
        family, age = self.metric.family, self._first_age + self.rounds / _AGEING_ROUNDS
        samples = yield from self._sample(age**_LENGTH_EXPONENT)
        scale = min(math.log(samples.kappa) / _FULL_SPREAD, 1.0) + self._matrix.precision
        X, Y = samples.columns(_FIRST_POWER * age**_POWER_EXPONENT / scale, _SAMPLE_PARTS)
        step = _FIRST_STEP * age**_STEP_EXPONENT * scale / overlap(family)
        change = [_short_exponential(-step * Z) for Z in self._imbalance(X, Y)]
        self._latest.append((self.metric, X.sum(axis=1), Y.sum(axis=1)))
        self._relative = blockwise(np.matmul, change, self._relative)
        self.metric = self._start.moved(self._relative)
        self._kappa, self._last = samples.kappa, (X + Y).sum(axis=1)
        self.rounds += 1
        share = (_AVERAGING_POWER + 1) / (_AVERAGING_POWER + self.rounds)
        self._mean = blockwise(lambda M, E: M + share * (E.mT @ E - M), self._mean, self._relative)
        cubes = sum(slot.count * slot.size**3 for slot in family.slots)
        self._budget.charge(cost(calls=_CALLS_PER_ROUND, flops=_FLOPS_PER_CUBE * cubes))
        yield

    def _sample(self, thoroughness: float) -> Task[Samples]:
        size, framed = self._matrix.size, Framed(self._matrix, self.metric, self._budget)
        needed = resolving_steps(framed, self._kappa)
        steps = int(min(thoroughness * needed, self._longest))
        self.is_rough = steps < needed
        self._longest *= _LENGTH_GROWTH
        noise = _FRESH_NOISE / size**0.5 * self._rng.standard_normal(size)
        return sample_ends(framed, self._last + noise, steps)

    def _imbalance(self, X: Array, Y: Array) -> Stacks:
        """(P − Q)/(P + Q) for the marginals on each slot, with P + Q averaged over a few rounds.

        That is the natural scale for log κ, which moves by no more than the spread of a step.
        """
        share, tangent = max(_LATEST_SHARE, 1 / (1 + self.rounds / 4)), []
        for i, slot in enumerate(self.metric.family.slots):
            P, Q = slot.marginal(X), slot.marginal(Y)
            weight = self._weights[i] = (1 - share) * self._weights[i] + share * (P + Q)
            damping = _DAMPING * np.einsum("caa->ca", weight).mean() + np.finfo(float).tiny
            scaling = power(weight + damping * np.eye(slot.size), -1 / 2)
            tangent.append(scaling @ (P - Q) @ scaling)
        return tangent


def _short_exponential(Z: Array) -> Array:
    """exp Z to second order, which is positive definite for every symmetric Z."""
    return np.eye(Z.shape[-1]) + Z + Z @ Z / 2
