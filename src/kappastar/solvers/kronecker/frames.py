"""The whitened matrix H̃ = T H Tᵀ as an operator, and moves of the frame T."""

from collections.abc import Generator
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.base import blockwise
from kappastar.families.slots import Slot, Stacks
from kappastar.linalg.arrays import Array
from kappastar.linalg.definiteness import not_definite
from kappastar.linalg.matrix import SPDMatrix

_Result = TypeVar("_Result")
Task: TypeAlias = Generator[float, None, _Result]
"""A computation that pauses every few products, so that the caller can keep to a time limit.

Each pause yields the effort since the last one, in rough seconds of one core.
"""

# Products with H are bound by memory, and the rest by arithmetic or by Python.
_SECONDS_PER_ENTRY, _SECONDS_PER_FLOP, _SECONDS_PER_CALL = 5e-10, 4e-11, 6e-5


@dataclass(frozen=True)
class Whitened:
    matrix: SPDMatrix
    metric: FamilyMetric

    def times(self, X: Array) -> Array:
        return self.metric.whiten(self.matrix @ self.metric.whiten(X, transpose=True))

    def solve(self, B: Array) -> Array:
        assert self.matrix.solve is not None
        return self.metric.unwhiten(self.matrix.solve(self.metric.unwhiten(B)), transpose=True)

    @property
    def effort(self) -> float:
        """Of one product. What an operator does for it is unknown, and left out."""
        family = self.metric.family
        entries = 0 if self.matrix.is_operator else self.matrix.entries.size
        flops = 4 * sum(slot.indices.size * slot.size for slot in family.slots)
        return _SECONDS_PER_ENTRY * entries + effort_of(flops, calls=1)

    def refuse_if_negative(self, bottom: Array, top: Array) -> None:
        """Given vectors from the two ends of H̃, raise `InputError` if H has no curvature on one."""
        matrix, vectors = self.matrix, self.metric.whiten(np.c_[bottom, top], transpose=True)
        smallest, largest = (vectors * (matrix @ vectors)).sum(axis=0) / (vectors**2).sum(axis=0)
        if smallest <= 0:
            raise not_definite(smallest, largest, matrix.precision, matrix.shift)


def effort_of(flops: float, calls: int) -> float:
    return _SECONDS_PER_FLOP * flops + _SECONDS_PER_CALL * calls


def marginal(slot: Slot, X: Array) -> Array:
    """The partial trace of X Xᵀ on a slot."""
    gathered = slot.gather(X)
    return gathered @ gathered.mT


def overlap(family: ExpFamily) -> float:
    """How many slots act on an index, on average. Their moves add up."""
    return sum(slot.indices.size for slot in family.slots) / family.size


def moved(metric: FamilyMetric, change: Stacks) -> FamilyMetric:
    """The metric whose frame is E T, for a member E of the family's group."""
    return FamilyMetric(metric.family, blockwise(np.matmul, change, metric.frame))
