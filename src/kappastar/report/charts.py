"""The charts of a comparison. A family keeps one colour throughout, and its baseline is muted."""

import math
from collections.abc import Iterator
from itertools import cycle

from kappastar.comparison.advice import reference, trials
from kappastar.comparison.result import Comparison
from kappastar.comparison.rows import Row
from kappastar.comparison.wording import label
from kappastar.families import Diagonal
from kappastar.report.spectrum import EXACT_SIZE, spectrum_curve
from kappastar.report.style import COLOURS, GREY
from kappastar.report.svg import Axis, Chart, Point, Series
from kappastar.results.tables import shortened

# A hopeless run would squeeze the others against the axis, so it may leave the chart.
_LONGEST_OVER_MEDIAN = 3


class Charts:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.trials = [row for row in trials(comparison) if row.upper and math.isfinite(row.upper)]
        owners = [_owner(row) for row in (*comparison, *self.trials) if not row.is_none]
        self.colours = dict(zip(dict.fromkeys(owners), cycle(COLOURS)))

    def __iter__(self) -> Iterator[Chart]:
        charts = (self._storage(), self._spectrum(), self._convergence(), self._ranks())
        return (chart for chart in charts if chart.series)

    def _storage(self) -> Chart:
        series = [
            self._series(row, [(row.storage, row.upper)])
            for row in self.trials
            if row.storage and row.upper
        ]
        estimated = any(not row.upper_proved for row in self.trials if row.storage)
        standing = "an upper end from the table" if estimated else "a proved upper bound"
        caption = f"Each mark is {standing}. Hollow marks are baselines."
        x, y = covering_axes(series, "numbers stored", "κ", log_x=True)
        return Chart("κ against storage", caption, x, y, series, joined=False)

    def _spectrum(self) -> Chart:
        matrix, series = self.comparison.matrix, []
        for row in self._before_and_after():
            assert row.metric
            fractions, values = spectrum_curve(matrix, row.metric, row.upper or math.inf)
            series.append(self._series(row, list(zip(100 * fractions, values, strict=True))))
        method = "Computed in floating point" if matrix.size <= EXACT_SIZE else "A Lanczos estimate"
        caption = f"The eigenvalues of G⁻¹H in order. Flatter is better. {method}, not a proof."
        x = Axis("per cent of the eigenvalues", 0, 100)
        y = covering_axes(series, "", "eigenvalue / largest")[1]
        return Chart("The spectrum before and after", caption, x, y, series)

    def _convergence(self) -> Chart:
        runs = [(row, row.cg) for row in self.trials if row.cg]
        lengths = sorted(run.iterations for _, run in runs) or [1]
        last = min(lengths[-1], _LONGEST_OVER_MEDIAN * lengths[len(lengths) // 2])
        floor = self.comparison.system.rtol / 10
        series = [
            self._series(row, [(step, max(r, floor)) for step, r in run.history if step <= last])
            for row, run in runs
        ]
        caption = "The true residual, measured on one right-hand side."
        return Chart(
            "CG convergence",
            caption,
            *covering_axes(series, "CG iterations", "‖b − Hx‖ / ‖b‖"),
            series,
        )

    def _ranks(self) -> Chart:
        diagonal = self.colours.get(Diagonal(self.comparison.matrix.size), COLOURS[0])
        series = [
            Series(name, GREY if i == 0 else diagonal, list(enumerate(curve)), muted=i < 2)
            for i, (name, curve) in enumerate(self.comparison.kappa_by_rank.items())
        ]
        caption = "Each scaling, followed by its best low-rank correction. These are estimates."
        return Chart("κ against rank", caption, *covering_axes(series, "rank added", "κ"), series)

    def _before_and_after(self) -> list[Row]:
        """No preconditioner, the usual one, the winner, and the lowest κ."""
        held = [row for row in self.trials if row.metric]
        if not held:
            return []
        lowest = min(held, key=lambda row: (row.is_direct, row.upper or math.inf))
        winner = self.comparison.winner or lowest
        shown = (winner, lowest, reference(self.comparison, winner))
        return [row for row in held if row.is_none or any(row is other for other in shown)]

    def _series(self, row: Row, points: list[Point]) -> Series:
        if row.is_none:
            return Series("no preconditioner", GREY, points, muted=True)
        name = shortened(label(row), 40)
        return Series(name, self.colours[_owner(row)], points, muted=row.role == "baseline")


def _owner(row: Row) -> object:
    return row.name if row.role == "candidate" else row.family


def covering_axes(
    series: list[Series], x: str, y: str, *, log_x: bool = False
) -> tuple[Axis, Axis]:
    points = [point for one in series for point in one.points]
    return (
        Axis.covering(x, [point[0] for point in points], log=log_x),
        Axis.covering(y, [point[1] for point in points], log=True),
    )
