"""The condition number that the user's own metric or preconditioner reaches."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.preconditioned import estimate_preconditioned
from kappastar.analysis.results import ConditionBracket, status_of
from kappastar.analysis.search import Limits, Stop
from kappastar.certificates.prover import DENSE_FRAME_LIMIT, prove_condition, prove_upper
from kappastar.certificates.witnesses import Ritz
from kappastar.errors import InputError
from kappastar.families import Blocks, Diagonal, ExpFamily, FamilyMetric, Full, Metric, Scalar
from kappastar.families.baseline import baseline
from kappastar.linalg.budget import Progress
from kappastar.linalg.matrix import SPDMatrix, spd_matrix
from kappastar.solvers.lowrank import lowrank
from kappastar.solvers.whitened import whitened

# The share of the tolerance that each eigenvalue's estimate may take.
_ESTIMATE_SHARE = 0.2
# Blocks of a large sparse metric up to this size are inverted; beyond it they would fill H in.
_LARGEST_BLOCK = 64


@dataclass(frozen=True, repr=False, eq=False)
class Condition(ConditionBracket):
    """Where proved: lower ≤ κ(G⁻¹H) ≤ upper."""

    def __str__(self) -> str:
        return f"κ is {self.describe_bracket()}.\n{self._status_text()}"


def condition(
    H: Any,
    G: Any = None,
    *,
    preconditioner: Any = None,
    tol: float = 1e-2,
    time_limit: float | None = None,
    seed: int = 0,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    progress: Callable[[Progress], None] | None = None,
) -> Condition:
    """Bracket κ(G⁻¹H), or κ(H) itself if neither G nor a preconditioner is given.

    G ≈ H is a metric: one of ours, a dense or sparse matrix, or a vector of diagonal entries.
    `preconditioner` is M ≈ H⁻¹ as SciPy's `cg` takes it; its bracket is an estimate. The other
    arguments are those of `best`.
    """
    limits = Limits(tol, time_limit, seed, progress)
    if G is not None and preconditioner is not None:
        raise InputError("give either the metric G ≈ H or the preconditioner M ≈ H⁻¹, not both")
    matrix = spd_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    if preconditioner is not None:
        return _estimated(matrix, preconditioner, limits)
    if G is None:
        G = FamilyMetric(Scalar(matrix.size), [np.ones((1, 1, 1))])
    if isinstance(G, Metric):
        _check_size(G.shape, matrix)
        return _of_metric(matrix, G, limits)
    given = _validated_metric(G, matrix)
    family = _smallest_block_family(given)
    if family is None:
        if given.solve is None:
            raise InputError(
                "this metric cannot be factored; give its inverse as the preconditioner"
            )
        return _estimated(matrix, given.solve, limits)
    # The frame only approximates G, so the bracket widens by their own proved mismatch.
    metric = baseline(family, given.toarray() if given.is_operator else given.entries)
    mismatch = prove_upper(given, metric, 1.0, 1.0, 0.0, tol)
    return _of_metric(matrix, metric, limits, mismatch.value, mismatch.proved)


def _of_metric(
    matrix: SPDMatrix, metric: Metric, limits: Limits, mismatch: float = 1.0, exact: bool = True
) -> Condition:
    stop: Stop = "stalled"
    iterates = lowrank(whitened(matrix, metric), Scalar(matrix.size), limits.tol, limits.seed)
    for count, ends in enumerate(iterates, 1):
        limits.report("eigenvalues", count, ends.lower, ends.upper)
        if ends.accuracy <= _ESTIMATE_SHARE * limits.tol:
            break
        if limits.expired:
            stop = "time_limit"
            break
    witness = ends.witness()
    assert witness is None or isinstance(witness, Ritz)
    upper = prove_upper(matrix, metric, ends.bottom, ends.top, ends.accuracy, limits.tol)
    proved_lower = prove_condition(matrix, metric, ends.bottom, witness)
    low = max(1.0, (ends.lower if proved_lower is None else proved_lower) / mismatch)
    high = max(low, upper.value * mismatch)
    lower_proved, upper_proved = exact and proved_lower is not None, exact and upper.proved
    stop = "done" if high <= low * (1 + limits.tol) else stop
    status = status_of(stop, lower_proved and upper_proved)
    return Condition(low, high, lower_proved, upper_proved, status, limits.tol, limits.seconds)


def _estimated(matrix: SPDMatrix, preconditioner: Any, limits: Limits) -> Condition:
    low, high, stop = estimate_preconditioned(matrix, preconditioner, limits)
    return Condition(low, high, False, False, status_of(stop, False), limits.tol, limits.seconds)


def _validated_metric(G: Any, matrix: SPDMatrix) -> SPDMatrix:
    if not isinstance(G, LinearOperator) and np.ndim(G) == 1:
        G = scipy.sparse.diags_array(np.asarray(G) * 1.0)
    try:
        given = spd_matrix(G)
    except InputError as error:
        cause = str(error).replace("the matrix", "the metric", 1).partition(". Use --")[0]
        raise InputError(f"{cause}. A metric must be symmetric positive definite") from None
    _check_size((given.size, given.size), matrix)
    return given


def _check_size(shape: tuple[int, int], matrix: SPDMatrix) -> None:
    if shape[0] != matrix.size:
        raise InputError(f"the metric has size {shape[0]}, but the matrix has size {matrix.size}")


def _smallest_block_family(G: SPDMatrix) -> ExpFamily | None:
    """The blocks that G falls into, or None if they are too large to invert."""
    if G.is_operator:
        return Full(G.size) if G.size <= DENSE_FRAME_LIMIT else None
    count, labels = connected_components(scipy.sparse.csr_array(G.entries), directed=False)
    if count == G.size:
        return Diagonal(G.size)
    sizes = np.bincount(labels)
    if G.is_sparse and G.size > DENSE_FRAME_LIMIT and sizes.max() > _LARGEST_BLOCK:
        return None
    return Blocks(np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1]))
