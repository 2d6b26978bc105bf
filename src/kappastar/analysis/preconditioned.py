"""Estimating κ(MH) for a preconditioner M that is known only by what it does to a vector."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from kappastar.analysis.search import Limits, Stop
from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.validation import real_entries

# Up to this size M is read column by column, which finds even a hidden smallest eigenvalue.
_DENSE_SIZE = 700
# Preconditioners often work in single precision, or solve inner systems loosely.
_ASYMMETRY = 1e-5
_MAX_STEPS = 10_000
_NOT_DEFINITE = (
    "the preconditioner is not positive definite, so CG cannot use it. "
    "It must approximate H⁻¹, with the same sign"
)


def estimate_preconditioned(
    matrix: SPDMatrix, preconditioner: Any, limits: Limits
) -> tuple[float, float, Stop]:
    """A Ritz estimate of κ, which errs low, and a guess at how much higher it could be."""
    M = _as_function(preconditioner, matrix.size)
    x, y = np.random.default_rng(limits.seed).standard_normal((2, matrix.size))
    Mx, My = M(x), M(y)
    if not (x @ Mx > 0 and y @ My > 0):
        raise InputError(_NOT_DEFINITE)
    if abs(y @ Mx - x @ My) > _ASYMMETRY * (np.linalg.norm(Mx) + np.linalg.norm(My)):
        raise InputError(
            "the preconditioner is not symmetric, so CG cannot use it. Use a symmetric one, such "
            "as incomplete Cholesky in place of incomplete LU"
        )
    if matrix.size > _DENSE_SIZE:
        return _by_lanczos(matrix, M, x, limits)
    dense = np.stack([M(unit) for unit in np.eye(matrix.size)])
    try:
        root = np.linalg.cholesky((dense + dense.T) / 2)
    except np.linalg.LinAlgError:
        raise InputError(_NOT_DEFINITE) from None
    values = scipy.linalg.svdvals(root.T @ np.linalg.cholesky(matrix.toarray()))
    kappa = float(values[0] / values[-1]) ** 2
    return kappa, kappa, "done"


def _as_function(preconditioner: Any, size: int) -> Callable[[Array], Array]:
    if callable(preconditioner) and not isinstance(preconditioner, LinearOperator):
        apply = preconditioner
    elif hasattr(preconditioner, "aspreconditioner"):
        return _as_function(preconditioner.aspreconditioner(), size)
    else:
        if not hasattr(preconditioner, "matvec"):
            preconditioner = real_entries(preconditioner, "the preconditioner")
        operator = aslinearoperator(preconditioner)
        if operator.shape != (size, size):
            raise InputError(
                f"the preconditioner has shape {operator.shape}, but H has size {size}"
            )
        apply = operator.matvec

    def checked(vector: Array) -> Array:
        result = np.array(apply(vector.copy()), dtype=np.float64).ravel()
        if result.shape != (size,) or not np.isfinite(result).all():
            raise InputError(f"the preconditioner must return {size} finite numbers")
        return result

    return checked


def _by_lanczos(
    matrix: SPDMatrix, M: Callable[[Array], Array], start: Array, limits: Limits
) -> tuple[float, float, Stop]:
    """Lanczos on H·M, which is self-adjoint in the inner product of M."""
    residual = start if matrix.diagonal is None else start * np.sqrt(matrix.diagonal)
    previous, off_diagonal = np.zeros(matrix.size), []
    diagonal: list[float] = []
    history, next_report = [1.0], 10
    for step in range(1, _MAX_STEPS + 1):
        image = M(residual)
        square = residual @ image
        if square < 0:
            raise InputError(_NOT_DEFINITE)
        exhausted = bool(diagonal) and square <= (1e-14 * diagonal[-1]) ** 2
        if not exhausted:
            off_diagonal.append(np.sqrt(square))
            vector, image = residual / off_diagonal[-1], image / off_diagonal[-1]
            residual = matrix @ image - off_diagonal[-1] * previous
            diagonal.append(float(image @ residual))
            residual, previous = residual - diagonal[-1] * vector, vector
        if exhausted or step >= next_report or limits.expired:
            next_report += next_report // 2
            values = scipy.linalg.eigvalsh_tridiagonal(diagonal, off_diagonal[1:])
            history.append(float(values[-1] / max(values[0], 1e-16 * values[-1])))
            # What the last two reports gained, over more than half of the steps, is taken as
            # the most that is still to come.
            growth = 1.0 if exhausted else history[-1] / history[max(len(history) - 3, 0)]
            low, high = history[-1], history[-1] * max(growth, 1.0)
            limits.report("Lanczos", step, low, high)
            if growth <= 1 + limits.tol:
                return low, high, "done"
            if limits.expired:
                return low, high, "time_limit"
    return low, high, "stalled"
