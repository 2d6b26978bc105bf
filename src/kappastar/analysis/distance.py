"""From a verdict to a proved bracket on the distance."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy.linalg

from kappastar.analysis.results import Best
from kappastar.analysis.routes import LARGEST_DENSIFIED, can_use_dense
from kappastar.analysis.search import Limits, Search, Stop
from kappastar.certificates.certificate import Certificate
from kappastar.certificates.ends import LowerEnd, UpperEnd, distance_certificate
from kappastar.certificates.prover import prove_distance, prove_lower, prove_upper
from kappastar.families import FamilyMetric
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, cholesky
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.bracket import Bracket
from kappastar.runtime.budget import Budget, cost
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


def is_small(matrix: SPDMatrix) -> bool:
    """Whether it is small enough for distances."""
    largest = LARGEST_DENSIFIED if matrix.is_sparse else _LARGEST_DENSE
    return not matrix.is_operator and matrix.size <= largest


def start_spectrum(matrix: SPDMatrix, start: FamilyMetric | None, budget: Budget) -> Array:
    """The logarithms of the eigenvalues of G₀⁻¹H."""

    def compute() -> Array:
        root = cholesky(matrix.toarray())
        root = root if start is None else start.whiten(root)
        # Largest rows first: then small singular values keep their accuracy in a graded matrix.
        root = root[np.argsort(-np.linalg.norm(root, axis=1))]
        return 2 * np.log(np.maximum(np.linalg.svdvals(root), np.finfo(float).tiny))

    # Bidiagonalising reads the remaining matrix twice for each column.
    work = cost(entries=matrix.size**3)
    budget.require(work)
    budget.report("spectrum of the start")
    return interruptible(compute, work)


class Journey:
    """All that has been proved about one target, beginning with the search for its verdict."""

    _start: FamilyMetric
    """At the scale of H. It is set by `narrow`."""

    def __init__(self, search: Search, threshold: Best, target: float, limits: Limits) -> None:
        self._matrix, self._target, self._limits = search.matrix, target, limits
        self._lower = search.lower
        self._upper = search.upper or UpperEnd(threshold.metric, threshold.upper)
        least = math.inf if self._lower.value > target else 0.0
        self.distance = Bracket(least, math.inf, True, True)

    def end(self, start: FamilyMetric | None) -> FamilyMetric | None:
        """The last point of the path, scaled to the start's determinant."""
        if start is None or self.distance.upper == math.inf:
            return None
        if self.distance.upper == 0:
            return start
        metric = self._metric
        return metric.scaled(math.exp((start.logdet() - metric.logdet()) / start.family.size))

    def certificate(self) -> Certificate:
        ends, start = (self._lower, self._upper), self._start if self._width < math.inf else None
        return distance_certificate(self._matrix, *ends, self._target, start, self.distance)

    def narrow(self, start: FamilyMetric, start_width: float) -> Stop | None:
        """Narrow the bracket, and say why that ended; None if no solver is there to try.

        `start_width` is log κ of the start. After `OutOfTime` or Ctrl-C, the best proof stands.
        """
        # Distances ignore scale, but the checker has a range. A power of four changes no digit.
        mean_logarithm = (self._metric.logdet() - start.logdet()) / start.family.size
        self._start = start.scaled(4.0 ** round(mean_logarithm / math.log(4)))
        has_solver = start.family.is_exact or can_use_dense(self._matrix, start.family)
        for _ in self._improvements(start_width, has_solver):
            allowed = self.distance.lower * (1 + self._limits.tol) + _ABSOLUTE_TOLERANCE
            if self.distance.upper <= allowed:
                return "done"
            self._limits.budget.check()
        return "stalled" if has_solver else None

    @property
    def _metric(self) -> FamilyMetric:
        assert isinstance(self._upper.metric, FamilyMetric)
        return self._upper.metric

    @property
    def _width(self) -> float:
        return self.distance.upper - self.distance.lower

    def _improvements(self, start_width: float, has_solver: bool) -> Iterator[None]:
        if start_width <= math.log(self._target) + _ABSOLUTE_TOLERANCE:
            self._consider(self._lower, self._proved(self._start))
            yield
        if has_solver:
            member = self._metric
            if self._upper.proved and self._upper.value < self._target:
                yield from self._approaches(start_width)
            # Any member that reaches the target bounds the distance. At K = 1 that is all there is.
            self._consider(self._lower, self._proved(member))
            yield

    def _approaches(self, start_width: float) -> Iterator[None]:
        """Steps towards the start, from a member that is inside the target."""
        matrix, start, target, limits = self._matrix, self._start, self._target, self._limits

        def room(metric: FamilyMetric) -> float:
            return _WIDENINGS * self._proved(metric).widening

        if start.family.is_exact:
            inside, iterates = None, nearest_of_all(matrix, start, target)
        else:
            inside = self._well_inside()
            first = self._head_start(inside, start_width)
            iterates = nearest(matrix, start, first, target, room, limits.seed, limits.budget)
        unchecked = None
        for count, unchecked in enumerate(iterates, 1):
            limits.budget.report("distance", count, unchecked.lower, unchecked.upper)
            width = unchecked.upper - unchecked.lower
            wanted = limits.tol * unchecked.lower + _ABSOLUTE_TOLERANCE
            if width <= _CHECK_FROM * wanted or limits.budget.expired:
                self._check(unchecked, inside)
                unchecked = None
            yield
            if unchecked is None and 0 < width < _ROUNDING_ONLY * self._width < math.inf:
                return
        if unchecked is not None:
            self._check(unchecked, inside)
            yield

    def _check(self, iterate: DistanceIterate, inside: _Member | None) -> None:
        family, target = self._start.family, self._target
        lower = prove_lower(self._matrix, family, iterate.witness(), _ABSOLUTE_TOLERANCE)
        upper = self._proved(iterate.metric)
        if inside is not None and target < upper.value < math.inf:
            # Rounding took the proof over the target. On a geodesic log κ is convex, so step back.
            excess = math.log(upper.value / target) + upper.widening / 2
            share = min(1.0, excess / math.log(upper.value / inside.kappa))
            upper = self._proved(iterate.metric.towards(inside.metric, share))
        self._consider(lower, upper)

    def _consider(self, lower: LowerEnd, upper: UpperEnd) -> None:
        """Take either or both of these ends, if the checker finds that narrower."""
        for ends in ((lower, upper), (lower, self._upper), (self._lower, upper)):
            distance = prove_distance(self._matrix, *ends, self._target, self._start)
            if distance.upper - distance.lower < self._width:
                (self._lower, self._upper), self.distance = ends, distance

    def _proved(self, metric: FamilyMetric) -> UpperEnd:
        """Its κ, proved as tightly as rounding allows, in a frame aligned with the start."""
        metric = aligned(metric, self._start)
        framed = metric.family.congruence(metric.frame, self._matrix.toarray())
        bottom, top = scipy.linalg.eigvalsh(framed)[[0, -1]]
        if not bottom > UNIT_ROUNDOFF * top:
            return UpperEnd(metric, math.inf)
        return prove_upper(self._matrix, metric, bottom, top, 0.0, _ABSOLUTE_TOLERANCE)

    def _well_inside(self) -> _Member:
        """A member about halfway from the target to the threshold, or with κ half the target."""
        target, best = self._target, _Member(self._metric, self._upper.value)

        def has_room(lower: float) -> bool:
            return best.kappa <= max(target / 2, math.sqrt(target * lower))

        if has_room(self._lower.value):
            return best
        asked = _ABSOLUTE_TOLERANCE, self._limits.seed, self._limits.budget
        for iterate in interior_point(self._matrix, best.metric.family, *asked):
            if iterate.upper < best.kappa:
                assert isinstance(iterate.metric, FamilyMetric)
                best = _Member(iterate.metric, iterate.upper)
            if has_room(iterate.lower) or self._limits.budget.expired:
                break
        return best

    def _head_start(self, inside: _Member, start_width: float) -> FamilyMetric:
        """As far towards the start as the convexity of log κ guarantees to be under the target."""
        clearance = _HEAD_START_CLEARANCE + _WIDENINGS * self._upper.widening
        inside_width = math.log(inside.kappa)
        spare = min(math.log(self._target), start_width) - clearance - inside_width
        if spare <= 0:
            return inside.metric
        return inside.metric.towards(self._start, spare / (start_width - inside_width))
