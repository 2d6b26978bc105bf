"""Which of several metrics is best, at the price of measuring only one of them well."""

from collections.abc import Callable, Sequence

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.linalg.extremes import RISK, Extremes
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.remedies import not_definite
from kappastar.runtime.budget import Budget, Task

# Once a proof has found an estimate wrong, later ones take this much of the usual risk.
_RISK_SHARE_ONCE_REFUTED = 1e-4


class Entrant(Extremes):
    """A metric, and what is known of its spectrum."""

    def __init__(
        self, framed: Framed, metric: FamilyMetric, rng: np.random.Generator, risk: float
    ) -> None:
        self.metric = metric
        super().__init__(framed, rng, risk=risk)


class Race:
    """The first metric gives way only to one that is better for certain."""

    def __init__(
        self, matrix: SPDMatrix, first: FamilyMetric, rng: np.random.Generator, budget: Budget
    ) -> None:
        self._matrix, self._rng, self._budget, self._risk = matrix, rng, budget, RISK
        self._first = first
        self.holder = self._entrant(first)
        self._rivals: list[Entrant] = []

    @property
    def leader(self) -> Entrant:
        """The one with the least Ritz ratio. That errs low, so the others are no better."""
        return min([self.holder, *self._rivals], key=lambda one: one.ratio)

    @property
    def best(self) -> Entrant:
        """The answer if the time were up now."""
        return min(self.holder, self.leader, key=lambda one: one.upper)

    def enter(self, metrics: Sequence[FamilyMetric]) -> Task[None]:
        for metric in metrics:
            self._rivals.append(self._entrant(metric))
            yield

    def settle(self, is_enough: Callable[[Extremes], bool]) -> Task[None]:
        """Measure whichever leads until that is enough, and drop the rest."""
        while True:
            leader = self.leader
            if not is_enough(leader) and (yield from leader.improve()):
                continue
            if leader is self.holder or leader.upper < self._to_beat():
                break
            if self.holder.error > leader.error and (yield from self.holder.improve()):
                continue
            self._rivals = [rival for rival in self._rivals if rival is not leader]
        self.holder, self._rivals = leader, []
        if leader.is_singular:
            raise self._refusal(leader)

    def refute(self) -> None:
        """Measure the holder afresh, with more care."""
        self._risk = _RISK_SHARE_ONCE_REFUTED * RISK
        self.holder, self._rivals = self._entrant(self.best.metric), []

    def _to_beat(self) -> float:
        return self.holder.ratio if self.holder.metric is self._first else self.holder.upper

    def _entrant(self, metric: FamilyMetric) -> Entrant:
        return Entrant(Framed(self._matrix, metric, self._budget), metric, self._rng, self._risk)

    def _refusal(self, entrant: Entrant) -> Exception:
        vectors = entrant.metric.whiten(np.column_stack(entrant.vectors()), transpose=True)
        quotients = (vectors * (self._matrix @ vectors)).sum(axis=0) / (vectors**2).sum(axis=0)
        return not_definite(
            quotients.min(), quotients.max(), self._matrix.precision, self._matrix.shift
        )
