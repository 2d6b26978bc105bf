"""Draws with the gradient of the log density at each, and what they say a metric is worth."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from kappastar.families import Metric
from kappastar.linalg.arrays import Array

# Judging a metric costs the square of this, and more pairs would seldom change the verdict.
MOST_HELD_OUT = 64


@dataclass(frozen=True, eq=False)
class Pairs:
    """A draw and its gradient in each column, both centred and divided by √count.

    So X Xᵀ is the covariance of the draws and G Gᵀ that of the gradients. For a Gaussian each is
    the other's inverse. Nothing here depends on the sign of the gradients.
    """

    X: Array
    G: Array

    @classmethod
    def from_rows(cls, draws: Array, gradients: Array) -> "Pairs":
        weight = len(draws) ** -0.5
        X, G = (np.ascontiguousarray((A - A.mean(axis=0)).T) * weight for A in (draws, gradients))
        return cls(X, G)

    @property
    def size(self) -> int:
        return self.X.shape[0]

    @property
    def count(self) -> int:
        return self.X.shape[1]

    def whitened(self, metric: Metric) -> "Pairs":
        """The pairs in the coordinates where the metric is the identity."""
        return Pairs(metric.whiten(self.X), metric.unwhiten(self.G, transpose=True))

    def divergence(self, metric: Metric) -> float:
        """The Fisher divergence from a Gaussian of this covariance, at its best scale.

        It leaves out a constant.
        """
        white = self.whitened(metric)
        return 2 * float(np.linalg.norm(white.X) * np.linalg.norm(white.G))

    def folds(self, number: int) -> Iterator[tuple["Pairs", "Pairs"]]:
        """Pairs to fit and pairs held out, latest first. Neighbours are alike, so folds are runs.

        Those held out keep the common centre, so that a drift counts as a long direction.
        """
        for fold in reversed(np.array_split(np.arange(self.count), number)):
            rest = (np.delete(A, fold, axis=1).T * math.sqrt(self.count) for A in (self.X, self.G))
            held = fold[:: math.ceil(len(fold) / MOST_HELD_OUT)]
            weight = math.sqrt(self.count / len(held))
            yield Pairs.from_rows(*rest), Pairs(weight * self.X[:, held], weight * self.G[:, held])

    def leapfrog_steps(self) -> float:
        """About how many steps a trajectory needs under the identity metric, up to a constant.

        It must last as long as the widest standard deviation, and its step falls as the fourth
        root of Σλ⁻², over the eigenvalues λ of the covariance. Traces alone would overlook one bad
        direction among a thousand.
        """
        variances = self.variances()
        return math.sqrt(variances.max() * np.linalg.norm(1 / variances))

    def variances(self) -> Array:
        """The spectrum λ of the covariance, from that of X Xᵀ − G Gᵀ, which is λ − 1/λ.

        Near a good metric the two terms have the same sampling noise, and it cancels. Alone, either
        would hide a misfit by a factor of five or more.
        """
        both = np.hstack([self.X, self.G])
        if self.size > 2 * self.count:
            both = np.asarray(np.linalg.qr(both, mode="r"))
        X, G = np.hsplit(both, 2)
        found = np.exp(np.arcsinh(np.linalg.eigvalsh(X @ X.T - G @ G.T) / 2))
        return np.append(found, np.ones(self.size - len(found)))

    def stiffness(self) -> float:
        """(Σλ⁻²)^¼ from the gradients alone, without the bias of a small sample."""
        squares = np.einsum("ij,ij->j", self.G, self.G)
        # G Gᵀ and GᵀG share their nonzero eigenvalues.
        gram = self.G @ self.G.T if self.size < self.count else self.G.T @ self.G
        between = np.sum(gram**2) - squares @ squares
        least = squares.sum() ** 2 / self.size
        return float(max(between * self.count / max(self.count - 1, 1), least) ** 0.25)
