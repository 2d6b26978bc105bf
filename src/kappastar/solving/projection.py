"""A start for CG: of all combinations of some vectors, the one nearest to x in the norm of H.

That is Galerkin's projection, which Fischer (1998) applied to the solutions of earlier time steps.
It needs no step sizes, and is never further from x than zero is, or any one of the vectors.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solving.system import Column

# An eigenvalue of a Gram matrix with a unit diagonal is only rounding below this.
_ROUNDING = 100 * UNIT_ROUNDOFF
# So many solutions are kept; of a block of columns, twice their number up to the second figure.
_KEPT, _MOST_KEPT = 6, 24


class Projection:
    def __init__(self, matrix: SPDMatrix, vectors: Sequence[Array] = ()) -> None:
        """Each vector is nonzero, and of about unit length."""
        self._matrix, self._vectors = matrix, vectors

    def best(self, column: Column) -> tuple[Array, Array] | None:
        """The start x and its Hx, with the column's own guess among the vectors; or None."""
        if column.guess is not None and column.guess.any():
            return Projection(self._matrix, [*self._vectors, _unit(column.guess)])._onto(column.b)
        return self._onto(column.b) if self._vectors else None

    def _onto(self, b: Array) -> tuple[Array, Array] | None:
        V, HV, whitening = self._basis
        weights = whitening @ (whitening.T @ (b @ V))
        return (V @ weights, HV @ weights) if whitening.size else None

    @cached_property
    def _basis(self) -> tuple[Array, Array, Array]:
        """V, HV, and a W with WᵀVᵀHVW = I."""
        X = np.array(self._vectors)
        # Solutions in a row are nearly parallel, so their differences are brought out first.
        values, vectors = np.linalg.eigh(X @ X.T)
        V = X.T @ (vectors / np.sqrt(np.maximum(values, _ROUNDING)))
        H = self._matrix  # An operator may have been written for vectors only.
        HV = np.transpose([H @ v for v in V.T.copy()]) if H.is_operator else H @ V
        energies = V.T @ HV
        diagonal = energies.diagonal()
        scales = np.where(diagonal > 0, diagonal, np.inf)[:, None] ** -0.5
        values, vectors = np.linalg.eigh(scales * energies * scales.T)
        kept = values > _ROUNDING
        return V, HV, scales * vectors[:, kept] / np.sqrt(values[kept])


def latest(earlier: tuple[Array, ...], solutions: Sequence[Array]) -> tuple[Array, ...]:
    """The vectors to keep after these solutions."""
    kept = min(max(_KEPT, 2 * len(solutions)), _MOST_KEPT)
    return (*earlier, *(_unit(x) for x in solutions[-kept:] if x.any()))[-kept:]


def _unit(vector: Array) -> Array:
    scaled = vector / abs(vector).max()
    scaled /= np.sqrt(scaled @ scaled)
    return scaled
