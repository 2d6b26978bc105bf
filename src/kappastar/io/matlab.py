"""MATLAB's .mat files up to version 7, and the SuiteSparse collection's `Problem` struct."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO

import numpy as np
import scipy.io
import scipy.sparse as sp

from kappastar.errors import InputError
from kappastar.io import limits
from kappastar.io.contents import Query, Shape, Stored, Wanted, choose, reading

_BYTE_ORDER_MARK = slice(126, 128)


def recognises(name: str, data: bytes) -> bool:
    binary = b"\0" in data[:128]
    # Version 4 has no mark. A .mat file in text is what `save -ascii` writes: a table.
    return binary and (data[_BYTE_ORDER_MARK] in (b"IM", b"MI") or name.lower().endswith(".mat"))


def read(data: bytes, query: Query) -> Stored:
    if data.startswith(b"MATLAB 7.3"):
        raise InputError(
            "it is a version 7.3 .mat file (HDF5), which is not read. In MATLAB, save it again "
            "with save(name, '-v7'); the SuiteSparse collection also offers Matrix Market."
        )
    with reading(".mat"), warnings.catch_warnings():
        # SciPy only warns of a variable that it cannot read, or of two with one name.
        warnings.simplefilter("error", UserWarning)
        warnings.filterwarnings("ignore", 'Duplicate variable name "None"')  # MATLAB's objects
        for _, shape, kind in _declared(data):
            limits.check_shape(shape, 0 if kind in ("sparse", "logical") else None)
        variables = scipy.io.loadmat(BytesIO(data), spmatrix=False)
        arrays = {
            path: array
            for name, value in variables.items()
            if not name.startswith("__")
            for path, array in _arrays(name, value)
        }
    shapes = {name: array.shape for name, array in arrays.items()}
    usual = "Problem.b" if query.wanted.is_load else "Problem.A"
    array = arrays[choose(shapes, query, usual)]
    # MATLAB keeps the count of a stack of matrices last, and NumPy first.
    is_stack = array.ndim == 3 and query.wanted is not Wanted.DRAWS
    return np.moveaxis(array, -1, 0) if is_stack else array


def _declared(data: bytes) -> Iterator[tuple[str, Shape, str]]:
    """The name, shape and class of each variable but MATLAB's objects, on which `whosmat` fails."""
    try:
        yield from scipy.io.whosmat(BytesIO(data))
    except TypeError:
        for _, variable in scipy.io.matlab.varmats_from_mat(BytesIO(data)):
            with suppress(TypeError):
                yield from scipy.io.whosmat(variable)


def _arrays(name: str, value: object) -> Iterator[tuple[str, Stored]]:
    """The numeric arrays in a variable, under their MATLAB names: s.field, s(2).field, c{3}."""
    if sp.issparse(value):
        yield name, value
    elif not isinstance(value, np.ndarray) or isinstance(value, scipy.io.matlab.MatlabOpaque):
        return
    elif value.dtype.names:
        for number, record in enumerate(value.ravel(order="F"), start=1):
            prefix = name if value.size == 1 else f"{name}({number})"
            for field in value.dtype.names:
                yield from _arrays(f"{prefix}.{field}", record[field])
    elif value.dtype.hasobject:
        for number, cell in enumerate(value.ravel(order="F"), start=1):
            yield from _arrays(f"{name}{{{number}}}", cell)
    elif value.dtype.kind in "biufc":
        yield name, value
