"""The gradient descent that runs beside a learner's experts, and gives it a regret bound."""

import math
from dataclasses import dataclass, replace

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.manifolds.matrices import SingularPoint
from kappastar.online.domains.base import Domain
from kappastar.online.learners.descent import SHRINK
from kappastar.online.learners.experts import Pull
from kappastar.online.losses import Loss
from kappastar.online.projections import Projection


@dataclass(frozen=True)
class Safeguard:
    """Algorithm 3 with steps of D/E times the gradient. Its regret is about B = (2R²/D + ζD)E.

    It plays whenever play lags it by more than B. The lag then stands still, so it never exceeds B
    and one round's difference. A smaller allowance would lower the bound by half at most, and
    would sooner trade the experts' caution for its gain.

    Attributes:
        point: What it would play next.
        reach: D, the length of its first step.
        energy: E = √Σ‖gᵢ‖², over its own gradients.
        lag: The total loss of the points played, less its own.
        lost: It reached a matrix too near to singular for double precision, and has stopped.
    """

    point: Array
    reach: float
    energy: float = 0.0
    lag: float = 0.0
    lost: bool = False

    def takes_over(self, domain: Domain) -> bool:
        return not self.lost and self.lag > self._allowance(domain)

    def after(
        self, domain: Domain, loss: Loss, played_loss: float, pull: Pull
    ) -> tuple["Safeguard", list[Projection]]:
        if self.lost:
            return self, []
        try:
            return self._stepped(domain, loss, played_loss, pull)
        except SingularPoint:
            # The likelihood of collinear data falls for ever, and leads there.
            return replace(self, lost=True), []

    def regret_bound(self, domain: Domain, lipschitz: float, rounds: int) -> float:
        if self.lost:
            return math.inf
        R, D, G = domain.outer_radius, self.reach, lipschitz
        shrinking = SHRINK * G * R * (2 * math.sqrt(rounds) + R / D * (1 + math.log(rounds or 1)))
        return 2 * self._allowance(domain) + shrinking + 2 * R * G

    def _allowance(self, domain: Domain) -> float:
        R, D = domain.outer_radius, self.reach
        return (2 * R**2 / D + domain.constants.zeta * D) * self.energy

    def _stepped(
        self, domain: Domain, loss: Loss, played_loss: float, pull: Pull
    ) -> tuple["Safeguard", list[Projection]]:
        with np.errstate(over="ignore", invalid="ignore"):
            (value,), (gradient,), (size,) = loss._slopes(domain.space, self.point[None])
        if not math.isfinite(value + size):
            return replace(self, lost=True), []
        counted = replace(
            self, energy=math.hypot(self.energy, size), lag=self.lag + played_loss - value
        )
        if size == 0:
            return counted, []
        useful = min(max(value - loss.floor, 0) / size, domain.constants.longest_step)
        distance = min(self.reach * size / counted.energy, useful)
        projection = pull(domain.space.exp(self.point, gradient / size * -distance))
        point = projection.point if projection.finished else self.point
        return replace(counted, point=point), [projection]
