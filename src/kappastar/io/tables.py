"""CSV, TSV and plain text: from lines to cells, and from cells to numbers."""

import csv
import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from itertools import chain

import numpy as np

from kappastar.errors import InputError
from kappastar.io import cmdstan, numerals
from kappastar.io.contents import Contents, Query, Wanted
from kappastar.io.doubts import doubts_about
from kappastar.io.labels import CellRow, Stripped, strip_labels
from kappastar.linalg.arrays import Array
from kappastar.results.tables import counted

_SEPARATORS = ("\t", ";", ",", "|", " ")  # in order of preference; " " is any run of white space
_SAMPLED_LINES = 12
_SAMPLED_CHARACTERS = 1000
_FIRST_CELL_WEIGHT = 1e-4  # only breaks ties, which a table of one column leaves
# A row may start with a spreadsheet's error value, such as #N/A, which is no comment.
_COMMENT = re.compile(r"\s*(%|#(?!N/A|DIV/0!|VALUE!|REF!|NUM!|NAME\?|NULL!|#+[,;\t]))")
_DOTTED_DATE = re.compile(r"\d+\.\d+\.\d+")
# `a;x;0,25` does not give the name `a;x;0` the value 25, nor does R's `"a" 0,25`.
_ENDS_WITH_DECIMAL_COMMA = re.compile(r'[^,]*([\t;]|" )[-+]?\d+,\d+([eE][-+]?\d+)?')
_OCTAVE_TYPE = "# type: "


def read(text: Iterable[str], query: Query) -> Contents:
    lines = _data_lines(text, query.wanted)
    if query.wanted.is_load and lines:
        for number, line in lines:
            if line == '""':  # pandas' NaN. Skipped, it would make room for its header, a 0.
                raise numerals.not_a_number("", f"line {number}")
        with suppress(ValueError):  # a bare column of numbers, perhaps millions, needs no layout
            return Contents(np.array([line for _, line in lines], dtype=float))
    separator = _separator([line for _, line in lines])
    rows = [_split(number, line, separator) for number, line in lines]
    table = strip_labels(_without_margin([row for row in rows if row.cells]), query)
    rows = table.rows
    if query.wanted is Wanted.SQUARE:
        _fill_blank_triangle(rows)
    _check_widths(rows)
    _refuse_text_column(rows)
    if query.wanted is Wanted.COLUMNS and separator == ",":
        _refuse_split_numbers(table)
    cells = ((row.line, cell) for row in rows for cell in row.cells)
    mark = numerals.decimal_mark(cells, point_is_usual=separator != ";")
    values = np.array([_numbers(row, mark) for row in rows])
    return Contents(values, table.row_names, table.names, tuple(doubts_about(values, table, query)))


def _data_lines(text: Iterable[str], wanted: Wanted) -> list[cmdstan.Line]:
    """The lines that are neither blank, nor comments, nor a sampler's warm-up draws."""
    # Each run of data lies between two runs of comments, which may be empty.
    comments: list[list[str]] = [[]]
    runs: list[list[cmdstan.Line]] = []
    for number, line in enumerate(text, start=1):
        if _COMMENT.match(line):
            comments[-1].append(line)
        elif line.strip():
            if comments[-1] or not runs:
                runs.append([])
                comments.append([])
            runs[-1].append((number, line.rstrip("\n")))
    _refuse_octave(chain.from_iterable(comments))
    if wanted is Wanted.DRAWS:
        runs = list(map(cmdstan.after_warm_up, comments, runs, comments[1:]))
    return list(chain.from_iterable(runs))


def _refuse_octave(comments: Iterable[str]) -> None:
    types = [line.strip() for line in comments if line.startswith(_OCTAVE_TYPE)]
    if len(types) > 1 or any(line.removeprefix(_OCTAVE_TYPE).endswith(" matrix") for line in types):
        raise InputError("it is in Octave's own text format. Save it again with `save -v7`.")


