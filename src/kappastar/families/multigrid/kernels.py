"""Compiled loops that find aggregates, and add up their rows."""

from typing import Any, TypeAlias

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.linalg.triplet_kernels import index
from kappastar.runtime.compiled import compiled

Rows: TypeAlias = tuple[Any, Any, Array]
"""Starts, columns and values."""
FREE, DROPPED = -1, -2
"""The labels of an unknown that has no aggregate yet, and of one that the smoother alone serves."""


@compiled()
def add_up(labels: Any, fine: Array, coarse: Array) -> None:
    for i in range(len(labels)):
        if labels[i] >= 0:
            coarse[np.uint32(labels[i])] += fine[i]


@compiled()
def prolongation(labels: Any, fine: Array, coarse: Array, P: Any) -> int:
    """The triplets that copy each coarse value to its aggregate, between these two scalings."""
    count = index(0)
    for i in range(len(labels)):
        if labels[i] >= 0:
            label = np.uint32(labels[i])
            P[0][count], P[1][count], P[2][count] = i, label, coarse[label] / fine[i]
            count += index(1)
    return count


@compiled()
def match(rows: Rows, sums: Array, weights: Array, worst: float, labels: Any) -> None:
    """Pair each free unknown with the free neighbour of least μ, if that is below `worst`."""
    starts, columns, values = rows
    count = 0
    for i in range(len(labels)):
        if labels[i] != FREE:
            continue
        labels[i], partner, least, s_i = count, i, worst, max(sums[i], 0.0)
        for entry in range(starts[i], starts[i + 1]):
            j = columns[entry]
            if values[entry] < 0 and labels[j] == FREE:
                s_j = sums[j]
                grounding = s_i * (s_j / (s_i + s_j)) if s_i > 0 and s_j > 0 else 0.0
                mass = weights[i] * (weights[j] / (weights[i] + weights[j]))
                if mass < least * (grounding - values[entry]):
                    # A later neighbour must be clearly better, which keeps a grid's pairs aligned.
                    partner, least = j, 0.95 * mass / (grounding - values[entry])
        labels[partner] = count
        count += 1


@compiled()
def merge(
    rows: Rows, sums: Array, labels: Any, members: Any, place: Any, merged: Rows,
    new_sums: Array, diagonal: Array,
) -> int:  # fmt: skip
    """Add up the rows and columns of each aggregate, from the third place of `merged` on.

    The first two places take what a row has within its aggregate and among the dropped unknowns, so
    that no entry needs a branch. Found from the sums, the diagonal does not cancel however heavy
    the couplings within an aggregate are.
    """
    (starts, columns, values), (new_starts, new_columns, new_values) = rows, merged
    (head, following), inside, dropped, count = members, index(0), index(1), index(2)
    for i in range(len(labels) - 1, -1, -1):
        if labels[i] >= 0:
            following[i], head[labels[i]] = head[labels[i]], i
    for own in range(len(head)):
        first, total, member = count, 0.0, head[own]
        new_starts[own], new_values[dropped] = first - index(2), 0.0
        while member >= 0:
            i = index(member)
            for entry in range(starts[i], starts[i + index(1)]):
                label = labels[columns[entry]]
                key = np.uint32(label - DROPPED)
                slot = place[key] if place[key] >= first else count
                slot = inside if label == own else slot
                place[key] = slot = dropped if label < 0 else slot
                new_columns[count], new_values[count] = label, 0.0
                new_values[slot] += values[entry]
                count += index(slot == count)
            total, member = total + sums[i], following[i]
        new_sums[own] = total = total - new_values[dropped]
        for entry in range(first, count):
            total -= new_values[entry]
        diagonal[own] = total
    new_starts[-1] = count - index(2)
    return count


@compiled()
def gather_nodes(starts: Any, columns: Any, strengths: Array, least: float, labels: Any) -> None:
    """A free node whose strong neighbours are all free takes them. The rest join a neighbour."""
    count, joined = 0, DROPPED - 1
    for i in range(len(labels)):
        is_root, has_neighbours = labels[i] == FREE, False
        for entry in range(starts[i], starts[i + 1]):
            if is_root and strengths[entry] > least and columns[entry] != i:
                is_root, has_neighbours = labels[columns[entry]] == FREE, True
        if is_root and has_neighbours:
            for entry in range(starts[i], starts[i + 1]):
                if strengths[entry] > least:
                    labels[columns[entry]] = count
            count += 1
    for i in range(len(labels)):
        if labels[i] == FREE:
            labels[i], strongest = DROPPED, 0.0
            for entry in range(starts[i], starts[i + 1]):
                if strengths[entry] > strongest and labels[columns[entry]] >= 0:
                    labels[i], strongest = joined - labels[columns[entry]], strengths[entry]
    for i in range(len(labels)):  # They were marked, so that no node joins by way of another.
        if labels[i] <= joined:
            labels[i] = joined - labels[i]
