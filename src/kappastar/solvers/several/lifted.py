"""The lifted problem, in which the solvers state their iterates.

With its own scale cᵢ for each matrix, the worst κ(G⁻¹Hᵢ) is the κ of blockdiag(Hᵢ) under
diag(c) ⊗ G. So the answer is the threshold of that matrix for `Kronecker(Diagonal(k), family)`.
"""

from collections.abc import Sequence

import numpy as np

from kappastar.families import Diagonal, ExpFamily, FamilyMetric, Kronecker, Metric
from kappastar.linalg.budget import Budget, finished
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.several import Stacked


class Lifted:
    def __init__(self, matrices: Sequence[SPDMatrix], shared: ExpFamily) -> None:
        self.matrices, self.shared = matrices, shared
        self.matrix = Stacked(matrices)
        self.family = Kronecker(Diagonal(len(matrices)), shared)

    def member(self, metric: FamilyMetric, scales: Sequence[float]) -> FamilyMetric:
        """diag(scales) ⊗ metric."""
        return self.family.member([np.reshape(scales, (-1, 1, 1)) ** -0.5, *metric.frame])

    def shared_part(self, member: Metric) -> FamilyMetric:
        assert isinstance(member, FamilyMetric)
        return self.shared.member(member.frame[1:])

    def mean_baseline(self, rng: np.random.Generator, budget: Budget) -> FamilyMetric:
        """The running geodesic mean of the matrices' own first guesses. No scale affects it."""
        mean = finished(self.shared.first_guess(self.matrices[0], rng, budget))
        for count, matrix in enumerate(self.matrices[1:], 2):
            if budget.expired:
                break
            mean = mean.towards(finished(self.shared.first_guess(matrix, rng, budget)), 1 / count)
        return mean

    def levelled(
        self, metric: FamilyMetric, rng: np.random.Generator, budget: Budget
    ) -> FamilyMetric:
        """The member whose scales give each matrix a mean eigenvalue of about 1."""
        probe = rng.standard_normal(self.shared.size)
        images = [Framed(matrix, metric, budget) @ probe for matrix in self.matrices]
        return self.member(metric, [float(probe @ image / (probe @ probe)) for image in images])