def _separator(lines: list[str]) -> str:
    """The separator under which a sample of the lines looks most like rows of numbers."""
    stride = max(1, len(lines) // _SAMPLED_LINES)
    sample = [line[:_SAMPLED_CHARACTERS] for line in lines[::-stride]]
    is_decimal = 2 * sum(bool(_ENDS_WITH_DECIMAL_COMMA.fullmatch(s)) for s in sample) > len(sample)
    return max(
        (separator for separator in _SEPARATORS if not (is_decimal and separator == ",")),
        key=lambda separator: sum(_numeric_share(_split(0, line, separator)) for line in sample),
    )


def _numeric_share(row: CellRow) -> float:
    """The share of numbers in the cells after the first, which may be a name and counts little."""
    first, *rest = [cell for cell in row.cells if cell] or [""]
    mangled = not (numerals.is_number(first) or numerals.is_name(first))
    share = sum(map(numerals.is_number, rest)) / max(len(rest) + mangled, 1)
    return share + _FIRST_CELL_WEIGHT * numerals.is_number(first)


def _split(number: int, line: str, separator: str) -> CellRow:
    if separator == " ":
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error as error:
        raise InputError(f"line {number} is not a row of a table ({error}). Correct it.") from error
    cells = [cell.strip() for cell in cells]
    span = len(cells)
    while cells and not cells[-1]:
        cells.pop()
    return CellRow(number, cells, span, quoted=line.startswith('"') and not line.endswith('"'))


def _without_margin(rows: list[CellRow]) -> list[CellRow]:
    """Drop the empty columns to the left of a table that does not start in column A."""
    if all(row.cells[0] for row in rows):
        return rows
    indents = [next(i for i, cell in enumerate(row.cells) if cell) for row in rows]
    numeric = (any(map(numerals.is_number, row.cells)) for row in rows)
    table = [i for i, row, ok in zip(indents, rows, numeric, strict=True) if ok and row.cells[1:]]
    margin = min(table, default=0)
    for row, indent in zip(rows, indents, strict=True):
        row.drop(min(margin, indent))
    return rows


def _fill_blank_triangle(rows: list[CellRow]) -> None:
    """Write zeros in a triangle that is wholly blank, so that --triangle can mirror the other."""
    size = len(rows)
    if all(len(row.cells) == i + 1 for i, row in enumerate(rows)):
        for row in rows:
            row.cells += ["0"] * (size - len(row.cells))
    elif all(len(row.cells) == size and not any(row.cells[:i]) for i, row in enumerate(rows)):
        for i, row in enumerate(rows):
            row.cells[:i] = ["0"] * i


def _check_widths(rows: list[CellRow]) -> None:
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    model = next(row for row in rows if len(row.cells) == width)
    for row in rows:
        if len(row.cells) != width:
            if row.span == model.span:  # the cells are there, but the last are empty
                row.cells += [""] * (width - len(row.cells))
            _numbers(row, mark=None)
            may_be_header = row is rows[0] and len(row.cells) == width - 1
            flags = " If it names the columns, give --header and --index." if may_be_header else ""
            raise InputError(
                f"line {row.line} has {counted(len(row.cells), 'value')}, but line {model.line} "
                f"has {width}. Give every row the same length, with 0 for a zero, or start the "
                f"line with # if it is no part of the table.{flags}"
            )


def _refuse_text_column(rows: list[CellRow]) -> None:
    if len(rows) == 1:
        return
    for i, cell in enumerate(rows[0].cells):
        if all(numerals.is_name(row.cells[i]) for row in rows):
            raise InputError(
                f"column {rows[0].dropped + i + 1} holds text, such as {cell[:40]!r}. Delete it: "
                "only the first column may hold text, as a name for each row (with --index, if "
                "names repeat)."
            )


def _refuse_split_numbers(table: Stripped) -> None:
    """One load with decimal commas would be solved for as two loads."""
    texts = (",".join(row.cells) for row in table.rows)
    is_bare = len(table.rows) > 1 and not (table.names or table.row_names)
    if is_bare and all("," in text and numerals.parse(text, ",") is not None for text in texts):
        raise InputError(
            f"line {table.rows[0].line} has {','.join(table.rows[0].cells)[:40]!r}, which may be "
            "one number or two. Write every number with a decimal point."
        )


def _numbers(row: CellRow, mark: numerals.DecimalMark | None) -> Array:
    """The row's numbers; with no mark, either will do."""
    if mark == ".":
        try:
            return np.array(row.cells, dtype=float)
        except ValueError:
            pass
    values = np.empty(len(row.cells))
    for i, cell in enumerate(row.cells):
        value = numerals.parse(cell, mark or ("," if "," in cell else "."))
        if value is None:
            error = numerals.not_a_number(cell, f"line {row.line}, column {row.dropped + i + 1}")
            if i == 0 and numerals.is_name(cell):
                raise InputError(f"{error} If that line names the columns, give --header.")
            if i == 0 and _DOTTED_DATE.match(cell):
                raise InputError(f"{error} If that column names the rows, give --index.")
            raise error
        values[i] = value
    return values
