"""Unpacking a file and handing it to its reader. The contents decide the format, not the name."""

import bz2
import gzip
import lzma
import os
import re
import tarfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from io import BytesIO, TextIOWrapper
from pathlib import Path, PurePosixPath
from typing import IO, Any

from kappastar.errors import InputError
from kappastar.io import foreign, harwell_boeing, limits, matlab, matrix_market, numpy_files, tables
from kappastar.io.contents import (
    Contents,
    FilePath,
    Query,
    choose,
    no_load_error,
    reading,
    refuse_key,
)

_COMPRESSIONS: dict[bytes, tuple[str, Callable[[BytesIO], Any]]] = {
    b"\x1f\x8b": ("gzip", gzip.open),
    b"BZh": ("bzip2", bz2.open),
    b"\xfd7zXZ\x00": ("xz", lzma.open),
}
# Only the file of H has these options. In any other, labels that need them have to go.
_LABEL_OPTIONS = re.compile(r"give --(header|index)( and --index)?( \([^)]*\))?")
_DATA_OPTIONS = re.compile(r"give --no-(header|index), or ")
_KEY_OPTION = "Choose one with --key NAME, or save it"
_TAR_MARK = slice(257, 262)
_HEAD_BYTES = 4096  # where a text format's banner must lie
_CHUNK_BYTES = 2**22


@contextmanager
def naming(path: FilePath, *, takes_labelling: bool = True) -> Iterator[None]:
    """Put the file's name before the message of any `InputError`."""
    try:
        yield
    except InputError as error:
        text = str(error)
        if not takes_labelling:
            text = _DATA_OPTIONS.sub("", _LABEL_OPTIONS.sub("delete the labels", text))
            text = text.replace(_KEY_OPTION, "Save the right one")
        raise InputError(f"cannot use {path}: {text}") from error.__cause__


def read_contents(path: FilePath, query: Query) -> Contents:
    return parse_contents(path, read_bytes(path), query)


def parse_contents(path: FilePath, data: bytes, query: Query) -> Contents:
    """`data` is what `read_bytes` gave for the path."""
    if data[_TAR_MARK] == b"ustar":
        return _read_tar(data, query)
    return _read_file(Path(path).name, data, query)


def _read_file(name: str, data: bytes, query: Query) -> Contents:
    if not data:
        raise InputError("it is empty. Check the step that wrote it.")
    foreign.refuse_binary(data)
    if data.startswith(numpy_files.NPY_MARK):
        return Contents(numpy_files.read_npy(data, query.key))
    if data.startswith(numpy_files.ZIP_MARKS):
        return Contents(numpy_files.read_npz(data, query))
    if matlab.recognises(name, data):
        return Contents(matlab.read(data, query))
    refuse_key(query.key)
    try:
        return _read_text(data, query)
    except UnicodeDecodeError as error:
        raise _not_text() from error


def read_bytes(path: FilePath) -> bytes:
    """The file's bytes, decompressed if need be."""
    try:
        with Path(path).open("rb") as stream:
            limits.check_bytes(os.fstat(stream.fileno()).st_size)
            return _decompressed(_read_within_limit(stream))
    except FileNotFoundError as error:
        raise InputError("there is no such file. Check the name and the folder.") from error
    except IsADirectoryError as error:
        raise InputError("it is a folder. Give the name of a file in it.") from error
    except OSError as error:
        raise InputError(f"{error.strerror}. Check the file and its permissions.") from error


def _read_within_limit(stream: IO[bytes], packed: int | None = None) -> bytes:
    """`packed` is the size of the compressed file, if the stream unpacks one."""
    data, promised = BytesIO(), 0
    while chunk := stream.read(_CHUNK_BYTES):
        if packed and not data.tell() and chunk.startswith(numpy_files.NPY_MARK):
            promised = numpy_files.promised_bytes(chunk)  # a dense array may well be mostly zeros
        data.write(chunk)
        limits.check_bytes(data.tell())
        if packed:
            limits.check_unpacked(data.tell() - promised, packed)
    return data.getvalue()


def _decompressed(data: bytes) -> bytes:
    for mark, (kind, open_compressed) in _COMPRESSIONS.items():
        if data.startswith(mark):
            with reading(kind), open_compressed(BytesIO(data)) as stream:
                return _read_within_limit(stream, len(data))
    return data


def _read_tar(data: bytes, query: Query) -> Contents:
    """The member that is meant, read in memory: nothing is extracted.

    The SuiteSparse collection packs a matrix as NAME/NAME.mtx, beside NAME/NAME_b.mtx and others.
    """
    with reading("tar"), tarfile.open(fileobj=BytesIO(data), mode="r:") as archive:
        members = {
            PurePosixPath(member.name): member
            for member in archive
            if member.isfile() and not PurePosixPath(member.name).name.startswith(".")
        }
        matrix, load = (
            _only([path for path in members if path.stem == path.parent.name + ending])
            for ending in ("", "_b")
        )
        key = _only([path for path in members if query.key in (path.name, path.stem)]) or query.key
        usual = load if query.wanted.is_load else matrix
        name = choose(dict.fromkeys(map(str, members)), replace(query, key=key), usual)
        member = members[PurePosixPath(name)]
        limits.check_bytes(member.size)
        stream = archive.extractfile(member)
        assert stream is not None
        data = _decompressed(stream.read())
    contents = _read_file(name, data, replace(query, key=None))
    shape = contents.values.shape
    if query.wanted.is_load and name == matrix and len(shape) == 2 and shape[0] == shape[1] > 1:
        raise no_load_error()
    return contents


def _only(paths: list[PurePosixPath]) -> str | None:
    return str(paths[0]) if len(paths) == 1 else None


def _read_text(data: bytes, query: Query) -> Contents:
    if b"\0" in data:
        raise _not_text()
    # The exchange formats are ASCII but for comments and titles, which nothing reads.
    text = TextIOWrapper(BytesIO(data), encoding="utf-8-sig", errors="replace")
    head = text.read(_HEAD_BYTES)
    text.seek(0)
    if matrix_market.recognises(head):
        return Contents(matrix_market.read(text))
    if harwell_boeing.recognises(head):
        return Contents(harwell_boeing.read(text, query.wanted))
    foreign.refuse_text(head)
    if len(data) > limits.MAX_TABLE_BYTES:
        raise InputError(
            f"it is larger than the limit of {limits.MAX_TABLE_BYTES / 2**20:g} MiB for a table "
            "in text. Save it as .npy, or as Matrix Market if it is sparse."
        )
    return tables.read(TextIOWrapper(BytesIO(data), encoding="utf-8-sig"), query)


def _not_text() -> InputError:
    return InputError(
        "it is neither UTF-8 text nor a .npy, .npz or .mat file. If it is text, save it again "
        'with the encoding UTF-8 (in a spreadsheet, as "CSV UTF-8").'
    )
