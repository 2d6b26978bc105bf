"""The dense solver for the threshold K* of any exp(L) family."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg
from scipy.optimize import brentq

from kappastar.certificates.witnesses import Witness
from kappastar.families import ExpFamily, FamilyMetric, Scalar
from kappastar.families.baseline import baseline
from kappastar.linalg import dense
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.barrier.bounds import cut_terms, cut_witness, full_pair, spectrum, thin_pair
from kappastar.solvers.barrier.newton import (
    Direction,
    Point,
    Problem,
    factor_newton_matrix,
    follow,
    make_point,
)
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.lowrank import lowrank
from kappastar.solvers.whitened import whitened

# Beyond this κ at the start, double precision cannot tell the inside of the cone from outside.
_LARGEST_CONDITION = 1e14
# Thin witnesses prove some fifty times more than the gap suggests; try them from here on.
_THIN_FROM = 200
# Until the gap is this small, the multipliers are too far from balance to bound anything as they are.
_BALANCED_FROM = 0.5


def interior_point(
    matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int
) -> Iterator[Iterate]:
    """Start at the family's baseline, and never yield a worse metric."""
    H = matrix.toarray()
    start = baseline(family, H)
    problem = Problem(family, start.frame, family.congruence(start.frame, H))
    eigenvalues = scipy.linalg.eigvalsh(problem.H)
    bottom, top = eigenvalues[[0, -1]].tolist()
    if not top < _LARGEST_CONDITION * bottom:
        for ends in lowrank(whitened(matrix, start), Scalar(family.size), tol, seed):
            yield Iterate(start, ends.bottom, ends.top, ends.accuracy)
            if ends.accuracy < tol / 10:
                break
        return
    best = Iterate(start, bottom, top, UNIT_ROUNDOFF * (16 + top / bottom))
    yield best
    rng = np.random.default_rng(seed)
    for point in follow(problem, _LeastK(family), _centred_start(problem, eigenvalues), seed):
        with dense.one_thread_pool():
            best = _with_better_lower(
                _with_better_upper(best, problem, point, rng), problem, point, tol, rng
            )
        yield best


class _LeastK:
    """Minimise log K."""

    def __init__(self, family: ExpFamily) -> None:
        self.family = family
        self.identity = family.pack(family.identity_tangent())

    def newton_solver(self, point: Point, form: Array) -> Callable[[Array, Array], Direction]:
        family, cone = self.family, point.ceiling
        solve = factor_newton_matrix(family, form)
        # The row and column of t, which is then eliminated.
        border = family.pack(family.project_outer(cone.X, cone.S_inverse))
        border += family.pack(family.project(cone.X))
        corner, solved_border = border @ self.identity, solve(border)
        pivot = max(corner - border @ solved_border, 1e-15 * corner)

        def direction(floor_target: Array, ceiling_target: Array) -> Direction:
            z = solve(ceiling_target - floor_target)
            t = (ceiling_target @ self.identity - 1 - border @ z) / pivot
            return z - t * solved_border, t

        return direction


def _centred_start(problem: Problem, eigenvalues: Array) -> Point | None:
    """The point that is exactly central for the scalar family: both multipliers have trace 1."""
    trace = len(eigenvalues) / 2

    def clearance(ratios: Array) -> float:
        """The factor c > 1 with Σ 1/(c·ratio − 1) = trace."""
        return brentq(lambda c: np.sum(1 / (c * ratios - 1)) - trace, 1 + 0.5 / trace, 4)

    below, above = clearance(eigenvalues / eigenvalues[0]), clearance(eigenvalues[-1] / eigenvalues)
    frame = problem.family.scaled(problem.family.identity(), (below / eigenvalues[0]) ** 0.5)
    K = below * above * eigenvalues[-1] / eigenvalues[0]
    return make_point(problem, frame, K, lambda S0, S1: (S0 / trace, S1 / trace))


def _with_better_upper(
    best: Iterate, problem: Problem, point: Point, rng: np.random.Generator
) -> Iterate:
    bottom, top = spectrum(point, rng)
    if top / bottom >= best.upper:
        return best
    metric = FamilyMetric(problem.family, problem.whole_frame(point))
    return replace(best, metric=metric, bottom=bottom, top=top, accuracy=0.0)


def _with_better_lower(
    best: Iterate, problem: Problem, point: Point, tol: float, rng: np.random.Generator
) -> Iterate:
    family = problem.family
    offset, residual = cut_terms(problem, point)
    candidates: list[tuple[float, Callable[[], Witness | None]]] = [(best.lower, best.witness)]
    if not family.is_linear:
        rho = math.sqrt(family.size) * family.norm(residual) / 2
        bound = math.exp((offset - rho * math.log(4 * point.K)) / (1 + rho))
        candidates.append((bound, partial(cut_witness, problem, point)))
    elif point.gap < _BALANCED_FROM:
        # A pair is rebalanced exactly, at a cost of second order in the residual.
        candidates.append((math.exp(offset), partial(full_pair, problem, point)))
    if family.is_linear and not _THIN_FROM * tol < point.gap < _BALANCED_FROM:
        bound, pair = thin_pair(problem, point, rng)
        candidates.append((bound, lambda: pair))
    lower, witness = max(candidates, key=lambda candidate: candidate[0])
    return replace(best, lower=lower, witness=witness)
