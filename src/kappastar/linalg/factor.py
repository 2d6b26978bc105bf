"""Factorisations of SPD matrices, for solving with them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import qdldl
import scipy.linalg
import scipy.sparse

from kappastar.linalg.arrays import Array

Solve: TypeAlias = Callable[[Array], Array]
"""Applies H⁻¹ to a vector, or to the columns of a matrix."""


def factorise(H: Any) -> Solve | None:
    """A solver for a dense or sparse symmetric H.

    Returns None if the factor would not fit in memory, and raises `numpy.linalg.LinAlgError` if H
    is not positive definite.
    """
    if not scipy.sparse.issparse(H):
        factor = scipy.linalg.cho_factor(H, lower=True, check_finite=False)
        return lambda B: scipy.linalg.cho_solve(factor, B, check_finite=False)
    try:
        solver = qdldl.Solver(scipy.sparse.triu(H, format="csc"), upper=True)
    except (RuntimeError, ValueError) as error:
        raise np.linalg.LinAlgError(str(error)) from None
    if not (solver.factors()[1] > 0).all():
        raise np.linalg.LinAlgError("a pivot is not positive")
    return lambda B: solver.solve(B) if B.ndim == 1 else np.stack([solver.solve(b) for b in B.T], 1)
