"""NumPy's .npy and .npz, and SciPy's sparse .npz. Pickles are never opened."""

import math
from io import BytesIO
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import numpy as np
import scipy.sparse as sp
from numpy.lib import format as npy
from numpy.typing import NDArray

from kappastar.errors import InputError
from kappastar.io import limits
from kappastar.io.contents import Query, Shape, Stored, Wanted, choose, reading, refuse_key

NPY_MARK = b"\x93NUMPY"
ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
METRIC_MARK = "kappastar_metric"  # the member of a metric file that holds its format version
_SPARSE_MEMBERS = {"format", "shape", "data"}
_INDEX_MEMBERS = (("indices", "indptr"), ("row", "col"))


class Header(NamedTuple):
    shape: Shape
    dtype: np.dtype[Any]


class Archive:
    """An .npz file whose arrays are read singly, each after its header has been checked."""

    def __init__(self, data: bytes) -> None:
        with reading(".npz"):
            self._zip = ZipFile(BytesIO(data))
            limits.check_bytes(sum(member.file_size for member in self._zip.infolist()))
            self.headers = {
                name.removesuffix(".npy"): _header(self._zip.open(name))
                for name in self._zip.namelist()
                if name.endswith(".npy")
            }

    def __getitem__(self, name: str) -> NDArray[Any]:
        with reading(".npz"):
            _check(self.headers[name])
            return npy.read_array(self._zip.open(f"{name}.npy"), allow_pickle=False)


def promised_bytes(head: bytes) -> int:
    """The size of the array in the .npy file that starts so, if it is within the limits."""
    header = _header(BytesIO(head))
    _check(header)
    return math.prod(header.shape) * header.dtype.itemsize


def read_npy(data: bytes, key: str | None) -> Stored:
    """The array, or with a key the matrix of that number in a stack."""
    with reading(".npy"):
        _check(_header(BytesIO(data)))
        values = npy.read_array(BytesIO(data), allow_pickle=False)
    if key is None or values.ndim != 3:
        refuse_key(key)
        return values
    if not (key.isdecimal() and int(key) < len(values)):
        raise InputError(f"it is a stack, so --key must be a number from 0 to {len(values) - 1}.")
    return values[int(key)].copy()


def read_npz(data: bytes, query: Query) -> Stored:
    archive, key = Archive(data), query.key
    if not archive.headers:
        raise InputError(
            "it is a zip archive with no NumPy array in it. Export a spreadsheet as CSV, save a "
            "PyTorch tensor by numpy.save, and unzip any other archive first."
        )
    if METRIC_MARK in archive.headers:
        raise InputError(
            "it holds a metric's factors, for --candidate or --start. To have G as a matrix, "
            "save it with --metric OUT.mtx."
        )
    if key is None and "header" in archive.headers and archive.headers["header"].dtype.kind == "S":
        raise InputError(
            "it is a certificate, for `verify` or the --start of `best`. Give the file of a "
            "matrix or vector, such as `best` saves with --metric, and `solve` with --out."
        )
    if archive.headers.keys() >= _SPARSE_MEMBERS:
        refuse_key(key)
        return _read_sparse(archive, data)
    if key is None and any(archive.headers.keys() >= {"data", *pair} for pair in _INDEX_MEMBERS):
        return _from_parts(archive, query.wanted)
    shapes = {name: header.shape for name, header in archive.headers.items()}
    return archive[choose(shapes, query)]


def _read_sparse(archive: Archive, data: bytes) -> Stored:
    with reading("sparse .npz"):
        for header in archive.headers.values():
            _check(header)
        limits.check_shape(archive["shape"].tolist(), math.prod(archive.headers["data"].shape))
        return sp.load_npz(BytesIO(data))


def _from_parts(archive: Archive, wanted: Wanted) -> Stored:
    """A sparse matrix whose arrays were given to `numpy.savez` under SciPy's names."""
    remedy = "Save the matrix by scipy.sparse.save_npz."
    if "shape" not in archive.headers:
        raise InputError(f"it holds the arrays of a sparse matrix, but not its shape. {remedy}")
    with reading("sparse .npz"):
        shape = tuple(archive["shape"].tolist())
        entries = math.prod(archive.headers["data"].shape)
        limits.check_shape(shape, entries)
        limits.check_filled(shape, entries)
        if "indptr" not in archive.headers:
            return sp.coo_array((archive["data"], (archive["row"], archive["col"])), shape=shape)
        parts = archive["data"], archive["indices"], archive["indptr"]
        matrix = (sp.csr_array if len(parts[2]) == shape[0] + 1 else sp.csc_array)(parts, shape)
        matrix.check_format(full_check=True)
        # H or one of its triangles means the same either way; A does not.
        if wanted is not Wanted.SQUARE and shape[0] == shape[1] and (matrix != matrix.T).nnz:
            raise InputError(f"it does not say whether it is stored by rows or columns. {remedy}")
        return matrix


def _header(stream: IO[bytes]) -> Header:
    major, _ = npy.read_magic(stream)
    read = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, _, dtype = read(stream)
    return Header(shape, dtype)


def _check(header: Header) -> None:
    if header.dtype.hasobject:
        raise InputError(
            "it holds pickled Python objects, which can run code and so are never opened. Save a "
            "sparse matrix by scipy.sparse.save_npz, and a dense one as an array of floats."
        )
    # The entries of a sparse matrix lie in one long vector, which may pass the limit on a side.
    entries = math.prod(header.shape)
    if len(header.shape) > 1 or entries > limits.MAX_ENTRIES:
        limits.check_shape(header.shape)
    limits.check_bytes(entries * header.dtype.itemsize)
