"""Estimating κ(MH) for a preconditioner M that is known only by what it does to a vector."""

import math
from typing import Any

import numpy as np
from scipy.sparse.linalg import aslinearoperator

from kappastar.analysis.routes import with_entries
from kappastar.analysis.search import Limits, Stop
from kappastar.errors import InputError
from kappastar.linalg.arrays import Apply, Array, symmetric_part
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.preconditioner import as_preconditioner
from kappastar.linalg.remedies import seen_not_definite
from kappastar.linalg.validation import real_entries
from kappastar.results.bracket import Bracket
from kappastar.runtime.budget import finished

# Up to this size, M is read column by column once Lanczos has taken as many steps as that would.
_READABLE_SIZE = 700
# Preconditioners often work in single precision, or solve inner systems loosely.
_ASYMMETRY = 1e-5
_NOT_DEFINITE = (
    "the preconditioner is not positive definite, so CG cannot use it. "
    "It must approximate H⁻¹, with the same sign"
)


def estimate_preconditioned(
    matrix: SPDMatrix, preconditioner: Any, limits: Limits
) -> tuple[Bracket, Stop]:
    M, rng = _checked(preconditioner, matrix.size), np.random.default_rng(limits.seed)
    # M need only be definite on the range of H.
    x, y = map(matrix.on_range, rng.standard_normal((2, matrix.size)))
    Mx, My = M(x), M(y)
    if not (x @ Mx > 0 and y @ My > 0):
        raise InputError(_NOT_DEFINITE)
    if abs(y @ Mx - x @ My) > _ASYMMETRY * (np.linalg.norm(Mx) + np.linalg.norm(My)):
        raise InputError(
            "the preconditioner is not symmetric, so CG cannot use it. Use a symmetric one, such "
            "as incomplete Cholesky in place of incomplete LU"
        )
    extremes = Extremes(matrix, rng, preconditioner=M)
    readable = matrix.size <= _READABLE_SIZE and matrix.null is None
    stop = refined(extremes, limits.tol, limits, matrix.size if readable else math.inf)
    if readable and stop == "stalled":
        kappa = _from_entries(with_entries(matrix), M)
        return Bracket(kappa, kappa, False, False), "done"
    if not extremes.is_singular:
        return Bracket(extremes.ratio, extremes.upper, False, False), stop
    # The bottom is lost in rounding, which may be M's doing, unless H's own curvature is negative.
    lowest = matrix.on_range(M(matrix.on_range(finished(extremes.vector(-1)))))
    if matrix.inverse is None and lowest @ (matrix @ lowest) < 0:
        raise seen_not_definite()
    return Bracket(extremes.ratio, math.inf, False, False), stop


def refined(extremes: Extremes, error: float, limits: Limits, most_steps: float) -> Stop:
    """Refine an estimate, with reports, and say why that ended."""
    reported = None
    for _ in extremes.refine(error):
        if reported != extremes.upper:
            reported = extremes.upper
            limits.budget.report("eigenvalues", extremes.steps, extremes.ratio, reported)
        if limits.budget.expired:
            return "time_limit"
        if extremes.steps > most_steps:
            break
    return "done" if extremes.error <= error and not extremes.is_singular else "stalled"


def _from_entries(matrix: SPDMatrix, M: Apply) -> float:
    columns = np.stack([M(unit) for unit in np.eye(matrix.size)])
    try:
        root = np.linalg.cholesky(symmetric_part(columns))
    except np.linalg.LinAlgError:
        raise InputError(_NOT_DEFINITE) from None
    values = np.linalg.svdvals(root.T @ np.linalg.cholesky(matrix.toarray()))
    return float(values[0] / values[-1]) ** 2


def _checked(preconditioner: Any, size: int) -> Apply:
    name = "the preconditioner"
    M = as_preconditioner(preconditioner, size, name)
    if M is None:
        M = as_preconditioner(aslinearoperator(real_entries(preconditioner, name)), size, name)
    assert M is not None

    def apply(vector: Array) -> Array:
        result = np.array(M.matvec(vector.copy()), dtype=np.float64)
        if not np.isfinite(result).all():
            raise InputError(f"the preconditioner must return {size} finite numbers")
        if vector @ result < 0:
            raise InputError(_NOT_DEFINITE)
        return result

    return apply
