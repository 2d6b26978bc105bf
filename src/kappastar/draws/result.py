"""What `compare_draws` returns: its rows, its advice, and Stan's file."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from kappastar.comparison.wording import INTERRUPTED, counted
from kappastar.errors import InputError
from kappastar.families import Diagonal, Family, Full, Metric, Scalar
from kappastar.io import atomic_path
from kappastar.io.read import FilePath
from kappastar.results.tables import Grid, NamedRows, Table, estimate, shortened

BASELINE = "variances"
HEADER = ("inverse mass matrix", "storage", "fitted κ", "held-out κ")
# A trajectory's length goes as √κ, so halving κ saves 30% of the gradients. Less than that is
# within the noise of the estimate, and would not pay for a richer metric.
WORTHWHILE_GAIN = 2.0
# Held-out κ exceeds fitted κ by less than this on well-mixed draws, even on a few dozen.
_DISAGREEMENT = 4.0


@dataclass(frozen=True)
class DrawsRow:
    """One kind of inverse mass matrix. Both figures are estimates."""

    name: str
    """`variances` for the baseline, and otherwise the family's spec."""
    family: Family
    fitted: float | None = None
    """κ on the covariance that the metric was fitted to, which flatters a rich family."""
    held_out: float | None = None
    """κ on the half of the draws that a fit did not see: the geometric mean of both ways round."""
    metric: Metric | None = field(default=None, repr=False, compare=False)
    """The inverse mass matrix, fitted to all the draws."""
    error: str | None = None

    @property
    def storage(self) -> int:
        return self.family.storage

    @property
    def stan_metric(self) -> str:
        return "diag_e" if isinstance(self.family, Scalar | Diagonal) else "dense_e"

    def to_dict(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in ("storage", "fitted", "held_out", "error")}
        return {"name": self.name, "family": self.family.spec, **figures}

    def save_inv_metric(self, path: FilePath) -> None:
        """Write the JSON that Stan reads as its `metric_file`, with `metric=` as `stan_metric`."""
        if self.metric is None:
            raise InputError(f"{self.name} has no metric to save: {self.error}")
        is_diagonal = self.stan_metric == "diag_e"
        entries = self.metric @ ([1.0] * self.family.size) if is_diagonal else self.metric.toarray()
        with atomic_path(path) as scratch, scratch.open("w", encoding="utf-8") as stream:
            json.dump({"inv_metric": entries.tolist()}, stream)
            stream.write("\n")


@dataclass(frozen=True, eq=False, repr=False)
class DrawsComparison(NamedRows[DrawsRow]):
    """The baseline's row, then one for each family. Index it by position or by name."""

    rows: Sequence[DrawsRow]
    draws: int
    names: tuple[str, ...]
    seconds: float
    interrupted: bool = False

    @property
    def winner(self) -> DrawsRow:
        """The row with the least storage whose held-out κ is within a factor 2 of the lowest."""
        lowest = _held_out(self._lowest)
        good = (row for row in self.rows if _held_out(row) <= WORTHWHILE_GAIN * lowest)
        return min(good, key=lambda row: row.storage)

    @property
    def advice(self) -> str:
        return " ".join(self.findings)

    @property
    def findings(self) -> list[str]:
        """The advice, sentence by sentence. The first says what to use."""
        return list(self._findings())

    def save_inv_metric(self, path: FilePath) -> None:
        """Write the winner as the JSON that Stan reads as its `metric_file`."""
        self.winner.save_inv_metric(path)

    def to_dict(self) -> dict[str, Any]:
        return {
            "draws": self.draws,
            "size": len(self.names),
            "names": list(self.names),
            "rows": [row.to_dict() for row in self.rows],
            "winner": self.winner.to_dict() | {"stan_metric": self.winner.stan_metric},
            "advice": self.advice,
            "interrupted": self.interrupted,
            "seconds": self.seconds,
        }

    @property
    def _lowest(self) -> DrawsRow:
        return min(self.rows, key=_held_out)

    def _findings(self) -> Iterator[str]:
        chosen, usual, lowest = self.winner, self.rows[0], self._lowest
        opening = f"Use {_phrase(chosen)}: its held-out κ is about {_figure(chosen.held_out)}"
        gain = _held_out(usual) / _held_out(chosen)
        if gain > WORTHWHILE_GAIN**0.5:
            yield f"{opening}, against {_figure(usual.held_out)} with the variances."
            yield (
                "If the posterior is near to Gaussian, that is about "
                f"{_figure(math.sqrt(gain), 2)} times fewer leapfrog steps."
            )
        else:
            yield f"{opening}."
        if any(row.held_out and row.storage > chosen.storage for row in self.rows):
            yield f"No richer metric tried halves its κ; the lowest is {_figure(lowest.held_out)}."
        if _held_out(lowest) > _DISAGREEMENT * (lowest.fitted or math.inf):
            yield (
                "The halves of the draws disagree about the covariance, so this is weak advice. "
                "Run the sampler for longer, and look for heavy tails or unmixed chains."
            )
        if missing := [shortened(row.name) for row in self.rows if row.error]:
            yield f"There is no figure for {', '.join(missing)}, which might do better."
        if chosen.stan_metric == "dense_e" and not isinstance(chosen.family, Full):
            yield "Stan has no metric of that form, so for Stan it is saved as a dense one."
        if self.interrupted:
            yield INTERRUPTED

    def _table(self) -> Table:
        lines = [(shortened(row.name), *figures(row)) for row in self.rows]
        return Table(title(self), [Grid(HEADER, lines, 1)], list(notes(self)), self.findings)


def title(comparison: DrawsComparison) -> str:
    return f"{comparison.draws:,} draws in {counted(len(comparison.names), 'dimension')}"


def figures(row: DrawsRow) -> tuple[str, str, str]:
    return f"{row.storage:,}", _figure(row.fitted), _figure(row.held_out)


def notes(comparison: DrawsComparison) -> Iterator[str]:
    yield (
        "These are estimates from the draws, not proofs. Held-out κ is for a metric fitted to "
        "one half of the draws, on the other half, with sampling noise taken out of both."
    )
    yield "The draws must be on the unconstrained scale, as in CmdStan's diagnostic_file."
    if comparison.draws < 4 * len(comparison.names):
        yield (
            "With fewer than four draws to a parameter, narrow directions go unseen, and every "
            "κ may be far higher than shown."
        )
    for row in comparison:
        if row.error:
            yield f"{shortened(row.name)}: {row.error.rstrip('.')}."


def _held_out(row: DrawsRow) -> float:
    return row.held_out or math.inf


def _phrase(row: DrawsRow) -> str:
    if row.name == BASELINE:
        return "a diagonal metric with the usual variances"
    return "a dense metric" if isinstance(row.family, Full) else f"a {shortened(row.name)} metric"


def _figure(value: float | None, digits: int = 3) -> str:
    return "" if value is None else estimate(value, digits)
