"""The solver of a family that has only a fit: fit it, and measure the result."""

from collections.abc import Iterator

import numpy as np

from kappastar.families import Family, Metric
from kappastar.linalg.budget import Budget, finished
from kappastar.linalg.definiteness import not_definite
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate, Start

# κ is measured to this share of the tolerance, which leaves room for the proof.
_SHARE_OF_TOLERANCE = 0.25


def fitted(
    matrix: SPDMatrix,
    family: Family,
    tol: float,
    seed: int,
    budget: Budget | None = None,
    start: Start | None = None,
) -> Iterator[Iterate]:
    """Ever closer measurements of the fit. It is not searched for, so a start saves nothing."""
    budget = budget or Budget()
    metric = family.fit(matrix, seed, budget)
    yield from measurements(matrix, metric, tol, np.random.default_rng(seed), budget)


def measurements(
    matrix: SPDMatrix, metric: Metric, tol: float, rng: np.random.Generator, budget: Budget
) -> Iterator[Iterate]:
    """Iterates of one metric, until its κ is known well enough for the tolerance."""
    extremes = Extremes(Framed(matrix, metric, budget), rng)
    while True:
        if extremes.is_singular:
            raise not_definite(0.0, extremes.top.value, matrix.precision, matrix.shift)
        yield Iterate(metric, *extremes.ends(), effort=budget.work)
        if extremes.error <= _SHARE_OF_TOLERANCE * tol or not finished(extremes.improve()):
            return
