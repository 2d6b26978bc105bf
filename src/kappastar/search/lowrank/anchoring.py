"""A better base for a correction, from the base's own solver.

Let H′ be H with r eigenvalues moved in among the others, in the frame of one base. By interlacing,
any base with its best correction has a κ on H of at most its plain κ on H′, with equality at that
base. So the best base for H′ is no worse, and can anchor the next round.
"""

import math
from dataclasses import dataclass

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.families.lowrank import Deflation
from kappastar.linalg.arrays import Apply, Array, Complex
from kappastar.linalg.eigenpairs import is_direct
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.search.lowrank.phases import Turn
from kappastar.search.surrogate import surrogate


@dataclass(frozen=True)
class Anchor:
    """In the frame of `base`, the Ritz pairs to move to `middle`: first those from the top."""

    base: FamilyMetric
    middle: float
    values: Array
    vectors: Array
    from_top: int
    kappa: float = math.inf
    """What that leaves, if it is known."""

    @classmethod
    def at(cls, deflation: Deflation) -> "Anchor":
        base, (low, high) = deflation.base, deflation.window
        assert isinstance(base, FamilyMetric)
        middle = math.sqrt(low) * math.sqrt(high)
        return cls(base, middle, *deflation.outliers, deflation.from_top, deflation.kappa)

    @classmethod
    def asked_by(cls, turn: Turn, from_top: int) -> "Anchor":
        """The correction that a witness asks for, which need not be on eigenvectors.

        To reach the pencil's (r + 1)-th eigenvalue, it must meet the r vectors above that.
        """
        pencil, rank = turn.pencil, len(turn.ratios) - 1
        Y = turn.Y[:, :rank] / np.linalg.norm(turn.Y[:, :rank], axis=0)
        high, X = _real_ritz_pairs(pencil.framed, pencil.phases(turn.angles) * Y)
        low, Y = _real_ritz_pairs(pencil.framed, Y)
        q = rank - from_top
        values, vectors = np.r_[high[q:], low[:q]], np.c_[X[:, q:], Y[:, :q]]
        return cls(pencil.base, pencil.deflation.kappa**-0.5, values, vectors, from_top)

    def moved(self, matrix: SPDMatrix) -> SPDMatrix:
        """H′, in the frame of the base.

        Low values rise by a term added to H̃, and high ones fall by a term added to H̃⁻¹. So H′ is
        definite however rough the vectors are.
        """
        framed, middle, p = Framed(matrix, self.base), self.middle, self.from_top
        high = self.vectors[:, :p] * np.sqrt(1 / middle - 1 / np.maximum(self.values[:p], middle))
        low = self.vectors[:, p:] * np.sqrt(middle - np.minimum(self.values[p:], middle))
        times, solve = _plus(_inverse_of_plus(framed.__matmul__, high), low), framed.inverse
        if solve is not None:
            solve = _inverse_of_plus(_plus(solve, high), low)
        formed = is_direct(matrix.size, len(self.values) + 1)
        return surrogate(matrix, times, solve, np.full(matrix.size, middle), formed=formed)


def _real_ritz_pairs(framed: Framed, Z: Complex) -> tuple[Array, Array]:
    """In ascending order, on the real space of as many dimensions that is nearest to Z's span."""
    basis = np.linalg.svd(np.hstack([Z.real, Z.imag]), full_matrices=False).U[:, : Z.shape[1]]
    values, rotation = np.linalg.eigh(basis.T @ (framed @ basis))
    return values, basis @ rotation


def _plus(apply: Apply, V: Array) -> Apply:
    """M + VVᵀ, from M."""
    return (lambda X: apply(X) + V @ (V.T @ X)) if V.size else apply


def _inverse_of_plus(apply_inverse: Apply, V: Array) -> Apply:
    """(M + VVᵀ)⁻¹, from M⁻¹, by Woodbury's formula."""
    if not V.size:
        return apply_inverse
    Z = apply_inverse(V)
    weighted = np.linalg.solve(np.eye(V.shape[1]) + V.T @ Z, Z.T)
    return lambda X: apply_inverse(X) - Z @ (weighted @ X)
