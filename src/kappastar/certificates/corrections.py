"""The untrusted search for the correction e ≈ x* − x that makes the bound on a solution sharp.

CG finds it from the checker's own residual. If the bound is then above rtol, x takes in e, and
all is done again.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg import norm

from kappastar.checker.inverse import InverseBound
from kappastar.checker.solution import Candidate, assembled, real_columns
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget

# CG stops once the tail of the bound is this multiple of the correction itself: for an x that is
# only being checked, and for our own. It must also take at most this share of what rtol leaves.
_SHARPEST, _SHARP, _OF_THE_REST = 0.1, 2.0, 0.5
# Or once it is this share of rtol, and at most this share of x.
_FAR_INSIDE, _NEGLIGIBLE = 1e-2, 1e-13
# x takes in a correction at most so many times, and only while each divides the bound by so much.
_MOST_ROUNDS, _LEAST_GAIN = 8, 2


@dataclass(frozen=True)
class Checked:
    """An x, and the checker's bounds on its error."""

    x: Any
    correction: Any
    bounds: Array
    error: float
    residuals: list[float]
    """The length of b − Hx for each real column."""


@dataclass(frozen=True)
class Corrections:
    """For one b. `solve` is a preconditioner, and `steps` limits each run of CG."""

    matrix: SPDMatrix
    inverse: InverseBound
    b: Any
    rtol: float
    solve: Apply
    steps: int
    budget: Budget

    @cached_property
    def least_squares(self) -> bool:
        return bool(self.matrix.gram) and len(self.b) == self.matrix.source.shape[0]

    def checked(self, x: Any, *, improve: bool = True) -> Checked:
        # The real and imaginary parts of one entry add their errors.
        goal = self.rtol / math.sqrt(1 + np.iscomplexobj(x))
        pairs = zip(real_columns(self.b), real_columns(x), strict=True)
        found = [self._column(*pair, goal, improve) for pair in pairs]
        x, e = _joined([c.x for c in found], x), _joined([c.correction for c in found], x)
        bounds, error = assembled(x, [c.bounds for c in found])
        return Checked(x, e, bounds, error, [c.residuals[0] for c in found])

    def relative_residual(self, checked: Checked) -> float:
        """That of the worst column."""
        zero = np.zeros(self.matrix.size)
        wholes = (_length(self._candidate(b, zero)) for b in real_columns(self.b))
        pairs = zip(checked.residuals, wholes, strict=True)
        return max(left / whole if whole else 0.0 for left, whole in pairs)

    def _candidate(self, b: Array, x: Array) -> Candidate:
        return Candidate(self.inverse.system, b, x, least_squares=self.least_squares)

    def _column(self, b: Array, x: Array, goal: float, improve: bool) -> Checked:
        tried: list[Checked] = []
        for _ in range(_MOST_ROUNDS):
            candidate = self._candidate(b, x)
            r, size = candidate.residual.high, candidate.unit * abs(x).max()
            e = self._correction(r, size, goal, _SHARP if improve else _SHARPEST) / candidate.unit
            bounds = candidate.bounds(self.inverse, e, spare=True)
            error = assembled(x, [bounds])[1]
            tried.append(Checked(x, e, bounds, error, [_length(candidate)]))
            has_stalled = len(tried) > 1 and not _LEAST_GAIN * error < tried[-2].error
            if error <= goal or has_stalled or not (improve and x.any()):
                break
            x = x + e
        return min(tried, key=lambda each: each.error)

    def _correction(self, r: Array, size: float, goal: float, sharp: float) -> Array:
        """About H⁻¹r, for an x whose largest entry has this size."""
        off = self.matrix.on_range
        run = ConjugateGradients(
            lambda p: off(self.matrix @ p), r, lambda r: off(self.solve(off(r)))
        )
        enough = size * min(_FAR_INSIDE * goal, _NEGLIGIBLE)
        while run.steps < self.steps:
            tail = self.inverse.plain(abs(off(run.r))).max()
            largest = max(run.x.max(), -run.x.min())
            allowed = min(sharp * largest, _OF_THE_REST * abs(goal * size - largest))
            if tail <= max(allowed, enough) or not run.step():
                break
            self.budget.report("proof of the error", run.steps)
            self.budget.check()
        return run.x if np.isfinite(run.x).all() else np.zeros(len(r))


def _joined(columns: list[Array], like: Any) -> Any:
    """The inverse of `real_columns`. It only copies, so it keeps every bit."""
    X = np.empty(like.shape, like.dtype)
    table = X.reshape(len(X), -1)
    places = [*table.real.T, *table.imag.T] if X.dtype.kind == "c" else table.T
    for place, column in zip(places, columns, strict=True):
        place[:] = column
    return X


def _length(candidate: Candidate) -> float:
    return float(norm(candidate.residual.high, check_finite=False)) / candidate.unit
