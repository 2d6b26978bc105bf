"""A level of multigrid, and the symmetric cycle through it and those below.

Each level is scaled to I + L + Lᵀ, by entries or by a node's blocks, and holds only L.
"""

from typing import TypeAlias

import numpy as np

from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.triplets import Triplets
from kappastar.runtime.budget import cost

# Two visits to a coarse level are combined by Chebyshev's polynomial on this range, which keeps the
# cycle linear. It lifts eigenvalues to 1.44 at most. The range must cover that, or the level above
# would turn indefinite.
_LOW, _HIGH = 0.18, 1.45
_GAIN = 8 / (_LOW**2 + 6 * _LOW * _HIGH + _HIGH**2)

Solver: TypeAlias = "Level | Twice | Direct"
"""About A⁻¹, for the matrix A of some level. It may overwrite b."""


class Level:
    """Gauss–Seidel down, a correction from any `coarse` level, and Gauss–Seidel up.

    Down from zero, (I + L)x = b leaves the residual −Lᵀx. Up from x + y, the right-hand side is
    b − L(x + y) = x − Ly.
    """

    def __init__(self, lower: Triplets) -> None:
        self.lower, self.size = lower, lower.shape[0]
        self.coarse: tuple[Triplets, Solver] | None = None
        """The prolongation P, and the solver for PᵀAP."""

    @property
    def storage(self) -> int:
        return self.lower.storage + sum(part.storage for part in self.coarse or ())

    @property
    def work(self) -> float:
        own = 3.5 * self.lower.work + cost(calls=0.2, entries=self.size)
        return own if self.coarse is None else own + 2 * self.coarse[0].work + self.coarse[1].work

    def __call__(self, b: Array) -> Array:
        if self.coarse is None:
            return self.lower.subtract_transposed(self.lower.subtract(b, b), b)
        (P, solver), scratch = self.coarse, np.zeros(self.size)
        self.lower.sweep_down(b, scratch)
        correction = solver(P.subtract_transposed(scratch, np.zeros(P.shape[1])))
        scratch.fill(0)
        self.lower.sweep_up(b, P.subtract(correction, scratch))  # The two minus signs cancel.
        return b


class Twice:
    """Two visits B to a level with the matrix A: c·B·((low + high)·b − A·B·b)."""

    def __init__(self, level: Level) -> None:
        self._level = level

    @property
    def storage(self) -> int:
        return self._level.storage

    @property
    def work(self) -> float:
        level = self._level
        return 2 * level.work + 2 * level.lower.work + cost(calls=0.2, entries=3 * level.size)

    def __call__(self, b: Array) -> Array:
        first = self._level(_GAIN * b)
        b *= _GAIN * (_LOW + _HIGH)
        b -= first
        return self._level(self._level.lower.subtract_symmetric(first, b))


class Direct:
    """The coarsest level."""

    def __init__(self, solve: Apply, storage: int, work: float) -> None:
        self._solve, self.storage, self.work = solve, storage, work

    def __call__(self, b: Array) -> Array:
        return self._solve(b)
