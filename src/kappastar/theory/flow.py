"""The gradient flow of ½ d(G, M)² within a family, and its length."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np
from scipy.integrate import solve_ivp

from kappastar.errors import InputError
from kappastar.families import Family, FamilyMetric
from kappastar.families.exp import blockwise, parse_exp_family
from kappastar.linalg.arrays import Array
from kappastar.linalg.labels import check_order
from kappastar.linalg.scalars import probability
from kappastar.linalg.spectral import checked_target, kappa_of_width
from kappastar.manifolds.matrices import log_slopes
from kappastar.search.projection import Point
from kappastar.theory.inputs import dense_spd, start_in

# The integrator's own errors must stay below the speed at which the flow counts as settled.
_INTEGRATION_SHARE = 0.1
# SciPy's integrators accept no smaller relative tolerance.
_FINEST_TOLERANCE = 1e-13

_Status: TypeAlias = Literal["reached", "settled", "stalled"]


@dataclass(frozen=True)
class Flow:
    """A numerical solution of Ġ = −grad ½ d(G, M)²."""

    status: _Status
    """It met the target, came to rest at M's projection, or was stopped by rounding."""
    length: float
    time: float
    condition: float
    """κ(G⁻¹M) at the end."""
    energy: float
    """½ d(G, M)² at the end."""
    _metric_at: Callable[[float], FamilyMetric] = field(repr=False)

    @property
    def metric(self) -> FamilyMetric:
        """Where the flow ends."""
        return self.at(self.time)

    def at(self, time: float) -> FamilyMetric:
        if not 0 <= time <= self.time:
            raise InputError(f"the flow runs from time 0 to {self.time:.6g}, not to {time}")
        return self._metric_at(time)


def gradient_flow(
    M: Any,
    family: str | Family,
    *,
    start: Any = None,
    target: float | None = None,
    up_to_scale: bool = False,
    tol: float = 1e-6,
) -> Flow:
    """Follow the gradient of ½ d(G, M)² within an exp(L) family, from `start` (the identity).

    The flow stops when κ(G⁻¹M) first falls to `target`, or else when its speed falls to `tol`,
    within `tol` of M's projection. That projection can miss a target which other members meet.
    `up_to_scale` first scales M to the start's determinant, so that no length is spent on scale.
    """
    check_order(M, start)
    M, tol = dense_spd(M, "M"), probability(tol, "tol")
    log_target = -math.inf if target is None else math.log(checked_target(target))
    members = parse_exp_family(family, len(M))
    first = start_in(members, start)
    origin = Point.at(members, np.linalg.cholesky(M), first.frame)
    if up_to_scale:
        origin = Point.at(members, origin.root * math.exp(origin.logs.mean() / -2), first.frame)
    if (reached := origin.log_condition <= log_target) or origin.residual <= tol:
        return _ended(origin, "reached" if reached else "settled", 0.0, 0.0, lambda _: first)
    return _integrate(_Chart(origin), log_target, tol)


class _Chart:
    """The flow in the coordinates Z of W·exp(Z)·Wᵀ about its start; the last entry is the length.

    These coordinates have the scale of distances, however badly scaled the metrics are.
    """

    def __init__(self, origin: Point) -> None:
        self.origin = origin
        self._latest = (np.zeros(origin.family.storage), origin)

    def point(self, state: Array) -> Point:
        # The integrator and both events ask about the same state, and each answer is costly.
        if not np.array_equal(self._latest[0], state[:-1]):
            frame = self.origin.frame_after(state[:-1])
            self._latest = (state[:-1].copy(), self._latest[1].with_frame(frame))
        return self._latest[1]

    def velocity(self, _time: float, state: Array) -> Array:
        family, point = self.origin.family, self.point(state)
        rates = blockwise(_chart_rate, family.unpack(state[:-1]), family.unpack(point.descent))
        return np.append(family.pack(rates), point.residual)


def _chart_rate(position: Array, velocity: Array) -> Array:
    """The Ż for which exp(Z) has this velocity in the frame exp(−Z/2)."""
    values, vectors = np.linalg.eigh(position)
    return vectors @ (log_slopes(values) * (vectors.mT @ velocity @ vectors)) @ vectors.mT


def _integrate(chart: _Chart, log_target: float, tol: float) -> Flow:
    def above_target(_time: float, state: Array) -> float:
        return min(chart.point(state).log_condition - log_target, 1.0)

    def moving(_time: float, state: Array) -> float:
        return chart.point(state).residual - tol

    above_target.terminal = moving.terminal = True  # type: ignore[attr-defined]
    origin = chart.origin
    # Strong convexity makes the speed fall at least as fast as e^−t.
    latest = math.log(origin.residual / tol) + 2
    accuracy = max(
        tol * _INTEGRATION_SHARE / (1 + origin.distance), _FINEST_TOLERANCE, origin.noise
    )
    solution = solve_ivp(
        chart.velocity,
        (0, latest),
        np.zeros(origin.family.storage + 1),
        method="DOP853",
        events=(above_target, moving),
        dense_output=True,
        rtol=accuracy,
        atol=accuracy,
    )
    reached, settled = (len(times) > 0 for times in solution.t_events)
    end = solution.y[:, -1]

    def metric_at(time: float) -> FamilyMetric:
        return FamilyMetric(origin.family, origin.frame_after(solution.sol(time)[:-1]))

    status: _Status = "reached" if reached else "settled" if settled else "stalled"
    return _ended(chart.point(end), status, end[-1], solution.t[-1], metric_at)


def _ended(
    point: Point,
    status: _Status,
    length: float,
    time: float,
    metric_at: Callable[[float], FamilyMetric],
) -> Flow:
    condition, energy = kappa_of_width(point.log_condition), point.distance**2 / 2
    return Flow(status, float(length), float(time), condition, energy, metric_at)
