"""Numbers that may not be data, in a table whose shape cannot tell. None of them is dropped."""

from collections.abc import Iterator, Sequence

import numpy as np
import scipy.sparse as sp

from kappastar.errors import InputError
from kappastar.io.chains import may_be_own
from kappastar.io.contents import Query, Wanted
from kappastar.io.labels import Stripped
from kappastar.linalg.arrays import Array
from kappastar.linalg.entry_lists import ABAQUS, AS_MATRIX_MARKET, BANNER, are_whole, is_abaqus
from kappastar.results.tables import first_few

# An index that restarts with each chain, or skips a few rows, still has mostly equal steps.
_EQUAL_STEPS = 0.75
_LONG_COUNT = 6  # a shorter run of 1, 2, 3 may be chance
_WIDEST_STEP = 3  # between the numbers of free unknowns, on average
_INDEX_NAMES = ({"row", "col"}, {"row", "column"}, {"rows", "cols"}, {"i", "j"})


def doubts_about(values: Array, table: Stripped, query: Query) -> Iterator[str]:
    """A remark for each other way to read the table, or an error if it is surely no matrix."""
    (count, width), wanted = values.shape, query.wanted
    if wanted is Wanted.COLUMNS:
        wanted = Wanted.VECTOR if 1 in values.shape else Wanted.RECTANGULAR
    if query.index is not False and wanted in (Wanted.SQUARE, Wanted.RECTANGULAR):
        yield from _about_triplets(values, table.names, wanted)
        if table.had_levels and width == 1 < count:  # as pandas writes `frame.stack()`
            stacked = (
                f"it was read as one column of {count:,} values, with several labels each. If "
                "they are (row, column), save the matrix unstacked, a row to a line."
            )
            if wanted is Wanted.SQUARE:
                raise InputError(stacked)
            yield stacked
    # A label read as data shows in the shape of a vector or a square, so only a misfit is in doubt.
    is_free = wanted in (Wanted.RECTANGULAR, Wanted.DRAWS)
    excess = count - width if wanted is Wanted.SQUARE else 0
    has_known_rows = query.wanted.is_load  # one for each of the matrix's
    if (is_free or excess == 1) and query.header is None and not (table.names or has_known_rows):
        yield from _about_first_row(values, table.rows[0].line)
    if (is_free or excess == -1) and query.index is None:
        yield from _about_columns(values, table, query.wanted)


def _about_first_row(values: Array, line: int) -> Iterator[str]:
    # The corner may belong to a column of labels.
    if any(_may_be_labels(values[0, skip:], values[1:, skip:], 1 + skip) for skip in (0, 1)):
        yield (
            f"its first row, line {line} ({_listed(values[0])}), was read as data, but may name "
            "the columns. Say which with --header or --no-header (header=True or False)."
        )


def _about_columns(values: Array, table: Stripped, wanted: Wanted) -> Iterator[str]:
    """An index need not come first: it may have been saved twice, or follow a chain's number."""
    for i, column in enumerate(values.T):
        name = table.names[i] if table.names else ""
        if wanted is Wanted.DRAWS and may_be_own(name):
            continue
        taken = f"{name and f', {name[:40]!r}'} ({_listed(column)}) was read as data"
        if i == 0 and not table.row_names:
            stands_apart = _may_be_labels(column[1:], values[1:, 1:].T, 2)  # below a corner
            if stands_apart or (wanted.is_load and _may_number_unknowns(column)):
                yield (
                    f"its first column{taken}, but may name the rows. Say which with --index or "
                    "--no-index (index=True or False)."
                )
        elif wanted is not Wanted.SQUARE and _mostly_counts(column):
            flag = "--index (index=True)" if table.row_names else "--no-index (index=False)"
            yield (
                f"its column {table.rows[0].dropped + i + 1}{taken}, but may number the rows. If "
                f"so, delete it. If not, give {flag}."
            )


