"""What every bracket on a condition number says about itself."""

from dataclasses import dataclass
from typing import Any, Literal

from kappastar.analysis.search import Stop
from kappastar.formatting import Printable, format_bracket

Status = Literal["converged", "estimated", "upper_only", "stalled", "time_limit", "interrupted"]


@dataclass(frozen=True, repr=False, eq=False)
class ConditionBracket(Printable):
    lower: float
    upper: float
    lower_proved: bool
    upper_proved: bool
    status: Status
    tol: float
    seconds: float

    @property
    def proved(self) -> bool:
        """Whether the checker has accepted both ends."""
        return self.lower_proved and self.upper_proved

    @property
    def width(self) -> float:
        """upper/lower − 1, which `tol` is meant to bound."""
        return self.upper / self.lower - 1

    def to_dict(self) -> dict[str, Any]:
        names = ("lower", "upper", "lower_proved", "upper_proved", "proved", "status", "seconds")
        return {name: getattr(self, name) for name in names}

    def describe_bracket(self) -> str:
        trust = {
            (True, True): "proved",
            (True, False): "lower end proved, upper end an estimate",
            (False, True): "upper end proved, lower end an estimate",
            (False, False): "an estimate",
        }[self.lower_proved, self.upper_proved]
        return f"{format_bracket(self.lower, self.upper)} ({trust})"

    def _status_text(self) -> str:
        width = f"a relative width of {self.width:.2g}"
        short = f"{width}, short of tol = {self.tol:g}"
        if self.status in ("time_limit", "interrupted"):
            cause = "Interrupted" if self.status == "interrupted" else "Stopped at the time limit"
            return f"{cause} after {self.seconds:.3g} s, with {width}."
        if self.status == "converged":
            return f"Converged to {width} in {self.seconds:.3g} s."
        if self.width <= self.tol:
            return f"Estimated to {width} in {self.seconds:.3g} s."
        return f"Stalled after {self.seconds:.3g} s at {short}."


def status_of(stop: Stop, proved: bool) -> Status:
    if stop in ("time_limit", "interrupted"):
        return stop
    if not proved:
        return "estimated"
    return "converged" if stop == "done" else "stalled"
