"""Solves with a factor that is stored front by front.

They are bound by reading L from memory, so one pass serves `LANES` columns for little more than
the price of one. The same kernels are compiled for numbers and for rows of that many.
"""

from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sparse

from kappastar.cholesky.interface import Array, Factor
from kappastar.cholesky.native import LANES, at, int64, rows_of, zero_of
from kappastar.cholesky.schedule import Schedule
from kappastar.runtime.compiled import compiled
from kappastar.runtime.workers import run_together

# A solve with a smaller factor takes only a few times as long as waking threads does.
_LEAST_THREADED_ENTRIES = 3_000_000


class SupernodalFactor(Factor):
    def __init__(self, schedule: Schedule, values: Array) -> None:
        fronts = schedule.fronts
        groups = schedule.groups if len(values) >= _LEAST_THREADED_ENTRIES else [0, len(fronts)]
        self._order, self._position = schedule.order, schedule.position
        self._size = len(schedule.order)
        self._factor = fronts, schedule.rows, values
        self._largest = int((fronts["width"] + fronts["below"]).max())
        firsts = [int(fronts["first"][f]) if f < len(fronts) else self._size for f in groups]
        self._groups = list(zip(groups, groups[1:], firsts, firsts[1:], strict=False))
        self._top = firsts[-2]

    def forward(self, B: Array) -> Array:
        return self._substitute(B, True, False)

    def backward(self, B: Array) -> Array:
        return self._substitute(B, False, True)

    def solve(self, B: Array) -> Array:
        if B.shape == (self._size,) and len(self._groups) == 1:
            return self._solve_briefly(B)
        return self._substitute(B, True, True)

    def lower(self) -> Any:
        fronts, rows, values = self._factor
        width, below = fronts["width"].astype(np.int64), fronts["below"]
        # Every column is a tail of its front's rows, which are its own columns and those below.
        listed = np.insert(rows, np.repeat(fronts["rows_at"], width), np.arange(self._size))
        begins = np.repeat(fronts["rows_at"], width) + np.arange(self._size)
        lengths = np.repeat((width + below).cumsum(), width) - begins
        starts = np.append(0, lengths.cumsum())
        indices = listed[np.repeat(begins - starts[:-1], lengths) + np.arange(len(values))]
        values = values.copy()
        values[starts[:-1]] **= -1
        return sparse.csc_array((values, indices, starts), (self._size, self._size))

    def diagonal(self) -> Array:
        fronts, _, values = self._factor
        width = fronts["width"].astype(np.int64)
        lengths = np.repeat(width.cumsum() + fronts["below"], width) - np.arange(self._size)
        return 1 / values[lengths.cumsum() - lengths]

    def _solve_briefly(self, b: Array) -> Array:
        """For a few hundred unknowns, the general route would take longer than the arithmetic."""
        work = np.empty(self._size + self._largest)
        work[: self._size] = b.take(self._order)
        arguments = *self._factor, *self._groups[0], work, self._size
        _forward(*arguments, 0)
        _backward(*arguments)
        return work.take(self._position)

    def _substitute(self, B: Array, forward: bool, backward: bool) -> Array:
        if len(B) != self._size:
            raise ValueError(f"the factor has {self._size} rows, and the right side {len(B)}")
        source = np.require(B, np.float64, ["C", "W"]).reshape(self._size, -1)
        result = np.empty(source.shape)
        for column in range(0, source.shape[1], LANES):
            self._pass(source, result, column, forward, backward)
        return result.reshape(B.shape)

    def _pass(self, B: Array, X: Array, column: int, forward: bool, backward: bool) -> None:
        """Up to `LANES` columns. Each subtree adds to its own copy of the rows above them all."""
        *subtrees, top = range(len(self._groups))
        shared = self._size - self._top
        end = self._size + shared * len(subtrees)
        work = _aligned(end + self._largest * len(self._groups), B.shape[1] - column > 1)
        copies = work[self._size : end].reshape(len(subtrees), shared, *work.shape[1:])

        def arguments(group: int, *more: int) -> tuple[Any, ...]:
            return *self._factor, *self._groups[group], work, end + group * self._largest, *more

        def ascend(group: int) -> None:
            first, last = self._groups[group][2:]
            _load(B, column, self._order, forward, first, last, work.reshape(len(work), -1))
            if forward and group == top and subtrees:
                work[first:last] += copies.sum(axis=0)
            if forward:
                _forward(*arguments(group, (group + 1) * shared))

        def descend(group: int) -> None:
            first, last = self._groups[group][2:]
            if backward:
                _backward(*arguments(group))
            _store(X, column, self._order, backward, first, last, work.reshape(len(work), -1))

        if subtrees:
            copies[:] = 0
            run_together([partial(ascend, group) for group in subtrees])
        ascend(top)
        descend(top)
        if subtrees:
            run_together([partial(descend, group) for group in subtrees])


