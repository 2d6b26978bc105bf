"""Driving the solvers: progress, the time limit, Ctrl-C, and when to call the checker."""

import copy
import math
import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np

from kappastar.analysis.routes import Route, Stage
from kappastar.certificates.certificate import Certificate
from kappastar.certificates.earlier import proved_ends
from kappastar.certificates.ends import LowerEnd, UpperEnd
from kappastar.certificates.planning import proof_cost
from kappastar.certificates.prover import estimated_upper, prove_lower, prove_upper
from kappastar.errors import InputError
from kappastar.families import Family, Metric
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.scalars import positive, whole_number
from kappastar.results.tables import estimate
from kappastar.runtime.budget import Budget, OutOfTime, Progress
from kappastar.search.fitted import measurements
from kappastar.search.iterate import Iterate, Start

Stop = Literal["done", "stalled", "time_limit", "interrupted"]

# The checker is called once the estimates are within this share of the tolerance, and again each
# time that they have narrowed by the second factor.
_FIRST_CHECK, _NEXT_CHECK = 0.95, 0.5
# When the estimates are this much narrower than the proof, only rounding is left.
_ROUNDING_ONLY = 0.02
# After Ctrl-C the answer is due at once, so a proof is begun only if it should cost no more than
# the first, and is given up after the second: rough estimates can make it far dearer than foreseen.
_QUICK_PROOF, _HURRIED_SECONDS = 0.3, 0.7
# An overrun shorter than this needs no notice.
_NOTICEABLE_SECONDS = 1.0
# An estimate that the time limit found unmeasured gets this share of the limit more. Any overrun
# comes out of that, down to the second figure.
_MEASURING_SHARE, _LEAST_MEASURING_SECONDS = 0.4, 0.3


class TooLittleTime(InputError):
    """The time limit ended before the first metric was built."""


class Limits:
    """What the user asked of a computation, checked, and the budget that it runs on."""

    def __init__(
        self,
        tol: float,
        time_limit: float | None = None,
        seed: int = 0,
        progress: Callable[[Progress], None] | None = None,
        prove: bool = True,
    ) -> None:
        self.budget: Budget = Budget(time_limit, progress)
        self.tol: float = positive(tol, "tol")
        self.seed: int = whole_number(seed, "the seed", least=0)
        self.prove: bool = bool(prove)
        self._has_given_notice: bool = False
        self._is_hurried: bool = False

    def to(self, tol: float) -> "Limits":
        """The same limits, on the same budget, with another tolerance."""
        other = copy.copy(self)
        other.tol = tol
        return other

    def on(self, budget: Budget) -> "Limits":
        other = copy.copy(self)
        other.budget = budget
        return other

    def proving(self) -> "Limits":
        """Limits that prove. Where the user asked for no proof, it stops at the time limit."""
        other = copy.copy(self)
        other.prove, other._is_hurried = True, not self.prove
        return other

    def hurried(self) -> "Limits":
        """Limits that soon stop even a proof."""
        other = self.on(Budget(_HURRIED_SECONDS, self.budget.progress))
        other._is_hurried = True
        return other

    def for_proof(self, work: float) -> Budget:
        """The budget for a proof of this cost. It is finished, but an overrun is announced."""
        if not self.prove or self._is_hurried:
            return self.budget
        if work > max(self.budget.left, _NOTICEABLE_SECONDS) and not self._has_given_notice:
            self._has_given_notice = True
            notice = (
                f"The proof will overrun the time limit: it should take about {estimate(work, 2)} "
                "s on one core. Use --no-proof (prove=False) for an estimate on time."
            )
            if self.budget.progress is None:
                warnings.warn(notice, stacklevel=2)
            self.budget.report("proof", notice=notice)
        return self.budget.unlimited()

    def factored_for_proof(self, matrix: SPDMatrix, metric: Metric) -> tuple[SPDMatrix, Budget]:
        """H with the factor that was postponed, and the budget on which to measure the metric.

        Without a factor, the bottom of H is too little known for a proof to start from.
        """
        budget = self.for_proof(matrix.postponed_work + proof_cost(matrix, metric))
        return matrix.prepared(budget), budget

    def upper_end(self, matrix: SPDMatrix, found: Iterate, *, rescale: bool = True) -> UpperEnd:
        """A metric's κ from these estimates: proved, as far as the user wants and H allows."""
        budget, prove = self.budget, self.prove
        if budget.time_limit < math.inf:  # Foreseeing the cost takes time itself.
            budget = self.for_proof(proof_cost(matrix, found.metric, factorise=prove))
        ends = found.metric, found.bottom, found.top, found.accuracy
        try:
            return prove_upper(matrix, *ends, self.tol, budget, factorise=prove, rescale=rescale)
        except OutOfTime:
            return estimated_upper(*ends, rescale=rescale)


