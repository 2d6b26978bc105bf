"""The dense solver for the threshold K* of any exp(L) family."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import scipy.linalg

from kappastar.certificates.witnesses import Cut, Pair, Witness
from kappastar.families import ExpFamily, FamilyMetric, Scalar
from kappastar.families.base import blockwise, transposed
from kappastar.families.baseline import baseline
from kappastar.linalg import dense
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.threads import quiet_blas
from kappastar.solvers.dense.bounds import cut_terms, cut_witness, full_pair, spectrum, thin_pair
from kappastar.solvers.dense.newton import (
    Direction,
    Point,
    Problem,
    factor_newton_matrix,
    follow,
    make_point,
)
from kappastar.solvers.dense.turning import triangular_turn, turned_metric, turned_witness
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.lowrank import lowrank
from kappastar.solvers.pair import dominated_pair
from kappastar.solvers.whitened import whitened

# Beyond this κ at the start, double precision cannot tell the inside of the cone from outside.
_LARGEST_CONDITION = 1e14
# A bracket narrower than this makes a better start than the centre does.
WARM_WIDTH = 0.03
# A warm start keeps this share of its bracket's width from each boundary, or more if it must, and
# spreads this share of each multiplier over all directions.
_WARM_CLEARANCES, _WARM_SPREAD = (0.3, 1.0, 4.0), 0.2


def interior_point(
    matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int, start: FamilyMetric | None = None
) -> Iterator[Iterate]:
    """Start at this metric, or at the family's baseline, and never yield a worse one."""
    H = matrix.toarray()
    start = start or baseline(family, H)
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
    yield from _improvements(best, problem, _centred_start(problem, eigenvalues), seed)


def refine(matrix: SPDMatrix, start: Iterate, seed: int) -> Iterator[Iterate]:
    """Narrow another solver's bracket on a linear family, by about four times in each step."""
    if start.width > WARM_WIDTH:
        return
    metric, pair = start.metric, start.witness()
    assert isinstance(metric, FamilyMetric)
    assert isinstance(pair, Pair)
    family = metric.family
    problem = Problem(family, metric.frame, family.congruence(metric.frame, matrix.toarray()))
    to_frame = transposed(blockwise(np.matmul, pair.frame, metric.root))
    X, Y = family.apply(to_frame, pair.X), family.apply(to_frame, pair.Y)
    yield from _improvements(start, problem, _warm_start(problem, start, X, Y), seed)


def _improvements(
    best: Iterate, problem: Problem, first: Point | None, seed: int
) -> Iterator[Iterate]:
    rng = np.random.default_rng(seed)
    for point in follow(problem, _LeastK(problem.family), first, seed):
        with quiet_blas("numpy"):
            best = _with_better_upper(best, problem, point, rng)
            best = _with_better_lower(best, problem, point, rng)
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
        pivot = float(max(corner - border @ solved_border, 1e-15 * corner))

        def direction(floor_target: Array, ceiling_target: Array) -> Direction:
            z = solve(ceiling_target - floor_target)
            t = float(ceiling_target @ self.identity - 1 - border @ z) / pivot
            return z - t * solved_border, t

        return direction


def _centred_start(problem: Problem, eigenvalues: Array) -> Point | None:
    """The point that is central for the scalar family, where both multipliers have trace 1."""
    trace = len(eigenvalues) / 2

    def clearance(ratios: Array) -> float:
        """The factor c > 1 with Σ 1/(c·ratio − 1) = trace, to about 5% of c − 1."""
        factors = 1 + np.geomspace(0.5 / trace, 3, 100)
        return factors[np.argmin(abs((1 / (np.outer(factors, ratios) - 1)).sum(axis=1) - trace))]

    below, above = clearance(eigenvalues / eigenvalues[0]), clearance(eigenvalues[-1] / eigenvalues)
    frame = problem.family.scaled(problem.family.identity(), (below / eigenvalues[0]) ** 0.5)
    K = below * above * eigenvalues[-1] / eigenvalues[0]
    return make_point(problem, frame, K, lambda S0, S1: (S0 / trace, S1 / trace))


def _warm_start(problem: Problem, start: Iterate, X: Array, Y: Array) -> Point | None:
    """A point just inside the start's own bounds, whose multipliers are mostly its witness."""

    def multipliers(S0_inverse: Array, S1_inverse: Array) -> tuple[Array, Array]:
        centre = _WARM_SPREAD / max(np.trace(S0_inverse), np.trace(S1_inverse))

        def mixed(V: Array, barrier: Array) -> Array:
            weight = (1 - np.trace(barrier)) / np.linalg.norm(V) ** 2
            return dense.multiply_add(weight, V, V.T, barrier)

        return mixed(Y, centre * S0_inverse), mixed(X, centre * S1_inverse)

    for share in _WARM_CLEARANCES:
        room = 1 + share * start.width + start.accuracy
        frame = problem.family.scaled(problem.family.identity(), (room / start.bottom) ** 0.5)
        point = make_point(problem, frame, room**2 * start.top / start.bottom, multipliers)
        if point is not None:
            return point
    return None


def _with_better_upper(
    best: Iterate, problem: Problem, point: Point, rng: np.random.Generator
) -> Iterate:
    bottom, top = spectrum(point, rng)
    if top / bottom >= best.upper:
        return best
    frame = problem.whole_frame(point)
    metric = turned_metric(problem.family, frame, triangular_turn(frame))
    return replace(best, metric=metric, bottom=bottom, top=top, accuracy=0.0)


def _with_better_lower(
    best: Iterate, problem: Problem, point: Point, rng: np.random.Generator
) -> Iterate:
    family = problem.family
    offset, residual = cut_terms(problem, point)
    rho = math.sqrt(family.size) * family.norm(residual) / 2
    lower = math.exp((offset - rho * math.log(4 * point.K)) / (1 + rho))
    # Rebalanced into a pair, the multipliers prove about as much, with less lost to rounding.
    found: Callable[[], Pair | Cut] = partial(
        full_pair if family.is_linear else cut_witness, problem, point
    )
    if family.is_linear:
        thin_bound, pair = thin_pair(problem, point, rng)
        if thin_bound > lower:
            lower, found = thin_bound, lambda: pair
    if lower <= best.lower:
        return best
    return replace(best, lower=lower, witness=lambda: _in_triangular_frame(family, found()))


def _in_triangular_frame(family: ExpFamily, witness: Pair | Cut) -> Witness:
    turn = triangular_turn(witness.frame)
    if isinstance(witness, Cut):
        return turned_witness(family, witness, turn)
    pair = turned_witness(family, witness, turn)
    return dominated_pair(family, pair.frame, pair.X, pair.Y)
