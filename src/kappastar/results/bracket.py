"""An interval that holds an unknown value, and how far each end can be trusted."""

from dataclasses import dataclass
from typing import Literal

from kappastar.results.rounding import format_bracket
from kappastar.results.spelling import legible

Status = Literal["converged", "estimated", "upper_only", "stalled", "time_limit", "interrupted"]
"""Why a computation stopped."""

_STANDINGS = {
    (True, True): "proved",
    (True, False): "lower end proved, upper end an estimate",
    (False, True): "upper end proved, lower end an estimate",
    (False, False): "an estimate",
}


@legible
@dataclass(frozen=True)
class Bracket:
    """The interval from `lower` to `upper`. An end that is not proved is an estimate."""

    lower: float
    upper: float
    lower_proved: bool
    upper_proved: bool

    @property
    def proved(self) -> bool:
        """Whether the checker has accepted both ends."""
        return self.lower_proved and self.upper_proved

    @property
    def width(self) -> float:
        """upper/lower − 1, which `tol` is meant to bound."""
        return self.upper / self.lower - 1

    @property
    def ends(self) -> dict[str, float]:
        return {"lower": self.lower, "upper": self.upper}

    def describe_bracket(self) -> str:
        standing = _STANDINGS[self.lower_proved, self.upper_proved]
        return f"{format_bracket(self.lower, self.upper)} ({standing})"

    def __str__(self) -> str:
        return format_bracket(self.lower, self.upper)
