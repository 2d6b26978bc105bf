"""From a verdict to a proved bracket on the distance."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import scipy.linalg

from kappastar.analysis.results import Best
from kappastar.analysis.routes import LARGEST_DENSIFIED, can_use_dense
from kappastar.analysis.search import Limits, Search, Stop
from kappastar.certificates.certificate import Certificate
from kappastar.certificates.ends import LowerEnd, UpperEnd
from kappastar.certificates.prover import (
    distance_certificate,
    prove_distance,
    prove_lower,
    prove_upper,
)
from kappastar.families import ExpFamily, FamilyMetric, Metric
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, cholesky
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.bracket import Bracket
from kappastar.runtime.budget import Budget, OutOfTime, cost
from kappastar.runtime.threads import interruptible
from kappastar.search.dense.distance import DistanceIterate, aligned, nearest, nearest_of_all
from kappastar.search.dense.threshold import interior_point

# Just below the start's own κ the distance is tiny, and no relative width can be met.
_ABSOLUTE_TOLERANCE = 1e-10
# The checker is called once the estimates are within this share of the tolerance.
_CHECK_FROM = 0.8
# When the estimates are this much narrower than the proof, only rounding is left.
_ROUNDING_ONLY = 0.05
# The path ends this many times further under the target than a proof near its end widened κ.
_WIDENINGS = 2.0
# The solver starts this far under the target in log κ, beside what rounding may need.
_HEAD_START_CLEARANCE = 0.02
# Beyond this size the singular values alone would take minutes.
_LARGEST_DENSE = 5000


class _Member(NamedTuple):
    metric: FamilyMetric
    kappa: float


@dataclass(frozen=True)
class Journey:
    """All that has been proved about one target."""

    matrix: SPDMatrix
    target: float
    lower: LowerEnd
    upper: UpperEnd
    stop: Stop
    distance: Bracket = field(default_factory=lambda: Bracket(0.0, math.inf, True, True))
    start: FamilyMetric | None = None

    @classmethod
    def from_threshold(cls, search: Search, threshold: Best, stop: Stop) -> Self:
        assert search.target is not None
        upper = search.upper or UpperEnd(threshold.metric, threshold.upper)
        least = math.inf if search.lower.value > search.target else 0.0
        return cls(
            search.matrix,
            search.target,
            search.lower,
            upper,
            stop,
            Bracket(least, math.inf, True, True),
        )

    def end(self, start: FamilyMetric | None) -> FamilyMetric | None:
        """The last point of the path, scaled to the start's determinant."""
        metric = self.upper.metric
        if start is None or self.distance.upper == math.inf:
            return None
        if self.distance.upper == 0:
            return start
        assert isinstance(metric, FamilyMetric)
        return metric.scaled(math.exp((start.logdet() - metric.logdet()) / start.family.size))

    @property
    def width(self) -> float:
        return self.distance.upper - self.distance.lower

    def certificate(self) -> Certificate:
        ends = self.lower, self.upper
        return distance_certificate(self.matrix, *ends, self.target, self.start, self.distance)

    def checked(self, start: FamilyMetric, lower: LowerEnd, upper: UpperEnd) -> Self:
        """The journey with either or both of these ends, if the checker finds that narrower."""
        best = self
        for ends in ((lower, upper), (lower, self.upper), (self.lower, upper)):
            distance = prove_distance(self.matrix, *ends, self.target, start)
            if distance.upper - distance.lower < best.width:
                best = replace(self, lower=ends[0], upper=ends[1], distance=distance, start=start)
        return best

    def is_within(self, tol: float) -> bool:
        return self.distance.upper <= self.distance.lower * (1 + tol) + _ABSOLUTE_TOLERANCE


class StartSpectrum:
    """The eigenvalues of G₀⁻¹H, computed once if the problem is small enough for distances."""

    def __init__(self, matrix: SPDMatrix, start: FamilyMetric | None) -> None:
        self._matrix, self._start = matrix, start
        self._logarithms: Array | None = None
        largest = LARGEST_DENSIFIED if matrix.is_sparse else _LARGEST_DENSE
        self.is_small = not matrix.is_operator and matrix.size <= largest

    def logarithms(self, budget: Budget) -> Array | None:
        if self._logarithms is None and self.is_small and self._matrix.null is None:
            # Bidiagonalising reads the remaining matrix twice for each column.
            work = cost(entries=self._matrix.size**3)
            budget.require(work)
            budget.report("spectrum of the start")
            self._logarithms = interruptible(self._compute, work)
        return self._logarithms

    def _compute(self) -> Array:
        root = cholesky(self._matrix.toarray())
        root = root if self._start is None else self._start.whiten(root)
        # Largest rows first: then small singular values keep their accuracy in a graded matrix.
        root = root[np.argsort(-np.linalg.norm(root, axis=1))]
        return 2 * np.log(np.maximum(np.linalg.svdvals(root), np.finfo(float).tiny))


def measure_distance(
    journey: Journey, start: FamilyMetric, start_width: float, limits: Limits
) -> Journey:
    """Narrow the distance's bracket. `start_width` is log κ of the start."""
    if journey.distance.lower == math.inf or journey.stop in ("time_limit", "interrupted"):
        return journey
    start = _at_the_scale_of(journey.upper.metric, start)
    try:
        for journey in _improvements(journey, start, start_width, limits):  # noqa: B020
            if journey.is_within(limits.tol):
                return replace(journey, stop="done")
            if limits.budget.expired:
                return replace(journey, stop="time_limit")
    except OutOfTime:
        return replace(journey, stop="time_limit")
    except KeyboardInterrupt:
        return replace(journey, stop="interrupted")
    return (
        replace(journey, stop="stalled") if _has_solver(journey.matrix, start.family) else journey
    )


