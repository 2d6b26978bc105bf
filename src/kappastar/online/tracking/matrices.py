"""Tracking matrices, by the condition number or the distance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.linalg import lapack

from kappastar.errors import InputError
from kappastar.families import Family, FamilyMetric
from kappastar.families.exp import baseline, parse_exp_family
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.remedies import NotDefiniteError
from kappastar.manifolds import SPD, FamilyManifold, MatrixManifold
from kappastar.manifolds.labels import Labels
from kappastar.manifolds.matrices import WIDE, Spectral, lower_root, whitened_log_eigenpairs
from kappastar.online.domains.condition import LIPSCHITZ
from kappastar.online.learners.experts import RATES
from kappastar.online.losses import Loss, magnitude, spectral_loss, spread
from kappastar.online.offline import Objective
from kappastar.online.tracking.alignment import column_labels, square_with_labels, stream_order
from kappastar.online.tracking.goal import CHUNK_ENTRIES, Averages, Goal, Sample
from kappastar.search.projection import Point, descend

MATRIX_LOSSES: dict[str, Spectral] = {"condition": spread, "distance": magnitude}
# Each round solves dozens of dense eigenproblems; at this size that takes about a minute.
MAX_SIZE = 2000
# The nearest member is found to within a distance far below any sample's noise, by L-BFGS with
# the usual few pairs.
_NEAR_ENOUGH, _MEMORY = 1e-3, 5
# The first rate is the previous matrix. Near its best rate an average changes by well under 1%
# from one of these to the next.
_RIVAL_RATES = (1.0, 0.7, 0.5, 0.35, 0.25, 0.17, 0.1, 0.05, 0.02, 0.005)
_OBSERVATIONS = 'If the stream holds observations, say loss="likelihood" (--loss likelihood)'


@dataclass(frozen=True)
class MatrixReader:
    """How an item of the stream stands for a matrix H."""

    shift: float
    gram: bool
    triangle: bool
    labels: Labels | None = None

    def labels_of(self, item: Any) -> Labels | None:
        return self._with_labels(item)[1]

    def labelled(self, labels: Labels | None) -> Self:
        return replace(self, labels=labels)

    def read(self, item: Any, size: int | None = None) -> Array:
        """H as a validated dense array of its own."""
        item, labels = self._with_labels(item)
        order = stream_order(self.labels, labels)
        if _is_vector(item):
            raise InputError(
                f"this is a vector, not a matrix. {_OBSERVATIONS}. For a diagonal matrix, give its "
                "numpy.diag"
            )
        try:
            described = described_matrix(
                item, shift=self.shift, gram=self.gram, triangle=self.triangle
            )
        except InputError as error:
            # What could be the A of a least-squares problem could also be a batch.
            if "gram=True" in str(error):
                raise InputError(f"{error}. {_OBSERVATIONS}") from None
            raise
        _check_trackable(described.size)
        if size not in (None, described.size):
            raise InputError(
                f"the matrix has size {described.size}, but the stream has size {size}"
            )
        H = described.toarray()
        # The full check of definiteness costs a third of a small round, and most need only this.
        if described.is_operator or lapack.dpotrf(H - np.diag(WIDE * H.diagonal()))[1]:
            try:
                described.check_definite()
            except NotDefiniteError as error:
                raise InputError(error.without_null_space) from None
        return H if order is None else H[np.ix_(order, order)]

    def _with_labels(self, item: Any) -> tuple[Any, Labels | None]:
        return (item, column_labels(item)) if self.gram else square_with_labels(item)

    def stack(self, stream: Sequence[Any], start: int, stop: int) -> Array:
        """Several matrices that have passed `read` before."""
        if isinstance(stream, np.ndarray) and stream.ndim == 3 and not (self.gram or self.triangle):
            chunk = symmetric_part(stream[start:stop].astype(np.float64))
            return chunk + self.shift * np.eye(chunk.shape[-1])
        return np.array([self.read(stream[t]) for t in range(start, min(stop, len(stream)))])


def _is_vector(item: Any) -> bool:
    """Whether it is one observation, in any of the forms that the likelihood takes."""
    if isinstance(item, list | tuple):
        return bool(item) and all(map(np.isscalar, item))
    if isinstance(item, Mapping | Real | np.void):
        return True
    return (hasattr(item, "__array__") or hasattr(item, "ndim")) and np.ndim(item) == 1


def _check_trackable(size: int) -> None:
    if size > MAX_SIZE:
        raise InputError(
            f"tracking works on dense matrices of size up to {MAX_SIZE:,}, not {size:,}. "
            "Track diagonal blocks of the matrix apart"
        )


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
        _check_trackable(size)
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
            scale = np.exp(self.log_ratio(usual, center))
            return Sample(data, self.space.point(usual.scaled(1 / scale)), scale)
        return Sample(data, data if self.is_full else self.space.point(self._usual(data)))

    def advisers(self, cap: float | None) -> Averages:
        # At rate 1 the two kinds of average are the same.
        return _OrdinaryAverages(RATES[1:], self._identities(len(RATES) - 1))

    def rivals(self) -> dict[str, tuple[Averages, Sequence[float]]]:
        rates, points = np.array(_RIVAL_RATES), self._identities(len(_RIVAL_RATES))
        return {
            "moving_average": (_GeodesicAverages(self.space, rates, points), _RIVAL_RATES),
            "arithmetic_average": (_OrdinaryAverages(rates, points), _RIVAL_RATES),
        }

    def mean_loss(self, stream: Sequence[Any], reader: MatrixReader) -> tuple[Objective, int]:
        space = self.space
        length = max(1, CHUNK_ENTRIES // space.size**2)
        starts = range(0, len(stream), length)
        kept = [reader.stack(stream, 0, length)] if len(starts) == 1 else None

        def objective(x: Array) -> tuple[float, Array]:
            frame = space.metric(x).whiten(np.eye(space.size))
            total, slope = 0.0, np.zeros_like(frame)
            for chunk in kept or (reader.stack(stream, t, t + length) for t in starts):
                logs, vectors = whitened_log_eigenpairs(frame, chunk)
                losses, weights = self.function(logs)
                total += losses.sum()
                slope += ((vectors * weights[:, None, :]) @ vectors.mT).sum(axis=0)
            weights, vectors = np.linalg.eigh(slope / len(stream))
            return total / len(stream), space.spectral_gradient(x, frame.T @ vectors, weights)

        return objective, len(stream) * space.size**2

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
