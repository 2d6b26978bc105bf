"""Tracking matrices, by the condition number or the distance."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kappastar.families import Family, FamilyMetric
from kappastar.families.exp import baseline, parse_exp_family
from kappastar.linalg.arrays import Array
from kappastar.manifolds import SPD, FamilyManifold, MatrixManifold
from kappastar.manifolds.matrices import Spectral, lower_root, whitened_log_eigenpairs
from kappastar.online.domains.condition import LIPSCHITZ
from kappastar.online.learners.experts import RATES
from kappastar.online.losses import Loss, magnitude, spectral_loss, spread
from kappastar.online.tracking.goal import Averages, Goal, Sample
from kappastar.online.tracking.reading import check_trackable
from kappastar.search.projection import Point, descend

MATRIX_LOSSES: dict[str, Spectral] = {"condition": spread, "distance": magnitude}
# The nearest member is found to within a distance far below any sample's noise, by L-BFGS with
# the usual few pairs.
_NEAR_ENOUGH, _MEMORY = 1e-3, 5
# The first rate is the previous matrix. Near its best rate an average changes by well under 1%
# from one of these to the next.
_RIVAL_RATES = np.array([1, 0.7, 0.5, 0.35, 0.25, 0.17, 0.1, 0.05, 0.02, 0.005])


@dataclass(frozen=True)
class _GeodesicAverages:
    """Each moves its rate's share of the way to the target."""

    space: MatrixManifold
    rates: Array
    points: Array
    started: bool = False

    def after(self, sample: Sample, best: Array) -> Self:
        points, slow = np.array([sample.target] * len(self.rates)), self.rates < 1
        if self.started:
            moving = self.points[slow]
            points[slow] = self.space.geodesic_each(moving, sample.target, self.rates[slow])
        return replace(self, points=points, started=True)


@dataclass(frozen=True)
class _OrdinaryAverages:
    """G ← (1 − r)G + rH in each factor, for the usual member H and r at least 1/t.

    `scales` times the `points` are those averages; the points stay near the centre's scale.
    """

    rates: Array
    points: Array
    scales: Array | float = 0.0
    rounds: int = 0

    def after(self, sample: Sample, best: Array) -> Self:
        rates = np.maximum(self.rates, 1 / (self.rounds + 1))
        old, new = (1 - rates) * self.scales, rates * sample.scale
        scales = old + new
        points = (self.points.T * (old / scales)).T + np.multiply.outer(new / scales, sample.target)
        return replace(self, points=points, scales=scales, rounds=self.rounds + 1)


class MatrixGoal(Goal):
    """One of the `MATRIX_LOSSES`."""

    def __init__(self, family: str | Family, size: int, loss: str) -> None:
        check_trackable(size)
        parsed = parse_exp_family(family, size)
        self.is_full = parsed.spec == "full"
        self.space = SPD(size) if self.is_full else FamilyManifold(parsed)
        self.function = MATRIX_LOSSES[loss]
        self.ignores_scale = loss == "condition"
        self.lipschitz = LIPSCHITZ if self.ignores_scale else 1.0

    def loss(self, data: Array, target: Array | None = None) -> Loss:
        return spectral_loss(self.space, data, self.function, target)

    def sample(self, data: Array, center: Array | None = None) -> Sample:
        if self.ignores_scale and center is not None:
            usual = self._usual(data)
            scale = np.exp((usual.logdet() - self.space.metric(center).logdet()) / len(data))
            return Sample(data, self.space.point(usual.scaled(1 / scale)), scale)
        return Sample(data, data if self.is_full else self.space.point(self._usual(data)))

    def advisers(self, cap: float | None) -> Averages:
        # At rate 1 the two kinds of average are the same.
        return _OrdinaryAverages(RATES[1:], self._identities(len(RATES) - 1))

    def rivals(self) -> dict[str, Averages]:
        points = self._identities(len(_RIVAL_RATES))
        return {
            "moving_average": _GeodesicAverages(self.space, _RIVAL_RATES, points),
            "arithmetic_average": _OrdinaryAverages(_RIVAL_RATES, points),
        }

    def total_loss(self, x: Array, chunks: Iterable[tuple[int, Array]]) -> tuple[float, Array]:
        frame = self.space.metric(x).whiten(np.eye(self.space.size))
        total, slope = 0.0, np.zeros_like(frame)
        for _, stack in chunks:
            logs, vectors = whitened_log_eigenpairs(frame, stack)
            losses, weights = self.function(logs)
            total += losses.sum()
            slope += ((vectors * weights[:, None, :]) @ vectors.mT).sum(axis=0)
        weights, vectors = np.linalg.eigh(slope)
        return total, self.space.spectral_gradient(x, frame.T @ vectors, weights)

    def _identities(self, count: int) -> Array:
        return np.array([self.space.origin] * count)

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
