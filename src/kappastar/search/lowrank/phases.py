"""The lower end for a base with a correction of rank r: turning low vectors into high ones.

Let Φ be diagonal, with one number cos ψ·exp(iθ) for each block of the base. No base metric gives Φy
more energy than y, and a correction can on only r dimensions. So κ* is at least the (r + 1)-th
largest eigenvalue of the pencil (Φ*H̃Φ, H̃); `checker.phases` has the proof. L-BFGS raises a soft
minimum of the first r + 1 over the angles, and the vectors follow by inverse iteration.

The tilt ψ is zero for most matrices. It gains where the best base would like a negative entry.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from kappastar.certificates.witnesses import Phases
from kappastar.families import FamilyMetric
from kappastar.families.lowrank import Deflation
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Apply, Array, Complex
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.framed import Framed
from kappastar.linalg.lbfgs import lbfgs
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost, finished

# The soft minimum is (Σλ⁻ᵗ)^(−1/t). A low t at first passes over most of the local maxima.
_SHARPNESSES = (2, 8, 32, 128, 512)
# A stage ends after the most steps, or once the last few have gained too little.
_MOST_STEPS, _LAST_FEW = 30, 3
# Real signs are a stationary point, and so is no tilt. A start is shaken by this many radians.
_SHAKE = 0.3
# A direction of the basis with less energy than this is only the rounding of the others.
_INDEPENDENT = 1e-10
# A block counts as having at least this share of the mean curvature.
_LEAST_CURVATURE = 1e-6


class _Pace(NamedTuple):
    follows: bool
    """Whether the vectors move. If not, a step takes a third of the products and no solve."""
    patience: int = 1
    """A factor on a stage's counts of steps."""
    inner_steps: int = 0
    """Of CG, in place of a solve where H has no factor."""


# Tilts pay only after a long plateau, and a spectrum with outliers needs a step of CG for each.
_STILL, _BRISK, _THOROUGH = _Pace(False), _Pace(True), _Pace(True, patience=3, inner_steps=15)


@dataclass(frozen=True)
class Turn:
    """The angles of each block, and the Ritz pairs of that pencil, largest first."""

    pencil: "Pencil"
    angles: Array
    """Two rows: θ and ψ."""
    ratios: Array
    """The first r + 1."""
    Y: Complex
    """Orthonormal in H̃, with a column to spare."""
    HY: Complex
    shares: Complex
    """Each row's term of y*Φ*H̃Φy, over the sum and over cos ψ, for the first r + 1 vectors y."""

    @property
    def lower(self) -> float:
        return float(self.ratios[-1])

    def witness(self, frame: FamilyMetric | None = None) -> Phases:
        """In the frame of any base metric, by default the pencil's."""
        pencil = self.pencil
        fresh, frame = pencil.at(self.angles, self.Y), frame or pencil.base  # H̃Y has drifted
        Y = _carried(fresh.Y[:, : len(fresh.ratios)] / np.sqrt(fresh.ratios), pencil.base, frame)
        return Phases(frame.frame, pencil.phases(self.angles)[:, 0], Y)

    def climb(
        self, gain: Callable[[], float], tilting: np.random.Generator | None = None
    ) -> Iterator["Turn"]:
        """Ever better phases, for as long as a few steps raise the bound by this share.

        A climb with `tilting` is several times as long.
        """
        point = yield from _Point.first(self, _SHARPNESSES[0]).ascend(gain, _STILL)
        turn, pace = point.turn, _BRISK
        if tilting is not None:
            shake = _SHAKE * tilting.standard_normal(turn.angles.shape[1]) * np.c_[[0, 1]]
            turn, pace = self.pencil.at(turn.angles + shake, turn.Y, turn.HY), _THOROUGH
        for sharpness in _SHARPNESSES:
            point = yield from _Point.first(turn, sharpness).ascend(gain, pace)
            turn = point.turn
            if point.value + math.log(turn.lower) < gain():
                return  # The soft minimum is the minimum.


@dataclass(frozen=True)
class _Point:
    """A turn as L-BFGS sees it: −log of the soft minimum, with each angle in its own unit."""

    turn: Turn
    sharpness: float
    units: Array

    @classmethod
    def first(cls, turn: Turn, sharpness: float) -> "_Point":
        """The weights of the blocks span many orders of magnitude, and the units even them out."""
        weights = cls(turn, sharpness, np.empty(0))._weights
        curvature = 2 * turn.pencil.by_block(abs(turn.shares) @ weights)
        return cls(turn, sharpness, (curvature + _LEAST_CURVATURE * curvature.mean()) ** -0.5)

    @cached_property
    def _weights(self) -> Array:
        powers = (self.turn.lower / self.turn.ratios) ** self.sharpness
        return powers / powers.sum()

    @property
    def value(self) -> float:
        return -math.log(self._weights[-1]) / self.sharpness - math.log(self.turn.lower)

    @cached_property
    def gradient(self) -> Array:
        terms, by_block = self.turn.shares @ self._weights, self.turn.pencil.by_block
        tilts = self.turn.angles[1]
        slopes = -np.cos(tilts) * by_block(terms.imag), np.sin(tilts) * by_block(terms.real)
        return (2 * self.units * slopes).ravel()

    def ascend(self, gain: Callable[[], float], pace: _Pace) -> Generator[Turn, None, "_Point"]:
        patience = pace.patience
        point, values = self, deque([self.value], maxlen=patience * _LAST_FEW + 1)
        for point in lbfgs(self, partial(_Point.moved, pace=pace), patience * _MOST_STEPS):
            yield point.turn
            values.append(point.value)
            if len(values) == values.maxlen and values[0] - point.value < gain() / patience:
                break
        return point

    def moved(self, step: Array, *, pace: _Pace) -> "_Point":
        old = self.turn
        turn = old.pencil.at(old.angles + self.units * step.reshape(2, -1), old.Y, old.HY, pace)
        return _Point(turn, self.sharpness, self.units)