def _aligned(rows: int, wide: bool) -> Array:
    if not wide:
        return np.empty(rows)
    storage = np.empty((rows + 1) * LANES)
    skipped = -storage.ctypes.data // storage.itemsize % LANES
    return storage[skipped : skipped + rows * LANES].reshape(rows, LANES)


@compiled()
def _load(B: Any, column: int, order: Any, permute: bool, first: int, last: int, work: Any) -> None:
    lanes, stride = work.shape[1], B.shape[1]
    for i in range(first, last):
        source, target = at(B, (order[i] if permute else i) * stride + column), at(work, i * lanes)
        for c in range(LANES):
            if c < lanes:
                target[c] = source[c] if column + c < stride else 0.0


@compiled()
def _store(
    X: Any, column: int, order: Any, permute: bool, first: int, last: int, work: Any
) -> None:
    lanes, stride = work.shape[1], X.shape[1]
    for i in range(first, last):
        target, source = at(X, (order[i] if permute else i) * stride + column), at(work, i * lanes)
        for c in range(LANES):
            if column + c < stride:
                target[c] = source[c]


@compiled(inner=True)
def _four_columns(values: Any, size: int, j: int) -> tuple[Any, Any, Any, Any]:
    """Columns j to j + 3 of a packed front, each to be indexed by the row in the front."""
    a = at(values, j * size - j * (j + 1) // 2)
    b = at(a, size - j - 1)
    c = at(b, size - j - 2)
    return a, b, c, at(c, size - j - 3)


@compiled(reorder=True)
def _forward(
    fronts: Any, all_rows: Any, values: Any, begin: int, end: int, first: int, last: int,
    work: Any, scratch: int, shift: int,
) -> None:  # fmt: skip
    """x ← L⁻¹x for some fronts. What they add to a row from `last` on goes `shift` rows further."""
    x = rows_of(work)
    t, zero = at(x, scratch), zero_of(x)
    for f in range(begin, end):
        front = fronts[f]
        width, size = int64(front.width), front.width + front.below
        own, L = at(x, front.first), at(values, front.values_at)
        rows = at(all_rows, front.rows_at - width)
        for i in range(size):
            t[i] = own[i] if i < width else zero
        for j in range(0, width - 3, 4):
            a, b, c, d = _four_columns(L, size, j)
            own[j] = p = a[j] * t[j]
            own[j + 1] = q = b[j + 1] * (t[j + 1] - a[j + 1] * p)
            own[j + 2] = r = c[j + 2] * (t[j + 2] - a[j + 2] * p - b[j + 2] * q)
            own[j + 3] = s = d[j + 3] * (t[j + 3] - a[j + 3] * p - b[j + 3] * q - c[j + 3] * r)
            for i in range(j + 4, size):
                t[i] = t[i] - a[i] * p - b[i] * q - c[i] * r - d[i] * s
        for j in range(width - width % 4, width):
            a = _four_columns(L, size, j)[0]
            own[j] = p = a[j] * t[j]
            for i in range(j + 1, size):
                t[i] = t[i] - a[i] * p
        for i in range(width, size):
            row = rows[i] + (shift if rows[i] >= last else 0)
            x[row] = x[row] + t[i]


@compiled(reorder=True)
def _backward(
    fronts: Any, all_rows: Any, values: Any, begin: int, end: int, first: int, last: int,
    work: Any, scratch: int,
) -> None:  # fmt: skip
    """x ← L⁻ᵀx for some fronts."""
    x = rows_of(work)
    t = at(x, scratch)
    for f in range(end - 1, begin - 1, -1):
        front = fronts[f]
        width, size = int64(front.width), front.width + front.below
        own, L = at(x, front.first), at(values, front.values_at)
        rows = at(all_rows, front.rows_at - width)
        for i in range(width, size):
            t[i] = x[rows[i]]
        for j in range(width - 1, width - 1 - width % 4, -1):
            a, p = _four_columns(L, size, j)[0], own[j]
            for i in range(j + 1, size):
                p = p - a[i] * t[i]
            own[j] = t[j] = a[j] * p
        for j in range(width - 4 - width % 4, -1, -4):
            a, b, c, d = _four_columns(L, size, j)
            p, q, r, s = own[j], own[j + 1], own[j + 2], own[j + 3]
            for i in range(j + 4, size):
                known = t[i]
                p, q, r, s = p - a[i] * known, q - b[i] * known, r - c[i] * known, s - d[i] * known
            own[j + 3] = t[j + 3] = s = d[j + 3] * s
            own[j + 2] = t[j + 2] = r = c[j + 2] * (r - c[j + 3] * s)
            own[j + 1] = t[j + 1] = q = b[j + 1] * (q - b[j + 3] * s - b[j + 2] * r)
            own[j] = t[j] = a[j] * (p - a[j + 3] * s - a[j + 2] * r - a[j + 1] * q)
