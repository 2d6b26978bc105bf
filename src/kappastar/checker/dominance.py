"""A side of the sandwich from one product, by weighted diagonal dominance.

For any positive weights w, every eigenvalue of a symmetric A is within Σ|Aᵢⱼ|wⱼ/wᵢ of some Aᵢᵢ,
where the sum is over j ≠ i. That is Gershgorin's theorem for diag(w)⁻¹·A·diag(w).
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.enclosure import Enclosure
from kappastar.checker.failure import NotDefinite, require
from kappastar.checker.given import magnitude_of, most_nonzeros_in_a_row
from kappastar.checker.rounding import Array, gamma
from kappastar.checker.sandwich import SIGNS, Side


class Discs(NamedTuple):
    """Gershgorin's discs of H̃, for whatever weights."""

    centres: Array
    couplings: Any
    """|A| without its diagonal, and enlarged by the rounding of a product with it."""
    widening: Array
    """How far beyond those of A they must reach."""

    @classmethod
    def of(cls, enclosure: Enclosure) -> "Discs":
        A = enclosure.A
        couplings = magnitude_of(A)
        if sparse.issparse(A):
            rows = np.arange(A.shape[0], dtype=A.indices.dtype).repeat(np.diff(A.indptr))
            couplings.data[rows == A.indices] = 0
        else:
            np.fill_diagonal(couplings, 0)
        couplings *= 1 + gamma(most_nonzeros_in_a_row(A) + 4)
        return cls(A.diagonal(), couplings, 1.01 * enclosure.error * enclosure.scale**2)

    def clearance(self, side: Side, value: float) -> Array:
        """At most the radius that each disc may have, if all are to stay on this side of it."""
        gap = SIGNS[side] * (self.centres - value)
        return gap - (self.widening + gamma(4) * abs(gap))

    def prove(self, side: Side, value: float, weights: Array) -> None:
        """Raise `NotDefinite` unless the weights show that no eigenvalue is beyond the value."""
        require(0 < value <= 1e120, f"the {side} is out of range")
        # Then underflow in a radius is far below the 1% in the widening.
        require(1e-100 < weights.min() <= weights.max() < 1e100, "the weights are out of range")
        if not (self.couplings @ weights / weights < self.clearance(side, value)).all():
            raise NotDefinite(side)
