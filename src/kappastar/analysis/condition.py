"""The condition number that the user's own metric or preconditioner reaches."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from itertools import takewhile
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.preconditioned import estimate_preconditioned, refined
from kappastar.analysis.remarks import remarks_on
from kappastar.analysis.results import Condition, SeveralCondition, status_of
from kappastar.analysis.routes import LARGEST_DENSIFIED, with_entries
from kappastar.analysis.search import Limits, Stop
from kappastar.certificates.planning import is_too_full, proof_cost
from kappastar.certificates.prover import prove_condition, prove_pencil
from kappastar.certificates.witnesses import Ritz
from kappastar.checker.pencil import through_metric
from kappastar.errors import InputError, Interrupted
from kappastar.families import Blocks, Diagonal, ExpFamily, Full, Metric, Scalar, parse_family
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix, spd_matrix
from kappastar.linalg.preconditioner import (
    LOOKS_INVERTED,
    LOOKS_LIKE_A_METRIC,
    Preconditioner,
    as_preconditioner,
    looks_inverted,
    looks_like_a_metric,
)
from kappastar.linalg.remedies import NotDefiniteError, seen_not_definite
from kappastar.linalg.several import Named, blaming, one_or_several
from kappastar.linalg.validation import diagonal_if_vector
from kappastar.results.bracket import Bracket
from kappastar.runtime.budget import Progress
from kappastar.search.iterate import Iterate

__all__ = ["Condition", "condition"]

# The share of the tolerance that the estimate may take. The proof's rounding needs the rest.
_ESTIMATE_SHARE = 0.5
# Blocks of a large sparse metric up to this size are inverted; beyond it they would fill H in.
_LARGEST_BLOCK = 64
# Without a factor, Lanczos and the proof take about this many products for each unit of √κ.
_PRODUCTS_PER_ROOT = 20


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
    prove: bool = True,
    nullspace: Any = None,
) -> Condition:
    """Bracket κ(G⁻¹H), or κ(H) itself if neither G nor a preconditioner is given.

    G ≈ H is a metric: one of ours, a dense or sparse matrix, or a vector of diagonal entries.
    `preconditioner` is M ≈ H⁻¹ as SciPy's `cg` takes it; its bracket is an estimate. The other
    arguments are those of `best`. For several matrices it brackets the worst κ, and the result also
    has `each` and `binding`.
    """
    limits = Limits(tol, time_limit, seed, progress, prove)
    if G is not None and preconditioner is not None:
        raise InputError("give either the metric G ≈ H or the preconditioner M ≈ H⁻¹, not both")
    given = one_or_several(
        H, nullspace, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal
    )
    try:
        if given.is_lone:
            return condition_of(given.matrices[0], G, preconditioner, limits)
        return _worst(given, G, preconditioner, limits)
    except KeyboardInterrupt:
        raise Interrupted(None) from None


def _worst(given: Named, G: Any, preconditioner: Any, limits: Limits) -> SeveralCondition:
    each = []
    for i, (matrix, name) in enumerate(zip(*given, strict=True)):
        share = limits.on(limits.budget.share(1 / (len(given.names) - i)))
        with blaming(name):
            each.append(condition_of(matrix, G, preconditioner, share))
    highest = max(each, key=lambda own: own.lower)
    upper, upper_proved = max(own.upper for own in each), all(own.upper_proved for own in each)
    bracket = Bracket(highest.lower, upper, highest.lower_proved, upper_proved)
    stop: Stop = "time_limit" if any(own.status == "time_limit" for own in each) else "stalled"
    return SeveralCondition(
        **_fields(bracket, stop, limits),
        warning=next((own.warning for own in each if own.warning), None),
        names=tuple(given.names),
        each=tuple(each),
    )


def condition_of(matrix: SPDMatrix, G: Any, preconditioner: Any, limits: Limits) -> Condition:
    matrix.check_order(preconditioner if G is None else G)
    matrix = matrix.prepared(limits.budget, _PRODUCTS_PER_ROOT)
    if isinstance(G, Preconditioner) and not isinstance(G, Metric):  # a fit that has no frame
        G, preconditioner = None, G
    metric, warning = G if isinstance(G, Metric) else Scalar(matrix.size).unit(), None
    if preconditioner is not None:
        bracket, stop = estimate_preconditioned(matrix, preconditioner, limits)
        if looks_like_a_metric(preconditioner, matrix.diagonal):
            warning = LOOKS_LIKE_A_METRIC
    elif G is None or G is metric:
        _check_size(metric.shape[0], matrix)
        bracket, stop = _of_metric(matrix, metric, limits)
    else:
        G = _validated_metric(G, matrix)
        bracket, stop = _of_entries(matrix, G, limits)
        if G.diagonal is not None and looks_inverted(G.diagonal, matrix.diagonal):
            warning = LOOKS_INVERTED
    remarks = tuple(remarks_on(matrix, metric))
    return Condition(**_fields(bracket, stop, limits), warning=warning, remarks=remarks)


def _fields(bracket: Bracket, stop: Stop, limits: Limits) -> dict[str, Any]:
    status = status_of("done" if bracket.width <= limits.tol else stop, bracket.proved)
    return asdict(bracket) | {"status": status, "tol": limits.tol, "seconds": limits.budget.seconds}


def _of_metric(matrix: SPDMatrix, metric: Metric, limits: Limits) -> tuple[Bracket, Stop]:
    budget = limits.budget
    if limits.prove and matrix.postponed_work:
        matrix, budget = limits.factored_for_proof(matrix, metric)
    extremes, stop = _measured(matrix, metric, limits.on(budget))
    upper = limits.upper_end(matrix, Iterate(metric, *extremes.ends()))
    if is_too_full(matrix, metric) or (matrix.null is not None and matrix.is_operator):
        return Bracket(extremes.ratio, upper.value, False, False), stop
    top, bottom = extremes.vectors()
    witness = Ritz(top[:, None], bottom[:, None]) if matrix.size > 1 else None
    lower = prove_condition(matrix, metric, extremes.bottom.value, witness)
    return Bracket(lower, max(lower, upper.value), True, upper.proved), stop


def _measured(matrix: SPDMatrix, metric: Metric, limits: Limits) -> tuple[Extremes, Stop]:
    """An operator that has taken as many products as it has rows is cheaper to read whole."""
    rng, goal = np.random.default_rng(limits.seed), _ESTIMATE_SHARE * limits.tol
    extremes = Extremes(Framed(matrix, metric, limits.budget), rng, keep_vectors=True)
    readable = matrix.is_operator and matrix.null is None and matrix.size <= LARGEST_DENSIFIED
    stop = refined(extremes, goal, limits, matrix.size if readable else math.inf)
    if readable and stop == "stalled":
        return _measured(with_entries(matrix), metric, limits)
    if extremes.is_singular:
        raise seen_not_definite()
    return extremes, stop


def _of_entries(matrix: SPDMatrix, G: SPDMatrix, limits: Limits) -> tuple[Bracket, Stop]:
    """For a metric given as a matrix: in the frame of its blocks, or else of its factor."""
    family = _smallest_block_family(G)
    if family is None:
        return _of_large(matrix, G, limits)
    metric = family.fit(with_entries(G))
    found, stop = _of_metric(matrix, metric, limits)
    # The frame only approximates G, so the bracket widens by their own proved mismatch.
    mismatch = limits.upper_end(G, Iterate(metric, 1.0, 1.0, 0.0))
    ends = through_metric(found.lower, found.upper, mismatch.value)
    proved = mismatch.proved and found.lower_proved, mismatch.proved and found.upper_proved
    return Bracket(*ends, *proved), stop


def _of_large(matrix: SPDMatrix, G: SPDMatrix, limits: Limits) -> tuple[Bracket, Stop]:
    try:
        metric = parse_family("cholesky", G.size).fit_metric(G, budget=limits.budget.unlimited())
    except NotDefiniteError as error:  # and so neither is its inverse
        raise _bad_metric(error) from None
    except InputError:
        raise InputError(
            "this metric cannot be factored; give its inverse as the preconditioner"
        ) from None
    extremes, stop = _measured(matrix, metric, limits)
    vectors = tuple(metric.whiten(x, transpose=True) for x in extremes.vectors())
    budget = limits.for_proof(proof_cost(matrix, metric, factorise=limits.prove))
    ends = extremes.ends()
    found = prove_pencil(matrix, G, *ends, vectors, limits.tol, budget, factorise=limits.prove)
    if matrix.null is not None:  # whose lower end needs a frame
        found = replace(found, lower=min(extremes.ratio, found.upper), lower_proved=False)
    return found, stop


def _validated_metric(G: Any, matrix: SPDMatrix) -> SPDMatrix:
    if not isinstance(G, LinearOperator):
        if as_preconditioner(G, matrix.size, "the metric") is not None:
            raise InputError(
                "a function, solver or factorisation applies M ≈ H⁻¹, and is no metric G ≈ H. "
                "Give it as preconditioner="
            )
        G = diagonal_if_vector(G, "the metric", matrix.size)
    try:
        given = spd_matrix(G)
    except InputError as error:
        raise _bad_metric(error) from None
    _check_size(given.size, matrix)
    return given


def _bad_metric(error: InputError) -> InputError:
    """Its cause, without the options that it offers: those would change H, and not G."""
    sentences = str(error).replace("the matrix", "the metric", 1).split(". ")
    cause = [sentences[0], *takewhile(lambda sentence: "--" not in sentence, sentences[1:])]
    return InputError(". ".join([*cause, "A metric must be symmetric positive definite"]))


def _check_size(size: int, matrix: SPDMatrix) -> None:
    if size != matrix.size:
        raise InputError(f"the metric has size {size}, but the matrix has size {matrix.size}")


def _smallest_block_family(G: SPDMatrix) -> ExpFamily | None:
    """The blocks that G falls into, or None if they are too large to invert."""
    if G.is_operator:
        return Full(G.size) if G.size <= LARGEST_DENSIFIED else None
    count, labels = connected_components(scipy.sparse.csr_array(G.entries), directed=False)
    if count == G.size:
        return Diagonal(G.size)
    sizes = np.bincount(labels)
    if G.is_sparse and G.size > LARGEST_DENSIFIED and sizes.max() > _LARGEST_BLOCK:
        return None
    return Blocks(np.split(np.argsort(labels, kind="stable"), np.cumsum(sizes)[:-1]))
