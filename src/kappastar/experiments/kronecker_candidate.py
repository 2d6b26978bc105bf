"""A Kronecker candidate that meets a target which the identity misses, and the bound it gives."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import kappastar as ks
from kappastar import theory
from kappastar.experiments.instances import distorted, kronecker_metric, with_condition
from kappastar.experiments.plotting import band, explain_bands, plain_ticks
from kappastar.experiments.study import Figure, Measurement, Measurements
from kappastar.families import Kronecker
from kappastar.report.style import BLUE, GREEN, GREY, PURPLE, VERMILION

# Far below what the plot can show.
_TOLERANCE = 1e-4
_DISTANCES = {
    "candidate_bound": (BLUE, "to the candidate"),
    "distance_upper": (GREEN, "shortest among Kronecker metrics"),
    "full_distance": (PURPLE, "shortest among all metrics"),
}


def measure(
    *,
    rng: np.random.Generator,
    distortion: float,
    target: float,
    rows: int,
    columns: int,
    condition: float,
) -> Iterator[Measurement]:
    family = Kronecker(rows, columns)
    G = kronecker_metric(rng, rows, columns, condition)
    H = distorted(G, with_condition(rng, family.size, distortion))
    candidate = theory.check_candidate(H, G, family, target)
    identity = theory.check_candidate(H, np.eye(family.size), family, target)
    reach = ks.reach(H, family, target, tol=_TOLERANCE)
    yield {
        "target": target,
        "candidate_condition": candidate.condition,
        "candidate_passes": candidate.passes,
        "identity_condition": identity.condition,
        "identity_passes": identity.passes,
        "candidate_bound": candidate.distance_bound,
        "verdict": reach.verdict,
        "distance_lower": reach.distance and reach.distance.lower,
        "distance_upper": reach.distance and reach.distance.upper,
        "full_distance": reach.full_distance,
    }


def summarise(table: Measurements) -> dict[str, Any]:
    missed = table.where(candidate_passes=False, verdict="reachable")
    return {
        "instances": len(table),
        "the candidate passes": table["candidate_passes"].sum(),
        "the identity passes": table["identity_passes"].sum(),
        "reachable though the candidate fails": len(missed),
    }


def draw(figure: Figure, table: Measurements) -> None:
    left, right = figure.subplots(1, 2, sharex=True)
    band(left, table, "distortion", "candidate_condition", color=BLUE, label="the candidate")
    band(left, table, "distortion", "identity_condition", color=VERMILION, label="the identity")
    left.axhline(table["target"][0], color=GREY, linestyle="--", label="target K")
    left.set(title="Condition numbers", ylabel="κ(G⁻¹H)", yscale="log")
    plain_ticks(left.yaxis)
    for column, (colour, label) in _DISTANCES.items():
        band(right, table, "distortion", column, color=colour, label=label)
    right.set(title="Distances to the target, where finite for every seed", ylabel="distance")
    for axes in (left, right):
        axes.set(xlabel="distortion: κ of H relative to the candidate")
        explain_bands(axes)
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=2)
