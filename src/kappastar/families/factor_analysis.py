"""The average-case fit of `F+lowrank:R`: maximum-likelihood factor analysis, with either sign.

In the frame of a base metric, the best correction moves R eigenvalues θ of H̃ to the mean m of
the others. That leaves tr(G⁻¹H) = d, and log det G = log det G_base + Σ log θ + (d − R) log m.
Where the base is exp(L) and H's partial traces are known, L-BFGS lowers this along its geodesics.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from kappastar.families.base import ExpFamily
from kappastar.families.corrections import CorrectedMetric
from kappastar.families.cross import cross_estimate
from kappastar.families.deflation import Deflation, deflations
from kappastar.families.lowrank import Corrected
from kappastar.families.metrics import FamilyMetric, Metric
from kappastar.families.partial_traces import PartialTraces
from kappastar.families.whitening import converged, entries_for
from kappastar.linalg.arrays import Array, expm
from kappastar.linalg.budget import Budget, Task
from kappastar.linalg.eigenpairs import Eigenpairs, is_direct, readable
from kappastar.linalg.framed import Framed
from kappastar.linalg.lbfgs import lbfgs
from kappastar.linalg.matrix import SPDMatrix

# The relative errors wanted of the eigenvalues that move, and of the next, which need only lose.
_MOVED_ERROR, _NEXT_ERROR = 1e-4, 0.1
# A dense eigensolver is asked for this much, so that its noise does not end a descent.
_DIRECT_ERROR = 1e-7
# The mean of the bulk from this many probes is good to a few percent, and it only sets a scale.
_TRACE_PROBES = 8
# A descent ends when two steps gain less than this share of what the ends of the window still
# cost. The second is for iterated eigenpairs, where each step takes a hundred products.
_DIRECT_SHARE, _ITERATED_SHARE = 1e-7, 1e-2
_MAX_STEPS = 400
# What the ends of the window cost at κ = 1.0001.
_EXACT = 2.5e-9
# The objective has local minima. Further starts are tried while the fit has cost less than this.
_RESTART_WORK = 0.25


def average_case_fit(
    family: Corrected, matrix: SPDMatrix, seed: int, budget: Budget
) -> CorrectedMetric:
    if family.rank == 0:
        return family.member(
            family.base.fit(matrix, seed, budget), np.empty((family.size, 0)), np.empty(0)
        )
    analysis = FactorAnalysis(readable(matrix, family.rank + 1, budget), family, seed, budget)
    for _ in analysis.run():
        if budget.expired:
            break
    return analysis.best.metric(family)


@dataclass(frozen=True)
class Point:
    """A base metric with its best correction."""

    deflation: Deflation
    mean: float
    """Of the eigenvalues that stay."""
    value: float
    """log det G, less a constant. Ritz pairs serve as well as eigenpairs to make it exact."""
    gradient: Array

    @property
    def misfit(self) -> float:
        """What the two ends of the window add to the objective, which is 0 if H is a member."""
        ends = np.array(self.deflation.window) / self.mean
        return float(np.sum(ends - 1 - np.log(ends)))

    def metric(self, family: Corrected) -> CorrectedMetric:
        return self.deflation.corrected(family, self.mean, self.mean)[0].scaled(self.mean)


class FactorAnalysis:
    """The matrix has been through `readable`."""

    best: Point

    def __init__(self, matrix: SPDMatrix, family: Corrected, seed: int, budget: Budget) -> None:
        self._matrix, self._family, self._seed, self._budget = matrix, family, seed, budget
        self._rng = np.random.default_rng(seed)
        self._is_direct = is_direct(matrix.size, min(family.rank + 1, matrix.size))
        self._traces = None
        base = family.base
        if isinstance(base, ExpFamily) and (H := entries_for(base, matrix, budget)) is not None:
            self._traces = PartialTraces(base, H)

    def run(self) -> Task[None]:
        """`best` is there from the first pause on."""
        base, budget, began = self._family.base, self._budget, self._budget.work
        if isinstance(base, ExpFamily) and self._traces is not None:
            plain: Metric = converged(base, self._traces, budget)
        else:
            plain = base.fit(self._matrix, self._seed, budget)
        if not isinstance(plain, FamilyMetric) or base.is_scalar or base.is_exact:
            self.best = self._point(plain)
            return
        cross = cross_estimate(self._matrix, plain, self._family.rank, self._rng, budget)
        if cross is not None and cross[1]:
            self.best = self._point(cross[0])
            return
        points = [self._point(plain)] + ([] if cross is None else [self._point(cross[0])])
        points.sort(key=lambda point: point.value)
        self.best = points[0]
        yield
        if self._traces is None:
            return
        yield from self._descend(points[0])
        for point, from_top in self._restarts(plain, points[1:]) if self._is_direct else ():
            yield from self._descend(point, from_top)
            if budget.work - began > _RESTART_WORK:
                return

    def _restarts(
        self, plain: FamilyMetric, others: list[Point]
    ) -> Iterator[tuple[Point, int | None]]:
        """Starts, some with the number of eigenvalues that must move at the top."""
        rank = self.best.deflation.rank
        # Each share of the rank between the ends has its own minimum. The likeliest come first.
        splits = sorted(
            range(rank + 1), key=lambda p: (0 < p < rank, abs(p - self.best.deflation.from_top))
        )
        for from_top in splits:
            if self.best.misfit <= _EXACT:
                return
            yield self._point(plain, from_top=from_top), from_top
        for point in others:
            if self.best.misfit > _EXACT:
                yield point, None

    def _descend(self, point: Point, from_top: int | None = None) -> Task[None]:
        share = _DIRECT_SHARE if self._is_direct else _ITERATED_SHARE
        values = [point.value]
        for reached in lbfgs(point, partial(self._moved, from_top=from_top), _MAX_STEPS):
            values.append(reached.value)
            if reached.value < self.best.value:
                self.best = reached
            yield
            if reached.misfit <= _EXACT:
                return
            if len(values) > 2 and values[-3] - values[-1] <= share * reached.misfit:
                return

    def _moved(self, point: Point, step: Array, from_top: int | None) -> Point:
        base = point.deflation.base
        assert isinstance(base, FamilyMetric)
        moved = base.moved([expm(-Z / 2) for Z in base.family.unpack(step)])
        return self._point(moved, point.deflation.vectors, from_top)

    def _point(
        self, base: Metric, start: tuple[Array, Array] | None = None, from_top: int | None = None
    ) -> Point:
        matrix, budget, projection, trace = self._matrix, self._budget, None, None
        if isinstance(base, FamilyMetric) and self._traces is not None:
            budget.charge(self._traces.cost)
            projection = self._traces.projection(base.frame)
            trace = base.family.trace(projection)
        bulk = _Bulk(Framed(matrix, base, budget), trace, self._rng)

        def split(top: Eigenpairs, bottom: Eigenpairs, rank: int) -> int:
            return (
                int(bulk.objectives(top, bottom, rank)[1].argmin())
                if from_top is None
                else from_top
            )

        for deflation in deflations(
            matrix, base, self._family.rank, self._rng, budget,
            split=split, start=start, accuracy=_DIRECT_ERROR, slack=_NEXT_ERROR / _MOVED_ERROR,
        ):  # fmt: skip
            if max(deflation.errors) <= _MOVED_ERROR or budget.expired:
                break
        means, values = bulk.objectives(deflation.top, deflation.bottom, deflation.rank)
        mean, value = float(means[deflation.from_top]), float(values[deflation.from_top])
        if not isinstance(base, FamilyMetric):
            return Point(deflation, mean, value, np.empty(0))
        family, gradient = base.family, np.empty(0)
        if projection is not None:
            outliers, V = deflation.outliers
            explained = family.project_outer(V * (outliers - mean), V)
            gradient = family.pack(family.identity_tangent())
            gradient -= (family.pack(projection) - family.pack(explained)) / mean
        return Point(deflation, mean, value + base.logdet(), gradient)


class _Bulk:
    """The eigenvalues of H̃ that stay, known by their sum."""

    def __init__(self, framed: Framed, trace: float | None, rng: np.random.Generator) -> None:
        self._size, self._trace = framed.size, trace
        if trace is None:
            self._framed = framed
            self._probes = rng.choice([-1.0, 1.0], (framed.size, _TRACE_PROBES))

    def objectives(self, top: Eigenpairs, bottom: Eigenpairs, rank: int) -> tuple[Array, Array]:
        """With 0, 1, …, `rank` moved at the top: the mean m, and Σ log θ + (d − R) log m."""

        def over_moved(at_top: Array, at_bottom: Array) -> Array:
            return np.r_[0, at_top[:rank].cumsum()] + np.r_[0, at_bottom[:rank].cumsum()][::-1]

        # From the small end up, since the largest eigenvalues may dwarf all the others together.
        staying = np.r_[top.values[:rank][::-1].cumsum()[::-1], 0]
        staying += self._below(top.values[:rank], top.vectors[:, :rank])
        staying -= np.r_[0, bottom.values[:rank].cumsum()][::-1]
        ends = np.sort([bottom.values[rank::-1], top.values[: rank + 1]], axis=0)
        means = np.clip(staying / (self._size - rank), *ends)
        logs = over_moved(np.log(top.values), np.log(bottom.values))
        return means, logs + (self._size - rank) * np.log(means)

    def _below(self, values: Array, vectors: Array) -> float:
        """The trace of H̃ outside these vectors."""
        if self._trace is not None:
            return self._trace - math.fsum(values)
        Z = self._probes - vectors @ (vectors.T @ self._probes)
        return float(np.vdot(Z, self._framed @ Z) / np.vdot(Z, Z)) * (self._size - len(values))
