"""The arithmetic of a factorisation M = L S Lᵀ, where S = diag(±1).

Roots, divisions and substitution are done here. BLAS is asked only for C ← C ± A Bᵀ, so each entry
of L comes from M's entry less a sum of products in some order, which is all that the bound assumes.
Matrices are stored by columns, and only their lower triangles mean anything.
"""

import math
from typing import Any

import numpy as np

from kappastar.cholesky.native import LOWER, PLAIN, TRANSPOSED, at, gemm, int64, syrk
from kappastar.runtime.compiled import compiled

# The record through which a kernel and the thread that waits for it talk.
STATUS = np.dtype(
    [("flops", np.float64)] + [(name, np.int64) for name in ("negative", "most_negative", "halt")],
    align=True,
)
BAD_PIVOT, OUTSIDE_PATTERN, STOPPED = 1, 2, 3

# Columns are eliminated by plain loops in runs of this many.
_RUN = 8
# Below this many multiplications, calling BLAS costs more than they do.
_LEAST_FOR_BLAS = 400
# Up to this many columns, one product that wastes the upper triangle beats two that do not.
_NARROW = 32
# A call of BLAS cannot be stopped. This is a fraction of a second, if that leaves it deep enough.
_MOST_PER_CALL, _LEAST_DEPTH = 4_000_000_000, 256


