"""The readers that every command uses: a matrix, a vector, or a sampler's draws."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from kappastar.errors import InputError
from kappastar.io import limits
from kappastar.io.cmdstan import parameter_columns
from kappastar.io.contents import Stored, Wanted, complex_error, reading
from kappastar.io.formats import naming, read_contents
from kappastar.io.limits import describe_shape
from kappastar.linalg.arrays import Array

FilePath: TypeAlias = str | os.PathLike[str]
Matrix: TypeAlias = NDArray[np.floating[Any]] | sp.csr_array


class Draws(NamedTuple):
    """A sampler's draws, one to a row with chain after chain, and the name of each column."""

    values: Array
    names: tuple[str, ...]


def read_matrix(path: FilePath, *, key: str | None = None, gram: bool = False) -> Matrix:
    """Read a matrix from a file of any supported format, or raise `InputError`.

    The result is sparse if the file is, float32 if the file is, and float64 otherwise. Symmetry
    and definiteness are checked by the functions that use it, not here.

    `key` names the matrix in a file that holds several. `gram` says that it is the A of AᵀA: it
    may then be rectangular, and a file with a pattern but no values stands for a matrix of ones.
    """
    wanted = Wanted.RECTANGULAR if gram else Wanted.SQUARE
    with naming(path):
        return as_matrix(read_contents(Path(path), key, wanted).values, gram=gram)


def as_matrix(values: Stored, *, gram: bool = False) -> Matrix:
    if values.dtype == bool and not gram:
        raise InputError(
            "it holds only a pattern: where the entries lie, but not their values. Use a file "
            "with values, or --gram to work on AᵀA with a one for each entry of A."
        )
    values = _real(values)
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


def read_vector(path: FilePath, *, key: str | None = None) -> Array:
    """Read one row or one column of finite numbers, such as a right-hand side."""
    with naming(path):
        values = _real(read_contents(Path(path), key, Wanted.VECTOR).values)
        if sum(side > 1 for side in values.shape) > 1:
            raise InputError(
                f"it holds a {describe_shape(values.shape)} array, not a vector. Save one row or "
                "one column, with decimal points."
            )
        vector = _dense(values).ravel()
        if not np.isfinite(vector).all():
            entry = np.argmin(np.isfinite(vector))
            raise InputError(f"entry {entry + 1:,} is {vector[entry]}. Give finite numbers.")
        return vector


def read_draws(paths: FilePath | Sequence[FilePath], *, key: str | None = None) -> Draws:
    """Read a sampler's draws from one file, or from one file for each chain.

    A file holds an array (draws × parameters, or chains × draws × parameters), a table, or
    CmdStan's CSV, whose comments, warm-up draws and sampler columns are left out. Columns
    without names are called x1, x2 and so on.
    """
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise InputError("no file of draws was given. Give one, or one for each chain.")
    chains = [_read_chain(path, key) for path in files]
    for path, chain in zip(files, chains, strict=True):
        if chain.names != chains[0].names:
            raise InputError(
                f"{path} and {files[0]} have different columns. Give chains of the same model."
            )
    return Draws(np.concatenate([chain.values for chain in chains]), chains[0].names)


def _read_chain(path: FilePath, key: str | None) -> Draws:
    with naming(path):
        stored, names = read_contents(Path(path), key, Wanted.DRAWS)
        values = _dense(_real(stored))
        if values.ndim not in (1, 2, 3):
            raise InputError(
                f"it holds an array of shape {values.shape}. Save draws × parameters, or "
                "chains × draws × parameters."
            )
        values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
        names = names or tuple(f"x{number}" for number in range(1, values.shape[1] + 1))
        kept = parameter_columns(names)
        draws = Draws(values[:, kept], tuple(names[column] for column in kept))
        if not np.isfinite(draws.values).all():
            row, column = np.argwhere(~np.isfinite(draws.values))[0]
            raise InputError(
                f"draw {row + 1:,} of {draws.names[column]!r} is {draws.values[row, column]}. "
                "Remove that draw or that column."
            )
        return draws


def _real(values: Stored) -> Stored:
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
        result = sp.csr_array(matrix.astype(precision, copy=False))
    result.sum_duplicates()
    return result


def _dense(values: Stored) -> Array:
    if isinstance(values, np.ndarray):
        return values.astype(float, copy=False)
    limits.check_shape(values.shape)
    return values.toarray().astype(float, copy=False)
