"""A comparison as one HTML page, with no scripts and nothing to fetch."""

from importlib.metadata import version

import jinja2

from kappastar.analysis.comparison import display
from kappastar.analysis.comparison.result import Comparison
from kappastar.analysis.comparison.rows import Row
from kappastar.analysis.comparison.wording import label
from kappastar.analysis.tables import plain
from kappastar.io import atomic_path
from kappastar.io.read import FilePath
from kappastar.report.charts import Charts
from kappastar.report.recipe import recipe


def write_report(comparison: Comparison, path: FilePath, *, loading: str | None = None) -> None:
    """Write the advice, the table, the charts and the code to use the winner as one page.

    `loading` is a Python expression for the matrix, with which that code then begins.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kappastar.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    winner = comparison.winner
    page = environment.get_template("report.html").render(
        comparison=comparison,
        description=display.description(comparison.matrix),
        lines=[
            (
                label(row),
                display.figures(row, comparison.tol),
                _standing(row),
                _is_same(row, winner),
            )
            for row in display.lines(comparison)
        ],
        notes=display.notes(comparison, comparison.matrix, comparison.system),
        charts=list(Charts(comparison)),
        code=winner and recipe(comparison, winner, loading),
        version=version("kappastar"),
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _standing(row: Row) -> str:
    if row.upper is None:
        return ""
    if row.proved:
        return "proved"
    if row.upper_proved:
        return "upper end proved"
    return "lower end proved" if row.lower_proved else "estimated"


def _is_same(row: Row, winner: Row | None) -> bool:
    """The row of `scalar` and the baseline `none` are two rows for one run."""
    return winner is not None and row.cg is winner.cg
