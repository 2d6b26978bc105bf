"""Three closed forms, each against a direct computation."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from kappastar import theory
from kappastar.experiments.block_phases import sandwich_violation
from kappastar.experiments.instances import coupled_blocks, coupled_pair, require_room
from kappastar.experiments.study import Figure, Measurement, Measurements
from kappastar.families import Blocks
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.report.style import GREY

_FORMULA, _SANDWICH, _INVARIANCE = "2 × 2 formula", "block sandwich", "double centring"


def measure(
    *,
    rng: np.random.Generator,
    anisotropy: float,
    coupling: float,
    targets: list[float],
    grid_step: float,
    size: int,
    condition: float,
) -> Iterator[Measurement]:
    H = coupled_pair(anisotropy, coupling * rng.uniform(0.5, 1))
    for target in targets:
        formula = theory.diagonal_distance_2x2(H, target)
        grid = _grid_distance(H, target, grid_step)
        error = 0.0 if formula == grid else abs(formula - grid)
        yield {
            "check": _FORMULA,
            "error": error,
            "target": target,
            "formula": formula,
            "grid": grid,
        }

    H, family = coupled_blocks(rng, (size, size + 1), condition, coupling), Blocks([size, size + 1])
    E = theory.sandwich(H, theory.block_jacobi_bounds(H, family).metric, family)
    yield {
        "check": _SANDWICH,
        "error": sandwich_violation(H, E, E.condition),
        "target": E.condition,
    }

    Y = rng.standard_normal((size, size + 1))
    moved = Y + rng.standard_normal((size, 1)) + rng.standard_normal(size + 1)
    change = theory.double_centring(moved).residual - theory.double_centring(Y).residual
    yield {"check": _INVARIANCE, "error": np.abs(change).max()}


def _grid_distance(H: Array, target: float, step: float) -> float:
    """The shortest distance to a grid point u = log(D₁₁/D₂₂) that meets the target."""
    # κ is at least the ratio of the scaled diagonal entries, so no feasible u lies further out.
    furthest = abs(math.log(H[0, 0] / H[1, 1])) + math.log(target)
    require_room(2 * furthest / step)
    last = math.ceil(furthest / step)
    u = step * np.arange(-last, last + 1)
    scaling = np.exp(np.outer(u, [-0.25, 0.25]))
    values = np.linalg.eigvalsh(H * scaling[:, :, None] * scaling[:, None, :])
    feasible = u[values[:, 1] <= target * values[:, 0]]
    return float(np.abs(feasible).min(initial=math.inf)) / math.sqrt(2)


def summarise(table: Measurements) -> dict[str, Any]:
    errors = {
        f"largest error, {check}": rows["error"].max() for check, rows in table.groups("check")
    }
    return {"finite 2 × 2 distances": np.isfinite(table["formula"]).sum(), **errors}


def draw(figure: Figure, table: Measurements) -> None:
    left, right = figure.subplots(1, 2)
    for seed, rows in table.where(check=_FORMULA).groups("seed"):
        (line,) = left.plot(rows["target"], rows["formula"], linewidth=1, label=f"seed {seed}")
        left.plot(rows["target"], rows["grid"], "o", color=line.get_color())
    left.set(title="Formula (lines) and grid search (dots)", xlabel="target K", ylabel="distance D")
    left.legend()
    checks = dict(table.groups("check"))
    for place, rows in enumerate(checks.values()):
        # Where the formula and the grid are both infinite, they agree but measure no error.
        errors = rows["error"][np.isfinite(rows["error"]) & ~np.isinf(rows["formula"])]
        right.semilogx(
            errors.clip(UNIT_ROUNDOFF), np.full(len(errors), place), "o", color=GREY, alpha=0.5
        )
    right.set_yticks(range(len(checks)), list(checks))
    unreachable = len(table.where(formula=math.inf, grid=math.inf))
    right.set(
        title=f"Errors, without {unreachable} targets that both call unreachable",
        xlabel="error (zero is drawn at 1e-16)",
        ylim=(-0.5, len(checks) - 0.5),
    )
