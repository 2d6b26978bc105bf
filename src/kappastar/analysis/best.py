"""The best metric of a family, and the proof that none does better."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.results import ConditionBracket, status_of
from kappastar.analysis.routes import Stage, check_fits, route
from kappastar.analysis.search import Limits, Search, Stop
from kappastar.certificates.certificate import Certificate
from kappastar.certificates.prover import estimated_upper, threshold_certificate
from kappastar.errors import Interrupted
from kappastar.families import (
    Diagonal,
    DiagonalLowRank,
    ExpFamily,
    Family,
    LowRank,
    Metric,
    parse_family,
)
from kappastar.linalg.budget import Progress
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.results.rounding import format_bound
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.lowrank import corrected
from kappastar.solvers.tasks import on_numpy_threads


@dataclass(frozen=True, repr=False, eq=False)
class Best(ConditionBracket):
    """Where proved: lower ≤ K* ≤ κ(G⁻¹H) ≤ upper, and G ⪯ H ⪯ upper·G for the `metric` G."""

    family: Family
    metric: Metric
    certificate: Certificate
    iterations: int

    def aspreconditioner(self) -> LinearOperator:
        """The operator G⁻¹, to pass as M to SciPy's `cg`."""
        return self.metric.aspreconditioner()

    def to_dict(self) -> dict[str, Any]:
        family = self.family
        about = {"family": family.spec, "size": family.size, "storage": family.storage}
        return about | super().to_dict() | {"tol": self.tol, "iterations": self.iterations}

    def __str__(self) -> str:
        if isinstance(self.family, DiagonalLowRank):
            trust = "proved" if self.upper_proved else "an estimate"
            late = " It stopped early." if self.status in ("time_limit", "interrupted") else ""
            return (
                f"A {self.family} metric has κ ≤ {format_bound(self.upper, 1, 6)} ({trust}).\n"
                f"No lower bound is known for this family, so a better one may exist.{late}"
            )
        return f"Best {self.family} metric: κ* is {self.describe_bracket()}.\n{self._status_text()}"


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
) -> Best:
    """Bracket K*, the least κ(G⁻¹H) over the family, and return a metric that reaches the top.

    Args:
        H: An SPD array, SciPy sparse matrix or `LinearOperator`.
        family: A spec such as "block:3" or "kron:10x64", or a family object.
        tol: The wanted upper/lower − 1.
        time_limit: Seconds after which to stop iterating. The proof follows.
        seed: For the solvers' random starts.
        gram: Work on HᵀH, for a rectangular H.
        shift: Add this multiple of the identity.
        triangle: Mirror a matrix of which only one triangle is stored.
        diagonal: The diagonal of an operator (of HᵀH with `gram`), if you have it.
        progress: Called with the bracket so far.

    Raises:
        InputError: The matrix is not SPD, or the family does not fit it or the memory.
        Interrupted: On Ctrl-C; its `result` is the best so far.
    """
    limits = Limits(tol, time_limit, seed, progress)
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    search, stop = search_threshold(matrix, parse_family(family, matrix.size), limits)
    result = best_of(search, stop)
    if stop == "interrupted":
        raise Interrupted(result)
    return result


def search_threshold(
    matrix: SPDMatrix, family: Family, limits: Limits, target: float | None = None
) -> tuple[Search, Stop]:
    check_fits(matrix, family)
    limits.report("factorisation", 0, 1.0, float("inf"))
    _ = matrix.solve
    search = Search(matrix, family, limits, target)
    if isinstance(family, DiagonalLowRank):
        stage = Stage("low rank", _diagonal_then_low_rank(matrix, family, limits))
        return search, search.run([stage])
    assert isinstance(family, ExpFamily | LowRank)
    return search, search.run(route(matrix, family, limits.tol, limits.seed, search.latest))


def best_of(search: Search, stop: Stop) -> Best:
    lower, upper, limits = search.lower, search.upper, search.limits
    lower_value, lower_proved = lower.value, not isinstance(search.family, DiagonalLowRank)
    if search.unchecked is not None:  # interrupted before a long proof
        iterate = search.unchecked
        upper = estimated_upper(iterate.metric, iterate.bottom, iterate.top, iterate.accuracy)
        if iterate.lower > lower_value:
            lower_value, lower_proved = iterate.lower, False
    if upper is None:
        raise Interrupted(None)
    status = status_of(stop, upper.proved)
    if isinstance(search.family, DiagonalLowRank) and stop in ("done", "stalled"):
        status = "upper_only"
    return Best(
        lower=lower_value,
        upper=max(upper.value, lower_value),
        lower_proved=lower_proved,
        upper_proved=upper.proved,
        status=status,
        tol=limits.tol,
        seconds=limits.seconds,
        family=search.family,
        metric=upper.normalised,
        certificate=threshold_certificate(search.matrix, lower, upper),
        iterations=search.iterations,
    )


def _diagonal_then_low_rank(
    matrix: SPDMatrix, family: DiagonalLowRank, limits: Limits
) -> Iterator[Iterate]:
    search = partial(_unproved_diagonal, matrix, limits)
    yield from on_numpy_threads(
        corrected(matrix, family, limits.tol, limits.seed, base_search=search)
    )


def _unproved_diagonal(matrix: SPDMatrix, limits: Limits) -> Metric:
    """The best diagonal, in at most half of the time. No claim rests on it."""
    hurried = replace(limits, time_limit=limits.time_limit and limits.time_limit / 2)
    latest: list[Iterate] = []
    for stage in route(matrix, Diagonal(matrix.size), limits.tol, limits.seed, lambda: latest[0]):
        for count, iterate in enumerate(stage.iterates, 1):
            latest[:] = [iterate]
            limits.report(stage.name, count, 1.0, iterate.upper)
            if iterate.width <= limits.tol or hurried.expired:
                return iterate.metric
    return latest[0].metric
