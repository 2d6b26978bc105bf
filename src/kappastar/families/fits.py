"""A metric with no search and no proof: `fit` and `baseline`."""

from typing import Any

from kappastar.families.family import Family, whole_number
from kappastar.families.metrics import FamilyMetric, Metric
from kappastar.families.specs import parse_family
from kappastar.linalg.matrix import described_matrix


def fit(
    H: Any,
    family: str | Family,
    *,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    seed: int = 0,
) -> Metric:
    """The average-case fit: the member G with the least tr(G⁻¹H) − log det(G⁻¹H).

    It clusters the eigenvalues of G⁻¹H around 1, which is what CG gains from, whereas `best`
    narrows their range. The options are those of `best`.
    """
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    seed = whole_number(seed, "the seed", least=0)
    return parse_family(family, matrix.size).on(matrix).fit(matrix, seed)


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
    return parse_family(family, matrix.size).on(matrix).baseline(matrix, seed)