def _about_triplets(values: Array, names: Sequence[str], wanted: Wanted) -> Iterator[str]:
    """Refuse a sparse matrix's list of entries, and remark on what may be one or a tall A."""
    (count, width), is_square = values.shape, wanted is Wanted.SQUARE
    as_table = "give the whole matrix" if is_square else "give --no-index (index=False)"
    as_table = f"If it is a table, {as_table}."
    if is_abaqus(values):
        raise InputError(f"{ABAQUS}. {as_table}")
    lowered = [name.lower() for name in names]
    if set(lowered[1:]) in _INDEX_NAMES:  # SciPy's order: the value comes first
        values = np.roll(values, -1, axis=1)
    indices = values[:, :2]
    if not (count > 1 and width == 3 and are_whole(indices) and (indices >= 0).all()):
        return
    named = any(pair <= set(lowered) for pair in _INDEX_NAMES)
    if count <= width and (is_square or not named):
        return
    if values[0, 2] == count - 1 and (indices <= indices[0]).all():
        raise InputError(
            f"it looks like Matrix Market without its first line. Add {BANNER}, or the same with "
            f"`symmetric` if one triangle is stored. {as_table}"
        )
    if is_square or named or _lists_a_symmetric_matrix(values):
        raise InputError(
            f"it is {count:,} × 3, and seemingly lists (row, column, value), which is read only as "
            f"Matrix Market: {AS_MATRIX_MARKET}. {as_table}"
        )
    if all(2 < len(np.unique(column)) < count for column in indices.T):
        yield (
            f"it was read as a {count:,} × 3 table, but may list (row, column, value). If so, "
            f"{AS_MATRIX_MARKET}. {as_table}"
        )


def _mostly_counts(column: Array) -> bool:
    is_long = len(column) >= _LONG_COUNT
    return is_long and are_whole(column) and (np.diff(column) == 1).mean() >= _EQUAL_STEPS


def _may_be_labels(line: Array, others: Array, least: int) -> bool:
    """Whether the line is evenly spaced, or is of whole numbers that stand apart from the rest."""
    if len(line) < least or not others.size or not np.isfinite(line).all():
        return False
    steps = np.diff(line)
    step = np.median(steps) if len(steps) > 1 else 0
    if step and np.isclose(steps, step, rtol=1e-6, atol=0).mean() >= _EQUAL_STEPS:
        return True
    whole_lines = (others == np.floor(others)).all(axis=1)
    return _may_number(line) and bool(whole_lines.mean() <= 0.5 or line.min() > others.max())


def _may_number(line: Array) -> bool:
    """Whether the line is of whole numbers that all differ, or that rise in runs."""
    kinds = len(np.unique(line))
    return are_whole(line) and (kinds == len(line) or (kinds > 2 and all(np.diff(line) >= 0)))


def _may_number_unknowns(column: Array) -> bool:
    """Loads are often whole too. But a numbering, less the fixed unknowns, leaves few gaps."""
    is_dense = len(column) >= _LONG_COUNT and np.ptp(column) < _WIDEST_STEP * len(column)
    return bool(is_dense and column.min() >= 0 and _may_number(column))


def _lists_a_symmetric_matrix(values: Array) -> bool:
    """Whether the rows give each entry once, with a whole diagonal and one triangle or both."""
    labels, places = np.unique(values[:, :2], return_inverse=True)
    rows, columns = places.reshape(-1, 2).T
    matrix = sp.csr_array((values[:, 2], (rows, columns)), shape=(len(labels),) * 2)
    is_triangle = (rows >= columns).all() or (rows <= columns).all()
    is_symmetric = is_triangle or abs(matrix - matrix.T).max() <= 1e-6 * abs(matrix).max()
    return bool(matrix.nnz == len(values) and (matrix.diagonal() > 0).all() and is_symmetric)


def _listed(line: Array) -> str:
    return first_few((f"{value:.10g}" for value in line), 3)
