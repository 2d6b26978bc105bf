"""The nearest Kronecker metric against the best conditioned one, where nothing commutes."""

from collections.abc import Iterator
from typing import Any

import numpy as np

import kappastar as ks
from kappastar import theory
from kappastar.errors import InputError
from kappastar.experiments.instances import distorted, kronecker_metric, with_spectrum
from kappastar.experiments.plotting import band, explain_bands
from kappastar.experiments.study import Figure, Measurement, Measurements
from kappastar.families import Kronecker
from kappastar.linalg.arrays import Array, expm, logm

_CANDIDATES = {
    "projection": "affine-invariant projection P(H)",
    "log_projection": "exp of the projection of log H",
    "partial_traces": "whitened partial traces",
}


def measure(
    *,
    rng: np.random.Generator,
    spectrum: str,
    distortion: float,
    rows: int,
    columns: int,
    condition: float,
    tol: float,
) -> Iterator[Measurement]:
    family = Kronecker(rows, columns)
    G = kronecker_metric(rng, rows, columns, condition)
    H = distorted(G, with_spectrum(rng, _eigenvalues(spectrum, family.size, distortion)))
    best, nearest = ks.best(H, family, tol=tol), theory.project(H, family)
    log_nearest = expm(theory.log_projection(logm(H), family))
    conditions = {
        "projection": nearest.condition,
        "log_projection": np.exp(np.ptp(theory.log_spectrum(H, log_nearest))),
        "partial_traces": theory.block_jacobi_bounds(H, family).condition,
    }
    yield {
        "threshold_lower": best.lower,
        "threshold_upper": best.upper,
        "threshold_status": best.status,
        **{f"{name}_condition": value for name, value in conditions.items()},
        **{f"{name}_excess": value / best.upper for name, value in conditions.items()},
        "projection_distance": nearest.distance,
        "projection_residual": nearest.residual,
        "optimum_distance": theory.distance(H, best.metric, up_to_scale=True),
    }


def _eigenvalues(spectrum: str, size: int, distortion: float) -> Array:
    if spectrum == "spread":
        return np.geomspace(1, distortion, size)
    if spectrum == "spiked":
        return np.append(np.ones(size - 1), distortion)
    raise InputError(f'a spectrum is "spread" or "spiked", not {spectrum!r}')


def summarise(table: Measurements) -> dict[str, Any]:
    excess = table["projection_excess"]
    return {
        "instances": len(table),
        "thresholds that converged": len(table.where(threshold_status="converged")),
        # These are keys of the stored results, so they keep the paper's symbol.
        "least κ(P(H)) / K*": excess.min(),
        "median κ(P(H)) / K*": np.median(excess),
        "largest κ(P(H)) / K*": excess.max(),
    }


def draw(figure: Figure, table: Measurements) -> None:
    groups = dict(table.groups("spectrum"))
    panels = figure.subplots(1, len(groups), squeeze=False)[0]
    for axes, (spectrum, rows) in zip(panels, groups.items(), strict=True):
        # Two of the curves can all but coincide, so their lines differ as well as their colours.
        for (name, label), line in zip(_CANDIDATES.items(), ("-", "--", ":"), strict=True):
            band(axes, rows, "distortion", f"{name}_excess", label=label, linestyle=line)
        axes.set(title=f"A {spectrum} distortion", xlabel="κ of the distortion", xscale="log")
        axes.set(ylabel="κ(G⁻¹H) / κ*", ylim=(1, None))
    explain_bands(panels[0])
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
