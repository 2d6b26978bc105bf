"""The compiled form of `error_free`. It must not be reordered or fused."""

# mypy: allow-untyped-calls

from typing import Any

from llvmlite import ir
from numba import float64
from numba.core import cgutils
from numba.extending import intrinsic

from kappastar.checker.rounding import Array
from kappastar.runtime.compiled import compiled


def _typed_fma(context: Any, a: Any, b: Any, c: Any) -> Any:
    """a·b + c with one rounding, on any processor."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(ir.DoubleType(), [ir.DoubleType()] * 3)
        fma = cgutils.get_or_insert_function(builder.module, kind, "llvm.fma.f64")
        return builder.call(fma, arguments)

    return float64(float64, float64, float64), generate


_fma: Any = intrinsic(_typed_fma)


@compiled(inner=True)
def _less(total: float, lost: float, a: float, b: float) -> tuple[float, float]:
    """total − a·b as rounded; and `lost`, with the errors of that product and difference added."""
    product = -a * b
    new = total + product
    part = new - total
    return new, lost + (((total - (new - part)) + (product - part)) + _fma(-a, b, -product))


@compiled()
def subtract_sparse_rows(
    first: int, last: int, rows: tuple[Any, Any, Array], x: Array, high: Array, low: Array
) -> None:
    starts, columns, values = rows
    for i in range(first, last):
        total, lost = high[i], 0.0
        for entry in range(starts[i], starts[i + 1]):
            total, lost = _less(total, lost, values[entry], x[columns[entry]])
        high[i], low[i] = total, lost


@compiled()
def subtract_dense_rows(first: int, last: int, A: Array, x: Array, high: Array, low: Array) -> None:
    for i in range(first, last):
        total, lost = high[i], 0.0
        for j in range(len(x)):
            total, lost = _less(total, lost, A[i, j], x[j])
        high[i], low[i] = total, lost


@compiled()
def subtract_dense_columns(
    first: int, last: int, columns: Array, x: Array, high: Array, low: Array
) -> None:
    """The same sums for A = `columns`ᵀ. They advance side by side, which vectorises."""
    totals, lost = high[first:last], low[first:last]
    for j in range(len(x)):
        column, factor = columns[j, first:last], x[j]
        for i in range(len(totals)):
            totals[i], lost[i] = _less(totals[i], lost[i], column[i], factor)
