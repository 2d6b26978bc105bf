"""The nearest member to a start G₀ among those with κ ≤ K, by the interior-point iteration."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from kappastar.certificates.witnesses import Cut
from kappastar.families import FamilyMetric
from kappastar.families.exp import Stacks, blockwise
from kappastar.linalg import dense
from kappastar.linalg.arrays import Array
from kappastar.linalg.log_spectrum import log_of_square
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.spectral import narrowest_windows
from kappastar.runtime.budget import Budget
from kappastar.search.dense.bounds import turned
from kappastar.search.dense.newton import (
    NewtonSolver,
    begin,
    factor_newton_matrix,
    follow,
    interior,
    step_cost,
)
from kappastar.search.dense.opening import Opening
from kappastar.search.dense.point import PrimalDual

# The path's end has taken shape once the lower bound is half the distance, or that is this short.
_SHORT = 1e-3
_ROOMS = (1e-12, 1e-10, 1e-8, 1e-6, 1e-4, 1e-2)


@dataclass(frozen=True)
class DistanceIterate:
    """A member with 1 < H̃ < K, and estimates of a bracket on the distance. Nothing is proved."""

    metric: FamilyMetric
    lower: float
    upper: float
    witness: Callable[[], Cut]


def nearest(
    matrix: SPDMatrix,
    start: FamilyMetric,
    feasible: FamilyMetric,
    target: float,
    room: Callable[[FamilyMetric], float],
    seed: int,
    budget: Budget | None = None,
) -> Iterator[DistanceIterate]:
    """`feasible` must have κ < target. Each witness is in a frame `aligned` with the start.

    Near the end, `room` is asked how far under the target, relatively, such a metric must stay.
    Raises `OutOfTime` in place of a step that would not end within the budget.
    """
    family, budget = start.family, budget or Budget()
    begin(step_cost(family), budget)
    opening, objective = Opening(matrix, feasible, budget), _LeastDistance(feasible, start)
    weight = family.norm(objective.towards_start(family.identity())) ** 2 / (2 * family.size)

    def central(K: float) -> PrimalDual | None:
        return opening.point(opening.centred(K), K, lambda S0, S1: (weight * S0, weight * S1))

    for (point,) in follow(objective.newton_solver, interior([central(target)]), seed, budget):
        yield (iterate := objective.iterate(point))
        if iterate.upper < max(2 * iterate.lower, _SHORT):
            break
    else:
        return
    K, multipliers = target / (1 + room(iterate.metric)), (point.floor.X, point.ceiling.X)
    lowered = opening.program.point(point.frame, K, lambda *_: multipliers) or central(K)
    for (point,) in follow(objective.newton_solver, interior([lowered]), seed, budget):
        yield objective.iterate(point)


def nearest_of_all(
    matrix: SPDMatrix, start: FamilyMetric, target: float
) -> Iterator[DistanceIterate]:
    """For the full family, in closed form: clip the log-eigenvalues of G₀⁻¹H to a window.

    A proof needs some room under the target, so the window narrows until one gets through.
    """
    family = start.family
    order = family.slots[0].indices.ravel()
    H = matrix.toarray()[np.ix_(order, order)]
    vectors, values, _ = np.linalg.svd(start.frame[0][0] @ np.linalg.cholesky(H))
    logs = 2 * np.log(values)
    for room in _ROOMS:
        (window,) = narrowest_windows([logs], max(1.0, target * (1 - room))).edges
        kept = np.clip(logs, *window)
        moved = logs - kept
        frame = (vectors * np.exp(-(moved + window[0]) / 2)).T @ start.frame[0][0]
        X, Y = np.zeros((2, family.size, family.size))
        X[order], Y[order] = (np.diag(np.sqrt(np.maximum(sign * moved, 0))) for sign in (1, -1))
        cut = Cut([frame[None]], 1.0, target, X[:, X.any(axis=0)], Y[:, Y.any(axis=0)])
        length = float(np.linalg.norm(moved))
        yield DistanceIterate(family.member(cut.frame), length, length, partial(replace, cut))


def aligned(metric: FamilyMetric, start: FamilyMetric) -> FamilyMetric:
    """The same metric, its frame turned to make T G₀ Tᵀ diagonal, as the checker needs it."""
    return metric.moved(_aligning_turn(metric.frame, start))


def _aligning_turn(frame: Stacks, start: FamilyMetric) -> Stacks:
    # The singular vectors of T W₀ are as accurate as the square root of T G₀ Tᵀ's condition.
    return [np.linalg.svd(T @ W).U.mT for T, W in zip(frame, start.root, strict=True)]


class _LeastDistance:
    """Minimise ½‖g‖² at a fixed K, where g is the traceless part of log(T G₀ Tᵀ)."""

    def __init__(self, origin: FamilyMetric, start: FamilyMetric) -> None:
        self.family, self.start = start.family, start
        self.start_root = blockwise(np.matmul, origin.frame, start.root)
        self.scale_direction = self.family.pack(self.family.identity_tangent())
        self.scale_direction /= math.sqrt(self.family.size)

    def towards_start(self, frame: Stacks) -> Stacks:
        roots = blockwise(np.matmul, frame, self.start_root)
        return self.family.traceless([log_of_square(root) for root in roots])

    def iterate(self, point: PrimalDual) -> DistanceIterate:
        family, g = self.family, self.towards_start(point.frame)
        offset, residual = point.cut_terms()
        depth = offset - math.log(point.K) + family.inner(residual, g)
        lower = depth / family.norm(residual) if depth > 0 else 0.0
        return DistanceIterate(point.metric, lower, family.norm(g), partial(self._witness, point))

    def _witness(self, point: PrimalDual) -> Cut:
        cut = point.cut()
        return turned(self.family, cut, _aligning_turn(cut.frame, self.start))

    def newton_solver(self, points: Sequence[PrimalDual], form: Array) -> NewtonSolver:
        # The flat Hessian of ½‖g‖²: the identity on traceless tangents.
        form -= np.outer(self.scale_direction, self.scale_direction)
        solve = factor_newton_matrix(self.family, dense.add_to_diagonal(form, 1))
        g = self.family.pack(self.towards_start(points[0].frame))
        return lambda targets: [(solve(targets[1] - targets[0] + g), 0.0)]
