"""A point of the interior-point iteration, and the lower bounds that its multipliers give.

With H̃ = T H Tᵀ, the constraints are S₀ = H̃ − I ⪰ 0 and S₁ = K·H̃⁻¹ − I ⪰ 0. Both are geodesically
convex in G. Their multipliers are X₀ and X₁.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
import scipy.linalg

from kappastar.certificates.witnesses import Cut
from kappastar.families import FamilyMetric
from kappastar.families.exp import Stacks, blockwise, transposed
from kappastar.linalg import dense
from kappastar.linalg.arrays import Array, inverse
from kappastar.search.balancing import Columns
from kappastar.search.dense.cone import Cone

MultiplierRule: TypeAlias = Callable[[Array, Array], tuple[Array, Array]]
"""From S₀⁻¹ and S₁⁻¹ to X₀ and X₁."""


@dataclass(frozen=True)
class Program:
    """H is the user's matrix in the frame of `origin`, as well conditioned as we know it."""

    origin: FamilyMetric
    H: Array

    @cached_property
    def H_inverse(self) -> Array:
        factor = dense.cholesky_in_place(self.H.copy())
        if factor is None:
            raise np.linalg.LinAlgError
        return dense.inverse_in_place(factor)

    def point(self, frame: Stacks, K: float, multipliers: MultiplierRule) -> "PrimalDual | None":
        """None if it is not interior."""
        family = self.origin.family
        # Recomputed from H each time: a matrix updated in place drifts until its bounds are false.
        whitened = family.congruence(frame, self.H)
        if (below := dense.cholesky_in_place(dense.add_to_diagonal(whitened.copy(), -1))) is None:
            return None
        if (above := dense.cholesky_in_place(dense.add_to_diagonal(whitened / -K, 1))) is None:
            return None
        S0_inverse = dense.inverse_in_place(below)
        S1_inverse = dense.add_to_diagonal(dense.inverse_in_place(above), -1)
        X0, X1 = multipliers(S0_inverse, S1_inverse)
        Y, V = (dense.cholesky_in_place(X.copy()) for X in (X0, X1))
        if Y is None or V is None:
            return None
        floor, ceiling = Cone(family, X0, Y, S0_inverse), Cone(family, X1, V, S1_inverse)
        whitened_inverse = family.congruence(transposed(blockwise(inverse, frame)), self.H_inverse)
        energies = map(dense.trace_of_product, (X0, X1), (whitened, whitened_inverse))
        return PrimalDual(self, frame, K, floor, ceiling, *energies)


@dataclass(frozen=True)
class PrimalDual:
    """A strictly feasible frame and K, with definite multipliers."""

    program: Program
    frame: Stacks
    K: float
    floor: Cone
    ceiling: Cone
    floor_energy: float
    """⟨X₀, H̃⟩"""
    ceiling_energy: float
    """⟨X₁, H̃⁻¹⟩"""

    @property
    def metric(self) -> FamilyMetric:
        """For the user's matrix."""
        return self.program.origin.moved(self.frame)

    @property
    def gap(self) -> float:
        """⟨X₀, S₀⟩ + ⟨X₁, S₁⟩"""
        traces = np.trace(self.floor.X) + np.trace(self.ceiling.X)
        return float(self.floor_energy + self.K * self.ceiling_energy - traces)

    def columns(self) -> Columns:
        """The multipliers, as X₀ = YYᵀ and X₁ = VVᵀ."""
        metric, V = self.metric, self.ceiling.columns
        whitened = metric.family.congruence(self.frame, self.program.H)
        X = scipy.linalg.cho_solve(scipy.linalg.cho_factor(whitened), V)
        return Columns(metric, X, V, self.floor.columns, self.floor_energy)

    def cut(self) -> Cut:
        """The cut with Q ∝ X₀ and P ∝ X₁."""
        return replace(self.columns().cut(), top=self.K, thin=False)

    def cut_terms(self) -> tuple[float, Stacks]:
        """Its offset b, and its residual r = Π(Q − P)."""
        family, X0, X1 = self.floor.family, self.floor.X, self.ceiling.X
        trace0, trace1 = np.trace(X0), np.trace(X1)
        offset = -math.log(self.floor_energy / trace0 * self.ceiling_energy / trace1)
        projections = family.project(X0), family.project(X1)
        return offset, blockwise(lambda Q, P: Q / trace0 - P / trace1, *projections)
