"""Families and metrics that follow a tensor's axes."""

from collections.abc import Sequence

from kappastar.families import Diagonal, ExpFamily, FamilyMetric, Full, Scalar
from kappastar.families.exp import product_of, sum_of
from kappastar.linalg.arrays import Array

# An axis longer than this, such as a vocabulary, is too long for a full factor in practice.
_LONGEST_FACTOR = 2048


def kronecker_family(shapes: Sequence[Sequence[int]]) -> ExpFamily:
    """A factor for each axis of each tensor. For a vector that is the full family."""
    factors = [[Full(n) if n <= _LONGEST_FACTOR else Diagonal(n) for n in s] for s in shapes]
    return sum_of([product_of(parts) for parts in factors])


def diagonal_metric(entries: Array) -> FamilyMetric:
    return FamilyMetric.from_factors(Diagonal(entries.size), entries.ravel())


def identity_metric(size: int) -> FamilyMetric:
    return Scalar(size).unit()
