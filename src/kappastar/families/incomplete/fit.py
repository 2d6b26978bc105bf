"""IC(0) of a sparse H, and for diffusion modified IC, which moves dropped fill to the diagonal.

IC(0): Meijerink and van der Vorst, Math. Comp. 31 (1977), 148–162. Modified IC: Gustafsson, BIT 18
(1978), 142–156. The shift after a breakdown: Manteuffel, Math. Comp. 34 (1980), 473–497.
"""

import math
from itertools import pairwise
from typing import Any

import numpy as np

from kappastar.families.triangular import Triangle
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import compressed_rows
from kappastar.runtime.budget import Budget, cost

# Modified IC moves this share of the dropped fill. All of it would keep the row sums, but spreads
# the top of the spectrum. It halves CG's steps on a mesh in the order of a sweep, and can triple
# them on a graph in no order.
_RELAXATION = 0.97
# Whether H is such a mesh is judged on about so many rows, of which this share may be unlike it.
_SAMPLED_ROWS, _EXCEPTIONS = 500, 0.01
# A pivot below this share of its diagonal entry is a breakdown.
_LEAST_PIVOT = 1e-8
# After one, the diagonal is raised by the first share, and then ever more. The need for
# the last calls for the full check of H.
_FIRST_SHIFT, _SHIFT_GROWTH, _DOUBTFUL_SHIFT = 1e-3, 4.0, 0.5
# The work between two looks at the clock.
_TASK_WORK = 0.05


class ICFitter:
    """A symmetric CSR array with a positive diagonal, made ready for factoring."""

    def __init__(self, H: Any) -> None:
        from kappastar.families.incomplete import kernels

        self._kernels, self._rows, self._size = kernels, compressed_rows(H), H.shape[0]
        self.entries = (H.nnz + self._size) // 2
        # Fill lies only between a row's first entry and the diagonal, so a full band has none.
        firsts = self._rows[1][H.indptr[:-1]].sum(dtype=np.int64)
        self.is_exact = self._size * (self._size + 1) // 2 - firsts == self.entries
        stride = self._size // _SAMPLED_ROWS | 1
        unlike = self._kernels.count_unlike_diffusion(self._rows, stride)
        self.is_modified = unlike <= _EXCEPTIONS * self._size / stride
        # Each entry meets a row of about the mean length.
        per_entry = 16 + 3 * self.entries / self._size
        self.cost = cost(calls=3, numbers=5 * self._size, entries=per_entry * self.entries)

    def factor(self, budget: Budget, shift: float = 0.0) -> Triangle | None:
        """With the diagonal raised by this share; None after a breakdown."""
        size, entries, tasks = self._size, self.entries, math.ceil(self.cost / _TASK_WORK)
        R = np.zeros(size + 1, np.uint64), np.empty(entries, np.uint32), np.empty(entries)
        self._kernels.copy_upper(self._rows, R)
        diagonal = R[0][:-1].view(np.int64)
        least, row = _LEAST_PIVOT * R[2][diagonal], np.zeros(size)
        if shift:
            R[2][diagonal] *= 1 + shift
        relaxation = self.is_modified * _RELAXATION
        for first, last in pairwise(size * task // tasks for task in range(tasks + 1)):
            if first:
                budget.check()
            budget.charge(self.cost / tasks)
            if not self._kernels.eliminate(first, last, R, relaxation, least, row):
                return None
        return Triangle(*R)

    def shifted(self, matrix: SPDMatrix, budget: Budget) -> tuple[Triangle, float]:
        """The factor at the first shift that does not break down, and that shift."""
        shift = 0.0
        while (R := self.factor(budget, shift)) is None:
            shift = max(_FIRST_SHIFT, _SHIFT_GROWTH * shift)
            if shift > _DOUBTFUL_SHIFT:
                matrix.check_definite()
        return R, shift
