"""An audit's rows, as objects, a table, JSON and a plot."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kappastar.io import atomic_path
from kappastar.report.audit import audit_figure
from kappastar.report.style import save_figure
from kappastar.results.json import strict_json
from kappastar.results.tables import NamedRows, Table
from kappastar.torch.brackets import Conditioning, Verdict
from kappastar.torch.shapes import Mask
from kappastar.torch.wording import table_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FORMAT_VERSION = 1


@dataclass(frozen=True)
class AuditRow:
    """One parameter, or several together."""

    name: str
    shapes: tuple[tuple[int, ...], ...]
    whole: Conditioning
    """The brackets with every weight."""
    active: Conditioning
    """The brackets without the idle weights. It is `whole` if there are none."""
    idle: Mask = field(repr=False)
    """Flattened: the weights that the batches give no gradient, or the optimiser never saw one."""
    other_dampings: Mapping[float, Conditioning | None]
    """`active` at a tenth of the damping and at ten times; None where that is not definite."""
    note: str | None
    seconds: float

    @property
    def verdict(self) -> Verdict:
        """Whether the "estimate" or the "family" is the limit, "neither", or "undecided"."""
        return self.active.verdict

    @property
    def flips(self) -> dict[float, Verdict]:
        """The other dampings at which the verdict is decided, and decided otherwise."""
        verdicts = {value: c.verdict for value, c in self.other_dampings.items() if c is not None}
        same = (self.verdict, "undecided")
        return (
            {}
            if self.verdict == "undecided"
            else {value: v for value, v in verdicts.items() if v not in same}
        )

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "shapes": [list(shape) for shape in self.shapes],
            "weights": self.idle.size,
            "idle": int(self.idle.sum()),
            "verdict": self.verdict,
            "whole": self.whole.to_dict(),
            "active": self.active.to_dict(),
            "other_dampings": [
                {"damping": value, "flips": value in self.flips, "active": c and c.to_dict()}
                for value, c in self.other_dampings.items()
            ],
            "note": self.note,
            "seconds": self.seconds,
        }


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

    def _table(self) -> Table:
        return table_of(self)

    def to_dict(self) -> dict[str, Any]:
        rows = [row.to_dict() for row in self]
        return {
            "version": _FORMAT_VERSION,
            **vars(self),
            "rows": rows,
            "skipped": dict(self.skipped),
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
