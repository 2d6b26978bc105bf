"""Predictor-corrector steps in the moving frame, with a point for each of one or more matrices.

A step (Z, t) takes G = W Wᵀ to W e^Z Wᵀ and K to K eᵗ, so dS₀ = −Z and dS₁ = Z + tI. It is a
predictor-corrector method of Mehrotra's kind: SIAM J. Optim. 2 (1992), 575.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from scipy.linalg import lapack

from kappastar.families import ExpFamily
from kappastar.families.exp import Stacks, bilinear_form, blockwise, gauge_directions
from kappastar.linalg import dense
from kappastar.linalg.arrays import Apply, Array, expm
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.threads import quiet_blas
from kappastar.search.dense.point import PrimalDual

# Each step goes this far towards the boundary, and this much further after a full predictor.
_STEP_FRACTION, _BOLDER = 0.9, 0.08
# The corrector aims at a share of the gap within these limits.
_LEAST_CENTRING, _MOST_CENTRING = 0.01, 0.3
# No step changes G by more than e to this power in any direction: the model is only quadratic.
_LARGEST_CHANGE = 2.0
# A step that fails a factorisation is cut by this factor, at most this many times.
_BACKTRACK, _MAX_BACKTRACKS = 0.8, 25
# The opening, which may have far to travel, ends after this many steps or this gain in the gap.
_OPENING_STEPS, _OPENING_GAIN = 30, 1e-4
# After it, this little gain in this many steps is a stall.
_STALL_RATIO, _STALL_STEPS, _MAX_STEPS = 0.8, 6, 200

Direction = tuple[Array, float]
"""Z in the family's coordinates, and t."""
NewtonSolver = Callable[[Sequence[Array]], list[Direction]]
"""From Π(R₀) and Π(R₁) of each point in turn to the direction of each."""
NewtonSystem = Callable[[Sequence[PrimalDual], Array], NewtonSolver]
"""An objective's solver at these points, given the barrier's part of the Newton matrix."""


def step_cost(family: ExpFamily, matrices: int = 1) -> float:
    """The work of a step: its d × d algebra, and building and factoring the Newton matrix."""
    placed = float(sum(slot.entries * slot.copies for slot in family.slots))
    flops = matrices * (11.0 * family.size**3 + 8 * placed**2) + float(family.storage) ** 3 / 3
    return cost(calls=300 * matrices, flops=flops)


def follow(
    system: NewtonSystem, points: list[PrimalDual], seed: int, budget: Budget
) -> Iterator[list[PrimalDual]]:
    """These points, if any, and those after them, until rounding stops the gap from shrinking.

    Raises `OutOfTime` in place of a step that would not end within the budget.
    """
    rng = np.random.default_rng(seed)
    gaps: list[float] = []
    while 0 < (gap := total_gap(points)) < np.inf and len(gaps) < _MAX_STEPS:
        yield points
        gaps.append(gap)
        if _has_stalled(gaps):
            return
        family = points[0].floor.family
        begin(step_cost(family, len(points)), budget)
        try:
            with quiet_blas("numpy"), np.errstate(divide="raise", over="raise", invalid="raise"):
                points = _advance(system, points, rng.standard_normal(family.size))
        except (np.linalg.LinAlgError, FloatingPointError):
            return


def interior(points: Iterable[PrimalDual | None]) -> list[PrimalDual]:
    """All the points or, as soon as one is not interior, none."""
    found = []
    for point in points:
        if point is None:
            return []
        found.append(point)
    return found


def total_gap(points: Sequence[PrimalDual]) -> float:
    return sum(point.gap for point in points)


def begin(work: float, budget: Budget) -> None:
    """Charge for a step that cannot pause, unless it would not end in time."""
    budget.require(work)
    budget.charge(work)


def _has_stalled(gaps: list[float]) -> bool:
    opened = len(gaps) > _OPENING_STEPS or gaps[-1] < _OPENING_GAIN * gaps[0]
    return opened and len(gaps) > _STALL_STEPS and gaps[-1] > _STALL_RATIO * gaps[-1 - _STALL_STEPS]


