"""Streams of matrices or observations on disk: one file, or a folder with a round to a file."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from kappastar.errors import InputError
from kappastar.io.contents import FilePath, reading
from kappastar.io.formats import naming
from kappastar.io.output import atomic_path
from kappastar.io.read import MatrixReader, as_dense

_FORMS = "a stack of shape (T, d, d) saved by numpy.save, or a folder of matrix files"
_OBSERVATION_FORMS = (
    "a table with an observation to a row, an .npy stack of batches (T, n, d), or a folder with a "
    "batch to a file"
)
_WHOLE = re.compile(r"(\d+)")
# After a letter or a digit, as in H-1, the dash is a hyphen and no sign.
_DECIMAL = re.compile(r"((?:(?<![^\W_])-)?\d+(?:\.\d+)?(?:[eE][-+]\d{2,3})?)")


def read_stream(
    path: FilePath,
    *,
    gram: bool = False,
    header: bool | None = None,
    index: bool | None = None,
) -> Sequence[Any] | NDArray[Any]:
    """The matrices of a stream, each read from disk when it is used.

    A folder's files come in natural order, so that H2 is before H10. Hidden files are skipped.
    With `gram`, the matrices may be rectangular. `header` and `index` are as for `read_matrix`.
    """
    stream = _opened(path, _FORMS, MatrixReader(gram, None, header, index))
    if isinstance(stream, np.ndarray):
        with naming(path):
            _check_stack(stream.shape, gram)
    return stream


def read_observations(
    path: FilePath, *, header: bool | None = None, index: bool | None = None
) -> Sequence[Any] | NDArray[Any]:
    """The rows of a table, or the batches in an .npy stack or in the files of a folder."""
    reader = MatrixReader(True, None, header, index)
    if Path(path).is_file() and Path(path).suffix.lower() != ".npy":
        table = reader.read(path)
        with naming(path):
            return table if isinstance(table, np.ndarray) else as_dense(table)
    stream = _opened(path, _OBSERVATION_FORMS, reader)
    if isinstance(stream, np.ndarray) and stream.ndim not in (2, 3):
        with naming(path):
            raise InputError(f"it has shape {stream.shape}. Give {_OBSERVATION_FORMS}.")
    return stream


@contextmanager
def stack_writer(path: FilePath) -> Iterator[Callable[[NDArray[np.float64]], None]]:
    """Yield a function to call with each matrix; they become one .npy stack.

    After Ctrl-C the stack holds those written so far. After an error there is no new file.
    """
    count, interruption = 0, None
    shape: tuple[int, ...] = ()
    with atomic_path(path) as scratch, scratch.open("wb") as file:

        def write_header() -> None:
            # NumPy pads a header, so that its length does not depend on the count.
            header = {"descr": "<f8", "fortran_order": False, "shape": (count, *shape)}
            npy.write_array_header_1_0(file, header)

        def append(matrix: NDArray[np.float64]) -> None:
            nonlocal count, shape
            if not shape:
                shape = matrix.shape
                write_header()
            file.write(matrix.astype("<f8").tobytes())
            count += 1

        try:
            yield append
        except KeyboardInterrupt as caught:
            if not count:
                raise
            interruption = caught
        file.seek(0)
        write_header()
        file.truncate(file.tell() + 8 * count * math.prod(shape))
    if interruption:
        raise interruption


def _opened(path: FilePath, forms: str, reader: MatrixReader) -> Sequence[Any] | NDArray[Any]:
    """A folder's files, or an .npy file mapped into memory."""
    place = Path(path)
    with naming(path):
        try:
            stream = _Folder(place, reader) if place.is_dir() else _mapped(place, forms)
        except OSError as error:
            raise InputError(f"{error.strerror}. Give {forms}.") from error
        if len(stream) == 0:
            raise InputError(f"it holds no matrices. Give {forms}.")
    return stream


class _Folder(Sequence[Any]):
    def __init__(self, folder: Path, reader: MatrixReader) -> None:
        self._reader = reader
        files = (p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
        self._files = sorted(files, key=partial(_natural, _WHOLE))
        for first, second in pairwise(self._files):
            if _natural(_DECIMAL, first) > _natural(_DECIMAL, second):
                raise InputError(
                    f"the order of {first.name} and {second.name} depends on whether they have "
                    "signs or decimals. Number the files 1, 2, 3, …"
                )

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: Any) -> Any:
        return self._reader.read(self._files[index])


def _natural(number: re.Pattern[str], path: Path) -> tuple[list[Any], str]:
    pieces = number.split(path.name)
    return [Decimal(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name


def _mapped(path: Path, forms: str) -> NDArray[Any]:
    with path.open("rb") as file:
        if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            raise InputError(f"it is not an .npy file. Give {forms}.")
    with reading(".npy"):
        return np.atleast_1d(np.asarray(np.load(path, mmap_mode="r")))


def _check_stack(shape: tuple[int, ...], gram: bool) -> None:
    if len(shape) == 2 and shape[0] != shape[1]:
        raise InputError(
            f"it has shape {shape}. If its rows are observations, use --loss likelihood. "
            f"Otherwise give {_FORMS}."
        )
    if len(shape) != 3 or not (gram or shape[1] == shape[2]):
        time_last = len(shape) == 3 and shape[0] == shape[1]
        remedy = "Put time first: numpy.moveaxis(stack, -1, 0)" if time_last else f"Give {_FORMS}"
        raise InputError(f"it has shape {shape}. {remedy}.")
