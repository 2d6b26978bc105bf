"""Answers about the worst κ of several matrices, with what each matrix contributes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kappastar.analysis.best import Best
from kappastar.analysis.condition import Condition
from kappastar.certificates.several import matrix_records
from kappastar.results.rounding import format_bound
from kappastar.results.tables import Grid

# A longer table shows only the worst matrices.
_MOST_LINES = 20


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
