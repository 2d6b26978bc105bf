"""Which metric and which bound to keep, and how finely to measure a metric."""

import math
from collections.abc import Callable, Generator
from functools import partial
from typing import TypeVar

import numpy as np

from kappastar.certificates.witnesses import Witness
from kappastar.families import FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.extremes import RISK, Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.remedies import seen_not_definite
from kappastar.runtime.budget import Task
from kappastar.search.blocks.ascent import PairBound
from kappastar.search.blocks.scaled import Scaled
from kappastar.search.blocks.singular import range_pair
from kappastar.search.iterate import Iterate
from kappastar.search.pair import dominated_pair

# A metric whose Ritz values leave less than this share of the goal is measured until it meets it.
_WITHIN_REACH = 0.7
# Any other is measured to these shares of its width: the finer if it is a close rival of the best.
_ROUGH_SHARE, _FINE_SHARE = 2.0, 0.25
# The roughest measurement with a factor, and without, where the bottom is far dearer.
_ROUGHEST, _ROUGHEST_UNFACTORED = 0.2, 1.0
# The baseline is measured this well, and is granted this long for it however late it is.
_BASELINE_ERROR, _BASELINE_SECONDS = 5e-3, 1.0
# Once a proof has shown that an estimate missed an eigenvalue, later ones take this risk.
_RISK_ONCE_REFUTED = 1e-7
# Within a round, an iterate is yielded after this much effort, for the sake of the time limit.
_REPORT_SECONDS = 0.2

_Result = TypeVar("_Result")


class Candidate(Extremes):
    """A metric, given in the baseline's frame, and what is known of its spectrum."""

    def __init__(
        self,
        matrix: Scaled,
        relative: FamilyMetric,
        risk: float,
        rng: np.random.Generator,
        keep_vectors: bool = False,
    ) -> None:
        self.relative, self.metric = relative, matrix.baseline.moved(relative.frame)
        super().__init__(Framed(matrix, relative), rng, risk=risk, keep_vectors=keep_vectors)


class Incumbents:
    """The best metric and the best bound so far."""

    def __init__(
        self, matrix: Scaled, goal: float, rng: np.random.Generator, *, keep_vectors: bool
    ) -> None:
        self._matrix, self._rng = matrix, rng
        self.goal = goal
        self.refuted, self._risk = False, RISK
        self.lower = 1.0
        self._witness: Callable[[], Witness | None] = lambda: None
        self._pending: PairBound | None = None
        self.best = self._baseline = Candidate(
            matrix, matrix.family.unit(), RISK, rng, keep_vectors
        )
        self._last_report = 0.0

    @property
    def width(self) -> float:
        return self.best.upper / self.lower - 1

    @property
    def likely_width(self) -> float:
        """By the Ritz values, which are usually much better than their error bounds."""
        return self.best.ratio / self.lower - 1

    def offer_bound(self, bound: PairBound) -> float:
        """Keep the bound if it is the best, and return the relative gain.

        Beside a null space its value is no bound yet, and it waits for `settle_bound`.
        """
        if self._matrix.null_vectors is not None:
            last, self._pending = self._pending, bound
            return bound.value / (last.value if last else self.lower) - 1
        gain = bound.value / self.lower - 1
        if gain > 0:
            family, frame = self._matrix.family, self._matrix.baseline.frame
            self.lower = bound.value
            self._witness = partial(dominated_pair, family, frame, bound.X, bound.Y)
        return gain

    def settle_bound(self) -> Task[None]:
        bound, self._pending = self._pending, None
        if bound is not None and bound.value > self.lower:
            value, pair = yield from range_pair(self._matrix, bound, self.goal)
            if value > self.lower:
                self.lower, self._witness = value, lambda: pair

    def offer_pair(self, X: Array, Y: Array) -> None:
        """X and Y must have equal blocks."""
        top, bottom = (np.vdot(V, self._matrix @ V) for V in (X, Y))
        if min(top, bottom) > 0:
            self.offer_bound(PairBound(float(top / bottom), X, Y, self._matrix.family.identity()))

    def offer_metric(self, relative: FamilyMetric, share: float = 1.0) -> Task[Candidate]:
        """It is dropped as soon as it is seen to leave more than this share of the width."""
        candidate, best = self._estimate(relative), self.best
        # The baseline gives way only to a metric that is better for certain.
        to_beat = best.ratio if best is self._baseline else best.upper
        give_up = min(best.ratio, self.lower * (1 + max(share * self.likely_width, self.goal)))
        yield from self._measure(candidate, give_up, to_beat)
        if candidate.upper < to_beat:
            self.best = candidate
        return candidate

    def offer_identity(self) -> Task[None]:
        """Jacobi can be far worse than no scaling, and a slow search may be cut off early."""
        start = self._matrix.baseline
        roots = np.concatenate([np.linalg.norm(W, axis=-1).ravel() for W in start.root])
        # κ(H) is at least the spread of its diagonal.
        may_win = 1 < roots.max() / roots.min() < self.best.ratio**0.5
        if may_win and self._matrix.null_vectors is None:
            yield from self.offer_metric(self._matrix.unscaling)

    def measure_baseline(self) -> None:
        """Finely and without a pause, so that no time limit leaves a weaker claim than Jacobi's."""
        with self._matrix.threads():
            self.best.settle(
                _BASELINE_ERROR, self._matrix.budget.share(1, at_least=_BASELINE_SECONDS)
            )

    def measure_best(self, *, last: bool = False) -> Task[None]:
        """For the `last` time, it is measured as finely as a close rival."""
        return self._measure(self.best, to_beat=0 if last else math.inf)

    def start_over(self) -> None:
        """Measure the best metric again, and every later one with more care."""
        self.refuted, self._risk = False, _RISK_ONCE_REFUTED
        was_baseline = self.best is self._baseline
        self.best = self._estimate(self.best.relative)
        if was_baseline:
            self._baseline = self.best

    def iterate(self) -> Iterate:
        if self.best.is_singular:
            raise seen_not_definite()
        self._last_report, best = self._matrix.budget.work, self.best
        lower = min(self.lower, best.upper)
        return Iterate(best.metric, *best.ends(), lower, self._witness, self._refute)

    def paced(self, task: Task[_Result]) -> Generator[Iterate, None, _Result]:
        """Run a task, and yield the bracket so far whenever it has been long."""
        while True:
            try:
                with self._matrix.threads():
                    while self._matrix.budget.work < self._last_report + _REPORT_SECONDS:
                        next(task)
            except StopIteration as stop:
                return stop.value
            yield self.iterate()

    def _refute(self) -> None:
        self.refuted = True

    def _estimate(self, relative: FamilyMetric) -> Candidate:
        return Candidate(self._matrix, relative, self._risk, self._rng)

    def _measure(
        self, estimate: Candidate, give_up: float = math.inf, to_beat: float = math.inf
    ) -> Task[None]:
        """Refine an estimate until it meets the goal or, if that is out of reach, roughly."""
        roughest = _ROUGHEST if self._matrix.inverse else _ROUGHEST_UNFACTORED
        while estimate.ratio < give_up and estimate.upper > self.lower * (1 + self.goal):
            width = estimate.ratio / self.lower - 1
            share = _ROUGH_SHARE if estimate.upper < to_beat else _FINE_SHARE
            if width > _WITHIN_REACH * self.goal and estimate.error <= min(share * width, roughest):
                return
            if not (yield from estimate.improve()):
                return
