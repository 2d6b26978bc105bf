"""Newton steps on the matrices that seem to bind, while the others are only measured."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from kappastar.certificates.witnesses import Cut
from kappastar.families import FamilyMetric
from kappastar.families.exp import blockwise
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, finished
from kappastar.search.balancing import Columns, overlap
from kappastar.search.dense.newton import begin, follow, least_k, step_cost, total_gap
from kappastar.search.dense.opening import Opening, entered
from kappastar.search.dense.point import PrimalDual
from kappastar.search.iterate import Iterate, LowerBound, Start
from kappastar.search.multipliers import witness_columns
from kappastar.search.several.lifted import Lifted

# The set starts with this many matrices, and each time grows by between these two factors.
_FIRST_COUNT, _LEAST_GROWTH, _MOST_GROWTH = 8, 1.25, 4
# A cold start has K this many times the worst κ. A bracket narrower than the second is warm.
_COLD_ROOM, _WARM_WIDTH = 2.0, 0.3
# A warm start that stalls without this gain in the width is followed by a cold one.
_WARM_GAIN = 100
# All matrices are measured when the gap first falls below this, and each time it has fallen by
# the second factor since. From the third multiple of `tol` on, every step may be the last.
_FIRST_LOOK, _NEXT_LOOK, _NEAR_TOL = 0.1, 0.03, 1.2
# Rebalancing may lose this share of the gap. It cannot be trusted to lose less than the second.
_LOSS_SHARE, _LEAST_LOSS = 0.05, 3e-8


def working_set(
    lifted: Lifted,
    entries: Sequence[SPDMatrix],
    tol: float,
    seed: int,
    budget: Budget,
    start: Start,
) -> Iterator[Iterate]:
    """Iterates of the lifted problem; none if the start leaves a matrix too ill-conditioned."""
    return _WorkingSet(lifted, entries, tol, seed, budget).run(start)


class _WorkingSet:
    """A lower bound for some of the matrices holds for all, so the set may be any."""

    def __init__(
        self, lifted: Lifted, entries: Sequence[SPDMatrix], tol: float, seed: int, budget: Budget
    ) -> None:
        self._lifted, self._entries, self._tol = lifted, entries, tol
        self._seed, self._budget = seed, budget
        self._members: list[int] = []
        self._known: dict[int, tuple[Array, Array]] = {}
        """Factors of multipliers, in the frame of the last measurement."""
        self._openings: list[Opening] = []
        self._best = Iterate(lifted.family.unit(), 1.0, math.inf, 0.0)

    def run(self, start: Start) -> Iterator[Iterate]:
        self._measure(self._lifted.shared_part(start.metric))
        if not all(opening.is_resolved for opening in self._openings):
            return
        self._resume(start)
        yield self._best
        self._grow(self._best.lower if self._known else math.inf)
        while True:
            count, width = len(self._members), self._best.width
            is_warm = bool(self._known) and self._excess() <= _WARM_WIDTH
            yield from self._descend(is_warm)
            if len(self._members) == count:
                if not is_warm or self._best.width < width / _WARM_GAIN:
                    return
                self._known = {}

    def _descend(self, is_warm: bool) -> Iterator[Iterate]:
        """Follow the path of the set, until it ends or a matrix outside the set is the worst."""
        budget, openings = self._budget, [self._openings[i] for i in self._members]
        step = step_cost(self._lifted.shared, len(openings))
        begin(step / 2, budget)
        if is_warm:
            none = (np.zeros((self._lifted.shared.size, 1)),) * 2
            known = [self._known.get(i, none) for i in self._members]
            first = entered(openings, 1 + max(self._excess(), 1e-12) / 2, known)
        else:
            first = entered(openings, _COLD_ROOM, None)
        next_look, unseen = _FIRST_LOOK, None
        for points in islice(follow(least_k, first, self._seed, budget), 1, None):
            gap, unseen = total_gap(points), points
            if gap <= max(next_look, _NEAR_TOL * self._tol) or not budget.affords(2 * step):
                next_look, unseen = _NEXT_LOOK * gap, None
                if self._look(points):
                    yield self._best
                    return
            yield self._best
        if unseen is not None:
            self._look(unseen)
            yield self._best

    def _look(self, points: Sequence[PrimalDual]) -> bool:
        """Take both bounds from the points. Returns whether the set had to grow."""
        K, gap, pairs = points[0].K, total_gap(points), zip(self._members, points, strict=True)
        self._measure(points[0].metric)
        self._known = {i: (point.floor.columns, point.ceiling.columns) for i, point in pairs}
        self._best = self._best.with_lower(self._bound(points))
        outside = np.delete(self._kappas(), self._members)
        if outside.max(initial=0) <= K:
            return False
        self._grow(K * math.exp(-gap))
        return True

    def _measure(self, metric: FamilyMetric) -> None:
        self._openings = [Opening(matrix, metric, self._budget) for matrix in self._entries]
        if all(opening.is_resolved for opening in self._openings):
            found = self._lifted.iterate([opening.iterate for opening in self._openings])
            self._best = self._best.with_upper(found)

    def _kappas(self) -> Array:
        return np.array([opening.iterate.upper for opening in self._openings])

    def _excess(self) -> float:
        """How far the metric that was measured last is above the lower bound."""
        return float(self._kappas().max() / self._best.lower - 1)

    def _grow(self, level: float) -> None:
        """Add the worst matrices: those above the level, within the limits on growth."""
        kappas, count = self._kappas(), len(self._members)
        outside = [int(i) for i in np.argsort(-kappas, kind="stable") if i not in self._members]
        wanted = count + int((kappas[outside] >= level).sum())
        most = _MOST_GROWTH * count if count else len(kappas)
        total = max(min(wanted, most), math.ceil(_LEAST_GROWTH * count), _FIRST_COUNT)
        self._members += outside[: total - count]

    def _resume(self, start: Start) -> None:
        """Take the bound that an earlier witness gives here, and its multipliers."""
        lifted, budget, metric = self._lifted, self._budget, self._best.metric
        assert isinstance(metric, FamilyMetric)
        size = lifted.shared.size
        columns = finished(
            witness_columns(lifted.matrix, start.witness, lifted.family, size, budget)
        )
        if columns is None:
            return
        loss = max(_LOSS_SHARE * (start.width or self._tol), _LEAST_LOSS)
        self._best = self._best.with_lower(finished(columns.bound(loss, budget)))
        columns = columns.carried(metric)
        Ys, Vs = (np.split(M, len(self._entries)) for M in (columns.Y, columns.V))
        self._known = {i: pair for i, pair in enumerate(zip(Ys, Vs, strict=True)) if pair[0].any()}

    def _bound(self, points: Sequence[PrimalDual]) -> LowerBound:
        """By the cut of the multipliers, rebalanced if their imbalance would cost too much."""
        members, columns = list(self._members), self._columns(points)
        family, loss = columns.metric.family, max(_LOSS_SHARE * total_gap(points), _LEAST_LOSS)
        V, Y = (M / np.linalg.norm(M) for M in (columns.V, columns.Y))
        residual = blockwise(np.subtract, family.project_outer(Y, Y), family.project_outer(V, V))
        rho = max(math.sqrt(family.size) * family.norm(residual) / 2, 1e-16)
        # What the checker takes off a thin cut.
        charge = rho * overlap(family) * (1 + math.log(1 + points[0].K / rho))
        bound = LowerBound(columns.quotient * math.exp(-charge), columns.cut)
        if charge > loss:
            balanced = finished(columns.bound(loss, self._budget))
            bound = balanced if balanced.value > bound.value else bound

        def witness() -> Cut:
            cut = bound.witness()
            assert isinstance(cut, Cut)
            return widened(cut, members, len(self._entries))

        return LowerBound(bound.value, witness)

    def _columns(self, points: Sequence[PrimalDual]) -> Columns:
        """The multipliers, for the problem that is lifted from the set alone."""
        each = [point.columns() for point in points]
        logs = np.array([own.metric.logdet() for own in each]) / self._lifted.shared.size
        subset = self._lifted.among(self._members)
        member = subset.member(each[0].metric, np.exp(logs - logs[0]).tolist())
        X, V, Y = map(np.concatenate, zip(*((own.X, own.V, own.Y) for own in each), strict=True))
        return Columns(member, X, V, Y, sum(own.energy for own in each))


def widened(cut: Cut, members: Sequence[int], count: int) -> Cut:
    """A cut of these matrices as one of all, with no weight on the others."""

    def among_all(M: Array, filling: float) -> Array:
        whole = np.full((count, len(M) // len(members), *M.shape[1:]), filling)
        whole[list(members)] = M.reshape(len(members), -1, *M.shape[1:])
        return whole.reshape(-1, *M.shape[1:])

    frame = [among_all(cut.frame[0], 1.0), *cut.frame[1:]]
    return replace(cut, frame=frame, X=among_all(cut.X, 0.0), Y=among_all(cut.Y, 0.0))
