"""How an upper end is to be proved, and at what cost, judged before anything large is formed."""

from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import eye_array, issparse

from kappastar.certificates.weights import looks_balanced, step_cost
from kappastar.checker.arrays import Data, stored_sparse
from kappastar.checker.enclosure import framed_entries
from kappastar.checker.failure import ProofError
from kappastar.checker.frames import FramePart, base_of, base_parts, is_scaling, stored_correction
from kappastar.checker.placement import place
from kappastar.checker.sandwich import SIDES, Sides
from kappastar.checker.upper import has_factor, has_frame
from kappastar.cholesky import Analysis, TooCostly, analyse
from kappastar.errors import InputError
from kappastar.families import Metric
from kappastar.linalg.factor import analysed
from kappastar.linalg.fill import Fill
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.memory import memory_limit

# Up to this size the checker may make a sparse matrix dense, to whiten it by full factors.
DENSE_FRAME_LIMIT = 2500
# Forming T H Tᵀ and factoring a side of it hold about six copies, of 12 bytes an entry.
_BYTES_PER_ENTRY = 72
# One long row in a metric can make all that is formed dense. A proof forms no more entries than the
# first figure or, if that is more, the second for each that H and the metric have. Meshes need 20.
_ALWAYS_FORMED, _MOST_GROWTH = 1e6, 100
# The work of forming an entry, in an iteration's passes: by scaling, and by sparse products.
_SCALING_PASSES, _FORMING_PASSES = 8, 20
# H's ordering is tried on a pattern with up to this many times its nonzeros.
_NEAR_PATTERN = 1.5
# CG finds weights in about this many steps with H's factor, and otherwise in about this many for
# each unknown along the edge of a cube.
_PRECONDITIONED_STEPS, _STEPS_PER_EDGE = 10, 10


class Approach(NamedTuple):
    """What the checker would form and factor, to prove a metric's κ."""

    fill: Fill
    """Foreseen, for one side."""
    is_bordered: bool = False
    """Whether the vectors of a low-rank correction stand beside the matrix."""
    is_scaled: bool = False
    """Whether it is a sparse H with its rows and columns scaled, which dominance may prove."""


def approach_to(matrix: SPDMatrix, metric: Metric) -> Approach | None:
    """None for an operator, or if it would not fit in memory, or would be out of proportion."""
    with suppress(ProofError, InputError):  # a metric that no certificate can hold
        return _approach(matrix, metric.family.to_data(), metric.arrays)
    return None


def is_too_full(matrix: SPDMatrix, metric: Metric) -> bool:
    """Whether even a lower bound on this metric's κ would take memory out of all proportion."""
    with suppress(ProofError, InputError):
        return _has_dense_product(matrix, metric.family.to_data(), metric.arrays)
    return False


def _approach(matrix: SPDMatrix, family: Data, arrays: Any) -> Approach | None:
    if matrix.is_operator or _has_dense_product(matrix, family, arrays):
        return None
    size, base = matrix.size, base_of(family)
    correction, is_large = stored_correction(family, arrays), size > DENSE_FRAME_LIMIT
    if not has_frame(family):
        border = np.count_nonzero(correction.c) if correction and has_factor(family) else 0
        approach = approach_with(matrix, _metric_entries(base, arrays, size), int(border))
        return approach and Approach(approach.fill, is_bordered=bool(border))
    if not matrix.is_sparse or (correction is not None and not is_large):
        return approach_with(matrix, size**2)
    if base["kind"] in ("kronecker", "sum"):
        placement = place(base)
        if placement.overlaps and not placement.is_diagonal:
            return None if is_large else approach_with(matrix, size**2)
    parts, H = base_parts(family, arrays), matrix.entries
    is_scaled = all(map(is_scaling, parts))
    nonzeros = H.nnz if is_scaled else framed_entries(parts, H)
    if nonzeros > _most_formed(matrix, arrays):
        return None
    approach = approach_with(matrix, nonzeros, 0 if correction is None else len(correction.c))
    is_bordered = correction is not None
    return approach and Approach(approach.fill, is_bordered, is_scaled and not is_bordered)


def _has_dense_product(matrix: SPDMatrix, family: Data, arrays: Any) -> bool:
    """Whether G is RᵀR, which the checker forms for either end, and that is out of proportion."""
    if not (has_factor(family) and (matrix.is_sparse or matrix.is_operator)):
        return False
    return _metric_entries(base_of(family), arrays, matrix.size) > _most_formed(matrix, arrays)


