"""A learner for targets that move: many step sizes at once, weighted by how well each does."""

import math
from dataclasses import dataclass

import numpy as np

from kappastar.families.base import whole_number
from kappastar.linalg.arrays import Array
from kappastar.online.domains.base import Domain, require_separable
from kappastar.online.learners.base import Learner
from kappastar.online.learners.descent import SHRINK, anytime_distance
from kappastar.online.losses import Loss, checked_gradient, checked_value
from kappastar.online.projections import MAX_CALLS, Projection, pull

# Each averaging expert moves this share of the way to a loss's target; 0 stands for 1/t.
_RATES = (1, 1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 48, 0)
# Each gradient expert steps this share of the stride; 0 stands for the anytime rule.
_STEPS = (1, 1 / 4, 1 / 16, 1 / 64, 1 / 256, 0)
# An expert with less weight would barely move the mean, and is left out of it.
_NEGLIGIBLE = 1e-3


class DriftLearner(Learner):
    """Follows a moving optimum with no step size to tune.

    Its experts are gradient descents with a ladder of constant steps and, for losses that carry a
    `target`, geodesic moving averages of the targets. It plays their weighted geodesic mean, whose
    loss is at most the weighted mean of theirs. It comes with no regret bound: for a fixed optimum,
    `SeparationLearner` has one, and costs a tenth as much.
    """

    def __init__(self, domain: Domain, *, max_calls: int = MAX_CALLS) -> None:
        super().__init__(require_separable(domain))
        self.max_calls = whole_number(max_calls, "max_calls")
        self._experts = [domain.center] * (len(_STEPS) + len(_RATES))
        self._hedge = _Hedge(np.full(len(self._experts), 1 / len(self._experts)))
        self._energies = [0.0] * len(_STEPS)
        # Curvature limits the useful step. In flat space only the domain does.
        self._stride = min(domain.constants.longest_step / 2, domain.outer_radius / 4)

    def _learn(self, loss: Loss) -> None:
        t = self.rounds + 1
        values = np.array([checked_value(loss, x) for x in self._experts])
        hedge = self._hedge.after(values, t)
        moves = [self._descend(loss, i, values[i], t) for i in range(len(_STEPS))]
        projections = [projection for projection, _ in moves]
        pairs = zip(projections, self._experts, strict=False)
        experts = [projection.point if projection.finished else x for projection, x in pairs]
        averages = self._experts[len(_STEPS) :]
        if loss.target is not None:
            target = self._inside(self.domain.space.check_point(loss.target, "the target"), t)
            projections.append(target)
            if target.finished:
                averages = [
                    self.domain.space.geodesic(x, target.point, max(rate, 1 / t))
                    for x, rate in zip(averages, _RATES, strict=True)
                ]
        point = self._mean([*experts, *averages], hedge.weights)
        self._charge(*projections)
        self._point, self._experts, self._hedge = point, [*experts, *averages], hedge
        self._energies = [energy for _, energy in moves]

    def _descend(self, loss: Loss, expert: int, value: float, t: int) -> tuple[Projection, float]:
        x, domain = self._experts[expert], self.domain
        gradient = checked_gradient(domain.space, loss, x)
        size = domain.space.norm(x, gradient)
        energy = math.hypot(self._energies[expert], size)
        if share := _STEPS[expert]:
            distance = share * self._stride * size * math.sqrt(t) / (energy or 1)
        else:
            distance = anytime_distance(domain, size, energy)
        # Polyak's step: by then the tangent has reached the floor, and promises nothing more.
        distance = min(distance, max(value - loss.floor, 0) / (size or 1))
        return self._inside(self._step(x, gradient, size, distance), t), energy

    def _inside(self, y: Array, t: int) -> Projection:
        return pull(self.domain, y, SHRINK / math.sqrt(t), deep=True, max_calls=self.max_calls)

    def _mean(self, experts: list[Array], weights: Array) -> Array:
        """Fold the experts in one at a time. Each fold stays in the domain, and obeys Jensen."""
        heaviest, *others = np.argsort(-weights)
        point, total = experts[heaviest], weights[heaviest]
        for i in others:
            if weights[i] > _NEGLIGIBLE:
                total += weights[i]
                point = self.domain.space.geodesic(point, experts[i], weights[i] / total)
        return point


@dataclass(frozen=True)
class _Hedge:
    """Exponential weights at AdaHedge's rate, sharing 1/t of the weight so that none dies out."""

    weights: Array
    gap: float = 0.0
    """The sum, over rounds, of the weighted mean loss less the soft minimum of the losses."""

    def after(self, losses: Array, t: int) -> "_Hedge":
        excess, count = losses - losses.min(), len(losses)
        mean = float(self.weights @ excess)
        if mean == 0:
            return self
        rate = math.log(count) / (self.gap or mean)
        weights = self.weights * np.exp(-rate * excess)
        total = weights.sum()
        shared = weights / total * (t / (t + 1)) + 1 / ((t + 1) * count)
        return _Hedge(shared, self.gap + max(0.0, mean + math.log(total) / rate))
