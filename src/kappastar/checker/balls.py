"""Vectors known to twice the working precision, each entry within a proved radius."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse

from kappastar.checker.error_free import less_product, two_sum
from kappastar.checker.given import magnitude_of
from kappastar.checker.rounding import Array, gamma, up

PADDING = 1e-230
"""Added to magnitudes, so that even their second-order rounding covers underflow.

An error-free product a·x is exact unless |a|, |x| or |ax| is below 2⁻⁹⁰⁰. Otherwise all that comes
of it is below 2⁻⁸⁹⁷·(1 + |a| + |x|), which is a billionth of γ² times this padding.
"""


class Entries:
    """A dense or sparse matrix A, whose entries are exact."""

    def __init__(self, A: Any) -> None:
        self.A = A.tocsr() if sparse.issparse(A) else A
        self.terms = np.diff(self.A.indptr) if sparse.issparse(A) else np.array(A.shape[1])
        """In each row."""

    def above(self, v: Array) -> Array:
        """At least |A|·v for v ≥ 0, with four roundings to spare, however its terms underflow."""
        image = self._magnitude @ (v + PADDING)
        image *= self._margin
        image += PADDING * (1 + v.sum())
        return image

    @cached_property
    def second_order(self) -> Array:
        """The error of `less_product`, relative to each row's magnitudes."""
        return 4 * gamma(self.terms + 2.0) ** 2

    @cached_property
    def _magnitude(self) -> Any:
        return magnitude_of(self.A)

    @cached_property
    def _margin(self) -> Array:
        return 1 + gamma(self.terms + 8.0)


class Ball(NamedTuple):
    """A vector within `radius` of high + low, entry by entry."""

    high: Array
    low: Any = 0.0
    radius: Any = 0.0

    def above(self) -> Array:
        """At least its magnitudes."""
        return up(abs(self.high) + abs(self.low) + self.radius)

    def less(self, M: Entries, x: Array) -> "Ball":
        """This less M·x, for an exact x."""
        high, low = less_product(self.high, M.A, x)
        low += self.low
        rounding = M.second_order * (abs(self.high) + M.above(abs(x))) + gamma(1) * abs(low)
        return Ball(*two_sum(high, low), self.radius + rounding)

    def plus(self, M: Entries, v: "Ball") -> "Ball":
        """This plus M·v."""
        high, low, radius = self.less(M, -v.high)
        if np.ndim(v.low):
            high, low, radius = Ball(high, low, radius).less(M, -v.low)
        else:
            assert v.low == 0
        return Ball(high, low, radius + M.above(np.broadcast_to(v.radius, v.high.shape)))


def product(M: Entries, v: Ball) -> Ball:
    return Ball(np.zeros(M.A.shape[0])).plus(M, v)
