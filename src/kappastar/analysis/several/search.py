"""The search for a shared metric: which solvers run, and how their iterates are proved."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from kappastar.analysis.routes import Stage, can_use_dense, route, with_entries
from kappastar.analysis.search import Limits, Search, Stop
from kappastar.certificates.prover import LowerEnd, UpperEnd, proof_cost, prove_upper
from kappastar.certificates.several import prove_joint_cut
from kappastar.certificates.witnesses import Cut
from kappastar.families import ExpFamily, FamilyMetric, Metric
from kappastar.linalg.budget import Budget, OutOfTime
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.memory import memory_limit
from kappastar.linalg.several import Named, blaming
from kappastar.solvers.dense.newton import step_cost
from kappastar.solvers.dense.threshold import hand_over_work
from kappastar.solvers.iterate import Iterate, Start
from kappastar.solvers.kronecker import from_products
from kappastar.solvers.several.lifted import Lifted
from kappastar.solvers.several.thin import thin_rounds
from kappastar.solvers.several.working_set import working_set
from kappastar.solvers.tasks import on_numpy_threads

# Up to this size Newton steps come first.
_SMALL_SIZE = 100
# Newton steps hold about this many d × d arrays for each matrix.
_ARRAYS_EACH = 32
# Each matrix's κ is measured to this share of `tol`. Without a proof, that gets this share of the
# time limit more.
_ERROR_SHARE, _GRACE = 0.1, 0.4
# With time for fewer Newton steps than this, first-order steps make better use of it.
_USEFUL_STEPS = 4


@dataclass(frozen=True)
class SharedUpperEnd(UpperEnd):
    """The worst of the upper ends of one metric, where `floor` in `each` is the matrix's scale."""

    each: Sequence[UpperEnd] = ()

    @property
    def proved(self) -> bool:
        return all(own.proved for own in self.each)


