"""The reachable width, and the distance to a target, as the rank grows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kappastar import theory
from kappastar.experiments.instances import require_room
from kappastar.experiments.plotting import band, explain_bands
from kappastar.experiments.study import Figure, Measurement, Measurements
from kappastar.report.style import GREY


def measure(
    *, rng: np.random.Generator, size: int, spread: float, target: float
) -> Iterator[Measurement]:
    require_room(size**2)
    with np.errstate(over="ignore"):  # The next line refuses an overflow in plain words.
        eigenvalues = np.exp(spread * rng.laplace(size=size))
    full = theory.full_distance(eigenvalues, target)
    for rank, threshold in enumerate(theory.lowrank_thresholds(eigenvalues)):
        distance = theory.lowrank_distance(eigenvalues, rank, target)
        yield {
            "rank": rank,
            "target": target,
            "width": np.log(threshold),
            "distance": distance,
            "full_distance": full,
            "gap": distance / full if full else 1.0,
        }


def summarise(table: Measurements) -> dict[str, Any]:
    runs = [rows for _, rows in table.groups("seed")]
    return {
        "largest rise in width from one rank to the next": max(
            np.diff(rows["width"]).max() for rows in runs
        ),
        "median least rank that reaches the target": np.median(
            [np.isfinite(rows["distance"]).argmax() for rows in runs]
        ),
    }


def draw(figure: Figure, table: Measurements) -> None:
    left, right = figure.subplots(1, 2, sharex=True)
    band(left, table, "rank", "width", color="black", label="least width")
    explain_bands(left)
    left.axhline(np.log(table["target"][0]), color=GREY, linestyle="--", label="log of the target")
    left.set(title="Reachable width", xlabel="rank", ylabel="log κ")
    for seed, rows in table.groups("seed"):
        right.plot(rows["rank"], rows["gap"], marker="o", markersize=3, label=f"seed {seed}")
    right.set(title="Distance to the target, where finite", xlabel="rank")
    right.set(ylabel="spectral distance / full distance")
    left.legend()
    right.legend()
