"""The best metric of a family, and the proof that none does better."""

from collections.abc import Callable
from typing import Any

from kappastar.analysis.condition import condition_of
from kappastar.analysis.remarks import remarks_on
from kappastar.analysis.results import Best, SeveralBest, status_of
from kappastar.analysis.routes import has_both_ends
from kappastar.analysis.search import Limits, Search, Stop
from kappastar.analysis.several import SeveralSearch, SharedUpperEnd
from kappastar.analysis.start import at_scale_of, certificate_of, start_from
from kappastar.certificates.ends import several_certificate, threshold_certificate
from kappastar.errors import Interrupted
from kappastar.families import Family, parse_family
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.several import blaming, one_or_several
from kappastar.runtime.budget import Progress

__all__ = ["Best", "best", "best_of"]

# Where a proof exceeds the estimate by this share, the user is told of both.
_WIDE_PROOF = 0.1


def best(
    H: Any,
    family: str | Family = "diagonal",
    *,
    tol: float = 1e-2,
    time_limit: float | None = None,
    seed: int = 0,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    progress: Callable[[Progress], None] | None = None,
    start: Any = None,
    prove: bool = True,
    nullspace: Any = None,
) -> Best:
    """Bracket κ*, the least κ(G⁻¹H) over the family, and return a metric that reaches the top.

    Args:
        H: An SPD array, SciPy sparse matrix or `LinearOperator`. For a list or stack of them, κ is
            the worst of theirs, and the result also has `scales`, `kappas` and `binding`.
        family: A spec such as "block:3" or "kron:10x64", or a family object.
        tol: The wanted upper/lower − 1.
        time_limit: Seconds after which to stop iterating. The proof follows.
        seed: For the solvers' random starts.
        gram: Work on HᵀH, for a rectangular H.
        shift: Add this multiple of the identity.
        triangle: Mirror a matrix of which only one triangle is stored.
        diagonal: The diagonal of an operator (of HᵀH with `gram`), if you have it.
        progress: Called with the bracket so far.
        start: An earlier `Best`, certificate or metric, for this matrix or one near it. Unlike
            the start of `reach`, it does not change the question. If it proves this matrix, the
            answer is proved and no worse, even without `prove`.
        prove: If false, skip the proof's factorisations. The upper end may then be an estimate.
        nullspace: For a singular H: a basis as columns, "constant" (on each connected component)
            or "auto". κ is then that of the nonzero spectrum.

    Raises:
        InputError: The matrix is not SPD, or the family does not fit it or the memory.
        Interrupted: On Ctrl-C; its `result` is the best so far.
    """
    limits = Limits(tol, time_limit, seed, progress, prove)
    given = one_or_several(
        H, nullspace, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal
    )
    first = given.matrices[0]
    named = parse_family(family, first.size)
    with blaming(given.names[0]):
        chosen = named.on(first.definite)
    if not chosen.has_frame and given.is_lone:
        try:
            return _measured_fit(first, chosen, limits)
        except KeyboardInterrupt:
            raise Interrupted(None) from None
    search = (
        Search(first, chosen, limits) if given.is_lone else SeveralSearch(given, chosen, limits)
    )
    first.check_order(start)
    earlier = start_from(
        start, chosen, len(given.matrices), is_read_from_matrix=chosen is not named
    )
    search.inherit(certificate_of(start))
    stop = search.run(search.stages(at_scale_of(first, earlier)))
    result = best_of(search, stop)
    if stop == "interrupted":
        raise Interrupted(result)
    return result


def _measured_fit(matrix: SPDMatrix, family: Family, limits: Limits) -> Best:
    """For a family with no frame, which has nothing to search and nothing to prove."""
    matrix = matrix.prepared(limits.budget)
    fit = family.fit(matrix.definite, limits.seed, limits.budget.unlimited()).beside(matrix.null)
    found = condition_of(matrix, fit, None, limits)
    return Best(
        lower=1.0,
        upper=found.upper,
        lower_proved=False,
        upper_proved=False,
        status="time_limit" if found.status == "time_limit" else "upper_only",
        tol=limits.tol,
        seconds=limits.budget.seconds,
        family=family,
        metric=fit,
        certificate=None,
        iterations=1,
        remarks=found.remarks,
        nullity=0 if matrix.null is None else matrix.null.dimension,
    )


def best_of(search: Search, stop: Stop) -> Best:
    """The answer of a search that has stopped."""
    matrix, limits, upper = search.matrix, search.limits, search.last_upper()
    lower, lower_proved = search.last_lower()
    if upper is None:
        raise Interrupted(None)
    status = status_of(stop, upper.proved)
    if not has_both_ends(matrix, search.family) and stop in ("done", "stalled"):
        status = "upper_only"
    found: dict[str, Any] = {
        "lower": lower,
        "upper": max(upper.value, lower),
        "lower_proved": lower_proved,
        "upper_proved": upper.proved,
        "status": status,
        "tol": limits.tol,
        "seconds": limits.budget.seconds,
        "family": search.family,
        "iterations": search.iterations,
    }
    if isinstance(search, SeveralSearch):
        assert isinstance(upper, SharedUpperEnd)
        return SeveralBest(
            **found,
            metric=upper.metric,
            certificate=several_certificate(search.matrices, search.lower, upper.each),
            names=tuple(search.names),
            scales=tuple(float(own.floor) for own in upper.each),
            kappas=tuple(own.value for own in upper.each),
        )
    remarks = [] if stop == "interrupted" else remarks_on(matrix, upper.metric, status == "stalled")
    if stop == "stalled" and upper.widening > max(limits.tol, _WIDE_PROOF):
        estimate = upper.value / (1 + upper.widening)
        remarks.append(f"No closer bound could be proved. The estimate of κ is {estimate:.3g}.")
    return Best(
        **found,
        metric=upper.normalised.beside(matrix.null),
        certificate=threshold_certificate(matrix, search.lower, upper),
        remarks=tuple(remarks),
        nullity=0 if matrix.null is None else matrix.null.dimension,
    )
