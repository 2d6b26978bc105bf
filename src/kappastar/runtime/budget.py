"""What a call may spend, and what it has spent.

*Work* is counted, in rough seconds of one core, so whatever it decides repeats from run to run.
*Time* is read from the clock, and only ever decides when to stop.
"""

import copy
import math
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass
from numbers import Real
from typing import TypeAlias, TypeVar

from kappastar.errors import InputError

_Result = TypeVar("_Result")
Task: TypeAlias = Generator[None, None, _Result]
"""A computation that pauses every few products, so that its caller can keep to a time limit."""

# Measured on one core of a current server. Only their ratios matter for choices.
_PER_CALL = 2e-5  # a few NumPy calls on small arrays
_PER_NUMBER = 5e-9  # the handful of passes that an iteration makes over one entry of a vector
_PER_ENTRY = 3.5e-10  # reading one stored entry from memory, or using it in a scalar loop
_PER_FLOP = 4e-11  # inside a dense matrix product


def cost(*, calls: float = 0, numbers: float = 0, entries: float = 0, flops: float = 0) -> float:
    """The work of a step, in rough seconds of one core."""
    return _PER_CALL * calls + _PER_NUMBER * numbers + _PER_ENTRY * entries + _PER_FLOP * flops


@dataclass(frozen=True)
class Progress:
    """The bracket so far. Its ends are estimates until the result says that they are proved."""

    stage: str
    iteration: int
    lower: float
    upper: float
    seconds: float
    notice: str | None = None
    """Something to tell the user now, such as that a proof will overrun the time limit."""


class OutOfTime(Exception):
    """Leaves a step that cannot finish in the time left. Whoever set the limit catches it."""


class Budget:
    """A time limit, a count of work, and someone to tell how things stand."""

    def __init__(
        self, time_limit: float | None = None, progress: Callable[[Progress], None] | None = None
    ) -> None:
        if time_limit is not None and not (isinstance(time_limit, Real) and time_limit >= 0):
            raise InputError(f"the time limit must be a number of seconds, not {time_limit!r}")
        if not (progress is None or callable(progress)):
            raise InputError(f"progress must be a function, such as print, not {progress!r}")
        self.time_limit = math.inf if time_limit is None else float(time_limit)
        self.progress = progress
        self._began = time.perf_counter()
        self._work = [0.0]  # in a list, so that shares add to the same count

    @property
    def seconds(self) -> float:
        """The time since this budget, or this share, began."""
        return time.perf_counter() - self._began

    @property
    def left(self) -> float:
        """The seconds that remain: infinite with no limit, and negative once it is overrun."""
        return self.time_limit - self.seconds

    @property
    def expired(self) -> bool:
        return self.left <= 0

    @property
    def work(self) -> float:
        return self._work[0]

    def charge(self, work: float) -> None:
        self._work[0] += work

    def affords(self, work: float) -> bool:
        """Whether a step of this `cost` should end within the limit."""
        return work <= self.left

    def check(self) -> None:
        """Raise `OutOfTime` if the limit has passed."""
        if self.expired:
            raise OutOfTime

    def require(self, work: float) -> None:
        """Raise `OutOfTime` unless it `affords` this."""
        if not self.affords(work):
            raise OutOfTime

    def share(self, fraction: float, *, at_least: float = 0.0) -> "Budget":
        """A budget that begins now, with this fraction of the time left."""
        part = copy.copy(self)
        part.time_limit, part._began = max(fraction * self.left, at_least), time.perf_counter()
        return part

    def unlimited(self) -> "Budget":
        """For a step that is finished whatever the time, such as a proof."""
        part = copy.copy(self)
        part.time_limit = math.inf
        return part

    def report(
        self,
        stage: str,
        iteration: int = 0,
        lower: float = 1.0,
        upper: float = math.inf,
        notice: str | None = None,
    ) -> None:
        if self.progress is not None:
            self.progress(Progress(stage, iteration, lower, upper, self.seconds, notice))

    def watcher(self, stage: str) -> Callable[[float], None]:
        """For a long step to call with the share of it that is done. It raises `OutOfTime`."""

        def watch(done: float) -> None:
            self.report(f"{stage}, {done:.0%} done")
            self.check()

        return watch


def finished(task: Generator[object, None, _Result]) -> _Result:
    """The result of a task that is run without a pause."""
    while True:
        try:
            next(task)
        except StopIteration as stop:
            return stop.value
