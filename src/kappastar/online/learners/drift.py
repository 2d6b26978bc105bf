"""A learner for targets that move: many step sizes at once, weighted by how well each does."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kappastar.families.base import whole_number
from kappastar.linalg.arrays import Array
from kappastar.manifolds.base import NOISE
from kappastar.online.domains.base import Domain, require_separable
from kappastar.online.learners.base import Learner
from kappastar.online.learners.descent import SHRINK, anytime_distance
from kappastar.online.losses import Loss
from kappastar.online.projections import MAX_CALLS, Projection, pull

# Each gradient expert steps this share of the stride. One more follows the anytime rule.
_STEPS = np.array([1, 1 / 4, 1 / 16, 1 / 64, 1 / 256])
# Each averaging expert moves this share of the way to a loss's target, or 1/t if that is more.
_RATES = np.array([1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 48, 0])
# An expert with less weight would barely move the mean, and is left out of it.
_NEGLIGIBLE = 0.02


class DriftLearner(Learner):
    """Follows a moving optimum with no step size to tune.

    Its experts are gradient descents with a ladder of constant steps and, for losses that carry a
    `target`, geodesic moving averages of the targets. It plays their weighted geodesic mean, whose
    loss is at most the weighted mean of theirs. It comes with no regret bound: for a fixed optimum,
    `SeparationLearner` has one, and costs much less.
    """

    def __init__(self, domain: Domain, *, max_calls: int = MAX_CALLS) -> None:
        super().__init__(require_separable(domain))
        self.max_calls = whole_number(max_calls, "max_calls")
        self._descents = np.array([domain.center] * (len(_STEPS) + 1))
        self._averages = np.array([domain.center] * len(_RATES))
        count = len(self._descents) + len(self._averages)
        self._hedge = _Hedge(np.full(count, 1 / count))
        self._energies = np.zeros(len(self._descents))  # √Σ‖gᵢ‖²
        self._room = np.zeros(len(self._descents))  # how far each can go without asking the oracle

    def _learn(self, loss: Loss) -> None:
        space, t = self.domain.space, self.rounds + 1
        values, gradients, sizes = loss._slopes(space, self._descents)
        values = np.append(values, loss._values(self._averages))
        # In round 1 the experts coincide, so any difference between them is rounding.
        hedge = self._hedge.after(values, t) if self.rounds else self._hedge
        energies = np.hypot(self._energies, sizes)
        # Polyak's step: by then the tangent has reached the floor, and promises nothing more.
        useful = _ratio(np.maximum(values[: len(sizes)] - loss.floor, 0), sizes)
        distances = np.minimum(self._distances(_ratio(sizes, energies), t), useful)
        descents = space.exp_each(self._descents, (_ratio(gradients.T, sizes) * -distances).T)
        room = self._room - distances
        projections = [self._bring_back(descents, room, i) for i in np.flatnonzero(room < 0)]
        averages = self._averages
        if loss.target is not None:
            target = self._inside(space.check_point(loss.target, "the target"))
            projections.append(target)
            if target.finished:
                averages = space.geodesic_each(averages, target.point, np.maximum(_RATES, 1 / t))
        point = self._mean([*descents, *averages], hedge.weights)
        self._charge(*projections)
        self._point, self._descents, self._averages = point, descents, averages
        self._hedge, self._energies, self._room = hedge, energies, room

    def _distances(self, shares: Array, t: int) -> Array:
        """How far each gradient expert would step, given its gradient's share of its energy."""
        longest = self.domain.constants.longest_step
        # Curvature limits the useful step. In flat space only the domain does.
        stride = min(longest / 2, self.domain.outer_radius / 4)
        reaches = np.append(_STEPS * stride * math.sqrt(t), anytime_distance(self.domain, 1, 1))
        return np.minimum(reaches * shares, longest)

    def _bring_back(self, descents: Array, room: Array, i: np.intp) -> Projection:
        """Make expert i feasible, and measure its room again: one more call, if to a wall."""
        projection = self._inside(descents[i])
        descents[i] = projection.point if projection.finished else self._descents[i]
        # Half, so that rounding cannot carry it across the boundary.
        room[i] = self.domain.margin(descents[i]) / 2
        return replace(projection, oracle_calls=projection.oracle_calls + self.domain.walled)

    def _inside(self, y: Array) -> Projection:
        shrink = SHRINK / math.sqrt(self.rounds + 1)
        return pull(self.domain, y, shrink, deep=True, max_calls=self.max_calls)

    def _mean(self, experts: list[Array], weights: Array) -> Array:
        """Fold the experts in one at a time. Each fold stays in the domain, and obeys Jensen."""
        heaviest, *others = np.argsort(-weights)
        point, total = experts[heaviest], weights[heaviest]
        for i in others:
            if weights[i] > _NEGLIGIBLE:
                total += weights[i]
                point = self.domain.space.geodesic(point, experts[i], weights[i] / total)
        return point


def _ratio(top: Array, bottom: Array) -> Array:
    """top/bottom, and 0 where a zero gradient makes the bottom 0."""
    return np.divide(top, bottom, out=np.zeros(top.shape), where=bottom > 0)


@dataclass(frozen=True)
class _Hedge:
    """Exponential weights at AdaHedge's rate, sharing 1/t of the weight so that none dies out."""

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
        total = weights.sum()
        shared = weights / total * (t / (t + 1)) + 1 / ((t + 1) * count)
        return _Hedge(shared, self.gap + max(0.0, mean + unit * math.log(total, count)))
