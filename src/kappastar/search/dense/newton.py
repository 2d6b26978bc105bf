"""One predictor-corrector step in the moving frame.

With H̃ = T H Tᵀ, the constraints are S₀ = H̃ − I ⪰ 0 and S₁ = K·H̃⁻¹ − I ⪰ 0. Both are geodesically
convex in G. A step (Z, t) takes G = W Wᵀ to W e^Z Wᵀ and K to K eᵗ, so dS₀ = −Z and dS₁ = Z + tI.
It is a predictor-corrector method of Mehrotra's kind: SIAM J. Optim. 2 (1992), 575.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.linalg import lapack

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.exp import Stacks, bilinear_form, blockwise, gauge_directions, transposed
from kappastar.linalg import dense
from kappastar.linalg.arrays import Apply, Array, expm, inverse
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.threads import quiet_blas
from kappastar.search.dense.cone import Cone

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


@dataclass(frozen=True)
class Program:
    """H is the user's matrix in the frame `origin`, where it is as well conditioned as we know."""

    family: ExpFamily
    origin: Stacks
    H: Array

    @classmethod
    def in_frame(cls, matrix: SPDMatrix, metric: FamilyMetric) -> "Program":
        return cls(metric.family, metric.frame, Framed(matrix, metric).toarray())

    def whole_frame(self, point: "PrimalDual") -> Stacks:
        """The point's frame for the user's matrix."""
        return blockwise(np.matmul, point.frame, self.origin)

    @cached_property
    def H_inverse(self) -> Array:
        factor = dense.cholesky_in_place(self.H.copy())
        if factor is None:
            raise np.linalg.LinAlgError
        return dense.inverse_in_place(factor)


@dataclass(frozen=True)
class PrimalDual:
    """A strictly feasible frame and K, with definite multipliers."""

    frame: Stacks
    K: float
    floor: Cone
    ceiling: Cone
    floor_energy: float
    """⟨X₀, H̃⟩"""
    ceiling_energy: float
    """⟨X₁, H̃⁻¹⟩"""

    @property
    def gap(self) -> float:
        """⟨X₀, S₀⟩ + ⟨X₁, S₁⟩"""
        traces = np.trace(self.floor.X) + np.trace(self.ceiling.X)
        return float(self.floor_energy + self.K * self.ceiling_energy - traces)


Direction = tuple[Array, float]
"""Z in the family's coordinates, and t."""
NewtonSolver = Callable[[Sequence[Array]], list[Direction]]
"""From Π(R₀) and Π(R₁) of each point in turn to the direction of each."""
NewtonSystem = Callable[[Sequence[PrimalDual], Array], NewtonSolver]


class Objective(Protocol):
    def newton_solver(self, point: PrimalDual, form: Array) -> Callable[[Array, Array], Direction]:
        """From Π(R₀) and Π(R₁) to the direction. `form` is the barrier's part of the matrix."""
        ...


def make_point(
    program: Program,
    frame: Stacks,
    K: float,
    multipliers: Callable[[Array, Array], tuple[Array, Array]],
) -> PrimalDual | None:
    """The point, or None if it is not interior. `multipliers` maps S₀⁻¹ and S₁⁻¹ to X₀ and X₁."""
    family = program.family
    # Recomputed from H each time: a matrix updated in place drifts until its bounds are false.
    whitened = family.congruence(frame, program.H)
    below = dense.cholesky_in_place(dense.add_to_diagonal(whitened.copy(), -1))
    above = (
        None if below is None else dense.cholesky_in_place(dense.add_to_diagonal(whitened / -K, 1))
    )
    if below is None or above is None:
        return None
    inverses = (
        dense.inverse_in_place(below),
        dense.add_to_diagonal(dense.inverse_in_place(above), -1),
    )
    cones = []
    for X, S_inverse in zip(multipliers(*inverses), inverses, strict=True):
        factor = dense.cholesky_in_place(X.copy())
        if factor is None:
            return None
        cones.append(Cone(family, X, factor, S_inverse))
    whitened_inverse = family.congruence(transposed(blockwise(inverse, frame)), program.H_inverse)
    energies = map(dense.trace_of_product, (cones[0].X, cones[1].X), (whitened, whitened_inverse))
    return PrimalDual(frame, K, cones[0], cones[1], *energies)


