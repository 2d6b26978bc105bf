"""The untrusted search for a bound on H⁻¹: weights that make H dominant, or a floor under it."""

from contextlib import suppress
from typing import Any

import numpy as np
import scipy.sparse as sparse
from numpy.typing import ArrayLike

from kappastar.certificates.weights import TooSlow, balancing_signs, rough_weights
from kappastar.checker.failure import NotDefinite, ProofError
from kappastar.checker.given import magnitude_of
from kappastar.checker.inverse import Dominance, Floor
from kappastar.checker.system import System
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Apply, Array
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.factor import analysed
from kappastar.linalg.fill import Fill, predict
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.linalg.product import LEAST_COMPILED
from kappastar.runtime.budget import Budget
from kappastar.runtime.memory import memory_limit

# Without H's preconditioner, weights are sought for only so many steps.
_JACOBI_STEPS = 100
# At a unit diagonal, a factor with k entries to a row hides about k roundings of H's row sums, and
# its fill adds about √k to those. The first floor allows these multiples of each.
_OVER_SUMS, _OVER_FILL = 8, 30
# Later floors are these multiples of the rounding that a factorisation has measured.
_OVER_ROUNDING = (4, 1.1)
# So many steps of inverse iteration find the least eigenvalue, and a higher floor is this share.
_INVERSE_STEPS, _RAISED = 8, 0.25


class NoProof(Exception):
    """Its message is the cause."""


def signs_of(system: System) -> Array | None:
    """Signs that turn H into its comparison matrix C, which has −|Hᵢⱼ| beside the diagonal."""
    H = system.entries
    if not sparse.issparse(H):
        return None
    if np.count_nonzero(H.data > 0) == H.shape[0]:
        return np.ones(H.shape[0])
    return balancing_signs(H, "floor")


def dominance(
    system: System, times: Apply, precondition: Apply, steps: int, budget: Budget
) -> Dominance | None:
    """From a rough solve of Cw = √D, which is one size for all rows at a unit diagonal."""
    run = ConjugateGradients(times, np.sqrt(system.diagonal), precondition)
    with suppress(TooSlow, ProofError):
        if (weights := rough_weights(run, steps, budget, "proof by dominance")) is not None:
            return Dominance(system, {"weights": weights})
    return None


def unbalanced_dominance(system: System, budget: Budget) -> Dominance | None:
    """For a C that is no signed H. If it is indefinite, as is usual, the first steps show it."""
    if not sparse.issparse(system.entries):
        return None
    D, magnitude = system.diagonal, magnitude_of(system.entries)
    return dominance(
        system, lambda w: 2 * D * w - magnitude @ w, lambda r: r / D, _JACOBI_STEPS, budget
    )


class Floors:
    """Floors under one matrix, on one ordering. Each keeps its factor if the storage allows."""

    def __init__(self, system: System, storage: float, budget: Budget) -> None:
        H, self._system = system.entries, system
        compiled = sparse.issparse(H) and H.nnz >= LEAST_COMPILED
        plan = analysed(H, budget, uses=1, compiled=compiled, keep=False)
        if plan is None or (plan.method == "dense" and plan.peak_bytes() > memory_limit()):
            raise NoProof(
                "H is not diagonally dominant under any scaling that was found, and its factor "
                "would not fit in memory, or would take more than a few minutes"
            )
        # The simplicial method can only count a factor by making it, and is only for small ones.
        is_small = plan.method == "simplicial"
        self._plan, self.fill = plan, predict(H) if is_small else Fill.of(H, plan)
        fits = is_small or plan.peak_bytes(keep=True) <= memory_limit()
        self._keep = fits and self.fill.entries <= storage

    def lowest(self, budget: Budget) -> Floor:
        """Just above rounding. The twice-precise residual needs no more, and it barely moves H."""
        D, terms = self._system.diagonal, 4 + self.fill.flops / self.fill.entries
        roots = np.sqrt(D)
        sums = self._system.couplings(1 / roots) * roots
        guess = UNIT_ROUNDOFF * terms * (_OVER_SUMS * sums + _OVER_FILL * terms**0.5 * D)
        guess += _OVER_ROUNDING[0] * self._system.doubt(1 / roots) * roots
        found = self._tried(guess, budget)
        if found is not None and (_OVER_ROUNDING[-1] * found.rounding < guess).all():
            return found
        if found := found or self._tried(UNIT_ROUNDOFF**2 * D, budget):
            rounding = found.rounding
            for multiple in _OVER_ROUNDING:
                found = None  # which frees its factor
                found = self._tried(multiple * rounding, budget)
                if found is not None and (found.rounding < multiple * rounding).all():
                    return found
        raise NoProof(
            "rounding hides whether H is positive definite. Give any null space with --nullspace "
            "(nullspace=), or regularise H with --shift (shift=)"
        )

    def raised(self, floor: Floor, solve: Apply, budget: Budget) -> Floor | None:
        """A floor near the least eigenvalue, for a tolerance that the lowest cannot prove."""
        D = self._system.diagonal
        v = np.random.default_rng(0).standard_normal(len(D)) / np.sqrt(D)
        for _ in range(_INVERSE_STEPS):
            v = solve(D * v)
            v /= np.sqrt(v @ (D * v))
        least = v @ (self._system.entries @ v)
        higher = np.maximum(floor.evidence["floor"], _RAISED * least * D)
        found = self._tried(higher, budget) if np.isfinite(least) else None
        return found if found is not None and (found.rounding < higher).all() else None

    def _tried(self, floor: Array, budget: Budget) -> Floor | None:
        if not (floor < self._system.diagonal).all():
            return None
        budget.require(self.fill.factor_cost)
        budget.charge(self.fill.factor_cost)
        with suppress(NotDefinite):
            watch = budget.watcher("factorising")
            return Floor(self._system, {"floor": floor}, self._plan, watch, keep=self._keep)
        return None


class FloorFactor(Preconditioner):
    """The factor that proved a floor, which is that of a matrix next to H."""

    name = "cholesky"

    def __init__(self, floor: Floor, fill: Fill) -> None:
        self._factor: Any = floor.factor
        self._unit, self._size, self._fill = floor.unit, len(floor.rounding), fill

    @property
    def shape(self) -> tuple[int, int]:
        return self._size, self._size

    @property
    def storage(self) -> int:
        return round(self._fill.entries)

    def solve(self, B: ArrayLike) -> Array:
        return self._unit * self._factor.solve(self._operand(B))

    def cost(self, columns: int = 1) -> float:
        return self._fill.solve_cost(columns)
