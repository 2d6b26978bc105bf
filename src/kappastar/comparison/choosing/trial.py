"""How many iterations CG will take with a metric, from as few of them as will do."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kappastar.families import Metric
from kappastar.linalg.arrays import Array
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.matrix import SPDMatrix

FIRST_STEPS = 6
# The start has this much of the constant vector for each part of noise. In meshes and graphs that
# is near the lowest eigenvectors, which six steps then show where a random start would need sixty.
_SMOOTH = 3.0
# CG takes about this share of the iterations that its bound by κ allows, and rarely more than
# this many for each unknown.
_SHARE_OF_BOUND, _PER_UNKNOWN = 0.8, 2
# While the bottom of the spectrum is out of reach, √κ grows in step with the iterations. It has
# been reached once doubling them raises √κ by less than this.
_STILL_GROWING = 1.7
# With this share of the digits gained, the rate so far is a fair guide to the rest.
_UNDER_WAY = 0.25
# How far out a forecast may be: while κ still grows, and afterwards.
_WIDE, _NARROW = 3.0, 1.3
# Ritz values this many roundings of the largest are zero.
_ZERO_ROUNDINGS = 8


@dataclass
class Forecast:
    """Iterations of CG. Options that differ by a known rule share one, and learn together."""

    low: float
    expected: float
    high: float

    @classmethod
    def about(cls, expected: float, doubt: float = _WIDE) -> "Forecast":
        return cls(expected / doubt, expected, expected * doubt)


def iterations_for(kappa: Any, rtol: float) -> Any:
    """What CG takes on a spectrum that fills its range, for one κ or an array of them."""
    return 1 + _SHARE_OF_BOUND * math.log(2 / rtol) / 2 * abs(kappa - 1) ** 0.5


class Trial:
    """A solve that can be resumed, as Lanczos, whose coefficients give CG's residuals."""

    def __init__(
        self, matrix: SPDMatrix, metric: Metric, rtol: float, rng: np.random.Generator, keep: bool
    ) -> None:
        self._matrix, self._rtol = matrix, rtol
        start = math.sqrt(12) * (rng.random(matrix.size) - 0.5)
        if matrix.diagonal is None:
            start += _SMOOTH
        else:
            start *= np.sqrt(matrix.diagonal)
            start += _SMOOTH / math.sqrt(matrix.diagonal.mean()) * matrix.diagonal
        self.run = Krylov(matrix.__matmul__, start, inner=metric.solve, keep=keep)
        self.is_finished = False

    def extend(self, steps: int, prior: float) -> Forecast:
        """Take up to so many more steps. `prior` stands for as long as they cannot refute it.

        Raises `numpy.linalg.LinAlgError` if they show that H is not positive definite.
        """
        run, last = self.run, self.run.steps + steps
        while run.steps < last and not self.is_finished:
            run.advance()
            self.is_finished = run.exhausted or run.residual <= self._rtol
        values = run.ritz_values()
        if values[0] <= _ZERO_ROUNDINGS * self._matrix.precision * values[-1]:
            self._check_definite(values)
            self.is_finished = True
            return Forecast.about(_PER_UNKNOWN * self._matrix.size + run.steps, 1)
        if self.is_finished:
            return Forecast.about(run.steps, 1)
        return self._forecast(values, prior)

    def _forecast(self, values: Array, prior: float) -> Forecast:
        steps, kappa = self.run.steps, values[-1] / values[0]
        most = max(_PER_UNKNOWN * self._matrix.size, 2 * steps)
        by_kappa = min(max(iterations_for(kappa, self._rtol), steps + 1), most)
        done = math.log(self.run.residual) / math.log(self._rtol)
        if done >= _UNDER_WAY:
            return Forecast.about(min(by_kappa, steps / done), _NARROW)
        earlier = self.run.ritz_values(steps // 2)
        if kappa < _STILL_GROWING**2 * earlier[-1] / earlier[0]:
            # One eigenvalue far below the rest costs CG far less than it adds to κ.
            rest = iterations_for(values[-1] / values[1], self._rtol)
            return Forecast(min(rest + steps, by_kappa / _NARROW), by_kappa, by_kappa * _NARROW)
        expected = min(max(by_kappa, prior), most)
        return Forecast(by_kappa / _NARROW, expected, min(expected * _WIDE, most))

    def _check_definite(self, values: Array) -> None:
        """A spectrum too wide for rounding may be the metric's fault, but not a negative one."""
        if values[0] < -math.sqrt(self._matrix.precision) * abs(values).max():
            raise np.linalg.LinAlgError
        _ = self._matrix.solve