def _at_the_scale_of(member: Metric, start: FamilyMetric) -> FamilyMetric:
    """Distances ignore scale, but the checker has a range. A power of four changes no digit."""
    assert isinstance(member, FamilyMetric)
    mean_logarithm = (member.logdet() - start.logdet()) / start.family.size
    return start.scaled(4.0 ** round(mean_logarithm / math.log(4)))


def _has_solver(matrix: SPDMatrix, family: ExpFamily) -> bool:
    return family.is_exact or can_use_dense(matrix, family)


def _improvements(
    journey: Journey, start: FamilyMetric, start_width: float, limits: Limits
) -> Iterator[Journey]:
    matrix, family, target = journey.matrix, start.family, journey.target
    if start_width <= math.log(target) + _ABSOLUTE_TOLERANCE:
        yield (journey := journey.checked(start, journey.lower, _proved(matrix, start, start)))
    if not _has_solver(matrix, family):
        return
    member = journey.upper.metric
    assert isinstance(member, FamilyMetric)
    if journey.upper.proved and journey.upper.value < target:
        for journey in _approaches(journey, start, start_width, member, limits):  # noqa: B020
            yield journey
    # Any member that reaches the target bounds the distance, and at K = 1 this is all there is.
    yield journey.checked(start, journey.lower, _proved(matrix, member, start))


def _approaches(
    journey: Journey, start: FamilyMetric, start_width: float, member: FamilyMetric, limits: Limits
) -> Iterator[Journey]:
    """The journey after each step from a member that is inside the target."""
    matrix, target = journey.matrix, journey.target

    def room(metric: FamilyMetric) -> float:
        return _WIDENINGS * _proved(matrix, metric, start).widening

    if start.family.is_exact:
        inside, iterates = None, nearest_of_all(matrix, start, target)
    else:
        inside = _well_inside(journey, member, limits)
        first = _head_start(journey, inside, start, start_width)
        iterates = nearest(matrix, start, first, target, room, limits.seed, limits.budget)
    last = None
    for count, last in enumerate(iterates, 1):
        limits.budget.report("distance", count, last.lower, last.upper)
        width = last.upper - last.lower
        if (
            width <= _CHECK_FROM * (limits.tol * last.lower + _ABSOLUTE_TOLERANCE)
            or limits.budget.expired
        ):
            journey, last = _with_iterate(journey, start, last, inside), None
        yield journey
        if last is None and 0 < width < _ROUNDING_ONLY * journey.width < math.inf:
            return
    if last is not None:
        yield _with_iterate(journey, start, last, inside)


def _with_iterate(
    journey: Journey, start: FamilyMetric, iterate: DistanceIterate, inside: _Member | None
) -> Journey:
    matrix, target = journey.matrix, journey.target
    lower = prove_lower(matrix, start.family, iterate.witness(), _ABSOLUTE_TOLERANCE)
    upper = _proved(matrix, iterate.metric, start)
    if inside is not None and target < upper.value < math.inf:
        # Rounding took the proof over the target. On a geodesic log κ is convex, so step back.
        excess = math.log(upper.value / target) + upper.widening / 2
        share = min(1.0, excess / math.log(upper.value / inside.kappa))
        upper = _proved(matrix, iterate.metric.towards(inside.metric, share), start)
    return journey.checked(start, lower, upper)


def _proved(matrix: SPDMatrix, metric: FamilyMetric, start: FamilyMetric) -> UpperEnd:
    """The metric's κ, proved as tightly as rounding allows, in a frame aligned with the start."""
    metric = aligned(metric, start)
    bottom, top = scipy.linalg.eigvalsh(metric.family.congruence(metric.frame, matrix.toarray()))[
        [0, -1]
    ]
    if not bottom > UNIT_ROUNDOFF * top:
        return UpperEnd(metric, math.inf)
    return prove_upper(matrix, metric, bottom, top, 0.0, _ABSOLUTE_TOLERANCE)


def _well_inside(journey: Journey, member: FamilyMetric, limits: Limits) -> _Member:
    """A member about halfway from the target to the threshold, or with κ half the target."""
    target, kappa = journey.target, journey.upper.value

    def has_room(lower: float, upper: float) -> bool:
        return upper <= max(target / 2, math.sqrt(target * lower))

    if has_room(journey.lower.value, kappa):
        return _Member(member, kappa)
    for iterate in interior_point(
        journey.matrix, member.family, _ABSOLUTE_TOLERANCE, limits.seed, limits.budget
    ):
        if iterate.upper < kappa:
            assert isinstance(iterate.metric, FamilyMetric)
            member, kappa = iterate.metric, iterate.upper
        if has_room(iterate.lower, kappa) or limits.budget.expired:
            break
    return _Member(member, kappa)


def _head_start(
    journey: Journey, inside: _Member, start: FamilyMetric, start_width: float
) -> FamilyMetric:
    """As far towards the start as the convexity of log κ guarantees to be under the target."""
    clearance = _HEAD_START_CLEARANCE + _WIDENINGS * journey.upper.widening
    inside_width = math.log(inside.kappa)
    spare = min(math.log(journey.target), start_width) - clearance - inside_width
    if spare <= 0:
        return inside.metric
    return inside.metric.towards(start, spare / (start_width - inside_width))
