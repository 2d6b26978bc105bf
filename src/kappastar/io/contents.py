"""What a reader is asked for, what it gives back, and how one array is chosen among several."""

import enum
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import scipy.sparse as sp
from numpy.typing import NDArray

from kappastar.errors import InputError
from kappastar.io.limits import describe_shape

FilePath: TypeAlias = str | os.PathLike[str]
Stored: TypeAlias = NDArray[Any] | sp.sparray
Shape: TypeAlias = tuple[int, ...]
Names: TypeAlias = tuple[str, ...]

_LISTED_NAMES = 30  # enough to choose from, and still one screen


class Wanted(enum.Enum):
    """What the caller expects. It settles which array is meant, and which cells are labels."""

    SQUARE = enum.auto()
    RECTANGULAR = enum.auto()
    VECTOR = enum.auto()
    COLUMNS = enum.auto()  # a vector if there is one, or else several as columns
    DRAWS = enum.auto()

    @property
    def is_load(self) -> bool:
        """Whether, of a file that holds a whole system, the right-hand side is meant."""
        return self in (Wanted.VECTOR, Wanted.COLUMNS)


@dataclass(frozen=True)
class Query:
    """What a file is asked for, and what the user has said about it; None where nothing."""

    wanted: Wanted
    key: str | None = None
    header: bool | None = None  # whether numbers in a table's first row are labels
    index: bool | None = None  # the same for its first column
    beside: Shape = ()  # that of the matrix which the columns go with


class Contents(NamedTuple):
    values: Stored  # Boolean if the file gives only the positions of the entries
    row_names: Names = ()
    column_names: Names = ()
    doubts: tuple[str, ...] = ()  # where the file can be read in another way, and how to ask


def warn_of(doubts: Iterable[str], file: object) -> None:
    for doubt in doubts:
        warnings.warn(f"{file}: {doubt}", stacklevel=3)


def choose(shapes: Mapping[str, Shape | None], query: Query, usual: str | None = None) -> str:
    """The name of the array that is meant: the key, the format's `usual` one, or the only fit.

    A shape is None where it is not known without reading the array.
    """
    key, wanted = query.key, query.wanted
    if not shapes:
        raise InputError("it holds no array of numbers. Check that it is the right file.")
    if key is not None:
        matches = [key] if key in shapes else [name for name in shapes if name.endswith(f".{key}")]
        if len(matches) != 1:
            raise InputError(f"it holds no array named {key!r}. Choose from: {_listing(shapes)}.")
        return matches[0]
    if usual in shapes:
        return str(usual)
    if wanted.is_load and "Problem.A" in shapes:
        raise no_load_error()
    long_axes = {name: sum(side > 1 for side in shape or ()) for name, shape in shapes.items()}
    vectors = {name: shapes[name] for name in shapes if long_axes[name] == 1 and wanted.is_load}
    matrices = {name: shapes[name] for name in shapes if long_axes[name] > 1}
    if wanted is Wanted.COLUMNS:  # Several loads are as likely to be meant as a stray vector.
        vectors |= {
            name: shape
            for name, shape in matrices.items()
            if shape and shape != query.beside and shape[:1] == query.beside[:1]
        }
    if wanted is Wanted.DRAWS:  # A vector with an entry for each draw may be one more parameter.
        draws = {shape[0] for shape in matrices.values() if shape}
        matrices |= {name: shape for name, shape in shapes.items() if draws & {max(shape or [0])}}
    fitting = vectors or matrices or shapes
    if len(fitting) == 1:
        return next(iter(fitting))
    if wanted.is_load:
        raise InputError(f"it holds {_listing(fitting)}. Save the vector in a file of its own.")
    raise InputError(
        f"it holds several arrays: {_listing(fitting)}. Choose one with --key NAME, "
        "or save it in a file of its own."
    )


def refuse_key(key: str | None) -> None:
    if key is not None:
        raise InputError(f"it holds one array, with no name, so --key {key} cannot apply. Drop it.")


def no_load_error() -> InputError:
    return InputError("it holds a matrix, and no right-hand side. Give that in a file of its own.")


def complex_error() -> InputError:
    return InputError(
        "its entries are complex, and kappastar works on real matrices. For a Hermitian A + iB, "
        "save the real matrix [[A, −B], [B, A]], which has the same eigenvalues. For a vector, "
        "save its real and imaginary parts apart."
    )


@contextmanager
def reading(kind: str) -> Iterator[None]:
    """Turn a library's failure on a damaged file, of whatever type, into an `InputError`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"it is a damaged or incomplete {kind} file ({cause}). Save or download it again."
        ) from error


def _listing(shapes: Mapping[str, Shape | None]) -> str:
    names = [
        repr(name) if shape is None else f"{name!r} ({describe_shape(shape)})"
        for name, shape in shapes.items()
    ]
    rest = len(names) - _LISTED_NAMES
    return ", ".join(names[:_LISTED_NAMES]) + (f" and {rest:,} more" if rest > 0 else "")
