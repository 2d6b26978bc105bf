"""A matrix seen in a metric's frame, for solvers that only need its products and solves."""

from functools import cached_property

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.families import Metric
from kappastar.linalg.arrays import Array
from kappastar.linalg.factor import Solve
from kappastar.linalg.matrix import SPDMatrix


def whitened(matrix: SPDMatrix, metric: Metric) -> SPDMatrix:
    """T H Tᵀ as an operator, which solves with the factorisation that H already has."""

    def times(X: Array) -> Array:
        return metric.whiten(matrix @ metric.whiten(X, transpose=True))

    class Whitened(SPDMatrix):
        @cached_property
        def solve(self) -> Solve | None:
            solve = matrix.solve
            if solve is None:
                return None
            return lambda X: metric.unwhiten(solve(metric.unwhiten(X)), transpose=True)

    operator = LinearOperator(metric.shape, times, times, times, np.float64, rmatmat=times)
    return Whitened(operator, precision=matrix.precision)
