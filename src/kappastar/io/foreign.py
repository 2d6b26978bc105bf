"""Other programs' formats that are not read: each is named, with how to convert it."""

import re

from kappastar.errors import InputError
from kappastar.linalg.entry_lists import ABAQUS

_BY_FIRST_BYTES = {
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): (
        "it is a pickle, which can run code and so is never opened. Save the array by numpy.save."
    ),
    (b"\x89HDF",): "it is an HDF5 file, which is not read. Save the array as .npy or .mtx.",
    (b"\xd0\xcf\x11\xe0",): "it is a spreadsheet or other Office file. Export the sheet as CSV.",
    # PETSc's numbers for a matrix and a vector, in 32 and in 64 bits.
    tuple(kind.to_bytes(size) for kind in (1211216, 1211214) for size in (4, 8)): (
        "it is a PETSc binary file, which does not say what type its numbers have. Write it with "
        "the viewer :H.mtx:ascii_matrixmarket, or load it by PetscBinaryIO and save it from SciPy."
    ),
    (b"PAR1\x15", b"ARROW1"): "it is a Parquet or Arrow file. Save the table as CSV or .npy.",
    (b"X\n\0\0", b"RDX2\n", b"RDX3\n"): "it is R's own format. Use write.csv or Matrix::writeMM.",
    (b"CDF\x01", b"CDF\x02"): "it is a NetCDF file, which is not read. Save the array as .npy.",
    (b"\x28\xb5\x2f\xfd", b"7z\xbc\xaf"): "it is packed by Zstandard or 7-Zip. Unpack it first.",
    (b"version https://git-lfs",): "it is a Git LFS pointer, not the data. Run `git lfs pull`.",
}
_PYNASTRAN = "Load it with pyNastran ({}), and save the matrix by scipy.io.mmwrite."
_OP4 = "it is a Nastran OUTPUT4 (OP4) file. " + _PYNASTRAN.format("pyNastran.op4.op4.read_op4")
_BY_LINE = {
    r"\*MATRIX INPUT\b": f"{ABAQUS}.",
    r"\*(USER ELEMENT *,|MATRIX *, *TYPE *=)": (
        "it is Abaqus's or CalculiX's *MATRIX export of an element or substructure. The numbers "
        "after each *MATRIX line are a lower triangle, row by row: put them in "
        "K[numpy.tril_indices(n)], save K as .npy, and give --triangle. For a whole model, use "
        "*MATRIX GENERATE and *MATRIX OUTPUT with FORMAT=COORDINATE."
    ),
    # Columns, rows, form and type, and with no space the name.
    r" {1,7}\d+ +-?\d+ +\d+ {7}[1-4][A-Z]\w* *(1P,? ?\d+[ED]\d+\.\d+)? *$": _OP4,
    r"DMIG[*, ] *,? *\w+[ ,]+0[ ,]": "it is Nastran's DMIG input or punch file. "
    + _PYNASTRAN.format("read_bdf with punch=True, then its dmig"),
    r"(Mat|Vec) Object:.*MPI process": (
        "it is PETSc's printed form. Write a matrix with the viewer :H.mtx:ascii_matrixmarket, and "
        "a vector as one number to a line."
    ),
}


def refuse_binary(data: bytes) -> None:
    for marks, reason in _BY_FIRST_BYTES.items():
        if data.startswith(marks):
            raise InputError(reason)
    # Fortran writes a record's length on both sides of it, and OP4's first has 24 bytes.
    if data[:4] == data[28:32] in (b"\x18\0\0\0", b"\0\0\0\x18") and data[20:21].isalpha():
        raise InputError(_OP4)


def refuse_text(head: str) -> None:
    for start, reason in _BY_LINE.items():
        if re.search(f"^{start}", head, re.IGNORECASE | re.MULTILINE):
            raise InputError(reason)
