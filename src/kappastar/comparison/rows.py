"""The rows of a comparison."""

from dataclasses import dataclass, field
from typing import Any, Literal

from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.results import ConditionBracket
from kappastar.comparison.cg import CGRun
from kappastar.errors import InputError
from kappastar.families import DiagonalLowRank, Family, Metric, Scalar

Role = Literal["baseline", "best", "candidate"]


@dataclass(frozen=True, kw_only=True)
class Row:
    """One preconditioner on one matrix: its κ, and what CG made of it.

    In a family's row, lower ≤ K* ≤ κ ≤ upper for the best metric found, and `baseline` is a row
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
    cg: CGRun | None = None
    baseline: "Row | None" = None
    error: str | None = None
    warning: str | None = None
    """A reason to doubt that the row measures what the user meant."""
    metric: Metric | None = field(default=None, repr=False, compare=False)
    """None for a candidate that was not given as a metric of a family."""

    @classmethod
    def bounded(cls, bounds: ConditionBracket, **fields: Any) -> "Row":
        keys = ("status", "lower", "upper", "lower_proved", "upper_proved")
        return cls(**{key: getattr(bounds, key) for key in keys}, **fields)

    @property
    def proved(self) -> bool:
        return self.lower_proved and self.upper_proved

    @property
    def is_usual(self) -> bool:
        """Whether it takes neither a search nor the user's own work: a baseline, or none at all."""
        return self.role == "baseline" or (self.role == "best" and isinstance(self.family, Scalar))

    @property
    def lacks_lower_bound(self) -> bool:
        return self.role == "best" and isinstance(self.family, DiagonalLowRank)

    def aspreconditioner(self) -> LinearOperator:
        """The operator G⁻¹, to pass as M to SciPy's `cg`."""
        if self.metric is None:
            reason = self.error or "it is your own candidate, so use that"
            raise InputError(f"the row {self.name!r} holds no metric: {reason}")
        return self.metric.aspreconditioner()

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "role": self.role,
            "family": self.family and self.family.spec,
            "storage": self.storage,
            "lower": self.lower,
            "upper": self.upper,
            "lower_proved": self.lower_proved,
            "upper_proved": self.upper_proved,
            "proved": self.proved,
            "status": self.status,
            "seconds": self.seconds,
            "cg": self.cg and self.cg.to_dict(),
            "baseline": self.baseline and self.baseline.to_dict(),
            "error": self.error,
            "warning": self.warning,
        }
