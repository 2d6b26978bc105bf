"""Products of sparse matrices of small dense blocks: most of smoothed aggregation's set-up."""

from typing import Any, TypeAlias

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.linalg.triplet_kernels import Length, index, subtract_transposed_block
from kappastar.runtime.compiled import compiled

Blocks: TypeAlias = tuple[Any, Any, Array]
"""Starts and columns by block, and the blocks' entries in one vector."""


@compiled()
def count_product(A: tuple[Any, Any], B: tuple[Any, Any], seen: Any, starts: Any) -> None:
    for i in range(len(starts) - 1):
        count = 0
        for p in range(A[0][i], A[0][i + 1]):
            for q in range(B[0][A[1][p]], B[0][A[1][p] + np.uint32(1)]):
                count += seen[B[1][q]] != i
                seen[B[1][q]] = i
        starts[i + 1] = starts[i] + np.uint64(count)


@compiled()
def multiply(
    A: Blocks, B: Blocks, C: Blocks, place: Any, rows: Length, inner: Length, columns: Length
) -> None:
    """C −= A·B, for blocks of rows × inner and inner × columns. C's starts are counted already."""
    for i in range(len(C[0]) - 1):
        first = end = np.int64(C[0][i])
        for p in range(A[0][i], A[0][i + 1]):
            for q in range(B[0][A[1][p]], B[0][A[1][p] + np.uint32(1)]):
                j = B[1][q]
                if place[j] < first:
                    place[j], C[1][end] = end, j
                    end += 1
                subtract_transposed_block(B[2], q, A[2], p, C[2], place[j], (inner, columns, rows))


@compiled()
def scale_blocks(
    A: Blocks, left: Array, right: Array, half: Array, rows: Length, columns: Length
) -> None:
    """Aᵢⱼ ← leftᵢ·Aᵢⱼ·rightⱼ, for square blocks on each side. `half` has room for one block."""
    (starts, places, values), size = A, index(len(rows) * len(columns))
    for i in range(index(len(starts) - 1)):
        for p in range(starts[i], starts[i + index(1)]):
            for k in range(size):
                half[k] = 0.0
            subtract_transposed_block(
                right, places[p], values, p, half, 0, (columns, columns, rows)
            )
            for k in range(size):
                values[p * size + k] = 0.0
            subtract_transposed_block(half, 0, left, i, values, p, (rows, columns, rows))
