"""Any family on a singular H, by way of definite matrices that the usual solvers can take.

For a metric G₀, let H′ = H + c·G₀Z(ZᵀG₀Z)⁻¹ZᵀG₀, with c inside the nonzero spectrum of G₀⁻¹H. By
interlacing, κ(G⁻¹H′) is at least the κ of H's nonzero spectrum for every G, with equality at G₀.
So the best metric for H′ is no worse than G₀, and can anchor the next round.
"""

from collections.abc import Callable, Iterator

import numpy as np

from kappastar.families import Family, Metric
from kappastar.linalg.arrays import Array
from kappastar.linalg.deflated import Deflated
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget
from kappastar.search.fitted import measurements
from kappastar.search.iterate import Iterate, Start
from kappastar.search.surrogate import surrogate

# Up to this size H′ is formed. Beyond it, it is an operator that solves by H's factor.
_LARGEST_FORMED = 1500
# Rounds end sooner, once one gains less than the tolerance.
_MAX_ROUNDS = 5


def anchored(
    matrix: SPDMatrix,
    family: Family,
    tol: float,
    seed: int,
    budget: Budget | None = None,
    start: Start | None = None,
    *,
    search: Callable[[SPDMatrix], Metric],
) -> Iterator[Iterate]:
    """`search` finds the best member for a definite matrix. Only an upper bound is known."""
    budget, rng = budget or Budget(), np.random.default_rng(seed)
    anchor, best = family.baseline(matrix, seed, budget) if start is None else start.metric, None
    for _ in range(_MAX_ROUNDS):
        metric = search(_definite_at(matrix, anchor))
        for found in measurements(matrix, metric, tol, rng, budget):
            yield best or found
        if best is not None and found.upper * (1 + tol) > best.upper:
            yield best.with_upper(found)
            return
        anchor, best = metric, found
        yield best


def _definite_at(matrix: SPDMatrix, anchor: Metric) -> SPDMatrix:
    deflated = Deflated(Framed(matrix, anchor))

    def times(X: Array) -> Array:
        along = deflated.null(anchor.unwhiten(X, transpose=True))
        return matrix @ X + deflated.inside * anchor.unwhiten(along)

    def solve(B: Array) -> Array:
        assert deflated.inverse is not None
        return anchor.whiten(deflated.inverse(anchor.whiten(B)), transpose=True)

    formed = matrix.size <= _LARGEST_FORMED and not matrix.is_operator
    inverse = None if deflated.inverse is None else solve
    return surrogate(matrix, times, inverse, matrix.diagonal, formed=formed)
