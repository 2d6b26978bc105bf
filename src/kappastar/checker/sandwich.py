"""Bounds on the eigenvalues of H̃, from a factorisation for each side."""

import math
from typing import Any, NamedTuple

import numpy as np
import qdldl
import scipy.linalg
import scipy.sparse as sparse

from kappastar.checker.arrays import Data
from kappastar.checker.enclosure import Enclosure
from kappastar.checker.failure import NotDefinite, require
from kappastar.checker.rounding import Array, down, gamma, up


def factoring_error(M: Any, weights: Array, side: str) -> Array:
    """An e with M ⪰ −diag(e/weights²): the row sums of the backward error of M = L D Lᵀ."""
    try:
        if sparse.issparse(M):
            L, D, order = qdldl.Solver(sparse.triu(M, format="csc"), upper=True).factors()
            terms, unit = np.bincount(L.indices, minlength=len(D)) + 1, 1
            np.abs(L.data, out=L.data)
        else:
            L, D = abs(scipy.linalg.cholesky(M, lower=True)), np.ones(len(M))
            terms, unit, order = np.count_nonzero(L, axis=1), 0, np.arange(len(M))
    except (ValueError, RuntimeError, np.linalg.LinAlgError):
        raise NotDefinite(side) from None
    # Entry (i, j) is a sum of at most min(terms[i], terms[j]) products. qdldl omits L's diagonal.
    weights = weights[order] * np.sqrt(gamma(terms + 4))
    half = D * (L.T @ weights + unit * weights)
    error = (weights * (L @ half + unit * half))[np.argsort(order)]
    if not ((D > 0).all() and error.max() < math.inf):
        raise NotDefinite(side)
    return error


class Sandwich(NamedTuple):
    """floor·I ⪯ H̃ ⪯ ceiling·I. A margin of `rounding` or more would have cost the floor nothing."""

    floor: float
    ceiling: float
    rounding: Array

    @property
    def ratio(self) -> float:
        return up(self.ceiling / self.floor) if self.floor > 0 else math.inf


def sandwich(framed: Enclosure, claim: Data, margin: Any = 0.0) -> Sandwich:
    """Factor A − aI − diag(margin)·S² and bI − A, and widen (a, b) by all that rounding hides."""
    A, squares = framed.A, framed.scale**2
    a, b = float(claim["floor"]), float(claim["ceiling"])
    require(0 < a <= b <= 1e120, "the floor and ceiling are out of range")
    require(0 <= np.min(margin) <= np.max(margin) < 1, "the margin is out of range")
    shifts, ones = a + margin * squares, np.ones(len(squares))
    below = factoring_error(A - sparse.diags_array(shifts), 1 / framed.scale, "floor")
    above = factoring_error(sparse.diags_array(b * ones) - A, ones, "ceiling")
    rounding = 1.01 * (below + framed.error + gamma(5) * (shifts + A.diagonal()) / squares)
    floor = down(a - 1.01 * (np.maximum(rounding - margin, 0) * squares).max())
    ceiling = up(b + above.max() + framed.error * squares.max() + gamma(1) * b)
    return Sandwich(floor, ceiling, rounding)
