"""One right-hand side on its way to x: rounds of CG, each on the true residual that the last left.

CG's own recurrence can go on to any accuracy, but drifts from the true residual by rounding. So a
round ends in a residual of twice the precision. If that differs enough to matter, the next round
solves for the correction, which also measures the error of the last.

The error of CG's iterate is H⁻¹r = (MH)⁻¹z. In the norm of M⁻¹ that is at most √(φ·rᵀz)/λ, for the
least eigenvalue λ of MH and CG's factor φ. We take max|z|·√φ/λ for its largest entry.
If each row of H is diagonally dominant, by mᵢ, then max|rᵢ|/mᵢ bounds it with no λ (Varah, 1975).
"""

import math

import numpy as np
from scipy.linalg import norm

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Apply, Array
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.linalg.residual import Residuals
from kappastar.solving.projection import Projection
from kappastar.solving.system import Column

# That bound assumes that all of the residual lies on the lowest mode. It is usually far too high,
# and counts for this many times less.
_PESSIMISM = 20.0
# But CG leaves the residual on a mode whose eigenvalue is this many times below any that it has
# seen. All of z may then lie there, whatever φ is, so from then on we take max|z|/λ.
_UNSEEN = 100.0
# CG aims this far inside the tolerance for the residual, so that a little drift does no harm.
_MARGIN = 0.97
# The same for the error.
_ERROR_MARGIN = 0.8
# Refinement has stalled if a correction is more than this share of the one before.
_STALLED = 0.5
# A run that does not start from zero tells of λ only once its residual has fallen by this factor.
_TELLING = 1e-3
# In place of a zero divisor. A subnormal number may itself be read as zero.
_TINY = float(np.finfo(float).tiny)


