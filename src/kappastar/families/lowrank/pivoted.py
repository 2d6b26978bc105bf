"""The cheap member of `diagonal+lowrank` for a kernel matrix: G = L Lᵀ + D, from R rows of H.

It takes O(dR²) operations, and no product with H. A kernel matrix is K + σ²I with K nearly of low
rank, and CG gains most where L factors K alone and D is even, so σ² is estimated first.

Harbrecht, Peters and Schneider, "On the low-rank approximation by the pivoted Cholesky
decomposition", Appl. Numer. Math. 62 (2012), 428–440.
"""

import numpy as np
import scipy.linalg

from kappastar.families.lowrank.family import DiagonalLowRank, LowRankMetric
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.runtime.budget import Budget, cost

# So many close points are linearly dependent under any kernel that a low rank can approximate.
_NEIGHBOURS = 64
# The rank is spent once all that is left of K has a trace of this many times σ².
_NEGLIGIBLE = 0.1


def pivoted_cholesky(H: Array, noise: float, rank: int, budget: Budget) -> LowRankMetric:
    """A metric of at most this rank, for H's `noise_level`. Its family has the rank used."""
    size, scaling = len(H), H.diagonal() ** -0.5
    rows, left = np.empty((min(rank, size), size)), np.full(size, 1 - noise)
    used = 0
    # An estimate of σ² that is too high shows as negative entries, which outgrow the pivots.
    while used < len(rows) and left.sum() > _NEGLIGIBLE * noise and left.max() > -left.min():
        pivot = int(left.argmax())
        row = H[pivot] * scaling * scaling[pivot]
        row[pivot] -= noise
        rows[used] = (row - rows[:used, pivot] @ rows[:used]) / np.sqrt(left[pivot])
        left -= rows[used] ** 2
        used += 1
    budget.charge(pivoted_cost(size, used))
    level = noise + np.maximum(left, 0).mean()
    basis, roots, _ = scipy.linalg.svd(rows[:used].T, full_matrices=False, check_finite=False)
    correction = (1 + roots**2 / level) ** -0.5 - 1
    return LowRankMetric(DiagonalLowRank(size, used), scaling * level**-0.5, basis, correction)


def pivoted_cost(size: int, rank: int) -> float:
    """The work of `pivoted_cholesky`."""
    pivoting = cost(calls=20 + 2 * rank, numbers=3 * rank * size, entries=size * rank**2 / 2)
    return pivoting + cost(flops=12 * size * rank**2)


def noise_level(H: Array) -> float:
    """σ² on a unit diagonal, from above: the least eigenvalue among the neighbours of one point."""
    scaling = H.diagonal() ** -0.5
    nearness = abs(H[len(H) // 2]) * scaling
    near = np.argsort(-nearness, kind="stable")[:_NEIGHBOURS]
    block = H[np.ix_(near, near)] * np.outer(scaling[near], scaling[near])
    return max(float(np.linalg.eigvalsh(block)[0]), len(H) * UNIT_ROUNDOFF)
