"""The mean of a stream that drifts."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.online.learners.experts import shared

# From the last observation, for a random walk, to the whole past.
_RATES = np.array([*(0.5**k for k in range(11)), 0.0])


@dataclass(frozen=True)
class MovingMean:
    """Moving averages at many rates, weighted by Bayes's rule under the covariance of the moment.

    Attributes:
        averages: One to a row. Each moves its rate's share of the way, or 1/t if that is more.
    """

    averages: Array
    weights: Array
    count: int = 1

    @classmethod
    def at(cls, first: Array) -> Self:
        return cls(np.tile(first, (len(_RATES), 1)), np.full(len(_RATES), 1 / len(_RATES)))

    @property
    def value(self) -> Array:
        # About one of the averages, so that a constant column has a residual of exactly zero.
        return np.asarray(self.averages[-1] + self.weights @ (self.averages - self.averages[-1]))

    def after(self, x: Array, covariance: FamilyMetric) -> Self:
        errors, t = x - self.averages, self.count + 1
        squares = np.vecdot(errors, covariance.solve(errors.T).T)
        # A round that surprises every average shows a burst, and says little of the mean.
        excess = (squares - squares.min()) / max(1, squares.min() / len(x))
        # Sharing comes first, or an average left far behind by a jump would bias every forecast.
        weights = shared(self.weights, t) * np.exp(-excess / 2)
        averages = self.averages + np.maximum(_RATES, 1 / t)[:, None] * errors
        return type(self)(averages, weights / weights.sum(), t)
