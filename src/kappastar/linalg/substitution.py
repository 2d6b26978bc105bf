"""Compiled solves with a sparse factor L D Lᵀ, for many right-hand sides at once.

Substitution is bound by reading L from memory, so one pass serves a panel of eight columns for
little more than the price of one. Importing Numba takes longer than most problems do, so only long
jobs load this module.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from kappastar.linalg.arrays import Array, Indices

# A row of a panel is one cache line.
_PANEL, _LINE_BYTES = 8, 64


class Substitution:
    """Applies H⁻¹, where H[order][:, order] = (I + L)·diag(pivots)·(I + L)ᵀ and L is CSC."""

    def __init__(self, L: Any, pivots: Array, order: Indices) -> None:
        # Unsigned indices spare the loops a test for negative ones.
        self._factor = L.indptr.astype(np.uint64), L.indices.astype(np.uint32), L.data, 1 / pivots
        self._order = order.astype(np.uint32)

    def __call__(self, B: Array) -> Array:
        B = np.require(B, np.float64, ["C", "W"])
        X = np.empty_like(B)
        if B.size == len(B):
            _solve_column(*self._factor, self._order, B.ravel(), X.ravel())
        else:
            _solve_panels(*self._factor, self._order, B, X, _aligned_panel(len(B)))
        return X


def _aligned_panel(rows: int) -> Array:
    storage = np.empty((rows + 1) * _PANEL)
    skipped = -storage.ctypes.data % _LINE_BYTES // storage.itemsize
    return storage[skipped : skipped + rows * _PANEL].reshape(rows, _PANEL)


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    try:
        return numba.njit(function, cache=True, nogil=True)
    except RuntimeError:  # there is no folder that the cache could be written to
        return numba.njit(function, nogil=True)


@_compiled
def _solve_column(
    starts: Any, rows: Any, values: Array, inverse_pivots: Array, order: Any, b: Array, x: Array
) -> None:
    size = len(order)
    work = np.empty(size)
    for j in range(size):
        work[j] = b[order[j]]
    for j in range(size):
        known = work[j]
        for entry in range(starts[j], starts[j + 1]):
            work[rows[entry]] -= values[entry] * known
    for j in range(size - 1, -1, -1):
        total = work[j] * inverse_pivots[j]
        for entry in range(starts[j], starts[j + 1]):
            total -= values[entry] * work[rows[entry]]
        x[order[j]] = work[j] = total


@_compiled
def _solve_panels(
    starts: Any,
    rows: Any,
    values: Array,
    inverse_pivots: Array,
    order: Any,
    B: Array,
    X: Array,
    panel: Array,
) -> None:
    size, columns = B.shape
    for first in range(0, columns, _PANEL):
        width = min(_PANEL, columns - first)
        for j in range(size):
            for c in range(_PANEL):
                panel[j, c] = B[order[j], first + c] if c < width else 0.0
        for j in range(size):
            for entry in range(starts[j], starts[j + 1]):
                _subtract_row(panel, rows[entry], values[entry], j)
        for j in range(size - 1, -1, -1):
            for c in range(_PANEL):
                panel[j, c] *= inverse_pivots[j]
            for entry in range(starts[j], starts[j + 1]):
                _subtract_row(panel, j, values[entry], rows[entry])
            for c in range(width):
                X[order[j], first + c] = panel[j, c]


def _row_operation(_: Any, panel: Any, target: Any, factor: Any, source: Any) -> Any:
    """panel[target] -= factor·panel[source] as one vector: Numba leaves so short a loop scalar."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        panel, target, factor, source = arguments
        row = ir.VectorType(ir.DoubleType(), _PANEL)
        data = context.make_array(signature.args[0])(context, builder, panel).data
        data = builder.bitcast(data, row.as_pointer())
        target, source = builder.gep(data, [target]), builder.gep(data, [source])
        factors = row(None)
        for lane in range(_PANEL):
            factors = builder.insert_element(factors, factor, ir.IntType(32)(lane))
        product = builder.fmul(factors, builder.load(source, align=8))
        builder.store(builder.fsub(builder.load(target, align=8), product), target, align=8)

    return numba.void(panel, numba.intp, numba.float64, numba.intp), generate


_subtract_row: Callable[..., None] = intrinsic(_row_operation)
