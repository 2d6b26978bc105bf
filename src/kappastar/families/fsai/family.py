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
from kappastar.families.entries import Triangle
from kappastar.families.exp.simple import Diagonal
from kappastar.families.family import Metric, Numbered
from kappastar.families.fsai.fit import FSAIFitter
from kappastar.families.stored import Arrays, stored_rows
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.scalars import whole_number
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.threads import by_rows

# From this many entries, a second thread saves more than it takes to wake it.
_LEAST_HALVED = 300_000


class Sparse(Numbered):
    """FSAI factors with at most `width` entries to a row beside the diagonal."""

    kind = "sparse"
    examples = ("sparse:8",)
    width_means = "the number of entries to a row"
    baseline_kind = Diagonal

    def __init__(self, size: int, width: int) -> None:
        super().__init__(size, whole_number(width, self.width_means, least=0))

    @property
    def storage(self) -> int:
        width = min(self.width, self.size - 1)
        return self.size * (width + 1) - width * (width + 1) // 2

    def fit(self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None) -> "SparseMetric":
        self.check_fits()
        return SparseMetric(self, *FSAIFitter(matrix, self).factor(self.width, budget=budget))

    def member_from(self, arrays: Arrays) -> "SparseMetric":
        values, columns, starts = stored_rows(arrays, self.size, "FSAI factor", shortest=1)
        if np.diff(starts).max() > self.width + 1:
            raise InputError(f"a row of the FSAI factor has more entries than {self} allows")
        return SparseMetric(
            self, *Triangle.checked(values, columns, starts, "FSAI factor", lower=True)
        )


class SparseMetric(Metric):
    """G = (TᵀT)⁻¹. Its factor is T, as a CSR array. Each stored row ends with its diagonal."""

    family: Sparse

    def __init__(self, family: Sparse, starts: Any, columns: Any, values: Array) -> None:
        self.family, self.starts, self.columns, self.values = family, starts, columns, values

    @property
    def factors(self) -> Any:
        return self._factor.sorted_indices()

    @property
    def storage(self) -> int:
        return len(self.values)

    @property
    def arrays(self) -> dict[str, Any]:
        return Triangle(self.starts, self.columns, self.values).arrays

    def scaled(self, scale: float) -> "SparseMetric":
        return SparseMetric(self.family, self.starts, self.columns, self.values * scale**-0.5)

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
        x, T = B if B.flags.carray else B.copy(), (self.starts, self.columns, self.values)
        if len(self.values) < _LEAST_HALVED:
            self._kernel(0, 1, *T, x, Y := np.zeros((1, len(x))))
            return Y[0]
        # Always two halves, so that the sums do not depend on how many threads there are.
        by_rows(self._kernel, 2, len(self.values), *T, x, Y := np.zeros((2, len(x))))
        return Y[0] + Y[1]

    def logdet(self) -> float:
        return -2 * float(np.log(self._factor.diagonal()).sum())

    def __reduce__(self) -> tuple[Any, ...]:
        rows = self.starts, self.columns, self.values
        return SparseMetric, (self.family, *rows), {"null_space": self.null_space}

    @cached_property
    def _kernel(self) -> Callable[..., None]:
        from kappastar.families.fsai.kernels import add_gram_products

        return add_gram_products

    @cached_property
    def _factor(self) -> Any:
        return Triangle(self.starts, self.columns, self.values).tocsr()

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
