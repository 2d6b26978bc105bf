"""Tracking a whole stream, beside the baselines."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from kappastar.errors import InputError, Interrupted
from kappastar.families import Family, FamilyMetric
from kappastar.io.streams import read_observations, read_stream
from kappastar.linalg.labels import Labels
from kappastar.online.learners.base import in_round
from kappastar.online.tracking.baselines import RunningBaselines, best_fixed_metric
from kappastar.online.tracking.reading import QUIETEST
from kappastar.online.tracking.tables import items_of
from kappastar.online.tracking.tracker import Tracker
from kappastar.results.printable import Printable

# Past this share of rounds at the boundary, the domain is shaping the result.
_CRAMPED = 0.05
# A fixed metric whose loss may be this share above the least is only the best that was found.
_SETTLED = 0.01
_HEADINGS = {
    "condition": "   mean log κ    typical κ",
    "distance": "  mean distance",
    "likelihood": "      mean loss",
}


@dataclass(frozen=True, repr=False)
class TrackReport(Printable):
    """How a tracker did on a stream. All losses are means over the rounds.

    Attributes:
        regret: The tracker's total loss less that of the best fixed metric in its domain; negative
            where following the drift pays. None if that metric was not computed, or is singular.
        regret_gap: The search for that metric may have missed this much more regret.
        baselines: The mean losses of "none", "previous", "moving_average" (geodesic),
            "arithmetic_average" and "best_fixed". Observations have no previous matrix and no
            geodesic average, so for the likelihood both averages are the arithmetic one.
        moving_average_rate: The rate of that average, the best in hindsight.
        arithmetic_average_rate: Likewise.
        boundary_rounds: In how many rounds play was at the boundary of the domain.
        metric: The metric for the next matrix.
        labels: Those of its rows, if the stream had any.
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
    arithmetic_average_rate: float
    labels: Labels | None

    def to_dict(self) -> dict[str, Any]:
        return {
            name: value for name, value in vars(self).items() if name not in ("metric", "labels")
        }

    def __str__(self) -> str:
        size = self.metric.family.size
        one, many = ("round", "rounds") if self.loss == "likelihood" else ("matrix", "matrices")
        items = f"{self.rounds:,} {one if self.rounds == 1 else many}"
        title = f"{items} of size {size}, tracked in the family {self.family}"
        return "\n".join([title, "", *self._table(), "", *self._remarks()])

    def _table(self) -> Iterator[str]:
        by_condition = self.loss == "condition"
        usual = "" if self.family == "full" else "'s Jacobi" if by_condition else "'s projection"
        geodesic = f"geodesic moving average (rate {self.moving_average_rate:g}"
        ordinary = f"ordinary moving average (rate {self.arithmetic_average_rate:.2g}"
        baselines = self.baselines
        if self.loss == "likelihood":
            ordinary, baselines = f"{ordinary} and ridge", baselines | {"moving_average": None}
        rows = {
            f"tracker ({self.learner})": self.mean_loss,
            f"{ordinary}, tuned in hindsight)": baselines["arithmetic_average"],
            f"{geodesic}, tuned in hindsight)": baselines["moving_average"],
            f"previous matrix{usual}": baselines["previous"],
            f"best fixed metric{self._unsettled}, in hindsight": baselines["best_fixed"],
            "no preconditioner": baselines["none"],
        }
        known = {label: value for label, value in rows.items() if value is not None}
        width = max(map(len, known))
        yield " " * width + _HEADINGS[self.loss]
        for label, value in sorted(known.items(), key=lambda row: row[1]):
            cells = f"{value:13.4f}{math.exp(value):13.4g}" if by_condition else f"{value:15.4f}"
            yield label.ljust(width) + cells

    @property
    def _unsettled(self) -> str:
        gap = (self.regret_gap or 0) / self.rounds
        return " found" if gap > _SETTLED * abs(self.baselines["best_fixed"] or 1) else ""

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
    header: bool | None = None,
    index: bool | None = None,
    **options: Any,
) -> TrackReport:
    """Run a `Tracker`, which takes the `options`, over a stream, and compare it with baselines.

    The stream is any iterable of the tracker's items, a data frame of observations, or the path of
    a file or a folder. The best fixed metric needs `hindsight`, and a stream that can be read
    again: a path, an array, a frame or a sequence.

    `on_round` is told each metric played, and its loss, and `progress` a line of status.
    `header` and `index` are those of `io.read_matrix`. Ctrl-C raises `Interrupted`, with the report
    of the rounds so far.
    """
    if isinstance(stream, str | os.PathLike):
        stream = items_in(stream, header, index, **options)
    stream = items_of(stream)
    stored = cast(Sequence[Any], stream) if isinstance(stream, Sequence | np.ndarray) else None
    options = {"horizon": None if stored is None else len(stored), **options}
    so_far = None
    try:
        for so_far in _rounds(Tracker(family, **options), stream, on_round):
            if progress:
                total = "" if stored is None else f" of {len(stored):,}"
                progress(f"tracked {so_far[0].rounds:,}{total} rounds")
        if so_far is None:
            raise InputError("the stream is empty; give at least one item")
        if so_far[0].domain is None:
            raise InputError(f"every observation is zero, or below {QUIETEST:g}. Check the units")
        if progress and hindsight and stored is not None:
            progress("finding the best fixed metric; --no-hindsight skips this")
        return _report(*so_far, stored if hindsight else None)
    except KeyboardInterrupt:
        report = _report(*so_far, None) if so_far and so_far[0].domain else None
        raise Interrupted(report) from None


