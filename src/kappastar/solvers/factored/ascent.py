"""Raising the lower bound tr(XᵀHX)/tr(YᵀHY) over thin X and Y with equal blocks Π(XXᵀ) = Π(YYᵀ).

Write X = M U, where each block of M is the root of that block of YYᵀ, and each block of U has
orthonormal rows. At the optimum there is a member D with HX = DX and HY = λDY: it is the best
metric, and X and Y span the two ends of its spectrum. A round takes a few steps of the power
method on X, reads D off them, and takes one step of inverse iteration on Y, all with momentum.

Everything here is in the problem's frame.
"""

from dataclasses import dataclass

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.families.base import blockwise
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, spectral, symmetric_part
from kappastar.linalg.memory import memory_limit
from kappastar.solvers.factored.problem import Problem

_COLUMNS = 8
_SWEEPS = 6
_FIRST_SWEEPS = 16
# Heavy-ball steps on a spectrum in [0, 1] are stable up to a length of 2·(1 + momentum).
_TOP_STEP, _TOP_MOMENTUM = 3.0, 0.7
_BOTTOM_STEP = 1.5
_RAMP, _MAX_MOMENTUM = 4, 0.9
_NEW_SHARE = 0.4
_MAX_PADDING = 1e-2
_FLOOR = 1e-2
_CG_SHARE, _MAX_CG_STEPS = 0.5, 300
# How many arrays of the shape of X are alive at the peak of a round.
_WORKING_COPIES = 16


@dataclass(frozen=True)
class Bound:
    value: float
    X: Array
    Y: Array


