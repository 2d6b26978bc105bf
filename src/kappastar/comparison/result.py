"""What `compare` returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from scipy.sparse.linalg import LinearOperator

from kappastar.comparison import advice, display
from kappastar.comparison.cg import LinearSystem
from kappastar.comparison.rows import Goal, Row
from kappastar.comparison.wording import INTERRUPTED
from kappastar.errors import InputError
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.tables import NamedRows, Table


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(NamedRows[Row]):
    """A row for each family, then one for each candidate. Index it by position or by name."""

    rows: Sequence[Row]
    name: str
    matrix: SPDMatrix
    system: LinearSystem
    tol: float
    seed: int
    seconds: float
    interrupted: bool = False
    kappa_by_rank: Mapping[str, Sequence[float]] = field(default_factory=dict)
    """For each diagonal scaling, estimates of κ after its best correction of rank 0, 1, 2, …"""
    goal: Goal = field(default_factory=Goal)
    remarks: Sequence[str] = ()

    @property
    def winner(self) -> Row | None:
        """The row, or the baseline of a row, that the advice names. None if CG never converged."""
        return advice.winner(self.rows, self.goal)

    @property
    def advice(self) -> str:
        return " ".join(self.findings)

    @property
    def findings(self) -> list[str]:
        """The advice, sentence by sentence. The first says what to use."""
        return advice.sentences(self.rows, self.goal) + [INTERRUPTED] * self.interrupted

    @property
    def notes(self) -> list[str]:
        """The small print under the table."""
        terms = self.rows, self.matrix, self.system, self.goal, bool(self.kappa_by_rank)
        return [*display.notes(*terms), *self.remarks]

    def aspreconditioner(self) -> LinearOperator:
        """The winner's G⁻¹, to pass as M to SciPy's `cg`."""
        if self.winner is None:
            raise InputError("there is no winner: no run of CG that fits converged. Choose a row")
        return self.winner.aspreconditioner()

    def to_dict(self) -> dict[str, Any]:
        winner = self.winner
        return {
            "name": self.name,
            "size": self.matrix.size,
            "gram": self.matrix.gram,
            "shift": self.matrix.shift,
            "nullity": 0 if self.matrix.null is None else self.matrix.null.dimension,
            "tol": self.tol,
            "seed": self.seed,
            "rhs": self.system.rhs_origin,
            "rtol": self.system.rtol,
            "max_iterations": self.system.max_iterations,
            "solves": self.goal.solves,
            "storage_limit": self.goal.storage if self.goal.storage < math.inf else None,
            "rows": [row.to_dict() for row in self.rows],
            "kappa_by_rank": {name: list(curve) for name, curve in self.kappa_by_rank.items()},
            "winner": winner and {key: winner.to_dict()[key] for key in ("name", "role", "family")},
            "advice": self.advice,
            "interrupted": self.interrupted,
            "seconds": self.seconds,
        }

    def _table(self) -> Table:
        return Table(
            f"{self.name}: {display.description(self.matrix)}",
            [display.grid(self.rows, self.tol), *display.rank_grids(self.kappa_by_rank)],
            self.notes,
            self.findings,
        )
