"""The fronts of a factorisation: their rows, the thread that takes each, and where it is stored.

A front eliminates a run of columns from a dense matrix. What is left of that matrix, the update,
waits on a stack until the parent front adds it to its own.
"""

from typing import Any, NamedTuple

import numpy as np

from kappastar.cholesky.interface import Integers
from kappastar.cholesky.native import int64
from kappastar.cholesky.pattern import Pattern, grouped, positions
from kappastar.cholesky.tree import Tree, amalgamated
from kappastar.runtime.compiled import compiled

# Columns `first` to `first + width` of L are nonzero in those rows and in rows[rows_at:][:below].
# Its children are `child`, and then each one's `sibling`. −1 stands for no front.
FRONT = np.dtype(
    [(name, np.int64) for name in ("rows_at", "values_at", "update_at")]
    + [(name, np.int32) for name in ("first", "width", "below", "parent", "child", "sibling")],
    align=True,
)
# Clearing, adding and solving with one entry of a front take as long as this many flops in BLAS.
_FLOPS_PER_ENTRY = 60
# A smaller factor is made in a hundredth of a second, which threads would not shorten.
_LEAST_SHARED_ENTRIES = 1_000_000
# Updates are summed early once they take this many times their parent's room, and half a megabyte.
_MOST_WAITING, _LEAST_WAITING = 8, 65_536


class Schedule(NamedTuple):
    order: Integers
    position: Integers
    terms: Integers
    """The nonzeros in each row of L."""
    fronts: Any
    rows: Integers
    groups: list[int]
    """Fronts groups[g] to groups[g + 1] are whole subtrees. The last group is all above them."""
    entries: int
    flops: float
    stack_size: int


def scheduled(pattern: Pattern, tree: Tree, threads: int) -> Schedule:
    lasts, front_of = amalgamated(tree)
    count = len(lasts)
    parent = np.append(front_of, np.int32(-1))[tree.parent[lasts]]
    width, below = np.bincount(front_of), tree.column_counts[lasts].astype(np.int64) - 1
    scratch = np.empty(count, np.int32)
    if _relieved(parent, width, below):
        below[:] = 0
        _find_rows(
            *pattern.triangle(tree.order, lower=True), front_of, parent, below, scratch[:0], scratch
        )
    entries = width * (width + 1) // 2 + width * below
    flops = width * (below * (below + width + 1.0) + (width + 1) * (2 * width + 1) / 6)
    groups = [0, count]
    if threads > 1 and entries.sum() >= _LEAST_SHARED_ENTRIES:
        group = _shared_out(parent, flops + _FLOPS_PER_ENTRY * (entries + below**2 / 2), threads)
        groups = [0, *np.bincount(group, minlength=threads + 1).cumsum().tolist()]
        old = np.argsort(group, kind="stable")
        new = np.append(positions(old), np.int32(-1))
        front_of, parent, width, below = new[front_of], new[parent[old]], width[old], below[old]
    fronts = np.empty(count, FRONT)
    fronts["parent"], fronts["width"], fronts["below"] = parent, width, below
    stack_size = _lay_out(fronts, np.array(groups), scratch)
    columns = grouped(front_of, count)
    order, rows = tree.order[columns], np.empty(below.sum(), np.int32)
    position = positions(order)
    ends = fronts["rows_at"].copy()
    _find_rows(*pattern.triangle(order, lower=True), front_of[columns], parent, ends, rows, scratch)
    totals = int(entries.sum()), float(flops.sum()), stack_size
    return Schedule(order, position, tree.row_counts[columns], fronts, rows, groups, *totals)


def _relieved(parent: Integers, width: Integers, below: Integers) -> bool:
    """Where many children's updates would wait for one parent, let some children sum the others'.

    A diagonal matrix with r dense rows would otherwise hold r² numbers for each of its columns.
    Returns whether any parent changed; `below` then holds only estimates.
    """
    if below @ below < _LEAST_WAITING:
        return False
    first_parent, size, changed = parent.copy(), width + below, False
    scratch = np.empty(len(parent), np.int32)
    while _adopt(parent, first_parent, width, size, below, np.zeros_like(below), scratch):
        changed = True
    return changed


