"""The elimination tree of an ordered pattern, the exact counts of its factor, and its fronts.

All of it takes time nearly linear in the pattern's entries, however large the factor would be. The
counts follow Gilbert, Ng and Peyton, "An efficient algorithm to compute row and column counts for
sparse Cholesky factorization", SIAM J. Matrix Anal. Appl. 15 (1994). Amalgamated fronts are
relaxed supernodes.
"""

from typing import Any, NamedTuple

import numpy as np

from kappastar.cholesky.interface import Integers
from kappastar.cholesky.native import at
from kappastar.cholesky.pattern import Pattern, positions
from kappastar.runtime.compiled import compiled

# A front joins its parent if the two then hold few zeros: as many as a solve reads in the time that
# it spends on entering a front, and a share of the update that need no longer be passed on.
_ZEROS_PER_FRONT, _ZEROS_PER_UPDATE_ENTRY = 32, 0.02


class Tree(NamedTuple):
    """Column j of L eliminates row order[j]. Every subtree is a run of columns."""

    order: Integers
    parent: Integers
    """The first row below the diagonal in each column of L; the size, for a root."""
    column_counts: Integers
    row_counts: Integers

    @property
    def flops(self) -> float:
        return float(np.square(self.column_counts, dtype=float).sum())


def elimination_tree(pattern: Pattern, order: Integers) -> Tree:
    """The tree, in a postorder. That only permutes the factor of the order given."""
    size = len(order)
    parent, label, first, second, third = np.empty((5, size + 1), np.int32)
    _find_parents(*pattern.triangle(order, lower=True), parent, first)
    _postorder(parent, label, first)
    old = positions(label[:size])
    order, parent = order[old], label[parent[old]]
    columns, rows = np.zeros((2, size + 1), np.int32)
    _count(*pattern.triangle(order, lower=False), parent, columns, rows, first, second, third)
    return Tree(order, parent, columns[:size], rows[:size])


def amalgamated(tree: Tree) -> tuple[Integers, Integers]:
    """The last column of each front, in a postorder of the fronts, and the front of each column."""
    size = len(tree.order)
    lasts, front_of = np.empty((2, size), np.int32)
    widths, zeros = np.ones(size, np.int64), np.zeros(size, np.int64)
    count = _amalgamate(tree.parent, tree.column_counts, widths, zeros, lasts, front_of)
    return lasts[:count], front_of


@compiled()
def _find_parents(starts: Any, columns: Any, parent: Any, ancestors: Any) -> None:
    size, ancestor = len(starts) - 1, at(ancestors, 0)
    for i in range(size):
        parent[i] = ancestor[i] = size
        for entry in range(starts[i], starts[i + 1]):
            j = np.int32(columns[entry])
            while j < i:
                above, ancestor[j] = ancestor[j], i
                if above == size:
                    parent[j] = i
                j = above


@compiled()
def _postorder(parent: Any, label: Any, free: Any) -> None:
    """Each subtree takes the highest labels that its parent has left."""
    size = len(parent) - 1
    for j in range(size + 1):
        free[j] = 1
    for j in range(size):
        free[parent[j]] += free[j]
    label[size] = free[size] = size
    for j in range(size - 1, -1, -1):
        label[j] = free[parent[j]] - 1
        free[parent[j]] -= free[j]
        free[j] = label[j]


@compiled()
def _count(
    starts: Any,
    columns: Any,
    parent: Any,
    column_counts: Any,
    row_counts: Any,
    depth: Any,
    ancestors: Any,
    previous: Any,
) -> None:
    """Row i of L is the union of the paths from M's entries in that row up to i.

    Each path is new until it meets the one before. So +1 where it starts and −1 where it meets,
    summed over subtrees, count the rows in each column (Gilbert, Ng and Peyton).
    """
    size, ancestor = len(starts) - 1, at(ancestors, 0)
    depth[size] = 0
    for j in range(size - 1, -1, -1):
        depth[j], ancestor[j], previous[j] = depth[parent[j]] + 1, j, j
    for j in range(size):
        for entry in range(starts[j], starts[j + 1]):
            i = columns[entry]
            meeting = previous[i]
            while ancestor[meeting] != meeting:
                ancestor[meeting] = ancestor[ancestor[meeting]]
                meeting = ancestor[meeting]
            column_counts[j] += 1
            column_counts[meeting] -= 1
            row_counts[i] += depth[j] - depth[meeting]
            previous[i] = j
        ancestor[j] = parent[j]
        column_counts[parent[j]] += column_counts[j]
        column_counts[j] += 1
        row_counts[j] += 1


@compiled()
def _amalgamate(
    parent: Any, counts: Any, widths: Any, zeros: Any, lasts: Any, front_of: Any
) -> int:
    size, fronts = len(parent), 0
    for j in range(size):
        above, below = parent[j], counts[j] - 1
        if above < size:
            added = widths[j] * (widths[above] + counts[above] - 1 - below)
            total = zeros[j] + zeros[above] + added
            if added == 0 or total <= _ZEROS_PER_FRONT + _ZEROS_PER_UPDATE_ENTRY * below * below:
                widths[above] += widths[j]
                zeros[above], front_of[j] = total, -1
                continue
        lasts[fronts], front_of[j] = j, fronts
        fronts += 1
    for j in range(size - 1, -1, -1):
        if front_of[j] < 0:
            front_of[j] = front_of[parent[j]]
    return fronts
