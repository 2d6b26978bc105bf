"""With two blocks, either block Jacobi meets a target or a sign flip excludes it."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from kappastar import theory
from kappastar.experiments.instances import coupled_blocks
from kappastar.experiments.plotting import plain_ticks
from kappastar.experiments.study import Figure, Measurement, Measurements
from kappastar.families import Blocks
from kappastar.linalg.arrays import Array
from kappastar.report.style import BLUE, GREY, ORANGE, VERMILION

_MARKS = {
    "primal": ("block Jacobi meets it", BLUE, "o"),
    "dual": ("a sign flip excludes it", VERMILION, "x"),
    "none": ("too close to tell", ORANGE, "s"),
}


def measure(
    *,
    rng: np.random.Generator,
    coupling: float,
    targets: list[float],
    first_size: int,
    second_size: int,
    condition: float,
) -> Iterator[Measurement]:
    sizes = (first_size, second_size)
    H, family = coupled_blocks(rng, sizes, condition, coupling), Blocks(sizes)
    E = theory.sandwich(H, theory.block_jacobi_bounds(H, family).metric, family)
    flip = theory.sign_flip(H, family)
    for target in targets:
        pair = theory.check_dual_pair(H, *flip.pair(target), family, target)
        witness = "primal" if E.condition <= target else "dual" if pair.excludes else "none"
        yield {
            "target": target,
            "witness": witness,
            "block_jacobi": E.condition,
            "sign_flip": flip.lower_bound,
            "primal_violation": sandwich_violation(H, E, target) if witness == "primal" else None,
            "dual_value": pair.value if witness == "dual" else None,
            "dual_residual": pair.residual if witness == "dual" else None,
        }


def sandwich_violation(H: Array, sandwich: theory.Sandwich, target: float) -> float:
    """How far E ⪯ H ⪯ target·E fails, relative to H's norm."""
    E = sandwich.metric.toarray()
    least = np.linalg.eigvalsh([H - E, target * E - H]).min()
    return float(max(0.0, -least) / np.linalg.norm(H, 2))


def summarise(table: Measurements) -> dict[str, Any]:
    primal, dual = table.where(witness="primal"), table.where(witness="dual")
    return {
        "primal witnesses": len(primal),
        "dual witnesses": len(dual),
        "without a witness": len(table.where(witness="none")),
        "largest primal violation": primal["primal_violation"].max(initial=0),
        "largest dual residual": dual["dual_residual"].max(initial=0),
    }


def draw(figure: Figure, table: Measurements) -> None:
    axes = figure.subplots()
    for witness, rows in table.groups("witness"):
        label, colour, marker = _MARKS[witness]
        axes.plot(rows["coupling"], rows["target"], marker, color=colour, label=label)
    couplings = np.linspace(0, table["coupling"].max(), 200)
    axes.semilogy(couplings, (1 + couplings) / (1 - couplings), color=GREY, label="(1 + δ)/(1 − δ)")
    axes.set(xlabel="coupling δ between the whitened blocks", ylabel="target K")
    plain_ticks(axes.yaxis)
    figure.legend(loc="outside right upper")