def _shared_out(parent: Integers, work: Any, threads: int) -> Integers:
    """The thread for each front, or `threads` for one above the subtrees, which no thread owns.

    Smaller subtrees balance better, and leave more above them.
    """
    total, subtree = work.sum(), work.copy()
    _sum_subtrees(parent, subtree)
    above = np.append(subtree, np.inf)[parent]
    best = np.inf, np.empty(0, np.intp), np.empty(0, np.int8)
    for largest in total / threads * 1.5 * 0.75 ** np.arange(12):
        roots = np.flatnonzero((subtree <= largest) & (above > largest))
        roots = roots[np.argsort(-subtree[roots], kind="stable")]
        loads, owners = np.zeros(threads), np.empty(len(roots), np.int8)
        _deal(subtree[roots], loads, owners)
        time = loads.max() + total - loads.sum()
        if time < best[0]:
            best = time, roots, owners
    group = np.full(len(parent), threads, np.int8)
    group[best[1]] = best[2]
    _pass_down(parent, group, threads)
    return group


@compiled()
def _adopt(
    parent: Any, first_parent: Any, width: Any, size: Any, below: Any, waiting: Any, adopter: Any
) -> bool:
    """Make a front the parent of the siblings before it, once their updates outgrow their sum."""
    adopted = False
    for f in range(len(parent)):
        above, adopter[f] = parent[f], -1
        if above >= 0 and above == first_parent[f]:
            # The adopter's own columns lengthen too, so a wide one must save more.
            limit = (_MOST_WAITING + width[f] // 2) * size[above] * size[above]
            if waiting[above] > max(limit, _LEAST_WAITING):
                adopter[f], below[f], waiting[above], adopted = f, size[above], 0, True
            else:
                waiting[above] += below[f] * below[f]
    for f in range(len(parent) - 1, -1, -1):
        above, waiting[f] = parent[f], -1  # from here on, the next of its children that adopts
        if above >= 0 and above == first_parent[f]:
            if adopter[f] >= 0:
                waiting[above] = f
            elif waiting[above] >= 0:
                parent[f] = waiting[above]
    return adopted


@compiled()
def _sum_subtrees(parent: Any, totals: Any) -> None:
    for f in range(len(parent)):
        if parent[f] >= 0:
            totals[parent[f]] += totals[f]


@compiled()
def _deal(work: Any, loads: Any, owners: Any) -> None:
    for job in range(len(work)):
        idlest = 0
        for thread in range(len(loads)):
            if loads[thread] < loads[idlest]:
                idlest = thread
        owners[job] = idlest
        loads[idlest] += work[job]


@compiled()
def _pass_down(parent: Any, group: Any, unowned: int) -> None:
    for f in range(len(parent) - 1, -1, -1):
        if parent[f] >= 0 and group[parent[f]] != unowned:
            group[f] = group[parent[f]]


@compiled()
def _lay_out(fronts: Any, groups: Any, odd: Any) -> int:
    """Link and place the fronts. Returns the size of the stack.

    A group's part of the stack grows from both ends, for fronts of odd and of even depth. So a
    front never lies over its children, and no update has to be moved.
    """
    for f in range(len(fronts) - 1, -1, -1):
        front = fronts[f]
        front.child = front.sibling = -1
        odd[f] = 0
        if front.parent >= 0:
            odd[f] = 1 - odd[front.parent]
            front.sibling, fronts[front.parent].child = fronts[front.parent].child, f
    column = rows = values = base = 0
    for g in range(len(groups) - 1):
        low = high = peak = 0
        for f in range(groups[g], groups[g + 1]):
            front = fronts[f]
            width, below = int64(front.width), int64(front.below)
            front.first, front.rows_at, front.values_at = column, rows, values
            column, rows = column + width, rows + below
            values += width * (width + 1) // 2 + width * below
            freed, child = 0, front.child
            while child >= 0:
                if child >= groups[g]:
                    freed += int64(fronts[child].below) * fronts[child].below
                child = fronts[child].sibling
            peak = max(peak, low + high + below * below)
            if odd[f]:
                low, high = low - freed, high + below * below
                front.update_at = -high
            else:
                front.update_at = low
                low, high = low + below * below, high - freed
        for f in range(groups[g], groups[g + 1]):
            fronts[f].update_at += base + odd[f] * peak
        base += peak
    return base


@compiled()
def _find_rows(
    starts: Any,
    columns: Any,
    front_of: Any,
    parent: Any,
    ends: Any,
    rows: Any,
    latest: Any,
) -> None:
    """Row i is in each front on the way up from an entry in that row. The rows come out sorted.

    Given no `rows`, it only counts them in `ends`.
    """
    for f in range(len(parent)):
        latest[f] = -1
    for i in range(len(front_of)):
        latest[front_of[i]] = i
        for entry in range(starts[i], starts[i + 1]):
            f = front_of[columns[entry]]
            while latest[f] != i:
                if len(rows):
                    rows[ends[f]] = i
                latest[f], ends[f] = i, ends[f] + 1
                f = parent[f]
