"""Eliminating the vertices of a graph, with a random tree in place of each clique.

Edge e has the halves 2e and 2e + 1. Each half lies in the list of one end, and names the other.
The last vertex is the ground, which stands for the rows' sums and is never eliminated.
"""

from typing import Any, NamedTuple

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.runtime.compiled import compiled

index: Any = np.uint32
NONE = -1
HALF = np.dtype([("weight", np.float64), ("end", np.uint32), ("next", np.int32)])
"""An edge of weight zero is gone."""
VERTEX = np.dtype([(name, np.int32) for name in ("first", "degree", "slot")])
"""Its list of halves; their number, or NONE once it is eliminated; its half in the present star."""


class Graph(NamedTuple):
    halves: Any
    vertices: Any


@compiled(inner=True)
def _link(graph: Graph, half: Any, owner: Any, end: Any, weight: float) -> None:
    own, vertex = graph.halves[index(half)], graph.vertices[index(owner)]
    own.weight, own.end, own.next = weight, end, vertex.first
    vertex.first = half
    vertex.degree += 1


@compiled()
def connect(rows: tuple[Any, Any, Array], sums: Array, graph: Graph) -> None:
    """An edge for each negative entry, and one to the ground for each positive row sum."""
    starts, columns, values = rows
    half, ground = 0, len(sums)
    for i in range(ground):
        for entry in range(np.int64(starts[i]), np.int64(starts[i + 1]) + 1):
            is_sum = entry == np.int64(starts[i + 1])
            j, weight = (ground, sums[i]) if is_sum else (np.int64(columns[entry]), -values[entry])
            if weight > 0 and (j < i or is_sum):
                _link(graph, half, i, j, weight)
                _link(graph, half + 1, j, i, weight)
                half += 2


@compiled(inner=True)
def _star(graph: Graph, v: int, found: Any, weights: Array, star: Any) -> int:
    """One half of v for each of its neighbours, lightest first. Parallel edges are added up."""
    (halves, vertices), half, count = graph, graph.vertices[v].first, 0
    while half != NONE:
        own = halves[index(half)]
        if own.weight > 0:
            neighbour = vertices[own.end]
            if neighbour.slot == NONE:
                neighbour.slot, found[count], weights[count] = count, half, own.weight
                count += 1
            else:
                weights[index(neighbour.slot)] += own.weight
                halves[index(half ^ 1)].weight = 0.0
                neighbour.degree -= 1
        half = own.next
    for k in range(count):  # Stars are small, and counting ranks has no branch to mispredict.
        rank, weight = 0, weights[k]
        for other in range(count):
            rank += (weights[other] < weight) | ((weights[other] == weight) & (other < k))
        star[index(rank)], halves[found[k]].weight = found[k], weight
    return count


@compiled(inner=True)
def _uniform(state: Any) -> float:
    """The top bits of a linear congruential generator, with Knuth's constants for MMIX."""
    state[0] = state[0] * np.uint64(6364136223846793005) + np.uint64(1442695040888963407)
    return (state[0] >> np.uint64(11)) * 2.0**-53


@compiled()
def eliminate(
    graph: Graph,
    waiting: Any,
    most_degree: int,
    L: Any,
    used: int,
    pivots: Array,
    work: Any,
    state: Any,
) -> int:
    """Those `waiting` that have at most this degree when their turn comes.

    Their columns go to the triplets L from `used` on, and it returns the new end.
    A pivot of zero means that nothing grounds the vertex.
    """
    (rows, columns, values), (found, star, heavier), (halves, vertices) = L, work, graph
    for v in waiting:
        if vertices[v].degree > most_degree:
            continue
        count, vertices[v].degree = _star(graph, v, found, heavier, star), NONE
        heavier[count] = 0.0
        for k in range(count - 1, -1, -1):
            heavier[k] = heavier[k + 1] + halves[star[k]].weight
        pivots[v] = pivot = heavier[0]
        for k in range(count):
            half, drawn = star[k], _uniform(state) * heavier[k + 1]
            end, weight, twin = halves[half].end, halves[half].weight, halves[index(half ^ 1)]
            rows[used], columns[used], values[used] = end, v, -weight / pivot
            used += end < len(pivots)
            vertices[end].slot = NONE
            if k == count - 1:
                twin.weight = 0.0
                vertices[end].degree -= 1
                break
            # Its edge goes to a heavier neighbour, drawn by weight: in the mean, the clique.
            low, length = k + 1, count - k - 1
            while length > 1:
                low += (length // 2) * (heavier[index(low + length // 2)] > drawn)
                length -= length // 2
            twin.end, twin.weight = halves[star[low]].end, weight * (heavier[k + 1] / pivot)
            _link(graph, half, twin.end, end, twin.weight)
    return used
