"""How far one matrix is from another: bounds on κ(A⁻¹B) that cost about a product."""

import math

import numpy as np

from kappastar.linalg.arrays import UNIT_ROUNDOFF
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import LEAST_COMPILED

# A row's sum is zero below this share of its diagonal entry.
_ROUNDING = 64 * UNIT_ROUNDOFF


def least_drift(A: SPDMatrix, B: SPDMatrix) -> float:
    """A lower bound: the ratios of the diagonal entries are Rayleigh quotients."""
    if A.diagonal is None or B.diagonal is None:
        return 1.0
    ratios = B.diagonal / A.diagonal
    return float(ratios.max() / ratios.min())


def most_drift(A: SPDMatrix, B: SPDMatrix) -> float:
    """An upper bound, which is finite only for large Laplacians of one graph.

    Each is a sum of weights times (xᵢ − xⱼ)², and of row sums times xᵢ². So xᵀBx / xᵀAx lies among
    the ratios of those.
    """
    if not (A.is_sparse and B.is_sparse and LEAST_COMPILED <= A.entries.nnz == B.entries.nnz):
        return math.inf
    a, b = A.couplings, B.couplings
    if not (a.is_laplacian and b.is_laplacian and all(map(np.array_equal, a.rows[:2], b.rows[:2]))):
        return math.inf
    weights = b.rows[2] / a.rows[2]
    sums = np.maximum(b.sums, _ROUNDING * b.diagonal) / np.maximum(a.sums, _ROUNDING * a.diagonal)
    return float(max(weights.max(), sums.max()) / min(weights.min(), sums.min()))
