"""How an upper end is to be proved, and at what cost, judged before anything large is formed."""

from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from kappastar.certificates.weights import looks_balanced, step_cost
from kappastar.checker.factoring import Analysis
from kappastar.checker.factoring.dense import Dense
from kappastar.checker.factoring.simplicial import Simplicial
from kappastar.checker.frames import base_of, base_parts, is_scaling, stored_correction
from kappastar.checker.placement import place
from kappastar.checker.sandwich import SIDES, Sides
from kappastar.checker.upper import has_frame
from kappastar.linalg.budget import Budget, cost
from kappastar.linalg.factor import is_affordable
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.memory import memory_limit

# Up to this size the checker may make a sparse matrix dense, to whiten it by full factors.
DENSE_FRAME_LIMIT = 2500
# Forming T H Tᵀ and factoring a side of it hold about six copies, of 12 bytes an entry.
_BYTES_PER_ENTRY = 72
# The fill of T H Tᵀ is judged from this many of its rows.
_SAMPLED_ROWS = 64
# SciPy's sparse product takes this many of an iteration's passes for each entry that it returns.
_FORMING_PASSES = 8
# CG finds weights in about this many steps with H's factor, and otherwise in about this many for
# each unknown along the edge of a cube.
_PRECONDITIONED_STEPS, _STEPS_PER_EDGE = 10, 10


class Approach(NamedTuple):
    """What the checker would form, to prove a metric's κ."""

    entries: float
    """About how many it has, without a border."""
    is_sparse: bool
    border: int | None = None
    """The vectors of a low-rank correction, if they stand beside it."""
    is_scaled: bool = False
    """Whether it is H with its rows and columns scaled."""


def approach_to(matrix: SPDMatrix, family: dict[str, Any], arrays: Any) -> Approach | None:
    """None for an operator, or if it would not fit in memory."""
    if matrix.is_operator:
        return None
    H, size, base = matrix.entries, matrix.size, base_of(family)
    if not matrix.is_sparse:
        return Approach(size**2, False)
    if not has_frame(family):
        return Approach(max(H.nnz, len(arrays.get("values", ()))), True)
    correction, is_large = stored_correction(family, arrays), size > DENSE_FRAME_LIMIT
    if base["kind"] in ("kronecker", "sum"):
        placement = place(base)
        if placement.overlaps and not placement.is_diagonal:
            return None if is_large else Approach(size**2, False)
    if correction is not None and not is_large:
        return Approach(size**2, False)
    parts, border = base_parts(family, arrays), None if correction is None else len(correction.c)
    is_scaled = all(map(is_scaling, parts))
    entries = H.nnz if is_scaled else _framed_entries(parts[0].matrix, H)
    if _BYTES_PER_ENTRY * (entries + 2 * size * (border or 0)) > memory_limit():
        return None
    return Approach(entries, entries <= size**2 / 8, border, is_scaled and border is None)


def _framed_entries(T: Any, H: Any) -> float:
    size = H.shape[0]
    if not issparse(T):
        return size**2
    rows = np.random.default_rng(0).integers(size, size=_SAMPLED_ROWS)
    return (T @ (T[rows] @ H).T).nnz * size / _SAMPLED_ROWS


def factoring_cost(matrix: SPDMatrix, approach: Approach) -> float:
    """The work of factoring one side."""
    size = matrix.size
    if not approach.is_sparse:
        return cost(calls=5, flops=size**3 / 3, numbers=size**2)
    return cost(calls=20, numbers=100 * approach.entries)


def expected_cost(matrix: SPDMatrix, approach: Approach, *, factorise: bool) -> float:
    """The work of a proof whose first attempt at each side holds."""
    work = cost(calls=50, numbers=_FORMING_PASSES * approach.entries)
    if not factorise and not approach.is_scaled:
        return 0.0
    for side in SIDES:
        if approach.is_scaled and looks_balanced(matrix.entries, side):
            work += _weights_cost(matrix) * (side == "floor")
        elif factorise:
            work += factoring_cost(matrix, approach)
    return work


def _weights_cost(matrix: SPDMatrix) -> float:
    return _STEPS_PER_EDGE * matrix.size ** (1 / 3) * step_cost(matrix.entries)


def plan_for(matrix: SPDMatrix, sides: Sides, budget: Budget) -> Analysis | None:
    """One plan for all factorisations of these sides; None if they would cost too much."""
    if issparse(sides.pattern) and not is_affordable(sides.enclosure.A):
        return None
    return sides.plan(None, budget.watcher("ordering for the proof"))


def order_to_store(plan: Analysis | None) -> Any:
    """None where the checker would follow the same order unasked."""
    return None if plan is None or isinstance(plan, Dense | Simplicial) else plan.order
