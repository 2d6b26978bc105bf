"""Incomplete Cholesky, IC(0): G = RᵀR for an upper triangular R with the pattern of H.

It costs a few products to make and about one to apply, so it pays where CG is too short to repay
FSAI. Its fit is the usual factorisation, and not the average-case optimum.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.families.entries import readable_entries
from kappastar.families.exp.simple import Diagonal
from kappastar.families.family import Unnumbered
from kappastar.families.incomplete.fit import ICFitter
from kappastar.families.stored import Arrays
from kappastar.families.triangular import Triangle, TriangularMetric
from kappastar.linalg.arrays import Array, cholesky
from kappastar.linalg.definiteness import check_curvature
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import compressed_rows, from_rows
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.memory import product_entries

# A definite H may break down too, so a breakdown is looked into: by a factorisation if that costs
# no more than so many fits, and otherwise by so many steps of CG.
_CHECK_FITS, _CHECK_STEPS = 50, 100


class Incomplete(Unnumbered):
    """Triangular factors. Once H is known, they have as many `entries` as its upper triangle."""

    kind = "incomplete"
    noun = "incomplete Cholesky factor"
    baseline_kind = Diagonal
    numbered_instead = "For more entries, use sparse:K"

    def __init__(self, size: int, entries: int | None = None, pattern: Any = None) -> None:
        """That of a member also has the starts and columns of its rows."""
        super().__init__(size)
        self._entries, self._pattern = entries, pattern

    def on(self, matrix: SPDMatrix) -> "Incomplete":
        entries = (matrix.entries.nnz + self.size) // 2 if matrix.is_sparse else None
        return Incomplete(self.size, entries)

    @property
    def storage(self) -> int:
        return self._entries or super().matrix_entries

    @property
    def matrix_entries(self) -> int:
        """From a sample of its rows, since one long row of R makes all of RᵀR dense."""
        if self._pattern is None:
            return self.size
        starts, columns = self._pattern
        R = from_rows((starts, columns, np.ones(len(columns))))
        return round(product_entries(R.T, R) + self.size) // 2

    def fit(
        self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None
    ) -> "IncompleteMetric":
        H = readable_entries(matrix, self)
        if isinstance(H, np.ndarray):  # which has room for all fill
            rows = compressed_rows(scipy.sparse.csr_array(cholesky(H).T))
            return IncompleteMetric.of(Triangle(*rows))
        fitter = ICFitter(H)
        R, shift = fitter.shifted(matrix, budget or Budget())
        metric = IncompleteMetric.of(R)
        if shift and not (matrix.is_operator or matrix.is_prepared):
            check_curvature(matrix, metric.solve, _CHECK_FITS * fitter.cost, _CHECK_STEPS)
        return metric

    def member_from(self, arrays: Arrays) -> "IncompleteMetric":
        metric = IncompleteMetric.of(Triangle.stored(arrays, self.size, "factor", lower=False))
        # The checker reads no such factor, and a solve would round each copy on its own.
        if not metric.factors.has_canonical_format:
            raise InputError("a row of the factor names a column twice. Add those entries up")
        return metric


class IncompleteMetric(TriangularMetric):
    """G = RᵀR. Its factor is R. Each stored row begins with its diagonal."""

    _power = 0.5

    @classmethod
    def of(cls, R: Triangle) -> "IncompleteMetric":
        return cls(Incomplete(len(R.starts) - 1, len(R.values), (R.starts, R.columns)), R)

    def cost(self, columns: int = 1) -> float:
        return columns * substitution_cost(self.family.size, self.storage)

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self._substituted(X, self._kernels[transpose])

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        return (self._factor if transpose else self._factor.T) @ X

    def solve(self, B: ArrayLike) -> Array:
        return self._substituted(B, *self._kernels)

    def tomatrix(self) -> Any:
        G = self._factor.T @ self._factor
        return ((G + G.T) / 2).tocsr()

    def _substituted(self, X: ArrayLike, *kernels: Callable[..., None]) -> Array:
        vectors = np.array(self._operand(X).T, order="C")  # the kernels check no bounds
        for x in vectors if vectors.ndim == 2 else [vectors]:
            for kernel in kernels:
                kernel(*self._rows, x)
        return vectors.T

    @cached_property
    def _kernels(self) -> tuple[Callable[..., None], Callable[..., None]]:
        from kappastar.families.incomplete.kernels import backwards, forwards

        return forwards, backwards


def substitution_cost(size: int, entries: float) -> float:
    """The work of applying G⁻¹, in which each row waits for the one before."""
    return cost(calls=0.2, numbers=2 * size, entries=3 * entries)