def _most_formed(matrix: SPDMatrix, arrays: Any) -> float:
    given = sum(array.size for array in arrays.values())
    given += matrix.entries.nnz if matrix.is_sparse else 0
    return max(_ALWAYS_FORMED, _MOST_GROWTH * given)


def _metric_entries(family: Data, arrays: Any, size: int) -> float:
    """About how many nonzeros a metric with no frame has."""
    if family["kind"] != "incomplete":
        return size**2 if "matrix" in arrays else len(arrays["values"])
    factor, longest = stored_sparse(arrays, size).T.tocsr(), np.diff(arrays["starts"]).max()
    sampled = framed_entries([FramePart(factor, factor, 1)], eye_array(size))
    return max(sampled, float(longest) ** 2)  # A sample can miss a hub's neighbours.


def approach_with(matrix: SPDMatrix, nonzeros: float, border: int = 0) -> Approach | None:
    """For a matrix like H, but with about so many nonzeros, and so many more dense rows."""
    size = matrix.size
    dense = Fill(size, size**2, size**2 / 2, size**3 / 3, "dense")
    if not matrix.is_sparse:
        return Approach(dense)
    if _BYTES_PER_ENTRY * (nonzeros + 2 * size * border) > memory_limit():
        return None
    if nonzeros > size**2 / 8:
        return Approach(dense)
    own = matrix.pattern.fill
    # Separators widen as about the root of this growth, as measured on meshes with sparse frames.
    growth = max(1.0, nonzeros / own.nonzeros)
    entries = min(own.entries * growth, dense.entries) + border * size
    flops = min(own.flops * growth**1.5, dense.flops) + 2 * border * entries
    method = "multifrontal" if border else own.method
    return Approach(Fill(size, int(nonzeros) + 2 * size * border, entries, flops, method))


def proof_cost(matrix: SPDMatrix, metric: Metric, *, factorise: bool = True) -> float:
    """The work of a proof whose first attempt at each side holds."""
    approach = approach_to(matrix, metric)
    if approach is None or not (factorise or approach.is_scaled):
        return 0.0
    fill = approach.fill
    passes = _SCALING_PASSES if approach.is_scaled or fill.method == "dense" else _FORMING_PASSES
    work = cost(calls=50, numbers=passes * fill.nonzeros)
    factored = [s for s in SIDES if not (approach.is_scaled and looks_balanced(matrix.entries, s))]
    if matrix.null is not None and "floor" not in factored:
        factored.append("floor")
    if "floor" not in factored:
        work += _weights_cost(matrix)
    if factored and factorise:
        is_ordered = approach.is_scaled and matrix.inverse is not None
        work += len(factored) * fill.factor_cost + (0 if is_ordered else fill.analysis_cost)
    return work


def _weights_cost(matrix: SPDMatrix) -> float:
    if matrix.inverse is not None:
        return _PRECONDITIONED_STEPS * (step_cost(matrix.entries) + matrix.solve_cost())
    return _STEPS_PER_EDGE * matrix.size ** (1 / 3) * step_cost(matrix.entries)


def plan_for(matrix: SPDMatrix, sides: Sides, budget: Budget) -> Analysis | None:
    """One plan for all factorisations of these sides; None if they would cost too much.

    H's own ordering serves wherever the pattern is near enough to H's.
    """
    A, watch = sides.unbordered, budget.watcher("ordering")
    if not issparse(A):
        return sides.plan()
    if matrix.is_sparse and A.nnz <= _NEAR_PATTERN * matrix.entries.nnz:
        H, own = matrix.entries, matrix.pattern.analysis(budget)
        is_same = np.array_equal(A.indptr, H.indptr) and np.array_equal(A.indices, H.indices)
        if own is not None and is_same:
            return sides.plan(own.order, watch) if sides.border else own
        if own is not None and own.method == "multifrontal":
            # A new ordering could hardly save more than it costs.
            spare = Fill.of(H, own).analysis_cost / cost(flops=len(SIDES))
            with suppress(TooCostly):
                plan = analyse(A, own.order, watch=watch, most_flops=own.flops + spare)
                return sides.plan(plan.order, watch) if sides.border else plan
    fresh = analysed(A, budget, uses=len(SIDES), keep=False)
    return sides.plan(fresh.order, watch) if fresh and sides.border else fresh
