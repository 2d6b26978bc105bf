"""A sparse triangular matrix as the kernels take it, each row's diagonal at its inner end."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array, Indices


class Triangle(NamedTuple):
    starts: Any
    columns: Any
    values: Array

    @classmethod
    def checked(
        cls, values: Array, columns: Indices, starts: Indices, noun: str, *, lower: bool
    ) -> "Triangle":
        """From `stored_rows`, none of which is empty."""
        rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        lead, diagonal = (
            (rows - columns, starts[1:] - 1) if lower else (columns - rows, starts[:-1])
        )
        is_triangular = lead.min() >= 0 and np.array_equal(np.flatnonzero(lead == 0), diagonal)
        if not (is_triangular and values[diagonal].all()):
            side = "lower" if lower else "upper"
            raise InputError(f"the {noun} is not {side} triangular with a nonzero diagonal")
        return cls(starts.astype(np.uint64), columns.astype(np.uint32), values)

    @property
    def arrays(self) -> dict[str, Any]:
        starts, columns = self.starts.view(np.int64), self.columns.view(np.int32)
        return {"starts": starts, "columns": columns, "values": self.values}

    def tocsr(self) -> Any:
        kind = scipy.sparse.get_index_dtype(maxval=len(self.values))
        rows = self.values, self.columns.astype(kind), self.starts.astype(kind)
        return scipy.sparse.csr_array(rows, (len(self.starts) - 1,) * 2)
