"""κ of a metric on damped curvature that is known only through its products.

An optimiser's ε can put κ at 1e9, far beyond what Lanczos reaches from products. But the damping
is a floor under H, which bounds the bottom of G⁻¹H at once, and H alone is mild enough for CG.
"""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kappastar.families import Metric
from kappastar.linalg.arrays import Array
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.operator import SymmetricOperator
from kappastar.runtime.budget import Budget, OutOfTime, finished

# Lanczos on the inverse takes some 30 solves of 4·√κ(H) steps, and on G⁻¹H itself 12·√κ steps.
_INVERSE_PAYS = 100
# The share of the tolerance for the error of those solves.
_SOLVE_SHARE = 0.1
# CG's steps in units of √κ(H): as a rule, and a cap. Six digits take 7 at worst.
_TYPICAL_ROOTS, _MOST_ROOTS = 4, 20
# `Extremes` says nothing before this many solves.
_FIRST_SOLVES = 8


class Floor(NamedTuple):
    """What is known of H without a metric."""

    value: float
    """No eigenvalue is below it. It is 0 where nothing is known."""
    is_attained: bool
    """Whether the curvature has a null space, in which H is just the damping."""
    kappa: float
    """About κ(H)."""


class Peak(NamedTuple):
    """The greatest eigenvalue of a metric from above, and a vector that comes near it."""

    value: float
    vector: Array


def peak_of(metric: Metric, tol: float, budget: Budget, rng: np.random.Generator) -> Peak:
    G = SPDMatrix(SymmetricOperator(metric.shape[0], metric.__matmul__))
    ends = Extremes(G, rng, keep_vectors=True)
    while ends.top.error > tol and _improved(ends, budget):
        pass
    return Peak(ends.top.value * (1 + ends.top.error), ends.vectors()[0])


def estimate_condition(
    H: SPDMatrix,
    metric: Metric,
    peak: Peak,
    floor: Floor,
    tol: float,
    budget: Budget,
    rng: np.random.Generator,
    give_up: float = math.inf,
) -> tuple[float, float]:
    """Estimates of κ(G⁻¹H) from each side: within `tol` if there is time, or above `give_up`."""
    runs = [direct := Extremes(Framed(H, metric), rng)]
    while direct.top.error > tol / 3 and direct.ratio <= give_up and _improved(direct, budget):
        pass
    least, most = floor.value / peak.value, math.inf

    def ends() -> tuple[float, float]:
        if direct.is_singular and not least:
            raise np.linalg.LinAlgError("the curvature is not positive definite")
        low, high = least, most
        for run, slack in zip(runs, (1, 1 + _SOLVE_SHARE * tol), strict=False):
            high = min(high, run.bottom.value * slack)
            if not run.is_singular:
                low = max(low, run.bottom.value / (1 + run.bottom.error) / slack)
        lower = max(1.0, direct.top.value / high)
        return lower, max(lower, direct.top.value * (1 + direct.top.error) / low)

    root_seconds = 0.0
    if metric.family.is_scalar and floor.is_attained:
        most = least
    elif give_up == math.inf and ends()[1] > _TYPICAL_ROOTS * floor.kappa and not budget.expired:
        # Here √κ(H) steps of CG see more of the bottom than as many of Lanczos.
        clock = budget.share(1)
        most, root_seconds = _quotient_near(peak, H, metric, floor), clock.seconds

    def improve(run: Extremes, goal: float) -> None:
        while (found := ends())[0] <= min(goal, give_up) and found[1] > (1 + tol) * found[0]:
            if not _improved(direct if direct.top.error > tol / 3 else run, budget):
                return

    improve(direct, _INVERSE_PAYS * floor.kappa)
    lower, upper = ends()
    is_affordable = (
        not budget.expired and _FIRST_SOLVES * _TYPICAL_ROOTS * root_seconds < budget.left
    )
    if is_affordable and upper > (1 + tol) * lower and lower <= give_up:
        inverse = _InverseByCG(H, floor.kappa**0.5, _SOLVE_SHARE * tol, budget)
        with suppress(OutOfTime):
            runs.append(Extremes(Framed(SPDMatrix(H.source, inverse=inverse), metric), rng))
            improve(runs[-1], math.inf)
    return ends()


def _improved(ends: Extremes, budget: Budget) -> bool:
    """False once nothing more can be gained, or the time is up."""
    task = ends.improve()
    try:
        while not budget.expired:
            next(task)
    except StopIteration as stop:
        return stop.value
    return False


def _quotient_near(peak: Peak, H: SPDMatrix, metric: Metric, floor: Floor) -> float:
    """The bottom of G⁻¹H from above, by inverse iteration from where G is largest.

    CG nears xᵀH⁻¹x from below, and gains a factor of e⁴ in √κ steps.
    """
    image = metric @ peak.vector
    solved = finished(conjugate_gradients(H.__matmul__, image, steps=math.ceil(floor.kappa**0.5)))
    return float(peak.vector @ image / (solved @ image))


@dataclass(frozen=True)
class _InverseByCG:
    """H⁻¹ by CG, in the place of a factor."""

    H: SPDMatrix
    root: float
    """√κ(H)."""
    error: float
    budget: Budget

    def __call__(self, B: Array) -> Array:
        steps, rtol = int(_MOST_ROOTS * self.root), self.error / self.root
        return finished(conjugate_gradients(self._times, B, steps=steps, rtol=rtol))

    def cost(self, columns: int = 1) -> float:
        return _TYPICAL_ROOTS * self.root * self.H.product_cost(columns)

    def _times(self, X: Array) -> Array:
        self.budget.check()
        return self.H @ X
