"""The bottom end: inverse iteration towards HY = λDY, for a D that changes as Y does."""

import numpy as np

from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.solvers.factored.blocks import power, useful_columns
from kappastar.solvers.factored.problem import Problem

_COLUMNS = 8
# Solves that turn random columns into a start. They are cheaper than whole rounds.
_SMOOTHING = 3
# A step may be up to 2·(1 + momentum) while D stands still, and half that where D pushes back
# hardest. So start long, and back off each time the bound falls.
_LONGEST_STEP, _SHORTEST_STEP, _BACK_OFF = 1.6, 0.7, 0.85
# After n good rounds in a row the momentum is n/(n + ramp), as in Nesterov's method.
_RAMP, _MAX_MOMENTUM = 6, 0.95
# Y is short of columns when even the weakest has held this much of an even share for some rounds.
_CROWDED_SHARE, _CROWDED_ROUNDS = 0.02, 5
# Without a factor, a solve is this multiple of √κ steps of conjugate gradients, up to a limit
# that keeps rounds short.
_CG_SHARE, _MAX_CG_STEPS = 0.35, 300


class BottomEnd:
    def __init__(self, problem: Problem, condition: float, rng: np.random.Generator) -> None:
        """`condition` is about the κ of the problem's frame."""
        self._problem, self._family, self._rng = problem, problem.family, rng
        self._cg_steps = min(_MAX_CG_STEPS, 2 + int(_CG_SHARE * condition**0.5))
        self._D = self._family.identity()
        widest = max(slot.size for slot in self._family.slots)
        self._Y = self._last_Y = self._fresh(useful_columns(self._family, max(_COLUMNS, widest)))
        self._step, self._value = _LONGEST_STEP, 0.0
        self._good_rounds = self._crowded_rounds = 0

    def spread(self, floor: float) -> tuple[Array, Array]:
        """Y and HY, with H-orthogonal columns that each hold `floor` or more of tr(YᵀHY) = 1.

        The lengths of the columns are weights that are being learnt, so they are kept. But one
        left to decay would take as long to come back when its eigenvalue sinks.
        """
        if self._crowded_rounds >= _CROWDED_ROUNDS:
            self._widen()
        HY = self._problem.times(self._Y)
        energies, rotation = np.linalg.eigh(symmetric_part(self._Y.T @ HY))
        total = energies.sum()
        if not total > 0:
            raise self._problem.not_definite()
        crowded = energies[0] >= _CROWDED_SHARE * energies.mean()
        self._crowded_rounds = self._crowded_rounds + 1 if crowded else 0
        rotation /= total**0.5
        # A column that is all but zero is mostly rounding, and rises over several rounds.
        mixing = rotation * np.sqrt(floor / np.clip(energies / total, 1e-4 * floor, floor))
        self._Y, self._last_Y = self._Y @ mixing, self._last_Y @ rotation
        return self._Y, HY @ mixing

    def improve(self, HY: Array, D: Stacks, value: float) -> None:
        """One step from the last `spread`, whose bound had this value."""
        if value >= self._value:
            self._good_rounds += 1
        else:
            self._good_rounds, self._step = 0, max(_SHORTEST_STEP, _BACK_OFF * self._step)
        self._value, self._D = value, D
        momentum = min(_MAX_MOMENTUM, self._good_rounds / (self._good_rounds + _RAMP))

        Y, DY = self._Y, self._family.apply(D, self._Y)
        size = np.vdot(Y, DY)
        correction = self._solve(np.vdot(Y, HY) / size * DY - HY)
        drift = Y - size / np.vdot(self._last_Y, DY) * self._last_Y
        self._Y, self._last_Y = Y + self._step * (1 + momentum) * correction + momentum * drift, Y

    def try_harder(self) -> None:
        """Go on with more columns and shorter steps."""
        self._widen()
        self._step = max(_SHORTEST_STEP, _BACK_OFF * self._step)

    def _widen(self) -> None:
        columns = self._Y.shape[1]
        extra = useful_columns(self._family, 2 * columns) - columns
        self._crowded_rounds = 0
        if extra > 0:
            fresh = _CROWDED_SHARE * np.linalg.norm(self._Y) * self._fresh(extra)
            self._Y, self._last_Y = np.hstack([self._Y, fresh]), np.hstack([self._last_Y, fresh])
            self._value = 0.0

    def _fresh(self, columns: int) -> Array:
        """Random columns of norm 1 in all, moved towards the bottom of the spectrum."""
        Y = self._rng.standard_normal((self._family.size, columns))
        for _ in range(_SMOOTHING):
            Y = self._solve(self._family.apply(self._D, Y))
            Y /= np.linalg.norm(Y)
        return Y

    def _solve(self, B: Array) -> Array:
        """H⁻¹B, or without a factor some steps of conjugate gradients on each column."""
        if self._problem.can_solve:
            return self._problem.solve(B)
        preconditioner = [power(D, -1) for D in self._D]
        solution, direction, residual = np.zeros_like(B), np.zeros_like(B), B.copy()
        last_size = np.ones(B.shape[1])
        for _ in range(self._cg_steps):
            gradient = self._family.apply(preconditioner, residual)
            size = np.einsum("ik,ik->k", residual, gradient)
            direction *= _quotient(size, last_size)
            direction += gradient
            image = self._problem.times(direction)
            length = _quotient(size, np.einsum("ik,ik->k", direction, image))
            solution += length * direction
            residual -= length * image
            last_size = size
        return solution


def _quotient(numerator: Array, denominator: Array) -> Array:
    """Zero where a column has converged exactly."""
    return np.divide(numerator, denominator, np.zeros_like(numerator), where=denominator > 0)
