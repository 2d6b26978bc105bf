"""Matrices as the kernels take them: the entries of H, and sparse triangular factors."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.families.family import Family
from kappastar.families.offers import LARGEST_READ
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import LEAST_COMPILED, from_rows
from kappastar.runtime.budget import cost

# An array with a smaller share of nonzeros is read as the sparse matrix that it is.
_SPARSE_SHARE = 0.25
# That share is first judged on about this many rows.
_SAMPLE_ROWS = 16


def readable_entries(matrix: SPDMatrix, family: Family) -> Any:
    """H as an array or a CSR array, with a positive diagonal."""
    if matrix.is_operator and matrix.size > LARGEST_READ:
        raise InputError(
            f"the family {family} is placed from the entries of H, and an operator of more than "
            f"{LARGEST_READ:,} unknowns has only products. Give the matrix itself, or choose "
            "a diagonal, block, Kronecker or low-rank family"
        )
    H = matrix.toarray() if matrix.is_operator else matrix.entries
    diagonal = H.diagonal() if matrix.is_operator else matrix.diagonal
    if diagonal is not None and diagonal.min() <= 0:
        matrix.check_definite()  # which names an empty row
        raise matrix.refusal()
    if isinstance(H, np.ndarray):
        sample = H[:: max(1, len(H) // _SAMPLE_ROWS)]
        if all(np.count_nonzero(A) <= _SPARSE_SHARE * A.size for A in (sample, H)):
            return scipy.sparse.csr_array(H)
    return H


def sparse_entries(matrix: SPDMatrix, family: Family) -> Any:
    """The same as a CSR array, whatever its share of nonzeros."""
    H = readable_entries(matrix, family)
    return scipy.sparse.csr_array(H) if isinstance(H, np.ndarray) else H


def signing_work(matrix: SPDMatrix) -> float:
    """That of `couplings.signed`. The scheduler has the couplings of a large H in any case."""
    H = matrix.entries
    if H.nnz >= LEAST_COMPILED and not matrix.couplings.may_change_signs:
        return cost(calls=3, numbers=matrix.size)
    return cost(calls=3, numbers=10 * matrix.size, entries=20 * H.nnz)


def read_only(H: Array) -> Array:
    """Numba compiles anew for each kind of array, so a dense H is always passed as this one."""
    view = np.ascontiguousarray(H, np.float64).view()
    view.flags.writeable = False
    return view


class Triangle(NamedTuple):
    """Compressed rows, each with its diagonal at its inner end."""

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
        return from_rows(self)
