"""Matrix Market files.

`scipy.io.mmread` is not used, because it misreads without a word: it takes `1.5D+03` for 1.5 and
`1,5` for 1, and doubles the entries of a symmetric file that stores both triangles.
"""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple, cast

import numpy as np

from kappastar.errors import InputError
from kappastar.io import limits, numerals
from kappastar.io.contents import Stored, complex_error
from kappastar.io.entries import Symmetry, assemble, check_symmetry_fits
from kappastar.linalg.arrays import Array

_BANNER = re.compile(r"%[ \t]*MatrixMarket\b", re.IGNORECASE)
_BANNER_WORDS = re.compile(
    r"matrix (coordinate|array) (real|double|integer|unsigned-integer|complex|pattern) "
    r"(general|symmetric|skew-symmetric|hermitian)"
)
_BATCH_LINES = 2**16  # NumPy parses a batch at once; only a batch that it refuses is read slowly

NumberedLines = Iterator[tuple[int, str]]


class _Kind(NamedTuple):
    sparse: bool
    pattern: bool
    symmetry: Symmetry


def recognises(head: str) -> bool:
    return _BANNER.search(head) is not None


def read(text: Iterable[str]) -> Stored:
    lines = enumerate(text, start=1)
    kind = _kind(next(line for _, line in lines if recognises(line)))
    sizes = _sizes(lines, 3 if kind.sparse else 2)
    shape = sizes[0], sizes[1]
    limits.check_shape(shape, sizes[2] if kind.sparse else None)
    if not kind.sparse:
        return _dense(lines, shape, kind.symmetry)
    table = _entries(lines, count=sizes[2], width=2 if kind.pattern else 3)
    values = None if kind.pattern else table[:, 2]
    return assemble(shape, table[:, 0], table[:, 1], values, kind.symmetry)


def _kind(banner: str) -> _Kind:
    words = " ".join(_BANNER.split(banner)[-1].lower().split())
    match = _BANNER_WORDS.fullmatch(words)
    if match is None or words.startswith("matrix array pattern"):
        raise InputError(
            f"its Matrix Market banner says {words[:80]!r}, which is not a kind of matrix. Write "
            "it like this: %%MatrixMarket matrix coordinate real symmetric"
        )
    layout, field, symmetry = match.groups()
    if field == "complex":
        raise complex_error()
    symmetry = symmetry.replace("hermitian", "symmetric")
    return _Kind(layout == "coordinate", field == "pattern", cast(Symmetry, symmetry))


def _sizes(lines: NumberedLines, count: int) -> list[int]:
    for number, line in lines:
        if not (fields := _fields(line)):
            continue
        if len(fields) == count and all(re.fullmatch(r"\d{1,30}", field) for field in fields):
            return [int(field) for field in fields]
        expected = "rows, columns and entries" if count == 3 else "rows and columns"
        raise InputError(
            f"line {number} should give the number of {expected}, but has {line.strip()[:80]!r}. "
            "Correct it, or start it with % if it is a comment."
        )
    raise InputError("it ends before the line that gives its size. Save or download it again.")


def _dense(lines: NumberedLines, shape: tuple[int, int], symmetry: Symmetry) -> Array:
    """Entries come column by column; a symmetric file gives the lower triangle only."""
    check_symmetry_fits(shape, symmetry)
    rows, columns = shape
    if symmetry == "general":
        return _entries(lines, count=rows * columns, width=1).reshape(columns, rows).T
    skew = symmetry == "skew-symmetric"
    values = _entries(lines, count=rows * (rows - 1 if skew else rows + 1) // 2, width=1)[:, 0]
    upper = np.tri(rows, k=-skew, dtype=bool).T
    matrix = np.zeros(shape)
    matrix[upper] = -values if skew else values
    matrix.T[upper] = values
    return matrix


def _entries(lines: NumberedLines, *, count: int, width: int) -> Array:
    batches = [np.empty((0, width))]
    while batch := list(itertools.islice(lines, _BATCH_LINES)):
        batches.append(_parse_batch(batch, width))
    table = np.concatenate(batches)
    if len(table) != count:
        remedy = "It may be cut short" if len(table) < count else "Its header may be out of date"
        raise InputError(
            f"its header promises {count:,} entries, but it has {len(table):,}. {remedy}: "
            "save or download it again."
        )
    return table


def _parse_batch(batch: list[tuple[int, str]], width: int) -> Array:
    try:
        # The row of zeros holds every line to the right width, even in a batch of blank lines.
        lines = ["0 " * width, *(line for _, line in batch)]
        return np.loadtxt(lines, comments=None, ndmin=2)[1:]
    except ValueError:
        rows = [_parse_line(number, line, width) for number, line in batch if _fields(line)]
        return np.reshape(rows, (-1, width))


def _parse_line(number: int, line: str, width: int) -> list[float]:
    fields = _fields(line)
    if len(fields) != width:
        expected = {1: "one value", 2: "a row and a column", 3: "a row, a column and a value"}
        raise InputError(
            f"line {number} should have {expected[width]}, but has {line.strip()[:80]!r}. "
            "Correct it, with spaces between the numbers."
        )
    values = []
    for field in fields:
        value = None if "," in field else numerals.parse(field)
        if value is None:
            raise numerals.not_a_number(field, f"line {number}")
        values.append(value)
    return values


def _fields(line: str) -> list[str]:
    """A line's fields. A % starts a comment only after a space, since `5%` is not 5."""
    return re.split(r"(?:^|\s)%", line, maxsplit=1)[0].split()
