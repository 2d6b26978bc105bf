"""What the page says of a comparison of mass matrices."""

from itertools import chain, cycle
from typing import Any

from kappastar.draws import result as draws
from kappastar.draws.result import BASELINE, DrawsComparison, stan_arguments
from kappastar.report.charts import covering_axes
from kappastar.report.style import COLOURS, GREY
from kappastar.report.svg import Chart, Series
from kappastar.results.tables import shortened

_CLASSES = ("", "number storage", "number fitted", "number kappa")  # of report.css, for each column
_MEANING = "κ is the condition number of the draws’ covariance once the metric has whitened them."


def about_draws(comparison: DrawsComparison, loading: str | None) -> dict[str, Any]:
    winner = comparison.winner
    return {
        "heading": draws.title(comparison),
        "subject": "mass matrices",
        "description": "Which inverse mass matrix the draws support",
        "columns": list(zip(draws.HEADER, _CLASSES, strict=True)),
        "lines": [(row.name, draws.figures(row), row is winner) for row in comparison],
        "notes": [_MEANING, *draws.notes(comparison)],
        "charts": [_held_out_chart(comparison)],
        "code": _recipe(comparison, loading),
    }


def _recipe(comparison: DrawsComparison, loading: str | None) -> str:
    """Python that fits the winning inverse mass matrix again, and hands it to a sampler."""
    winner = comparison.winner
    families = [] if winner.name == BASELINE else [winner.name]
    is_on_file = winner.sites and winner.sites.is_stans_order
    gradients = ", gradients=gradients" if comparison.has_gradients and not is_on_file else ""
    lines = [
        "import kappastar as ks",
        "",
        f"draws = {loading}" if loading else "# draws are your draws.",
        f"row = ks.compare_draws(draws, {families!r}{gradients})[{winner.name!r}]",
        "# NumPyro: NUTS(model, **row.for_numpyro())",
        "# BlackJAX: blackjax.nuts(log_density, step_size, **row.for_blackjax())",
        "# CmdStanPy: model.sample(data, **row.for_cmdstanpy())",
        f"# CmdStan: {stan_arguments(winner, 'metric.json')}",
        'row.save_inv_metric("metric.json")',
    ]
    return "\n".join(lines)


def _held_out_chart(comparison: DrawsComparison) -> Chart:
    usual = comparison[0]
    series = [
        Series(shortened(row.name, 40), colour, [(row.storage, row.held_out)], muted=row is usual)
        for row, colour in zip(comparison, chain([GREY], cycle(COLOURS)), strict=False)
        if row.held_out
    ]
    x, y = covering_axes(series, "numbers stored", "held-out κ", log_x=True)
    caption = "Each mark is an estimate. The hollow one is what samplers use by default."
    return Chart("κ against storage", caption, x, y, series, joined=False)
