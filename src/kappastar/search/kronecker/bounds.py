"""The best lower bound so far: where its multipliers come from, and how many columns they have."""

import math
from collections.abc import Callable

import numpy as np

from kappastar.certificates.witnesses import Witness
from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, Task
from kappastar.search.balancing import Columns
from kappastar.search.blocks.signs import scrambled_pair
from kappastar.search.iterate import LowerBound
from kappastar.search.kronecker.compression import FIRST_SIZE, Compression
from kappastar.search.kronecker.descent import Descent
from kappastar.search.kronecker.probes import Responses
from kappastar.search.kronecker.race import Entrant
from kappastar.search.kronecker.samples import resolving_steps, sample_ends
from kappastar.search.multipliers import Multipliers, witness_columns

# Full factors need two columns to be balanced. From the second number on, G may be good too.
_LEAST_COLUMNS, _AMPLE_COLUMNS, _MOST_COLUMNS = 2, 32, 512
# V and Y have at most this many numbers each, which with their copies is about 0.5 GB.
_MOST_NUMBERS = 2**22
# With a factor, the first columns are as many as this work a round allows, up to this number.
_FIRST_ROUND_WORK, _MOST_FIRST_COLUMNS = 0.1, 64
# Rounds in any stage; before the momentum's first swing has passed; before more columns would help.
_LEAST_ROUNDS, _SETTLING_ROUNDS, _ROUNDS_TO_WIDEN = 2, 10, 50
# The bound has levelled off once a stage closes less than this share of the bracket.
_LEVEL = 0.1
# Columns from Lanczos are samples of H̃ to this power, and of its inverse. Sharper ones lose
# directions that take many rounds to regain.
_SAMPLE_POWER = 8.0
# A first measurement takes about this many products times √κ. The first bound may take as many.
_MEASURING_STEPS = 12
# A first bound below κ to this power has missed what makes the problem hard.
_POOR_EXPONENT = 0.4
# A witness's imbalance may cost this share of `tol`, or this share of a wider bracket.
_LOSS_OF_TOL, _LOSS_OF_WIDTH = 0.05, 0.01


