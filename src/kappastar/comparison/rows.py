"""The rows of a comparison."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.results import ConditionBracket
from kappastar.comparison.cg import CGRun
from kappastar.errors import InputError
from kappastar.families import Family, Metric
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.results.spelling import legible

Role = Literal["baseline", "best", "candidate"]
Maker = Literal["baseline", "best", "fit", "choose", "pyamg"]

_BOUNDS = ("lower", "upper", "lower_proved", "upper_proved", "status")


class Goal(NamedTuple):
    """What the advice is for: the least time for set-up and so many solves, within this storage."""

    solves: int = 1
    storage: float = math.inf


@legible
@dataclass(frozen=True, kw_only=True)
class Row:
    """One preconditioner on one matrix: its κ, and what CG made of it.

    In a family's row, lower ≤ κ* ≤ κ ≤ upper for the best metric found, and `baseline` is a row
    for the family's usual choice. In the other rows, lower ≤ κ ≤ upper.
    """

    name: str
    """The family's spec, the baseline's usual name, or the candidate's name."""
    role: Role
    status: str
    """As `best` or `condition` gave it; or `refused` or `skipped`, with the reason in `error`."""
    family: Family | None = None
    storage: int | None = None
    """The numbers that the metric takes to store. Unknown for an operator."""
    lower: float | None = None
    upper: float | None = None
    lower_proved: bool = False
    upper_proved: bool = False
    seconds: float | None = None
    """The time taken to find the metric, which for the best includes its proof."""
    setup: float | None = None
    """The time that the advice charges for that. None for your own, whose set-up it cannot see."""
    made_by: Maker | None = None
    """The function that makes it; None for your own."""
    cg: CGRun | None = None
    baseline: "Row | None" = None
    error: str | None = None
    warning: str | None = None
    """A reason to doubt that the row measures what the user meant."""
    obstruction: tuple[int, ...] = ()
    """For `diagonal`: the few unknowns, if any, whose block would get well below the bound."""
    preconditioner: Preconditioner | None = field(default=None, repr=False, compare=False)
    """None for a candidate that was not given as a metric of a family."""

    @property
    def metric(self) -> Metric | None:
        return self.preconditioner if isinstance(self.preconditioner, Metric) else None

    @classmethod
    def bounded(cls, bounds: ConditionBracket, **fields: Any) -> "Row":
        return cls(**{key: getattr(bounds, key) for key in _BOUNDS}, **fields)

    @property
    def proved(self) -> bool:
        return self.lower_proved and self.upper_proved

    @property
    def is_usual(self) -> bool:
        """Whether it takes neither a search nor the user's own work: a baseline, or none at all."""
        return self.role == "baseline" or self.is_none

    @property
    def is_none(self) -> bool:
        """Whether it stands for CG with no preconditioner."""
        return self.role != "candidate" and self.family is not None and self.family.is_scalar

    @property
    def is_diagonal(self) -> bool:
        return self.family is not None and self.family.is_diagonal

    @property
    def is_direct(self) -> bool:
        return self.role == "best" and self.family is not None and self.family.is_exact

    @property
    def lacks_lower_bound(self) -> bool:
        if self.role != "best" or self.family is None:
            return False
        is_unsearched = self.status == "upper_only" or self.made_by == "choose"
        return is_unsearched or not self.family.has_lower_bound

    def total(self, solves: int) -> float:
        """The seconds for set-up and so many runs of CG; infinite if there was no run."""
        return (self.setup or 0.0) + solves * self.cg.seconds if self.cg else math.inf

    def aspreconditioner(self) -> LinearOperator:
        """The operator G⁻¹, to pass as M to SciPy's `cg`."""
        if self.preconditioner is None:
            reason = self.error or "it is your own candidate, so use that"
            raise InputError(f"the row {self.name!r} holds no metric: {reason}")
        return self.preconditioner.aspreconditioner()

    def to_dict(self) -> dict[str, Any]:
        ending = ("seconds", "setup", "made_by", "error", "warning")
        keys = ("name", "role", "storage", *_BOUNDS, "proved", *ending)
        return {key: getattr(self, key) for key in keys} | {
            "family": self.family and self.family.spec,
            "obstruction": list(self.obstruction),
            "cg": self.cg and self.cg.to_dict(),
            "baseline": self.baseline and self.baseline.to_dict(),
        }
