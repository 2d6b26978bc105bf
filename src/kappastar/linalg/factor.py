"""Factorisations of SPD matrices for solving with them, within the memory and time at hand."""

from typing import Any

import scipy.sparse

from kappastar.cholesky import Analysis, Factor, TooCostly, analyse
from kappastar.linalg.arrays import Array
from kappastar.linalg.fill import Fill, predict
from kappastar.runtime.budget import Budget
from kappastar.runtime.memory import memory_limit

# A few minutes for one factorisation. A cube of 100³ unknowns is inside.
_MOST_FLOPS = 1e13
# A matrix is not even ordered if its predicted factor is this many times beyond a limit.
_BEYOND_DOUBT = 3


class Factorisation:
    """H[order][:, order] = L Lᵀ. Calling it applies H⁻¹, and `factor` has the half solves."""

    def __init__(self, factor: Factor, analysis: Analysis, fill: Fill) -> None:
        self.factor, self.analysis, self.fill = factor, analysis, fill

    def __call__(self, B: Array) -> Array:
        return self.factor.solve(B)

    def cost(self, columns: int = 1) -> float:
        return self.fill.solve_cost(columns)


def factorise(
    H: Any, budget: Budget | None = None, analysis: Analysis | None = None
) -> Factorisation | None:
    """Factor a dense or sparse symmetric H, by an analysis of its pattern if there is one already.

    Returns None if a sparse factor is not affordable. Raises `numpy.linalg.LinAlgError` if H is not
    positive definite, and `OutOfTime` if the budget expires.
    """
    budget = budget or Budget()
    analysis = analysis or analysed(H, budget)
    if analysis is None:
        return None
    factor = analysis.factor(H, budget.watcher("factorising"))
    fill = Fill.of(H, analysis)
    budget.charge(fill.factor_cost)
    return Factorisation(factor, analysis, fill)


def analysed(
    H: Any,
    budget: Budget | None = None,
    *,
    uses: int = 3,
    compiled: bool = False,
    order: Any = None,
    keep: bool = True,
    fill: Fill | None = None,
) -> Analysis | None:
    """Order H for so many factorisations; None if they would take too long or not fit in memory.

    `compiled` is for callers that have loaded Numba anyway, with which even a small H is quicker.
    A proof does not `keep` the factor, and so needs far less memory. `fill` is any prediction.
    """
    if not scipy.sparse.issparse(H):
        return analyse(H)
    H, budget = H.tocsr(), budget or Budget()
    fill = fill or predict(H, compiled=compiled)
    keep = keep or fill.method == "simplicial"  # qdldl holds its factor in any case
    if max(fill.flops / _MOST_FLOPS, 8 * keep * fill.entries / memory_limit()) > _BEYOND_DOUBT:
        return None
    if fill.method == "simplicial" and order is None:
        return analyse(H, method="simplicial")
    method: Any = None if fill.method == "simplicial" else fill.method
    try:
        watch = budget.watcher("ordering")
        analysis = analyse(H, order, watch=watch, method=method, uses=uses, most_flops=_MOST_FLOPS)
    except TooCostly:
        return None
    budget.charge(Fill.of(H, analysis).analysis_cost)
    return analysis if analysis.peak_bytes(keep) <= memory_limit() else None