def _advance(system: NewtonSystem, points: list[PrimalDual], probe: Array) -> list[PrimalDual]:
    """The next points; none if rounding allows no step. `probe` starts each Lanczos run."""
    family, gap = points[0].floor.family, total_gap(points)
    cones = [cone for point in points for cone in (point.floor, point.ceiling)]
    pairs = [(cone.X, dense.add_to_diagonal(cone.S_inverse.copy(), 1)) for cone in cones]
    solve = system(points, bilinear_form(family, pairs))
    del pairs

    dS = _slack_changes(family, solve([np.zeros(family.storage)] * len(cones)))
    dX = [cone.predicted_change(change) for cone, change in zip(cones, dS, strict=True)]
    # Near the central path X⁻¹dX ≈ −I − S⁻¹dS, so one Lanczos run serves both sides.
    rates = [cone.slack_rates(change, probe) for cone, change in zip(cones, dS, strict=True)]
    reach = min(1.0, _longest(min(min(low, -1 - high) for low, high in rates)))
    second_order = sum(family.inner(family.project(x), s) for x, s in zip(dX, dS, strict=True))
    shrinkage = 1 - reach + reach**2 * second_order / gap
    centring = np.clip(max(shrinkage, 0) ** 2, _LEAST_CENTRING, _MOST_CENTRING)
    centre = centring * gap / (len(cones) * family.size)
    # The full second-order term overshoots when the predictor is short, and `reach` undershoots.
    weight = reach**0.5

    curvatures = [c.curvature(s, x) for c, s, x in zip(cones, dS, dX, strict=True)]
    targets = [
        c.projected_target(centre, v, weight) for c, v in zip(cones, curvatures, strict=True)
    ]
    directions = solve(targets)
    dS = _slack_changes(family, directions)
    dX = [
        c.corrected_change(s, centre, v, weight)
        for c, s, v in zip(cones, dS, curvatures, strict=True)
    ]
    del curvatures
    fastest = min(
        min(cone.slack_rates(s, probe)[0], cone.multiplier_rates(x, probe)[0])
        for cone, s, x in zip(cones, dS, dX, strict=True)
    )
    change = max(sum(abs(stack).sum(axis=2).max() for stack in side) for side in dS)
    fraction = _STEP_FRACTION + _BOLDER * reach**4
    length = min(1.0, fraction * _longest(fastest), _longest(-change / _LARGEST_CHANGE))
    for _ in range(_MAX_BACKTRACKS):
        moves = zip(points, directions, dX[::2], dX[1::2], strict=True)
        if moved := interior(_moved(*move, length) for move in moves):
            break
        length *= _BACKTRACK
    return moved


def least_k(points: Sequence[PrimalDual], form: Array) -> NewtonSolver:
    """Newton's equations for the least log K that all the points share.

    Each has its own scale, and so moves by (Z + uᵢI, t). The uᵢ are eliminated first, and then Z.
    """
    family = points[0].floor.family
    identity = family.pack(family.identity_tangent())
    ceilings = np.array([point.ceiling.response() for point in points])
    both = ceilings + [point.floor.response() for point in points]
    stiffness, coupling = both @ identity, ceilings @ identity

    # Without the uᵢ, moving Z along I changes nothing. So their common part stays in the matrix,
    # which unlike a multiple of I·Iᵀ swamps none of its small entries.
    apart = both / stiffness[:, None] - both.sum(axis=0) / stiffness.sum()
    solve = factor_newton_matrix(family, dense.multiply_add(-1.0, apart.T * stiffness, apart, form))
    border = ceilings.sum(axis=0) - (coupling / stiffness) @ both
    corner, solved_border = coupling @ (1 - coupling / stiffness), solve(border)
    pivot = float(max(corner - border @ solved_border, 1e-15 * corner))

    def directions(targets: Sequence[Array]) -> list[Direction]:
        above = np.array(targets[1::2])
        forces = above - targets[::2]
        free = forces @ identity / stiffness
        z = solve(forces.sum(axis=0) - free @ both)
        t = float(above.sum(axis=0) @ identity - 1 - free @ coupling - border @ z) / pivot
        z = z - t * solved_border
        return [(z + u * identity, t) for u in free - (both @ z + t * coupling) / stiffness]

    return directions


def factor_newton_matrix(family: ExpFamily, form: Array) -> Apply:
    """A solver for the form, made definite along the gauge and, if need be, against rounding."""
    diagonal = form.diagonal().copy()
    for gauge in gauge_directions(family):
        support = np.flatnonzero(gauge)
        block = np.outer(gauge[support], gauge[support])
        form[np.ix_(support, support)] += diagonal.mean() * block
    diagonal = form.diagonal().copy()
    for damping in 10.0 ** np.arange(-15, 0):
        factor = dense.cholesky_in_place(form)
        if factor is not None:
            return lambda right_side: lapack.dpotrs(factor, right_side, lower=True)[0]
        # LAPACK left the strict lower triangle alone, so the matrix can be rebuilt from it.
        form = dense.add_transpose_in_place(np.tril(form, -1))
        dense.add_to_diagonal(form, diagonal * (1 + damping))
    raise np.linalg.LinAlgError


def _slack_changes(family: ExpFamily, directions: Sequence[Direction]) -> list[Stacks]:
    """dS₀ and dS₁ of each point in turn."""
    changes, identity = [], family.identity_tangent()
    for z, t in directions:
        Z = family.unpack(z)
        changes.append([-stack for stack in Z])
        changes.append([stack + t * unit for stack, unit in zip(Z, identity, strict=True)])
    return changes


def _longest(fastest_rate: float) -> float:
    """The step at which an eigenvalue that changes at this relative rate reaches zero."""
    return -1 / fastest_rate if fastest_rate < 0 else np.inf


def _moved(
    point: PrimalDual, direction: Direction, dX0: Array, dX1: Array, length: float
) -> PrimalDual | None:
    family, (z, t) = point.floor.family, direction
    half_step = family.unpack(z * (length / 2))
    forward, backward = blockwise(expm, half_step), [expm(-stack) for stack in half_step]

    def multipliers(*_: Array) -> tuple[Array, Array]:
        X0 = dense.add_scaled(point.floor.X.copy(), length, dX0)
        X1 = dense.add_scaled(point.ceiling.X.copy(), length, dX1)
        shrunk = family.scaled(backward, np.exp(-length * t / 2))
        return family.congruence(forward, X0), family.congruence(shrunk, X1)

    frame = blockwise(np.matmul, backward, point.frame)
    return point.program.point(frame, point.K * np.exp(length * t), multipliers)
