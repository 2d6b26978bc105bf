"""Ritz vectors: a lower bound for the scalar and low-rank families."""

import numpy as np

from kappastar.checker.enclosure import Enclosure
from kappastar.checker.failure import require
from kappastar.checker.range_pair import range_quotient_bound
from kappastar.checker.rounding import Array, dot, down, gamma


def ritz_values(enclosure: Enclosure, X: Array) -> tuple[Array, Array]:
    """Entry j of each: bounds on the Rayleigh quotient over the span of X's first j + 1 columns."""
    size, image = len(X), np.asarray(enclosure.A @ X, dtype=np.float64)
    small = X.T @ image
    values = small.diagonal()
    lengths = np.linalg.norm(enclosure.scale[:, None] * X, axis=0)
    slack = enclosure.product_error * np.outer(lengths, lengths)
    slack += gamma(size) * abs(X).T @ abs(image)
    coupling = (abs(small - np.diag(values)) + slack) / np.sqrt(np.outer(values, values))
    mixing = 1.01 * np.sqrt((coupling**2).cumsum(0).cumsum(1).diagonal()) + gamma(8)
    skew = 1.01 * (np.linalg.norm(X.T @ X - np.eye(len(values))) + gamma(size) * dot(X, X))
    require(values.min() > 0 and skew < 0.5, "the witness is not a set of Ritz vectors")
    return (
        np.minimum.accumulate(values) * (1 - mixing) / (1 + skew),
        np.maximum.accumulate(values) * (1 + mixing) / (1 - skew),
    )


def ritz_bound(enclosure: Enclosure, rank: int, X: Array, Y: Array) -> float:
    """κ* = min over p of λ(d − p)/λ(rank − p + 1), and Ritz values err on the safe side."""
    if enclosure.nullity:
        require(rank == 0 and X.shape[1] == Y.shape[1] == 1, "beside a null space the rank is zero")
        return range_quotient_bound(enclosure, X, Y)
    require(X.shape[1] == Y.shape[1] == rank + 1, "the witness needs rank + 1 vectors at each end")
    return down(float((ritz_values(enclosure, X)[0] / ritz_values(enclosure, Y)[1][::-1]).min()))
