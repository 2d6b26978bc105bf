"""Whether a family can reach a condition number, and how far a metric must travel to get there."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from kappastar.analysis.best import best_of
from kappastar.analysis.distance import Journey, is_small, start_spectrum
from kappastar.analysis.results import Best
from kappastar.analysis.search import Limits, Search, Stop
from kappastar.certificates.certificate import Certificate
from kappastar.certificates.verified import Verdict, verdict_of
from kappastar.errors import InputError, Interrupted
from kappastar.families import ExpFamily, Family, FamilyMetric, LowRank, as_metric, parse_family
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.linalg.semidefinite import with_null_space
from kappastar.linalg.spectral import checked_target, full_distance, lowrank_distance
from kappastar.results.bracket import Bracket, Status
from kappastar.results.printable import Printable
from kappastar.results.rounding import format_exact
from kappastar.runtime.budget import OutOfTime, Progress

# A verdict may need a far narrower threshold bracket than the distance's own tolerance.
_VERDICT_TOLERANCE = 1e-9


@dataclass(frozen=True, repr=False, eq=False)
class Reach(Printable):
    target: float
    verdict: Verdict
    """Never rests on an estimate."""
    distance: Bracket | None
    """A proved bracket on the restricted complexity D; None where it was not computed."""
    full_distance: float | None
    """The distance when every metric is allowed, in floating point; None for large matrices."""
    spectral_distance: float | None
    """For `lowrank` only: the distance among spectra, in floating point."""
    threshold: Best
    """The bracket on κ*, only as narrow as the verdict needed."""
    start: FamilyMetric | None
    """The member from which distances are measured: the given start, up to its rounding."""
    metric: FamilyMetric | None
    """The end of the shortest path found, with the determinant of the start."""
    certificate: Certificate
    status: Status
    seconds: float

    @property
    def proved(self) -> bool:
        """Whether the checker has accepted a verdict. A distance's bracket is always proved."""
        return self.verdict != "undecided"

    @property
    def expression_gap(self) -> float | None:
        """D over the full distance, from D's upper end. It is 1 where both are zero."""
        if self.distance is None or self.full_distance is None:
            return None
        if self.distance.upper == math.inf:
            return math.inf
        return max(1.0, self.distance.upper / self.full_distance) if self.full_distance else 1.0

    def path(self, fraction: float) -> FamilyMetric:
        """The metric this far along the shortest path: the start at 0, and `metric` at 1."""
        if self.start is None or self.metric is None:
            raise InputError(f"there is no path: {self._why_no_distance()}")
        if not (isinstance(fraction, Real) and 0 <= fraction <= 1):
            raise InputError(f"a point on the path is a fraction from 0 to 1, not {fraction!r}")
        return self.metric if fraction == 1 else self.start.towards(self.metric, fraction)

    def to_dict(self) -> dict[str, Any]:
        names = ("target", "verdict", "full_distance", "expression_gap", "spectral_distance")
        return {
            "family": self.threshold.family.spec,
            **{name: getattr(self, name) for name in (*names, "status", "proved", "seconds")},
            "distance": None if self.distance is None else self.distance.ends,
            "threshold": self.threshold.to_dict(),
        }

    def __str__(self) -> str:
        threshold, proof = self.threshold, " (proved)" if self.proved else ""
        lines = [
            f"κ ≤ {format_exact(self.target)} is {self.verdict} for {threshold.family}{proof}.",
            f"The verdict needed only that κ* is {threshold.describe_bracket()}.",
        ]
        if self.distance is not None and self.verdict == "reachable":
            lines.append(f"Distance within the family: {self.distance} (proved).")
        elif self.verdict != "unreachable":
            lines.append(f"No distance: {self._why_no_distance()}.")
        if self.spectral_distance is not None:
            lines.append(f"Distance among spectra of this rank: {self.spectral_distance:.6g}.")
        if self.full_distance is not None:
            gap = self.expression_gap
            ratio = f"; the expression gap is {gap:.5g}" if gap and gap < math.inf else ""
            lines.append(f"Distance with any metric allowed: {self.full_distance:.6g}{ratio}.")
        if self.status in ("stalled", "time_limit", "interrupted") and self.proved:
            lines.append(f"The bracket is wider than asked for ({self.status.replace('_', ' ')}).")
        return "\n".join([*lines, *threshold.remarks])

    def _why_no_distance(self) -> str:
        if self.verdict == "unreachable":
            return "no member of the family reaches the target"
        if self.verdict == "undecided":
            if self.threshold.upper <= self.target:
                return "the target seems reachable, but only by an estimate"
            return "the target lies inside the threshold's bracket"
        if self.threshold.nullity:
            return "none is defined beside a null space"
        if not isinstance(self.threshold.family, ExpFamily):
            return "this family has no paths"
        if self.status in ("time_limit", "interrupted"):
            return "the search stopped before it had one"
        if self.status == "stalled":
            return "rounding defeats its proof; try a start that is nearer to H"
        return "it needs proofs and the dense solver, which --no-proof or this input rules out"


