"""The self-conditioned target {G in the family : κ(G) ≤ K}, and diagnostics built on it.

This target limits the condition number of the metric itself. It says nothing about κ(G⁻¹H), the
Hessian-relative target that `kappastar.reach` deals with.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kappastar.errors import InputError
from kappastar.families import ExpFamily, Family, FamilyMetric
from kappastar.families.exp import parse_exp_family
from kappastar.linalg.arrays import Array, cholesky
from kappastar.linalg.labels import check_order
from kappastar.linalg.scalars import positive, whole_number
from kappastar.linalg.spectral import checked_target, kappa_of_width
from kappastar.manifolds.clipping import can_clip, clip_condition
from kappastar.search.projection import Point
from kappastar.theory.distances import distance, log_spectrum
from kappastar.theory.inputs import dense_spd, member_of, size_of
from kappastar.theory.nearest import Projection, Status, descent_status, project

# A residual that has not fallen for this many steps is down to rounding.
_PATIENCE = 30


@dataclass(frozen=True)
class SelfConditioned:
    """The member Q with κ(Q) ≤ K that is nearest to M, and the condition that shows it."""

    metric: FamilyMetric
    distance: float
    """d(M, Q)."""
    lower: float
    upper: float
    """The two bounds on that distance from M's projection onto the whole family (Theorem 7)."""
    multiplier: float
    """The μ of Proposition 11; zero where the target is not active."""
    residual: float
    """‖Π R − μ Π W‖_F in Proposition 11. It bounds Q's distance to the optimum, rounding apart."""
    status: Status


@dataclass(frozen=True)
class Diagnostics:
    """Where the distance from a metric G to the curvature H comes from (Proposition 12).

    With P the projection of H onto G's family, error² ≥ mismatch² + lag².
    """

    mismatch: float
    """d(H, P): what the family cannot express."""
    lag: float
    """d(P, G): how far G is from the nearest member."""
    error: float
    """d(H, G)."""
    condition: float
    """κ(G⁻¹H), which the distances alone do not settle."""
    self_conditioning: float | None
    """The distance from P to the members with κ(G) ≤ K, if K was given."""
    projection: Projection = field(repr=False)

    @property
    def self_conditioned_bounds(self) -> tuple[float, float] | None:
        """Bounds on the distance from H to the members with κ(G) ≤ K."""
        if self.self_conditioning is None:
            return None
        return _bounds(self.projection, self.self_conditioning)


def self_conditioned_distance(metric: Any, family: str | Family, target: float) -> float:
    """The distance from a member to those with κ(G) ≤ target, from its factors' eigenvalues.

    The quadratic program of Theorem 7 is solved exactly: each factor's log-spectrum is clipped.
    """
    member = member_of(parse_exp_family(family, size_of(metric, "the metric")), metric)
    _check_closed_form(member.family)
    return member.family.norm(clip_condition(member.family, member.frame, target).normal)


def project_self_conditioned(
    M: Any, family: str | Family, target: float, *, tol: float = 1e-8, max_iterations: int = 2000
) -> SelfConditioned:
    """The member with κ(G) ≤ target that is nearest to M, by projected gradient steps."""
    target, tol = checked_target(target), positive(tol, "tol")
    limit = whole_number(max_iterations, "max_iterations")
    M = dense_spd(M, "M")
    _check_closed_form(parse_exp_family(family, len(M)))
    nearest = project(M, family, tol=tol)
    point = Point.at(nearest.metric.family, cholesky(M), nearest.metric.frame)
    bounds = _bounds(nearest, self_conditioned_distance(nearest.metric, family, target))
    best, waited = _projected_step(point, target), 0
    current, steps = best, 1
    while best.residual > tol and steps < limit and waited < _PATIENCE:
        current, steps = _projected_step(current.point, target), steps + 1
        best, waited = (current, 0) if current.residual < best.residual else (best, waited + 1)
    return SelfConditioned(
        FamilyMetric(point.family, best.point.frame),
        best.point.distance,
        *bounds,
        best.multiplier,
        best.residual,
        descent_status(best.residual <= tol, steps == limit),
    )


def diagnose(
    H: Any,
    metric: Any,
    family: str | Family | None = None,
    *,
    self_target: float | None = None,
    up_to_scale: bool = False,
    tol: float = 1e-8,
) -> Diagnostics:
    """Split an optimiser's distance from the curvature H into mismatch and lag (Proposition 12).

    `family` may be left out if the metric is a `FamilyMetric`. `up_to_scale` measures from the best
    multiple of the metric, as suits an optimiser whose learning rate sets the scale. `self_target`
    is a limit on κ(G), not on κ(G⁻¹H).
    """
    check_order(H, metric)
    H = dense_spd(H)
    if family is None and not isinstance(metric, FamilyMetric):
        raise InputError('give the family that the metric belongs to, such as "kron:10x64"')
    members = parse_exp_family(metric.family if family is None else family, len(H))
    member = member_of(members, metric)
    if self_target is not None:
        checked_target(self_target)
        _check_closed_form(members)
    nearest = project(H, members, tol=tol)
    logs, remaining = log_spectrum(H, member), None
    if self_target is not None:
        remaining = self_conditioned_distance(nearest.metric, members, self_target)
    return Diagnostics(
        mismatch=nearest.distance,
        lag=distance(nearest.metric, member, up_to_scale=up_to_scale),
        error=float(np.linalg.norm(logs - logs.mean() if up_to_scale else logs)),
        condition=kappa_of_width(np.ptp(logs)),
        self_conditioning=remaining,
        projection=nearest,
    )


def _bounds(nearest: Projection, remaining: float) -> tuple[float, float]:
    """Theorem 7's bounds, with the lower one allowing for the projection's residual."""
    lower = math.hypot(nearest.least_distance, max(remaining - nearest.residual, 0))
    return lower, nearest.distance + remaining


def _check_closed_form(family: ExpFamily) -> None:
    if not can_clip(family):
        raise InputError(
            f"{family} has a Kronecker product inside a sum or another product, so its "
            "self-conditioned target has no closed form. Use `reach` with the identity for H"
        )


class _Step(NamedTuple):
    point: Point
    multiplier: float
    residual: float


def _projected_step(point: Point, target: float) -> _Step:
    """A gradient step and a clip. What is clipped off is normal to the target: it is μ Π W."""
    family, length = point.family, 1 / _curvature(point.logs)
    clipped = clip_condition(family, point.frame_after(length * point.descent), target)
    following = point.with_frame(clipped.frame)
    normal = family.pack(clipped.normal) / length
    residual = float(np.linalg.norm(following.descent - normal))
    return _Step(following, clipped.multiplier / length, residual)


def _curvature(logs: Array) -> float:
    """The largest second derivative of ½ d(·, M)² at a point from which M has this log-spectrum."""
    half_width = float(np.ptp(logs)) / 2
    return half_width / math.tanh(half_width) if half_width else 1.0
