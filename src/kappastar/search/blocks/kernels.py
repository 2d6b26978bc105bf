"""The top end's step for blocks of one row, compiled: one pass where NumPy takes ten."""

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.runtime.compiled import compiled


@compiled(reorder=True)
def turn_rows(
    first: int,
    last: int,
    step: float,
    momentum: float,
    M: Array,
    U: Array,
    last_U: Array,
    HX: Array,
    squares: Array,
) -> None:
    """As `TopEnd._turn`. The new U replaces `last_U`, and the new X replaces HX."""
    width = U.shape[1]
    for i in range(first, last):
        square = 0.0
        for k in range(width):
            square += HX[i, k] * HX[i, k]
        squares[i] = square * M[i] * M[i] + 1e-300
        pull, length = step * M[i] / np.sqrt(squares[i]), 1e-300
        for k in range(width):
            target = pull * HX[i, k] + (1 - step + momentum) * U[i, k] - momentum * last_U[i, k]
            last_U[i, k] = target
            length += target * target
        shrink = 1 / np.sqrt(length)
        for k in range(width):
            last_U[i, k] *= shrink
            HX[i, k] = M[i] * last_U[i, k]
