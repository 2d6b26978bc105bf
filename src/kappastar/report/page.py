"""A comparison as one HTML page, with no scripts and nothing to fetch."""

from importlib.metadata import version
from typing import Any

import jinja2

from kappastar.comparison import display
from kappastar.comparison.result import Comparison
from kappastar.comparison.rows import Row
from kappastar.comparison.wording import label
from kappastar.draws.result import DrawsComparison
from kappastar.io import atomic_path
from kappastar.io.read import FilePath
from kappastar.report.charts import Charts
from kappastar.report.draws import about_draws
from kappastar.report.recipe import recipe
from kappastar.results.tables import plain


def write_report(
    comparison: Comparison | DrawsComparison, path: FilePath, *, loading: str | None = None
) -> None:
    """Write the advice, the table, the charts and the code to use the winner as one page.

    `loading` is a Python expression for the matrix or the draws, with which that code then begins.
    """
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("kappastar.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["plain"] = plain
    if isinstance(comparison, DrawsComparison):
        template, contents = "draws.html", about_draws(comparison, loading)
    else:
        template, contents = "preconditioners.html", _about_matrix(comparison, loading)
    page = environment.get_template(template).render(
        contents, findings=comparison.findings, version=version("kappastar")
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _about_matrix(comparison: Comparison, loading: str | None) -> dict[str, Any]:
    winner = comparison.winner
    lines = [
        (label(row), display.figures(row, comparison.tol), _standing(row), _is_same(row, winner))
        for row in display.lines(comparison)
    ]
    return {
        "heading": comparison.name,
        "subject": "preconditioners",
        "description": display.description(comparison.matrix),
        "lines": lines,
        "notes": comparison.notes,
        "charts": list(Charts(comparison)),
        "code": winner and recipe(comparison, winner, loading),
    }


def _standing(row: Row) -> str:
    if row.upper is None:
        return ""
    if row.proved or (row.upper_proved and row.is_direct):
        return "proved"
    if row.upper_proved:
        return "upper end proved"
    return "lower end proved" if row.lower_proved else "estimated"


def _is_same(row: Row, winner: Row | None) -> bool:
    """The row of `scalar` and the baseline `none` are two rows for one run."""
    return winner is not None and row.cg is winner.cg