class Refinement:
    def __init__(
        self,
        matrix: SPDMatrix,
        residuals: Residuals,
        column: Column,
        start: Projection,
        rtol: float,
    ) -> None:
        self._matrix, self._residuals, self._column, self._rtol = matrix, residuals, column, rtol
        self._x, self._r = np.zeros(matrix.size), self._matrix.on_range(column.b)
        self._start: Projection | None = start
        self.run: ConjugateGradients | None = None
        self._preconditioner: Preconditioner | None = None
        self.applied: Apply
        """That preconditioner, with any null space projected off."""
        self._least = self._seen = math.inf
        """λ, as far as is known, and as far as the runs on this column have seen it."""
        self._has_hidden_mode = False
        self._corrections: list[float] = []
        self._rounds, self._next_look = 0, 0
        self.is_done = not column.length
        self.error = self.residual = float(not self.is_done)
        self.is_claimed = False
        """Whether CG's recurrence says that x is good enough."""
        self.has_failed = False
        """Whether this preconditioner has broken down, or its corrections have stalled."""

    @property
    def x(self) -> Array:
        return self._x if self.run is None else self._x + self.run.x

    @property
    def share_left(self) -> float:
        """Of the digits that the residual must gain."""
        r = self._r if self.run is None else self.run.r
        gained = math.log(max(_length(r) / self._column.length, self._rtol)) / math.log(self._rtol)
        return 1 - max(0.0, gained)

    def advance(
        self, preconditioner: Preconditioner, least: float, margins: Array | None, steps: int
    ) -> tuple[int, float]:
        """Take up to so many steps. `least` is λ, as far as is known; `margins` replace it.

        Returns their number, and how far they brought `share_left` down.
        """
        self._take(preconditioner)
        if self.run is None:
            self._begin()
            self.run, self._next_look = ConjugateGradients(self._times, self._r, self.applied), 0
        if least < self._least:
            self._least, self._next_look = least, 0
        run, first, left = self.run, self.run.steps, self.share_left
        while not (claimed := self._is_good(run, margins)) and run.steps < first + steps:
            if not run.step():
                self.has_failed = True
                break
        self.is_claimed = claimed
        return run.steps - first, left - self.share_left

    def least_with(self, preconditioner: Preconditioner) -> float:
        """λ, as far as CG has seen it."""
        return self._least if preconditioner is self._preconditioner else math.inf

    def verify(self) -> None:
        """End a round whose iterate is claimed to be good."""
        assert self.run is not None
        run, estimate = self.run, self.error
        self.settle()
        size = _largest(self._x)
        # The first round did not begin on a true residual, so all of x counts as its correction.
        correction = _largest(run.x) / size if self._rounds > 1 else 1.0
        drift = _largest(self.applied(self._r - run.r)) / self._least / size
        self._conclude(estimate + min(drift, correction), correction)

    def correct(self, correction: Array) -> None:
        """A round with an exact factor, whose M·r is the `correction`."""
        size = _largest(correction) / (_largest(self._x) or _TINY)
        if self._rounds:
            self._conclude(size, size)
        if not (self.is_done or self.has_failed):
            self._x, self.error = self._x + correction, min(size, 1.0)
            self._measure()

    def take_factor(self, factor: Preconditioner) -> Array:
        """The residual, for an exact factor to solve with."""
        self._take(factor)
        return self._r

    def abandon(self) -> None:
        """Stop short. An error that was never checked is not known to be small."""
        is_unchecked = not self.is_done and (self.run is not None or not self._corrections)
        self.settle()
        if not self.is_done and self._begin():
            self._measure()
        if is_unchecked:
            self.error = 1.0

    def settle(self) -> None:
        """Take in what CG has found, and measure the true residual."""
        if self.run is not None and np.isfinite(self.run.x).all():
            self._x = self.x
            self._measure()
        self.run, self.is_claimed = None, False

    def _begin(self) -> bool:
        """Whether it has moved to a start. Only CG gains from one, so it is found no sooner."""
        start, self._start = self._start, None
        found = None if start is None or self._rounds else start.best(self._column)
        if found is not None:
            self._x, self._r = map(self._matrix.on_range, (found[0], self._column.b - found[1]))
        return found is not None

    def _take(self, preconditioner: Preconditioner) -> None:
        if preconditioner is not self._preconditioner:
            self.settle()
            self._preconditioner, self._corrections = preconditioner, []
            self._has_hidden_mode = False
            self._least = self._seen = math.inf
            self.applied = preconditioner.beside(self._matrix.null).on_range
            self.has_failed = False

    def _conclude(self, error: float, correction: float) -> None:
        self.error = max(error, UNIT_ROUNDOFF)
        if self.error <= self._rtol and self._is_residual_small():
            self.is_done = True
        elif self._corrections and not correction < _STALLED * self._corrections[-1]:
            self.has_failed = True
        self._corrections.append(correction)

    def _is_residual_small(self) -> bool:
        length = self.residual * self._column.length
        return self.residual <= self._rtol or length <= self._residuals.floor(self._x)

    def _measure(self) -> None:
        column, residuals = self._column, self._residuals
        self._rounds += 1
        r = None
        if residuals.is_dear and self._rounds == 1 and column.observations is None:
            r = residuals.rough(column.b, self._x)
        if r is None or _length(self._matrix.on_range(r)) > self._rtol * column.length:
            r = residuals(column.b, column.observations, self._x)
        self._r = self._matrix.on_range(r)
        self.residual = _length(self._r) / column.length

    def _is_good(self, run: ConjugateGradients, margins: Array | None) -> bool:
        """Both the residual and the error, which is looked at only when it may be small enough."""
        is_small = _length(run.r) <= _MARGIN * self._rtol * self._column.length
        if not (is_small and run.steps >= self._next_look):
            return False
        if self._least == math.inf and run.reduction > _TELLING and self._x.any():
            return False
        if run.steps:
            self._seen = min(self._seen, run.lanczos().extremes()[0])
            self._least = min(self._least, self._seen)
            self._has_hidden_mode |= self._seen > _UNSEEN * self._least
        if not run.r.any():
            self.error = 0.0
            return True
        if not 0 < self._least < math.inf:
            return False
        size = _largest(self.x) or _TINY
        # The steps still to come, at the rate so far, add up to so many of the last one.
        steps_to_fall = run.steps / max(-math.log(run.reduction or _TINY), 1)
        if margins is not None:
            error = _largest(run.r / margins) / size
        else:
            error = _largest(run.z) / self._least / size
            if run.steps and not self._has_hidden_mode:
                error *= math.sqrt(run.phi)
                error = min(error, max(error / _PESSIMISM, steps_to_fall * run.last_move / size))
        self.error = error
        wait = steps_to_fall * math.log(max(error / self._rtol, 1)) / 2
        self._next_look = run.steps + 1 + int(min(wait, run.steps))
        return error <= _ERROR_MARGIN * self._rtol

    def _times(self, p: Array) -> Array:
        return self._matrix.on_range(self._matrix @ p)


def _length(vector: Array) -> float:
    squares = float(vector @ vector)  # which is several times as quick, but has half the range
    return math.sqrt(squares) if 1e-280 < squares < math.inf else norm(vector, check_finite=False)


def _largest(vector: Array) -> float:
    return float(max(vector.max(), -vector.min()))
