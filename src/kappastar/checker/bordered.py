"""The sandwich for a low-rank correction of a sparse matrix, with nothing d × d formed.

The frame is P·T with P = I + U·diag(c)·Uᵀ, and the enclosure is that of H̃ = T H Tᵀ. The inertia of
H̃ bordered by U bounds H̃ by some αI + U·diag(n)·Uᵀ, which is chosen to be nearly αP⁻². What P makes
of that is then a matter of r × r matrices. U need not be orthonormal, but the bound is only tight
if it nearly is.
"""

import math
from functools import reduce
from typing import Any

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.enclosure import Enclosure
from kappastar.checker.failure import NotDefinite, require
from kappastar.checker.frames import Correction
from kappastar.checker.rounding import Array, down, gamma
from kappastar.checker.sandwich import SIGNS, Side, SideBound, Sides

# A vector whose correction is below this is left out of the border, whose corner would overflow.
_NEGLIGIBLE = 1e-14


class Stretch:
    """What the correction P does to the eigenvalues of αI + U·diag(n)·Uᵀ."""

    def __init__(self, correction: Correction) -> None:
        self._U, self._c = U, _ = correction
        # Inside this range, underflow is within the 1e-200 added to the errors.
        in_range = abs(U).max(initial=0) < 1e10 and abs(self._c).max(initial=0) < 1e10
        require(in_range, "the correction is out of range")
        # Summing in pieces takes 2√d roundings in place of d.
        pieces = np.array_split(U, math.isqrt(len(U)))
        self._gram = reduce(np.add, (piece.T @ piece for piece in pieces))
        lengths = np.sqrt(self._gram.diagonal() + 1e-280)
        self._gram_error = gamma(len(pieces) + len(pieces[0])) * np.outer(lengths, lengths) + 1e-200
        self._gram_norm = np.max((abs(self._gram) + self._gram_error).sum(axis=1), initial=0)

    def least(self, alpha: float, n: Array) -> float:
        """At most the least eigenvalue of P(αI + U·diag(n)·Uᵀ)P, which is αI + UΔUᵀ."""
        c, gram, gram_error, eye = self._c, self._gram, self._gram_error, np.eye(len(n))
        # P U = U R, and P² = I + U E Uᵀ.
        R, E = eye + c[:, None] * gram, 2 * c * eye + np.outer(c, c) * gram
        R_error = abs(c)[:, None] * (gram_error + gamma(1) * abs(gram)) + gamma(1) * abs(R) + 1e-200
        E_error = abs(np.outer(c, c)) * (gram_error + gamma(2) * abs(gram)) + gamma(3) * abs(E)
        delta = alpha * E + (R * n) @ R.T
        R_bound = abs(R) + R_error
        stray = (R_error + gamma(len(n) + 2) * R_bound / 2) * abs(n) @ R_bound.T
        error = abs(alpha) * (E_error + 1e-200) + stray + stray.T + 1e-200
        radii = 1.01 * (abs(delta) * (1 - eye) + error).sum(axis=1)
        depth = np.max(radii - delta.diagonal(), initial=0)
        return down(alpha - (1 + gamma(len(n) + 4)) * depth * self._gram_norm)

    def greatest(self, diagonal: Array) -> float:
        """At least the greatest eigenvalue of P·diag(diagonal)·P, for a diagonal ≥ 0.

        What P magnifies is its mean under each vector, which may be far below its largest entry.
        """
        means = np.einsum("i,ij,ij->j", diagonal, self._U, self._U) + 1e-280
        return 1.01 * (np.sqrt(diagonal.max()) + np.sqrt(self._gram_norm * self._c**2 @ means)) ** 2


class BorderedSides(Sides):
    """[[±(A − vI) − diag(margin)·S², U], [Uᵀ, diag(corner)]], for the floor or ceiling v.

    A margin goes on to the rows of the border, where it is relative to the corner.
    """

    proof = "inertia"

    def __init__(self, enclosure: Enclosure, correction: Correction) -> None:
        super().__init__(enclosure)
        self._stretch, excess = Stretch(correction), correction.excess
        self._kept = abs(excess) > _NEGLIGIBLE
        self._columns, self._excess = correction.U[:, self._kept], excess[self._kept]
        self.border = len(self._excess)

    def _pattern(self) -> Any:
        return self._bordered(self.unbordered, np.ones(self.border))

    def _bordered(self, M: Any, corner: Array) -> Any:
        if not self.border:
            return M
        blocks = [[M, self._columns], [self._columns.T, np.diag(corner)]]
        if not sparse.issparse(M):
            return np.block(blocks)
        return sparse.block_array([[*map(sparse.csr_array, row)] for row in blocks], format="csr")

    def _shifted(self, side: Side, value: float, margin: Array) -> tuple[Any, Array]:
        """The matrix within the border, and a diagonal that covers its error."""
        A, squares, sign = self.enclosure.A, self.enclosure.scale**2, SIGNS[side]
        taken = margin * squares
        error = gamma(5) * (value + taken + abs(A.diagonal())) + self.enclosure.error * squares
        return sign * A - sparse.diags_array(sign * value + taken), error

    def _border_error(self, weights: Array) -> Any:
        """A diagonal that covers the error of the border itself."""
        return 0.0

    def _hidden(self, uncovered: Array) -> float:
        """How far this diagonal, which the margin does not cover, may move an eigenvalue."""
        return self._stretch.greatest(uncovered)

    def _prove(self, inertia: Any, side: Side, value: float, margin: Any) -> SideBound:
        squares, sign = self.enclosure.scale**2, SIGNS[side]
        size, corner = len(squares), sign / (value * self._excess)
        units = np.append(squares, abs(corner))
        margin = margin * np.ones(len(units))
        M, forming = self._shifted(side, value, margin[:size])
        corner = corner - (margin * units)[size:]
        # With these weights, each row of the factor has a length near 1 unless it grows.
        weights = np.append(squares + value, units[size:]) ** -0.5
        require(1e-100 < weights.min() <= weights.max() < 1e100, "the correction is out of range")
        negative, error, _ = inertia(self._bordered(M, corner), weights, int((corner < 0).sum()))
        error = 1.01 * (error / weights**2 + self._border_error(weights))
        error[size:] += gamma(2) * (abs(corner) + error[size:])

        # With its error added, M has at most that many eigenvalues that are not positive. If its
        # corner has them all, then its Schur complement ±(A − vI) − U·corner⁻¹·Uᵀ is definite.
        corner = corner + error[size:]
        if not (negative <= (corner < 0).sum() and abs(corner).min(initial=1) > 0):
            raise NotDefinite(side)
        n = np.zeros(len(self._kept))
        n[self._kept] = 1 / corner - gamma(2) / abs(corner)
        error[:size] += forming
        rounding = 1.01 * error / units
        hidden = self._hidden((np.maximum(rounding - margin, 0) * units)[:size])
        if hidden == math.inf:
            return SideBound(-sign * math.inf, rounding)
        return SideBound(sign * down(self._stretch.least(sign * value, n) - hidden), rounding)
