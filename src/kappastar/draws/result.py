"""What `compare_draws` returns: its rows, and its advice."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from kappastar.comparison.wording import INTERRUPTED
from kappastar.draws.exports import Exportable
from kappastar.draws.fisher import is_coupled
from kappastar.draws.sites import Sites
from kappastar.errors import InputError
from kappastar.families import Family, Metric
from kappastar.io.read import FilePath
from kappastar.results.spelling import legible
from kappastar.results.tables import Grid, NamedRows, Table, counted, estimate, shortened

BASELINE = "variances"
HEADER = ("inverse mass matrix", "storage", "fitted κ", "held-out κ")
# A trajectory's length goes as √κ, so halving κ saves 30% of the gradients. Less than that is
# within the noise of the estimate, and would not pay for a richer metric.
WORTHWHILE_GAIN = 2.0
# Held-out κ exceeds fitted κ by less than this on well-mixed draws, even on a few dozen.
_DISAGREEMENT = 4.0
# NUTS doubles a trajectory until it turns, which can halve the gain. A near-perfect metric adds to
# it, since successive draws then lie on opposite sides of the mean.
_LEAST_GAIN, _MOST_GAIN = 0.5, 3.0


@legible
@dataclass(frozen=True)
class DrawsRow(Exportable):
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
    step_cost: float = field(default=1.0, repr=False)
    """The work of a leapfrog step with this metric, gradient included."""
    steps: tuple[float, ...] = field(default=(), repr=False)
    """The leapfrog steps of a trajectory, up to a common factor, on each held-out half."""
    sites: Sites | None = field(default=None, repr=False, compare=False)

    @property
    def storage(self) -> int:
        return self.family.storage

    @property
    def stan_metric(self) -> str:
        return "dense_e" if is_coupled(self.family) else "diag_e"

    def to_dict(self) -> dict[str, Any]:
        figures = {key: getattr(self, key) for key in ("storage", "fitted", "held_out", "error")}
        return {"name": self.name, "family": self.family.spec, **figures}

    def _exported(self) -> tuple[Metric, Sites]:
        if self.metric is None or self.sites is None:
            raise InputError(f"{self.name} has no metric to save: {self.error}")
        return self.metric, self.sites


@dataclass(frozen=True, eq=False, repr=False)
class DrawsComparison(NamedRows[DrawsRow], Exportable):
    """The baseline's row, then one for each family. Index it by position or by name."""

    rows: Sequence[DrawsRow]
    draws: int
    names: tuple[str, ...]
    seconds: float
    interrupted: bool
    chains: int
    has_gradients: bool
    r_hat: float
    """The highest split R-hat of any parameter."""
    effective_size: float
    """The least bulk effective sample size of any parameter."""
    cautions: tuple[str, ...]
    """Reasons to distrust the advice. They are among its findings too."""
    remarks: tuple[str, ...]
    """What was done to the input."""

    @property
    def winner(self) -> DrawsRow:
        """The row with the least storage whose √κ × cost of a step is within √2 of the lowest."""
        return winner_of(self.rows)

    @property
    def gain(self) -> tuple[float, float] | None:
        """A range for how many times fewer gradients the winner needs than the variances do.

        It is an estimate, and with any caution it reaches down to no gain at all.
        """
        ratios = [a / b for a, b in zip(self.rows[0].steps, self.winner.steps, strict=True)]
        if self.winner is self.rows[0] or not ratios:
            return None
        low = _LEAST_GAIN * min(ratios)
        return min(low, 1.0) if self.cautions else low, _MOST_GAIN * max(ratios)

    @property
    def advice(self) -> str:
        return " ".join(self.findings)

    @property
    def findings(self) -> list[str]:
        """The advice, sentence by sentence. The first says what to use."""
        return list(self._findings())

    def to_dict(self) -> dict[str, Any]:
        return {
            "draws": self.draws,
            "size": len(self.names),
            "names": list(self.names),
            "rows": [row.to_dict() for row in self.rows],
            "winner": self.winner.to_dict() | {"stan_metric": self.winner.stan_metric},
            "advice": self.advice,
            "gain": self.gain and dict(zip(("lower", "upper"), self.gain, strict=True)),
            "cautions": list(self.cautions),
            "remarks": list(self.remarks),
            "chains": self.chains,
            "has_gradients": self.has_gradients,
            "r_hat": self.r_hat,
            "effective_size": self.effective_size,
            "interrupted": self.interrupted,
            "seconds": self.seconds,
        }

    def _exported(self) -> tuple[Metric, Sites]:
        return self.winner._exported()

    def _findings(self) -> Iterator[str]:
        chosen, usual, lowest = self.winner, self.rows[0], min(self.rows, key=_held_out)
        opening = f"Use {_phrase(chosen)}: its held-out κ is about {_figure(chosen.held_out)}"
        if self.gain:
            yield f"{opening}, against {_figure(usual.held_out)} with the variances."
        else:
            yield f"{opening}."
        yield from self.cautions
        if self.gain:
            low, high = (_figure(end, 2) for end in self.gain)
            yield (
                f"For each gradient, expect anything from no gain to {high} times the draws."
                if self.cautions
                else f"For each gradient, expect {low} to {high} times the effective draws."
            )
        if _held_out(chosen) > WORTHWHILE_GAIN * _held_out(lowest):
            yield (
                f"{shortened(lowest.name)} reaches {_figure(lowest.held_out)}, but is worth the "
                "cost of its steps only if the model's gradient is slow."
            )
        elif any(row.held_out and row.storage > chosen.storage for row in self.rows):
            yield f"No richer metric tried halves its κ; the lowest is {_figure(lowest.held_out)}."
        if _held_out(lowest) > _DISAGREEMENT * (lowest.fitted or math.inf):
            yield (
                "The halves of the draws disagree about the covariance, so this is weak advice. "
                "Run the sampler for longer, and look for heavy tails or unmixed chains."
            )
        if missing := [shortened(row.name) for row in self.rows if row.error]:
            yield f"There is no figure for {', '.join(missing)}, which might do better."
        if chosen.stan_metric == "dense_e" and not chosen.family.is_exact:
            yield "Stan has no metric of that form, so for Stan it is saved as a dense one."
        if self.interrupted:
            yield INTERRUPTED

    def _table(self) -> Table:
        lines = [(shortened(row.name), *figures(row)) for row in self.rows]
        return Table(title(self), [Grid(HEADER, lines, 1)], list(notes(self)), self.findings)


