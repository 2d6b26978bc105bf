"""Streams of matrices on disk: an .npy stack, or a folder with one matrix to a file."""

import os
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
from kappastar.io.contents import reading
from kappastar.io.formats import naming
from kappastar.io.output import atomic_path
from kappastar.io.read import read_matrix

_FORMS = "a stack of shape (T, d, d) saved by numpy.save, or a folder of matrix files"
_WHOLE, _DECIMAL = re.compile(r"(\d+)"), re.compile(r"(\d+(?:\.\d+)?)")


def read_stream(
    path: str | os.PathLike[str], *, gram: bool = False
) -> Sequence[Any] | NDArray[Any]:
    """The matrices of a stream, each read from disk when it is used.

    A folder's files come in natural order, so that H2 is before H10. Hidden files are skipped.
    With `gram`, the matrices may be rectangular.
    """
    place = Path(path)
    with naming(path):
        try:
            stream = _Folder(place, gram) if place.is_dir() else _stack(place, gram)
        except OSError as error:
            raise InputError(f"{error.strerror}. Give {_FORMS}.") from error
        if len(stream) == 0:
            raise InputError(f"it holds no matrices. Give {_FORMS}.")
    return stream


@contextmanager
def stack_writer(
    path: str | os.PathLike[str], count: int
) -> Iterator[Callable[[NDArray[np.float64]], None]]:
    """Yield a function to call with each of `count` matrices; they become one .npy stack."""
    with atomic_path(path) as scratch, scratch.open("wb") as file:

        def append(matrix: NDArray[np.float64]) -> None:
            if file.tell() == 0:
                header = {"descr": "<f8", "fortran_order": False, "shape": (count, *matrix.shape)}
                npy.write_array_header_1_0(file, header)
            file.write(matrix.astype("<f8").tobytes())

        yield append


class _Folder(Sequence[Any]):
    def __init__(self, folder: Path, gram: bool) -> None:
        self._gram = gram
        files = (p for p in folder.iterdir() if p.is_file() and not p.name.startswith("."))
        self._files = sorted(files, key=partial(_natural, _WHOLE))
        for first, second in pairwise(self._files):
            if _natural(_DECIMAL, first) > _natural(_DECIMAL, second):
                raise InputError(
                    f"the order of {first.name} and {second.name} depends on whether the point "
                    "is a decimal one. Number the files 1, 2, 3, …, or give all the same digits."
                )

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: Any) -> Any:
        return read_matrix(self._files[index], gram=self._gram)


def _natural(number: re.Pattern[str], path: Path) -> tuple[list[Any], str]:
    pieces = number.split(path.name)
    return [Decimal(piece) if i % 2 else piece for i, piece in enumerate(pieces)], path.name


def _stack(path: Path, gram: bool) -> NDArray[Any]:
    with path.open("rb") as file:
        if file.read(len(npy.MAGIC_PREFIX)) != npy.MAGIC_PREFIX:
            raise InputError(f"it is not an .npy file. Give {_FORMS}.")
    with reading(".npy"):
        stack = np.load(path, mmap_mode="r")
    if stack.ndim != 3 or not (gram or stack.shape[1] == stack.shape[2]):
        time_last = stack.ndim == 3 and stack.shape[0] == stack.shape[1]
        remedy = "Put time first: numpy.moveaxis(stack, -1, 0)" if time_last else f"Give {_FORMS}"
        raise InputError(f"it has shape {stack.shape}. {remedy}.")
    return np.asarray(stack)