@compiled(inner=True)
def _subtract_products(
    C: Any, C_step: int, rows: int, columns: int, A: Any, A_step: int, depth: int, signs: Any,
    status: Any,
) -> None:  # fmt: skip
    """C ← C − A S A[:columns]ᵀ, for a C of rows × columns and an A of rows × depth."""
    if rows * columns * depth < _LEAST_FOR_BLAS:
        for j in range(columns):
            for i in range(j, rows):
                total = 0.0
                for k in range(depth):
                    total += A[i + k * A_step] * (signs[k] * A[j + k * A_step])
                C[i + j * C_step] -= total
        return
    first, deepest = 0, max(_LEAST_DEPTH, _MOST_PER_CALL // (rows * columns))
    while first < depth and not status.halt:
        count = 1
        while count < deepest and first + count < depth and signs[first + count] == signs[first]:
            count += 1
        B, factor, square = at(A, first * A_step), -signs[first], 0
        if columns > _NARROW:
            syrk((LOWER, PLAIN, columns, count, factor, B, A_step, 1.0, C, C_step))
            square = columns
        if rows > square:
            gemm((PLAIN, TRANSPOSED, rows - square, columns, count, factor, at(B, square), A_step,
                  B, A_step, 1.0, at(C, square), C_step))  # fmt: skip
        status.flops += count * columns * (2.0 * rows - columns)
        first += count


@compiled(inner=True)
def _eliminate_run(P: Any, step: int, rows: int, count: int, signs: Any, status: Any) -> None:
    for j in range(count):
        column, length = at(P, j * step + j), rows - j
        for k in range(j):
            earlier = at(P, k * step + j)
            multiple = signs[k] * earlier[0]
            for i in range(length):
                column[i] -= multiple * earlier[i]
        pivot = column[0]
        signs[j] = 1.0 if pivot > 0 else -1.0
        status.negative += pivot < 0
        if not abs(pivot) > 0 or status.negative > status.most_negative:
            status.halt = BAD_PIVOT
            return
        root = math.sqrt(abs(pivot))
        reciprocal = signs[j] / root
        for i in range(length):
            column[i] *= reciprocal
        column[0] = root


@compiled(inner=True)
def _eliminate(P: Any, rows: int, width: int, signs: Any, status: Any) -> None:
    """Turn a panel of rows × width into columns of L.

    This is recursive halving, unrolled: where 2ᵏ runs have just been completed, they update the
    next 2ᵏ. So nearly all the work is in a few large products.
    """
    done = 0
    while done < width and not status.halt:
        count = min(_RUN, width - done)
        _eliminate_run(at(P, done * rows + done), rows, rows - done, count, at(signs, done), status)
        done += count
        if done < width:
            depth = done & -done
            C, A = at(P, done * rows + done), at(P, (done - depth) * rows + done)
            columns, S = min(depth, width - done), at(signs, done - depth)
            _subtract_products(C, rows, rows - done, columns, A, rows, depth, S, status)


@compiled()
def eliminate_dense(M: Any, factor: Any, signs: Any, statuses: Any) -> None:
    """Row j of `factor`, which is zero on entry, becomes column j of L."""
    size = len(signs)
    for j in range(size):
        source, column = at(M, j * size), at(factor, j * size)
        for i in range(j, size):
            column[i] = source[i]
    _eliminate(at(factor, 0), size, size, at(signs, 0), statuses[0])
    for j in range(size):
        for i in range(max(j - _NARROW, 0), j):
            factor[j, i] = 0.0


@compiled(inner=True)
def _place(row: int, front: Any, rows: Any, places: Any) -> int:
    """Where a row of M is in the front; −1 if it is not."""
    if row < front.first + front.width:
        return row - front.first
    place = places[row]
    return front.width + place if place < front.below and rows[place] == row else -1


@compiled(inner=True)
def _add_update(
    update: Any, size: int, places: Any, P: Any, U: Any, width: int, below: int
) -> None:
    """Add a child's update to the front, which is a panel P beside an update U."""
    for j in range(size):
        source, place = at(update, j * size), int64(places[j])
        in_panel = place < width
        target = (
            at(P, place * (width + below)) if in_panel else at(U, (place - width) * below - width)
        )
        for i in range(j, size):
            target[places[i]] += source[i]


@compiled(inner=True)
def _pack(P: Any, rows: int, width: int, values: Any) -> None:
    """Keep each column from its diagonal down, with the diagonal entry inverted."""
    for j in range(width):
        column = at(P, j * rows + j)
        for i in range(rows - j):
            values[i] = column[i]
        values[0] = 1 / column[0]
        values = at(values, rows - j)


@compiled(inner=True, reorder=True)
def _add_row_sums(
    P: Any, front: Any, rows: Any, weights: Any, sums: Any, terms: Any, scratch: Any
) -> None:
    """Add these columns' share of |L||L|ᵀ·weights to `sums`, and of the nonzeros to `terms`."""
    size = front.width + front.below
    own_weights, own_sums, own_terms = scratch, at(scratch, size), at(scratch, 2 * size)
    for i in range(size):
        own_weights[i] = weights[front.first + i if i < front.width else rows[i - front.width]]
        own_sums[i] = own_terms[i] = 0.0
    for j in range(front.width):
        column, total = at(P, j * size), 0.0
        for i in range(j, size):
            total += abs(column[i]) * own_weights[i]
        for i in range(j, size):
            own_sums[i] += abs(column[i]) * total
            own_terms[i] += 1.0 if column[i] != 0 else 0.0
    for i in range(size):
        row = front.first + i if i < front.width else rows[i - front.width]
        sums[row] += own_sums[i]
        terms[row] += np.int32(own_terms[i])


@compiled()
def eliminate_fronts(
    matrix: Any, plan: Any, begin: int, end: int, work: Any, results: Any, statuses: Any
) -> None:
    """Assemble and eliminate fronts `begin` to `end`.

    L goes to `values`, and its rounding to `sums`, unless those or the `weights` are empty.
    """
    starts, columns, entries = matrix
    order, position, fronts, all_rows = plan
    stack, panel, scratch, all_places, child_places = work
    values, weights, sums, terms = results
    status, P, signs, places = statuses[0], at(panel, 0), at(scratch, 0), at(all_places, 0)
    for f in range(begin, end):
        front = fronts[f]
        width, below = int64(front.width), int64(front.below)
        size, rows, U = width + below, at(all_rows, front.rows_at), at(stack, front.update_at)
        for i in range(size * width):
            P[i] = 0.0
        for j in range(below):
            places[rows[j]] = j
            for i in range(j * below + (j if below > _NARROW else 0), (j + 1) * below):
                U[i] = 0.0

        for j in range(width):
            source = order[front.first + j]
            for entry in range(starts[source], starts[source + 1]):
                row = int64(position[columns[entry]])
                if row >= front.first + j and entries[entry] != 0:
                    place = _place(row, front, rows, places)
                    if place < 0:
                        status.halt = OUTSIDE_PATTERN
                        return
                    P[j * size + place] += entries[entry]
        c = front.child
        while c >= 0:
            child = fronts[c]
            for i in range(child.below):
                child_places[i] = _place(int64(all_rows[child.rows_at + i]), front, rows, places)
            update = at(stack, child.update_at)
            _add_update(update, int64(child.below), at(child_places, 0), P, U, width, below)
            c = child.sibling

        _eliminate(P, size, width, signs, status)
        _subtract_products(U, below, below, below, at(P, width), size, width, signs, status)
        if status.halt:
            return
        if len(values):
            _pack(P, size, width, at(values, front.values_at))
        if len(weights):
            _add_row_sums(P, front, rows, at(weights, 0), at(sums, 0), at(terms, 0), signs)
