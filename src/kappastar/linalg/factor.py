"""Factorisations of SPD matrices, for solving with them."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import qdldl
import scipy.linalg
import scipy.sparse
from scipy.linalg.blas import dtrsv

from kappastar.linalg.arrays import Array
from kappastar.linalg.budget import cost
from kappastar.linalg.fill import Cost, dissection_cost, envelope_cost
from kappastar.linalg.memory import memory_limit

Solve: TypeAlias = Callable[[Array], Array]
"""Applies H⁻¹ to a vector, or to the columns of a matrix."""

# A proof holds this factor and two more, each in qdldl's arrays and in a copy.
_BYTES_PER_ENTRY = 80
# About ten minutes for one factorisation. A cube of 60³ unknowns is just inside.
_MAX_OPERATIONS = 1e12
# Solves that read this many entries of the factor take about as long as loading Numba does.
_WORTH_COMPILING = 4e8
# Whoever solves for a block of columns is iterating, and will want at least so many more.
_COLUMNS_TO_COME = 80


def factorise(H: Any) -> Solve | None:
    """A solver for a dense or sparse symmetric H.

    Returns None if a sparse factor would not fit in memory or would take too long, and raises
    `numpy.linalg.LinAlgError` if H is not positive definite.
    """
    if not scipy.sparse.issparse(H):
        L, _ = scipy.linalg.cho_factor(H, lower=True, check_finite=False)
        return partial(_dense_solve, L)
    return SparseFactor(H) if is_affordable(H) else None


def is_affordable(H: Any) -> bool:
    """Whether to factor a sparse H. The estimates err towards saying no."""
    H = H.tocsr()
    limit = Cost(memory_limit() / _BYTES_PER_ENTRY, _MAX_OPERATIONS)
    return envelope_cost(H).within(limit) or dissection_cost(H, limit).within(limit)


def _dense_solve(L: Array, B: Array) -> Array:
    if B.ndim == 1:  # LAPACK would first repack L, which takes longer than the solve
        return dtrsv(L, dtrsv(L, B, lower=True), lower=True, trans=1, overwrite_x=True)
    return scipy.linalg.cho_solve((L, True), B, check_finite=False)


class SparseFactor:
    """Solves by qdldl, a column at a time, until there is work enough to load the compiled ones.

    Both do the same operations in the same order.
    """

    def __init__(self, H: Any) -> None:
        try:
            self._solver = qdldl.Solver(scipy.sparse.triu(H, format="csc"), upper=True)
        except (RuntimeError, ValueError) as error:
            raise np.linalg.LinAlgError(str(error)) from None
        L, pivots, _ = self._solver.factors()
        if not (pivots > 0).all():
            raise np.linalg.LinAlgError("a pivot is not positive")
        self.entries = L.nnz + len(pivots)
        self._columns_left = _WORTH_COMPILING / self.entries
        self._compiled: Solve | None = None

    def cost(self, columns: int = 1) -> float:
        """The work of a solve: two passes over L, whose scattered updates cost about double."""
        return cost(entries=self.entries * (4 + columns))

    def __call__(self, B: Array) -> Array:
        solver = self._solver
        self._columns_left -= B.size / len(B)
        if solver is not None and self._columns_left < (_COLUMNS_TO_COME if B.ndim > 1 else 0):
            from kappastar.linalg.substitution import Substitution

            self._compiled, self._solver = Substitution(*solver.factors()), None
        if self._compiled is not None:
            return self._compiled(B)
        return solver.solve(B) if B.ndim == 1 else np.stack([solver.solve(b) for b in B.T], 1)