def reach(
    H: Any,
    family: str | Family,
    target: float,
    *,
    start: Any = None,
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
) -> Reach:
    """Decide whether some member has κ(G⁻¹H) ≤ target, and bracket the distance to the nearest.

    Distances are affine-invariant, up to scale, from `start`: a member of the family as a metric,
    a matrix or a vector of diagonal entries, by default the identity. `tol` is the wanted relative
    width of the distance's bracket. The other arguments are those of `best`. With
    `prove=False` there is no distance, and a target that seems reachable may stay undecided.
    With a `nullspace` there is only the verdict.
    """
    limits = Limits(tol, time_limit, seed, progress, prove)
    target = checked_target(target)
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    result = _Question(with_null_space(matrix, nullspace), family, start).answer(target, limits)
    if result.status == "interrupted":
        raise Interrupted(result)
    return result


def distance_curve(
    H: Any,
    family: str | Family,
    targets: Iterable[float],
    *,
    start: Any = None,
    tol: float = 1e-2,
    seed: int = 0,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
) -> list[Reach]:
    """`reach` for each target, in the order given: the curve of D against K."""
    checked = [checked_target(target) for target in targets]
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle)
    question, results = _Question(with_null_space(matrix, None), family, start), []
    for target in checked:
        results.append(question.answer(target, Limits(tol, None, seed)))
        if results[-1].status == "interrupted":
            raise Interrupted(results)
    return results


class _Question:
    """A matrix, a family and a start. Each target reuses the factor and the start's spectrum."""

    def __init__(self, matrix: SPDMatrix, family: str | Family, start: Any) -> None:
        self._matrix, self._family = matrix, parse_family(family, matrix.size).on(matrix.definite)
        matrix.check_order(start)
        self._start = _start_in(self._family, start)
        self._spectrum: Array | None = None

    def answer(self, target: float, limits: Limits) -> Reach:
        # Without the dense solver a narrow bracket is out of reach, and `tol` says when to give up.
        tol = min(limits.tol, _VERDICT_TOLERANCE) if is_small(self._matrix) else limits.tol
        search = Search(self._matrix, self._family, limits.to(tol), target)
        stop = search.run(search.stages(None))
        self._matrix, threshold = search.matrix, best_of(search, stop)
        journey = Journey(search, threshold, target, limits)
        if stop != "interrupted" and is_small(self._matrix) and self._matrix.null is None:
            stop = self._measure(journey, stop, limits)
        certificate, spectrum = journey.certificate(), self._spectrum
        verdict = verdict_of(certificate.header["claim"])
        is_known = verdict == "unreachable" or journey.distance.upper < math.inf
        spectral = None
        if isinstance(self._family, LowRank) and spectrum is not None:
            spectral = lowrank_distance(spectrum, self._family.rank, target)
        return Reach(
            target=target,
            verdict=verdict,
            distance=journey.distance if is_known else None,
            full_distance=None if spectrum is None else full_distance(spectrum, target),
            spectral_distance=spectral,
            threshold=threshold,
            start=self._start,
            metric=journey.end(self._start),
            certificate=certificate,
            status=_status(stop, verdict, threshold),
            seconds=limits.budget.seconds,
        )

    def _measure(self, journey: Journey, stop: Stop, limits: Limits) -> Stop:
        """The distances, after a search for the verdict that came to this stop."""
        try:
            if self._spectrum is None:
                self._spectrum = start_spectrum(self._matrix, self._start, limits.budget)
            is_open = journey.distance.lower < math.inf and stop != "time_limit"
            if is_open and self._start is not None and limits.prove:
                return journey.narrow(self._start, float(np.ptp(self._spectrum))) or stop
        except OutOfTime:
            return "time_limit"
        except KeyboardInterrupt:
            return "interrupted"
        return stop


def _start_in(family: Family, start: Any) -> FamilyMetric | None:
    if isinstance(family, ExpFamily):
        if start is None:
            return family.unit()
        return as_metric(family, start, "the start").beside(None)
    if start is not None:
        raise InputError(f"{family} has no paths, so it takes no start; leave the start out")
    return None


def _status(stop: Stop, verdict: str, threshold: Best) -> Status:
    if stop in ("time_limit", "interrupted"):
        return stop
    if verdict == "undecided":
        return "stalled" if threshold.status == "converged" else threshold.status
    return "converged" if stop == "done" or verdict == "unreachable" else "stalled"
