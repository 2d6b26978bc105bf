"""How much further a diagonal metric must travel than a full one, in two dimensions."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from kappastar import theory
from kappastar.experiments.instances import coupled_pair
from kappastar.experiments.study import Row, Study, Table
from kappastar.report.style import GREY

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def measure(*, coupling: float, targets: list[float], anisotropy: float) -> Iterator[Row]:
    H = coupled_pair(anisotropy, coupling)
    for target in targets:
        full, diagonal = theory.full_distance(H, target), theory.diagonal_distance_2x2(H, target)
        yield {
            "target": target,
            "threshold": theory.diagonal_threshold_2x2(H),
            "full_distance": full,
            "diagonal_distance": diagonal,
            "gap": diagonal / full if full else 1.0,
        }


def summarise(table: Table) -> dict[str, Any]:
    finite = np.isfinite(table["gap"])
    return {
        "reachable cells": finite.sum(),
        "unreachable cells": (~finite).sum(),
        "largest finite gap": table["gap"][finite].max() if finite.any() else "none",
    }


def draw(figure: "Figure", table: Table) -> None:
    axes = figure.subplots()
    couplings, columns = np.unique(table["coupling"], return_inverse=True)
    targets, rows = np.unique(table["target"], return_inverse=True)
    gaps = np.empty((len(targets), len(couplings)))
    gaps[rows, columns] = table["gap"]
    image = axes.imshow(np.ma.masked_invalid(gaps), origin="lower", aspect="auto", vmin=1)
    axes.set_xticks(range(len(couplings)), [f"{value:g}" for value in couplings])
    axes.set_yticks(range(len(targets)), [f"{value:g}" for value in targets])
    axes.set(title="Grey: no diagonal metric reaches the target", facecolor=(GREY, 0.25))
    axes.set(xlabel="coupling ρ = H₁₂ / √(H₁₁H₂₂)", ylabel="target K")
    axes.grid(visible=False)
    figure.colorbar(image, label="diagonal distance / full distance")


STUDY = Study(
    name="diagonal-gap",
    title="The expression gap of the diagonal family in two dimensions",
    sweep=("coupling",),
    measure=measure,
    summarise=summarise,
    draw=draw,
    random=False,
)
