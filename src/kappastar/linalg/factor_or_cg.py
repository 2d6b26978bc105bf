"""Whether a sparse matrix is cheaper to solve with by a factor or by CG, judged by counted work."""

import math

import numpy as np

from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.described import Described
from kappastar.linalg.krylov import Krylov
from kappastar.runtime.budget import Budget

# While Lanczos is far from the bottom, doubling its steps about quadruples the ratio of its Ritz
# values. Less growth than this means that it has arrived.
_ARRIVED = 1.3
_FIRST_STEPS, _GROWTH = 12, 0.25
# The share of the time that the choice may take.
_PROBING_SHARE = 1 / 4


def is_cheaper_by_cg(
    matrix: Described, times: Apply, products_per_root: float, budget: Budget
) -> bool:
    """For a job of so many products for each √κ. `times` applies H, with no null space left."""
    if not matrix.is_sparse or products_per_root == math.inf:
        return False
    # A search makes about as many solves of each kind as it would products for each √κ.
    fill = matrix.pattern.fill
    by_factor = matrix.pattern.work + products_per_root * (fill.solve_cost(1) + fill.solve_cost(8))
    limit = by_factor / (products_per_root * matrix.product_cost())
    assert matrix.diagonal is not None
    return _has_root_condition_below(limit, times, matrix.diagonal, budget.share(_PROBING_SHARE))


def _has_root_condition_below(limit: float, times: Apply, diagonal: Array, budget: Budget) -> bool:
    """Whether √κ under Jacobi seems to be below the limit, from at most about 2·limit products.

    It only steers the choice of a method, so it carries no stated risk. Half of its start is
    constant, which is near the bottom of most meshes and graphs.
    """
    roots = np.sqrt(diagonal)
    noise = np.random.default_rng(0).standard_normal(len(roots))
    start = roots / np.linalg.norm(roots) + noise / np.linalg.norm(noise)
    run = Krylov(lambda x: times(x / roots) / roots, start)
    while limit > 1:
        for _ in range(max(_FIRST_STEPS - run.steps, int(_GROWTH * run.steps))):
            run.advance()
            if budget.expired:
                return False
        (bottom, top), (earlier, _) = run.extremes(), run.extremes(run.steps // 2)
        if top >= bottom * limit**2:
            break
        if earlier <= _ARRIVED * bottom or run.exhausted:
            return True
    return False
