"""Algebraic multigrid as a rival, where PyAMG is installed."""

from functools import cached_property
from importlib.util import find_spec
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.runtime.budget import cost

NAME = "PyAMG"
CODE = (
    'pyamg.smoothed_aggregation_solver(H.astype(float), smooth=("jacobi", {"weighting": "local"}))'
)
# PyAMG takes only 32-bit indices.
_MOST_NONZEROS = 2**31 - 1


def is_available(matrix: SPDMatrix) -> bool:
    fits = matrix.is_sparse and matrix.size < matrix.entries.nnz <= _MOST_NONZEROS
    fits &= matrix.null is None  # its cycle would not project that off
    # A hub makes the coarse matrices dense: each has about the square of its row.
    if not fits or float(np.diff(matrix.entries.indptr).max()) ** 2 > 100 * matrix.entries.nnz:
        return False
    return find_spec("pyamg") is not None


def set_up_cost(matrix: SPDMatrix) -> float:
    return cost(calls=300, numbers=40 * matrix.entries.nnz)


class PyAMGCycle(Preconditioner):
    """One V-cycle of smoothed aggregation. It is set up on first use, and again after pickling."""

    name = NAME

    def __init__(self, H: Any) -> None:
        self._H = H

    @property
    def shape(self) -> tuple[int, int]:
        return self._H.shape

    @property
    def storage(self) -> int:
        """The coarse matrices, and the transfers between levels."""
        levels = self._hierarchy.levels
        return sum(level.A.nnz for level in levels[1:]) + sum(2 * lv.P.nnz for lv in levels[:-1])

    def solve(self, B: ArrayLike) -> Array:
        return self._cycle @ self._operand(B)

    @cached_property
    def _hierarchy(self) -> Any:
        import pyamg

        H = self._H
        rows = H.data.copy(), H.indices.astype(np.int32), H.indptr.astype(np.int32)
        # The default weighting would draw from NumPy's global generator, and so vary between runs.
        smooth = "jacobi", {"weighting": "local"}
        return pyamg.smoothed_aggregation_solver(scipy.sparse.csr_array(rows), smooth=smooth)

    @cached_property
    def _cycle(self) -> Any:
        return self._hierarchy.aspreconditioner()

    def __getstate__(self) -> dict[str, Any]:
        return {"_H": self._H}
