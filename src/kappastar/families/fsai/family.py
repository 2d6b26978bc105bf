"""Adaptive FSAI: G⁻¹ = TᵀT for a lower triangular T with a few entries to a row, placed from H.

The factorised sparse approximate inverse exists for every SPD matrix, and applying it takes no
triangular solve. The family is not convex, so no lower bound is known for it.

The unknowns keep their order. Reversed, random, banded, by size and, for kernels, coarse-to-fine
orders all changed the iterations of CG by about a tenth, in either direction.

FSAI: Kolotilina and Yeremin, SIAM J. Matrix Anal. Appl. 14 (1993), 45–58. The adaptive pattern:
Janna, Ferronato, Sartoretto and Gambolati, ACM Trans. Math. Softw. 41 (2015). In statistics, for a
covariance H: Vecchia, J. R. Stat. Soc. B 50 (1988), 297–312.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import splu

from kappastar.errors import InputError
from kappastar.families.exp.simple import Diagonal
from kappastar.families.family import Numbered
from kappastar.families.fsai.fit import FSAIFitter
from kappastar.families.stored import Arrays
from kappastar.families.triangular import Triangle, TriangularMetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.threads import by_rows

# From this many entries, a second thread saves more than it takes to wake it.
_LEAST_HALVED = 300_000


class Sparse(Numbered):
    """FSAI factors with at most `width` entries to a row beside the diagonal."""

    kind = "sparse"
    examples = ("sparse:8",)
    width_means = "the number of entries to a row"
    least_width = 0
    baseline_kind = Diagonal

    @property
    def storage(self) -> int:
        width = min(self.width, self.size - 1)
        return self.size * (width + 1) - width * (width + 1) // 2

    def fit(self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None) -> "SparseMetric":
        self.check_fits()
        return SparseMetric(self, FSAIFitter(matrix, self).factor(self.width, budget=budget))

    def member_from(self, arrays: Arrays) -> "SparseMetric":
        T = Triangle.stored(arrays, self.size, "FSAI factor", lower=True)
        if np.diff(T.starts).max() > self.width + 1:
            raise InputError(f"a row of the FSAI factor has more entries than {self} allows")
        return SparseMetric(self, T)


class SparseMetric(TriangularMetric):
    """G = (TᵀT)⁻¹. Its factor is T. Each stored row ends with its diagonal."""

    _power = -0.5

    def cost(self, columns: int = 1) -> float:
        return fsai_cost(self.family.size, self.storage, columns)

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        return (self._transposed_factor if transpose else self._factor) @ X

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self._substitution.solve(X, "T" if transpose else "N")

    def solve(self, B: ArrayLike) -> Array:
        B = self._operand(B)
        if B.ndim == 2:
            return super().solve(B)
        x, T = B if B.flags.carray else B.copy(), self._rows
        if len(T.values) < _LEAST_HALVED:
            self._kernel(0, 1, *T, x, Y := np.zeros((1, len(x))))
            return Y[0]
        # Always two halves, so that the sums do not depend on how many threads there are.
        by_rows(self._kernel, 2, len(T.values), *T, x, Y := np.zeros((2, len(x))))
        return Y[0] + Y[1]

    @cached_property
    def _kernel(self) -> Callable[..., None]:
        from kappastar.families.fsai.kernels import add_gram_products

        return add_gram_products

    @cached_property
    def _transposed_factor(self) -> Any:
        return self._factor.T

    @cached_property
    def _substitution(self) -> Any:
        """SuperLU factors a triangle without fill, and then solves with it from either side."""
        return splu(self._factor.tocsc(), "NATURAL", diag_pivot_thresh=0, relax=1, panel_size=1)


def fsai_cost(size: int, entries: float, columns: int = 1) -> float:
    """The work of applying G⁻¹: a gather and a scatter for each entry, and a loop for each row."""
    return cost(calls=0.15, numbers=columns * size, entries=3 * columns * entries)
