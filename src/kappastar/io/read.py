"""Reading matrices: one, or several that are used together."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from kappastar.errors import InputError
from kappastar.io import limits
from kappastar.io.contents import (
    Contents,
    Names,
    Query,
    Shape,
    Stored,
    Wanted,
    complex_error,
    reading,
    warn_of,
)
from kappastar.io.contents import FilePath as FilePath
from kappastar.io.formats import naming, read_contents
from kappastar.io.labels import are_out_of_order
from kappastar.io.limits import describe_shape
from kappastar.linalg.arrays import Array
from kappastar.linalg.entry_lists import LAPLACIAN
from kappastar.linalg.several import Named, check_stack
from kappastar.linalg.validation import real_entries

Matrix: TypeAlias = NDArray[np.floating[Any]] | sp.csr_array


def read_matrix(
    path: FilePath,
    *,
    key: str | None = None,
    gram: bool = False,
    header: bool | None = None,
    index: bool | None = None,
) -> Matrix:
    """Read a matrix from a file of any supported format, or raise `InputError`.

    The result is sparse if the file is, float32 if the file is, and float64 otherwise. Symmetry
    and definiteness are checked by the functions that use it, not here.

    `key` names the matrix in a file that holds several. `gram` says that it is the A of AᵀA: it
    may then be rectangular, and a file with a pattern but no values stands for a matrix of ones.
    `header` and `index` say whether numbers in a table's first row and first column are labels.
    Where that is in doubt and not said, there is a warning or an error.
    """
    matrix, doubts = MatrixReader(gram, key, header, index).load(path)
    warn_of(doubts, path)
    return matrix


class MatrixReader:
    """Reads matrices that are used together, and holds every file to the order of their names."""

    def __init__(
        self, gram: bool, key: str | None, header: bool | None, index: bool | None
    ) -> None:
        self._gram = gram
        self._query = Query(Wanted.RECTANGULAR if gram else Wanted.SQUARE, key, header, index)
        self.path = Path()  # of the last file
        self.shape: Shape = ()
        self._row_names: Names = ()
        self._unknowns: dict[int, tuple[Names, Path]] = {}  # by axis: its first names, and where

    def load(self, path: FilePath) -> tuple[Matrix, tuple[str, ...]]:
        """The matrix, and the doubts about how it was read."""
        with naming(path):
            values, *_, doubts = self._contents(path)
            return as_matrix(values, gram=self._gram), doubts

    def read(self, path: FilePath) -> Matrix:
        matrix, doubts = self.load(path)
        warn_of(doubts, path)
        return matrix

    def read_all(self, paths: Sequence[Path]) -> tuple[Matrix | Named, dict[str, Shape]]:
        """A lone matrix as it is, or else all of the files' and stacks', named; and each shape."""
        matrices, names = [], []
        for path in paths:
            with naming(path):
                values, *_, doubts = self._contents(path)
                if is_stack := values.ndim == 3:
                    check_stack(as_real(values).shape, self._gram)
                stack = values if is_stack else [values]
                matrices += [as_matrix(matrix, gram=self._gram) for matrix in stack]
                names += [f"{path}[{i}]" if is_stack else str(path) for i in range(len(stack))]
            warn_of(doubts, path)
        shapes = {name: matrix.shape for name, matrix in zip(names, matrices, strict=True)}
        return (Named(matrices, names) if is_stack or len(paths) > 1 else matrices[0]), shapes

    def check_order(self, *axes: Names, is_load: bool = False) -> None:
        """Refuse the unknowns' names in another order, or for a load those of A's rows."""
        for names in axes:
            by_rows = is_load and self._gram and len(names) == self.shape[0]
            orders = [(self._row_names, self.path)] if by_rows else self._unknowns.values()
            for known, path in orders:
                if are_out_of_order(names, known):
                    raise InputError(
                        f"its names are not in the order of those of {path.name}, and entries are "
                        "matched by position. Save every file with its names in one order."
                    )

    def _contents(self, path: FilePath) -> Contents:
        contents = read_contents(path, self._query)
        self.path, self.shape = Path(path), contents.values.shape
        self._row_names = contents.row_names
        axes = contents.column_names, () if self._gram else contents.row_names
        self.check_order(*axes)
        for axis, names in enumerate(axes):
            if names:
                self._unknowns.setdefault(axis, (names, self.path))
        return contents


def as_matrix(values: Stored, *, gram: bool = False) -> Matrix:
    if values.dtype == bool and not gram:
        # A square pattern is a graph's edges, or all that is left of a matrix.
        is_square = values.shape[0] == values.shape[-1]
        other = f". {LAPLACIAN}" if is_square else ", or --gram for AᵀA with a one for each entry"
        raise InputError(
            "it holds only a pattern: where the entries lie, but not their values. Use a file "
            f"with values{other}."
        )
    if not isinstance(values, np.ndarray):
        limits.check_filled(values.shape, values.nnz, may_be_vector=False)
    values = as_exact(values, "the matrix")
    if values.ndim == 3:
        raise InputError(
            f"it holds a stack of matrices ({describe_shape(values.shape)}). Save one alone, "
            "choose one from a .npy file with --key NUMBER, or use `kappastar track`."
        )
    if values.ndim != 2:
        raise InputError(
            f"it holds an array of shape {values.shape}, not a matrix. Save it with two axes."
        )
    return values


def as_exact(stored: Stored, name: str) -> Stored:
    """`as_real`, with a word if float64 cannot hold the entries, as no later step could see."""
    values = as_real(stored)
    if stored.dtype.itemsize >= 8 and (stored.dtype.kind, stored.dtype.itemsize) != ("f", 8):
        real_entries(stored if stored.ndim == 2 else stored.reshape(-1, 1), name)
    return values


def as_real(values: Stored) -> Stored:
    """The array as float32 if it is no finer than that, and otherwise as float64."""
    if values.dtype.kind == "c":
        raise complex_error()
    if values.dtype.kind not in "biuf":
        raise InputError(f"it holds {values.dtype} entries, not numbers. Save an array of floats.")
    if 0 in values.shape:
        shape = describe_shape(values.shape)
        raise InputError(f"it holds an empty array ({shape}). Check the step that wrote it.")
    single = values.dtype.kind == "f" and values.dtype.itemsize <= 4
    precision = np.float32 if single else np.float64
    if not sp.issparse(values):
        return np.asarray(values, dtype=precision, order="C")
    return _checked_csr(values, precision)


def _checked_csr(matrix: sp.sparray, precision: type) -> sp.csr_array:
    limits.check_shape(matrix.shape, matrix.nnz)
    limits.check_filled(matrix.shape, matrix.nnz)
    with reading("sparse matrix"):
        # SciPy trusts stored indices, and a bad one would crash the interpreter.
        if hasattr(matrix, "check_format"):
            matrix.check_format(full_check=True)
        if getattr(matrix, "has_canonical_format", False):
            return sp.csr_array(matrix.astype(precision, copy=False))
        entries = matrix.tocoo(copy=False)
        data = entries.data.astype(precision, copy=False)
        result = sp.csr_array((data, entries.coords), entries.shape)
    if precision is np.float32 and result.ndim == 2 and result.nnz < entries.nnz:
        # Repeated entries are left to be added in float64, as for a matrix given in Python.
        order = np.argsort(entries.row, kind="stable")
        pointers = np.searchsorted(entries.row[order], np.arange(entries.shape[0] + 1))
        return sp.csr_array((data[order], entries.col[order], pointers), entries.shape)
    return result


def as_dense(values: Stored) -> Array:
    if isinstance(values, np.ndarray):
        return values.astype(float, copy=False)
    limits.check_shape(values.shape)
    return np.asarray(values.astype(float, copy=False).toarray())
