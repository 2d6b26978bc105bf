"""Factorisations of SPD matrices, for solving with them."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import qdldl
import scipy.linalg
import scipy.sparse

from kappastar.linalg.arrays import Array
from kappastar.linalg.fill import Cost, dissection_cost, envelope_cost
from kappastar.linalg.memory import memory_limit

Solve: TypeAlias = Callable[[Array], Array]
"""Applies H⁻¹ to a vector, or to the columns of a matrix."""

# A proof holds this factor and two more, each in qdldl's arrays and in a copy.
_BYTES_PER_ENTRY = 80
# About ten minutes for one factorisation. A cube of 60³ unknowns is just inside.
_MAX_OPERATIONS = 1e12


def factorise(H: Any) -> Solve | None:
    """A solver for a dense or sparse symmetric H.

    Returns None if a sparse factor would not fit in memory or would take too long, and raises
    `numpy.linalg.LinAlgError` if H is not positive definite.
    """
    if not scipy.sparse.issparse(H):
        factor = scipy.linalg.cho_factor(H, lower=True, check_finite=False)
        return lambda B: scipy.linalg.cho_solve(factor, B, check_finite=False)
    if not is_affordable(H):
        return None
    try:
        solver = qdldl.Solver(scipy.sparse.triu(H, format="csc"), upper=True)
    except (RuntimeError, ValueError) as error:
        raise np.linalg.LinAlgError(str(error)) from None
    if not (solver.factors()[1] > 0).all():
        raise np.linalg.LinAlgError("a pivot is not positive")
    return lambda B: solver.solve(B) if B.ndim == 1 else np.stack([solver.solve(b) for b in B.T], 1)


def is_affordable(H: Any) -> bool:
    """Whether to factor a sparse H. The estimates err towards saying no."""
    H = H.tocsr()
    limit = Cost(memory_limit() / _BYTES_PER_ENTRY, _MAX_OPERATIONS)
    return envelope_cost(H).within(limit) or dissection_cost(H, limit).within(limit)
