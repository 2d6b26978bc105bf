"""Tracking a whole stream, beside the baselines."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, cast

import numpy as np

from kappastar.errors import InputError
from kappastar.families import Family, FamilyMetric
from kappastar.online.learners.base import in_round
from kappastar.online.tracking.baselines import RATES, RunningBaselines, best_fixed_metric
from kappastar.online.tracking.tracker import Tracker

# Past this share of rounds at the boundary, the domain is shaping the result.
_CRAMPED = 0.05


@dataclass(frozen=True)
class TrackReport:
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
    metric: FamilyMetric = field(repr=False)

    def to_dict(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "metric"}

    def __str__(self) -> str:
        size = self.metric.family.size
        title = f"{self.rounds:,} matrices of size {size}, tracked by a {self.family} metric"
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
            "best fixed metric, in hindsight": self.baselines["best_fixed"],
            "no preconditioner": self.baselines["none"],
        }
        width = max(map(len, rows))
        yield " " * width + ("   mean log κ    typical κ" if by_condition else "  mean distance")
        known = {label: value for label, value in rows.items() if value is not None}
        for label, value in sorted(known.items(), key=lambda row: row[1]):
            cells = f"{value:13.4f}{math.exp(value):13.4g}" if by_condition else f"{value:15.4f}"
            yield label.ljust(width) + cells

    def _remarks(self) -> Iterator[str]:
        if self.regret is not None and self.regret_gap is not None:
            yield (
                f"Regret against the best fixed metric: {self.regret:.6g} "
                f"(an exact search could add up to {self.regret_gap:.2g})."
            )
        yield (
            f"Play kept within {self.radius:.3g} of the centre, and was at the domain's "
            f"boundary in {self.boundary_rounds:,} of {self.rounds:,} rounds. "
            f"Oracle calls: {self.oracle_calls:,}."
        )
        if self.boundary_rounds > _CRAMPED * self.rounds:
            yield "The domain holds the tracker back: a larger radius or cap may do better."


def track(
    stream: Iterable[Any],
    family: str | Family = "full",
    *,
    hindsight: bool = True,
    on_round: Callable[[FamilyMetric, float], None] | None = None,
    **options: Any,
) -> TrackReport:
    """Run a `Tracker`, which takes the `options`, over a stream, and compare it with baselines.

    The best fixed metric needs `hindsight` and a stream that can be read again: an array or a
    sequence. `on_round` is told each metric played, and its loss.
    """
    if not isinstance(stream, Iterable) or isinstance(stream, str):
        raise InputError(
            "a stream is an iterable of matrices; open one on disk with kappastar.io.read_stream"
        )
    stored = stream if isinstance(stream, Sequence | np.ndarray) else None
    options = {"horizon": None if stored is None else len(stored), **options}
    tracker, baselines = Tracker(family, **options), None
    for H in _numbered(stream):
        played = tracker.metric if on_round else None
        result = tracker._advance(H)
        task = tracker._task
        assert task is not None
        baselines = baselines or RunningBaselines(task)
        with in_round(tracker.rounds):
            baselines.update(result.matrix, result.target)
        if on_round:
            on_round(played or task.space.metric(task.space.origin), result.loss)
    if baselines is None:
        raise InputError("the stream is empty; give at least one matrix")
    return _report(tracker, baselines, cast(Sequence[Any] | None, stored) if hindsight else None)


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
    means = baselines.totals / rounds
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
            "none": baselines.identity / rounds,
            "previous": float(means[0]),
            "moving_average": float(means.min()),
            "best_fixed": float(fixed.value) if fixed else None,
        },
        moving_average_rate=RATES[means.argmin()],
        radius=tracker.radius,
        boundary_rounds=tracker.boundary_rounds,
        metric=metric,
    )
