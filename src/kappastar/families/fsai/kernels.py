"""Compiled loops that build an FSAI factor row by row, and apply it.

With H scaled to a unit diagonal and read as a covariance, row i of the factor is the residual of
unknown i after regression on a few earlier ones, divided by its deviation √ψ. Each step takes the
candidate that lowers ψ most, and extends a Cholesky factor of the candidates by its column.

Indices are unsigned, which spares every access a test for a negative one.
"""

from typing import Any, NamedTuple

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.runtime.compiled import compiled

index: Any = np.uint64
ONE = index(1)
# A variance this small, out of the 1 that it began with, is rounding.
_ROUNDING = 2.0**-46
# A score's last bits are replaced by its place, so that one integer maximum finds both. Scores
# that agree to seven digits then tie, and rounding does not decide between equal neighbours.
_PLACES = 2**28 - 1
# A row that is this many times as long as the table is searched, and not read through.
_LONG_ROW = 4


class Table(NamedTuple):
    """The candidates of one row. Place 0 takes the writes for columns that are not candidates."""

    place: Any
    """For each unknown, where it stands in the table."""
    unknown: Any
    covariance: Array
    """With the row's own unknown, given those chosen so far."""
    variance: Array
    column: Array
    factor: Array
    """The columns of the Cholesky factor, each as long as the table was when it was chosen."""
    extent: Any
    chosen: Any
    weight: Array

    @classmethod
    def empty(cls, size: int, width: int, capacity: int) -> "Table":
        places = capacity + 1
        return cls(
            np.zeros(size, np.uint32),
            np.zeros(places, np.uint32),
            np.zeros(places),
            np.ones(places),
            np.zeros(places),
            np.empty((width, places)),
            np.empty(width, np.uint64),
            np.empty(width, np.uint64),
            np.empty(width),
        )


class Output(NamedTuple):
    """Rows of the factor, one after another, each with its diagonal entry last."""

    lengths: Any
    columns: Any
    values: Array
    gains: Any
    """The share of ψ that each entry removed, and 0 at the diagonal."""

    @classmethod
    def empty(cls, rows: int, width: int) -> "Output":
        room = rows * (width + 1)
        return cls(
            np.empty(rows, np.uint32),
            np.empty(room, np.uint32),
            np.empty(room),
            np.empty(room, np.float32),
        )


@compiled(reorder=True)
def sparse_rows(
    H: Any, scale: Array, rows: Any, least_gain: float, table: Table, out: Output
) -> tuple[int, float]:
    """Fit these rows for H = (starts, columns, values). Returns their entries, and the least ψ.

    Each chosen unknown brings its neighbours in as candidates. Once the table is full or a long
    row has been passed over, no more come in, so every number in it stays exact.
    """
    starts, columns, values = H
    width, places = index(len(table.chosen)), index(len(table.unknown))
    written, least = index(0), 1.0
    for number in range(len(rows)):
        i = index(rows[number])
        count = _admit_neighbours(H, scale, i, table)
        room, variance, steps = places, 1.0, index(0)
        while steps < width:
            best, left = _choose(table, count, steps, variance, least_gain)
            least = min(least, left)
            if best == 0:
                break
            out.gains[written + steps] = 1 - left / variance
            variance, steps = left, steps + ONE
            if steps == width:
                break
            j = table.unknown[best]
            for q in range(count):
                table.column[q] = 0.0
            if starts[j + ONE] - starts[j] > _LONG_ROW * places:
                room = count
                _look_up(H, scale, j, table, count)
            else:
                for p in range(starts[j], starts[j + ONE]):
                    c = columns[p]
                    if c >= i:
                        break
                    q = index(table.place[c])
                    if q == 0 and count < room:
                        q, count = count, count + ONE
                        table.place[c], table.unknown[q] = q, c
                        table.covariance[q], table.variance[q] = 0.0, 1.0
                    table.column[q] = values[p] * scale[c]
            _eliminate(table, count, steps - ONE, scale[j])
        out.lengths[number] = steps + ONE
        written = _write_row(table, steps, variance, i, scale, out, written)
        for q in range(ONE, count):
            table.place[table.unknown[q]] = 0
    return int(written), least


