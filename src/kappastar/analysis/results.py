"""What every bracket on a condition number says about itself."""

from dataclasses import dataclass
from typing import Any

from kappastar.analysis.search import Stop
from kappastar.results.bracket import Bracket, Status
from kappastar.results.printable import Printable


@dataclass(frozen=True, repr=False, eq=False)
class ConditionBracket(Printable, Bracket):
    status: Status
    tol: float
    seconds: float

    __eq__, __hash__ = object.__eq__, object.__hash__  # two runs are not one for having one bracket

    def to_dict(self) -> dict[str, Any]:
        names = ("lower", "upper", "lower_proved", "upper_proved", "proved", "status", "seconds")
        return {name: getattr(self, name) for name in names}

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
