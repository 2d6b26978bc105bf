"""A greedy ordering: always eliminate the vertex that adds about the least fill per unknown.

The graph is kept as a quotient graph: an eliminated vertex stands for the clique of its neighbours,
so storage never grows. Degrees are the upper bounds of Amestoy, Davis and Duff, and the score is
Rothberg and Eisenstat's approximate mean fill. Vertices with the same neighbours are merged.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kappastar.cholesky.interface import Integers, TooCostly
from kappastar.cholesky.native import at, int64
from kappastar.runtime.compiled import compiled

# Its list is pool[start : start + length]: for a vertex, `cliques` cliques and then other vertices.
# weight: the unknowns it stands for; negated while in the new clique; 0 once merged or eliminated.
# degree: the weight of its neighbours, or of a clique's members.
# mark: 0 for a clique that another has absorbed.
# bucket, next, previous: its place in the queue; while out of it, its hash and hash chain.
# twin: the next in the ring of vertices merged with it.
_VERTEX = np.dtype(
    [(name, np.int64) for name in ("start", "mark")]
    + [
        (name, np.int32)
        for name in ("length", "cliques", "weight", "degree", "bucket", "next", "previous", "twin")
    ],
    align=True,
)
_STATE = np.dtype(
    [(name, np.int64) for name in ("free", "stamp", "lowest", "ordered", "weight_left", "widest")]
    + [("flops", np.float64)],
    align=True,
)
_NONE = -1
# Buckets to a unit of score. With only one, ties cost meshes about 6% more flops.
_BUCKETS = 4
# List entries to visit between two calls of `watch`: about a tenth of a second.
_QUOTA = 2_000_000


def minimum_degree(
    starts: Integers,
    neighbours: Integers,
    weights: Integers,
    most_flops: float,
    watch: Callable[[float], None],
) -> tuple[Integers, float]:
    """An order for a symmetric graph without loops, and about the flops of its factorisation."""
    size, edges, total = len(weights), len(neighbours), int(weights.sum())
    vertices, state = np.zeros(size, _VERTEX), np.zeros(1, _STATE)
    queue, table = np.full(_BUCKETS * total + 1, _NONE, np.int32), np.full(size, _NONE, np.int32)
    order, pool = np.empty(size, np.int32), np.empty(2 * (edges + size), np.uint32)
    pool[:edges] = neighbours
    state[0] = edges, 2, 0, 0, total, 0, 0.0
    _begin(vertices, starts, pool, weights, queue)
    while not _advance(vertices, pool, queue, table, order, state):
        watch(state["ordered"][0] / size)
        if state["flops"][0] + float(state["widest"][0]) ** 3 / 3 > most_flops:
            raise TooCostly
        if state["free"][0] + size > len(pool):
            pool, old = np.empty_like(pool), pool
            state["free"] = _compact(vertices, old, pool)
    return order, float(state["flops"][0])


@compiled(inner=True, forceinline=True)
def _enqueue(vertices: Any, queue: Any, i: int, bucket: int) -> None:
    vertex, head = vertices[i], queue[bucket]
    vertex.bucket, vertex.previous, vertex.next = bucket, _NONE, head
    if head != _NONE:
        vertices[head].previous = i
    queue[bucket] = i


@compiled(inner=True, forceinline=True)
def _dequeue(vertices: Any, queue: Any, vertex: Any) -> None:
    if vertex.next != _NONE:
        vertices[vertex.next].previous = vertex.previous
    if vertex.previous != _NONE:
        vertices[vertex.previous].next = vertex.next
    else:
        queue[vertex.bucket] = vertex.next


@compiled(inner=True, forceinline=True)
def _score(degree: int, joined: int, weight: int) -> int:
    """The root of twice the fill per unknown, if `joined` of the neighbours form a clique."""
    return int(_BUCKETS * math.sqrt((degree * degree - joined * joined) / weight))


@compiled()
def _begin(vertices: Any, starts: Any, pool: Any, weights: Any, queue: Any) -> None:
    for i in range(len(vertices)):
        vertex, degree = vertices[i], 0
        for place in range(starts[i], starts[i + 1]):
            degree += weights[pool[place]]
        vertex.start, vertex.length = starts[i], starts[i + 1] - starts[i]
        vertex.weight, vertex.degree, vertex.mark, vertex.twin = weights[i], degree, 1, i
        _enqueue(vertices, queue, i, _score(degree, 0, int64(weights[i])))


@compiled()
def _compact(vertices: Any, old: Any, pool: Any) -> int:
    free = 0
    for i in range(len(vertices)):
        vertex = vertices[i]
        for place in range(vertex.length):
            pool[free + place] = old[vertex.start + place]
        vertex.start = free
        free += vertex.length
    return free


@compiled(inner=True, forceinline=True)
def _form_clique(vertices: Any, pool: Any, queue: Any, pivot: Any, free: int) -> None:
    """Replace the pivot's list by all its neighbours, which absorbs the cliques that it was in."""
    end, pivot.degree = free, 0
    for n in range(pivot.cliques + 1):
        first, count = pivot.start + pivot.cliques, pivot.length - pivot.cliques
        if n < pivot.cliques:
            clique = vertices[pool[pivot.start + n]]
            first, count = clique.start, clique.length
            clique.mark = clique.length = 0
        for place in range(first, first + count):
            vertex = vertices[pool[place]]
            if vertex.weight > 0:
                pivot.degree += vertex.weight
                vertex.weight = -vertex.weight
                _dequeue(vertices, queue, vertex)
                pool[end] = pool[place]
                end += 1
    pivot.start, pivot.length = free, end - free


