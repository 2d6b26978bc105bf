"""Bounds on the eigenvalues of G⁻¹H where G is given by its entries or factor, with no frame."""

import math
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.arrays import Data, stored, stored_sparse
from kappastar.checker.enclosure import Enclosure, applied, formed
from kappastar.checker.failure import require
from kappastar.checker.frames import base_of, scaling_part
from kappastar.checker.given import Given, magnitude_of
from kappastar.checker.rounding import Array, down, gamma, up
from kappastar.checker.sandwich import SIGNS, Side, SideBound, Sides


def through_metric(lower: float, upper: float, mismatch: float) -> tuple[float, float]:
    """Bounds on κ(G⁻¹H), from those on κ(F⁻¹H) and from κ(F⁻¹G) ≤ `mismatch`."""
    return max(1.0, down(lower / mismatch)), up(upper * mismatch)


def stored_metric(family: Data, arrays: Data, size: int) -> Given:
    """G by its entries for `cholesky`, and as exactly RᵀR for `incomplete`."""
    if base_of(family)["kind"] == "incomplete":
        R = stored_sparse(arrays, size)
        is_triangular = R.diagonal().all() and not sparse.tril(R, -1).nnz
        require(is_triangular, "the factor is not upper triangular with a nonzero diagonal")
        first = arrays["columns"][R.indptr[:-1]]
        require((first == np.arange(size)).all(), "a stored row does not begin with its diagonal")
        return Given(R, gram=True)
    is_dense = "matrix" in arrays
    G = stored(arrays, "matrix", (size, size)) if is_dense else stored_sparse(arrays, size)
    require(abs(G - G.T).max() == 0, "the metric is not symmetric")
    return Given(G)


class PencilSides(Sides):
    """±(A − vB) − diag(margin)·S², for A and B that are H and G at G's unit diagonal.

    Nothing here says how much of B would make up for rounding, so the margin must cover it all.
    If both sides hold and a < b, then G and H are positive definite.
    """

    def __init__(self, given: Given, G: Given, unit: float = 1.0) -> None:
        """The sides are those of H/unit², for a power of two `unit`."""
        matrix, self._metric, self.scaling = enclosures(formed, given, G, unit)
        super().__init__(matrix)

    @cached_property
    def unbordered(self) -> Any:
        return magnitude_of(self.enclosure.A) + magnitude_of(self._metric.A)

    def required_margin(self, value: float) -> Array:
        A, B = self.enclosure, self._metric
        # An entry of A − vB rounds twice more, where an enclosure's error allows for six times.
        return 1.5 * (A.error + value * B.error * (B.scale / A.scale) ** 2)

    def shifted(self, side: Side, value: float, margin: Any) -> tuple[Any, Array]:
        """The matrix to factor, and the margin that would cover its error."""
        squares = self.enclosure.scale**2
        M = SIGNS[side] * (self.enclosure.A - value * self._metric.A)
        subtracting = gamma(4) * (abs(M.diagonal()) / squares + margin)
        return M - sparse.diags_array(margin * squares), subtracting + self.required_margin(value)

    def _prove(self, inertia: Any, side: Side, value: float, margin: Any) -> SideBound:
        M, forming = self.shifted(side, value, margin)
        rounding = 1.01 * (inertia(M, 1 / self.enclosure.scale).error + forming)
        nothing = 0.0 if side == "floor" else math.inf
        return SideBound(value if (rounding <= margin).all() else nothing, rounding)


def quotient_bound(given: Given, G: Given, x: Array, y: Array, unit: float = 1.0) -> float:
    """κ(G⁻¹H) is at least the ratio of xᵀHx/xᵀGx to yᵀHy/yᵀGy, if G and H are definite."""
    require(given.null is None, "a Rayleigh quotient says nothing of the nonzero spectrum")
    A, B, scaling = enclosures(applied, given, G, unit)
    x, y = (v[:, None] / np.linalg.norm(v) for v in (x / scaling, y / scaling))
    top, bottom = (A.energy(x)[0], B.energy(x)[1]), (A.energy(y)[1], B.energy(y)[0])
    require(all(energy > 0 for energy in top + bottom), "rounding swamps the witness")
    return down((top[0] / top[1]) / (bottom[0] / bottom[1]))


def enclosures(
    enclose: Any, given: Given, G: Given, unit: float
) -> tuple[Enclosure, Enclosure, Array]:
    """Of D·H·D/unit² and D·G·D, and the diagonal of the D that gives G a unit diagonal."""
    diagonal = (G.A**2).sum(axis=0) if G.gram else G.A.diagonal()
    require(diagonal.min() > 0, "the metric is not positive definite")
    scaling = diagonal**-0.5
    require(((scaling / unit) * unit == scaling).all(), "the metric is out of range")
    require(math.frexp(unit)[0] == 0.5, "the unit is no power of two")
    matrix = enclose(given, [scaling_part(scaling / unit, given.size)])
    metric = G._replace(most_bytes=given.most_bytes)
    return matrix, enclose(metric, [scaling_part(scaling, given.size)]), scaling
