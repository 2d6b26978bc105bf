"""Projections, true or infeasible: moves that bring a point no further from any point of a set."""

import math
from dataclasses import dataclass
from functools import partial

from numpy.typing import ArrayLike

from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import positive, probability, whole_number
from kappastar.online.conditional_gradient import best_vertex, lowest_between
from kappastar.online.curvature import distortion
from kappastar.online.domains.base import (
    Cut,
    Domain,
    feasible_start,
    require_bounded,
    require_separable,
)
from kappastar.online.minimise import minimise

# Far more than any built-in domain needs, and still only a second or so.
MAX_CALLS = 10_000
# Jumping from y to x is safe once the gap is half of σ·d(x, y)². Asking for less allows for an
# approximate oracle.
_GAP_SHARE = 1 / 3
# A landing this far inside, as a share of the slack, survives rounding.
_CLEARANCE = 1e-12
# About the least gap that values in double precision can show at a smooth minimum.
_NEAREST_TOL = 1e-7


@dataclass(frozen=True, slots=True)
class Projection:
    """The outcome of a projection.

    Attributes:
        point: The projected point.
        oracle_calls: What it cost.
        finished: False if it ran out of calls, and so promises nothing about `point`.
        nearby: From a linear oracle, whose `point` may be infeasible: a feasible point near it.
        cut_error: The sum of its cuts' errors. It may have added twice that to any distance.
    """

    point: Array
    oracle_calls: int
    finished: bool = True
    nearby: Array | None = None
    cut_error: float = 0.0


def separation_projection(
    domain: Domain, y: ArrayLike, shrink: float, *, deep: bool = True, max_calls: int = MAX_CALLS
) -> Projection:
    """A point of K that is no further than y from any point of (1 − shrink)·K (Algorithm 2).

    It steps back along the normal of each cut: by the paper's fixed length, or, if `deep`, as far
    as the violated constraint shows to be safe.
    """
    point = require_separable(domain).space.check_point(y)
    shrink = probability(shrink, "shrink")
    return pull(domain, point, shrink, deep, whole_number(max_calls, "max_calls"))


def pull(domain: Domain, y: Array, shrink: float, deep: bool, max_calls: int) -> Projection:
    """`separation_projection`, for arguments that are known to be valid."""
    y, calls, error = domain.clip(y), 0, 0.0
    for _ in range(max_calls):
        cut = domain.separate(y)
        if cut is None:
            return Projection(y, calls + 1, cut_error=error)
        calls, error = calls + cut.calls, error + cut.error
        y = domain.space.exp(y, -_safe_multiple(domain, y, cut, shrink, deep) * cut.normal)
    return Projection(y, calls, finished=False)


def _safe_multiple(domain: Domain, y: Array, cut: Cut, shrink: float, deep: bool) -> float:
    """Q/(Z‖g‖²), where the cut misses the shrunken set by Q, and ½d² bends by at most Z."""
    if deep and (cut.straight or (cut.planar and domain.space.curvature >= 0)):
        return cut.violation + shrink * cut.slack
    if deep and cut.planar:
        # Hyperbolic planes diverge, so little more is safe than the way to y's mirror image.
        overshoot = cut.violation + shrink * domain.constants.basic_cut
        return cut.violation + min(shrink * cut.slack, overshoot)
    constants, size = domain.constants, domain.space.norm(y, cut.normal)
    depth, bend = shrink * constants.r_bar, constants.zeta
    if deep:
        depth = cut.violation / size + max(depth, shrink * cut.slack / size)
        bend = distortion(constants.curvature, domain.space.dist(domain.center, y) + constants.R)
    # Only an oracle that contradicts the outer radius can ask for more than the longest step.
    return min(depth / bend, 2 * constants.R) / size


def approach(
    domain: Domain, x: Array, y: Array, tolerance: float, max_calls: int, *, quick: bool = False
) -> Projection:
    """Frank–Wolfe on ½d(·, y)², from the feasible point x (Algorithm 6).

    It ends within √(3·tolerance) of y, or at a point whose direction from y separates y from K.
    Beside a face of K, plain Frank–Wolfe zigzags, since x never quite reaches the face. So if
    `quick`, it also moves towards the geodesic between the oracle's last two answers, which lie on
    the face, and stops once the jump from y to x is safe.
    """
    space, constants = domain.space, domain.constants
    sigma = constants.sigma
    enough = max(2, math.ceil(27 * constants.zeta * constants.R**2 / (sigma * tolerance))) + 1
    nearest_between = partial(lowest_between, space, lambda z: space.dist(z, y) ** 2)
    calls, previous = 0, None
    while (square := space.dist(x, y) ** 2) > 3 * tolerance:
        if calls == min(enough, max_calls):
            return Projection(x, calls, finished=False)
        vertex, gap = best_vertex(domain, x, -space.log(x, y))
        calls += 1
        if gap <= sigma * max(tolerance, quick * _GAP_SHARE * square):
            break
        x = nearest_between(x, vertex)
        if quick and previous is not None:
            x = nearest_between(x, nearest_between(previous, vertex))
        previous = vertex
    return Projection(x, calls)


def linear_oracle_projection(
    domain: Domain,
    x: ArrayLike,
    y: ArrayLike,
    tolerance: float,
    *,
    short: bool = True,
    max_calls: int = MAX_CALLS,
) -> Projection:
    """A point no further than y from any point of K, starting from x in K (Algorithm 7).

    The result's `nearby` is in K and within √(3·tolerance) of its `point`. Once a separating
    direction is found, the `short` form jumps all the way along it; the paper's form creeps.
    """
    return settle(
        require_bounded(domain),
        feasible_start(domain, x),
        domain.space.check_point(y),
        positive(tolerance, "the tolerance"),
        short,
        whole_number(max_calls, "max_calls"),
    )


def settle(
    domain: Domain, x: Array, y: Array, tolerance: float, short: bool, max_calls: int
) -> Projection:
    """`linear_oracle_projection`, for arguments that are known to be valid."""
    space = domain.space
    first_gap, y, calls = space.dist(x, y) ** 2, domain.clip(y), 0
    while space.dist(x, y) ** 2 > 3 * tolerance:
        near = approach(domain, x, y, tolerance, max_calls - calls, quick=short)
        x, calls = near.point, calls + near.oracle_calls
        if not near.finished:
            return Projection(y, calls, finished=False, nearby=x)
        if space.dist(x, y) ** 2 > 3 * tolerance:
            y = x if short else space.geodesic(y, x, 2 * tolerance / first_gap)
    return Projection(y, calls, nearby=x)


def nearest_point(domain: Domain, y: Array, max_calls: int = MAX_CALLS) -> Projection:
    """The point of the domain nearest to y, by the quickest route that applies.

    This is the true projection, which the baseline learner pays for in every round.
    """
    space = domain.space
    cut = domain.separate(y)
    if cut is None:
        return Projection(y, 1)
    calls = cut.calls
    if cut.straight:
        # The nearest point of a larger set is the answer whenever it lies in the domain.
        landing = space.exp(y, -(cut.violation + _CLEARANCE * cut.slack) * cut.normal)
        if (second := domain.separate(landing)) is None:
            return Projection(landing, calls + 1)
        calls += second.calls
    if (point := domain.project(y)) is not None:
        return Projection(point, calls + 1)
    minimum = minimise(
        domain,
        lambda x: (space.dist(x, y) ** 2 / 2, -space.log(x, y)),
        tol=_NEAREST_TOL,
        budget=max_calls,
        max_calls=max_calls,
    )
    return Projection(minimum.point, calls + minimum.oracle_calls, not minimum.exhausted)
