"""The picture of an optimiser's audit: for each parameter, its κ under each metric."""

import math
from typing import TYPE_CHECKING, Any

from kappastar.report import style
from kappastar.results.tables import shortened

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Each has a lane of its own within a row, since the best own is often the best diagonal too.
_MARKS = {
    "unpreconditioned": ("no preconditioner", style.GREY, "|"),
    "optimizer": ("optimiser", style.VERMILION, "o"),
    "own": ("best of its family", style.ORANGE, "D"),
    "diagonal": ("best diagonal", style.BLUE, "s"),
    "kronecker": ("best Kronecker", style.GREEN, "^"),
}
_LANE = 0.15
_WIDTH_INCHES, _ROW_INCHES, _FRAME_INCHES = 8.5, 0.65, 1.8


def audit_figure(audit: dict[str, Any]) -> "Figure":
    """Draw `Audit.to_dict()`. Marks leave out idle weights, as the verdicts do."""
    rows = audit["rows"]
    size = (_WIDTH_INCHES, _FRAME_INCHES + _ROW_INCHES * len(rows))
    with style.styled_figure(size=size) as (figure, axes):
        for position, row in enumerate(rows):
            _draw_row(axes, position, row)
        axes.set_xscale("log")
        axes.set(xlim=(0.8, None), ylim=(max(len(rows), 1) - 0.5, -0.5))
        axes.set_xlabel("κ (lower is better). Bars are brackets, and hollow marks estimates")
        axes.set_yticks(range(len(rows)), [_label(row) for row in rows])
        axes.grid(visible=False, axis="y")
        axes.set_title(
            f"Audit of {style.literal(audit['optimizer'])}: {audit['kind']} curvature, "
            f"damping {audit['damping']:g}"
        )
        for label, colour, marker in _MARKS.values():
            axes.plot([], [], marker, color=colour, label=label, markersize=6)
        if any(row["idle"] for row in rows):
            axes.plot([], [], ":x", color=style.VERMILION, label="optimiser, with idle weights")
        figure.legend(loc="outside lower center", ncols=3)
    return figure


def _draw_row(axes: Any, position: int, row: dict[str, Any]) -> None:
    if position % 2:
        axes.axhspan(position - 0.5, position + 0.5, color=style.GREY, alpha=0.07, linewidth=0)
    for lane, (name, (_, colour, marker)) in enumerate(_MARKS.items()):
        bracket, height = row["active"][name], position + _LANE * (lane - len(_MARKS) // 2)
        face = colour if bracket["proved"] else "white"
        axes.plot([bracket["lower"], _shown(bracket)], [height] * 2, color=colour)
        axes.plot(_shown(bracket), height, marker, color=colour, markerfacecolor=face, markersize=6)
        if name == "optimizer" and row["idle"]:
            ends = [_shown(bracket), _shown(row["whole"][name])]
            axes.plot(ends, [height] * 2, ":x", color=colour, markevery=[1], linewidth=1, zorder=1)


def _shown(bracket: dict[str, Any]) -> float:
    """The end that a metric attains, or the other where that one is not known."""
    return bracket["upper"] if math.isfinite(bracket["upper"]) else bracket["lower"]


def _label(row: dict[str, Any]) -> str:
    flips = any(other["flips"] for other in row["other_dampings"])
    caveat = " (flips with damping)" if flips else ""
    advice = f", advice: {row['gains']['advice']}" if row["gains"] else ""
    return f"{style.literal(shortened(row['name'], 48))}\nlimit: {row['verdict']}{caveat}{advice}"
