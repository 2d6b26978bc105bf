"""What the studies' plots have in common."""

from typing import TYPE_CHECKING, Any

import numpy as np

from kappastar.errors import require
from kappastar.experiments.study import Measurements
from kappastar.report.style import GREY

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

_SHADE = 0.18


def band(axes: "Axes", table: Measurements, x: str, y: str, **style: Any) -> None:
    """Draw the median of y over the seeds against x, and shade its range.

    An x at which some y is infinite or missing is left out.
    """
    points = sorted(
        (value, rows[y].min(), np.median(rows[y]), rows[y].max())
        for value, rows in table.groups(x)
        if np.isfinite(rows[y]).all()
    )
    positions, lowest, middle, highest = np.reshape(points, (-1, 4)).T
    (line,) = axes.plot(positions, middle, **{"marker": "o", "markersize": 3, **style})
    axes.fill_between(positions, lowest, highest, color=line.get_color(), alpha=_SHADE, linewidth=0)


def explain_bands(axes: "Axes") -> None:
    """Give the shading an entry in the legend that is made next."""
    label = "range over the seeds,\nabout their median"
    axes.fill_between([], [], color=GREY, alpha=_SHADE, linewidth=0, label=label)


def plain_ticks(axis: "Axis") -> None:
    """Label a logarithmic axis that spans a decade or two as 1, 2, 5, 10, …"""
    ticker = require("matplotlib.ticker", "plot")
    axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(ticker.NullFormatter())
