"""Telling a table's numbers from its title, notes, and row and column names.

Nothing that could be data is dropped on a guess. Numbers count as labels only where the layout
shows it: under a blank corner, or where they count 0, 1, 2 … and the table has the wanted shape
only without them. Otherwise the user says so, by the `Query`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import NamedTuple

from kappastar.errors import InputError
from kappastar.io.contents import Names, Query, Wanted
from kappastar.io.numerals import is_name, is_number

# In a rectangular table, a first row or column of 1, 2, 3 is likelier data than labels.
_SUSPICIOUS_COUNT = 4
_LEVEL_MARK = " / "
_TOTALS = {"total", "totals", "grand total", "sum"}


@dataclass(slots=True)
class CellRow:
    line: int
    cells: list[str]  # the last is never empty
    span: int  # how many cells the line has, with the empty ones at its end
    quoted: bool  # the first cell is in quotes and the last is not, as R writes a row's name
    dropped: int = 0

    def drop(self, count: int) -> None:
        del self.cells[:count]
        self.dropped += count


class Stripped(NamedTuple):
    rows: list[CellRow]
    names: Names  # of the columns, if the table gives them
    row_names: Names
    had_levels: bool  # its labels had several levels


def strip_labels(rows: list[CellRow], query: Query) -> Stripped:
    wanted = query.wanted
    joined = _with_levels_joined(rows) if query.index is not False else rows
    above, body = _find_body(joined)
    width = max(len(row.cells) for row in body)
    if above:
        _refuse_empty_column(above[-1], body, width)
    header = above[-1].cells if above and len(above[-1].cells) in (width - 1, width) else None
    if query.header is None:
        has_numbered_header = _has_numbered_corner(body, width)
    else:
        has_numbered_header = query.header and not _names_every_column(header, body, width)
    if has_numbered_header and len(body) > 1:
        header = body.pop(0).cells
    if header is not None and wanted is Wanted.DRAWS:
        body = [row for row in body if row.cells != header] or body  # chains joined end to end
    if _ends_with_totals(header, body, width):
        body.pop()
    has_names = width > 1 and _has_row_names(header, body, width, wanted, query.index)
    if header is None and query.header is None:
        first = replace(body[0], cells=body[0].cells[bool(query.index) :])
        if _are_labels(first, body, width - has_names, wanted, across=True):
            header = body.pop(0).cells
    row_names = tuple(_first_column(body)) if has_names else ()
    if has_names:
        for row in body:
            row.drop(1)
        width -= 1
    elif header is None and query.header is query.index is None and _lacks_only_corner(body):
        raise InputError(
            f"line {body[0].line}, column {body[0].dropped + 1} is empty. If the first row and "
            "column are labels, give --header and --index (header=True, index=True). If not, fill "
            "it in; write 0 for a zero."
        )
    names = tuple(header[-width:]) if header is not None and len(header) >= width else ()
    if wanted is Wanted.SQUARE and row_names != names and sorted(row_names) == sorted(names):
        raise InputError(
            "its rows and columns have the same names in different orders. Sort both alike."
        )
    return Stripped(body, names, row_names, joined is not rows)


def are_out_of_order(names: Names, others: Names) -> bool:
    """Whether two axes of one length have a name in different places."""
    if len(names) != len(others) or names == others:
        return False
    known = set(others)
    if _counts(names) or _counts(others):  # as pandas and R number an axis that has no names
        return set(names) == known
    return any(name != other and name in known for name, other in zip(names, others, strict=True))


def _lacks_only_corner(body: list[CellRow]) -> bool:
    return not body[0].cells[0] and all(row.cells[0] for row in body[1:])


def _with_levels_joined(rows: list[CellRow]) -> list[CellRow]:
    """Labels of several levels as one. Their corner is as wide and as tall as they have levels."""
    width = len(rows[len(rows) // 2].cells) if rows else 0
    top = next((i for i, row in enumerate(rows) if len(row.cells) == width), 0)
    depth = _corner_width(rows[top]) if width > 1 else 0
    heads = list(takewhile(lambda row: depth and _corner_width(row) == depth, rows[top:]))
    body = rows[top + len(heads) :]
    if body and len(body[0].cells) <= depth:
        body = body[1:]  # the names of the rows' levels
    levels = [row.cells[depth:] for row in heads]
    labels = [_LEVEL_MARK.join(parts) for parts in zip(*levels, strict=False)]
    is_corner = len(heads) > 1 or (depth > 1 and not heads[0].cells[0])
    if not (body and is_corner and len(set(labels)) == width - depth):
        return rows
    if not all(cell.isdecimal() or not is_number(cell) for cell in chain(*levels)):
        return rows
    for row in body:
        row.cells[:depth] = [_LEVEL_MARK.join(row.cells[:depth])]
        row.span -= depth - 1
        row.dropped += depth - 1
    return [replace(heads[0], cells=["", *labels], span=heads[0].span - depth + 1), *body]


def _corner_width(row: CellRow) -> int:
    """How many blank cells the row starts with. pandas may name a level in the first of several."""
    width = next((i for i, cell in enumerate(row.cells) if i and cell), 0)
    return width if not row.cells[0] or (width > 1 and is_name(row.cells[0])) else 0


def _names_every_column(header: list[str] | None, body: list[CellRow], width: int) -> bool:
    """Whether the text above the table is its header, and not a title of about that length."""
    return header is not None and (len(header) == width or _has_text_for_row_names(body))


def _has_text_for_row_names(body: list[CellRow]) -> bool:
    return _are_names(_first_column(body)) or all(row.quoted for row in body)


def _find_body(rows: list[CellRow]) -> tuple[list[CellRow], list[CellRow]]:
    """The rows of text above the table, and the table without the notes below it."""
    middle = len(rows) // 2
    model = next(filter(_is_numeric, rows[middle:] + rows[:middle]), None)
    if model is None:
        raise InputError(
            "it holds no table of numbers. The formats read are Matrix Market, Harwell-Boeing, "
            ".npy, .npz, .mat, and text with one row of the matrix on each line."
        )
    start, stop = 0, len(rows)
    while _is_text(rows[start], model):
        start += 1
    while _is_text(rows[stop - 1], model) and len(rows[stop - 1].cells) < len(model.cells):
        stop -= 1
    return rows[:start], rows[start:stop]


def _is_numeric(row: CellRow) -> bool:
    """Whether the row has a number and, after a possible name, more numbers than words."""
    cells = row.cells[1:] or row.cells
    if is_number(cells[0]) and is_number(cells[-1]):
        return True
    names = sum(map(is_name, cells))
    return names < len(cells) - names or (names <= 1 and is_number(row.cells[0]))


def _is_text(row: CellRow, model: CellRow) -> bool:
    """Whether the row is a title, a header or a note, given a model row of the table."""
    first = next(cell for cell in row.cells if cell)
    if row is model or is_number(first):
        return False
    if not is_name(first):
        return _are_names(row.cells)  # Na may be sodium, if the others are names too
    if len(row.cells) == len(model.cells):
        return 2 * sum(map(is_number, row.cells[1:])) < max(len(row.cells) - 1, 1)
    # "Run 7" is a title, unless rows have names and this may be one of them.
    return not (_is_numeric(row) and is_name(model.cells[0]))


def _refuse_empty_column(header: CellRow, body: list[CellRow], width: int) -> None:
    if width < len(header.cells) and all(row.span >= header.span for row in body):
        raise InputError(
            f"the column {header.cells[-1][:40]!r} has no values. Fill it in or delete it."
        )


def _ends_with_totals(header: list[str] | None, body: list[CellRow], width: int) -> bool:
    """Whether the last row is a spreadsheet's totals, and not a variable of that name."""
    name = body[-1].cells[0]
    is_variable = name in header if header else len(body) == width - 1
    return name.lower().rstrip(":") in _TOTALS and len(body) > 1 and not is_variable


