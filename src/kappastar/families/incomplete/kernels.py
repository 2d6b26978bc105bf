"""Compiled loops that make an incomplete Cholesky factor, and solve with it.

The factor R is upper triangular in compressed rows, each of which begins with its diagonal.
"""

from typing import Any

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.runtime.compiled import compiled

# Unsigned indices spare every access a test for a negative one.
index: Any = np.uint64
ONE = index(1)
# A row that is this many times as long as the entries sought in it is searched, not read through.
_LONG_ROW = index(8)
# A row sum this small, against the diagonal, is the rounding of a zero.
_ROUNDING = 1e-6


@compiled()
def count_unlike_diffusion(H: Any, stride: int) -> int:
    """Among every so many rows, those that a sweep across a diffusion problem would not have.

    Its rows have one positive entry, no negative sum, and a neighbour that is yet to come.
    """
    (starts, columns, values), unlike = H, 0
    for i in range(0, len(starts) - 1, stride):
        total, largest, positive = 0.0, 0.0, 0
        for p in range(starts[i], starts[i + 1]):
            total += values[p]
            largest = max(largest, values[p])
            positive += values[p] > 0
        is_last = columns[starts[i + 1] - ONE] == i and total < largest
        unlike += positive > 1 or total < -_ROUNDING * largest or is_last
    return unlike


@compiled()
def copy_upper(H: Any, R: Any) -> None:
    (starts, columns, values), (kept_starts, kept_columns, kept) = H, R
    count = index(0)
    for i in range(index(len(starts) - 1)):
        end = starts[i + ONE]
        for p in range(_bisect(columns, starts[i], end - ONE, i), end):
            kept_columns[count], kept[count] = columns[p], values[p]
            count += ONE
        kept_starts[i + ONE] = count


@compiled()
def eliminate(first: int, last: int, R: Any, relaxation: float, least: Array, row: Array) -> bool:
    """Turn these rows into the factor's, and update the later ones within their pattern.

    The share `relaxation` of the fill that has no place goes onto the diagonal. Returns False at a
    pivot below its `least`. `row` is workspace, zero before and after.
    """
    starts, columns, values = R
    for k in range(index(first), index(last)):
        diagonal, end = starts[k], starts[k + ONE]
        if not values[diagonal] > least[k]:
            return False
        values[diagonal] = np.sqrt(values[diagonal])
        inverse, total = 1 / values[diagonal], 0.0
        for p in range(diagonal + ONE, end):
            values[p] *= inverse
            row[columns[p]] = values[p]
            total += values[p]
        for p in range(diagonal + ONE, end):
            i, entry = index(columns[p]), values[p]
            own, own_end, placed = starts[i], starts[i + ONE], 0.0
            if own_end - own > _LONG_ROW * (end - p):
                q = own
                for later in range(p + ONE, end):
                    q = _bisect(columns, q, own_end - ONE, columns[later])
                    if columns[q] == columns[later]:
                        placed += _update(R, q, entry, row, relaxation)
            else:
                for q in range(own + ONE, own_end):
                    placed += _update(R, q, entry, row, relaxation)
            values[own] -= entry * (entry + relaxation * (total - entry - placed))
        for p in range(diagonal + ONE, end):
            row[columns[p]] = 0.0
    return True


@compiled(inner=True, forceinline=True)
def _update(R: Any, q: Any, entry: float, row: Array, relaxation: float) -> float:
    """Update one entry. Its column's diagonal is charged all fill, so it gets this much back."""
    starts, columns, values = R
    other = row[columns[q]]
    values[q] -= entry * other
    if relaxation:
        values[starts[columns[q]]] += relaxation * entry * other
    return other


@compiled(inner=True)
def _bisect(columns: Any, low: Any, high: Any, wanted: Any) -> Any:
    while low < high:
        middle = (low + high) >> ONE
        if columns[middle] < wanted:
            low = middle + ONE
        else:
            high = middle
    return low


@compiled(fuse=True)
def forwards(starts: Any, columns: Any, values: Array, x: Array) -> None:
    """x ← R⁻ᵀx. The next row often waits for this one, so no division stands between them."""
    for i in range(index(len(x))):
        inverse, known = 1 / values[starts[i]], x[i]
        for p in range(starts[i] + ONE, starts[i + ONE]):
            x[columns[p]] -= (values[p] * inverse) * known
        x[i] = known * inverse


@compiled(fuse=True)
def backwards(starts: Any, columns: Any, values: Array, x: Array) -> None:
    """x ← R⁻¹x. The nearest unknown, which was found last, is taken last."""
    i = index(len(x))
    while i:
        i -= ONE
        diagonal, p = starts[i], starts[i + ONE] - ONE
        inverse = 1 / values[diagonal]
        total = x[i] * inverse
        while p > diagonal:
            total -= (values[p] * inverse) * x[columns[p]]
            p -= ONE
        x[i] = total