class Ascent:
    def __init__(self, problem: Problem, condition: float, rng: np.random.Generator) -> None:
        """`condition` is about the κ of the problem's frame."""
        self._problem, self._family, self._rng = problem, problem.family, rng
        self._condition = condition
        widest = max(slot.size for slot in self._family.slots)
        shape = (self._family.size, max(_COLUMNS, min(2 * widest, self._affordable_columns)))
        self._sweeps, self._bottom_step = _SWEEPS, _BOTTOM_STEP
        self._U = self._last_U = blockwise(_polar, self._split(rng.standard_normal(shape)))
        self._D = self._family.identity()
        self._Y = self._last_Y = self._smoothed(rng.standard_normal(shape))
        self._rounds = self._rising_rounds = 0
        self._value = 0.0

    def candidate(self) -> FamilyMetric:
        """The running mean of D."""
        return FamilyMetric(self._family, [_power(D, -0.5) for D in self._D])

    def round(self, gap: float) -> Bound:
        """One round. `gap` is the relative width of the bracket, which sets the regularisation."""
        padding = min(_MAX_PADDING, gap / 2)
        Y, HY = self._spread(_FLOOR * padding)
        roots, padded_roots = self._roots(Y, padding)
        D = self._raise_top(padded_roots)
        X = self._join(blockwise(_times, roots, self._U))
        value = float(np.vdot(X, self._problem.times(X)) / np.vdot(Y, HY))

        share = _NEW_SHARE if self._rounds else 1.0
        self._D = [(1 - share) * old + share * new for old, new in zip(self._D, D, strict=True)]
        self._rising_rounds = self._rising_rounds + 1 if value >= self._value else 0
        self._rounds, self._value = self._rounds + 1, value
        self._lower_bottom(Y, HY, D)
        return Bound(value, X, Y)

    def try_harder(self) -> None:
        """Answer a stall with more columns, more sweeps and shorter steps."""
        size, columns = self._Y.shape
        # Some optimal X and Y have no more than √(2·dimension) columns.
        useful = min(int((2 * self._family.dimension) ** 0.5) + 1, self._affordable_columns)
        shape = (size, max(0, min(2 * columns, useful) - columns))
        U = np.hstack([self._join(self._U), np.zeros(shape)])
        U += 0.03 / U.shape[1] ** 0.5 * self._rng.standard_normal(U.shape)
        self._U = self._last_U = blockwise(_polar, self._split(U))
        if shape[1]:
            fresh = self._smoothed(self._rng.standard_normal(shape))
            self._Y = np.hstack([self._Y, 1e-3 * np.linalg.norm(self._Y) * fresh])
        self._last_Y = self._Y
        self._sweeps = min(2 * self._sweeps, 100)
        self._bottom_step = max(0.5, 0.7 * self._bottom_step)

    @property
    def _affordable_columns(self) -> int:
        return int(memory_limit() / (2 * _WORKING_COPIES * 8 * self._family.size))

    # The top end

    def _roots(self, Y: Array, padding: float) -> tuple[Stacks, Stacks]:
        """The roots of the blocks of YYᵀ, as they are and padded.

        Padding gives D a meaning where Y vanishes, and keeps each block well conditioned.
        """
        mean = np.vdot(Y, Y) / len(Y)
        roots, padded = [], []
        for slot, rows in zip(self._family.slots, self._split(Y), strict=True):
            blocks = _outer(rows, rows)
            level = slot.copies * mean + np.einsum("caa->c", blocks)[:, None, None] / slot.size
            roots.append(_power(blocks, 0.5))
            padded.append(_power(blocks + padding * level * np.eye(slot.size), 0.5))
        return roots, padded

    def _raise_top(self, M: Stacks) -> Stacks:
        """Improve U for X = M U, and return the D that best fits HX = DX."""
        for _ in range(self._sweeps if self._rounds else _FIRST_SWEEPS):
            X = self._join(blockwise(_times, M, self._U))
            forces = blockwise(_times, M, self._split(self._problem.times(X)))
            self._U, self._last_U = blockwise(_turn, forces, self._U, self._last_U), self._U
        return blockwise(_multiplier, M, forces)

    # The bottom end

    def _smoothed(self, Y: Array) -> Array:
        """Random columns, moved towards the bottom of the spectrum."""
        for _ in range(2):
            Y = self._solve(Y / np.linalg.norm(Y))
        return Y / np.linalg.norm(Y)

    def _spread(self, floor: float) -> tuple[Array, Array]:
        """Y and HY, with orthogonal columns that each hold at least this share of tr(YᵀHY).

        The lengths of the columns are weights that are being learnt, so they are kept. But one
        left to decay would take as long to come back when its eigenvalue sinks.
        """
        HY = self._problem.times(self._Y)
        energies, rotation = np.linalg.eigh(symmetric_part(self._Y.T @ HY))
        total = energies.sum()
        if not total > 0:
            raise self._problem.not_definite()
        shares = np.maximum(energies / total, 1e-4 * floor)
        mixing = rotation * np.sqrt(np.maximum(1, floor / shares) / total)
        self._last_Y = self._last_Y @ (rotation / total**0.5)
        return self._Y @ mixing, HY @ mixing

    def _lower_bottom(self, Y: Array, HY: Array, D: Stacks) -> None:
        DY = self._family.apply(D, Y)
        step = self._solve(np.vdot(Y, HY) / np.vdot(Y, DY) * DY - HY)
        drift = Y - self._last_Y * (np.vdot(Y, DY) / np.vdot(self._last_Y, DY))
        momentum = min(_MAX_MOMENTUM, self._rising_rounds / (self._rising_rounds + _RAMP))
        self._Y, self._last_Y = Y + self._bottom_step * step + momentum * drift, Y

    def _solve(self, B: Array) -> Array:
        """H⁻¹B, or without a factor some steps of conjugate gradients on each column."""
        if self._problem.can_solve:
            return self._problem.solve(B)
        preconditioner = [_power(D, -1) for D in self._D]
        solution, direction, residual = np.zeros_like(B), np.zeros_like(B), B.copy()
        last_size = np.ones(B.shape[1])
        for _ in range(min(_MAX_CG_STEPS, 2 + int(_CG_SHARE * self._condition**0.5))):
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

    # Between d × k arrays and their rows block by block

    def _split(self, X: Array) -> Stacks:
        return [slot.gather(X) for slot in self._family.slots]

    def _join(self, pieces: Stacks) -> Array:
        slots, size = self._family.slots, self._family.size
        if len(slots) == 1 and isinstance(slots[0].rows, slice):
            return pieces[0].reshape(size, -1)
        X = np.empty((size, pieces[0].shape[-1] // slots[0].copies))
        for slot, piece in zip(slots, pieces, strict=True):
            X[slot.rows] = piece.reshape(slot.indices.size, -1)
        return X


def _turn(force: Array, U: Array, last_U: Array) -> Array:
    """A heavy-ball step of U towards the force."""
    coasting = (1 - _TOP_STEP + _TOP_MOMENTUM) * U - _TOP_MOMENTUM * last_U
    return _polar(_TOP_STEP * _polar(force) + coasting)


def _multiplier(M: Array, force: Array) -> Array:
    """The D with M D M = (force·forceᵀ)^½. Where U has settled, that is HX = DX."""
    inverse = _power(M, -1)
    return symmetric_part(_times(inverse, _times(_power(_outer(force, force), 0.5), inverse)))


def _polar(A: Array) -> Array:
    """The nearest blocks with orthonormal rows."""
    return _times(_power(_outer(A, A), -0.5), A)


def _power(blocks: Array, exponent: float) -> Array:
    """A power of semidefinite blocks, with eigenvalues lost to rounding raised to its level."""

    def raised(values: Array) -> Array:
        return np.maximum(values, UNIT_ROUNDOFF * values[..., -1:] + 1e-300) ** exponent

    return spectral(raised, blocks)


def _times(blocks: Array, rows: Array) -> Array:
    return blocks * rows if blocks.shape[-1] == 1 else blocks @ rows


def _outer(A: Array, B: Array) -> Array:
    return np.einsum("cak,cak->ca", A, B)[..., None] if A.shape[1] == 1 else A @ B.mT


def _quotient(numerator: Array, denominator: Array) -> Array:
    """Zero where a column has converged exactly."""
    return np.divide(numerator, denominator, np.zeros_like(numerator), where=denominator > 0)
