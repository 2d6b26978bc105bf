"""The learner that needs only a linear oracle, and calls it between blocks of rounds."""

import math
import warnings

import numpy as np

from kappastar.errors import InputError
from kappastar.linalg.scalars import positive, upper_bound, whole_number
from kappastar.online.domains.base import Domain
from kappastar.online.learners.base import Learner, LearnerWarning, follows_paper, optional_positive
from kappastar.online.losses import Loss, checked_gradient
from kappastar.online.projections import MAX_CALLS, settle

# The practical schedule's factors on the theorems' rates. Any keep those rates; on balls these
# learn within a thousand rounds, at under one oracle call a round.
_TOLERANCE, _BLOCK, _STRONGLY_CONVEX_BLOCK = 0.01, 0.2, 0.1


class LinearOracleLearner(Learner):
    """Regret O(T^¾), or O(T^⅔ log T) if strongly convex, from O(T) oracle calls (Algorithm 8).

    It plays one feasible point for a whole block, and sums the gradients at a nearby point that
    may be infeasible. So each loss must be defined on the domain's whole outer ball.

    Args:
        domain: A bounded domain with a linear oracle.
        horizon: The number of rounds T.
        lipschitz: A bound G on the norm of every gradient.
        strong_convexity: α, if every loss is α-strongly convex.
        schedule: "paper" takes the parameters of Theorem 4 or 5, which do not move the point until
            T is in the hundreds of thousands. "practical" keeps their rates, with short blocks.
        block: Overrides the schedule's block length.
        tolerance_scale: Multiplies the schedule's tolerance: larger is cheaper, and coarser.
        max_calls: The most oracle calls that one block may take.
    """

    def __init__(
        self,
        domain: Domain,
        horizon: int,
        lipschitz: float,
        *,
        strong_convexity: float | None = None,
        schedule: str = "practical",
        block: int | None = None,
        tolerance_scale: float = 1.0,
        max_calls: int = MAX_CALLS,
    ) -> None:
        super().__init__(domain, max_calls)
        if domain.linear_oracle_kind is None:
            raise InputError(f"{domain!r} has no linear oracle. Use a SeparationLearner on it")
        self.horizon = whole_number(horizon, "the horizon")
        self.lipschitz = positive(lipschitz, "lipschitz")
        self.strong_convexity = optional_positive(strong_convexity, "strong_convexity")
        self._paper = follows_paper(schedule)
        self._tolerance_scale = positive(tolerance_scale, "tolerance_scale")
        self.block = self._block_length() if block is None else whole_number(block, "block")
        # The paper uses each result one block late, which makes two learners that take turns.
        self._turns = [(domain.center, domain.center)] * (2 if self._paper else 1)
        self._gradients = np.zeros(domain.space.shape)
        if self._paper:
            self._warn_if_frozen()

    def step(self, block: int) -> float:
        """η for the given block, counted from 1."""
        R, zeta, T, G = self._sizes
        if self.strong_convexity:
            return len(self._turns) / (self.strong_convexity * block * self.block)
        if self._paper:
            return R * zeta * T**-0.75 / G
        return 2 * R / (G * math.sqrt(zeta * self.block * T))

    def tolerance(self, block: int) -> float:
        """ε for the given block: play moves once it is √(3ε) from where gradients are taken."""
        R, zeta, T, G = self._sizes
        if self.strong_convexity:
            base = (G / (self.strong_convexity * (block + 3))) ** 2
            return self._tolerance_scale * base * (400 * zeta if self._paper else _TOLERANCE)
        return (
            self._tolerance_scale
            * R**2
            / math.sqrt(T)
            * (60 * zeta**2 if self._paper else _TOLERANCE)
        )

    def regret_bound(self, lipschitz: float | None = None) -> float:
        """What the regret so far cannot exceed, given an exact oracle.

        It holds on every interval of rounds, except that with `strong_convexity` it holds for the
        whole run only.
        """
        if self.stalls:
            return math.inf
        R, zeta, _, G = self._sizes
        G = G if lipschitz is None else upper_bound(lipschitz, "lipschitz")
        B, T, step = self.block, self.rounds, self.step(1)
        drift = G * math.sqrt(3 * self.tolerance(1))
        if self.strong_convexity:
            harmonic = 1 + math.log(max(T // B, 1))
            unfinished = 2 * R * G * (T % B)
            return B * (zeta * step * B * G**2 / 2 + 4 * drift) * harmonic + unfinished
        descent = 2 * len(self._turns) * R**2 / step + zeta * step * B * G**2 * T / 2
        return descent + drift * T + 4 * R * G * B

    def _learn(self, loss: Loss, value: float) -> None:
        space, (x, y) = self.domain.space, self._turns[0]
        gradients = self._gradients + checked_gradient(space, loss, y)
        block, position = divmod(self.rounds + 1, self.block)
        if position:
            self._gradients = gradients
            return
        size = space.norm(y, gradients)
        projection = settle(
            self.domain,
            x,
            self._step(y, gradients, size, self.step(block) * size),
            self.tolerance(block),
            short=not self._paper,
            max_calls=self.max_calls,
        )
        self._charge(projection)
        if projection.finished and projection.nearby is not None:
            x, y = projection.nearby, projection.point
        self._turns = [*self._turns[1:], (x, y)]
        self._point, self._gradients = self._turns[0][0], np.zeros(space.shape)

    @property
    def _sizes(self) -> tuple[float, float, int, float]:
        return self.domain.outer_radius, self.domain.constants.zeta, self.horizon, self.lipschitz

    def _block_length(self) -> int:
        R, _, T, G = self._sizes
        if self.strong_convexity:
            rounds = (self.strong_convexity * R * T / G) ** (2 / 3) * (
                1 if self._paper else _STRONGLY_CONVEX_BLOCK
            )
        else:
            rounds = math.sqrt(T) * (5 if self._paper else _BLOCK)
        return math.ceil(round(rounds, 9))

    def _warn_if_frozen(self) -> None:
        slack = math.sqrt(3 * self.tolerance(math.ceil(self.horizon / self.block)))
        if slack >= self.domain.outer_radius or 2 * self.block >= self.horizon:
            warnings.warn(
                f"the paper's schedule cannot move in {self.horizon:,} rounds: its blocks last "
                f"{self.block:,} rounds, and it ignores moves shorter than {slack:.3g} in a domain "
                f"of radius {self.domain.outer_radius:.3g}. Use the practical schedule",
                LearnerWarning,
                stacklevel=3,
            )
