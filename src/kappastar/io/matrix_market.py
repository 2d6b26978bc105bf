"""Matrix Market files.

`scipy.io.mmread` is not used, because it misreads without a word: it takes `1.5D+03` for 1.5 and
`1,5` for 1, and doubles the entries of a symmetric file that stores both triangles.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO, cast

import numpy as np

from kappastar.errors import InputError
from kappastar.io import limits, numerals
from kappastar.io.contents import Stored, complex_error
from kappastar.io.entries import Symmetry, assemble, check_symmetry_fits
from kappastar.linalg.arrays import Array

_BANNER = re.compile(r"%[ \t]*MatrixMarket\b", re.IGNORECASE)
_BANNER_WORDS = re.compile(
    r"(matrix|vector) (coordinate|array) (real|double|integer|unsigned-integer|complex|pattern) "
    r"(general|symmetric|skew-symmetric|hermitian)"
)
_BATCH_CHARACTERS = 2**20  # NumPy parses a batch at once; only one that it refuses is read slowly


class _Kind(NamedTuple):
    vector: bool
    sparse: bool
    pattern: bool
    symmetry: Symmetry


def recognises(head: str) -> bool:
    return _BANNER.search(head) is not None


def read(text: TextIO) -> Stored:
    lines = enumerate(text, start=1)
    kind = _kind(next(line for _, line in lines if recognises(line)))
    size_line, sizes = _sizes(lines, 3 if kind.sparse else 2, kind.vector)
    # A vector's banner may go with a matrix's layout. Otherwise it has no column index.
    has_columns = len(sizes) == 2 + kind.sparse
    if not has_columns:
        sizes = [sizes[0], 1, sizes[-1]]  # with no count of entries, all are listed
    shape = sizes[0], sizes[1]
    limits.check_shape(shape, sizes[2] if kind.sparse else None)
    if not kind.sparse:
        return _dense(_body(text, size_line + 1, width=1)[:, 0], shape, kind.symmetry)
    table = _body(text, size_line + 1, width=1 + has_columns + (not kind.pattern))
    _check_count(len(table), sizes[2])
    columns = table[:, 1] if has_columns else np.ones(len(table))
    values = None if kind.pattern else table[:, -1]
    return assemble(shape, table[:, 0], columns, values, kind.symmetry)


def _kind(banner: str) -> _Kind:
    words = " ".join(_BANNER.split(banner)[-1].lower().split())
    is_short = words.startswith("vector") and words.count(" ") == 2  # a vector has no symmetry
    match = _BANNER_WORDS.fullmatch(words + " general" * is_short)
    if match is None or "array pattern" in words:
        raise InputError(
            f"its Matrix Market banner says {words[:80]!r}, which is not a kind of matrix. Write "
            "it like this: %%MatrixMarket matrix coordinate real symmetric"
        )
    holds, layout, field, symmetry = match.groups()
    if field == "complex":
        raise complex_error()
    symmetry = symmetry.replace("hermitian", "symmetric")
    return _Kind(
        holds == "vector", layout == "coordinate", field == "pattern", cast(Symmetry, symmetry)
    )


def _sizes(lines: Iterator[tuple[int, str]], count: int, is_vector: bool) -> tuple[int, list[int]]:
    """The number of the line that gives the sizes, and the sizes."""
    for number, line in lines:
        if not (fields := _fields(line)):
            continue
        has_enough = len(fields) == count or (is_vector and len(fields) < count)
        if has_enough and all(re.fullmatch(r"\d{1,30}", field) for field in fields):
            return number, [int(field) for field in fields]
        expected = "rows, columns and entries" if count == 3 else "rows and columns"
        expected = "rows" if is_vector else expected
        raise InputError(
            f"line {number} should give the number of {expected}, but has {line.strip()[:80]!r}. "
            "Correct it, or start it with % if it is a comment."
        )
    raise InputError("it ends before the line that gives its size. Save or download it again.")


def _dense(values: Array, shape: tuple[int, int], symmetry: Symmetry) -> Array:
    """Entries come column by column; a symmetric file gives the lower triangle only."""
    check_symmetry_fits(shape, symmetry)
    rows, columns = shape
    if symmetry == "general":
        _check_count(len(values), rows * columns)
        return values.reshape(columns, rows).T
    skew = symmetry == "skew-symmetric"
    _check_count(len(values), rows * (rows - 1 if skew else rows + 1) // 2)
    upper = np.tri(rows, k=-skew, dtype=bool).T
    matrix = np.zeros(shape)
    matrix[upper] = -values if skew else values
    matrix.T[upper] = values
    return matrix


def _check_count(found: int, promised: int) -> None:
    if found != promised:
        cause = "It may be cut short" if found < promised else "Its header may be out of date"
        raise InputError(
            f"its header promises {promised:,} entries, but it has {found:,}. {cause}: "
            "save or download it again."
        )


def _body(text: TextIO, first_line: int, *, width: int) -> Array:
    batches = [np.empty((0, width))]
    while lines := text.readlines(_BATCH_CHARACTERS):
        batches.append(_parse_batch(lines, first_line, width))
        first_line += len(lines)
    return np.concatenate(batches)


def _parse_batch(lines: list[str], first_line: int, width: int) -> Array:
    try:
        # The row of zeros holds every line to the right width, even in a batch of blank lines.
        return np.loadtxt(["0 " * width, *lines], comments=None, ndmin=2)[1:]
    except ValueError:
        numbered = enumerate(lines, first_line)
        rows = [_parse_line(number, line, width) for number, line in numbered if _fields(line)]
        return np.reshape(rows, (-1, width))


def _parse_line(number: int, line: str, width: int) -> list[float]:
    fields = _fields(line)
    if len(fields) != width:
        expected = {
            1: "one value",
            2: "a row, and a column or value",
            3: "a row, a column and a value",
        }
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
