"""One look for every picture. Matplotlib is imported only when a figure is drawn."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from kappastar.errors import require
from kappastar.io import atomic_path

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Okabe and Ito's palette, which colour-blind readers can tell apart; its yellow is too pale to use.
BLUE = "#0072b2"
VERMILION = "#d55e00"
GREEN = "#009e73"
PURPLE = "#cc79a7"
ORANGE = "#e69f00"
SKY = "#56b4e9"
GREY = "#6b7280"
COLOURS = (BLUE, VERMILION, GREEN, PURPLE, ORANGE, SKY)

_PANEL_INCHES = (4.8, 3.4)
_SETTINGS = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 11,
    "font.size": 10,
    "grid.color": "#e5e7eb",
    "legend.fontsize": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.8,
    "lines.markersize": 4.5,
}


@contextmanager
def styled_figure(*, size: tuple[float, float] = _PANEL_INCHES) -> Iterator[tuple["Figure", Any]]:
    """Yield a figure and its axes, as `pyplot.subplots` would; draw inside the block.

    The style holds for the block alone, and pyplot never sees the figure, so a user's own settings
    and windows are left as they were. `size` is in inches.
    """
    matplotlib = require("matplotlib", "plot")
    settings = {**_SETTINGS, "axes.prop_cycle": matplotlib.cycler(color=COLOURS)}
    with matplotlib.rc_context(settings):
        figure = require("matplotlib.figure", "plot").Figure(size, layout="constrained")
        yield figure, figure.subplots()


def save_figure(figure: "Figure", path: str | os.PathLike[str], *, dpi: int = 150) -> None:
    """Write the figure whole or not at all, in the format that the suffix names."""
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=dpi)


def literal(name: str) -> str:
    """A user's name as a label, which Matplotlib would otherwise read as TeX between two $."""
    return name.replace("$", r"\$")
