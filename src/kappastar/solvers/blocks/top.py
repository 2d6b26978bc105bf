"""The top end: the greatest tr(XᵀHX) for X = M U, where each block of U has orthonormal rows."""

import numpy as np

from kappastar.families.base import blockwise
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array
from kappastar.linalg.budget import Task, cost
from kappastar.solvers.blocks.pieces import (
    composed,
    eigenpairs,
    gram,
    join,
    polar,
    split,
    times,
    useful_columns,
)
from kappastar.solvers.blocks.scaled import Scaled

# Spare columns let U turn past a saddle, and repay their cost better than more sweeps do.
_SPARE_COLUMNS = 10
_LEAST_SWEEPS, _FIRST_SWEEPS = 4, 10
# On a spectrum in [0, 1], heavy-ball steps are stable up to a length of 2·(1 + momentum).
_STEP = 1.76
# Modes within the bracket's width of the top do no harm, so the friction (1 − momentum) is a
# multiple of √width, which damps the rest about critically.
_FRICTION, _LEAST_FRICTION, _MOST_FRICTION = 4.0, 0.005, 0.3
# Sweeps times friction in a round: U must have begun to settle before Y moves again.
_DECAY = 0.6
# The angle by which U is shaken into new columns: small, since it must settle again.
_SHAKE, _RESUMING_SHAKE = 0.05, 1e-3
# The small factorisations of a sweep cost as much as this many numbers for each entry of a block.
_BLOCK_PASSES = 34


class TopEnd:
    """The power method with momentum, normalised block by block."""

    def __init__(self, matrix: Scaled, rng: np.random.Generator) -> None:
        self._matrix, self._family, self._rng = matrix, matrix.family, rng
        self._least_sweeps = _FIRST_SWEEPS
        columns = useful_columns(self._family, 2 * self._family.widest_block + _SPARE_COLUMNS)
        self._restart(rng.standard_normal((self._family.size, columns)))

    def resume(self, X: Array) -> None:
        """Start from an earlier answer, shaken a little so that rows which were zero can turn."""
        U = join(self._family, self._U)
        if X.shape[1] > U.shape[1]:
            U = self._rng.standard_normal(X.shape)
        U *= _RESUMING_SHAKE * np.std(X) / np.std(U)
        U[:, : X.shape[1]] += X
        self._restart(U)

    def scaled(self, M: Stacks) -> Array:
        """X = M U."""
        return join(self._family, blockwise(times, M, self._U))

    def improve(self, M: Stacks, width: float) -> Task[Stacks]:
        """Take some steps, and return M D M for the D that best fits HX = DX.

        That is (F Fᵀ)^½ on each block of the force F = M H X, once U points along the force.
        """
        friction = min(max(_FRICTION * width**0.5, _LEAST_FRICTION), _MOST_FRICTION)
        sweeps = max(self._least_sweeps, int(_DECAY / friction))
        for _ in range(sweeps):
            forces = blockwise(times, M, split(self._family, self._matrix @ self.scaled(M)))
            sizes = [self._turn(slot, force, 1 - friction) for slot, force in enumerate(forces)]
            yield
        self._least_sweeps = _LEAST_SWEEPS
        return [composed(values**0.5, vectors) for values, vectors in sizes]

    def enlarge(self) -> None:
        """Go on with half as many columns again."""
        U = join(self._family, self._U)
        columns = useful_columns(self._family, 3 * U.shape[1] // 2)
        if columns > U.shape[1]:
            fresh = self._rng.standard_normal((len(U), columns - U.shape[1]))
            self._restart(np.hstack([U, _SHAKE * np.std(U) * fresh]))

    def _restart(self, U: Array) -> None:
        self._U = blockwise(polar, split(self._family, U))
        self._last_U = list(self._U)
        self._least_sweeps = _FIRST_SWEEPS

    def _turn(self, slot: int, force: Array, momentum: float) -> tuple[Array, Array]:
        """A heavy-ball step towards the polar factor of the force. Returns the pairs of F Fᵀ."""
        count, size, _ = force.shape
        self._matrix.budget.charge(
            cost(calls=3, numbers=(size > 1) * _BLOCK_PASSES * count * size**2)
        )
        U, step = self._U[slot], _STEP * (1 + momentum)
        values, vectors = eigenpairs(gram(force))
        target = times(composed(step / np.sqrt(values), vectors), force)
        target += (1 - step + momentum) * U
        target -= momentum * self._last_U[slot]
        self._U[slot], self._last_U[slot] = polar(target), U
        return values, vectors