class Search:
    """The best checked ends of the threshold's bracket, over all the solvers run so far.

    With a `target`, the search is also done as soon as the bracket lies to one side of it.
    """

    def __init__(
        self, matrix: SPDMatrix, family: Family, limits: Limits, target: float | None = None
    ) -> None:
        family.check_fits()
        self.matrices: Sequence[SPDMatrix] = [matrix]
        """As the latest stage or proof has prepared them."""
        self.family, self.limits, self.target = family, limits, target
        self.lower = LowerEnd()
        self.upper: UpperEnd | None = None
        self.iterations = 0
        self._unchecked: Iterate | None = None
        self._latest: Iterate | None = None
        self._checked_lower, self._checked_upper = 1.0, math.inf
        self._corrections: dict[tuple[float, float], tuple[float, float]] = {}

    @property
    def matrix(self) -> SPDMatrix:
        return self.matrices[0]

    def stages(self, start: Start | None) -> Iterable[Stage]:
        route = Route(self.limits.tol, self.limits.seed, self.limits.budget, self.latest)
        return route.stages(self.matrix, self.family, start)

    def inherit(self, certificate: Certificate | None) -> None:
        """Begin with what this proves of the matrix, so that the answer can be no worse."""
        if certificate is None or certificate.family != self.family:
            return
        self.limits.budget.report("checking the start")
        self.lower, self.upper = self._proved_ends(certificate)
        self._checked_lower = self.lower.value
        if self.upper is not None:
            self._checked_upper = self.upper.value
            # Only a better proof may replace it, so an estimate would be thrown away.
            self.limits = self.limits.proving()

    def _proved_ends(self, certificate: Certificate) -> tuple[LowerEnd, UpperEnd | None]:
        lower, uppers = proved_ends(self.matrices, certificate)
        if lower.witness is not None and lower.witness["kind"] == "joint cut":
            lower = LowerEnd()  # which only a list's certificate can hold
        return lower, uppers[0] if uppers else None

    def latest(self) -> Iterate:
        """The last iterate, with the proved eigenvalues in place of estimates that were refuted."""
        iterate = self._latest
        assert iterate is not None
        ends = self._corrections.get((iterate.bottom, iterate.top))
        return iterate if ends is None else replace(iterate, bottom=ends[0], top=ends[1])

    def last_lower(self) -> tuple[float, bool]:
        """The lower end and whether it is proved. Ctrl-C can leave a higher one unchecked."""
        if self._unchecked is not None and self._unchecked.lower > self.lower.value:
            return self._unchecked.lower, False
        return self.lower.value, self.family.has_lower_bound

    def last_upper(self) -> UpperEnd | None:
        """The upper end, or else the estimate for a better metric that Ctrl-C left unchecked."""
        if self._unchecked is not None and self._unchecked.upper < self._proved_upper:
            return self._estimate(self._unchecked)
        return self.upper

    @property
    def _proved_upper(self) -> float:
        return self.upper.value if self.upper and self.upper.proved else math.inf

    def run(self, stages: Iterable[Stage]) -> Stop:
        try:
            stop = self._run_all(stages)
            self._check()
        except KeyboardInterrupt:
            if self._unchecked and self._proof_cost(self._unchecked.metric) <= _QUICK_PROOF:
                limits, self.limits = self.limits, self.limits.hurried()
                self._check()
                self.limits = limits
            return "interrupted"
        return "done" if self._is_done() else stop

    def _run_all(self, stages: Iterable[Stage]) -> Stop:
        try:
            for stage in stages:
                if (stop := self._run(stage)) != "stalled":
                    return stop
        except OutOfTime:
            if self._latest is None and self.upper is None:
                raise TooLittleTime(
                    f"the time limit is too short to build one {self.family} metric. Allow more "
                    "time, or choose a smaller family"
                ) from None
            return "time_limit"
        return "stalled"

    def _run(self, stage: Stage) -> Stop:
        self.matrices = stage.matrices
        check_below = _FIRST_CHECK * self.limits.tol
        side_width = math.inf
        for proposed in stage.iterates:
            self._latest = proposed
            self.iterations += 1
            self._unchecked = iterate = self.latest()
            lower = max(iterate.lower, self.lower.value)
            upper = min(iterate.upper, self._proved_upper)
            self.limits.budget.report(stage.name, self.iterations, lower, upper)
            width = upper / lower - 1
            if width <= check_below or (width < side_width and self._is_aside(lower, upper)):
                proved_width = self._check()
                if self._is_done():
                    return "done"
                if self.latest().upper <= iterate.upper:
                    if width <= min(_ROUNDING_ONLY * proved_width, self.limits.tol):
                        return "stalled"
                    side_width = _NEXT_CHECK * width
                    check_below = min(check_below, side_width)
            if self.limits.budget.expired:
                return "time_limit"
        if stage.hands_over and self._unchecked and self._unchecked.width > self.limits.tol:
            self._check_lower(self._unchecked)
        else:
            self._check()
        return "done" if self._is_done() else "stalled"

    def _check(self) -> float:
        """Prove whichever end of the latest iterate is new, and return the bracket's width."""
        iterate = self._unchecked
        if iterate is not None:
            self.limits.budget.report("proof", self.iterations, iterate.lower, iterate.upper)
            if self.upper is None or not self.upper.proved or iterate.upper < self._checked_upper:
                self._check_upper(iterate)
            self._check_lower(iterate)
            self._unchecked = None
        return self.upper.value / self.lower.value - 1 if self.upper else math.inf

    def _proof_cost(self, metric: Metric) -> float:
        return proof_cost(self.matrix, metric)

    def _estimate(self, iterate: Iterate) -> UpperEnd:
        """At once, and with no proof."""
        return estimated_upper(iterate.metric, iterate.bottom, iterate.top, iterate.accuracy)

    def _lower_end(self, iterate: Iterate) -> LowerEnd:
        return prove_lower(self.matrix, self.family, iterate.witness(), self.limits.tol)

    def _check_lower(self, iterate: Iterate) -> None:
        if iterate.lower > self._checked_lower:
            lower = self._lower_end(iterate)
            self._checked_lower = iterate.lower
            self.lower = max(self.lower, lower, key=lambda end: end.value)

    def _check_upper(self, iterate: Iterate) -> None:
        ends = iterate.bottom, iterate.top
        upper = self._upper_end(iterate)
        self._checked_upper = upper.value if upper.refuted else iterate.upper
        if upper.refuted:
            bottom = iterate.bottom * upper.floor
            self._corrections[ends] = bottom, bottom * upper.value
            iterate.refute()
        # A proof gives way only to a better proof, and an estimate to whatever comes later.
        old = self.upper
        if old is None or not old.proved or (upper.proved and upper.value < old.value):
            self.upper = upper

    def _upper_end(self, iterate: Iterate) -> UpperEnd:
        matrix, limits, metric = self.matrix, self.limits, iterate.metric
        if limits.prove and matrix.postponed_work:
            matrix, budget = limits.factored_for_proof(matrix, metric)
            self.matrices = [matrix]
            iterate = self._measured(metric, budget)
        upper = limits.upper_end(matrix, iterate)
        if upper.proved or not iterate.guessed:
            return upper
        grace = _MEASURING_SHARE * limits.budget.time_limit
        grace = max(grace + min(limits.budget.left, 0), min(grace, _LEAST_MEASURING_SECONDS))
        found = self._measured(metric, limits.budget.share(1, at_least=grace))
        return replace(self._estimate(found), refuted=found.top / found.bottom > iterate.upper)

    def _measured(self, metric: Metric, budget: Budget) -> Iterate:
        rng = np.random.default_rng(self.limits.seed)
        for found in measurements(self.matrix, metric, self.limits.tol, rng, budget):  # noqa: B007
            if budget.expired:
                break
        return found

    def _is_done(self) -> bool:
        if self.upper is None:
            return False
        lower, upper = self.lower.value, self.upper.value
        return upper <= lower * (1 + self.limits.tol) or self._is_aside(lower, upper)

    def _is_aside(self, lower: float, upper: float) -> bool:
        return self.target is not None and not lower <= self.target < upper
