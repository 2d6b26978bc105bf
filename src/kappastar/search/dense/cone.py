"""One semidefinite constraint S ⪰ 0 with its multiplier X, and the Newton algebra on it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.linalg import blas

from kappastar.families import ExpFamily
from kappastar.families.exp import Stacks
from kappastar.linalg import dense
from kappastar.linalg.arrays import Array
from kappastar.linalg.krylov import Krylov

# Enough to place the boundary within a few percent; a factorisation has the last word.
_LANCZOS_STEPS = 12


@dataclass(frozen=True)
class Cone:
    family: ExpFamily
    X: Array
    X_factor: Array
    S_inverse: Array

    @property
    def columns(self) -> Array:
        """A factor of X, without the junk that `X_factor` has above its diagonal."""
        return np.tril(self.X_factor)

    def response(self) -> Array:
        """The cone's part of the Newton matrix, times the tangent I."""
        outer = self.family.pack(self.family.project_outer(self.X, self.S_inverse))
        return outer + self.family.pack(self.family.project(self.X))

    def predicted_change(self, dS: Stacks) -> Array:
        """dX = −X − sym(X dS S⁻¹), the change that aims at XS = 0."""
        return self._symmetrised(self.family.apply_tangent(dS, self.X), self.X * -0.5)

    def curvature(self, dS: Stacks, dX: Array) -> Array:
        """dS dX − ½ dS² X: the second-order part of SX along the curved step e^dS."""
        inner = dense.add_scaled(dX, -0.5, self.family.apply_tangent(dS, self.X))
        return self.family.apply_tangent(dS, inner)

    def projected_target(self, centre: float, curvature: Array, weight: float) -> Array:
        """Π(R) in coordinates, for the target R = centre·S⁻¹ − weight·sym(S⁻¹·curvature)."""
        family = self.family
        first = family.pack(family.project(self.S_inverse))
        return centre * first - weight * family.pack(
            family.project_outer(curvature.T, self.S_inverse.T)
        )

    def corrected_change(self, dS: Stacks, centre: float, curvature: Array, weight: float) -> Array:
        """dX = R − X − sym(X dS S⁻¹), for that same target R."""
        product = dense.add_scaled(self.family.apply_tangent(dS, self.X), weight, curvature)
        half = dense.add_scaled(self.X * -0.5, centre / 2, self.S_inverse)
        return self._symmetrised(product, half)

    def _symmetrised(self, product: Array, half: Array) -> Array:
        """2·half − sym(S⁻¹·product), in one matrix product."""
        return dense.add_transpose_in_place(dense.multiply_add(-0.5, self.S_inverse, product, half))

    def slack_rates(self, dS: Stacks, start: Array) -> tuple[float, float]:
        """Estimates of the extreme eigenvalues of S⁻¹dS."""
        times = partial(self.family.apply_tangent, dS)
        inner = partial(dense.symmetric_times, self.S_inverse)
        return _rates(Krylov(times, start, inner=inner), len(start))

    def multiplier_rates(self, dX: Array, start: Array) -> tuple[float, float]:
        """Estimates of the extreme eigenvalues of X⁻¹dX."""

        def whitened(v: Array) -> Array:
            v = blas.dtrsv(self.X_factor, v, lower=True, trans=1)
            return blas.dtrsv(self.X_factor, dense.symmetric_times(dX, v), lower=True)

        return _rates(Krylov(whitened, start), len(start))


def _rates(run: Krylov, size: int) -> tuple[float, float]:
    return run.advanced(min(_LANCZOS_STEPS, size)).extremes()
