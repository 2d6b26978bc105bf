"""The narrowest log-spectrum that Kronecker factors can leave, as it grows less additive."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kappastar import theory
from kappastar.experiments.instances import require_room
from kappastar.experiments.plotting import band, explain_bands
from kappastar.experiments.study import Figure, Measurement, Measurements

# The linear program holds two constraints for each entry.
_NUMBERS_PER_ENTRY = 20
_CURVES = {
    "start_width": "no preconditioner",
    "centred_width": "row and column means removed",
    "least_width": "the least, by linear program",
    "lower_bound": "lower bound from the residual",
}


def measure(
    *, rng: np.random.Generator, mismatch: float, rows: int, columns: int
) -> Iterator[Measurement]:
    require_room(_NUMBERS_PER_ENTRY * rows * columns)
    additive = rng.standard_normal((rows, 1)) + rng.standard_normal(columns)
    noise = theory.double_centring(rng.standard_normal((rows, columns)))
    Y = additive + mismatch * noise.residual / (noise.mismatch or 1.0)
    centring = theory.double_centring(Y)
    yield {
        "residual_norm": centring.mismatch,
        "start_width": np.ptp(Y),
        "centred_width": np.ptp(centring.residual),
        "least_width": np.log(theory.fixed_basis_threshold(Y).threshold),
        "lower_bound": np.log(centring.lower_bound),
    }


def summarise(table: Measurements) -> dict[str, Any]:
    worst = table.where(mismatch=table["mismatch"].max())
    return {
        "largest mismatch": table["mismatch"].max(),
        **{f"median width there, {label}": np.median(worst[key]) for key, label in _CURVES.items()},
    }


def draw(figure: Figure, table: Measurements) -> None:
    axes = figure.subplots()
    for column, label in _CURVES.items():
        band(axes, table, "mismatch", column, label=label)
    axes.set(ylabel="width, log κ")
    axes.set(xlabel="norm of the double-centring residual")
    explain_bands(axes)
    figure.legend(loc="outside right upper")