@compiled(reorder=True)
def dense_rows(
    H: Any, scale: Array, rows: Any, least_gain: float, table: Table, out: Output
) -> tuple[int, float]:
    """The same for an array. The candidates are the earlier unknowns most correlated with i."""
    width = index(len(table.chosen))
    written, least = index(0), 1.0
    for number in range(len(rows)):
        i = index(rows[number])
        count, weakest = ONE, -1.0
        for c in range(i):
            value = H[i, c] * scale[c]
            if abs(value) > weakest:
                count, weakest = _keep_strongest(table, count, c, value)
        for q in range(ONE, count):
            table.covariance[q] *= scale[i]
            table.variance[q] = 1.0
        variance, steps = 1.0, index(0)
        while steps < width:
            best, left = _choose(table, count, steps, variance, least_gain)
            least = min(least, left)
            if best == 0:
                break
            out.gains[written + steps] = 1 - left / variance
            j = table.unknown[best]
            for q in range(ONE, count):
                table.column[q] = H[j, table.unknown[q]] * scale[table.unknown[q]]
            _eliminate(table, count, steps, scale[j])
            variance, steps = left, steps + ONE
        out.lengths[number] = steps + ONE
        written = _write_row(table, steps, variance, i, scale, out, written)
    return int(written), least


@compiled(inner=True, forceinline=True)
def _admit_neighbours(H: Any, scale: Array, i: Any, table: Table) -> Any:
    """Fill the table with the earlier neighbours of i, or the strongest of them if many."""
    starts, columns, values = H
    count, weakest = ONE, -1.0
    is_long = starts[i + ONE] - starts[i] >= len(table.unknown)
    for p in range(starts[i], starts[i + ONE]):
        c = columns[p]
        if c >= i:
            break
        value = values[p] * scale[c]
        if not is_long:
            table.unknown[count], table.covariance[count] = c, value
            count += ONE
        elif abs(value) > weakest:
            count, weakest = _keep_strongest(table, count, index(c), value)
    for q in range(ONE, count):
        table.place[table.unknown[q]] = q
        table.covariance[q] *= scale[i]
        table.variance[q] = 1.0
    return count


@compiled(inner=True)
def _keep_strongest(table: Table, count: Any, unknown: Any, value: float) -> tuple[Any, float]:
    """Push onto a heap whose root is the weakest. Returns its count, and what a push must beat."""
    unknowns, values = table.unknown, table.covariance
    places = index(len(unknowns))
    if count < places:
        at, count = count, count + ONE
        while at > ONE and abs(values[at >> ONE]) > abs(value):
            unknowns[at], values[at] = unknowns[at >> ONE], values[at >> ONE]
            at >>= ONE
    else:
        at = ONE
        while at + at < places:
            child = at + at
            if child + ONE < places:
                child += index(abs(values[child + ONE]) < abs(values[child]))
            if abs(values[child]) >= abs(value):
                break
            unknowns[at], values[at] = unknowns[child], values[child]
            at = child
    unknowns[at], values[at] = unknown, value
    return count, abs(values[1]) if count == places else -1.0


@compiled(inner=True)
def _look_up(H: Any, scale: Array, j: Any, table: Table, count: Any) -> None:
    """Read row j at the candidates, by bisection."""
    starts, columns, values = H
    for q in range(ONE, count):
        c, low, high = table.unknown[q], starts[j], starts[j + ONE] - ONE
        while low < high:
            middle = (low + high) >> ONE
            if columns[middle] < c:
                low = middle + ONE
            else:
                high = middle
        if columns[low] == c:
            table.column[q] = values[low] * scale[c]


