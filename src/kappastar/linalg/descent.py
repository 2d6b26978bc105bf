"""Steepest descent on a quadratic: what a metric alone achieves, with no memory of past steps."""

from collections.abc import Callable, Iterator

import numpy as np

from kappastar.linalg.arrays import Array


def steepest_descent(
    times: Callable[[Array], Array], gradient: Array, precondition: Callable[[Array], Array]
) -> Iterator[tuple[Array, float]]:
    """The move p and the fall of gᵀp + ½pᵀHp, after each exact line search along −G⁻¹·slope."""
    move, slope, decrease = np.zeros_like(gradient), gradient, 0.0
    while True:
        direction = precondition(slope)
        if largest := abs(direction).max():
            # A metric's scale is arbitrary, and its square could overflow.
            direction = direction / largest
            image = times(direction)
            if (bend := direction @ image) <= 0:
                raise np.linalg.LinAlgError("the matrix is not positive definite")
            length = slope @ direction / bend
            move, slope = move - length * direction, slope - length * image
            decrease += float(length**2 * bend / 2)
        yield move, decrease
