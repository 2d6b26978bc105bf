"""Estimates of extreme eigenvalues from products. They err towards the inside of the spectrum."""

from collections.abc import Callable, Iterator

import numpy as np
import scipy.linalg

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array


def ritz_ranges(apply: Callable[[Array], Array], start: Array) -> Iterator[tuple[float, float]]:
    """The least and greatest Ritz value after 4, 8, 12, … Lanczos steps, ever further apart.

    No basis is kept: lost orthogonality repeats Ritz values, but does not move the extreme ones.
    The sequence ends only when the Krylov space is exhausted.
    """
    vector, previous = start / np.linalg.norm(start), np.zeros_like(start)
    diagonal: list[float] = []
    off_diagonal = [0.0]
    next_report = 4
    while True:
        image = apply(vector) - off_diagonal[-1] * previous
        diagonal.append(float(vector @ image))
        image -= diagonal[-1] * vector
        length = float(scipy.linalg.norm(image, check_finite=False))
        exhausted = length <= UNIT_ROUNDOFF * abs(diagonal[-1])
        if exhausted or len(diagonal) >= next_report:
            next_report += max(4, next_report // 4)
            values = scipy.linalg.eigvalsh_tridiagonal(
                diagonal, off_diagonal[1:], lapack_driver="sterf"
            )
            yield float(values[0]), float(values[-1])
        if exhausted:
            return
        off_diagonal.append(length)
        vector, previous = image / length, vector


def largest_eigenvalue(
    apply: Callable[[Array], Array], start: Array, accuracy: float, max_reports: int = 30
) -> float:
    """The top eigenvalue of a symmetric operator, from below, to about this relative accuracy."""
    history: list[float] = []
    for _, top in ritz_ranges(apply, start):
        history.append(top)
        # In a dense spectrum the error falls as 1/steps², so it is less than the gain over the
        # last third of the steps, which is two reports.
        settled = len(history) > 2 and top - history[-3] <= accuracy * abs(top)
        if settled or len(history) == max_reports:
            break
    return history[-1]
