"""Families and metrics that follow a tensor's axes."""

from collections.abc import Sequence
from functools import reduce
from math import prod
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kappastar.families import (
    Diagonal,
    DirectSum,
    ExpFamily,
    Family,
    FamilyMetric,
    Full,
    Kronecker,
    Scalar,
)
from kappastar.linalg.arrays import Array

Mask: TypeAlias = NDArray[np.bool_]

# An axis longer than this, such as a vocabulary, is too long for a full factor in practice.
_LONGEST_FACTOR = 2048


def kronecker_family(shapes: Sequence[Sequence[int]]) -> ExpFamily:
    """A factor for each axis of each tensor. For a vector that is the full family."""
    factors = [[Full(n) if n <= _LONGEST_FACTOR else Diagonal(n) for n in s] for s in shapes]
    return sum_of([product_of(parts) for parts in factors])


def product_of(parts: Sequence[ExpFamily]) -> ExpFamily:
    """The Kronecker product of the families of a tensor's axes; axes of length 1 drop out."""
    longer = [part for part in parts if part.size > 1]
    return Kronecker(*longer) if len(longer) > 1 else longer[0] if longer else Scalar(1)


def sum_of(parts: Sequence[ExpFamily]) -> ExpFamily:
    """The block-diagonal sum, as a plain diagonal family if that is what it comes to."""
    if len(parts) == 1:
        return parts[0]
    if all(isinstance(part, Diagonal) or part.size == 1 for part in parts):
        return Diagonal(sum(part.size for part in parts))
    return DirectSum(*parts)


def narrowed(family: Family, wanted: Mask) -> tuple[Family, Mask]:
    """The family on the fewest weights that include the wanted ones and keep its structure.

    A Kronecker product can lose only whole rows and columns. Returns those weights too.
    """
    if isinstance(family, ExpFamily):
        return _narrowed(family, wanted)
    return family, np.ones_like(wanted)


def _narrowed(family: ExpFamily, wanted: Mask) -> tuple[ExpFamily, Mask]:
    if isinstance(family, Scalar | Diagonal | Full):
        return type(family)(int(wanted.sum())), wanted
    if isinstance(family, Kronecker):
        grid = wanted.reshape(family.shape)
        unfolded = (np.moveaxis(grid, i, 0).reshape(n, -1) for i, n in enumerate(grid.shape))
        slices = [rows.sum(axis=1) > 0 for rows in unfolded]
        parts, masks = zip(*map(_narrowed, family.parts, slices), strict=True)
        return product_of(parts), ~on_any_axis([~mask for mask in masks])
    if isinstance(family, DirectSum) and family.order is None:
        kept, remaining = np.zeros_like(wanted), []
        for part, indices in zip(family.parts, family.index_lists, strict=True):
            if wanted[indices].any():
                smaller, kept[indices] = _narrowed(part, wanted[indices])
                remaining.append(smaller)
        return sum_of(remaining), kept
    return family, np.ones_like(wanted)


def on_any_axis(flags: Sequence[Mask]) -> Mask:
    """The flattened tensor that is true wherever one of its axes is flagged."""
    return reduce(np.logical_or.outer, flags, np.zeros((), bool)).ravel()


def product_metric(factors: Sequence[FamilyMetric]) -> FamilyMetric:
    """The Kronecker product of one metric for each axis."""
    family = product_of([factor.family for factor in factors])
    frame = [stack for f in factors if f.family.size > 1 for stack in f.frame] or family.identity()
    scale = prod(f.stacks[0].item() for f in factors if f.family.size == 1)
    return FamilyMetric(family, frame).scaled(scale)


def diagonal_metric(entries: Array) -> FamilyMetric:
    return FamilyMetric.from_factors(Diagonal(entries.size), entries.ravel())


def identity_metric(size: int) -> FamilyMetric:
    return FamilyMetric.from_factors(Scalar(size), 1.0)
