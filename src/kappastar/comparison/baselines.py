"""The choice from each family that people make without a search."""

from typing import Any

from kappastar.families import (
    Diagonal,
    DiagonalLowRank,
    ExpFamily,
    Family,
    FamilyMetric,
    Scalar,
    parse_family,
)
from kappastar.families.baseline import baseline as entry_baseline
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.solvers.kronecker import product_baseline

# Up to this size, forming H costs no more products than estimating from them would.
_DENSE_SIZE = 2_000


def baseline(
    H: Any,
    family: str | Family,
    *,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    seed: int = 0,
) -> FamilyMetric:
    """The usual metric of a family: Jacobi, block Jacobi, or Kronecker factors by partial traces.

    For a low-rank family it is the metric without the correction. For a large `LinearOperator` it
    is estimated from products. The options are those of `best`.
    """
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    return baseline_metric(matrix, baseline_family(parse_family(family, matrix.size)), seed)


def baseline_metric(matrix: SPDMatrix, family: ExpFamily, seed: int) -> FamilyMetric:
    if isinstance(family, Scalar):
        return FamilyMetric(family, family.identity())
    if isinstance(family, Diagonal) and matrix.diagonal is not None:
        return FamilyMetric.from_factors(family, matrix.diagonal)
    if is_estimated(matrix, family):
        return product_baseline(matrix, family, seed)
    dense = matrix.is_operator or _fills_in(matrix, family)
    return entry_baseline(family, matrix.toarray() if dense else matrix.entries)


def is_estimated(matrix: SPDMatrix, family: ExpFamily) -> bool:
    """Whether the baseline comes from random products, for want of the entries that define it."""
    if isinstance(family, Scalar) or (isinstance(family, Diagonal) and matrix.diagonal is not None):
        return False
    return matrix.size > _DENSE_SIZE and (matrix.is_operator or _fills_in(matrix, family))


def _fills_in(matrix: SPDMatrix, family: ExpFamily) -> bool:
    return matrix.is_sparse and not family.is_linear and any(s.size > 1 for s in family.slots)


def baseline_family(family: Family) -> ExpFamily:
    if isinstance(family, ExpFamily):
        return family
    return Diagonal(family.size) if isinstance(family, DiagonalLowRank) else Scalar(family.size)