@compiled(inner=True, reorder=True, forceinline=True)
def _choose(
    table: Table, count: Any, step: Any, variance: float, least_gain: float
) -> tuple[Any, float]:
    """Record the best candidate. Returns its place, or 0 to stop, and the ψ that it leaves."""
    top: Any = 0
    for q in range(count):
        score = np.float64(table.covariance[q] ** 2 / table.variance[q]).view(np.int64)
        top = max(top, score & ~_PLACES | np.int64(q))
    best = index(top & _PLACES)
    pivot = np.sqrt(table.variance[best])
    weight = table.covariance[best] / pivot
    left = variance - weight**2
    if weight**2 <= least_gain * variance or table.variance[best] <= _ROUNDING:
        return index(0), variance
    if left <= _ROUNDING:
        return index(0), left
    table.chosen[step], table.weight[step], table.factor[step, best] = best, weight, pivot
    return best, left


@compiled(inner=True, reorder=True, forceinline=True)
def _eliminate(table: Table, count: Any, step: Any, scale: float) -> None:
    """Condition every candidate on the one just chosen, whose row of H is in `table.column`."""
    column, factor, best = table.column, table.factor, table.chosen[step]
    pivot, weight = factor[step, best], table.weight[step]
    column[0] = 0.0
    for earlier in range(step):
        if best < table.extent[earlier] and factor[earlier, best] != 0:
            multiple = factor[earlier, best] / scale
            for q in range(table.extent[earlier]):
                column[q] -= multiple * factor[earlier, q]
    ratio = scale / pivot
    for q in range(count):
        entry = factor[step, q] = column[q] * ratio
        table.covariance[q] -= entry * weight
        table.variance[q] = max(table.variance[q] - entry**2, _ROUNDING)
    factor[step, best], table.extent[step] = pivot, count
    table.covariance[best], table.variance[best] = 0.0, np.inf


@compiled(inner=True, forceinline=True)
def _write_row(
    table: Table, steps: Any, variance: float, i: Any, scale: Array, out: Output, at: Any
) -> Any:
    """Solve for the regression's coefficients, and append the row."""
    norm = 1 / np.sqrt(variance)
    for done in range(steps):
        step = steps - ONE - done
        total = table.weight[step]
        for later in range(step + ONE, steps):
            if table.chosen[later] < table.extent[step]:
                total -= table.factor[step, table.chosen[later]] * table.weight[later]
        table.weight[step] = total / table.factor[step, table.chosen[step]]
        j = table.unknown[table.chosen[step]]
        out.columns[at + step], out.values[at + step] = j, -table.weight[step] * norm * scale[j]
    out.columns[at + steps], out.values[at + steps] = i, norm * scale[i]
    out.gains[at + steps] = 0
    return at + steps + ONE


@compiled()
def add_gram_products(
    first: int, last: int, starts: Any, columns: Any, values: Array, x: Array, Y: Array
) -> None:
    """Write TᵀT x as the sum of the rows of a zero Y, each for an equal run of the rows of T.

    It is one pass: a row of T is still in the cache when its multiple is added. Rows are too short
    for the compiler to unroll, so they are taken two entries at a time, which saves a sixth.
    """
    for part in range(first, last):
        y = Y[part]
        for i in range(index(len(x) * part // len(Y)), index(len(x) * (part + 1) // len(Y))):
            p, diagonal = starts[i], starts[i + ONE] - ONE
            total, other = values[diagonal] * x[i], 0.0
            while p + ONE < diagonal:
                total += values[p] * x[columns[p]]
                other += values[p + ONE] * x[columns[p + ONE]]
                p += ONE + ONE
            if p < diagonal:
                other += values[p] * x[columns[p]]
            p, total = starts[i], total + other
            while p + ONE < diagonal:
                y[columns[p]] += values[p] * total
                y[columns[p + ONE]] += values[p + ONE] * total
                p += ONE + ONE
            if p < diagonal:
                y[columns[p]] += values[p] * total
            y[i] = values[diagonal] * total  # T is lower triangular, so no row has written here
