"""Estimates of a metric's condition number that know how far they can be trusted.

A Ritz value errs towards the inside of the spectrum, and can rest for long on the wrong
eigenvalue, so its rate of change says little. But the Lanczos coefficients also bound how much
weight the start vector can have beyond any point, and a random one has some on each eigenvector.
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg
from scipy.linalg.lapack import dptsv

from kappastar.families import FamilyMetric
from kappastar.families.base import blockwise
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.solvers.factored.problem import Problem

# A random unit vector has less than this weight, divided by d, on a given eigenvector once in
# forty draws. Only then, and only if that eigenvalue stands alone, can an estimate be too narrow.
_LEAST_WEIGHT = 1e-3
# Enough for the bottom of a spectrum with κ = 1e7 from products alone.
_MAX_STEPS = 30_000
# An error beyond this is put into the estimates, so that `accuracy` stays a small slack.
_COARSEST = 0.1
# The relative error that rounding leaves in an extreme eigenvalue, in roundings of the largest.
_NOISE_ROUNDINGS = 8


class Lanczos:
    """A Lanczos process on a symmetric operator that can be resumed. It keeps no basis."""

    def __init__(self, apply: Callable[[Array], Array], start: Array) -> None:
        self._apply = apply
        self._vector, self._previous = start / np.linalg.norm(start), np.zeros_like(start)
        self._diagonal: list[float] = []
        self._lengths = [0.0]
        self.exhausted = False

    def advance(self) -> None:
        """Take a quarter more steps, so that looking at the result costs little."""
        for _ in range(max(6, len(self._diagonal) // 4)):
            if self.exhausted:
                return
            self._previous *= -self._lengths[-1]
            image = self._previous
            image += self._apply(self._vector)
            self._diagonal.append(float(self._vector @ image))
            image -= self._diagonal[-1] * self._vector
            self._lengths.append(float(np.linalg.norm(image)))
            invariant = self._lengths[-1] <= UNIT_ROUNDOFF * abs(self._diagonal[-1])
            self.exhausted = invariant or len(self._diagonal) >= _MAX_STEPS
            if not invariant:
                image /= self._lengths[-1]
            self._vector, self._previous = image, self._vector

    def end(self, sign: int) -> tuple[float, float]:
        """The greatest Ritz value (or the least, for sign −1), and its relative error.

        The true eigenvalue is within a factor of 1 + error of it. The error is a power of √2.
        """
        diagonal, lengths = np.array(self._diagonal), np.array(self._lengths[1:])
        index = len(diagonal) - 1 if sign > 0 else 0
        (value,) = scipy.linalg.eigvalsh_tridiagonal(
            diagonal, lengths[:-1], select="i", select_range=(index, index), check_finite=False
        )
        too_small, enough = -100, 108
        while enough - too_small > 1:
            middle = (too_small + enough) // 2
            point = value * (1 + 2 ** (middle / 2)) ** sign
            weight = _weight_beyond(sign * (point - diagonal), lengths)
            if weight * len(self._vector) <= _LEAST_WEIGHT:
                enough = middle
            else:
                too_small = middle
        return float(value), 2 ** (enough / 2)


def _weight_beyond(distances: Array, lengths: Array) -> float:
    """The most weight that the start vector can have beyond a point t outside the Ritz values.

    That is the Gauss-Radau weight 1/Σ pⱼ(t)² of the Lanczos polynomials, and `distances` is the
    diagonal of ±(tI − the Lanczos matrix). Solving with that matrix gives the pⱼ over the last.
    """
    last = np.zeros(len(distances))
    last[-1] = lengths[-1]
    *_, ratios, failed = dptsv(distances, -lengths[: max(1, len(lengths) - 1)], last)
    return 1.0 if failed else float(ratios[0] ** 2 / (1 + ratios @ ratios))


class Estimate:
    """The extreme eigenvalues of G⁻¹H, where G is `relative` in the frame of the problem."""

    def __init__(self, problem: Problem, relative: FamilyMetric, rng: np.random.Generator) -> None:
        def times(x: Array) -> Array:
            return relative.whiten(problem.times(relative.whiten(x, transpose=True)))

        def solve(x: Array) -> Array:
            return relative.unwhiten(problem.solve(relative.unwhiten(x)), transpose=True)

        frame = blockwise(np.matmul, relative.frame, problem.start.frame)
        self.metric = FamilyMetric(problem.family, frame)
        self._problem = problem
        start = rng.standard_normal(problem.family.size)
        self._direct = Lanczos(times, start)
        self._inverse = Lanczos(solve, start) if problem.can_solve else None
        self._advance_top()
        if self._inverse:
            self._advance_bottom()

    @property
    def ratio(self) -> float:
        """The ratio of the Ritz values, which is never above κ."""
        return self._top / self._bottom

    @property
    def noise(self) -> float:
        """The accuracy that rounding allows."""
        precision = UNIT_ROUNDOFF if self._inverse else self._problem.matrix.precision
        return min(_COARSEST, _NOISE_ROUNDINGS * precision * (self.ratio + 100))

    @property
    def accuracy(self) -> float:
        return min(_COARSEST, max(self._top_error, self._bottom_error, self.noise))

    @property
    def top(self) -> float:
        return self._top * max(1, (1 + self._top_error) / (1 + _COARSEST))

    @property
    def bottom(self) -> float:
        return self._bottom / max(1, (1 + self._bottom_error) / (1 + _COARSEST))

    @property
    def upper(self) -> float:
        return self.top / self.bottom * (1 + self.accuracy) ** 2

    def improve(self, accuracy: float) -> bool:
        """Work a little on each end that is less accurate than this. Says whether there was one."""
        accuracy = min(_COARSEST, max(accuracy, self.noise))
        top_wanted = self._top_error > accuracy and not self._direct.exhausted
        bottom_process = self._inverse or self._direct
        bottom_wanted = self._bottom_error > accuracy and not bottom_process.exhausted
        if top_wanted or (bottom_wanted and not self._inverse):
            self._advance_top()
        if bottom_wanted and self._inverse:
            self._advance_bottom()
        return top_wanted or bottom_wanted

    def _advance_top(self) -> None:
        self._direct.advance()
        self._top, self._top_error = self._direct.end(1)
        if not self._inverse:
            self._bottom, self._bottom_error = self._direct.end(-1)
            if self._bottom <= _NOISE_ROUNDINGS * self._problem.matrix.precision * self._top:
                raise self._problem.not_definite()

    def _advance_bottom(self) -> None:
        assert self._inverse
        self._inverse.advance()
        largest, self._bottom_error = self._inverse.end(1)
        self._bottom = 1 / largest
