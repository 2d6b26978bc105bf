"""The lifted problem, in which the solvers state their iterates.

With its own scale cᵢ for each matrix, the worst κ(G⁻¹Hᵢ) is the κ of blockdiag(Hᵢ) under
diag(c) ⊗ G. So the answer is the threshold of that matrix for `Kronecker(Diagonal(k), family)`.
"""

from collections.abc import Sequence

import numpy as np

from kappastar.families import Diagonal, ExpFamily, FamilyMetric, Kronecker, Metric
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.remedies import seen_not_definite
from kappastar.linalg.several import Named, Stacked, blaming
from kappastar.runtime.budget import Budget, finished
from kappastar.search.dense.opening import Opening
from kappastar.search.iterate import Iterate

# Up to this size all eigenvalues cost less than Lanczos takes for two.
_DIRECT_SIZE = 400


class Lifted:
    def __init__(self, given: Named, shared: ExpFamily) -> None:
        matrices, self.names = given
        self.matrices: Sequence[SPDMatrix] = matrices
        self.shared = shared
        self.matrix = Stacked.of(matrices)
        self.family = Kronecker(Diagonal(len(matrices)), shared)

    def member(self, metric: FamilyMetric, scales: Sequence[float]) -> FamilyMetric:
        """diag(scales) ⊗ metric."""
        return self.family.member([np.reshape(scales, (-1, 1, 1)) ** -0.5, *metric.frame])

    def shared_part(self, member: Metric) -> FamilyMetric:
        assert isinstance(member, FamilyMetric)
        return self.shared.member(member.frame[1:])

    def among(self, members: Sequence[int]) -> "Lifted":
        """The problem of these matrices alone."""
        matrices, names = [self.matrices[i] for i in members], [self.names[i] for i in members]
        return Lifted(Named(matrices, names), self.shared)

    def measured(
        self, metric: FamilyMetric, error: float, rng: np.random.Generator, budget: Budget
    ) -> list[Iterate]:
        """The extreme eigenvalues of each matrix. They share the time that is left."""
        each = []
        for i, (name, matrix) in enumerate(zip(self.names, self.matrices, strict=True)):
            with blaming(name):
                share = budget.share(1 / (len(self.matrices) - i))
                each.append(_measured(matrix, metric, error, rng, share))
        return each

    def iterate(self, each: Sequence[Iterate]) -> Iterate:
        """From the measurements of one metric, with each matrix at its best scale."""
        worst = max(each, key=lambda own: own.upper)
        assert isinstance(worst.metric, FamilyMetric)
        member = self.member(worst.metric, [own.bottom for own in each])
        return Iterate(member, 1.0, worst.top / worst.bottom, worst.accuracy)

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
        """The member whose scales give each matrix eigenvalues of about 1, on the whole."""
        probe = rng.standard_normal(self.shared.size)
        probe /= np.linalg.norm(probe)
        images = [Framed(matrix, metric, budget) @ probe for matrix in self.matrices]
        return self.member(metric, [float(np.linalg.norm(image)) for image in images])


def _measured(
    matrix: SPDMatrix, metric: FamilyMetric, error: float, rng: np.random.Generator, budget: Budget
) -> Iterate:
    is_direct = matrix.size <= _DIRECT_SIZE and not matrix.is_operator
    if is_direct and (opening := Opening(matrix, metric, budget)).is_resolved:
        return opening.iterate
    extremes = Extremes(Framed(matrix, metric, budget), rng).settle(error, budget)
    if extremes.is_singular:
        raise seen_not_definite()
    return Iterate(metric, *extremes.ends())
