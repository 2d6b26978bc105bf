"""Reading a command's files, and saying what shape was read: a label taken for data shows there."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kappastar.cli.terminal import note

if TYPE_CHECKING:
    from kappastar.io.read import Matrix


def matrix_in(file: Path, **reading: Any) -> "Matrix":
    from kappastar.io import read_matrix

    matrix = read_matrix(file, **reading)
    note_shape(file, matrix.shape)
    return matrix


def note_shape(source: object, shape: Sequence[int], axes: str = "") -> None:
    from kappastar.io.limits import describe_shape

    note(f"Read {source}: {describe_shape(shape)}{axes and f' ({axes})'}.")
