"""The search for weights that make a matrix diagonally dominant, for κ and for solutions.

Its comparison matrix C has the clearances of the discs on its diagonal, and minus the couplings
beside it. Any w > 0 with Cw > 0 will do, and a rough solve of Cw = 1 gives one if C is positive
definite. That is so whenever the matrix is definite and its signs are *balanced*, meaning that
negating some unknowns turns it into C.
"""

import math
from typing import Any

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.csgraph import connected_components

from kappastar.checker.dominance import Discs
from kappastar.checker.given import with_values
from kappastar.checker.sandwich import SIGNS, Side
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.product import product_with
from kappastar.runtime.budget import Budget, cost

# Cw may fall short of its target by this share. The rest is room for any machine's rounding.
_SHORTFALL = 0.75
# Most unbalanced matrices show it within any patch of the second size, and many within the first.
_PATCH_ROWS = (32, 4096)


class TooSlow(Exception):
    """The search ran out of steps, which says nothing of whether weights exist."""


def step_cost(A: Any) -> float:
    return cost(calls=2, entries=2 * A.nnz, numbers=A.shape[0])


def rough_weights(
    run: ConjugateGradients, steps: int, budget: Budget, stage: str, step_work: float = 0.0
) -> Array | None:
    """Go on with CG for Cw = target until Cw > 0. None if C shows that it is not definite."""
    allowed = _SHORTFALL * run.r
    while not (run.r < allowed).all():
        if run.steps == steps:
            raise TooSlow
        if not run.step():
            return None
        budget.charge(step_work)
        budget.report(stage, run.steps)
        budget.check()
    return run.x


def dominance_weights(
    discs: Discs, side: Side, value: float, steps: int, budget: Budget, solve: Apply | None
) -> Array | None:
    """For one side of a sandwich. `solve` applies the inverse of a matrix near C."""
    clearance, couplings = discs.clearance(side, value), discs.couplings
    if not clearance.min() > 0:
        return None
    # At a unit diagonal, CG needs no preconditioner, and one size of residual suits all rows.
    roots = np.sqrt(clearance)
    values = couplings.data / roots.repeat(np.diff(couplings.indptr))
    values /= roots[couplings.indices]
    coupled = product_with(with_values(couplings, values))
    precondition = None if solve is None else with_signs(solve, roots)
    run = ConjugateGradients(lambda x: x - coupled(x), np.ones(len(roots)), precondition)
    weights = rough_weights(run, steps, budget, f"proof of the {side}", step_cost(couplings))
    return None if weights is None else weights / roots


def with_signs(apply: Apply, signs: Array) -> Apply:
    """Between two copies of a diagonal matrix, of signs or of any other factors."""
    return lambda x: signs * apply(signs * x)


def looks_balanced(A: Any, side: Side) -> bool:
    """Whether patches from the middle of A are. If not, neither is A."""
    return all(_signs(_patch(A, rows), side) is not None for rows in _PATCH_ROWS)


def _patch(A: Any, rows: int) -> Any:
    """So many rows with their neighbours, so that it has cycles in any numbering."""
    first = max(0, (A.shape[0] - rows) // 2)
    begin, end = A.indptr[[first, min(first + rows, A.shape[0])]]
    patch = np.unique(A.indices[begin:end][: rows * math.isqrt(rows)])
    return A[patch][:, patch]


def balancing_signs(A: Any, side: Side) -> Array | None:
    """Signs that leave no positive entry beside the diagonal of the side's matrix, if any do."""
    return _signs(A, side) if looks_balanced(A, side) else None


def _signs(A: Any, side: Side) -> Array | None:
    size = A.shape[0]
    rows = np.arange(size, dtype=A.indices.dtype).repeat(np.diff(A.indptr))
    flips = (SIGNS[side] * A.data > 0) & (rows != A.indices)
    if not flips.any():
        return np.ones(size)
    # Each unknown has a vertex for each sign. An entry joins those that it allows together.
    columns = np.concatenate([A.indices + size * flips, A.indices + size * ~flips])
    starts = np.concatenate([A.indptr, A.nnz + A.indptr[1:].astype(np.int64)])
    cover = sparse.csr_array((np.ones(len(columns)), columns, starts), (2 * size, 2 * size))
    # The graph is symmetric, and asking for strong components spares its transpose.
    plus, minus = np.split(connected_components(cover, connection="strong")[1], 2)
    return np.sign(plus - minus).astype(np.float64) if (plus != minus).all() else None
