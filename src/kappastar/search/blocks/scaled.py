"""H in the frame of its baseline, where every block of the family is of unit size."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.exp import Stacks, blockwise, transposed
from kappastar.linalg.arrays import Array
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, finished
from kappastar.runtime.threads import quiet_blas

# Each entry of a sparse H can fill a whole block of H̃, so with wider blocks H̃ is not formed.
_WIDEST_FORMED = 4


class Scaled(Framed):
    def __init__(
        self, matrix: SPDMatrix, family: ExpFamily, budget: Budget, rng: np.random.Generator
    ) -> None:
        self.family, self.is_operator, formed = family, matrix.is_operator, None
        self.baseline = finished(family.first_guess(matrix, rng, budget))
        would_fill = matrix.is_sparse and family.widest_block > _WIDEST_FORMED
        if not (matrix.is_operator or would_fill):
            formed = family.congruence(self.baseline.frame, matrix.entries)
        super().__init__(matrix, self.baseline, budget, formed)

    def threads(self) -> AbstractContextManager[object]:
        """The setting for work on this matrix. Its products use other threads than NumPy's."""
        return nullcontext() if self.is_operator else quiet_blas("numpy")

    @property
    def unscaling(self) -> FamilyMetric:
        """No preconditioner at all, as a metric for this matrix."""
        return FamilyMetric(self.family, self.baseline.root)

    def relative(self, frame: Stacks) -> Stacks:
        """A frame for H, as one for this matrix."""
        return blockwise(np.matmul, frame, self.baseline.root)

    def carried(self, frame: Stacks, X: Array) -> Array:
        """Vectors that were given in another frame."""
        return self.family.apply(transposed(self.relative(frame)), X)
