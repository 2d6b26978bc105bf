"""Compiled loops for one round of clustering. H is scaled to a unit diagonal as it is read."""

from typing import Any, NamedTuple

import numpy as np

from kappastar.linalg.arrays import Array, Indices
from kappastar.runtime.compiled import compiled

# An unknown that the rest of its block determines to within this variance adds nothing to it.
_ROUNDING = 1e-14
# A pair waits for a later round unless it has this share of the heaviest weight open to either.
_LEAST_SHARE = 0.25


class Partition(NamedTuple):
    labels: Indices
    """The block of each unknown."""
    members: Indices
    """Block b holds `members[starts[b]:starts[b + 1]]`, in increasing order."""
    starts: Indices
    is_open: Any
    """Whether a block may yet merge. Blocks only grow, so one that has closed stays closed."""


class Workspace(NamedTuple):
    """For one block A at a time. `images` and the flags are zero between two blocks."""

    images: Array
    """Row c is T_A times the column c of H."""
    is_touched: Any
    is_listed: Any
    neighbours: Indices
    between: Array

    @classmethod
    def empty(cls, size: int, widest: int) -> "Workspace":
        flags = np.zeros(size, bool), np.zeros(size, bool)
        square = np.empty((widest, widest))
        return cls(np.zeros((size, widest)), *flags, np.empty(size, np.intp), square)


@compiled(reorder=True)
def whiten_blocks(H: Any, scale: Array, blocks: Partition, frames: Array, L: Array) -> None:
    """Put into row i of `frames` the column, for unknown i, of its block's inverse Cholesky."""
    starts, columns, values, stride = H
    for block in range(len(blocks.is_open)):
        if not blocks.is_open[block]:
            continue
        members = blocks.members[blocks.starts[block] : blocks.starts[block + 1]]
        for r, i in enumerate(members):
            p = starts[i]
            for k in range(r):
                p = p if stride == 0 else starts[i] + members[k]
                while p < starts[i + 1] - 1 and columns[p - i * stride] < members[k]:
                    p += 1
                found = columns[p - i * stride] == members[k]
                L[r, k] = values[p] * scale[i] * scale[members[k]] if found else 0.0
            variance = 1.0
            for k in range(r):
                for t in range(k):
                    L[r, k] -= L[r, t] * L[k, t]
                L[r, k] *= frames[members[k], k]
                variance -= L[r, k] ** 2
            pivot = frames[i, r] = 1 / np.sqrt(variance) if variance > _ROUNDING else 0.0
            for k in range(r):
                total = 0.0
                for t in range(k, r):
                    total += L[r, t] * frames[members[k], t]
                frames[members[k], r] = -pivot * total


@compiled(reorder=True)
def weigh_neighbours(
    H: Any,
    scale: Array,
    blocks: Partition,
    frames: Array,
    width: int,
    work: Workspace,
    partners: Indices,
    weights: Any,
) -> None:
    """For each open block, the heaviest of those that it could join, heaviest first."""
    starts, columns, values, stride = H
    for block in range(len(blocks.is_open)):
        if not blocks.is_open[block]:
            continue
        first, size = blocks.starts[block], blocks.starts[block + 1] - blocks.starts[block]
        count = 0
        for k in range(size):
            i = blocks.members[first + k]
            for p in range(starts[i], starts[i + 1]):
                c = columns[p - i * stride]
                other = blocks.labels[c]
                joint = size + blocks.starts[other + 1] - blocks.starts[other]
                if other == block or joint > width or not blocks.is_open[other]:
                    continue
                if not work.is_listed[other]:
                    work.is_listed[other], work.neighbours[count] = True, other
                    count += 1
                work.is_touched[c] = True
                value = values[p] * scale[i] * scale[c]
                for r in range(k, size):
                    work.images[c, r] += frames[i, r] * value
        for other in work.neighbours[:count]:
            weight = np.float32(_weight(blocks, other, size, frames, work))
            at = weights.shape[1]
            while at > 0 and weight > weights[block, at - 1]:
                at -= 1
                if at + 1 < weights.shape[1]:
                    weights[block, at + 1] = weights[block, at]
                    partners[block, at + 1] = partners[block, at]
                weights[block, at], partners[block, at] = weight, other


@compiled(inner=True, reorder=True, forceinline=True)
def _weight(blocks: Partition, other: int, size: int, frames: Array, work: Workspace) -> float:
    """‖T_B H_BA T_Aᵀ‖² for the block B = `other`, whose part of the workspace it clears."""
    first, rows = blocks.starts[other], blocks.starts[other + 1] - blocks.starts[other]
    for r in range(rows):
        for t in range(size):
            work.between[r, t] = 0.0
    total = 0.0
    for k in range(rows):
        c = blocks.members[first + k]
        if work.is_touched[c]:
            for r in range(k, rows):
                for t in range(size):
                    work.between[r, t] += frames[c, r] * work.images[c, t]
        for t in range(size):
            total += work.between[k, t] ** 2
            work.images[c, t] = 0.0
        work.is_touched[c] = False
    work.is_listed[other] = False
    return total


@compiled()
def match(offers: Indices, partners: Indices, weights: Any, leaders: Indices, taken: Any) -> None:
    """Accept the offers in the order given. The lower number of a pair becomes its leader."""
    for offer in offers:
        block, place = divmod(offer, partners.shape[1])
        other = partners[block, place]
        heaviest = max(weights[block, 0], weights[other, 0])
        if not (taken[block] or taken[other]) and weights[block, place] >= _LEAST_SHARE * heaviest:
            taken[block] = taken[other] = True
            leaders[max(block, other)] = min(block, other)
