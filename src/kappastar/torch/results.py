"""An audit's rows, as objects, a table, JSON and a plot."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from kappastar.io import atomic_path
from kappastar.report.audit import audit_figure
from kappastar.report.style import save_figure
from kappastar.results.json import strict_json
from kappastar.results.tables import NamedRows, Table
from kappastar.torch.rows import AuditRow
from kappastar.torch.wording import table_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMAT_VERSION = 1


@dataclass(frozen=True, repr=False)
class Audit(NamedRows[AuditRow]):
    """The rows of an audit. Look one up by name or position; print it for a table."""

    optimizer: str
    kind: str
    damping: float
    examples: int
    rows: tuple[AuditRow, ...]
    skipped: Mapping[str, str]
    """The parameters that have no row, each with the reason."""
    held_out: int = 0
    """How many examples were held out. With none, real decreases are those of the batches."""

    @property
    def ranking(self) -> tuple[AuditRow, ...]:
        """The rows that have gains, from the one with the most to gain down."""
        gains = [(row.gains.to_gain, row) for row in self.rows if row.gains]
        return tuple(row for _, row in sorted(gains, key=lambda pair: -pair[0]))

    def _table(self) -> Table:
        title = (
            f"Audit of {self.optimizer}, for {self.kind} curvature on {self.examples:,} examples "
            f"with damping {self.damping:g}"
        )
        return table_of(title, self.rows, self.ranking, self.skipped, self.examples, self.held_out)

    def to_dict(self) -> dict[str, Any]:
        rows = [row.to_dict() for row in self]
        return {
            "version": _FORMAT_VERSION,
            **vars(self),
            "rows": rows,
            "skipped": dict(self.skipped),
            "ranking": [row.name for row in self.ranking],
        }

    def to_json(self, path: str | os.PathLike[str] | None = None) -> str:
        """Strict JSON, in which infinity is "inf". It is written to `path` too, if given."""
        text = strict_json(self.to_dict(), indent=2)
        if path is not None:
            with atomic_path(path) as scratch:
                scratch.write_text(text + "\n", encoding="utf-8")
        return text

    def plot(self, path: str | os.PathLike[str] | None = None) -> "Figure":
        """A Matplotlib figure of each row's κ. It is saved to `path` too, if given."""
        figure = audit_figure(self.to_dict())
        if path is not None:
            save_figure(figure, path)
        return figure
