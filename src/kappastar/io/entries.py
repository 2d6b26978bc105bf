"""A sparse matrix from the list of entries that a file gives."""

from typing import Any, Literal, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from kappastar.errors import InputError
from kappastar.io.limits import check_filled
from kappastar.linalg.arrays import Array

Symmetry: TypeAlias = Literal["general", "symmetric", "skew-symmetric"]


def assemble(
    shape: tuple[int, int],
    rows: NDArray[Any],
    columns: NDArray[Any],
    values: Array | None,
    symmetry: Symmetry,
) -> sp.csr_array:
    """Indices count from 1, and repeated entries add up. With no values the result is Boolean."""
    check_symmetry_fits(shape, symmetry)
    check_filled(shape, len(rows))
    indices = _from_zero(rows, shape[0], "row"), _from_zero(columns, shape[1], "column")
    matrix = sp.csr_array((np.ones(len(rows)) if values is None else values, indices), shape=shape)
    if symmetry != "general":
        matrix = _mirrored(matrix, 1 if symmetry == "symmetric" else -1)
    return matrix.astype(bool) if values is None else matrix


def check_symmetry_fits(shape: tuple[int, int], symmetry: Symmetry) -> None:
    if symmetry != "general" and shape[0] != shape[1]:
        raise InputError(
            f"its header calls a {shape[0]} × {shape[1]} matrix {symmetry}. Correct the header."
        )


def _from_zero(indices: NDArray[Any], size: int, axis: str) -> NDArray[np.int32]:
    valid = (indices >= 1) & (indices <= size) & (indices == np.floor(indices))
    if not valid.all():
        entry = int(np.argmin(valid))
        remedy = "Add 1 to every index" if indices[entry] == 0 else "Correct it, or the header"
        raise InputError(
            f"entry {entry + 1:,} has the {axis} index {indices[entry]:.15g}, but {axis}s are "
            f"numbered from 1 to {size:,}. {remedy}."
        )
    return indices.astype(np.int32) - 1


def _mirrored(matrix: sp.csr_array, sign: int) -> sp.csr_array:
    """Add the triangle that was left out, unless the writer has stored it after all."""
    below, above = sp.tril(matrix, -1, format="csr"), sp.triu(matrix, 1, format="csr")
    if not below.astype(bool).multiply(above.T.astype(bool)).count_nonzero():
        return sp.csr_array(matrix + sign * (below + above).T)
    if (below != sign * above.T).count_nonzero():
        raise InputError(
            "its header says that one triangle stands for both, but both are stored and they "
            "differ. Keep one triangle, or mark the matrix as general (unsymmetric)."
        )
    return matrix