class Bounds:
    def __init__(
        self,
        matrix: SPDMatrix,
        family: ExpFamily,
        tol: float,
        width: Callable[[], float],
        rng: np.random.Generator,
        budget: Budget,
    ) -> None:
        """`width` gives that of the bracket, in log κ."""
        self._matrix, self._family, self._tol, self._width = matrix, family, tol, width
        self._rng, self._budget = rng, budget
        self.best, self._is_level = LowerBound(), False
        self._multipliers: Multipliers | None = None
        self._compression: Compression | None = None
        self._compressed = 0.0
        most = min(_MOST_COLUMNS, matrix.size // 2, _MOST_NUMBERS // matrix.size)
        self._most_columns = max(most, _LEAST_COLUMNS)

    @property
    def finds_metrics(self) -> bool:
        """Whether the multipliers have columns enough for their metric to be worth measuring."""
        ample = min(_AMPLE_COLUMNS, self._matrix.size // 2)
        return self._multipliers is not None and self._multipliers.columns >= ample

    @property
    def is_spent(self) -> bool:
        """Whether neither more rounds nor more columns are likely to help."""
        multipliers = self._multipliers
        if multipliers is None or multipliers.rounds_at_this_width < _ROUNDS_TO_WIDEN:
            return False
        return self._is_level and multipliers.columns >= self._most_columns

    def resume(self, witness: Witness | None, metric: FamilyMetric) -> Task[None]:
        """Take the bound that an earlier witness gives here, and go on from its columns."""
        matrix, budget = self._matrix, self._budget
        most = self._most_columns
        columns = yield from witness_columns(matrix, witness, self._family, most, budget)
        if columns is not None:
            yield from self._offer(columns)
            columns = columns.carried(metric)
            self._multipliers = Multipliers(matrix, metric, columns.V, columns.Y, budget)

    def open(self, leader: Entrant, responses: Responses | None = None) -> Task[None]:
        """A first bound, by the quickest way that the family and the matrix allow."""
        matrix, ratio = self._matrix, leader.ratio
        # Without a factor, multipliers are slow to reach the bottom of the spectrum.
        if responses is not None and matrix.inverse is None:
            self._compression = Compression(matrix, responses, self._budget)
            yield from self._compress(ratio)
        if self.best.value < ratio**_POOR_EXPONENT or (matrix.inverse and not self._multipliers):
            V, Y = yield from self._first_columns(leader)
            self._multipliers = Multipliers(matrix, leader.metric, V, Y, self._budget)
            yield from self._ascend(self._multipliers, lambda: False, math.inf)

    def improve(
        self, goes_on: Callable[[], bool], holder: Entrant, goal: float, descent: Descent | None
    ) -> Task[list[FamilyMetric]]:
        """Raise the bound while `goes_on`, or to within the goal. Returns metrics to measure."""
        before, enough = self.best.value, holder.upper / (1 + goal)
        if self._compressed >= before and goes_on():
            yield from self._compress(holder.ratio)
        multipliers = self._multipliers
        if multipliers is None:
            assert descent is not None
            # Near the optimum, the descent's samples are near the optimal multipliers.
            metric = descent.average
            V, Y = descent.samples(metric, _LEAST_COLUMNS)
            multipliers = self._multipliers = Multipliers(self._matrix, metric, V, Y, self._budget)
        elif self._is_level and multipliers.rounds_at_this_width >= _ROUNDS_TO_WIDEN:
            self._widen(multipliers, descent)
        yield from self._ascend(multipliers, goes_on, enough)
        self._is_level = math.log(self.best.value / before) < _LEVEL * self._width()
        return [multipliers.metric] if self.finds_metrics else []

    def _first_columns(self, leader: Entrant) -> Task[tuple[Array, Array]]:
        size, rng = self._matrix.size, self._rng
        framed = Framed(self._matrix, leader.metric, self._budget)
        if framed.inverse is not None:  # then a few rounds filter any noise
            most = min(_MOST_FIRST_COLUMNS, self._most_columns)
            # Balancing costs about as much again as the products and solves.
            work = 2 * (framed.product_cost(most) + framed.solve_cost(most))
            count = int(np.clip(most * _FIRST_ROUND_WORK / work, _LEAST_COLUMNS, most))
            return rng.standard_normal((size, count)), rng.standard_normal((size, count))
        if self._family.widest_block == 1:
            return (yield from scrambled_pair(framed, rng))
        V, Y = np.empty((2, size, _LEAST_COLUMNS))
        for i in range(_LEAST_COLUMNS):
            steps = resolving_steps(framed, leader.ratio)
            samples = yield from sample_ends(framed, rng.standard_normal(size), steps)
            V[:, [i]], Y[:, [i]] = samples.columns(_SAMPLE_POWER)
        return V, Y

    def _widen(self, multipliers: Multipliers, descent: Descent | None) -> None:
        count = min(multipliers.columns, self._most_columns - multipliers.columns)
        if count > 0 and descent is not None and not self.finds_metrics:
            multipliers.widen(*descent.samples(multipliers.metric, count))
        elif count > 0:
            multipliers.widen(*self._rng.standard_normal((2, self._matrix.size, count)))

    def _ascend(
        self, multipliers: Multipliers, goes_on: Callable[[], bool], enough: float
    ) -> Task[None]:
        is_cheap = self._matrix.inverse is not None and self.best.value < enough * (1 - self._tol)
        rounds = multipliers.rounds + (_SETTLING_ROUNDS if is_cheap else _LEAST_ROUNDS)
        while multipliers.rounds < rounds or goes_on():
            columns = yield from multipliers.round(for_bound=not self.finds_metrics)
            if self.best.value < enough <= columns.quotient:
                yield from self._offer(columns)
                if self.best.value >= enough:
                    return
                enough = math.inf
        yield from self._offer(columns)

    def _compress(self, kappa: float) -> Task[None]:
        """At the first size, and at all that cost less than measuring a metric with this κ."""
        compression, largest = self._compression, max(_MEASURING_STEPS * kappa**0.5, FIRST_SIZE)
        while compression is not None and compression.next_size <= largest:
            before = self.best.value
            self._keep((yield from compression.grow(self._loss(), self._rng)))
            if self.best.value > max(before, kappa**_POOR_EXPONENT):
                # Multipliers that were short of this are in a poor place to go on from.
                self._compressed, self._multipliers = self.best.value, None

    def _offer(self, columns: Columns) -> Task[None]:
        self._keep((yield from columns.bound(self._loss(columns.quotient), self._budget)))

    def _loss(self, value: float = 1.0) -> float:
        width = self._width() - max(math.log(max(value, 1.0) / self.best.value), 0)
        return max(_LOSS_OF_TOL * self._tol, _LOSS_OF_WIDTH * min(width, 1.0))

    def _keep(self, bound: LowerBound) -> None:
        if bound.value > self.best.value:
            self.best = bound
