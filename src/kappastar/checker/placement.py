"""Where the blocks of an exp(L) family act: the checker's own reading of a family."""

import math
from typing import Any, NamedTuple

import numpy as np

from kappastar.checker.arrays import Data, stored
from kappastar.checker.failure import require
from kappastar.checker.rounding import Array


class Placement(NamedTuple):
    """Copy r of block c of a slot acts on slot[c, :, r]. L is spanned by the slots' blocks.

    Kronecker factors share their multiples of I, so the projection onto L is the sum of those onto
    the slots, less that onto each overlap.
    """

    slots: list[Any]
    overlaps: list[Any]

    @property
    def is_diagonal(self) -> bool:
        return all(slot.shape[1] == 1 for slot in self.slots)


def family_size(family: Data) -> int:
    kind = family["kind"]
    if kind == "corrected":
        return family_size(family["base"])
    if kind in ("kronecker", "sum"):
        sizes = [family_size(part) for part in family["parts"]]
    else:
        sizes = family["sizes"] if kind == "blocks" else [family["size"]]
    require(sizes and min(sizes) > 0, "the family has a bad size")
    return math.prod(sizes) if kind == "kronecker" else sum(sizes)


def place(family: Data, where: Any = None) -> Placement:
    """`where[i]` lists the indices of H that stand for index i of this part of the family."""
    kind, size = family["kind"], family_size(family)
    where = np.arange(size)[:, None] if where is None else where
    if "order" in family:
        order = np.array(family["order"])
        require(kind in ("blocks", "sum"), f"a {kind} family takes no order")
        require(np.array_equal(np.sort(order), np.arange(size)), "the order is no permutation")
        where = where[order]
    everywhere = where.reshape(1, 1, -1)
    if kind in ("scalar", "diagonal", "full"):
        slot = {"scalar": everywhere, "diagonal": where[:, None], "full": where[None]}[kind]
        return Placement([slot], [])
    if kind == "blocks":
        widths = np.array(family["sizes"])
        starts = np.cumsum(widths) - widths
        slots = [where[starts[widths == n, None] + np.arange(n)] for n in np.unique(widths)]
        return Placement(slots, [])
    require(kind in ("kronecker", "sum"), f"{kind!r} is not an exp(L) family")
    sizes = [family_size(part) for part in family["parts"]]
    if kind == "sum":
        places, shared = np.split(where, np.cumsum(sizes)[:-1]), []
    else:
        grid, shared = where.reshape(*sizes, -1), [everywhere] * (len(sizes) - 1)
        places = [np.moveaxis(grid, axis, 0).reshape(n, -1) for axis, n in enumerate(sizes)]
    parts = [place(part, indices) for part, indices in zip(family["parts"], places, strict=True)]
    slots = [slot for part in parts for slot in part.slots]
    return Placement(slots, shared + [overlap for part in parts for overlap in part.overlaps])


def gather(X: Array, slot: Any) -> Array:
    """For each block of the slot, X's rows in all its copies, side by side."""
    return X[slot].reshape(*slot.shape[:2], -1)


def stored_stacks(arrays: Data, name: str, placement: Placement) -> list[Array]:
    shapes = [(len(slot), slot.shape[1], slot.shape[1]) for slot in placement.slots]
    return [stored(arrays, f"{name}_{i}", shape) for i, shape in enumerate(shapes)]