def _has_numbered_corner(body: list[CellRow], width: int) -> bool:
    """Whether the first row labels the columns, beside a corner that is blank, named or absent."""
    first, below = body[0].cells, _first_column(body[1:])
    if not below:
        return False
    if len(first) == width - 1 and len(body[1].cells) == len(body[-1].cells) == width:
        lacks_value = width == body[0].span == 2  # an index and an empty cell
        return not lacks_value and _counts(first) and (_counts(below) or all(map(is_name, below)))
    if not first[0]:
        labels = first[1:]
        if len(set(labels)) < len(labels):
            return False
        if labels == below or _are_names(below) or _counts(below):
            return True
        if _rises(labels) and _rises(below):
            return True
        # Two whole numbers in no order, each way, are as likely a small matrix that lacks a value.
        return all(map(str.isdecimal, labels)) and (_counts(labels) or len(below) > 2)
    if first[1:] == below:  # as in any symmetric matrix, so they must look like labels too
        return is_name(first[0]) and (_rises(below) or any(map(is_name, below)))
    return is_name(first[0]) and _rises(below) and _counts(first[1:])


def _has_row_names(
    header: list[str] | None, body: list[CellRow], width: int, wanted: Wanted, said: bool | None
) -> bool:
    column = _first_column(body)
    if said is not None and (said or not _are_names(column)):
        return said
    if header is not None and len(header) == width and not header[0]:
        return True
    if _has_text_for_row_names(body):
        # Words that repeat in a design matrix are a predictor that has yet to be coded.
        return wanted is not Wanted.RECTANGULAR or len(set(column)) == len(column)
    if header is not None:
        if len(header) == width and header[1:] == column:
            return True
        if len(header) == width - 1 and _counts(column) and not _fits(len(body), width, wanted):
            return True
    return _are_labels(body[0], body, width, wanted, across=False)


