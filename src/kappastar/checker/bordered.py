"""The sandwich for a low-rank correction of a sparse matrix, with nothing d × d formed.

The frame is P·T with P = I + U·diag(c)·Uᵀ, and the enclosure is that of H̃ = T H Tᵀ. The inertia of
H̃ bordered by U bounds H̃ by some αI + U·diag(n)·Uᵀ, which is chosen to be nearly αP⁻². What P makes
of that is then a matter of r × r matrices. U need not be orthonormal, but the bound is only tight
if it nearly is.
"""

import math
from functools import cached_property, reduce
from typing import Any

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.enclosure import Enclosure
from kappastar.checker.failure import NotDefinite, require
from kappastar.checker.frames import Correction
from kappastar.checker.rounding import Array, down, gamma
from kappastar.checker.sandwich import SIGNS, Side, SideBound, Sides, uncovered

# A vector whose correction is below this is left out of the border, whose corner would overflow.
_NEGLIGIBLE = 1e-14


class Stretch:
    """What the correction P does to the eigenvalues of αI + U·diag(n)·Uᵀ."""

    def __init__(self, correction: Correction) -> None:
        U, self._c = correction
        # Inside this range, underflow is within the 1e-200 added to the errors.
        in_range = abs(U).max(initial=0) < 1e10 and abs(self._c).max(initial=0) < 1e10
        require(in_range, "the correction is out of range")
        # Summing in pieces takes 2√d roundings in place of d.
        pieces = np.array_split(U, math.isqrt(len(U)))
        self._gram = reduce(np.add, (piece.T @ piece for piece in pieces))
        lengths = np.sqrt(self._gram.diagonal())
        self._gram_error = gamma(len(pieces) + len(pieces[0])) * np.outer(lengths, lengths) + 1e-200

    def least(self, alpha: float, n: Array) -> float:
        """At most the least eigenvalue of P(αI + U·diag(n)·Uᵀ)P, which is αI + UΔUᵀ."""
        c, gram, gram_error, eye = self._c, self._gram, self._gram_error, np.eye(len(n))
        # P U = U R, and P² = I + U E Uᵀ.
        R, E = eye + c[:, None] * gram, 2 * c * eye + np.outer(c, c) * gram
        R_error = abs(c)[:, None] * (gram_error + gamma(1) * abs(gram)) + gamma(1) * abs(R)
        E_error = abs(np.outer(c, c)) * (gram_error + gamma(2) * abs(gram)) + gamma(3) * abs(E)
        delta = alpha * E + (R * n) @ R.T
        R_bound = abs(R) + R_error
        stray = (R_error + gamma(len(n) + 2) * R_bound / 2) * abs(n) @ R_bound.T
        error = abs(alpha) * E_error + stray + stray.T + 1e-200
        radii = 1.01 * (abs(delta) * (1 - eye) + error).sum(axis=1)
        depth = np.max(radii - delta.diagonal(), initial=0)
        gram_norm = np.max((abs(gram) + gram_error).sum(axis=1), initial=0)
        return down(alpha - (1 + gamma(len(n) + 4)) * depth * gram_norm)


class BorderedSides(Sides):
    """[[±(A − vI) − diag(margin)·S², U], [Uᵀ, diag(corner)]], for the floor or ceiling v."""

    proof = "inertia"

    def __init__(self, enclosure: Enclosure, correction: Correction) -> None:
        super().__init__(enclosure)
        self._stretch = Stretch(correction)
        # If U were orthonormal, P⁻² would be I + U·diag(these)·Uᵀ.
        excess = (1 + correction.c) ** -2.0 - 1
        self._kept = (abs(excess) > _NEGLIGIBLE) & correction.U.any(axis=0)
        self._U, self._excess = correction.U[:, self._kept], excess[self._kept]
        self.border = len(self._excess)

    @cached_property
    def pattern(self) -> Any:
        return self._bordered(self.enclosure.A, np.ones(self.border))

    def _bordered(self, M: Any, corner: Array) -> Any:
        if not self.border:
            return M
        if not sparse.issparse(M):
            return np.block([[M, self._U], [self._U.T, np.diag(corner)]])
        blocks = [[M, self._U], [self._U.T, np.diag(corner)]]
        return sparse.block_array(
            [list(map(sparse.csr_array, row)) for row in blocks], format="csr"
        )

    def _prove(self, inertia: Any, side: Side, value: float, margin: Any) -> SideBound:
        A, squares, sign = self.enclosure.A, self.enclosure.scale**2, SIGNS[side]
        shifts, corner = sign * value + margin * squares, sign / (value * self._excess)
        # With these weights, no entry of the border is larger than those of the matrix.
        weights = (squares + value) ** -0.5
        border_weights = 1 / (abs(self._U) * weights[:, None]).max(axis=0)
        weights = np.append(weights, border_weights)
        require(1e-100 < weights.min() <= weights.max() < 1e100, "the basis is out of range")
        M = self._bordered(sign * A - sparse.diags_array(shifts), corner)
        negative, error = inertia(M, weights, int((corner < 0).sum()))
        error, corner_error = np.split(1.01 * error / weights**2, [len(squares)])

        # With its error added, M has at most that many eigenvalues that are not positive. If its
        # corner has them all, then its Schur complement ±(A − vI) − U·corner⁻¹·Uᵀ is definite.
        corner = corner + (corner_error + gamma(2) * (abs(corner) + corner_error))
        if not (negative <= (corner < 0).sum() and abs(corner).min(initial=1) > 0):
            raise NotDefinite(side)
        n = np.zeros(len(self._kept))
        n[self._kept] = 1 / corner - gamma(2) / abs(corner)
        subtracting = gamma(5) * (value + margin * squares + abs(A.diagonal()))
        rounding = 1.01 * ((error + subtracting) / squares + self.enclosure.error)
        alpha = down(sign * value - uncovered(rounding, margin, squares))
        return SideBound(sign * self._stretch.least(alpha, n), rounding)
