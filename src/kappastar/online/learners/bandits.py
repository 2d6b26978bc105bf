"""Learners that see only values of the loss."""

import math
from abc import ABC, abstractmethod

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import upper_bound, whole_number
from kappastar.manifolds.base import finite_array
from kappastar.online.curvature import convexity, distortion, focus, sine
from kappastar.online.domains.base import Domain, require_separable
from kappastar.online.learners.base import Player, follows_paper, in_round, warn_if_crawling
from kappastar.online.learners.descent import anytime_distance
from kappastar.online.projections import MAX_CALLS, pull

# The one-point baseline forgets old values at this rate, so that it follows a falling loss.
_FORGETTING = 0.02
# However noisy its values, it keeps half of the domain to move in.
_MOST_SHRINK = 0.5


class Bandit(Player, ABC):
    """Call `ask` for the points to try, then `tell` their losses.

    Each round probes along a uniform unit direction u at distance δ′, and steps against a multiple
    of u whose mean is the gradient of the smoothed loss, times δ′/n.

    Args:
        domain: A bounded domain.
        horizon: The number of rounds T, at least 2.
        seed: Fixes the directions.
        schedule: "practical" takes adaptive steps and deep cuts; "paper" follows the theorem.
        max_calls: The most oracle calls that one round may take.
    """

    _signs: tuple[int, ...]
    _paper_step_power: float

    def __init__(
        self,
        domain: Domain,
        horizon: int,
        *,
        seed: int | None = 0,
        schedule: str = "practical",
        max_calls: int = MAX_CALLS,
    ) -> None:
        super().__init__(require_separable(domain), max_calls)
        self.horizon = whole_number(horizon, "the horizon", 2)
        self._paper = follows_paper(schedule)
        self._rng = np.random.default_rng(seed and whole_number(seed, "the seed", 0))
        self.shrink = self._shrink()
        self.step = self.horizon**self._paper_step_power if self._paper else None
        # A wall is convex, so shrinking clears it by δr. Other sets are only known to give δr̃.
        roomy = domain.walled and not self._paper
        self.probe_radius = self.shrink * (
            domain.inner_radius if roomy else domain.constants.r_tilde
        )
        self._iterate, self._energy = domain.center, 0.0
        self._pending: tuple[Array, Array] | None = None
        if self.step is not None:
            unit_loss = self.probe_radius if len(self._signs) == 2 else 1
            warn_if_crawling(domain, self.step * unit_loss, self.shrink, max_calls)

    def ask(self) -> list[Array]:
        """The points whose losses this round needs. Asking again gives the same points."""
        if self._pending is None:
            base = self._base()
            self._pending = base, self.domain.space.random_direction(base, self._rng)
        base, u = self._pending
        return [self.domain.space.exp(base, sign * self.probe_radius * u) for sign in self._signs]

    @property
    def played(self) -> list[Array]:
        """The feasible points whose mean loss this round is charged: normally those of `ask`."""
        return self.ask()

    def tell(self, values: ArrayLike) -> None:
        """Learn from the losses at the points of `ask`, in order. An error changes nothing."""
        with in_round(self.rounds + 1):
            if self._pending is None:
                raise InputError(
                    "tell came before ask; call ask, and tell the losses at its points"
                )
            losses = np.atleast_1d(finite_array(values, None, "the list of losses"))
            if losses.shape != (len(self._signs),):
                raise InputError(
                    f"tell needs {len(self._signs)} loss(es), one for each point of ask, "
                    f"not shape {losses.shape}"
                )
            self._descend(*self._pending, self._slope(losses))
        self._remember(losses)
        self._pending = None
        self.rounds += 1

    def _descend(self, base: Array, u: Array, slope: float) -> None:
        y, size = self._iterate, abs(slope)
        energy = math.hypot(self._energy, size)
        distance = self.step * size if self.step else anytime_distance(self.domain, size, energy)
        direction = math.copysign(1, slope) * self.domain.space.transport(base, y, u)
        projection = pull(
            self.domain,
            self._step(y, direction, 1, distance),
            self.shrink,
            deep=not self._paper,
            max_calls=self.max_calls,
        )
        self._charge(projection)
        self._iterate, self._energy = projection.point if projection.finished else y, energy

    def _base(self) -> Array:
        return self.domain.scale(1 - self.shrink, self._iterate)

    @abstractmethod
    def _shrink(self) -> float: ...

    @abstractmethod
    def _slope(self, losses: Array) -> float: ...

    def _remember(self, losses: Array) -> None:
        """Note the round's losses, once it can no longer fail."""

    def _bound(self, lipschitz: float, largest_slope: float, displacement: float) -> float:
        """Descent on the estimates, plus the price of smoothing, shrinking and displacement."""
        if self.stalls:
            return math.inf
        constants, probe, T = self.domain.constants, self.probe_radius, self.rounds
        R, zeta, curvature = constants.R, constants.zeta, constants.curvature
        if self.step:
            descent = 2 * R**2 / self.step + zeta * self.step * largest_slope**2 * T / 2
        else:
            descent = 2 * R * largest_slope * math.sqrt(2 * zeta * T)
        inverse_step = self._energy / anytime_distance(self.domain, 1, 1)
        descent += self._price_of_errors(1 / self.step if self.step else inverse_step)
        bend = max(distortion(curvature, 2 * R + probe), -convexity(curvature, 2 * R + probe))
        smoothing = probe * (1 + bend) + 2 * R * abs(sine(curvature, probe) / probe - 1)
        price = smoothing + self.shrink * R * (1 + displacement)
        return self.domain.space.dim * descent / probe + lipschitz * T * price

    @property
    def _transport_error(self) -> float:
        constants = self.domain.constants
        return constants.zeta / focus(constants.curvature, self.probe_radius)