def winner_of(rows: Sequence[DrawsRow]) -> DrawsRow:
    allowed = WORTHWHILE_GAIN**0.5 * min(map(_work, rows))
    return min((row for row in rows if _work(row) <= allowed), key=lambda row: row.storage)


def title(comparison: DrawsComparison) -> str:
    shape = f"{comparison.draws:,} draws in {counted(len(comparison.names), 'dimension')}"
    chains = f", from {comparison.chains:,} chains" * (comparison.chains > 1)
    return shape + chains + ", with gradients" * comparison.has_gradients


def stan_arguments(row: DrawsRow, path: FilePath) -> str:
    """CmdStan's arguments to keep a saved metric, while it still adapts the step size."""
    metric = f"metric={row.stan_metric} metric_file={path}"
    return f"sample adapt init_buffer=0 window=0 algorithm=hmc {metric}"


def figures(row: DrawsRow) -> tuple[str, str, str]:
    return f"{row.storage:,}", _figure(row.fitted), _figure(row.held_out)


def notes(comparison: DrawsComparison) -> Iterator[str]:
    yield (
        "These are estimates from the draws, not proofs. Held-out κ is for a metric fitted to "
        "one half of the draws, on the other half, with sampling noise taken out of both."
    )
    sites = comparison[0].sites
    if not (sites and sites.is_stans_order):
        yield "The draws must be on the unconstrained scale, as in CmdStan's diagnostic_file."
    yield from comparison.remarks
    if comparison.draws < 4 * len(comparison.names) and not comparison.has_gradients:
        yield (
            "With fewer than four draws to a parameter, narrow directions go unseen, and every "
            "κ may be far higher than shown. Gradients would show them."
        )
    for row in comparison:
        if row.error:
            yield f"{shortened(row.name)}: {row.error.rstrip('.')}."


def _held_out(row: DrawsRow) -> float:
    return row.held_out or math.inf


def _work(row: DrawsRow) -> float:
    return math.sqrt(_held_out(row)) * row.step_cost


def _phrase(row: DrawsRow) -> str:
    if row.name == BASELINE:
        return "a diagonal metric with the usual variances"
    return "a dense metric" if row.family.is_exact else f"a {shortened(row.name)} metric"


def _figure(value: float | None, digits: int = 3) -> str:
    return "" if value is None else estimate(value, digits)
