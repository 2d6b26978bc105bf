"""An estimate of one metric's condition number, which is refined only as far as it is needed."""

from collections.abc import Callable

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.families.base import blockwise
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.budget import finished
from kappastar.linalg.krylov import End, Krylov
from kappastar.solvers.blocks.effort import Task
from kappastar.solvers.blocks.pieces import Multiplier
from kappastar.solvers.blocks.problem import Problem

# Between two looks at its Ritz values a run takes this many steps, or this share more.
_LEAST_STEPS, _GROWTH = 8, 0.2
# Enough for the bottom of a spectrum with κ = 1e7 from products alone.
_MAX_STEPS = 30_000
# An error beyond this is put into the estimates, so that `accuracy` stays a small slack.
_COARSEST = 0.1
# The relative error that rounding leaves in an extreme eigenvalue, in roundings of the largest.
_NOISE_ROUNDINGS = 8


class Estimate:
    """The extreme eigenvalues of G⁻¹H, where G is `relative` in the frame of the problem.

    With a factor, the bottom is the top of the inverse. Without, one run serves both ends.
    """

    def __init__(
        self, problem: Problem, relative: FamilyMetric, risk: float, rng: np.random.Generator
    ) -> None:
        self.relative, self._risk = relative, risk
        family = problem.family
        self.metric = FamilyMetric(
            family, blockwise(np.matmul, relative.frame, problem.start.frame)
        )
        self.is_singular = False
        self._precision = UNIT_ROUNDOFF if problem.can_solve else problem.matrix.precision
        start = rng.standard_normal(family.size)
        T = Multiplier(family, relative.frame)
        self._direct = _Run(problem, lambda x: T.times(problem.times(T.transpose_times(x))), start)
        self._inverse = None
        if problem.can_solve:
            W = Multiplier(family, relative.root)
            self._inverse = _Run(
                problem, lambda x: W.transpose_times(problem.solve(W.times(x))), start
            )
        for run in filter(None, (self._direct, self._inverse)):
            finished(self._advance(run))

    @property
    def ratio(self) -> float:
        """The ratio of the Ritz values, which is never above κ."""
        return self.top.value / self.bottom.value

    @property
    def noise(self) -> float:
        """The accuracy that rounding allows."""
        return min(_COARSEST, _NOISE_ROUNDINGS * self._precision * (self.ratio + 100))

    @property
    def error(self) -> float:
        """How far κ may be above `ratio`."""
        top, bottom = self._errors()
        return (1 + top) * (1 + bottom) - 1

    @property
    def upper(self) -> float:
        return self.ratio * (1 + self.error)

    def ends(self) -> tuple[float, float, float]:
        """A bottom, a top, and one accuracy that widens them to just the range estimated."""
        top, bottom = self._errors()
        accuracy = min(_COARSEST, max(top, bottom) / 2)
        return (
            self.bottom.value / (1 + bottom) * (1 + accuracy),
            self.top.value * (1 + top) / (1 + accuracy),
            accuracy,
        )

    def improve(self) -> Task[bool]:
        """Work a little where it gains most. Returns False if nothing more can be gained."""
        if self._inverse is None:
            errors = {self._direct: max(self.top.error, self.bottom.error)}
        else:
            errors = {self._direct: self.top.error, self._inverse: self.bottom.error}
        useful = [run for run in errors if errors[run] > self.noise and not run.is_spent]
        if useful and not self.is_singular:
            yield from self._advance(max(useful, key=lambda run: errors[run] / run.effort))
            return True
        return False

    def _errors(self) -> tuple[float, float]:
        return max(self.top.error, self.noise), max(self.bottom.error, self.noise)

    def _advance(self, run: "_Run") -> Task[None]:
        yield from run.advance()
        end = run.lanczos.end(1, self._risk)
        if run is self._inverse:
            self.bottom = End(1 / end.value, end.error)
            return
        self.top = end
        if self._inverse is None:
            bottom = run.lanczos.end(-1, self._risk)
            zero = _NOISE_ROUNDINGS * self._precision * abs(self.top.value)
            self.is_singular = bottom.value <= zero
            self.bottom = End(zero, 0.0) if self.is_singular else bottom


class _Run:
    """A Lanczos run, and what it has cost."""

    def __init__(self, problem: Problem, apply: Callable[[Array], Array], start: Array) -> None:
        self.lanczos, self._counter = Krylov(apply, start), problem.effort
        self.effort = 0.0

    @property
    def is_spent(self) -> bool:
        return self.lanczos.exhausted or self.lanczos.steps >= _MAX_STEPS

    def advance(self) -> Task[None]:
        before = self._counter.seconds
        for _ in range(max(_LEAST_STEPS, int(_GROWTH * self.lanczos.steps))):
            self.lanczos.advance()
            yield
        self.effort += self._counter.seconds - before
