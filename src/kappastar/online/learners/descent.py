"""Online gradient descent, with an infeasible projection or with a true one."""

import math
from abc import abstractmethod
from collections.abc import Callable

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import positive, upper_bound, whole_number
from kappastar.online.domains.base import Domain, require_separable
from kappastar.online.learners.base import (
    Learner,
    follows_paper,
    optional_positive,
    warn_if_crawling,
)
from kappastar.online.losses import Loss, checked_gradient
from kappastar.online.projections import MAX_CALLS, Projection, nearest_point, pull

# Round t keeps this share of the domain, over √t or t, clear of the boundary. Less would cost
# oracle calls, and more would cost regret.
SHRINK = 0.1


class _OnlineDescent(Learner):
    """Step against the gradient, then project. The step is constant, 1/(αt), or adaptive."""

    def __init__(
        self, domain: Domain, step: float | None, strong_convexity: float | None, max_calls: int
    ) -> None:
        super().__init__(domain, max_calls)
        if step is not None and strong_convexity is not None:
            raise InputError("give a constant step or strong_convexity, not both")
        self.step = optional_positive(step, "the step")
        self.strong_convexity = optional_positive(strong_convexity, "strong_convexity")
        self._energy = 0.0  # √Σ‖gᵢ‖²

    @abstractmethod
    def _project(self, y: Array) -> Projection: ...

    def _learn(self, loss: Loss, value: float) -> None:
        x, space = self._point, self.domain.space
        gradient = checked_gradient(space, loss, x)
        size = space.norm(x, gradient)
        energy = math.hypot(self._energy, size)
        if self.step is not None:
            distance = self.step * size
        elif self.strong_convexity is not None:
            distance = size / (self.strong_convexity * (self.rounds + 1))
        else:
            distance = anytime_distance(self.domain, size, energy)
        if size:
            projection = self._project(self._step(x, gradient, size, distance))
            self._charge(projection)
            self._point = projection.point if projection.finished else x
        self._energy = energy

    def regret_bound(self, lipschitz: float) -> float:
        """What the regret so far cannot exceed, if gradients have norm at most `lipschitz`.

        It holds on every interval of rounds, except that with `strong_convexity` it holds for the
        whole run only.
        """
        lipschitz = upper_bound(lipschitz, "lipschitz")
        if self.stalls:
            return math.inf
        R, zeta = self.domain.outer_radius, self.domain.constants.zeta
        if self.step is not None:
            return 2 * R**2 / self.step + zeta * self.step * self._energy**2 / 2
        if self.strong_convexity is not None:
            return zeta * lipschitz**2 * self._harmonic / (2 * self.strong_convexity)
        return 2 * math.sqrt(2 * zeta) * R * self._energy

    @property
    def _harmonic(self) -> float:
        return 1 + math.log(self.rounds or 1)


def anytime_distance(domain: Domain, size: float, energy: float) -> float:
    """η‖g‖ for η = √2·R/√(ζΣ‖gᵢ‖²), which needs no horizon and ignores the units of the loss."""
    return domain.outer_radius * math.sqrt(2 / domain.constants.zeta) * size / (energy or 1)


class InfeasibleGradientDescent(_OnlineDescent):
    """The template of all the learners (Algorithm 1), with a projection of your own.

    `projection(y)` returns a point within the outer radius that is no further than y from any
    point to be competed with. Play is feasible only if those points are.
    """

    def __init__(
        self,
        domain: Domain,
        projection: Callable[[Array], Array],
        *,
        step: float | None = None,
        strong_convexity: float | None = None,
    ) -> None:
        super().__init__(domain, step, strong_convexity, max_calls=1)
        self._projection = projection

    def _project(self, y: Array) -> Projection:
        return Projection(self.domain.space.check_point(self._projection(y), "the projection"), 1)


class ProjectedGradientDescent(_OnlineDescent):
    """The baseline: it finds the nearest feasible point in every round, numerically if need be."""

    def __init__(
        self,
        domain: Domain,
        *,
        step: float | None = None,
        strong_convexity: float | None = None,
        max_calls: int = MAX_CALLS,
    ) -> None:
        super().__init__(require_separable(domain), step, strong_convexity, max_calls)

    def _project(self, y: Array) -> Projection:
        return nearest_point(self.domain, y, self.max_calls)


class SeparationLearner(_OnlineDescent):
    """Regret O(√T) on every interval, from O(T) calls to a separation oracle (Algorithm 3).

    Args:
        domain: A bounded domain.
        strong_convexity: α, if every loss is α-strongly convex. The regret is then O(log T).
        schedule: "practical" takes adaptive steps and deep cuts, and needs no other input.
            "paper" takes the constant step and cut of Theorem 1.
        horizon: The number of rounds T, for the paper's schedule.
        lipschitz: A bound G on the norm of every gradient, for the paper's schedule.
        max_calls: The most oracle calls that one round may take.
    """

    def __init__(
        self,
        domain: Domain,
        *,
        strong_convexity: float | None = None,
        schedule: str = "practical",
        horizon: int | None = None,
        lipschitz: float | None = None,
        max_calls: int = MAX_CALLS,
    ) -> None:
        super().__init__(require_separable(domain), None, strong_convexity, max_calls)
        self._fixed_shrink: float | None = None
        if not follows_paper(schedule):
            return
        if horizon is None or lipschitz is None or strong_convexity is not None:
            raise InputError(
                "the paper's schedule needs horizon and lipschitz, and has no step for "
                "strong_convexity. The practical schedule needs neither, and has one"
            )
        T, G = whole_number(horizon, "the horizon"), positive(lipschitz, "lipschitz")
        self.step = 2 * domain.outer_radius / (G * math.sqrt(domain.constants.zeta * T))
        self._fixed_shrink = 1 / (2 * math.sqrt(T))
        warn_if_crawling(domain, self.step * G, self._fixed_shrink, max_calls)

    def _project(self, y: Array) -> Projection:
        t = self.rounds + 1
        shrink = self._fixed_shrink or SHRINK / (t if self.strong_convexity else math.sqrt(t))
        deep = self._fixed_shrink is None
        return pull(self.domain, y, shrink, deep, self.max_calls)

    def regret_bound(self, lipschitz: float) -> float:
        """The bound of projected descent, plus the price of competing with a shrunken domain."""
        R, T, G = self.domain.outer_radius, self.rounds, upper_bound(lipschitz, "lipschitz")
        if self._fixed_shrink and self.step:
            price, inverse_step = self._fixed_shrink * G * R * T, 1 / self.step
        elif self.strong_convexity:
            price = SHRINK * R * (G + 2 * self.strong_convexity * R) * self._harmonic
            inverse_step = self.strong_convexity * T
        else:
            drift = math.sqrt(self.domain.constants.zeta / 2) * self._harmonic
            price = SHRINK * G * R * (2 * math.sqrt(T) + drift)
            inverse_step = self._energy / anytime_distance(self.domain, 1, 1)
        return super().regret_bound(lipschitz) + price + self._price_of_errors(inverse_step)
