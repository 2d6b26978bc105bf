"""Two proofs that a `System`'s M is definite, each of which bounds M⁻¹s entry by entry."""

from abc import ABC, abstractmethod

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.arrays import Data, stored, stored_permutation
from kappastar.checker.failure import NotDefinite, require, require_room
from kappastar.checker.rounding import Array, down, gamma, lengths, up
from kappastar.checker.system import System
from kappastar.cholesky import Analysis, Watch, analyse

LOST = 2.0**-1021
"""More than one operand or one result can lose to underflow."""
# Rows whose diagonal entries are this far apart are worth the products of a Jacobi step.
_UNEVEN = 1e8


class InverseBound(ABC):
    proof: str
    """Its name in a certificate."""

    def __init__(self, system: System, evidence: Data) -> None:
        self.system, self.evidence = system, evidence

    def __call__(self, size: Array) -> Array:
        """At least |M⁻¹s|, for any s with |s| ≤ size."""
        D, bound = self.system.diagonal, self.plain(size)
        if D.max() < _UNEVEN * D.min():
            return bound
        # M⁻¹s = D⁻¹s + M⁻¹(D − M)D⁻¹s. This keeps the residual of a heavy row off the light ones.
        first = up(size / D) + LOST
        return np.minimum(bound, up(first + self.plain(self.system.couplings(first))))

    @abstractmethod
    def plain(self, size: Array) -> Array:
        """The same, with no product."""


class Dominance(InverseBound):
    """If w > 0 has c = Dw − |M − D|w > 0, then |M⁻¹s| ≤ w·max(|s|/c).

    For D⁻¹|M − D| then has a spectral radius below 1, and its Neumann series dominates that of M.
    """

    proof = "dominance"

    def __init__(self, system: System, evidence: Data) -> None:
        w = stored(evidence, "weights", system.diagonal.shape)
        super().__init__(system, {"weights": w})
        require(w.min() > 0, "the weights are not positive")
        self._weights = w = w.copy()  # which no caller can change once they have passed
        self._clearance = down(system.diagonal * w) - system.couplings(w)
        require(self._clearance.min() > 0, "the weights do not make H diagonally dominant")

    def plain(self, size: Array) -> Array:
        return self._weights * up((size / self._clearance).max() + LOST) + LOST


class Floor(InverseBound):
    """If M ⪰ F = diag(f) with f > 0, then |M⁻¹s|ᵢ ≤ ‖F^-½·s‖/√fᵢ.

    M less the evidence's `floor` is factored, and f is what rounding leaves of that floor. The
    constructor raises `NotDefinite` if a pivot is not positive.
    """

    proof = "floor"

    def __init__(
        self,
        system: System,
        evidence: Data,
        plan: Analysis | None = None,
        watch: Watch = None,
        *,
        keep: bool = False,
    ) -> None:
        """A plan for another pattern refuses the matrix, so none can make a proof false."""
        D, H = system.diagonal, system.entries
        floor, plan = stored(evidence, "floor", D.shape), plan or _plan(system, evidence)
        order = {"elimination_order": plan.order} if plan.method == "multifrontal" else {}
        super().__init__(system, {"floor": floor, **order})
        require(((floor > 0) & (floor < D)).all(), "the floor is out of range")
        # A power of two puts the diagonal around 1, where the factor's underflow costs least.
        root = 2.0 ** -(int(np.frexp(D.min())[1] + np.frexp(D.max())[1]) // 4)
        self.unit = root * root
        if sparse.issparse(H):
            shifted = H - sparse.diags_array(floor)
            shifted.data *= self.unit
        else:
            shifted = H * self.unit
            np.fill_diagonal(shifted, (D - floor) * self.unit)
        weights = 1 / np.sqrt(D)
        try:
            inertia = plan.inertia(shifted, weights / root, 0, watch, keep=keep)
        except np.linalg.LinAlgError:
            raise NotDefinite("floor") from None
        self.factor = inertia.factor
        """If it was to `keep` it: that of M less the floor, times `unit`. No proof uses it."""
        # By Gershgorin's theorem, a symmetric Δ is at least −diag(|Δ|w/w) for any w > 0.
        lost = (inertia.error / weights + system.doubt(weights)) / weights + gamma(1) * D
        self.rounding = 1.01 * lost
        """What that takes off the floor. Where it takes all, there is no bound."""
        left = floor - self.rounding
        self._roots = np.sqrt(left) if left.min() > 0 else None

    def plain(self, size: Array) -> Array:
        roots = self._roots
        require(roots is not None, "rounding leaves nothing of the floor")
        assert roots is not None
        return up(lengths(size / roots + LOST) * (1 + gamma(len(size)))) / roots + LOST


def _plan(system: System, evidence: Data) -> Analysis:
    H, name = system.entries, "elimination_order"
    if name in evidence:
        plan = analyse(H, stored_permutation(evidence, name, H.shape[0]), method="multifrontal")
    else:
        plan = analyse(H, uses=1)
    if plan.method != "simplicial":  # which is only chosen for a small factor
        require_room(plan.peak_bytes(), system.given.most_bytes, "the certificate's factorisation")
    return plan