@compiled(inner=True, forceinline=True)
def _measure_cliques(vertices: Any, pool: Any, pivot: Any, stamp: int) -> int:
    """Mark each clique that meets the new one with stamp + its weight outside. Returns the work."""
    visited = 0
    for member in range(pivot.start, pivot.start + pivot.length):
        vertex = vertices[pool[member]]
        visited += vertex.length
        for place in range(vertex.start, vertex.start + vertex.cliques):
            clique = vertices[pool[place]]
            if clique.mark >= stamp:
                clique.mark += vertex.weight
            elif clique.mark != 0:
                clique.mark = stamp + clique.degree + vertex.weight
    return visited


@compiled(inner=True, forceinline=True)
def _prune(vertices: Any, pool: Any, vertex: Any, p: int, stamp: int) -> int:
    """Drop from a list what the new clique p covers, and add p. Returns the weight outside p."""
    first = end = vertex.start
    outside, checksum = 0, 0
    for place in range(first, first + vertex.cliques):
        clique = vertices[pool[place]]
        if clique.mark > stamp:
            outside += clique.mark - stamp
            checksum += pool[place]
            pool[end] = pool[place]
            end += 1
        else:
            clique.mark = clique.length = 0
    cliques_end = end
    for place in range(first + vertex.cliques, first + vertex.length):
        weight = vertices[pool[place]].weight
        if weight > 0:
            outside += weight
            checksum += pool[place]
            pool[end] = pool[place]
            end += 1
    # There is room, since the list has lost the pivot or one of the pivot's cliques.
    pool[end] = pool[cliques_end]
    pool[cliques_end] = pool[first]
    pool[first] = p
    vertex.cliques, vertex.length = cliques_end - first + 1, end - first + 1
    vertex.bucket = checksum & 0x7FFFFFFF
    return outside


@compiled(inner=True, forceinline=True)
def _merge(vertex: Any, other: Any) -> None:
    vertex.twin, other.twin = other.twin, vertex.twin
    vertex.weight += other.weight
    other.weight = other.length = 0


@compiled(inner=True, forceinline=True)
def _merge_twins(vertices: Any, pool: Any, i: int, stamp: int) -> int:
    """Merge the vertices with equal lists in the hash chain from i. Returns a fresh stamp."""
    while i != _NONE:
        vertex, marked = vertices[i], False
        i = j = vertex.next
        while j != _NONE and vertex.weight != 0:
            other = vertices[j]
            j = other.next
            if other.bucket != vertex.bucket or other.length != vertex.length:
                continue
            if not marked:
                stamp, marked = stamp + 1, True
                for place in range(vertex.start, vertex.start + vertex.length):
                    vertices[pool[place]].mark = stamp
            place, end = other.start, other.start + other.length
            while place < end and vertices[pool[place]].mark == stamp:
                place += 1
            if place == end:
                _merge(vertex, other)
    return stamp + 1


@compiled(inner=True, forceinline=True)
def _update_members(vertices: Any, pool: Any, table: Any, p: int, state: Any) -> None:
    pivot = vertices[p]
    for member in range(pivot.start, pivot.start + pivot.length):
        vertex = vertices[pool[member]]
        outside = _prune(vertices, pool, vertex, p, state.stamp)
        if outside == 0:  # eliminating it along with the pivot adds no fill
            pivot.degree += vertex.weight
            _merge(pivot, vertex)
        else:
            if outside < vertex.degree:
                vertex.degree = outside
            slot: Any = np.uint32(vertex.bucket) % np.uint32(pivot.length)
            vertex.next, table[slot] = table[slot], pool[member]
    state.stamp += state.weight_left
    for slot in range(pivot.length):
        state.stamp = _merge_twins(vertices, pool, int64(table[slot]), state.stamp)
        table[slot] = _NONE


@compiled(inner=True, forceinline=True)
def _requeue_members(vertices: Any, pool: Any, queue: Any, pivot: Any, state: Any) -> None:
    end = pivot.start
    for member in range(pivot.start, pivot.start + pivot.length):
        i = int64(pool[member])
        vertex = vertices[i]
        if vertex.weight != 0:
            vertex.weight = weight = -int64(vertex.weight)
            vertex.degree = degree = min(vertex.degree + pivot.degree, state.weight_left) - weight
            bucket = _score(degree, pivot.degree - weight, weight)
            _enqueue(vertices, queue, i, bucket)
            state.lowest = min(state.lowest, bucket)
            pool[end] = i
            end += 1
    pivot.length, state.free = end - pivot.start, end


@compiled()
def _advance(vertices: Any, pools: Any, queues: Any, tables: Any, order: Any, states: Any) -> bool:
    """Eliminate until the quota is spent or the pool is full. Returns whether all are ordered."""
    state, visited = states[0], 0
    room = len(pools) - len(vertices)
    pool, queue, table = at(pools, 0), at(queues, 0), at(tables, 0)
    while state.weight_left > 0:
        if visited > _QUOTA or state.free > room:
            return False
        while queue[state.lowest] == _NONE:
            state.lowest += 1
        p = int64(queue[state.lowest])
        pivot = vertices[p]
        _dequeue(vertices, queue, pivot)
        pivot.weight = -pivot.weight
        _form_clique(vertices, pool, queue, pivot, state.free)
        visited += 1 + _measure_cliques(vertices, pool, pivot, state.stamp)
        _update_members(vertices, pool, table, p, state)
        columns, below = -float(pivot.weight), float(pivot.degree)
        state.flops += columns * (below * (below + columns) + columns * columns / 3)
        state.widest = max(state.widest, pivot.degree)
        state.weight_left += pivot.weight
        pivot.weight = 0
        _requeue_members(vertices, pool, queue, pivot, state)
        i = p
        while True:
            order[state.ordered] = i
            state.ordered += 1
            i = vertices[i].twin
            if i == p:
                break
    return True