def step_cost(family: ExpFamily, matrices: int = 1) -> float:
    """The work of a step: its d × d algebra, and building and factoring the Newton matrix."""
    placed = float(sum(slot.entries * slot.copies for slot in family.slots))
    flops = matrices * (11.0 * family.size**3 + 8 * placed**2) + float(family.storage) ** 3 / 3
    return cost(calls=300 * matrices, flops=flops)


def follow(
    program: Program, objective: Objective, point: PrimalDual | None, seed: int, budget: Budget
) -> Iterator[PrimalDual]:
    """This point and those after it, until rounding stops the gap from shrinking.

    Raises `OutOfTime` in place of a step that would not end within the budget.
    """

    def system(points: Sequence[PrimalDual], form: Array) -> NewtonSolver:
        solve = objective.newton_solver(points[0], form)
        return lambda targets: [solve(*targets)]

    for points in follow_together([program], system, [point] if point else None, seed, budget):
        yield points[0]


def follow_together(
    programs: Sequence[Program],
    system: NewtonSystem,
    points: list[PrimalDual] | None,
    seed: int,
    budget: Budget,
) -> Iterator[list[PrimalDual]]:
    """The same with a point for each of several matrices. They share a path and a step length."""
    rng, family = np.random.default_rng(seed), programs[0].family
    gaps: list[float] = []
    while points is not None and 0 < total_gap(points) < np.inf and len(gaps) < _MAX_STEPS:
        yield points
        gaps.append(total_gap(points))
        if _has_stalled(gaps):
            return
        begin(step_cost(family, len(programs)), budget)
        try:
            with (
                quiet_blas("numpy"),
                np.errstate(divide="raise", over="raise", invalid="raise"),
            ):
                points = _advance(programs, system, points, rng.standard_normal(family.size))
        except (np.linalg.LinAlgError, FloatingPointError):
            return


def total_gap(points: Sequence[PrimalDual]) -> float:
    return sum(point.gap for point in points)


def begin(work: float, budget: Budget) -> None:
    """Charge for a step that cannot pause, unless it would not end in time."""
    budget.require(work)
    budget.charge(work)


def _has_stalled(gaps: list[float]) -> bool:
    opened = len(gaps) > _OPENING_STEPS or gaps[-1] < _OPENING_GAIN * gaps[0]
    return opened and len(gaps) > _STALL_STEPS and gaps[-1] > _STALL_RATIO * gaps[-1 - _STALL_STEPS]


def _advance(
    programs: Sequence[Program], system: NewtonSystem, points: Sequence[PrimalDual], probe: Array
) -> list[PrimalDual] | None:
    """The next points, or None if rounding allows no step. `probe` starts each Lanczos run."""
    family, gap = programs[0].family, total_gap(points)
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
        moves = zip(programs, points, directions, zip(dX[::2], dX[1::2], strict=True), strict=True)
        moved = []
        for move in moves:
            if (point := _moved(*move, length)) is None:
                break
            moved.append(point)
        else:
            return moved
        length *= _BACKTRACK
    return None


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
    program: Program, point: PrimalDual, direction: Direction, dX: Sequence[Array], length: float
) -> PrimalDual | None:
    family, (z, t) = program.family, direction
    half_step = family.unpack(z * (length / 2))
    forward, backward = blockwise(expm, half_step), [expm(-stack) for stack in half_step]

    def multipliers(*_: Array) -> tuple[Array, Array]:
        X0 = dense.add_scaled(point.floor.X.copy(), length, dX[0])
        X1 = dense.add_scaled(point.ceiling.X.copy(), length, dX[1])
        shrunk = family.scaled(backward, np.exp(-length * t / 2))
        return family.congruence(forward, X0), family.congruence(shrunk, X1)

    frame = blockwise(np.matmul, backward, point.frame)
    return make_point(program, frame, point.K * np.exp(length * t), multipliers)
