"""A symmetric `LinearOperator` that adds next to nothing to the cost of applying it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.linalg.arrays import Array


class SymmetricOperator(LinearOperator):  # type: ignore[misc]
    """The operator of a function that takes a vector or a matrix, and checks what it is given."""

    def __init__(self, size: int, apply: Callable[[Any], Array]) -> None:
        super().__init__(np.float64, (size, size))
        self._apply, self._vector_shape = apply, (size,)

    def matvec(self, x: Any) -> Array:
        # SciPy's checks and reshaping take as long as a product with a few hundred unknowns.
        if type(x) is np.ndarray and x.shape == self._vector_shape:
            return self._apply(x)
        return super().matvec(x)

    def _matmat(self, X: Any) -> Array:
        return self._apply(X)

    def _adjoint(self) -> "SymmetricOperator":
        return self

    _matvec, _transpose = _matmat, _adjoint
