"""H in the frame of its baseline, where every block of the family is of unit size."""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
from scipy.linalg.blas import dgemm, dsymv

from kappastar.errors import InputError
from kappastar.families import ExpFamily
from kappastar.families.baseline import baseline
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.threads import quiet_blas
from kappastar.solvers.blocks.effort import Effort
from kappastar.solvers.blocks.pieces import Multiplier, widest_block
from kappastar.solvers.blocks.probing import probed_start

# Each entry of a sparse H can fill a whole block of H̃, so with wider blocks H̃ is not formed.
_WIDEST_FORMED = 4


class Problem:
    """H̃ = T H Tᵀ, for the frame T of the metric `start`. It counts the work done with H̃."""

    def __init__(self, matrix: SPDMatrix, family: ExpFamily, rng: np.random.Generator) -> None:
        self.matrix, self.family = matrix, family
        self.effort = Effort(matrix)
        self._entries = None
        if matrix.is_operator:
            self.start = probed_start(matrix, family, rng)
        else:
            self.start = baseline(family, matrix.entries)
            if not matrix.is_sparse or widest_block(family) <= _WIDEST_FORMED:
                self._entries = family.congruence(self.start.frame, matrix.entries)
        self._frame = Multiplier(family, self.start.frame)
        self._root = Multiplier(family, self.start.root)

    @property
    def can_solve(self) -> bool:
        return self.matrix.solve is not None

    def threads(self) -> AbstractContextManager[object]:
        """The setting in which to work on this problem."""
        return quiet_blas("numpy") if isinstance(self._entries, np.ndarray) else nullcontext()

    def times(self, X: Array) -> Array:
        self.effort.product(X)
        if isinstance(self._entries, np.ndarray):  # by SciPy's BLAS, which does the solves too
            H = self._entries.T
            return dsymv(1.0, H, X) if X.ndim == 1 else dgemm(1.0, X.T, H).T
        if self._entries is not None:
            return self._entries @ X
        return self._frame.times(self.matrix @ self._frame.transpose_times(X))

    def solve(self, B: Array) -> Array:
        assert self.matrix.solve is not None
        self.effort.solve(B)
        return self._root.transpose_times(self.matrix.solve(self._root.times(B)))

    def not_definite(self) -> InputError:
        """The error for a direction of no curvature, which only products could have revealed."""
        return InputError(
            "the matrix is not positive definite: its products show it to be indefinite, or "
            "singular to working precision. Use --shift (shift=) to add a multiple of the identity"
        )
