"""Ritz values that know how far they can be trusted.

A Ritz value errs towards the inside of the spectrum, and can rest for long on the wrong
eigenvalue, so its rate of change says little. But the Lanczos coefficients also bound how much
weight the start vector can have beyond any point, and a random one has some on each eigenvector.
"""

from bisect import bisect_left
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal
from scipy.linalg.lapack import dptsv

from kappastar.linalg.arrays import Array
from kappastar.linalg.krylov import Krylov

_ERRORS = np.geomspace(1e-15, 1e15, 511).tolist()


class End(NamedTuple):
    """The extreme eigenvalue lies beyond `value`, by a factor of at most 1 + `error`."""

    value: float
    error: float


class Lanczos(Krylov):
    def end(self, sign: int, risk: float) -> End:
        """The top of the spectrum, or for sign −1 the bottom. `risk` is the chance of a miss."""
        # The chance that a random unit vector has a weight below w on a given one is √(2wd/π).
        least_weight = np.pi / 2 * risk**2 / len(self._vector)
        diagonal = np.array(self._diagonal)
        lengths = np.array(self._off_diagonal[1:] + [0.0] * self.exhausted)
        index = self.steps - 1 if sign > 0 else 0
        (value,) = eigvalsh_tridiagonal(diagonal, lengths[:-1], "i", (index, index), False)

        def is_enough(error: float) -> bool:
            distances = sign * (value * (1 + error) ** sign - diagonal)
            return _weight_beyond(distances, lengths) <= least_weight

        found = bisect_left(_ERRORS, True, hi=len(_ERRORS) - 1, key=is_enough)
        return End(float(value), _ERRORS[found])


def _weight_beyond(distances: Array, lengths: Array) -> float:
    """The most weight that the start vector can have beyond a point t outside the Ritz values.

    That is the Gauss-Radau weight 1/Σ pⱼ(t)² of the Lanczos polynomials, and `distances` is the
    diagonal of ±(tI − the Lanczos matrix). Solving with that matrix gives the pⱼ over the last.
    """
    last = np.zeros(len(distances))
    last[-1] = lengths[-1]
    *_, ratios, failed = dptsv(distances, -lengths[: max(1, len(lengths) - 1)], last)
    return 1.0 if failed else float(ratios[0] ** 2 / (1 + ratios @ ratios))
