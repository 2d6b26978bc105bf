"""The solvers of families whose fit is the answer, and the measurement of any one metric."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from kappastar.certificates.witnesses import Ritz
from kappastar.families import Family, Metric
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.extremes import Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.remedies import seen_not_definite
from kappastar.runtime.budget import Budget, finished
from kappastar.search.iterate import Iterate, Start

# κ is measured to this share of the tolerance, which leaves room for the proof.
_SHARE_OF_TOLERANCE = 0.25
# Lanczos takes about 8√κ products. Past this κ, it takes fewer to run it on the inverse by CG,
# wherever the frame leaves the rows so unevenly scaled that Jacobi's κ is far lower.
_LARGEST_FROM_PRODUCTS, _UNEVEN_ROWS = 1e6, 1e4
# Lanczos takes each of those solves as exact.
_CG_RTOL, _CG_STEPS = 1e-10, 10_000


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
    metric = family.fit_metric(matrix.definite, seed, budget)
    yield from measurements(matrix, metric, tol, np.random.default_rng(seed), budget)


def exact(
    matrix: SPDMatrix,
    family: Family,
    tol: float,
    seed: int,
    budget: Budget | None = None,
    start: Start | None = None,
) -> Iterator[Iterate]:
    """The fit is exact, so there is nothing to search for or to measure."""
    yield Iterate(family.fit_metric(matrix, seed, budget), 1.0, 1.0, 0.0)


def measurements(
    matrix: SPDMatrix,
    metric: Metric,
    tol: float,
    rng: np.random.Generator,
    budget: Budget,
    *,
    witnessed: bool = False,
) -> Iterator[Iterate]:
    """Iterates of one metric, until its κ is known well enough for the tolerance.

    With `witnessed`, they have the lower end of this metric, and go on as far as rounding allows.
    """
    extremes = Extremes(Framed(matrix, metric, budget), rng, keep_vectors=witnessed)
    may_invert = matrix.inverse is None and _leaves_rows_uneven(matrix, metric)

    def witness() -> Ritz:
        top, bottom = extremes.vectors()
        return Ritz(top[:, None], bottom[:, None])

    while True:
        if may_invert and extremes.ratio > _LARGEST_FROM_PRODUCTS:
            inverted, may_invert = _SolvedByCG(matrix, metric, budget), False
            extremes = Extremes(inverted, rng, keep_vectors=witnessed)
        if extremes.is_singular:
            raise seen_not_definite()
        if witnessed:
            yield Iterate(metric, *extremes.ends(), extremes.ratio, witness)
        else:
            yield Iterate(metric, *extremes.ends())
            if extremes.error <= _SHARE_OF_TOLERANCE * tol:
                return
        if not finished(extremes.improve()):
            return


def _leaves_rows_uneven(matrix: SPDMatrix, metric: Metric) -> bool:
    diagonal = matrix.diagonal
    if diagonal is None or not metric.family.baseline_family.is_scalar:
        return False
    return bool(diagonal.max() > _UNEVEN_ROWS * diagonal.min())


class _SolvedByCG(Framed):
    """For a matrix with no factor, but a known diagonal."""

    @cached_property
    def inverse(self) -> Apply:
        H, diagonal = self.matrix, self.matrix.diagonal
        assert diagonal is not None

        def times(x: Array) -> Array:
            self.budget.charge(H.product_cost())
            return H @ x

        def solve(b: Array) -> Array:
            task = conjugate_gradients(
                times,
                self.frame.unwhiten(b),
                lambda r: r / diagonal,
                steps=_CG_STEPS,
                rtol=_CG_RTOL,
            )
            return self.frame.unwhiten(finished(task), transpose=True)

        return solve

    def solve_cost(self, columns: int = 1) -> float:
        return self.size**0.5 * self.product_cost(columns)
