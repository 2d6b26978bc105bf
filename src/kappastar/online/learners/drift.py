"""A learner for targets that move: a mixture of experts, with a safeguard."""

import math

from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import upper_bound
from kappastar.online.domains.base import Domain, require_separable
from kappastar.online.learners.base import Learner
from kappastar.online.learners.descent import SHRINK, anytime_distance
from kappastar.online.learners.experts import Experts, Ladder
from kappastar.online.learners.safeguard import Safeguard
from kappastar.online.losses import Loss
from kappastar.online.projections import MAX_CALLS, Projection, pull


class DriftLearner(Learner):
    """Follows a moving optimum with no step size to tune, and has regret O(√T) against a fixed one.

    Its experts are gradient descents with a ladder of constant steps and, for losses that carry a
    `target`, geodesic moving averages of the targets. It plays their weighted geodesic mean. The
    paper's separation learner runs beside them, and plays instead whenever they have fallen too
    far behind it. For a fixed optimum, `SeparationLearner` alone costs much less.
    """

    def __init__(self, domain: Domain, *, max_calls: int = MAX_CALLS) -> None:
        super().__init__(require_separable(domain), max_calls)
        self._experts: Experts = Ladder.at(domain.center)
        self._safeguard = Safeguard(domain.center, reach=anytime_distance(domain, 1, 1))

    def regret_bound(self, lipschitz: float) -> float:
        """What the whole run's regret cannot exceed, if gradients have norm at most `lipschitz`."""
        lipschitz = upper_bound(lipschitz, "lipschitz")
        if self.stalls:
            return math.inf
        safeguard = self._safeguard
        price = self._price_of_errors(safeguard.energy / safeguard.reach)
        return safeguard.regret_bound(self.domain, lipschitz, self.rounds) + price

    def _learn(self, loss: Loss, value: float) -> None:
        domain, t = self.domain, self.rounds + 1
        safeguard, projections = self._safeguard.after(domain, loss, value, self._pull)
        experts, more = self._experts.after(domain, loss, t, self._pull, safeguard.point)
        self._charge(*projections, *more)
        self._experts, self._safeguard = experts, safeguard
        self._point = safeguard.point if safeguard.takes_over(domain) else experts.proposal

    def _pull(self, y: Array) -> Projection:
        shrink = SHRINK / math.sqrt(self.rounds + 1)
        return pull(self.domain, y, shrink, deep=True, max_calls=self.max_calls)
