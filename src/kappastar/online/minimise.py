"""The minimum of a convex function over a domain, with a bound on how far off it can be."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import islice

import numpy as np
import scipy  # loads scipy.optimize on first use; it is slow to import

from kappastar.linalg.arrays import Array
from kappastar.manifolds.base import length
from kappastar.online.curvature import convexity, distortion
from kappastar.online.domains.base import Cut, Domain, require_separable
from kappastar.online.offline import MAX_DILATION_DIM, Objective, dilation_search, smooth_descent

# Gradient descent settles a smooth minimum in this many steps. Kinks need the dilations.
_SMOOTH_STEPS = 150
# The bound combines the latest probes: twice the dimension and a few, but no more than this,
# since the least-squares problem costs their cube.
_MOST_PROBES = 400
# Scaling a boundary point by this much, either way, outweighs rounding.
_HAIR = 1e-9
# The way to a projected point is a normal, unless it is shorter than this share of the longest
# step: rounding and the projection's clearance would then turn it.
_CLEAR = 1e-4
# Probes that tighten the bound lie this share of the outer radius from the best point: across
# a kink, but too near for curvature to count. Past this many, the dilations are cheaper.
_NUDGE, _MOST_NUDGES = 1e-6, 40
# Inexact cuts leave a gap of a few times the domain's resolution, however many there are.
_BLUR = 8


@dataclass(frozen=True)
class Minimum:
    """A feasible point. No point of the domain has a value below `value − gap`, rounding aside.

    It is `exhausted` if the search ended for want of further questions to the oracle.
    """

    point: Array
    value: float
    gap: float
    oracle_calls: int
    exhausted: bool = False


@dataclass(frozen=True)
class _Probe:
    """The objective's value and gradient at a feasible point, or else a cut's."""

    point: Array
    value: float
    gradient: Array
    feasible: bool


def minimise(
    domain: Domain,
    objective: Objective,
    *,
    tol: float,
    budget: int,
    stride: float = math.inf,
    max_calls: int | None = None,
    start: Array | None = None,
) -> Minimum:
    """Search until the gap is `tol` times the objective's scale, or `budget` values are spent.

    No step is longer than `stride`. Cuts cost little beside values, but they too must end: by
    default after twenty for each value allowed. `start` is feasible; by default it is the centre.
    """
    start = domain.center if start is None else start
    tol = max(tol, _BLUR * domain.resolution / domain.outer_radius)
    max_calls = max_calls or 20 * budget
    search = _ProbeRecord(require_separable(domain), objective, start)
    space, longest = domain.space, min(domain.constants.longest_step / 2, stride)
    for x, value, gradient in islice(
        smooth_descent(space, search.barrier, start, longest, search.inside), _SMOOTH_STEPS
    ):
        gap = search.reach(x) * space.norm(x, gradient)
        if gap <= tol * search.scale:
            return Minimum(x, value, gap, search.calls)
        if search.spent >= budget:
            break
    if not search.tighten(tol * search.scale) and space.dim <= MAX_DILATION_DIM:
        ball = domain.center, domain.outer_radius + longest
        steps = dilation_search(space, lambda x: search.probe(x).gradient, x, longest, *ball)
        for step, _ in enumerate(islice(steps, max_calls), 1):
            if search.spent >= budget:
                break
            if step % search.memory == 0 and search.gap() <= tol * search.scale:
                break
    best = search.best
    return Minimum(best.point, best.value, search.gap(), search.calls, search.asked >= max_calls)


class _ProbeRecord:
    """Remembers the best feasible probe, and the latest probes."""

    def __init__(self, domain: Domain, objective: Objective, start: Array) -> None:
        self.domain, self.objective = domain, objective
        self.memory = min(2 * domain.space.dim + 20, _MOST_PROBES)
        self.latest: deque[_Probe] = deque(maxlen=self.memory)
        self.best = _Probe(start, *objective(start), feasible=True)
        slope = domain.space.norm(start, self.best.gradient)
        self.scale = max(abs(self.best.value), slope * domain.outer_radius)
        self.spent, self.asked, self.calls, self.floor = 1, 0, 0, -math.inf
        self.uncancelled = np.zeros(domain.space.dim)

    def probe(self, x: Array) -> _Probe:
        if x is self.best.point:
            return self.best
        if (cut := self._ask(x)) is not None:
            probe = _Probe(x, self._depth(x, cut), cut.normal, feasible=False)
        else:
            probe = _Probe(x, *self.objective(x), feasible=True)
            self.spent += 1
            self.best = probe if probe.value < self.best.value else self.best
        # On a sphere, constraints are convex only this near, so a cut from further off is no bound.
        space = self.domain.space
        if space.curvature <= 0 or 2 * space.dist(x, self.domain.center) < space.convexity_radius:
            self.latest.append(probe)
        return probe

    def barrier(self, x: Array) -> tuple[float, Array]:
        probe = self.probe(x)
        return probe.value if probe.feasible else math.inf, probe.gradient

    def inside(self, y: Array) -> Array:
        """y projected, if the domain knows how. A cut from just outside is noted for the bound."""
        if self._ask(y) is None or (nearest := self.domain.project(y)) is None:
            return y
        self.probe(self.domain.scale(1 + _HAIR, nearest))
        # At a corner the oracle names one face, but the way to y weighs all that meet there.
        space, least = self.domain.space, _CLEAR * self.domain.constants.longest_step
        if self.domain.projects_exactly and space.dist(nearest, y) > least:
            self.latest.append(_Probe(nearest, 0.0, space.log(nearest, y), feasible=False))
        return self.domain.scale(1 - _HAIR, nearest)

    def reach(self, x: Array) -> float:
        return self.domain.space.dist(x, self.domain.center) + self.domain.outer_radius

    def tighten(self, wanted: float) -> bool:
        """Probe just beside the best point, against the slope that the bound has yet to cancel.

        That finds the constraints, or the sides of a kink, that hold the point where it is.
        """
        space, nudge = self.domain.space, _NUDGE * self.domain.outer_radius
        for _ in range(min(space.dim, _MOST_NUDGES)):
            if self.gap() <= wanted or not self.uncancelled.any():
                break
            x, step = self.best.point, self.uncancelled * (-nudge / length(self.uncancelled))
            self.probe(space.exp(x, space.tangent(x, step)))
        return self.gap() <= wanted

    def gap(self) -> float:
        """Combine the probes' inequalities so that their slopes all but cancel.

        Any non-negative weights give a valid bound, so the least-squares ones will do.
        """
        probes = [self.best, *self.latest]
        reach = self.reach(self.best.point)
        columns = np.array([self._inequality(probe, reach) for probe in probes]).T
        feasible = np.array([probe.feasible for probe in probes])
        columns[:, feasible] /= self.scale
        system = np.vstack([columns, feasible])
        last = np.eye(1, len(system), len(system) - 1)[0]
        weights = scipy.optimize.nnls(system, last, maxiter=50 * len(probes))[0]
        if (total := weights @ feasible) > 0:
            *slope, error = columns @ weights * (self.scale / total)
            self.uncancelled = np.array(slope)
            self.floor = max(self.floor, self.best.value - length(self.uncancelled) - error)
        return max(0.0, float(self.best.value - self.floor))

    def _ask(self, x: Array) -> Cut | None:
        cut = self.domain.separate(x)
        self.asked, self.calls = self.asked + 1, self.calls + (cut.calls if cut else 1)
        return cut

    def _depth(self, y: Array, cut: Cut) -> float:
        """A value that −⟨normal, log(y, z)⟩ is not below, for z in the domain."""
        if not cut.planar:
            return cut.violation
        depth, curvature = cut.violation - cut.error, self.domain.space.curvature
        return depth * (convexity if depth > 0 else distortion)(curvature, self.reach(y))

    def _inequality(self, probe: _Probe, reach: float) -> Array:
        """The probe's slope at the best point x, times `reach`, and its error there.

        For z in the domain, log(y, z) differs from the transport of log(x, z) − log(x, y) by at
        most (ζ − σ)·d(x, y), because the Hessian of ½d(·, z)² lies between σ and ζ.
        """
        space, x, y = self.domain.space, self.best.point, probe.point
        slope = space.coordinates(x, space.transport(y, x, probe.gradient))
        offset = space.coordinates(x, space.log(x, y))
        apart, size = length(offset), length(slope)
        far = min(reach + apart, space.convexity_radius)
        zeta, sigma = distortion(space.curvature, far), convexity(space.curvature, far)
        bent = (zeta - sigma) * apart * size
        error = probe.feasible * self.best.value - probe.value + slope @ offset + bent
        column = np.append(reach * slope, max(float(error), 0.0))
        return column if probe.feasible else column / (reach * size)
