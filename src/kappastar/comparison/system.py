"""The linear system on which preconditioners are timed."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.comparison.cg import LinearSystem
from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.scalars import whole_number
from kappastar.solving.system import one_column

# Rounding lets CG run far past d iterations, so the cap does not depend on d.
DEFAULT_CAP = 10_000
_PROJECTED = ", less its part in the null space"


def checked_system(
    matrix: SPDMatrix, rhs: Any, rtol: float, max_iterations: int, seed: int
) -> LinearSystem:
    cap = whole_number(max_iterations, "the cap on CG iterations")
    operator = matrix.entries
    if operator is None:
        operator = LinearOperator((matrix.size,) * 2, matrix.__matmul__, dtype=np.float64)
    if rhs is None:
        vector = matrix.on_range(np.random.default_rng(seed).standard_normal(matrix.size))
        origin = f"Gaussian with seed {seed}" + _PROJECTED * (matrix.null is not None)
    else:
        vector, origin = _given(matrix, rhs, rtol)
    # Penalty rows can hide the error only behind a right-hand side that is large on them.
    diagonal = None if rhs is None else matrix.diagonal
    return LinearSystem(operator, vector, float(rtol), cap, origin, diagonal)


def _given(matrix: SPDMatrix, rhs: Any, rtol: float) -> tuple[Array, str]:
    column = one_column(matrix, rhs)
    if not column.length:
        where = "lies in the null space" if column.outside else "is zero"
        raise InputError(f"the right-hand side {where}, so CG has nothing to do. Give another")
    origin = "the vector given" if column.observations is None else "Aᵀ times the vector given"
    if column.outside > rtol:
        origin += (
            f"{_PROJECTED} ({column.outside:.2g} of its length): "
            "as given, the system is inconsistent, and CG would not converge"
        )
    return matrix.on_range(np.ldexp(column.b, column.exponent)), origin
