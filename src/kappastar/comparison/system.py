"""The linear system on which preconditioners are timed."""

from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.comparison.cg import LinearSystem
from kappastar.errors import InputError
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.scalars import whole_number
from kappastar.solving.system import one_column

# Rounding lets CG run far past d iterations, so the cap does not depend on d.
DEFAULT_CAP = 10_000


def checked_system(
    matrix: SPDMatrix, rhs: Any, rtol: float, max_iterations: int, seed: int
) -> LinearSystem:
    cap = whole_number(max_iterations, "the cap on CG iterations")
    operator = matrix.entries
    if operator is None:
        operator = LinearOperator((matrix.size,) * 2, matrix.__matmul__, dtype=np.float64)
    if rhs is None:
        column = one_column(matrix, np.random.default_rng(seed).standard_normal(matrix.size))
        origin = f"Gaussian with seed {seed}"
    else:
        column = one_column(matrix, rhs)
        origin = "the vector given" if column.observations is None else "Aᵀ times the vector given"
    if not column.length:
        where = "lies in the null space" if column.outside else "is zero"
        raise InputError(f"the right-hand side {where}, so CG has nothing to do. Give another")
    vector = np.ldexp(column.b, column.exponent)
    if matrix.null is not None:
        vector = matrix.null.projector.off(vector)
        if rhs is None:
            origin += ", less its part in the null space"
        elif column.outside > rtol:
            origin += (
                f", less its part in the null space ({column.outside:.2g} of its length): "
                "as given, the system is inconsistent, and CG would not converge"
            )
    # Penalty rows can hide the error only behind a right-hand side that is large on them.
    diagonal = None if rhs is None else matrix.diagonal
    return LinearSystem(operator, vector, float(rtol), cap, origin, diagonal)
