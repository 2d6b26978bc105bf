"""What all learners share: counting, and rounds that either finish or change nothing."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import positive, whole_number
from kappastar.online.domains.base import Domain, require_bounded, require_convex
from kappastar.online.losses import Loss, checked_value
from kappastar.online.projections import Projection


class LearnerWarning(UserWarning):
    """A learner still plays feasible points, but cannot move as its guarantee needs."""


class Player:
    """A learner's domain and counts.

    Attributes:
        rounds: How many rounds are complete.
        oracle_calls: How many calls to the domain's oracle they took.
        stalls: How many projections ran out of calls. The learner then stays where it was, and
            its regret bound is void.
        cut_error: The sum of the cuts' errors so far. Only a `MembershipDomain`'s have any.
    """

    def __init__(self, domain: Domain, max_calls: int) -> None:
        self.domain = require_bounded(domain)
        self.max_calls = whole_number(max_calls, "max_calls")
        self.rounds = self.oracle_calls = self.stalls = 0
        self.cut_error = 0.0

    def _charge(self, *projections: Projection) -> None:
        """Count the projections. Call it after all else that can fail, and before any change."""
        stalls = sum(not projection.finished for projection in projections)
        if stalls and not self.stalls:
            warnings.warn(
                f"round {self.rounds + 1}: the projection ran out of oracle calls, so the learner "
                "stays where it was. Check the oracle, describe the set by constraints, or raise "
                "max_calls. Further stalls are counted in learner.stalls",
                LearnerWarning,
                stacklevel=4,
            )
        self.stalls += stalls
        self.oracle_calls += sum(projection.oracle_calls for projection in projections)
        self.cut_error += sum(projection.cut_error for projection in projections)

    def _price_of_errors(self, inverse_step: float) -> float:
        """An error e can add 2e to a distance of up to 2R, whose square the regret has over 2η."""
        return 4 * self.domain.outer_radius * self.cut_error * inverse_step

    def _step(self, x: Array, gradient: Array, size: float, distance: float) -> Array:
        """Go `distance` against a gradient of norm `size`, or as far as is any use."""
        if size == 0:
            return x
        distance = min(distance, self.domain.constants.longest_step)
        return self.domain.space.exp(x, gradient / size * -distance)

    def __repr__(self) -> str:
        return f"<{type(self).__name__}: {self.rounds} rounds, {self.oracle_calls} oracle calls>"


class Learner(Player, ABC):
    """A learner that sees each round's whole loss: call `predict`, then `update`."""

    def __init__(self, domain: Domain, max_calls: int) -> None:
        super().__init__(domain, max_calls)
        self._point = domain.center

    def predict(self) -> Array:
        """The point to play in this round."""
        return self._point.copy()

    def update(self, loss: Loss) -> float:
        """Learn from this round's loss, and return its value at the point played.

        After an error the learner is as it was, and the round can be tried again.
        """
        with in_round(self.rounds + 1):
            require_convex(self.domain, loss)
            value = checked_value(loss, self._point)
            self._learn(loss, value)
        self.rounds += 1
        return value

    @abstractmethod
    def regret_bound(self, lipschitz: float) -> float: ...

    @abstractmethod
    def _learn(self, loss: Loss, value: float) -> None: ...


@contextmanager
def in_round(number: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"round {number}: {error}") from None


def optional_positive(value: float | None, name: str) -> float | None:
    return None if value is None else positive(value, name)


def follows_paper(schedule: str) -> bool:
    if schedule not in ("practical", "paper"):
        raise InputError(f'the schedule must be "practical" or "paper", not {schedule!r}')
    return schedule == "paper"


def warn_if_crawling(domain: Domain, step: float, shrink: float, max_calls: int) -> None:
    """The paper's cut has a fixed length, which shrinks exponentially as the domain grows."""
    cut_length = shrink * domain.constants.basic_cut
    if step > max_calls * cut_length:
        warnings.warn(
            f"on the paper's schedule a cut moves {cut_length:.2g}, so undoing a step of "
            f"{step:.2g} takes more than max_calls = {max_calls:,} oracle calls, and the learner "
            "cannot move at the boundary. Use the practical schedule",
            LearnerWarning,
            stacklevel=3,
        )
