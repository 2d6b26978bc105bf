"""The top end: the greatest tr(XᵀHX) for X = M U, where each block of U has orthonormal rows."""

import numpy as np

from kappastar.families.base import blockwise
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.solvers.factored.blocks import gram, join, polar, power, split, times, useful_columns
from kappastar.solvers.factored.problem import Problem

# Spare columns let U turn past a saddle, and repay their cost better than more sweeps do.
_SPARE_COLUMNS = 10
_SWEEPS, _FIRST_SWEEPS, _MAX_SWEEPS = 4, 10, 64
# On a spectrum in [0, 1], heavy-ball steps are stable up to a length of 2·(1 + momentum).
_STEP, _MOMENTUM = 3.0, 0.7
# The angle by which U is shaken into new columns: small, since it must settle again.
_SHAKE = 0.05


class TopEnd:
    """The power method with momentum, normalised block by block."""

    def __init__(self, problem: Problem, rng: np.random.Generator) -> None:
        self._problem, self._family, self._rng = problem, problem.family, rng
        widest = max(slot.size for slot in self._family.slots)
        columns = useful_columns(self._family, 2 * widest + _SPARE_COLUMNS)
        self._restart(rng.standard_normal((self._family.size, columns)))
        self._sweeps = _SWEEPS

    def scaled(self, M: Stacks) -> Array:
        """X = M U."""
        return join(self._family, blockwise(times, M, self._U))

    def improve(self, M: Stacks) -> Stacks:
        """Take some steps, and return the blocks of the D that best fits HX = DX."""
        for _ in range(self._sweeps if self._settled else max(self._sweeps, _FIRST_SWEEPS)):
            forces = blockwise(times, M, split(self._family, self._problem.times(self.scaled(M))))
            self._U, self._last_U = blockwise(_turned, forces, self._U, self._last_U), self._U
        self._settled = True
        return blockwise(_multiplier, M, forces)

    def try_harder(self) -> None:
        """Go on with half as many columns and sweeps again."""
        U = join(self._family, self._U)
        columns = useful_columns(self._family, 3 * U.shape[1] // 2)
        if columns > U.shape[1]:
            fresh = self._rng.standard_normal((len(U), columns - U.shape[1]))
            self._restart(np.hstack([U, _SHAKE * np.std(U) * fresh]))
        self._sweeps = min(3 * self._sweeps // 2, _MAX_SWEEPS)

    def _restart(self, U: Array) -> None:
        self._U = self._last_U = blockwise(polar, split(self._family, U))
        self._settled = False


def _turned(force: Array, U: Array, last_U: Array) -> Array:
    """A heavy-ball step of U towards the force."""
    target = times(_STEP * power(gram(force), -0.5), force)
    target += (1 - _STEP + _MOMENTUM) * U
    target -= _MOMENTUM * last_U
    return polar(target)


def _multiplier(M: Array, force: Array) -> Array:
    """The D with M D M = (force·forceᵀ)^½, which is HX = DX once U points along the force."""
    inverse = power(M, -1)
    return symmetric_part(times(inverse, times(power(gram(force), 0.5), inverse)))
