"""Sparse matrices as lists of entries, or of small dense blocks: the triplet or coordinate form.

A loop over compressed rows guesses wrongly where each short row ends, which costs more than its
arithmetic. One flat loop over triplets has no such branch, and on an irregular graph takes under
half the time. With `out` the same array as x, a product with a strict lower triangle L, sorted by
rows, is a substitution with I + L.
"""

from typing import Any

import numpy as np
import scipy.sparse

from kappastar.linalg import triplet_kernels as kernels
from kappastar.linalg.arrays import Array
from kappastar.runtime.budget import cost


class Triplets:
    """The matrix T whose block `values[e]` lies at (`rows[e]`, `columns[e]`).

    Indices count blocks. Vectors are contiguous and in float64, and no bound is checked.
    """

    def __init__(
        self, rows: Any, columns: Any, values: Any, shape: tuple[int, int], longest_row: int = 0
    ) -> None:
        """The sweeps need a bound on the blocks in a row."""
        height, width = values.shape[1:] or (1, 1)
        self.rows, self.columns = (index.astype(np.uint32, copy=False) for index in (rows, columns))
        self.values, self.shape, self._longest_row = values, shape, longest_row
        self._parts = self.rows, self.columns, values.ravel(), ((0,) * height, (0,) * width, (0,))

    @classmethod
    def lower(cls, rows: tuple[Any, Any, Array], scale: Array | None) -> "Triplets":
        """For compressed rows A: the strict lower triangle of SAS, or with no scale of −A."""
        room, size = len(rows[1]) + 1, len(rows[0]) - 1
        # What is not written takes no memory.
        parts = np.empty(room, np.uint32), np.empty(room, np.uint32), np.empty(room)
        count = kernels.copy_lower(rows, np.empty(0) if scale is None else scale, parts)
        longest = int(np.diff(rows[0]).max())
        return cls(parts[0][:count], parts[1][:count], parts[2][:count], (size, size), longest)

    @classmethod
    def of_blocks(cls, A: scipy.sparse.bsr_array, *, lower: bool = False) -> "Triplets":
        """In float32, since reading the blocks is then most of the work."""
        rows = np.repeat(np.arange(len(A.indptr) - 1, dtype=np.uint32), np.diff(A.indptr))
        kept = np.flatnonzero(A.indices < rows) if lower else np.arange(len(rows))
        values = np.empty((len(kept), *A.blocksize), np.float32)
        kernels.copy_blocks(A.data.ravel(), kept, values.ravel())
        return cls(
            rows[kept], A.indices[kept], values, A.shape, int(np.diff(A.indptr).max(initial=0))
        )

    @property
    def storage(self) -> int:
        return self.values.size

    @property
    def work(self) -> float:
        """That of one product."""
        return cost(calls=0.1, entries=1.5 * len(self.rows) + self.storage / 2)

    def subtract(self, x: Array, out: Array) -> Array:
        """out ← out − Tx, from the first entry on."""
        kernels.forwards(self._parts, x, out)
        return out

    def subtract_transposed(self, x: Array, out: Array) -> Array:
        """out ← out − Tᵀx, from the last entry back."""
        kernels.backwards(self._parts, x, out)
        return out

    def subtract_symmetric(self, x: Array, out: Array) -> Array:
        """out ← out − (T + Tᵀ)x."""
        kernels.both_forwards(self._parts, 0, x, out, out)
        return out

    def sweep_down(self, x: Array, out: Array) -> None:
        """x ← (I + T)⁻¹x and then out ← out − Tᵀx, in one pass over a lower triangle."""
        kernels.both_forwards(self._parts, self._longest_row, x, x, out)

    def sweep_up(self, x: Array, y: Array) -> None:
        """x ← (I + Tᵀ)⁻¹(x − Ty), in one pass over a lower triangle."""
        kernels.both_backwards(self._parts, self._longest_row, x, y)
