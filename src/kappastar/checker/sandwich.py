"""Bounds on the eigenvalues of G⁻¹H, from a factorisation for each side.

A shifted matrix is factored in floating point, and the factorisation's backward error is taken off
the shift. That is the criterion of Rump, "Verification of positive definiteness", BIT 46 (2006).
Here the error is bounded afterwards, row by row, from the computed factor.
"""

import math
from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.enclosure import Enclosure
from kappastar.checker.failure import NotDefinite, require, require_room
from kappastar.checker.rounding import Array, down, gamma, up
from kappastar.cholesky import Analysis, Inertia, Watch, analyse
from kappastar.cholesky.simplicial import BYTES_PER_ENTRY

Side: TypeAlias = Literal["floor", "ceiling"]
SIDES: tuple[Side, Side] = ("floor", "ceiling")
SIGNS = {"floor": 1, "ceiling": -1}
"""Each side says that sign·(H − value·G) is positive definite."""


class Sandwich(NamedTuple):
    """floor·G ⪯ H ⪯ ceiling·G."""

    floor: float
    ceiling: float

    @property
    def ratio(self) -> float:
        return up(self.ceiling / self.floor) if self.floor > 0 else math.inf


class SideBound(NamedTuple):
    """A claimed floor or ceiling, moved outwards by all that rounding hides."""

    value: float
    rounding: Array | None = None
    """With this much margin, rounding would have cost nothing. None if the side takes no margin."""


class Sides(ABC):
    """The two matrices that a sandwich needs factored. They share a pattern, and so a plan.

    A margin takes diag(margin)·S² off such a matrix beforehand. Each row then pays for its own
    rounding, where otherwise all would pay for the worst.
    """

    proof = "factorisation"
    """Its name in a certificate."""
    border = 0
    """How many dense rows follow those of H."""

    def __init__(self, enclosure: Enclosure) -> None:
        self.enclosure = enclosure

    @property
    def unbordered(self) -> Any:
        """A matrix with their pattern, but for the border."""
        return self.enclosure.A

    def _pattern(self) -> Any:
        return self.unbordered

    def required_margin(self, value: float) -> Array | None:
        """What is known beforehand of the margin, if the side proves nothing without one."""
        return None

    def plan(self, order: Any = None, watch: Watch = None, method: Any = None) -> Analysis:
        """`order` may be any permutation of H's rows."""
        return analyse(self._pattern(), order, self.border, watch, method, uses=len(SIDES))

    def plan_within(self, most_bytes: float, order: Any = None, method: Any = None) -> Analysis:
        """Raises `TooLarge`. The simplicial method can only count a factor by making it."""
        plan, job = self.plan(order), "the certificate's factorisation"
        if plan.method == "multifrontal" and method == "simplicial":
            require_room(BYTES_PER_ENTRY * plan.entries, most_bytes, job)
        elif plan.method != "simplicial":  # which is only chosen for a small factor
            require_room(plan.peak_bytes(), most_bytes, job)
        return plan if method is None else self.plan(order, method=method)

    def prove(
        self, plan: Analysis, side: Side, value: float, margin: Any = 0.0, watch: Watch = None
    ) -> SideBound:
        """Raises `NotDefinite` if the factorisation refutes the value."""
        require(0 < value <= 1e120, f"the {side} is out of range")
        require(0 <= np.min(margin) <= np.max(margin) < 1, "the margin is out of range")

        # The floor bounds all but the eigenvalues of the null space, which are exactly zero.
        spared = self.enclosure.nullity if side == "floor" else 0

        def inertia(M: Any, weights: Array, most_negative: int = 0) -> Inertia:
            try:
                found = plan.inertia(M, weights, most_negative + spared, watch)
                return found._replace(negative=found.negative - spared)
            except np.linalg.LinAlgError:
                raise NotDefinite(side) from None

        return self._prove(inertia, side, value, margin)

    @abstractmethod
    def _prove(self, inertia: Any, side: Side, value: float, margin: Any) -> SideBound: ...


class FramedSides(Sides):
    """A − aI − diag(margin)·S², and bI − A."""

    def _prove(self, inertia: Any, side: Side, value: float, margin: Any) -> SideBound:
        A, scale, error = self.enclosure.A, self.enclosure.scale, self.enclosure.error
        squares = scale**2
        if side == "ceiling":
            ones = np.ones(len(scale))
            above = inertia(sparse.diags_array(value * ones) - A, ones).error
            return SideBound(up(value + above.max() + error * squares.max() + gamma(1) * value))
        shifts = value + margin * squares
        below = inertia(A - sparse.diags_array(shifts), 1 / scale).error
        rounding = 1.01 * (below + error + gamma(5) * (shifts + abs(A.diagonal())) / squares)
        uncovered = 1.01 * (np.maximum(rounding - margin, 0) * squares).max()
        return SideBound(down(value - uncovered), rounding)
