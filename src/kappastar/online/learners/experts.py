"""Many step sizes and rates at once, weighted by how well each has done of late."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.manifolds.base import NOISE
from kappastar.online.domains.base import Domain
from kappastar.online.losses import Loss
from kappastar.online.projections import Projection

# Each gradient expert steps this share of the stride. A step that is off by 2, the most that this
# ladder allows, costs a quarter more regret.
_STEPS = np.array([1, 1 / 4, 1 / 16, 1 / 64, 1 / 256])
# Each averaging expert moves this share of the way to a loss's target, or 1/t if that is more.
# Means of neighbours fill the gaps, which widen where the rate matters less.
RATES = np.array([1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 48, 0])
# An expert with this share of the greatest weight would barely move the mean, and is left out.
NEGLIGIBLE = 0.05

Pull = Callable[[Array], Projection]


class Experts(Protocol):
    """Rules that each propose a point. A round makes a new object, so a failed one harms none."""

    @property
    def proposal(self) -> Array:
        """Their weighted mean, which is feasible."""

    def after(
        self, domain: Domain, loss: Loss, t: int, pull: Pull, steady: Array
    ) -> tuple[Self, list[Projection]]:
        """The experts once they have met the loss of round t, and the projections that took.

        `steady` is the safeguard's next point, which they may count among their own.
        """


def shared(weights: Array, t: int) -> Array:
    """The weights normalised, with 1/t of the whole spread evenly so that none dies out."""
    return np.asarray(weights / weights.sum() * (t / (t + 1)) + 1 / ((t + 1) * len(weights)))


@dataclass(frozen=True)
class _Hedge:
    """Exponential weights at AdaHedge's rate."""

    weights: Array
    gap: float = 0.0
    """The sum, over rounds, of the weighted mean loss less the soft minimum of the losses."""

    def after(self, losses: Array, t: int) -> "_Hedge":
        excess, count = losses - losses.min(), len(losses)
        mean = float(self.weights @ excess)
        if mean <= NOISE * abs(losses).max():
            return self
        unit = self.gap or mean
        weights = self.weights * float(count) ** (-excess / unit)
        gap = self.gap + max(0.0, mean + unit * math.log(weights.sum(), count))
        return _Hedge(shared(weights, t), gap)


@dataclass(frozen=True)
class Ladder:
    """Gradient descents, geodesic averages of the losses' targets, and the losses' own advice.

    The loss of their geodesic mean is at most the weighted mean of theirs.

    Attributes:
        energies: √Σ‖gᵢ‖² for each descent.
        room: How far each descent can go without asking the oracle.
        hedge: None until round 1 shows how much advice there is.
    """

    proposal: Array
    steady: Array
    descents: Array
    averages: Array
    advice: Array
    energies: Array
    room: Array
    hedge: _Hedge | None = None

    @classmethod
    def at(cls, center: Array) -> "Ladder":
        descents, averages = (np.array([center] * n) for n in (len(_STEPS), len(RATES)))
        return cls(center, center, descents, averages, averages[:0], *np.zeros((2, len(descents))))

    def after(
        self, domain: Domain, loss: Loss, t: int, pull: Pull, steady: Array
    ) -> tuple[Self, list[Projection]]:
        space, projections = domain.space, []

        def inside(y: Array, otherwise: Array) -> Array:
            projections.append(pull(y))
            return projections[-1].point if projections[-1].finished else otherwise

        values, gradients, sizes = loss._slopes(space, self.descents)
        energies = np.hypot(self.energies, sizes)
        # Polyak's step: by then the tangent has reached the floor, and promises nothing more.
        useful = _ratio(np.maximum(values - loss.floor, 0), sizes)
        distances = np.minimum(_distances(domain, _ratio(sizes, energies), t), useful)
        descents = space.exp_each(self.descents, (_ratio(gradients.T, sizes) * -distances).T)
        room = self.room - distances
        for i in np.flatnonzero(room < 0):
            descents[i] = inside(descents[i], self.descents[i])
            # Half, so that rounding cannot carry it across the boundary.
            room[i] = domain.margin(descents[i]) / 2
            projections.append(Projection(descents[i], oracle_calls=domain.walled))

        averages = self.averages
        if loss.target is not None:
            target = inside(space.check_point(loss.target, "the target"), self.proposal)
            averages = space.geodesic_each(averages, target, np.maximum(RATES, 1 / t))

        feasible = [*descents, steady, *averages]
        advice = self.advice if loss._advice is None else loss._advice
        hedge = self._reweighted(loss, values, len(advice), t)
        proposal = _geodesic_mean(domain, [*feasible, *advice], hedge.weights)
        # Advice knows nothing of the domain. Only where that shows is it worth projecting.
        if len(advice) and inside(proposal, self.proposal) is not proposal:
            advice = np.array([inside(y, self.proposal) for y in advice])
            proposal = _geodesic_mean(domain, [*feasible, *advice], hedge.weights)
        moved = replace(
            self, proposal=proposal, steady=steady, descents=descents, averages=averages
        )
        return replace(moved, advice=advice, energies=energies, room=room, hedge=hedge), projections

    def _reweighted(self, loss: Loss, descent_losses: Array, advisers: int, t: int) -> _Hedge:
        if self.hedge is None:  # In round 1 the experts coincide.
            count = len(self.descents) + 1 + len(self.averages) + advisers
            return _Hedge(np.full(count, 1 / count))
        others = loss._values(np.concatenate([[self.steady], self.averages, self.advice]))
        return self.hedge.after(np.append(descent_losses, others), t)


def _distances(domain: Domain, shares: Array, t: int) -> Array:
    """How far each gradient expert would step, given its gradient's share of its energy."""
    longest = domain.constants.longest_step
    # Curvature limits the useful step. In flat space only the domain does.
    stride = min(longest / 2, domain.outer_radius / 4)
    return np.asarray(np.minimum(_STEPS * stride * math.sqrt(t) * shares, longest))


def _geodesic_mean(domain: Domain, experts: list[Array], weights: Array) -> Array:
    """Fold the experts in one at a time. Each fold stays in a convex set, and obeys Jensen."""
    # In a fixed order: by weight, rounding would decide between equals, and the mean with it.
    first, *others = np.flatnonzero(weights > NEGLIGIBLE * weights.max())
    point, total = experts[first], weights[first]
    for i in others:
        total += weights[i]
        point = domain.space.geodesic(point, experts[i], weights[i] / total)
    return point


def _ratio(top: Array, bottom: Array) -> Array:
    """top/bottom, and 0 where a zero gradient makes the bottom 0."""
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)
