"""The exact matrix of a linear system: its residuals, and how far its computed entries are off.

H is the user's own, as `Given` defines it. Beside a null basis Z the system's matrix is K = PHP,
for the exact orthogonal projector P = I − Q off Z, where Q = Z C Zᵀ and C = (ZᵀZ)⁻¹. Otherwise K is
H. M is K plus a positive *pin* on one diagonal entry for each column of Z. If M is definite, then K
is semidefinite with just that null space, and K·M⁻¹s = s for every s in its range.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.arrays import Data, stored, stored_indices
from kappastar.checker.balls import PADDING, Ball, Entries, product
from kappastar.checker.failure import require, require_room_to_form
from kappastar.checker.given import Given, by_content, symmetrised
from kappastar.checker.rounding import Array, gamma, up

# A dense matrix is compared with its transpose in strips this wide, which stay in the cache.
_STRIP = 64


class System:
    """`entries` is M as computed, exactly symmetric, and D is its `diagonal`."""

    def __init__(self, given: Given, arrays: Data) -> None:
        require(not given.is_operator, "a solution's proof needs the entries, not an operator")
        require(given.gram or given.A.shape[0] == given.size, "the matrix is not square")
        require(given.null is None or not given.null.oblique, "its projector must be orthogonal")
        self.given, A = given, by_content(given.A)
        H, self._roundings = A, 4  # the symmetric part, the shift and the pins; and one spare
        if given.gram:
            self._A, self._transposed = Entries(A), Entries(A.T)
            require_room_to_form(float(self._A.terms.max()) ** 2, given.most_bytes, "AᵀA")
            H = by_content(A.T @ A)
            self._roundings += int(self._transposed.terms.max())
        H = _symmetric_part(H)
        self.is_symmetrised = not (given.gram or H is A)
        if H is A:  # A dense one is quicker to read by columns.
            self._A = self._transposed = Entries(A if sparse.issparse(A) else A.T)
        elif not given.gram:
            self._A, self._transposed = Entries(A), Entries(A.T)
        self._added: Any = abs(given.shift)
        if given.shift:
            H = _plus_diagonal(H, np.full(given.size, given.shift))
        self.null = None if given.null is None else _Projection(self, H)
        if self.null is not None:
            pins = np.zeros(given.size)
            rows = stored_indices(arrays, "pins", given.nullity, given.size)
            pins[rows] = stored(arrays, "pin_values", rows.shape)
            require(pins[rows].min() > 0, "a pin is not positive")
            H, self._added = _plus_diagonal(H, pins), self._added + pins
        self.entries, self.diagonal = H, H.diagonal()
        self._entries = self._A if H is A else Entries(H)
        in_range = PADDING < self.diagonal.min() <= self.diagonal.max() < np.inf
        require(in_range, "the diagonal of H is not positive, or is out of range")

    def right_side(self, b: Ball, *, least_squares: bool) -> Ball:
        require(self.given.gram or not least_squares, "least squares needs gram")
        rows = self.given.A.shape[0 if least_squares else 1]
        require(len(b.high) == rows, f"its b has {len(b.high)} rows, not {rows}")
        return product(self._transposed, b) if least_squares else b

    def less(self, r: Ball, x: Array) -> Ball:
        """r − Hx, up to a vector in the span of Z."""
        if self.given.gram:
            r = r.plus(self._transposed, Ball(np.zeros(self.given.A.shape[0])).less(self._A, x))
        elif self._A is self._transposed:
            r = r.less(self._A, x)
        else:
            r = r.less(self._A, x / 2).less(self._transposed, x / 2)
        if self.given.shift:
            r = r.less(self._shift, x)
        return r if self.null is None else self.null.reduced(r)

    def doubt(self, v: Array) -> Array:
        """At least |M − `entries`|·v, for v ≥ 0."""
        own = self.rounding(v)
        return own if self.null is None else own + self.null.change(v)

    def couplings(self, v: Array) -> Array:
        """At least |M − D|·v."""
        return (self._entries.above(v) - self.diagonal * v) + self.doubt(v)

    def rounding(self, v: Array, more: int = 0) -> Array:
        """At least the error of forming H, and of so many `more` roundings, times v."""
        uncancelled = self._A.above(v)
        if self.given.gram:
            uncancelled = self._transposed.above(uncancelled) + PADDING * v.sum()
        elif self._A is not self._transposed:
            uncancelled = (uncancelled + self._transposed.above(v)) / 2
        return gamma(self._roundings + more) * (uncancelled + self._added * (v + PADDING))

    @cached_property
    def _shift(self) -> Entries:
        return Entries(sparse.diags_array(np.full(self.given.size, self.given.shift)))


class _Projection:
    """What the null basis adds. Each method's v is nonnegative."""

    def __init__(self, system: System, H: Any) -> None:
        basis = system.given.null
        assert basis is not None
        basis.require_null(H)
        self._basis, self._Z, self._transposed = basis, Entries(basis.Z), Entries(basis.Z.T)
        self._system, self._R, self._terms = system, abs(H @ basis.Z), int(Entries(H).terms.max())

    def change(self, v: Array) -> Array:
        """At least |K − H|·v."""
        return 1.01 * self._basis.change_times(self._R, self._basis, self._rounding, v)

    def reduced(self, r: Ball) -> Ball:
        """r − Zt, which has the same projection for any t. Twice leaves little along Z."""
        for _ in range(2):
            r = r.less(self._Z, self._transposed.A @ r.high)
        return r

    def residual(self, r: Ball, y: Ball) -> tuple[Array, Array]:
        """At least |P(r + HQy)|, which is |Pb − Ky| for r = b − Hy; and at least |Qy|."""
        along = self._along(y)
        outside = self._Z.above(along)
        moved = 1.01 * (self._R @ along + self._rounding(outside))
        r = r._replace(radius=r.radius + moved)
        return up(r.above() + self._Z.above(self._along(r))), outside

    def projected(self, v: Array) -> Array:
        """At least |P|·v."""
        return up(v + self._Z.above(self._basis.by_inverse(self._transposed.above(v))))

    def _along(self, y: Ball) -> Array:
        """At least |C Zᵀy|."""
        return up(self._basis.by_inverse(product(self._transposed, y).above()))

    def _rounding(self, v: Array) -> Array:
        return self._system.rounding(v, self._terms)


def _symmetric_part(A: Any) -> Any:
    """A itself, if it is symmetric."""
    if not sparse.issparse(A):
        strips = (slice(i, i + _STRIP) for i in range(0, len(A), _STRIP))
        if all(np.array_equal(A[s, s.start :], A[s.start :, s].T) for s in strips):
            return A
    return symmetrised(A)


def _plus_diagonal(H: Any, diagonal: Array) -> Any:
    if sparse.issparse(H):
        return (H + sparse.diags_array(diagonal)).tocsr()
    H = H.copy()
    np.fill_diagonal(H, H.diagonal() + diagonal)
    return H
