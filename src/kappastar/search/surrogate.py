"""H with a term of low rank that takes a few eigenvalues out of the way, for the usual solvers."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kappastar.linalg.arrays import Apply, Array, symmetric_part
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.operator import SymmetricOperator


def surrogate(
    matrix: SPDMatrix, times: Apply, solve: Apply | None, diagonal: Array | None, *, formed: bool
) -> SPDMatrix:
    """The matrix with these products and solves, which cost about what those of `matrix` do.

    Unless it is `formed`, it is an operator, and `diagonal` is the scaling to start from.
    """
    if formed:
        return SPDMatrix(symmetric_part(times(np.eye(matrix.size))), precision=matrix.precision)
    operator = SymmetricOperator(matrix.size, times)
    definite = SPDMatrix(operator, precision=matrix.precision, known_diagonal=diagonal)
    return definite.with_inverse(None if solve is None else _Inverse(solve, matrix.solve_cost))


@dataclass(frozen=True)
class _Inverse:
    """What the solvers need of a factorisation."""

    solve: Apply
    solve_cost: Callable[[int], float]

    def __call__(self, B: Array) -> Array:
        return self.solve(B)

    def cost(self, columns: int = 1) -> float:
        return self.solve_cost(columns)
