"""What a tracker should be compared with."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.manifolds.matrices import SingularPoint
from kappastar.online.domains.base import Domain
from kappastar.online.losses import Loss
from kappastar.online.minimise import Minimum, minimise
from kappastar.online.tracking.goal import Averages, Goal, Sample
from kappastar.online.tracking.reading import StreamReader
from kappastar.online.tracking.tracker import Round

# The hindsight search ends at a relative gap that four printed digits would not show, or after 100
# passes over the stream. A short stream gets up to 2,000, if they read only a few seconds' worth.
_TOL, _FEWEST_PASSES, _MOST_PASSES, _ENTRIES = 1e-4, 100, 2000, 10**7


@dataclass(frozen=True)
class Rivals:
    """Moving averages of one kind, with the total loss of each."""

    averages: Averages
    totals: Array

    @property
    def least(self) -> float:
        return float(self.totals.min())

    @property
    def best_rate(self) -> float:
        rates = self.averages.rates
        return float(rates[self.totals.argmin() * len(rates) // len(self.totals)])

    def after(self, loss: Loss, sample: Sample | None) -> "Rivals":
        points = self.averages.points
        best = points[self.totals.argmin()]
        averages = self.averages.after(sample, best) if sample else self.averages
        return Rivals(averages, self.totals + loss._values(points))


@dataclass(frozen=True)
class RunningBaselines:
    """The total losses of the identity, and of each kind of moving average.

    Like the tracker, they play the identity first. Unlike it, they keep to no domain.
    """

    goal: Goal
    rivals: dict[str, Rivals]
    identity: float = 0.0

    @classmethod
    def of(cls, goal: Goal) -> "RunningBaselines":
        kinds = goal.rivals().items()
        return cls(goal, {name: Rivals(kind, np.zeros(len(kind.points))) for name, kind in kinds})

    def after(self, played: Round) -> "RunningBaselines":
        loss, sample = played.loss, played.sample
        rivals = {name: kind.after(loss, sample) for name, kind in self.rivals.items()}
        identity = self.identity + loss.value(self.goal.space.origin)
        return replace(self, rivals=rivals, identity=identity)


def best_fixed_metric(
    goal: Goal, domain: Domain, stream: Sequence[Any], reader: StreamReader, last: Array
) -> Minimum | None:
    """The member of the domain with the least mean loss. `last` is the tracker's final point.

    None if it is singular to rounding, as for the likelihood of observations that span too little.
    """
    count, first = next(reader.chunks(stream))
    kept = [(count, first)] if count == len(stream) else None

    def objective(x: Array) -> tuple[float, Array]:
        total, gradient = goal.total_loss(x, kept or reader.chunks(stream))
        return total / len(stream), gradient / len(stream)

    entries = first.size * len(stream) // count
    start = min(domain.center, last, key=lambda x: objective(x)[0])
    passes = min(max(_ENTRIES // entries, _FEWEST_PASSES), _MOST_PASSES)
    # A flat family allows a step across the whole ball, which could leave the range of doubles.
    stride = 2 * goal.space.size**0.5
    try:
        return minimise(domain, objective, tol=_TOL, budget=passes, stride=stride, start=start)
    except SingularPoint:
        return None