class TwoPointBandit(Bandit):
    """Expected regret O(√T) from two values a round, both at feasible points (Algorithm 5)."""

    _signs = (1, -1)
    _paper_step_power = 0

    def _shrink(self) -> float:
        return self.horizon**-0.5

    def _slope(self, losses: Array) -> float:
        return float(losses[0] / 2 - losses[1] / 2)

    def regret_bound(self, lipschitz: float) -> float:
        """A bound on the expected regret so far, on any interval, for losses fixed in advance."""
        lipschitz = upper_bound(lipschitz, "lipschitz")
        return self._bound(lipschitz, lipschitz * self.probe_radius, self._transport_error)


class OnePointBandit(Bandit):
    """Expected regret O(T^¾) from one value a round.

    The practical schedule asks only at feasible points, and subtracts a running mean from each
    value. The paper's (Algorithm 4) asks at a point that may lie just outside the domain, and
    charges the round at the feasible point in `played`.
    """

    _signs = (1,)
    _paper_step_power = -1 / 2
    _mean = 0.0

    @property
    def played(self) -> list[Array]:
        asked = self.ask()
        return [self.domain.scale(1 / (1 + self.shrink), *asked)] if self._paper else asked

    def _shrink(self) -> float:
        if self._paper:
            return self.horizon**-0.25
        # Noise costs n√T/δ and shrinking costs δT, so the balance grows as √n.
        return min(math.sqrt(self.domain.space.dim) * self.horizon**-0.25, _MOST_SHRINK)

    def _base(self) -> Array:
        return self._iterate if self._paper else super()._base()

    def _slope(self, losses: Array) -> float:
        if self._paper:
            return float(losses[0])
        # The first value only sets the mean, so that adding a constant to the loss changes nothing.
        return float(losses[0]) - self._mean if self.rounds else 0.0

    def _remember(self, losses: Array) -> None:
        self._mean += (float(losses[0]) - self._mean) * max(1 / (self.rounds + 1), _FORGETTING)

    def regret_bound(self, lipschitz: float, largest_loss: float) -> float:
        """A bound on the expected regret so far, on any interval, if |loss| ≤ `largest_loss`."""
        lipschitz = upper_bound(lipschitz, "lipschitz")
        largest_loss = upper_bound(largest_loss, "largest_loss")
        if self._paper:
            return self._bound(lipschitz, largest_loss, 1)
        first_round = 2 * lipschitz * self.domain.outer_radius
        return first_round + self._bound(lipschitz, 2 * largest_loss, self._transport_error)
