"""A null space that a certificate records, and what projecting it off does to the matrix.

Stored entries are singular only up to rounding. So the claims are about PᵀHP, for the exact
projector P = I − Z C Yᵀ off the span of the recorded basis Z, where C = (YᵀZ)⁻¹. With R = H·Z,

    PᵀHP − H = −Y Cᵀ Rᵀ − R C Yᵀ + Y Cᵀ (ZᵀR) C Yᵀ.

Y is Z, so that P is orthogonal, unless the certificate calls it oblique. P is then orthogonal
at a unit diagonal, and so does not spread the rounding of heavy rows over light ones.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse
from scipy.linalg import solve_triangular

from kappastar.checker.arrays import Data, stored, stored_indices
from kappastar.checker.failure import ProofError, require
from kappastar.checker.rounding import Array, gamma

Apply = Callable[[Any], Any]

# A claim about PᵀHP would mislead if P took out more than single precision or six digits explain.
_LARGEST_RESIDUAL = 2.5e-5
# P had better be oblique if the residual is beyond double precision's, and that halves the change.
_COARSE_RESIDUAL, _OBLIQUE_GAIN = 1e-10, 2
# For each term of a sum, more than underflow can lose.
_UNDERFLOW = 1e-300


class NullBasis(NamedTuple):
    Z: Any
    """Dense, or sparse with one entry to a row."""
    skew: float
    """At least the largest row sum of |C − I|."""
    oblique: bool = False

    @classmethod
    def of(cls, Z: Any, *, oblique: bool = False) -> "NullBasis":
        size, count = Z.shape
        require(0 < count < size, "the null space is empty, or is everything")
        require(abs(Z).max() <= 2, "the null basis is not orthonormal")
        ones = np.ones(count)
        miss = abs(Z.T @ Z - sparse.eye_array(count)) @ ones
        miss = 1.01 * (miss + gamma(size) * (abs(Z).T @ (abs(Z) @ ones))).max() + 1e-200
        require(miss < 0.01, "the null basis is not orthonormal")
        return cls(Z, 1.02 * miss, oblique)

    @property
    def dimension(self) -> int:
        return self.Z.shape[1]

    def change(self, H: Any, rounding: Apply, forwards: Apply, backwards: Apply) -> float:
        """At least ‖F·(PᵀHP − H)·Fᵀ‖, for a matrix F with |F|·x ≤ `forwards(x)`.

        `backwards` does the same for Fᵀ. H is as computed, and `rounding(X)` bounds the error of
        its product with any matrix of magnitudes X, that of H itself included.
        """
        self.require_null(H)
        return self._change(H, self.dual(H), rounding, forwards, backwards)

    def require_null(self, H: Any) -> None:
        residual = unit_residuals(H, self.Z).max()
        require(
            residual <= _LARGEST_RESIDUAL,
            "H does not annihilate the null basis: at a unit diagonal, the relative residual is "
            f"{residual:.2g}",
        )

    def by_inverse(self, v: Array) -> Array:
        """At least |C|·v, for v ≥ 0."""
        return v + self.skew * v.max() + _UNDERFLOW * self.Z.shape[0]

    def change_times(self, R: Any, dual: "NullBasis", rounding: Apply, x: Array) -> Array:
        """At least |PᵀHP − H|·x, once 1% is added. R is |H·Z| as computed, and x ≥ 0."""
        Z, Y, lost = abs(self.Z), abs(dual.Z), _UNDERFLOW * self.Z.shape[0]
        along = dual.by_inverse(Y.T @ x)
        first = R @ along + rounding(Z @ along + lost)
        second = dual.by_inverse(R.T @ x + Z.T @ (rounding(x) + first))
        return first + Y @ second + lost

    def dual(self, H: Any) -> "NullBasis":
        """Y, with a bound on the row and column sums of |C − I|."""
        dual = self._oblique(_roots(H) ** 2) if self.oblique else self
        if dual is None:
            raise ProofError("the null basis has no oblique projector")
        return dual

    def gains_by_oblique(self, H: Any) -> bool:
        """Advice for whoever writes a certificate. Either projector gives true bounds."""
        is_coarse = unit_residuals(H, self.Z).max() > _COARSE_RESIDUAL
        if not is_coarse or (oblique := self._oblique(_roots(H) ** 2)) is None:
            return False
        weights = sparse.diags_array(1 / _roots(H))
        straight, slanted = (
            self._change(H, dual, lambda X: 0 * X, weights.dot, weights.dot)
            for dual in (self, oblique)
        )
        return bool(_OBLIQUE_GAIN * slanted < straight)

    def _oblique(self, diagonal: Array) -> "NullBasis | None":
        """Y ≈ D Z (ZᵀDZ)⁻¹. Any Y will do for which YᵀZ is near I."""
        Z, ones = self.Z, np.ones(self.dimension)
        Y = sparse.diags_array(diagonal / diagonal.max()) @ Z
        if sparse.issparse(Z):
            Y = Y @ sparse.diags_array(1 / np.maximum((Y * Z).sum(axis=0), _UNDERFLOW))
        else:
            Y = Y @ np.linalg.pinv(Z.T @ Y)
        miss = abs(Y.T @ Z - sparse.eye_array(self.dimension))
        miss = miss + gamma(Z.shape[0]) * (abs(Y).T @ abs(Z))
        worst = 1.01 * np.maximum(miss @ ones, miss.T @ ones).max() + 1e-200
        return NullBasis(Y, 1.02 * worst) if worst < 0.01 else None

    def _change(
        self, H: Any, dual: "NullBasis", rounding: Apply, forwards: Apply, backwards: Apply
    ) -> float:
        Z, R = abs(self.Z), abs(H @ self.Z)
        # The norm of a symmetric matrix is at most its largest row sum.
        x = backwards(np.ones(Z.shape[0]))
        by_rows = forwards(self.change_times(R, dual, rounding, x)).max()
        if sparse.issparse(Z) or dual is not self:
            return 1.01 * by_rows

        # For many dense vectors, norms lose far less than magnitudes do.
        R, length = R + rounding(Z), 1 + self.skew
        framed_Z = length * np.sqrt(x.max() * forwards(np.ones(len(x))).max())
        by_norms = framed_Z * (2 * _norm(forwards(R)) + framed_Z * _norm(R))
        return 1.01 * min(by_rows, length**3 * by_norms + 1e-100)

    def within_blocks(self, slot: Any) -> Any:
        """For each block of a slot without copies, how many of the vectors lie wholly in it."""
        block_of = np.full(self.Z.shape[0], -1)
        block_of[slot] = np.arange(len(slot))[:, None, None]
        support = sparse.csc_array(self.Z)
        blocks, starts = block_of[support.indices], support.indptr[:-1]
        least, most = np.minimum.reduceat(blocks, starts), np.maximum.reduceat(blocks, starts)
        return np.bincount(least[(least == most) & (least >= 0)], minlength=len(slot))


def unit_residuals(H: Any, Z: Any) -> Array:
    """‖Ĥw‖ over ‖|Ĥ||w|‖, for H scaled to a unit diagonal and an orthonormal basis w of Z's span.

    So neither a heavy row nor a heavy null vector can hide a light one that is not null. Vector j
    is what column j adds to those before it. This is a test of meaning, and no part of a bound.
    """
    roots = _roots(H)
    weights = sparse.diags_array(1 / roots)
    if sparse.issparse(Z):  # whose columns are orthogonal under any scaling
        H, W = sparse.csr_array(H), sparse.csc_array(Z * roots[:, None])
        W = W @ sparse.diags_array(1 / abs(W).max(axis=0).toarray().ravel())
    else:
        W = Z * roots[:, None]
        W = W / abs(W).max(axis=0)
        # Substitution keeps each row as accurate as it was, which the factor Q would not.
        R = np.asarray(np.linalg.qr(W, mode="r"))
        if not (np.isfinite(R).all() and R.diagonal().all()):
            return np.ones(Z.shape[1])
        W = solve_triangular(R, W.T, trans="T").T
    X = weights @ W
    images = weights @ (H @ X), weights @ (abs(H) @ abs(X))
    found, uncancelled = (np.sqrt((M * M).sum(axis=0)) for M in images)
    # On an empty row nothing cancels, and the vector's own length is the measure.
    return found / np.maximum(uncancelled, np.sqrt((W * W).sum(axis=0)))


def _roots(H: Any) -> Array:
    """Those of the diagonal. An empty row counts as the lightest."""
    roots = np.sqrt(abs(H.diagonal()))
    return np.where(roots > 0, roots, roots[roots > 0].min() if roots.any() else 1.0)


def _norm(magnitudes: Array) -> float:
    """Safe from underflow: a residual may be too small to square, and the frame magnifies it."""
    largest = magnitudes.max()
    return largest * np.linalg.norm(magnitudes / largest) if largest > 0 else largest


def stored_null_basis(header: Data, arrays: Data, size: int) -> NullBasis | None:
    if header.get("nullspace") is None:
        return None
    count, oblique = header["nullspace"]["dimension"], bool(header["nullspace"].get("oblique"))
    require(count < size, "the null space is empty, or is everything")
    if "null_labels" not in arrays:
        return NullBasis.of(stored(arrays, "null_basis", (size, count)), oblique=oblique)
    # Vector j is constant on the rows labelled j + 1.
    labels = stored_indices(arrays, "null_labels", size, count + 1)
    rows = np.flatnonzero(labels)
    values = np.bincount(labels)[labels[rows]] ** -0.5
    Z = sparse.csr_array((values, (rows, labels[rows] - 1)), (size, count))
    return NullBasis.of(Z, oblique=oblique)


def require_invertible(stack: Array) -> None:
    """Beside a null space a singular frame could pass a sandwich, and yet stand for no metric."""
    rows = abs(stack).max(axis=2, keepdims=True)
    require(1e-150 < rows.min() <= rows.max() < 1e150, "the frame is singular, or out of range")
    if stack.shape[1] == 1:
        return
    columns = abs(stack).max(axis=1, keepdims=True)
    require(columns.min() > 1e-150, "the frame is singular, or out of range")
    # Any R with ‖T·R − I‖ < 1 will do. This one does not depend on how H's rows are scaled.
    R = np.linalg.pinv(stack / columns, rcond=0) / columns.mT
    miss = abs(stack @ R - np.eye(stack.shape[1])) + gamma(stack.shape[1] + 1) * abs(stack) @ abs(R)
    require(miss.sum(axis=2).max() < 0.9, "the frame is singular")
