"""Tracking a whole stream, beside the baselines."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import count
from typing import Any, cast

import numpy as np

from kappastar.errors import InputError, Interrupted
from kappastar.families import Family, FamilyMetric
from kappastar.io.streams import read_stream
from kappastar.online.learners.base import in_round
from kappastar.online.tracking.baselines import RATES, RunningBaselines, best_fixed_metric
from kappastar.online.tracking.tracker import Tracker
from kappastar.results.printable import Printable

# Past this share of rounds at the boundary, the domain is shaping the result.
_CRAMPED = 0.05
# A fixed metric whose loss may be this share above the least is only the best that was found.
_SETTLED = 0.01


@dataclass(frozen=True, repr=False)
class TrackReport(Printable):
    """How a tracker did on a stream. All losses are means over the rounds.

    Attributes:
        regret: The tracker's total loss less that of the best fixed metric in its domain; negative
            where following the drift pays. None if that metric was not computed.
        regret_gap: The search for that metric may have missed this much more regret.
        baselines: The mean losses of "none", "previous", "moving_average" and "best_fixed".
        moving_average_rate: The rate of that average, the best of ten in hindsight.
        boundary_rounds: In how many rounds play was at the boundary of the domain.
        metric: The metric for the next matrix.
    """

    family: str
    loss: str
    learner: str
    rounds: int
    mean_loss: float
    regret: float | None
    regret_gap: float | None
    oracle_calls: int
    baselines: dict[str, float | None]
    moving_average_rate: float
    radius: float
    boundary_rounds: int
    metric: FamilyMetric

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "metric"}

    def __str__(self) -> str:
        size = self.metric.family.size
        matrices = "matrix" if self.rounds == 1 else "matrices"
        title = f"{self.rounds:,} {matrices} of size {size}, tracked in the family {self.family}"
        return "\n".join([title, "", *self._table(), "", *self._remarks()])

    def _table(self) -> Iterator[str]:
        by_condition = self.loss == "condition"
        usual = "" if self.family == "full" else "'s Jacobi" if by_condition else "'s projection"
        rows = {
            f"tracker ({self.learner})": self.mean_loss,
            f"moving average (rate {self.moving_average_rate:g}, tuned in hindsight)": (
                self.baselines["moving_average"]
            ),
            f"previous matrix{usual}": self.baselines["previous"],
            f"best fixed metric{self._unsettled}, in hindsight": self.baselines["best_fixed"],
            "no preconditioner": self.baselines["none"],
        }
        width = max(map(len, rows))
        yield " " * width + ("   mean log κ    typical κ" if by_condition else "  mean distance")
        known = {label: value for label, value in rows.items() if value is not None}
        for label, value in sorted(known.items(), key=lambda row: row[1]):
            cells = f"{value:13.4f}{math.exp(value):13.4g}" if by_condition else f"{value:15.4f}"
            yield label.ljust(width) + cells

    @property
    def _unsettled(self) -> str:
        gap = (self.regret_gap or 0) / self.rounds
        return " found" if gap > _SETTLED * (self.baselines["best_fixed"] or 1) else ""

    def _remarks(self) -> Iterator[str]:
        if self.regret is not None and self.regret_gap is not None:
            yield (
                f"Regret against the best fixed metric: {self.regret:.6g} "
                f"(an exact search could add up to {self.regret_gap:,.3g})."
            )
        yield (
            f"After round 1, play kept within {self.radius:.3g} of the centre. It was at the "
            f"domain's boundary in {self.boundary_rounds:,} of {self.rounds:,} rounds. "
            f"Oracle calls: {self.oracle_calls:,}."
        )
        if self.boundary_rounds > _CRAMPED * self.rounds:
            yield (
                "The domain holds the tracker back: a larger radius or cap may do better. "
                "Of the baselines, only the best fixed metric keeps to it."
            )


def track(
    stream: Iterable[Any] | str | os.PathLike[str],
    family: str | Family = "full",
    *,
    hindsight: bool = True,
    on_round: Callable[[FamilyMetric, float], None] | None = None,
    progress: Callable[[str], None] | None = None,
    **options: Any,
) -> TrackReport:
    """Run a `Tracker`, which takes the `options`, over a stream, and compare it with baselines.

    The stream is any iterable of matrices, or the path of an .npy stack or of a folder. The best
    fixed metric needs `hindsight`, and a stream that can be read again: a path, an array or a
    sequence. `on_round` is told each metric played, and its loss, and `progress` a line of status.
    Ctrl-C raises `Interrupted`, with the report of the rounds so far.
    """
    if isinstance(stream, str | os.PathLike):
        stream = read_stream(stream, gram=options.get("gram", False))
    if not isinstance(stream, Iterable):
        raise InputError("a stream is an iterable of matrices, or the path of a stack or a folder")
    stored = cast(Sequence[Any], stream) if isinstance(stream, Sequence | np.ndarray) else None
    options = {"horizon": None if stored is None else len(stored), **options}
    so_far = None
    try:
        for so_far in _rounds(Tracker(family, **options), stream, on_round):
            if progress:
                total = "" if stored is None else f" of {len(stored):,}"
                progress(f"tracked {so_far[0].rounds:,}{total} matrices")
        if so_far is None:
            raise InputError("the stream is empty; give at least one matrix")
        if progress and hindsight and stored is not None:
            progress("finding the best fixed metric; --no-hindsight skips this")
        return _report(*so_far, stored if hindsight else None)
    except KeyboardInterrupt:
        raise Interrupted(so_far and _report(*so_far, None)) from None


def _rounds(
    tracker: Tracker,
    stream: Iterable[Any],
    on_round: Callable[[FamilyMetric, float], None] | None,
) -> Iterator[tuple[Tracker, RunningBaselines]]:
    """Play the stream, and yield copies whose totals cover the same rounds."""
    baselines = None
    for H in _numbered(stream):
        result = tracker._advance(H)
        baselines = baselines or RunningBaselines(result.task)
        with in_round(tracker.rounds):
            baselines.update(result.matrix, result.target)
        if on_round:
            on_round(result.task.space.metric(result.played), result.loss)
        yield copy(tracker), copy(baselines)


def _numbered(stream: Iterable[Any]) -> Iterator[Any]:
    """The stream's matrices, with the round named in any error from reading one."""
    matrices, end = iter(stream), object()
    for number in count(1):
        with in_round(number):
            H = next(matrices, end)
        if H is end:
            return
        yield H


def _report(
    tracker: Tracker, baselines: RunningBaselines, stored: Sequence[Any] | None
) -> TrackReport:
    task, domain, metric, rounds = tracker._task, tracker.domain, tracker.metric, tracker.rounds
    assert task and domain and metric and tracker.radius  # noqa: PT018
    fixed = None if stored is None else best_fixed_metric(task, domain, stored, tracker._reading)
    identity, *averages = (baselines.totals / rounds).tolist()
    return TrackReport(
        family=metric.family.spec,
        loss=tracker.loss,
        learner=tracker.learner,
        rounds=rounds,
        mean_loss=tracker.total_loss / rounds,
        regret=float(tracker.total_loss - rounds * fixed.value) if fixed else None,
        regret_gap=float(rounds * fixed.gap) if fixed else None,
        oracle_calls=tracker.oracle_calls,
        baselines={
            "none": identity,
            "previous": averages[0],
            "moving_average": min(averages),
            "best_fixed": float(fixed.value) if fixed else None,
        },
        moving_average_rate=RATES[np.argmin(averages)],
        radius=tracker.radius,
        boundary_rounds=tracker.boundary_rounds,
        metric=metric,
    )
