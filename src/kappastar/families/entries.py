"""The entries of H, as the kernels take them."""

from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.families.family import Family
from kappastar.families.offers import LARGEST_READ
from kappastar.linalg.arrays import Array
from kappastar.linalg.couplings import Couplings
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import LEAST_COMPILED
from kappastar.runtime.budget import cost

# An array with a smaller share of nonzeros is read as the sparse matrix that it is.
_SPARSE_SHARE = 0.25
# That share is first judged on about this many rows.
_SAMPLE_ROWS = 16


def check_positive(matrix: SPDMatrix, diagonal: Array | None) -> None:
    """Refuse H if this, its diagonal where that is known, is not positive."""
    if diagonal is not None and diagonal.min() <= 0:
        matrix.check_definite()  # which names an empty row
        raise matrix.refusal()


def readable_entries(matrix: SPDMatrix, family: Family) -> Any:
    """H as an array or a CSR array, with a positive diagonal."""
    if matrix.is_operator and matrix.size > LARGEST_READ:
        raise InputError(
            f"the family {family} is placed from the entries of H, and an operator of more than "
            f"{LARGEST_READ:,} unknowns has only products. Give the matrix itself, or choose "
            "a diagonal, block, Kronecker or low-rank family"
        )
    H = matrix.toarray() if matrix.is_operator else matrix.entries
    check_positive(matrix, H.diagonal() if matrix.is_operator else matrix.diagonal)
    if isinstance(H, np.ndarray):
        sample = H[:: max(1, len(H) // _SAMPLE_ROWS)]
        if all(np.count_nonzero(A) <= _SPARSE_SHARE * A.size for A in (sample, H)):
            return scipy.sparse.csr_array(H)
    return H


def sparse_entries(matrix: SPDMatrix, family: Family) -> tuple[Any, Couplings]:
    """The same as a CSR array, whatever its share of nonzeros, and its couplings."""
    H = readable_entries(matrix, family)
    if matrix.is_sparse:
        return H, matrix.couplings
    H = scipy.sparse.csr_array(H)
    return H, Couplings.of(H, H.diagonal())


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