def _are_labels(
    first: CellRow, body: list[CellRow], width: int, wanted: Wanted, *, across: bool
) -> bool:
    """Whether the first row (`across`) or column only numbers the others."""
    cells = first.cells if across else _first_column(body)
    rows, columns = (len(body) - 1, width) if across else (len(body), width - 1)
    if not (_counts(cells) and rows and columns) or _fits(len(body), width, wanted):
        return False
    if wanted is Wanted.DRAWS:
        return len(cells) > 1
    # 1,5 above 2,25 may be two numbers with decimal commas.
    may_be_split = wanted.is_load and all(row.cells[-1].isdecimal() for row in body)
    if _fits(rows, columns, wanted) and not may_be_split:
        return True
    is_free = wanted in (Wanted.RECTANGULAR, Wanted.COLUMNS)
    if is_free and len(cells) >= (2 if cells[0] == "0" else _SUSPICIOUS_COUNT):
        line, flag = ("row", "header") if across else ("column", "index")
        raise InputError(
            f"its first {line} counts {cells[0]}, {cells[1]}, …, and may be labels or data. If "
            f"labels, give --{flag} ({flag}=True). If data, give --no-{flag}, or write "
            f"{cells[0]}.0 for the {cells[0]} that starts line {first.line}."
        )
    return False


def _fits(rows: int, columns: int, wanted: Wanted) -> bool:
    if wanted.is_load:
        return min(rows, columns) == 1
    return wanted is Wanted.SQUARE and rows == columns


def _first_column(rows: list[CellRow]) -> list[str]:
    return [row.cells[0] for row in rows]


def _are_names(cells: list[str]) -> bool:
    """Most must be words: one word among numbers is a slip, not a column of names."""
    return any(map(is_name, cells[:3])) and 2 * sum(map(is_name, cells)) > len(cells)


def _counts(cells: Sequence[str]) -> bool:
    return bool(cells) and any(
        all(cell == str(number) for number, cell in enumerate(cells, start)) for start in (0, 1)
    )


def _rises(cells: list[str]) -> bool:
    """Whether the cells are whole numbers in rising order, such as years or node numbers."""
    if not (cells and all(map(str.isdecimal, cells))):
        return False
    keys = [(len(cell), cell) for cell in cells]
    return keys == sorted(set(keys))
