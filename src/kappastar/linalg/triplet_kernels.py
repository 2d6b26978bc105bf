"""The compiled loops of `triplets`.

A block's shape is given by the lengths of tuples. Numba compiles for each type of argument, so
a block's product is a few vector instructions.
"""

from typing import Any, TypeAlias

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from kappastar.linalg.arrays import Array
from kappastar.runtime.compiled import compiled

Length: TypeAlias = tuple[int, ...]
Parts: TypeAlias = tuple[Any, Any, Any, tuple[Length, Length, Length]]
"""Rows, columns, the blocks' entries in one vector, and their shape."""

# Unsigned indices spare every access a test for a negative one.
index: Any = np.uint64
# One half of a sweep keeps this many entries clear of the other, so that neither waits.
_CLEARANCE = 16
_INT, _LONG, _FUSED = ir.IntType(32), ir.IntType(64), ("contract",)


def _block_product(transposed: bool) -> Any:
    """out[i] −= V·x[j], or Vᵀ·x[j], for block e of `values`. i and j count blocks too.

    The `shape` is V's height and width, and how many vectors follow each other in x[j] and out[i].
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        height, width, count = (len(length) for length in signature.args[-1])
        places = np.arange(height * width).reshape(height, width)
        lines = (places if transposed else places.T).tolist()

        def pointer(argument: int, length: int, offset: int, step: int) -> Any:
            kind = signature.args[argument]
            data = context.make_array(kind)(context, builder, arguments[argument]).data
            place = builder.add(builder.mul(arguments[argument + 1], _LONG(step)), _LONG(offset))
            vector = ir.VectorType(context.get_data_type(kind.dtype), length)
            return builder.bitcast(builder.gep(data, [place]), vector.as_pointer())

        def picked(vector: Any, lanes: list[int]) -> Any:
            chosen = builder.shuffle_vector(vector, vector, ir.VectorType(_INT, len(lanes))(lanes))
            wide = ir.VectorType(ir.DoubleType(), len(lanes))
            return chosen if chosen.type == wide else builder.fpext(chosen, wide)

        block, inner, outer = (
            builder.load(pointer(0, places.size, 0, places.size), align=4),
            len(lines),
            len(lines[0]),
        )
        for vector in range(count):
            target = pointer(4, outer, vector * outer, count * outer)
            total = builder.load(target, align=8)
            for k, line in enumerate(lines):
                x = builder.load(pointer(2, 1, vector * inner + k, count * inner), align=8)
                term = builder.fmul(picked(block, line), picked(x, [0] * outer), flags=_FUSED)
                total = builder.fsub(total, term, flags=_FUSED)
            builder.store(total, target, align=8)

    def typed(_: Any, values: Any, e: Any, x: Any, j: Any, out: Any, i: Any, shape: Any) -> Any:
        at = numba.uint64
        return numba.void(values, at, x, at, out, at, shape), generate

    return intrinsic(typed)


subtract_block, subtract_transposed_block = _block_product(False), _block_product(True)


@compiled()
def forwards(T: Parts, x: Array, out: Array) -> None:
    rows, columns, values, shape = T
    for e in range(index(len(rows))):
        subtract_block(values, e, x, columns[e], out, rows[e], shape)


@compiled()
def backwards(T: Parts, x: Array, out: Array) -> None:
    rows, columns, values, shape = T
    e = index(len(rows))
    while e:
        e -= index(1)
        subtract_transposed_block(values, e, x, rows[e], out, columns[e], shape)


@compiled()
def both_forwards(T: Parts, longest: int, x: Array, first: Array, second: Array) -> None:
    """first −= Tx and, more than the longest row behind that, second −= Tᵀx."""
    rows, columns, values, shape = T
    count, lag = index(len(rows)), index(longest + _CLEARANCE)
    for e in range(count + lag):
        if e < count:
            subtract_block(values, e, x, columns[e], first, rows[e], shape)
        if e >= lag:
            f = e - lag
            subtract_transposed_block(values, f, x, rows[f], second, columns[f], shape)


@compiled()
def both_backwards(T: Parts, longest: int, x: Array, y: Array) -> None:
    """x −= Ty and, more than the longest row behind that, x −= Tᵀx."""
    rows, columns, values, shape = T
    count, lag = index(len(rows)), index(longest + _CLEARANCE)
    e = count + lag
    while e:
        e -= index(1)
        if e >= lag:
            f = e - lag
            subtract_block(values, f, y, columns[f], x, rows[f], shape)
        if e < count:
            subtract_transposed_block(values, e, x, rows[e], x, columns[e], shape)


@compiled()
def copy_lower(A: tuple[Any, Any, Array], scale: Array, T: Any) -> int:
    """Every entry is written, and then kept or not, which needs no branch. No scale means −1."""
    (starts, columns, values), count = A, index(0)
    for i in range(index(len(starts) - 1)):
        for entry in range(starts[i], starts[i + index(1)]):
            j, value = columns[entry], values[entry]
            value = value * scale[i] * scale[j] if len(scale) else -value
            T[0][count], T[1][count], T[2][count] = i, j, value
            count += index(j < i)
    return count


@compiled()
def copy_blocks(values: Array, kept: Any, out: Any) -> None:
    size = index(len(out) // max(len(kept), 1))
    for e in range(index(len(kept))):
        for k in range(size):
            out[e * size + k] = values[index(kept[e]) * size + k]
