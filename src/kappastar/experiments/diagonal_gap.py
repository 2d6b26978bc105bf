"""How much further a diagonal metric must travel than a full one, in two dimensions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kappastar import theory
from kappastar.experiments.instances import coupled_pair
from kappastar.experiments.study import Figure, Measurement, Measurements
from kappastar.linalg.arrays import Array
from kappastar.report.style import GREY

_LONE_CELL = 0.1  # its width, where no neighbour gives one


def measure(*, coupling: float, targets: list[float], anisotropy: float) -> Iterator[Measurement]:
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


def summarise(table: Measurements) -> dict[str, Any]:
    finite = np.isfinite(table["gap"])
    return {
        "reachable cells": finite.sum(),
        "unreachable cells": (~finite).sum(),
        "largest finite gap": table["gap"][finite].max() if finite.any() else "none",
    }


def draw(figure: Figure, table: Measurements) -> None:
    axes = figure.subplots()
    couplings, columns = np.unique(table["coupling"], return_inverse=True)
    targets, rows = np.unique(table["target"], return_inverse=True)
    gaps = np.empty((len(targets), len(couplings)))
    gaps[rows, columns] = table["gap"]
    # Each cell lies about its own coupling and target, however those are spaced.
    cells = _edges(couplings), np.exp(_edges(np.log(targets))), np.ma.masked_invalid(gaps)
    image = axes.pcolormesh(*cells, vmin=1)
    axes.set_yscale("log")
    axes.minorticks_off()
    axes.set_xticks(couplings, [f"{value:g}" for value in couplings])
    axes.set_yticks(targets, [f"{value:g}" for value in targets])
    axes.set(title="Grey: no diagonal metric reaches the target", facecolor=(GREY, 0.25))
    axes.set(xlabel="coupling ρ = H₁₂ / √(H₁₁H₂₂)", ylabel="target K")
    axes.grid(visible=False)
    figure.colorbar(image, label="diagonal distance / full distance")


def _edges(centres: Array) -> Array:
    gaps = np.diff(centres) if len(centres) > 1 else np.array([_LONE_CELL])
    return np.r_[centres[0] - gaps[0] / 2, centres + np.r_[gaps, gaps[-1]][: len(centres)] / 2]
