"""SciPy's `LinearOperator`: ours, which add next to no cost, and a user's, made safe."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.linalg.arrays import Apply, Array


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


def safe_for_columns(A: LinearOperator) -> LinearOperator:
    """The same operator, though its matvec be written only for SciPy's solvers.

    Those pass it one flat vector at a time. With no matmat, SciPy would pass it each column in
    shape (n, 1), where `d * x` is n × n, and would stack results that may all be one buffer.
    """
    if _has_matmat(A):
        return A
    matvec, rmatvec = partial(_on_vector, A.matvec), partial(_on_vector, A.rmatvec)
    return LinearOperator(A.shape, matvec, rmatvec, dtype=np.dtype(A.dtype))


def _on_vector(apply: Apply, x: Array) -> Array:
    return apply(x.ravel()).copy()


def _has_matmat(A: LinearOperator) -> bool:
    """A subclass defines one, the constructor is given one, and a sum or product has `args`."""
    kind, parts = type(A), getattr(A, "args", None)
    if (kind.matmat, kind._matmat) == (LinearOperator.matmat, LinearOperator._matmat):
        return False
    if getattr(A, "_CustomLinearOperator__matmat_impl", True) is None:
        return False
    parts = parts if isinstance(parts, tuple) else ()
    return all(_has_matmat(part) for part in parts if isinstance(part, LinearOperator))
