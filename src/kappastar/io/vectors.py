"""Vectors: right-hand sides, null vectors and coordinates in, and solutions out."""

from pathlib import Path

import numpy as np
import scipy.io

from kappastar.errors import InputError
from kappastar.io.contents import Contents, FilePath, Query, Wanted, no_load_error
from kappastar.io.formats import naming, read_contents
from kappastar.io.limits import describe_shape
from kappastar.io.output import atomic_path, check_writable
from kappastar.io.read import Matrix, MatrixReader, as_dense, as_exact, as_matrix, as_real
from kappastar.linalg.arrays import Array

_SUFFIXES = (".npy", ".mtx", ".csv", ".txt")


def read_vector(
    path: FilePath, *, key: str | None = None, beside: MatrixReader | None = None
) -> Array:
    """Read one row or one column of finite numbers, such as a right-hand side.

    `beside` has read the matrix that it goes with, whose order any names must keep.
    """
    return _read_columns(path, Query(Wanted.VECTOR, key), beside, is_load=True)


def read_columns(
    path: FilePath, beside: MatrixReader | None = None, *, is_load: bool = True
) -> Array:
    """One vector, saved as a row or a column, or several as columns: a b, or else an x."""
    query = Query(Wanted.COLUMNS, beside=beside.shape if beside else ())
    return _read_columns(path, query, beside, is_load)


def _read_columns(
    path: FilePath, query: Query, beside: MatrixReader | None, is_load: bool
) -> Array:
    with naming(path, takes_labelling=False):
        stored, *names, doubts = read_contents(path, query)
        # A label taken for a load would give a wrong x with no sign of it. An x has a known shape.
        if doubts and is_load:
            doubt = doubts[0].partition(". ")[0]
            raise InputError(
                f"{doubt}. If it is all data, save it as .npy. If not, put the rows in the "
                "matrix's order, and delete the labels."
            )
        if beside:
            if stored.shape == beside.shape and beside.path.samefile(path):
                raise no_load_error()
            beside.check_order(*names, is_load=is_load)
        values = as_exact(stored, "b" if is_load else "x")
        if sum(side > 1 for side in values.shape) > 1:
            if query.wanted is Wanted.COLUMNS and values.ndim == 2:
                return as_dense(values)
            raise InputError(
                f"it holds a {describe_shape(values.shape)} array, not a vector. Save one row or "
                "one column, with decimal points."
            )
        vector = as_dense(values).ravel()
        if not np.isfinite(vector).all():
            entry = np.argmin(np.isfinite(vector))
            raise InputError(f"entry {entry + 1:,} is {vector[entry]}. Give finite numbers.")
        return vector


def _read_fields(path: FilePath) -> Contents:
    """Functions on a mesh, as columns. A linear one counts 0, 1, 2, as an index does."""
    try:
        return read_contents(path, Query(Wanted.RECTANGULAR))
    except InputError:
        return read_contents(path, Query(Wanted.RECTANGULAR, header=False, index=False))


def read_basis(path: FilePath, beside: MatrixReader) -> Matrix:
    """Read vectors as columns, or a lone one. A label read as data would be no null vector."""
    with naming(path, takes_labelling=False):
        values, *names, _ = _read_fields(path)
        beside.check_order(*names)
        is_lone = values.shape[:-1] in ((), (1,))
        return as_matrix(values.reshape(-1, 1) if is_lone else values, gram=True)


def read_points(path: FilePath, unknowns: int) -> Array:
    """A row of coordinates for each node. A grid's are spaced like labels, so the shape decides."""
    with naming(path, takes_labelling=False):
        points = as_dense(as_real(_read_fields(path).values))
        if points.size != unknowns or points.shape[1:] not in ((2,), (3,)):
            raise InputError(
                f"it holds a {describe_shape(points.shape)} array, but H has {unknowns:,} "
                "unknowns. Give a row of 2 or 3 coordinates for each node that has unknowns, in "
                "their order, and no node numbers."
            )
    return points


def check_vectors_path(path: Path) -> None:
    if path.suffix.lower() not in _SUFFIXES:
        raise InputError(f"cannot write {path}: end the name in one of {', '.join(_SUFFIXES)}.")
    check_writable(path)


def write_vectors(path: Path, X: Array) -> None:
    """A vector or columns, to every digit, and whole or not at all."""
    suffix = path.suffix.lower()
    with atomic_path(path) as scratch, scratch.open("wb") as file:
        if suffix == ".npy":
            np.save(file, X)
        elif suffix == ".mtx":
            scipy.io.mmwrite(file, X.reshape(len(X), -1), precision=17, symmetry="general")
        else:
            np.savetxt(file, X, "%.16e", "," if suffix == ".csv" else " ")
