"""The files of a solve: right-hand sides and coordinates in, and solutions out."""

from pathlib import Path

import numpy as np
import scipy.io

from kappastar.errors import InputError
from kappastar.io.contents import Wanted
from kappastar.io.formats import naming, read_contents
from kappastar.io.limits import describe_shape
from kappastar.io.output import atomic_path, check_writable
from kappastar.io.read import as_dense, as_real, read_vector
from kappastar.linalg.arrays import Array

_SUFFIXES = (".npy", ".mtx", ".csv", ".txt")


def read_columns(path: Path) -> Array:
    """One vector, saved as a row or a column, or several as columns."""
    try:
        return read_vector(path)
    except InputError:
        table = _table(path, Wanted.COLUMNS)
        if table.ndim != 2 or 1 in table.shape:
            raise
    return table


def read_points(path: Path, unknowns: int) -> Array:
    """A row of coordinates for each node."""
    points = _table(path, Wanted.RECTANGULAR)
    if points.size != unknowns or points.shape[1:] not in ((2,), (3,)):
        raise InputError(
            f"{path}: it holds a {describe_shape(points.shape)} array, but H has {unknowns:,} "
            "unknowns. Give a row of 2 or 3 coordinates for each node that has unknowns, in their "
            "order, and no node numbers."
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


def _table(path: Path, wanted: Wanted) -> Array:
    with naming(path, takes_labelling=False):
        contents = read_contents(path, None, wanted)
        if contents.doubts:  # A label taken for a load would give a wrong x with no sign of it.
            doubt = contents.doubts[0].partition(". ")[0]
            raise InputError(f"{doubt}. Save the numbers alone as .npy, or with no such labels.")
        return as_dense(as_real(contents.values))
