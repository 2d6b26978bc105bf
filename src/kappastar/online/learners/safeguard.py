"""The gradient descent that runs beside a learner's experts, and gives it a regret bound."""

import math
from dataclasses import dataclass, replace

from kappastar.linalg.arrays import Array
from kappastar.manifolds.matrices import SingularPoint
from kappastar.online.domains.base import Domain
from kappastar.online.learners.descent import SHRINK
from kappastar.online.losses import Loss
from kappastar.online.projections import Projection, pull


@dataclass(frozen=True)
class Safeguard:
    """Algorithm 3 with steps of D/E times the gradient. It plays whenever play lags it by R·E.

    While it plays the lag stands still, so the lag never exceeds R·E and one round's difference.

    Attributes:
        point: What it would play next.
        reach: D, the length of its first step.
        energy: E = √Σ‖gᵢ‖², over its own gradients.
        lag: The total loss of the points played, less its own.
        lost: A step ended at a matrix that is singular to rounding, so it has stopped.
    """

    point: Array
    reach: float
    energy: float = 0.0
    lag: float = 0.0
    lost: bool = False

    def takes_over(self, domain: Domain) -> bool:
        return not self.lost and self.lag > domain.outer_radius * self.energy

    def after(
        self, domain: Domain, loss: Loss, played_loss: float, t: int, max_calls: int
    ) -> tuple["Safeguard", list[Projection]]:
        if self.lost:
            return self, []
        try:
            return self._stepped(domain, loss, played_loss, t, max_calls)
        except SingularPoint:
            # The likelihood of collinear data falls for ever, and leads there.
            return replace(self, lost=True), []

    def regret_bound(self, domain: Domain, lipschitz: float, rounds: int) -> float:
        if self.lost:
            return math.inf
        R, D, G = domain.outer_radius, self.reach, lipschitz
        descent = (2 * R**2 / D + domain.constants.zeta * D) * self.energy
        shrinking = SHRINK * G * R * (2 * math.sqrt(rounds) + R / D * (1 + math.log(rounds or 1)))
        return descent + shrinking + R * self.energy + 2 * R * G

    def _stepped(
        self, domain: Domain, loss: Loss, played_loss: float, t: int, max_calls: int
    ) -> tuple["Safeguard", list[Projection]]:
        (value,), (gradient,), (size,) = loss._slopes(domain.space, self.point[None])
        counted = replace(
            self, energy=math.hypot(self.energy, size), lag=self.lag + played_loss - value
        )
        if size == 0:
            return counted, []
        useful = min(max(value - loss.floor, 0) / size, domain.constants.longest_step)
        distance = min(self.reach * size / counted.energy, useful)
        end = domain.space.exp(self.point, gradient / size * -distance)
        projection = pull(domain, end, SHRINK / math.sqrt(t), deep=True, max_calls=max_calls)
        point = projection.point if projection.finished else self.point
        return replace(counted, point=point), [projection]
