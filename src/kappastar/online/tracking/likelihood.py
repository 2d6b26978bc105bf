"""Tracking the covariance of observations, by their Gaussian likelihood, in a family's factors."""

import math
from collections.abc import Iterable

import numpy as np

from kappastar.errors import InputError
from kappastar.families import Family
from kappastar.families.exp import parse_exp_family
from kappastar.linalg.arrays import Array
from kappastar.manifolds import FamilyManifold
from kappastar.online.domains.base import Domain
from kappastar.online.learners.drift import DriftLearner
from kappastar.online.learners.safeguard import Safeguard
from kappastar.online.losses import Loss
from kappastar.online.tracking.covariances import ShrunkAverages
from kappastar.online.tracking.gaussian import Likelihood, likelihood_slope
from kappastar.online.tracking.goal import Averages, Goal, Sample
from kappastar.online.tracking.posterior import Posterior
from kappastar.online.tracking.reading import LOUDEST, QUIETEST

# From one batch to the whole past. A rate that is off by √2 adds 6% to the excess loss.
_RATES = (*(0.5**k for k in range(10)), 0.0)
# What a prior is worth, in samples for each row of a block. The diagonal one ignores units, and
# its last strength leaves an ill-conditioned covariance all but untouched.
_RIDGES, _DIAGONALS = (4, 1, 1 / 4, 1 / 16), (1, 1 / 16, 1e-4)
_RIVAL_RIDGES = (4, 1, 1 / 4, 1 / 16, 1 / 256, 1e-6)
# With the baselines a round holds some 600 copies of the factors: 1.5 GB at this many entries.
_MOST_ENTRIES = 300_000
# The loss grows exponentially as G shrinks, so the safeguard's steps change it by e at most.
_SAFEGUARD_REACH = 1.0


class _LikelihoodLearner(DriftLearner):
    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)
        self._experts = Posterior(domain.center)
        self._safeguard = Safeguard(domain.center, _SAFEGUARD_REACH)


class LikelihoodGoal(Goal):
    """The loss of data X is ½(tr(G⁻¹XXᵀ) + log det G)."""

    space: FamilyManifold
    lipschitz = math.inf

    def __init__(self, family: str | Family, size: int) -> None:
        parsed = parse_exp_family(family, size)
        if (entries := sum(slot.count * slot.size**2 for slot in parsed.slots)) > _MOST_ENTRIES:
            raise InputError(
                f"the factors of {parsed} have {entries:,} entries, and the likelihood tracks up "
                f"to {_MOST_ENTRIES:,}. Choose a family with smaller blocks or Kronecker factors"
            )
        self.space = FamilyManifold(parsed)
        # No step depends on the radius, so each eigenvalue can have the whole range of variances.
        self.largest_radius = 2 * math.log(LOUDEST / QUIETEST) * math.sqrt(size)

    def loss(self, data: Array, target: Array | None = None) -> Loss:
        return Likelihood.of(self.space, data)

    def sample(self, data: Array, center: Array | None = None) -> Sample | None:
        """The target is the likeliest multiple of the identity, which zero does not have."""
        variance = float(np.vdot(data, data)) / self.space.size
        return Sample(data, self.multiple_of_identity(variance)) if variance else None

    def advisers(self, cap: float | None) -> Averages:
        return ShrunkAverages.empty(self.space, _RATES, _RIDGES, _DIAGONALS, cap)

    def rivals(self) -> dict[str, Averages]:
        return {"arithmetic_average": ShrunkAverages.empty(self.space, _RATES, _RIVAL_RIDGES)}

    def drift_learner(self, domain: Domain) -> DriftLearner:
        return _LikelihoodLearner(domain)

    def total_loss(self, x: Array, chunks: Iterable[tuple[int, Array]]) -> tuple[float, Array]:
        total, gradient = 0.0, np.zeros(self.space.shape)
        for count, X in chunks:
            value, slope, _ = likelihood_slope(self.space, X, x)
            total, gradient = total + count * value, gradient + count * slope
        return total, gradient
