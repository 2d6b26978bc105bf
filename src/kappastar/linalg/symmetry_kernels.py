"""A compiled comparison of a sparse matrix with its transpose, which it never forms."""

from typing import Any

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.runtime.compiled import compiled


@compiled()
def mirror_skew(
    starts: Any, columns: Any, values: Array, cursors: Any, lone: Any, weights: Array
) -> float:
    """The largest |aᵢⱼ − aⱼᵢ| among mirrored pairs. Rows are sorted, and `lone` marks the rest.

    Going down the rows meets the entries right of each diagonal in their own order, so one cursor
    for each row finds them. Given `weights`, it weighs the differences and averages the pairs.
    """
    worst, one = 0.0, np.uint64(1)
    for i in range(len(cursors)):
        p, end = np.uint64(starts[i]), np.uint64(starts[i + 1])
        while p < end and columns[p] < i:
            j = np.uint64(columns[p])
            q, last = cursors[j], np.uint64(starts[j + one])
            while q < last and columns[q] < i:
                lone[q], q = True, q + one
            if q < last and columns[q] == i:
                difference = abs(values[p] - values[q])
                if len(weights):
                    difference *= weights[i] * weights[j]
                    values[p] = values[q] = (values[p] + values[q]) / 2
                worst, q = max(worst, difference), q + one
            else:
                lone[p] = True
            p, cursors[j] = p + one, q
        cursors[i] = p + np.uint64(p < end and columns[p] == i)
    for i in range(len(cursors)):
        for q in range(cursors[i], np.uint64(starts[i + 1])):
            lone[q] = True
    return worst
