"""The linear system on which preconditioners are timed."""

from numbers import Real
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.comparison.cg import LinearSystem
from kappastar.errors import InputError
from kappastar.families.base import whole_number
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.validation import real_entries

# Rounding lets CG run far past d iterations, so the cap does not depend on d.
DEFAULT_CAP = 10_000


def checked_system(
    matrix: SPDMatrix, rhs: Any, rtol: float, max_iterations: int, seed: int
) -> LinearSystem:
    check_rtol(rtol)
    cap = whole_number(max_iterations, "the cap on CG iterations")
    operator = matrix.entries
    if operator is None:
        operator = LinearOperator((matrix.size,) * 2, matrix.__matmul__, dtype=np.float64)
    if rhs is None:
        gaussian = np.random.default_rng(seed).standard_normal(matrix.size)
        return LinearSystem(operator, gaussian, float(rtol), cap, f"Gaussian with seed {seed}")
    vector, origin = _checked_rhs(matrix, rhs)
    if not vector.any():
        raise InputError("the right-hand side is zero, so CG has nothing to do. Give another")
    return LinearSystem(operator, vector, float(rtol), cap, origin)


def check_rtol(rtol: float) -> None:
    if not isinstance(rtol, Real) or not 0 < rtol < 1:
        raise InputError(f"rtol, CG's relative tolerance, must lie between 0 and 1, not {rtol!r}")


def _checked_rhs(matrix: SPDMatrix, rhs: Any) -> tuple[Array, str]:
    rows = matrix.source.shape[0]
    shape = np.shape(rhs)
    if shape not in [form for n in (rows, matrix.size) for form in ((n,), (n, 1), (1, n))]:
        raise InputError(
            f"the right-hand side has shape {shape}. Give one vector of {rows:,} numbers, "
            "one for each row of the matrix"
        )
    values = rhs.toarray() if scipy.sparse.issparse(rhs) else rhs
    vector = real_entries(np.reshape(values, (-1, 1)), "the right-hand side").ravel()
    if matrix.gram and len(vector) == rows:
        return matrix.source.T @ vector, "Aᵀ times the vector given"
    return vector, "the vector given"
