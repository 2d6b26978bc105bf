"""b − Hx in twice the working precision, for the very H that the user described.

A residual in float64 is lost in rounding once the error is below about 1e-16·κ. This one lets
refinement go on until x is right to its last digits.
"""

from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import norm

from kappastar.checker.error_free import less_product, two_product, two_sum
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import LEAST_COMPILED
from kappastar.linalg.symmetry import symmetrised


class Residuals:
    def __init__(self, matrix: SPDMatrix) -> None:
        self._matrix = matrix

    @property
    def is_dear(self) -> bool:
        """Whether one costs tens of products with H, as for a large dense matrix."""
        A = self._matrix.source
        return isinstance(A, np.ndarray) and A.size >= LEAST_COMPILED

    def __call__(self, b: Array, y: Array | None, x: Array) -> Array:
        """b − Hx; or, for the observations y of a least-squares problem, that for b = Aᵀy."""
        matrix = self._matrix
        if matrix.is_operator:
            if y is None:
                return b - matrix @ x
            return matrix.source.T @ (y - matrix.source @ x) - matrix.shift * x
        if matrix.gram:
            A = matrix.source
            high, low = less_product(np.zeros(A.shape[0]) if y is None else y, A, x)
            high, low = two_sum(high, low)
            high, lost = less_product(b * (y is None), self._transposed, -high)
            low = lost + self._transposed @ low
        else:
            high, low = less_product(b, self._unshifted, x)
        if matrix.shift:
            product, error = two_product(np.float64(-matrix.shift), x)
            high, lost = two_sum(high, product)
            low += lost + error
        return high + low

    def rough(self, b: Array, x: Array) -> Array:
        """In float64, with noise of the size of its rounding, so that none can hide by chance."""
        assert self._matrix.diagonal is not None
        roots = np.sqrt(self._matrix.diagonal)
        signs = np.random.default_rng(0).integers(2, size=len(x))
        noise = UNIT_ROUNDOFF * np.linalg.norm(roots * x) * roots
        return b - self._matrix @ x + noise * (2 * signs - 1)

    def floor(self, x: Array) -> float:
        """The length of the residual that rounding x to float64 may leave."""
        matrix, size = self._matrix, abs(x)
        if matrix.is_operator:  # The product of a vector with no smoothness is about |H||x|.
            size = matrix @ (size * np.random.default_rng(0).standard_normal(len(x)))
        else:
            size = abs(matrix.entries) @ size
        return float(matrix.precision if matrix.is_operator else UNIT_ROUNDOFF) * 2 * norm(size)

    @cached_property
    def _unshifted(self) -> Any:
        matrix = self._matrix
        return symmetrised(matrix.source)[0] if matrix.shift else matrix.entries

    @cached_property
    def _transposed(self) -> Any:
        A = self._matrix.source.T
        return A.tocsr() if scipy.sparse.issparse(A) else A
