"""A null space that a certificate records, and what projecting it off does to the matrix.

Stored entries are singular only up to rounding. So the claims are about P·H·P, where P is the exact
orthogonal projector off the span of the recorded basis Z. With C = (ZᵀZ)⁻¹ and R = H·Z,

    P·H·P − H = −Z C Rᵀ − R C Zᵀ + Z C (ZᵀR) C Zᵀ.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.arrays import Data, stored, stored_indices
from kappastar.checker.failure import require
from kappastar.checker.rounding import Array, gamma

Apply = Callable[[Any], Any]


class NullBasis(NamedTuple):
    Z: Any
    """Dense, or sparse with one entry to a row."""
    skew: float
    """At least the largest row sum of |C − I|."""

    @classmethod
    def of(cls, Z: Any) -> "NullBasis":
        size, count = Z.shape
        require(0 < count < size, "the null space is empty, or is everything")
        require(abs(Z).max() <= 2, "the null basis is not orthonormal")
        ones = np.ones(count)
        miss = abs(Z.T @ Z - sparse.eye_array(count)) @ ones
        miss = 1.01 * (miss + gamma(size) * (abs(Z).T @ (abs(Z) @ ones))).max() + 1e-200
        require(miss < 0.01, "the null basis is not orthonormal")
        return cls(Z, 1.02 * miss)

    @property
    def dimension(self) -> int:
        return self.Z.shape[1]

    def change(self, H: Any, rounding: Apply, forwards: Apply, backwards: Apply) -> float:
        """At least ‖F·(P·H·P − H)·Fᵀ‖, for a matrix F with |F|·x ≤ `forwards(x)`.

        `backwards` does the same for Fᵀ. H is as computed, and `rounding(X)` bounds the error of
        its product with any matrix of magnitudes X, that of H itself included.
        """
        Z, R = abs(self.Z), abs(H @ self.Z)

        def inverse_gram(v: Array) -> Array:
            return v + self.skew * v.max()

        # The norm of a symmetric matrix is at most its largest row sum.
        x = backwards(np.ones(Z.shape[0]))
        along = inverse_gram(Z.T @ x)
        first = R @ along + rounding(Z @ along)
        second = inverse_gram(R.T @ x + Z.T @ (rounding(x) + first))
        by_rows = forwards(first + Z @ second).max()
        if sparse.issparse(Z):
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


def _norm(magnitudes: Array) -> float:
    """Safe from underflow: a residual may be too small to square, and the frame magnifies it."""
    largest = magnitudes.max()
    return largest * np.linalg.norm(magnitudes / largest) if largest > 0 else largest


def stored_null_basis(header: Data, arrays: Data, size: int) -> NullBasis | None:
    if header.get("nullspace") is None:
        return None
    count = header["nullspace"]["dimension"]
    require(count < size, "the null space is empty, or is everything")
    if "null_labels" not in arrays:
        return NullBasis.of(stored(arrays, "null_basis", (size, count)))
    # Vector j is constant on the rows labelled j + 1.
    labels = stored_indices(arrays, "null_labels", size, count + 1)
    rows = np.flatnonzero(labels)
    values = np.bincount(labels)[labels[rows]] ** -0.5
    return NullBasis.of(sparse.csr_array((values, (rows, labels[rows] - 1)), (size, count)))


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
