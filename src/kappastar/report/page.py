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
from kappastar.io.contents import FilePath
from kappastar.report.charts import Charts
from kappastar.report.draws import about_draws
from kappastar.report.recipe import recipe
from kappastar.results.tables import plain

# Each column's title, and its classes in report.css.
_COLUMNS = (
    ("preconditioner", ""),
    ("storage", "number storage"),
    ("κ", "number kappa"),
    ("", "standing"),
    ("set-up", "number"),
    ("CG iterations", "number steps"),
    ("CG time", "number time"),
)
_MEANINGS = (
    "κ is the condition number of G⁻¹H for a metric G, whose inverse is the preconditioner. "
    "“Proved” means that a separate checker accepted the bound, allowing for its own rounding.",
    "Set-up, and CG’s iterations and times, are measurements, on one machine and one right-hand "
    "side.",
)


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
        contents = about_draws(comparison, loading)
    else:
        contents = _about_matrix(comparison, loading)
    page = environment.get_template("report.html").render(
        contents, findings=comparison.findings, version=version("kappastar")
    )
    with atomic_path(path) as scratch:
        scratch.write_text(page, encoding="utf-8")


def _about_matrix(comparison: Comparison, loading: str | None) -> dict[str, Any]:
    winner, lines = comparison.winner, []
    for row in display.lines(comparison):
        storage, bracket, *times = display.figures(row, comparison.tol)
        # The row of `scalar` and the baseline `none` are two rows for one run.
        wins = winner is not None and row.cg is winner.cg
        lines.append((label(row), (storage, bracket, _standing(row), *times), wins))
    return {
        "heading": comparison.name,
        "subject": "preconditioners",
        "description": display.description(comparison.matrix),
        "columns": _COLUMNS,
        "lines": lines,
        "notes": [*_MEANINGS, *comparison.notes],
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
