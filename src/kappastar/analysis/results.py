"""The answers of `best` and `condition`, for one matrix and for several, and their wording."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.search import Stop
from kappastar.certificates.verified import matrix_records
from kappastar.families import Family
from kappastar.results.bracket import Bracket, Status
from kappastar.results.printable import Printable
from kappastar.results.rounding import format_bound
from kappastar.results.tables import Grid

# A longer table shows only the worst matrices.
_MOST_LINES = 20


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


@dataclass(frozen=True, repr=False, eq=False)
class Best(ConditionBracket):
    """Where proved: lower ≤ κ* ≤ κ(G⁻¹H) ≤ upper, and G ⪯ H ⪯ upper·G for the `metric` G."""

    family: Family
    metric: Any
    """A `Metric`; or, for a family with no frame, its preconditioner."""
    certificate: Any
    """A `Certificate`; None for a family with no frame, of which nothing is proved."""
    iterations: int
    remarks: tuple[str, ...] = ()
    """What else to know: that a null space was left out, or that a shift dominates."""
    nullity: int = 0
    """How many directions were left out as the null space."""

    def aspreconditioner(self) -> LinearOperator:
        """The operator G⁻¹, to pass as M to SciPy's `cg`."""
        return self.metric.aspreconditioner()

    def to_dict(self) -> dict[str, Any]:
        family = self.family
        about = {"family": family.spec, "size": family.size, "storage": family.storage}
        work = {"tol": self.tol, "iterations": self.iterations}
        notes = {"nullity": self.nullity, "remarks": list(self.remarks)}
        return about | super().to_dict() | work | notes

    def __str__(self) -> str:
        return "\n".join([self._answer(), *self.remarks])

    def _answer(self) -> str:
        if not self.family.has_lower_bound or self.status == "upper_only":
            trust = "proved" if self.upper_proved else "an estimate"
            where = " beside a null space" if self.family.has_lower_bound else ""
            late = " It stopped early." if self.status in ("time_limit", "interrupted") else ""
            subject = f"{'An' if self.family.spec[0] in 'aeiou' else 'A'} {self.family} metric"
            return (
                f"{subject} has κ ≤ {format_bound(self.upper, 1, 6)} ({trust}).\n"
                f"No lower bound is known for this family{where}, so a better one may exist."
                f"{late}"
            )
        return f"Best {self.family} metric: κ* is {self.describe_bracket()}.\n{self._status_text()}"


@dataclass(frozen=True, repr=False, eq=False)
class Condition(ConditionBracket):
    """Where proved: lower ≤ κ(G⁻¹H) ≤ upper."""

    warning: str | None = None
    """A reason to doubt that this measures what was meant."""
    remarks: tuple[str, ...] = ()
    """As for `Best`."""

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"warning": self.warning, "remarks": list(self.remarks)}

    def __str__(self) -> str:
        remark = f"\nCheck the metric: {self.warning}." if self.warning else ""
        answer = f"κ is {self.describe_bracket()}.\n{self._status_text()}{remark}"
        return "\n".join([answer, *self.remarks])


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SeveralBest(Best):
    """κ* is the least worst κ. Where proved: scales[i]·G ⪯ Hᵢ ⪯ kappas[i]·scales[i]·G."""

    names: tuple[str, ...]
    scales: tuple[float, ...]
    """The least of them is about 1."""
    kappas: tuple[float, ...]

    @property
    def binding(self) -> tuple[int, ...]:
        """The positions of the matrices whose own κ is within `tol` of the worst."""
        return _binding(self.kappas, self.tol)

    def to_dict(self) -> dict[str, Any]:
        matrices = matrix_records(self.names, self.kappas, self.scales)
        return super().to_dict() | {"matrices": matrices, "binding": list(self.binding)}

    def __str__(self) -> str:
        columns = {
            "κ ≤": [format_bound(kappa, 1, 7) for kappa in self.kappas],
            "scale": [format_bound(scale, -1, 7) for scale in self.scales],
        }
        return (
            f"Best shared {self.family} metric: the worst κ is {self.describe_bracket()}.\n"
            f"{self._status_text()}\n\n{_table(self.names, self.kappas, self.tol, columns)}"
        )


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SeveralCondition(Condition):
    """Where proved: lower ≤ the worst κ(G⁻¹Hᵢ) ≤ upper."""

    names: tuple[str, ...]
    each: tuple[Condition, ...]

    @property
    def kappas(self) -> tuple[float, ...]:
        """The upper end for each matrix."""
        return tuple(own.upper for own in self.each)

    @property
    def binding(self) -> tuple[int, ...]:
        """The positions of the matrices whose own κ is within `tol` of the worst."""
        return _binding(self.kappas, self.tol)

    def to_dict(self) -> dict[str, Any]:
        pairs = zip(self.names, self.each, strict=True)
        matrices = [{"name": name} | own.to_dict() for name, own in pairs]
        return super().to_dict() | {"matrices": matrices, "binding": list(self.binding)}

    def __str__(self) -> str:
        columns = {"κ": [own.describe_bracket() for own in self.each]}
        table = _table(self.names, self.kappas, self.tol, columns)
        return f"The worst {super().__str__()}\n\n{table}"


def _binding(kappas: Sequence[float], tol: float) -> tuple[int, ...]:
    least = max(kappas) / (1 + tol)
    return tuple(i for i, kappa in enumerate(kappas) if kappa >= least)


def _table(
    names: Sequence[str], kappas: Sequence[float], tol: float, columns: dict[str, list[str]]
) -> str:
    binding = set(_binding(kappas, tol))
    shown = sorted(sorted(range(len(names)), key=lambda i: -kappas[i])[:_MOST_LINES])
    lines = [
        (names[i], "yes" if i in binding else "no", *(cells[i] for cells in columns.values()))
        for i in shown
    ]
    table = str(Grid(("matrix", "binds", *columns), lines, text_columns=2).narrowed())
    if len(shown) == len(names):
        return table
    return f"{table}\nThese are the worst {len(shown)} of {len(names):,}; {len(binding):,} bind."


def status_of(stop: Stop, proved: bool) -> Status:
    if stop in ("time_limit", "interrupted"):
        return stop
    if not proved:
        return "estimated"
    return "converged" if stop == "done" else "stalled"
