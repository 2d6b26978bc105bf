"""Products of a CSR matrix on a range of its rows, its diagonal, and the updates of CG."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import intp
from numba.core import cgutils
from numba.extending import intrinsic

from kappastar.linalg.arrays import Array
from kappastar.runtime.compiled import compiled


@compiled()
def add_multiple(alpha: float, change: Array, total: Array) -> None:
    for i in range(len(total)):
        total[i] += alpha * change[i]


@compiled()
def scale_and_add(beta: float, total: Array, change: Array) -> None:
    for i in range(len(total)):
        total[i] = beta * total[i] + change[i]


@compiled()
def find_diagonal(rows: tuple[Any, Any, Array], diagonal: Array) -> None:
    starts, columns, values = rows
    for i in range(len(diagonal)):
        place, length = starts[i], starts[i + 1] - starts[i]
        while length > 1:
            half = length >> np.uint64(1)
            place, length = place + half * np.uint64(columns[place + half] <= i), length - half
        if length and columns[place] == i:
            diagonal[i] = values[place]


@compiled(reorder=True)
def times_vector(
    first: int, last: int, starts: Any, columns: Any, values: Array, x: Array, out: Array
) -> None:
    for i in range(first, last):
        total = 0.0
        for entry in range(starts[i], starts[i + 1]):
            total += values[entry] * x[columns[entry]]
        out[i] = total


@compiled(reorder=True)
def times_columns(
    first: int, last: int, starts: Any, columns: Any, values: Array, X: Array, out: Array
) -> None:
    """Eight or four sums at a time stay in one register, where SciPy's go through memory."""
    width = X.shape[1]
    for i in range(first, last):
        begin, end = starts[i], starts[i + 1]
        for k in range(0, width - 7, 8):
            _eight_sums(begin, end, columns, values, X, k, out, i)
        if width % 8 >= 4:
            _four_sums(begin, end, columns, values, X, width - width % 8, out, i)
        for k in range(width - width % 4, width):
            total = 0.0
            for entry in range(begin, end):
                total += values[entry] * X[columns[entry], k]
            out[i, k] = total


def _sums(lanes: int) -> Callable[..., None]:
    """out[i, k : k + lanes] = Σ values[e]·X[columns[e], k : k + lanes]. Numba leaves it scalar."""
    vector = ir.VectorType(ir.DoubleType(), lanes)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        begin, end, _, _, _, k, _, i = arguments
        columns, values, X, out = (
            context.make_array(signature.args[n])(context, builder, arguments[n])
            for n in (2, 3, 4, 6)
        )

        def part_of_row(array: Any, row: Any) -> Any:
            offset = builder.add(builder.mul(row, builder.extract_value(array.shape, 1)), k)
            return builder.bitcast(builder.gep(array.data, [offset]), vector.as_pointer())

        total = cgutils.alloca_once_value(builder, vector(None))  # type: ignore[no-untyped-call]
        with cgutils.for_range(builder, end, start=begin) as loop:
            row = builder.zext(builder.load(builder.gep(columns.data, [loop.index])), k.type)
            value, spread = builder.load(builder.gep(values.data, [loop.index])), vector(None)
            for lane in range(lanes):
                spread = builder.insert_element(spread, value, ir.IntType(32)(lane))
            term = builder.fmul(spread, builder.load(part_of_row(X, row), align=8))
            builder.store(builder.fadd(builder.load(total), term), total)
        builder.store(builder.load(total), part_of_row(out, i), align=8)

    def typed(
        _: Any, begin: Any, end: Any, columns: Any, values: Any, X: Any, k: Any, out: Any, i: Any
    ) -> Any:
        return numba.void(intp, intp, columns, values, X, intp, out, intp), generate

    return intrinsic(typed)


_four_sums, _eight_sums = _sums(4), _sums(8)
