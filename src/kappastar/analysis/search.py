"""Driving the solvers: progress, the time limit, Ctrl-C, and when to call the checker."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Literal

from kappastar.analysis.routes import Stage
from kappastar.certificates.prover import LowerEnd, UpperEnd, prove_lower, prove_upper
from kappastar.errors import InputError
from kappastar.families import Family
from kappastar.linalg.budget import Progress
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate

Stop = Literal["done", "stalled", "time_limit", "interrupted"]

# The checker is called once the estimates are within this share of the tolerance, and again each
# time that they have narrowed by the second factor.
_FIRST_CHECK, _NEXT_CHECK = 0.95, 0.5
# When the estimates are this much narrower than the proof, only rounding is left.
_ROUNDING_ONLY = 0.02
# After Ctrl-C, a larger problem reports its estimates rather than wait for a proof.
_QUICK_PROOF_SIZE = 20_000


@dataclass(frozen=True)
class Limits:
    """What the user asked of a computation, and the clock that it runs on."""

    tol: float
    time_limit: float | None = None
    seed: int = 0
    progress: Callable[[Progress], None] | None = None
    began: float = field(default_factory=time.perf_counter)

    def __post_init__(self) -> None:
        if not (isinstance(self.tol, Real) and 0 < self.tol < math.inf):
            raise InputError(f"tol must be a positive number, such as 1e-2, not {self.tol!r}")
        limit = self.time_limit
        if limit is not None and not (isinstance(limit, Real) and limit >= 0):
            raise InputError(f"the time limit must be a number of seconds, not {limit!r}")
        if not (isinstance(self.seed, Integral) and self.seed >= 0):
            raise InputError(f"the seed must be a whole number of at least 0, not {self.seed!r}")

    @property
    def seconds(self) -> float:
        return time.perf_counter() - self.began

    @property
    def expired(self) -> bool:
        return self.time_limit is not None and self.seconds >= self.time_limit

    def report(self, stage: str, iteration: int, lower: float, upper: float) -> None:
        if self.progress is not None:
            self.progress(Progress(stage, iteration, lower, upper, self.seconds))


class Search:
    """The best checked ends of the threshold's bracket, over all the solvers run so far.

    With a `target`, the search is also done as soon as the bracket lies to one side of it.
    """

    def __init__(
        self, matrix: SPDMatrix, family: Family, limits: Limits, target: float | None = None
    ) -> None:
        self.matrix, self.family, self.limits, self.target = matrix, family, limits, target
        self.lower = LowerEnd()
        self.upper: UpperEnd | None = None
        self.iterations = 0
        self.unchecked: Iterate | None = None
        self._latest: Iterate | None = None
        self._checked_lower, self._checked_upper = 1.0, math.inf
        self._corrections: dict[tuple[float, float], tuple[float, float]] = {}

    def latest(self) -> Iterate:
        """The last iterate, with the proved eigenvalues in place of estimates that were refuted."""
        iterate = self._latest
        assert iterate is not None
        ends = self._corrections.get((iterate.bottom, iterate.top))
        return iterate if ends is None else replace(iterate, bottom=ends[0], top=ends[1])

    @property
    def _proved_upper(self) -> float:
        return self.upper.value if self.upper and self.upper.proved else math.inf

    def run(self, stages: Iterable[Stage]) -> Stop:
        stop: Stop = "stalled"
        try:
            for stage in stages:
                stop = self._run(stage)
                if stop != "stalled":
                    break
        except KeyboardInterrupt:
            stop = "interrupted"
            if self.matrix.size > _QUICK_PROOF_SIZE:
                return stop
        self._check()
        return "done" if stop != "interrupted" and self._is_done() else stop

    def _run(self, stage: Stage) -> Stop:
        check_below = _FIRST_CHECK * self.limits.tol
        side_width = math.inf
        for proposed in stage.iterates:
            self._latest = proposed
            self.iterations += 1
            self.unchecked = iterate = self.latest()
            lower = max(iterate.lower, self.lower.value)
            upper = min(iterate.upper, self._proved_upper)
            self.limits.report(stage.name, self.iterations, lower, upper)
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
            if self.limits.expired:
                return "time_limit"
        self._check()
        return "done" if self._is_done() else "stalled"

    def _check(self) -> float:
        """Prove whichever end of the latest iterate is new, and return the bracket's width."""
        iterate = self.unchecked
        if iterate is not None:
            self.limits.report("proof", self.iterations, iterate.lower, iterate.upper)
            if self.upper is None or not self.upper.proved or iterate.upper < self._checked_upper:
                self._check_upper(iterate)
            if iterate.lower > self._checked_lower:
                lower = prove_lower(self.matrix, self.family, iterate.witness(), self.limits.tol)
                self._checked_lower = iterate.lower
                self.lower = max(self.lower, lower, key=lambda end: end.value)
            self.unchecked = None
        return self.upper.value / self.lower.value - 1 if self.upper else math.inf

    def _check_upper(self, iterate: Iterate) -> None:
        ends = iterate.bottom, iterate.top
        upper = prove_upper(self.matrix, iterate.metric, *ends, iterate.accuracy, self.limits.tol)
        self._checked_upper = upper.value if upper.refuted else iterate.upper
        if upper.refuted:
            bottom = iterate.bottom * upper.floor
            self._corrections[ends] = bottom, bottom * upper.value
            iterate.refute()
        # A proof gives way only to a better proof, and an estimate to whatever comes later.
        old = self.upper
        if old is None or not old.proved or (upper.proved and upper.value < old.value):
            self.upper = upper

    def _is_done(self) -> bool:
        if self.upper is None:
            return False
        lower, upper = self.lower.value, self.upper.value
        return upper <= lower * (1 + self.limits.tol) or self._is_aside(lower, upper)

    def _is_aside(self, lower: float, upper: float) -> bool:
        return self.target is not None and not lower <= self.target < upper
