"""Conjugate gradients for our own inner solves, on many columns at once."""

from collections.abc import Callable

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.linalg.budget import Task


def conjugate_gradients(
    times: Callable[[Array], Array],
    B: Array,
    precondition: Callable[[Array], Array] | None = None,
    *,
    steps: int,
    rtol: float = 0.0,
    until: Callable[[Array], bool] | None = None,
) -> Task[Array]:
    """About A⁻¹B, for a vector or for each column, with a pause after every product.

    It stops after `steps`, or once each residual has fallen by `rtol` in the preconditioner's norm,
    or once `until` accepts the residual.
    """
    solution, direction, residual = np.zeros_like(B), np.zeros_like(B), B.copy()
    scratch = np.empty_like(B)  # a large temporary would cost its page faults at every step
    last_size = enough = np.zeros(B.shape[1:])
    for step in range(steps):
        if until is not None and until(residual):
            break
        gradient = residual if precondition is None else precondition(residual)
        size = _dots(residual, gradient)
        enough = enough if step else rtol**2 * size
        if (size <= enough).all():
            break
        direction *= _quotient(size, last_size)
        direction += gradient
        image = times(direction)
        length = _quotient(size, _dots(direction, image))
        solution += np.multiply(length, direction, scratch)
        residual -= np.multiply(length, image, scratch)
        last_size = size
        yield
    return solution


def _dots(X: Array, Y: Array) -> Array:
    return np.asarray(X @ Y) if X.ndim == 1 else np.einsum("ik,ik->k", X, Y)


def _quotient(numerator: Array, denominator: Array) -> Array:
    """Zero where a column has converged exactly."""
    return np.divide(numerator, denominator, np.zeros_like(numerator), where=denominator > 0)