def items_in(
    path: str | os.PathLike[str], header: bool | None, index: bool | None, **options: Any
) -> Sequence[Any] | NDArray[Any]:
    """The items of the file or folder, in the form that a tracker with these options takes."""
    holds_matrices = any(options.get(name) for name in ("covariances", "gram", "triangle"))
    if options.get("loss") == "likelihood" and not holds_matrices:
        return read_observations(path, header=header, index=index)
    return read_stream(path, gram=options.get("gram", False), header=header, index=index)


def _rounds(
    tracker: Tracker,
    stream: Iterable[Any],
    on_round: Callable[[FamilyMetric, float], None] | None,
) -> Iterator[tuple[Tracker, RunningBaselines]]:
    """Play the stream, and yield copies whose totals cover the same rounds."""
    items, end, baselines = iter(stream), object(), None
    while True:
        with in_round(tracker.rounds + 1):  # Fetching an item may read a file.
            item = next(items, end)
        if item is end:
            return
        result = tracker._advance(item)
        with in_round(tracker.rounds):
            baselines = (baselines or RunningBaselines.of(result.goal)).after(result)
        snapshot = copy(tracker), baselines
        if on_round:
            on_round(result.goal.space.metric(result.played), result.value)
        yield snapshot


def _report(
    tracker: Tracker, baselines: RunningBaselines, stored: Sequence[Any] | None
) -> TrackReport:
    domain, metric, rounds = tracker.domain, tracker.metric, tracker.rounds
    assert domain and metric and tracker.radius  # noqa: PT018
    goal, fixed = baselines.goal, None
    if stored is not None:
        fixed = best_fixed_metric(goal, domain, stored, tracker._reader, tracker._next_point(goal))
    arithmetic = baselines.rivals["arithmetic_average"]
    geodesic = baselines.rivals.get("moving_average")
    average = geodesic or arithmetic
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
            "previous": float(geodesic.totals[0] / rounds) if geodesic else None,
            "moving_average": average.least / rounds,
            "arithmetic_average": arithmetic.least / rounds,
            "best_fixed": float(fixed.value) if fixed else None,
        },
        moving_average_rate=average.best_rate,
        arithmetic_average_rate=arithmetic.best_rate,
        radius=tracker.radius,
        boundary_rounds=tracker.boundary_rounds,
        metric=metric,
        labels=tracker.labels,
    )
