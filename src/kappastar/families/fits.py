"""A metric with no search and no proof: `fit` and `baseline`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.families.family import Family
from kappastar.families.metrics import FamilyMetric, Metric
from kappastar.families.specs import parse_family
from kappastar.linalg.budget import Budget, OutOfTime
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.linalg.memory import require_memory
from kappastar.linalg.scalars import whole_number

# Up to this size the full check of definiteness takes a millisecond or so.
_CHECKED_SIZE = 200
# The blocks of H, their factors and the frame, each square where `storage` counts a triangle.
_FIT_COPIES = 6


def fit(
    H: Any,
    family: str | Family,
    *,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    seed: int = 0,
    time_limit: float | None = None,
) -> Metric:
    """The average-case fit: the member G with the least tr(G⁻¹H) − log det(G⁻¹H).

    It clusters the eigenvalues of G⁻¹H around 1, which is what CG gains from, whereas `best`
    narrows their range. The options are those of `best`. At the `time_limit` it returns the member
    that it has. A large H is not factored just to check that it is positive definite.
    """
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    seed, budget = whole_number(seed, "the seed", least=0), Budget(time_limit)
    chosen = parse_family(family, matrix.size)
    with diagnosed(matrix):
        if matrix.is_operator or matrix.size <= _CHECKED_SIZE:
            _ = matrix.solve
        chosen = chosen.on(matrix)
        require_memory(
            8.0 * _FIT_COPIES * chosen.storage, f"a member of {chosen}", "Choose a smaller family"
        )
        try:
            return chosen.fit(matrix, seed, budget)
        except OutOfTime:
            raise InputError(
                f"the time limit ended the fit of {chosen} before it had any member. Raise the "
                "limit, or choose a smaller family"
            ) from None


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
    chosen = parse_family(family, matrix.size)
    with diagnosed(matrix):
        return chosen.on(matrix).baseline(matrix, seed)


@contextmanager
def diagnosed(matrix: SPDMatrix) -> Iterator[None]:
    """Where a part of H turns out not to be positive definite, raise the error of `best`."""
    try:
        if matrix.diagonal is not None and matrix.diagonal.min() <= 0:
            raise np.linalg.LinAlgError
        yield
    except np.linalg.LinAlgError:
        _ = matrix.solve
        raise InputError(
            "the matrix is not positive definite to working precision. Use --shift (shift=) to "
            "add a multiple of the identity"
        ) from None
