"""A metric with no search and no proof: `fit` and `baseline`."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.families.entries import check_positive
from kappastar.families.family import Family, Metric
from kappastar.families.reading import parse_family
from kappastar.linalg.definiteness import check_curvature
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.linalg.near_null import with_near_null
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.linalg.scalars import whole_number
from kappastar.linalg.semidefinite import with_null_space
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.runtime.memory import require_memory

# Up to this size the full check of definiteness takes a millisecond or so.
_CHECKED_SIZE = 200
# A larger H is factored if that costs no more than this, and otherwise gets so many steps of CG.
_CHECK_WORK, _CHECK_STEPS = 0.03, 20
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
    nullspace: Any = None,
    near_nullspace: Any = None,
    seed: int = 0,
    time_limit: float | None = None,
) -> Preconditioner:
    """The average-case fit: the member G with the least tr(G⁻¹H) − log det(G⁻¹H).

    It clusters the eigenvalues of G⁻¹H around 1, which is what CG gains from, whereas `best`
    narrows their range. The options are those of `best`. At the `time_limit` it returns the member
    that it has. A large H is not factored just to check that it is positive definite: it is
    refused if the fit, or a few steps of CG with it, show that it is not.
    """
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    matrix = with_null_space(with_near_null(matrix, near_nullspace), nullspace)
    matrix, null = matrix.definite, matrix.null
    seed, budget = whole_number(seed, "the seed", least=0), Budget(time_limit)
    chosen = parse_family(family, matrix.size)
    with diagnosed(matrix):
        if matrix.is_operator or matrix.size <= _CHECKED_SIZE:
            matrix = matrix.checked()
        chosen = chosen.on(matrix)
        require_memory(
            8.0 * _FIT_COPIES * chosen.storage, f"a member of {chosen}", "Choose a smaller family"
        )
        try:
            metric = chosen.fit(matrix, seed, budget)
        except OutOfTime:
            raise InputError(
                f"the time limit ended the fit of {chosen} before it had any member. Raise the "
                "limit, or choose a smaller family"
            ) from None
    if not (matrix.is_operator or budget.expired):
        check_curvature(matrix, metric.solve, _CHECK_WORK, _CHECK_STEPS)
    return metric.beside(null)


def baseline(
    H: Any,
    family: str | Family,
    *,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    nullspace: Any = None,
    seed: int = 0,
) -> Metric:
    """The usual metric of a family: Jacobi, block Jacobi, or Kronecker factors by partial traces.

    For a low-rank family it is the metric without the correction. For a large `LinearOperator` it
    is estimated from products. The options are those of `best`.
    """
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    matrix = with_null_space(matrix, nullspace)
    matrix, null = matrix.definite, matrix.null
    chosen, seed = parse_family(family, matrix.size), whole_number(seed, "the seed", least=0)
    with diagnosed(matrix):
        return chosen.on(matrix).baseline(matrix, seed).beside(null)


@contextmanager
def diagnosed(matrix: SPDMatrix) -> Iterator[None]:
    """Where a part of H turns out not to be positive definite, raise the error of `best`."""
    check_positive(matrix, matrix.diagonal)
    try:
        yield
    except np.linalg.LinAlgError:
        matrix.check_definite()
        raise matrix.refusal() from None