class SeveralSearch(Search):
    """A search on the lifted problem. A list of one matrix takes that matrix's usual route."""

    def __init__(self, given: Named, family: ExpFamily, limits: Limits) -> None:
        self.matrices: Sequence[SPDMatrix] = given.matrices
        self.names, self.lifted = given.names, Lifted(given, family)
        self._is_single = len(self.matrices) == 1
        super().__init__(self.matrices[0], family, limits)

    def solve(self, start: Start | None) -> Stop:
        return self.run(self._stages(start))

    def _stages(self, start: Start | None) -> Iterator[Stage]:
        limits = self.limits
        self._prepare(limits.budget)
        if self._is_single:
            asked = limits.tol, limits.seed, limits.budget
            yield from route(self.matrix, self.family, *asked, start, self.latest)
        else:
            # As one stage, since a proof at the hand-over would be thrown away.
            yield Stage("shared metric", self._iterates(start))

    def _prepare(self, budget: Budget) -> None:
        for name, matrix in zip(self.names, self.matrices, strict=True):
            with blaming(name):
                matrix.prepare(budget)

    def _iterates(self, start: Start | None) -> Iterator[Iterate]:
        lifted, budget = self.lifted, self.limits.budget
        asked, rng = (
            (self.limits.tol, self.limits.seed, budget),
            np.random.default_rng(self.limits.seed),
        )
        first = lifted.mean_baseline(rng, budget) if start is None else start.metric
        assert isinstance(first, FamilyMetric)
        start = Start(lifted.levelled(first, rng, budget), start.witness if start else None)
        dense = self._can_use_dense()
        if dense and (self.family.size <= _SMALL_SIZE or any(m.is_operator for m in self.matrices)):
            yield from working_set(lifted, self._entries(), *asked, start)
            if self.iterations:
                return
        if dense and lifted.shared.is_linear:
            yield from on_numpy_threads(thin_rounds(lifted, *asked, start))
        else:
            iterates = on_numpy_threads(from_products(lifted.matrix, lifted.family, *asked, start))
            yield from self._while_cheaper(iterates) if dense else iterates
        if dense:
            start = Start(self.latest().metric, self.latest().witness(), self.latest().width)
            yield from working_set(lifted, self._entries(), *asked, start)

    def _can_use_dense(self) -> bool:
        family, limits = self.lifted.shared, self.limits
        fits = 8.0 * _ARRAYS_EACH * len(self.matrices) * family.size**2 <= memory_limit()
        return fits and all(can_use_dense(matrix, family, limits.tol) for matrix in self.matrices)

    def _entries(self) -> list[SPDMatrix]:
        entries = []
        for name, matrix in zip(self.names, self.matrices, strict=True):
            with blaming(name):
                entries.append(with_entries(matrix))
        return entries

    def _while_cheaper(self, iterates: Iterator[Iterate]) -> Iterator[Iterate]:
        budget, family, count = self.limits.budget, self.lifted.shared, len(self.matrices)
        began, step = budget.work, step_cost(family, count)
        for iterate in iterates:
            yield iterate
            due = hand_over_work(family, self.latest().width, self.limits.tol) / step_cost(family)
            if budget.work - began > due * step and budget.affords(_USEFUL_STEPS * step):
                return

    def _shared(self, metric: Metric) -> Metric:
        return metric if self._is_single else self.lifted.shared_part(metric)

    def _proof_cost(self, metric: Metric) -> float:
        shared, prove = self._shared(metric), self.limits.prove
        return sum(proof_cost(matrix, shared, factorise=prove) for matrix in self.matrices)

    def _lower_end(self, iterate: Iterate) -> LowerEnd:
        if self._is_single:
            lower = super()._lower_end(iterate)
            return replace(lower, witness=lower.witness and lower.witness | {"matrices": [0]})
        cut = iterate.witness()
        if not isinstance(cut, Cut):
            return LowerEnd()
        return prove_joint_cut(self.matrices, self.family, cut, self.limits.tol)

    def _upper_end(self, iterate: Iterate) -> SharedUpperEnd:
        limits = self.limits
        postponed = sum(matrix.postponed_work for matrix in self.matrices)
        budget = limits.for_proof(postponed + self._proof_cost(iterate.metric))
        if limits.prove:
            self._prepare(budget)  # those that there was no time to factor
        else:
            budget = budget.share(1, at_least=_GRACE * budget.time_limit)
        estimates = self._estimates(self._shared(iterate.metric), budget)
        each = [
            self._proved(matrix, own, budget)
            for matrix, own in zip(self.matrices, estimates, strict=True)
        ]
        is_beyond = max(own.top / own.bottom for own in estimates) > iterate.upper * (
            1 + limits.tol
        )
        refuted = is_beyond or any(own.refuted for own in each)
        return replace(_worst(each), refuted=refuted)

    def estimate(self, iterate: Iterate) -> SharedUpperEnd:
        """At once and with no proof, for an iterate that Ctrl-C left unchecked."""
        estimates = self._estimates(self._shared(iterate.metric), Budget(0))
        return _worst([_unproved(own) for own in estimates])

    def _estimates(self, metric: Metric, budget: Budget) -> list[Iterate]:
        """Each matrix's eigenvalues, under the multiple of the metric that makes the least 1."""
        assert isinstance(metric, FamilyMetric)
        rng = np.random.default_rng(self.limits.seed)
        found = self.lifted.measured(metric, _ERROR_SHARE * self.limits.tol, rng, budget)
        least = min(own.bottom for own in found)
        metric = metric.scaled(least)
        return [Iterate(metric, own.bottom / least, own.top / least, own.accuracy) for own in found]

    def _proved(self, matrix: SPDMatrix, own: Iterate, budget: Budget) -> UpperEnd:
        ends, limits = (own.bottom, own.top, own.accuracy), self.limits
        with suppress(OutOfTime):
            return prove_upper(
                matrix, own.metric, *ends, limits.tol, budget, factorise=limits.prove, rescale=False
            )
        return _unproved(own)


def _unproved(own: Iterate) -> UpperEnd:
    return UpperEnd(own.metric, float(own.upper), floor=own.bottom / (1 + own.accuracy))


def _worst(each: Sequence[UpperEnd]) -> SharedUpperEnd:
    return SharedUpperEnd(each[0].metric, max(own.value for own in each), each=each)