class Pencil:
    """The pencils (Φ*H̃Φ, H̃), in the frame of a deflation's base."""

    def __init__(self, matrix: SPDMatrix, deflation: Deflation, budget: Budget) -> None:
        base = deflation.base.scaled(deflation.window[1])  # which keeps the witness in range
        assert isinstance(base, FamilyMetric)
        self.base, self.deflation, self.framed = base, deflation, Framed(matrix, base, budget)
        self._blocks = np.unique(base.family.leaders, return_inverse=True)[1]

    def start(self, rng: np.random.Generator, *, at_random: bool = False) -> Turn:
        """From the signs that take the lowest eigenvector nearest to the highest, or from none."""
        top, bottom = self.deflation.vectors
        turns = np.where(self.by_block(top[:, 0] * bottom[:, 0]) < 0, np.pi, 0.0)
        turns += (np.pi if at_random else _SHAKE) * rng.standard_normal(len(turns))
        angles = np.array([turns, 0 * turns])
        return self.at(angles, np.c_[bottom, self.phases(angles).conj() * top])

    def resumed(self, witness: Phases) -> Turn:
        """From an earlier witness, whose frame may differ."""
        Y = _carried(witness.Y, self.base.family.member(witness.frame), self.base)
        Y /= abs(Y).max() or 1  # The earlier matrix may have had any scale.
        phases = witness.phases[np.unique(self.base.family.leaders)]
        angles = np.array([np.angle(phases), np.arccos(np.minimum(abs(phases), 1))])
        return self.at(angles, np.hstack([Y, self.deflation.bottom.vectors]))

    def phases(self, angles: Array) -> Complex:
        return (np.cos(angles[1]) * np.exp(1j * angles[0]))[self._blocks, None]

    def by_block(self, values: Array) -> Array:
        return np.bincount(self._blocks, values).astype(np.float64, copy=False)

    def at(
        self, angles: Array, Y: Complex, HY: Complex | None = None, pace: _Pace = _STILL
    ) -> Turn:
        """The Ritz pairs on the span of Y and, if it follows, of its preconditioned residuals."""
        framed, phases, count = self.framed, self.phases(angles), self.deflation.rank + 1
        times = partial(_on_parts, framed.__matmul__)

        def turned(Z: Complex) -> Complex:
            image = times(phases * Z)
            image *= phases.conj()
            return image

        basis, plain, high = [Y], [times(Y) if HY is None else HY], [turned(Y)]
        if pace.follows:
            W = high[0] - plain[0] @ _gram(basis, high)
            W = _on_parts(framed.inverse or partial(_rough_solve, framed, pace.inner_steps), W)
            basis, plain, high = [Y, W], [*plain, times(W)], [*high, turned(W)]
        numbers = Y.size * len(basis)
        framed.budget.charge(cost(calls=10, numbers=2 * numbers, flops=40 * numbers * Y.shape[1]))
        ratios, C = _largest_pairs(_gram(basis, high), _gram(basis, plain), count + 1)
        ratios, Y = ratios[:count], _combined(basis, C)
        shares = _combined(high, C[:, :count] / ratios)
        shares *= Y[:, :count].conj()
        shares /= np.cos(angles[1])[self._blocks, None]
        return Turn(self, angles, ratios, Y, _combined(plain, C), shares)


def _rough_solve(framed: Framed, steps: int, B: Array) -> Array:
    return finished(conjugate_gradients(framed.__matmul__, B, steps=steps)) if steps else B


def _largest_pairs(A: Complex, B: Complex, count: int) -> tuple[Array, Complex]:
    """Of a small Hermitian pencil, where B is singular if the basis is dependent."""
    energies = B.diagonal().real
    scale = np.where(energies > 0, energies, np.inf) ** -0.5
    values, Q = np.linalg.eigh(B * scale * scale[:, None])
    # A direction that rounding has swamped stays, so that the count does, but at no great length.
    kept = slice(min(int(np.sum(values <= _INDEPENDENT)), len(values) - (count - 1)), None)
    Q = scale[:, None] * Q[:, kept] / np.sqrt(np.maximum(values[kept], _INDEPENDENT))
    ratios, V = np.linalg.eigh(Q.conj().T @ A @ Q)
    ratios = np.maximum(ratios, UNIT_ROUNDOFF * max(ratios[-1], 1.0))
    return ratios[::-1][:count], Q @ V[:, ::-1][:, :count]


def _gram(left: Sequence[Complex], right: Sequence[Complex]) -> Complex:
    return np.block([[Z @ R for R in right] for Z in (L.conj().T for L in left)])


def _combined(blocks: Sequence[Complex], C: Complex) -> Complex:
    """The blocks side by side, times C, without a copy of them."""
    first, *others = (Z @ rows for Z, rows in zip(blocks, np.split(C, len(blocks)), strict=True))
    for other in others:
        first += other
    return first


def _carried(Y: Complex, old: FamilyMetric, new: FamilyMetric) -> Complex:
    return _on_parts(lambda X: new.unwhiten(old.whiten(X, transpose=True), transpose=True), Y)


def _on_parts(apply: Apply, Z: Complex) -> Complex:
    """A real operator on complex columns."""
    parts = np.ascontiguousarray(Z).view(np.float64)
    return np.ascontiguousarray(apply(parts), np.float64).view(np.complex128)
