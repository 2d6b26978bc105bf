"""What the kernels need and Numba lacks: pointers, BLAS on parts of arrays, and short vectors."""

# mypy: allow-untyped-calls

import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, models, register_model
from numba.extending import intrinsic as _intrinsic
from numba.extending import overload as _overload

intrinsic: Callable[[Callable[..., Any]], Any] = _intrinsic
overload: Callable[..., Any] = _overload

# Mixed integer types would compile a kernel once for each.
int64: Any = np.int64

LANES = 8
"""The columns that a solve takes at once: a row of them is one cache line."""


@intrinsic
def at(_: Any, source: Any, offset: Any) -> Any:
    """A pointer into an array, or past another. Unlike an index, it is not tested for a sign."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = arguments[0]
        if isinstance(source, types.Array):
            pointer = context.make_array(source)(context, builder, pointer).data
        return builder.gep(pointer, [arguments[1]])

    return types.CPointer(source.dtype)(source, types.intp), generate


def _blas(name: str) -> Any:
    """SciPy's routine, with numbers passed by reference. It is linked by name, to be cacheable.

    SciPy is built with integers of 32 or of 64 bits. Ours have 64, whose first half is the same
    number in 32. So one cached kernel suits either build.
    """
    if sys.byteorder != "little":
        raise ImportError("the compiled factorisation needs a little-endian processor")
    symbol = f"kappastar_{name}"
    binding.add_symbol(symbol, get_cython_function_address("scipy.linalg.cython_blas", name))

    def call(_: Any, arguments: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
            pointers = []
            for kind, value in zip(
                arguments, cgutils.unpack_tuple(builder, values[0]), strict=True
            ):
                if isinstance(kind, types.Integer):
                    value = context.cast(builder, value, kind, types.int64)
                if not isinstance(kind, types.CPointer):
                    value = cgutils.alloca_once_value(builder, value)
                pointers.append(builder.bitcast(value, cgutils.voidptr_t))
            form = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
            builder.call(cgutils.get_or_insert_function(builder.module, form, symbol), pointers)

        return types.void(arguments), generate

    return intrinsic(call)


gemm, syrk = _blas("dgemm"), _blas("dsyrk")
# A letter is passed as an integer, whose first byte it is.
LOWER, PLAIN, TRANSPOSED = map(ord, "LNT")


class _Row(types.Type):
    """`LANES` numbers in vector registers. Numba would leave so short a loop scalar."""


_row = _Row("row")
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
register_model(_Row)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


@intrinsic
def rows_of(_: Any, array: Any) -> Any:
    """A pointer to a vector's numbers, or to the rows of an aligned array of `LANES` columns."""
    pointer = types.CPointer(types.float64 if array.ndim == 1 else _row)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        data = context.make_array(array)(context, builder, arguments[0]).data
        return builder.bitcast(data, context.get_value_type(pointer))

    return pointer(array), generate


@intrinsic
def zero_of(_: Any, pointer: Any) -> Any:
    """The zero of what this points to."""
    return pointer.dtype(pointer), lambda context, *_: context.get_constant_null(pointer.dtype)


def _define_for_rows(function: Any, instruction: str) -> None:
    """Arithmetic between a row and a row, or a number and a row."""

    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            a, b = arguments
            if left != _row:
                a = builder.insert_element(_VECTOR(None), a, ir.IntType(32)(0))
                a = builder.shuffle_vector(a, a, ir.VectorType(ir.IntType(32), LANES)(None))
            return getattr(builder, instruction)(a, b, flags=("contract",))

        return _row(left, right), generate

    def choose(left, right):  # type: ignore[no-untyped-def]
        return (lambda left, right: apply(left, right)) if right == _row else None

    overload(function)(choose)


_define_for_rows(operator.add, "fadd")
_define_for_rows(operator.sub, "fsub")
_define_for_rows(operator.mul, "fmul")
