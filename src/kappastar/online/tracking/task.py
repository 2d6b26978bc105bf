"""What it means to fit a matrix: the family, the loss, and the usual member for one matrix."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg import lapack

from kappastar.errors import InputError
from kappastar.families import Family, FamilyMetric
from kappastar.families.baseline import baseline
from kappastar.families.specs import parse_exp_family
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.matrix import described_matrix
from kappastar.manifolds import SPD, FamilyManifold, MatrixManifold
from kappastar.manifolds.matrices import WIDE, Spectral, lower_root
from kappastar.online.losses import Loss, magnitude, spectral_loss, spread
from kappastar.solvers.projection import Point, descend

LOSSES: dict[str, Spectral] = {"condition": spread, "distance": magnitude}
# Each round solves dozens of dense eigenproblems; at this size that takes about a minute.
MAX_SIZE = 2000
# The nearest member is found to within this distance, by L-BFGS with this many pairs.
_NEAR_ENOUGH, _MEMORY = 1e-3, 5


@dataclass(frozen=True)
class Reading:
    """How an item of the stream stands for a matrix H."""

    shift: float
    gram: bool
    triangle: bool

    def dense(self, item: Any, size: int | None = None) -> Array:
        """H as a validated dense array of its own."""
        described = described_matrix(item, shift=self.shift, gram=self.gram, triangle=self.triangle)
        check_size(described.size)
        if size not in (None, described.size):
            raise InputError(
                f"the matrix has size {described.size}, but the stream has size {size}"
            )
        H = described.toarray()
        # The full check of definiteness costs a third of a small round, and most need only this.
        if described.is_operator or lapack.dpotrf(H - np.diag(WIDE * H.diagonal()))[1]:
            _ = described.solve
        return H

    def stack(self, stream: Sequence[Any], start: int, stop: int) -> Array:
        """Several matrices that have passed `dense` before."""
        if isinstance(stream, np.ndarray) and stream.ndim == 3 and not (self.gram or self.triangle):
            chunk = symmetric_part(stream[start:stop].astype(np.float64))
            return chunk + self.shift * np.eye(chunk.shape[-1])
        return np.array([self.dense(stream[t]) for t in range(start, min(stop, len(stream)))])


def check_size(size: int) -> None:
    if size > MAX_SIZE:
        raise InputError(
            f"tracking works on dense matrices of size up to {MAX_SIZE:,}, not {size:,}. "
            "Track diagonal blocks of the matrix apart"
        )


class Task:
    """A family as a manifold, with one of the `LOSSES`."""

    def __init__(self, family: str | Family, size: int, loss: str) -> None:
        check_size(size)
        parsed = parse_exp_family(family, size)
        self.is_full = parsed.spec == "full"
        self.space: MatrixManifold = SPD(size) if self.is_full else FamilyManifold(parsed)
        self.function = LOSSES[loss]
        self.ignores_scale = loss == "condition"

    def loss(self, H: Array, target: Array | None = None) -> Loss:
        return spectral_loss(self.space, H, self.function, target)

    def target(self, H: Array, like: Array | None = None) -> Array:
        """The usual member for H; where scale does not count, with the determinant of `like`."""
        if self.ignores_scale and like is not None:
            return self.rescaled(self._usual(H), like)
        return H if self.is_full else self.space.point(self._usual(H))

    def rescaled(self, metric: FamilyMetric, like: Array) -> Array:
        """The multiple of the metric that has the determinant of `like`."""
        log_scale = (self.space.metric(like).logdet() - metric.logdet()) / self.space.size
        return self.space.point(metric.scaled(np.exp(log_scale)))

    def _usual(self, H: Array) -> FamilyMetric:
        """Jacobi or its analogue for the condition number; the nearest member for the distance."""
        family = self.space.family
        jacobi = baseline(family, H)
        if self.ignores_scale:
            return jacobi
        for nearest in descend(Point.at(family, lower_root(H), jacobi.frame), _MEMORY):
            if nearest.residual <= _NEAR_ENOUGH:
                break
        return FamilyMetric(family, nearest.frame)
