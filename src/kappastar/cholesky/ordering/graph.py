"""The graph of a sparse matrix, with equal rows made one vertex."""

from typing import Any, NamedTuple

import numpy as np

from kappastar.cholesky.interface import Integers
from kappastar.cholesky.pattern import Pattern
from kappastar.runtime.compiled import compiled


class Graph(NamedTuple):
    starts: Integers
    neighbours: Integers
    weights: Integers
    """The rows that each vertex stands for."""
    vertex_of: Integers
    """For each row; −1 if it was left out."""


def compressed(pattern: Pattern, hashes: Integers, left_out: Any) -> Graph:
    size = len(hashes)
    vertex_of, weights = np.empty(size, np.int32), np.zeros(size, np.int32)
    starts, neighbours = np.zeros(size + 1, np.int64), np.empty_like(pattern.columns)
    seen = np.full(size, -1, np.int32)
    count = _compress(*pattern, hashes, left_out, vertex_of, weights, starts, neighbours, seen)
    return Graph(starts[: count + 1], neighbours[: starts[count]], weights[:count], vertex_of)


@compiled()
def _compress(
    starts: Any,
    columns: Any,
    hashes: Any,
    left_out: Any,
    vertex_of: Any,
    weights: Any,
    new_starts: Any,
    neighbours: Any,
    seen: Any,
) -> int:
    count = 0
    for i in range(len(hashes)):
        vertex_of[i] = -1
        if left_out[i]:
            continue
        vertex = count
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            if j < i and hashes[j] == hashes[i] and not left_out[j]:
                vertex = vertex_of[j]
                break
        vertex_of[i] = vertex
        weights[vertex] += 1
        count += vertex == count
    vertex, end = 0, 0
    for i in range(len(hashes)):
        if vertex_of[i] != vertex:
            continue
        seen[vertex] = vertex
        for entry in range(starts[i], starts[i + 1]):
            other = vertex_of[columns[entry]]
            if other >= 0 and seen[other] != vertex:
                seen[other], neighbours[end] = vertex, other
                end += 1
        vertex += 1
        new_starts[vertex] = end
    return count
