"""The search for a shared metric: which solvers run, and how their iterates are proved."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kappastar.analysis.routes import Stage, can_use_dense, with_entries
from kappastar.analysis.search import Limits, Search
from kappastar.certificates.certificate import Certificate
from kappastar.certificates.earlier import proved_ends
from kappastar.certificates.ends import LowerEnd, UpperEnd
from kappastar.certificates.planning import proof_cost
from kappastar.certificates.prover import estimated_upper, prove_joint_cut
from kappastar.certificates.witnesses import Cut
from kappastar.errors import InputError
from kappastar.families import ExpFamily, Family, FamilyMetric, Metric
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.several import Named, blaming
from kappastar.runtime.budget import Budget
from kappastar.runtime.memory import memory_limit
from kappastar.runtime.threads import on_numpy_threads
from kappastar.search.iterate import Iterate, Start
from kappastar.search.kronecker import from_products
from kappastar.search.several.lifted import Lifted
from kappastar.search.several.thin import is_newton_due, thin_rounds
from kappastar.search.several.working_set import working_set

# Up to this size Newton steps come first.
_SMALL_SIZE = 100
# Wider blocks need so many columns that the multipliers are no longer thin.
_WIDEST_THIN = 16
# Newton steps hold about this many d × d arrays for each matrix.
_ARRAYS_EACH = 32
# Each matrix's κ is measured to this share of `tol`. Without a proof, that gets this share of the
# time limit more.
_ERROR_SHARE, _GRACE = 0.1, 0.4
_STAGE = "shared metric"


@dataclass(frozen=True)
class SharedUpperEnd(UpperEnd):
    """The worst of the upper ends of one metric, where `floor` in `each` is the matrix's scale."""

    each: Sequence[UpperEnd] = ()

    @property
    def proved(self) -> bool:
        return all(own.proved for own in self.each)


class SeveralSearch(Search):
    """A search on the lifted problem. A list of one matrix takes that matrix's usual route."""

    family: ExpFamily
    lifted: Lifted
    """Made once the matrices are prepared."""

    def __init__(self, given: Named, family: Family, limits: Limits) -> None:
        if not isinstance(family, ExpFamily):
            raise InputError(
                f"several matrices cannot share a {family} metric. Use a scalar, diagonal, block, "
                "full or Kronecker family, or give one matrix at a time"
            )
        super().__init__(given.matrices[0], family, limits)
        self.matrices, self.names = given
        self._asked = limits.tol, limits.seed, limits.budget
        self._is_single = len(self.matrices) == 1

    def _proved_ends(self, certificate: Certificate) -> tuple[LowerEnd, UpperEnd | None]:
        lower, each = proved_ends(self.matrices, certificate)
        return lower, _worst(each) if each else None

    def stages(self, start: Start | None) -> Iterator[Stage]:
        asked, budget = self._asked, self.limits.budget
        self._prepare(budget)
        lifted = self.lifted
        if self._is_single:
            yield from super().stages(start)
            return
        rng = np.random.default_rng(self.limits.seed)
        first = lifted.mean_baseline(rng, budget) if start is None else start.metric
        assert isinstance(first, FamilyMetric)
        start = Start(lifted.levelled(first, rng, budget), start.witness if start else None)
        if self._can_use_dense():
            # As one stage, since a proof at the hand-over would be thrown away.
            yield Stage(_STAGE, self.matrices, self._ending_in_newton_steps(start))
            return
        if lifted.shared.is_linear and lifted.shared.widest_block <= _WIDEST_THIN:
            rounds = thin_rounds(lifted, *asked, start, before_newton=False)
            yield Stage(_STAGE, self.matrices, on_numpy_threads(rounds))
            start = self.latest().as_start()
        yield Stage(_STAGE, self.matrices, self._from_products(start))

    def _prepare(self, budget: Budget) -> None:
        self.matrices = self._each(lambda matrix: matrix.prepared(budget))
        self.lifted = Lifted(Named(self.matrices, self.names), self.family)

    def _each(self, change: Callable[[SPDMatrix], SPDMatrix]) -> list[SPDMatrix]:
        changed = []
        for name, matrix in zip(self.names, self.matrices, strict=True):
            with blaming(name):
                changed.append(change(matrix))
        return changed

    def _ending_in_newton_steps(self, start: Start) -> Iterator[Iterate]:
        lifted, asked, (tol, _, budget) = self.lifted, self._asked, self._asked
        if self.family.size <= _SMALL_SIZE or any(matrix.is_operator for matrix in self.matrices):
            yield from working_set(lifted, self._each(with_entries), *asked, start)
            if self.iterations:
                return
        if lifted.shared.is_linear:
            yield from on_numpy_threads(thin_rounds(lifted, *asked, start, before_newton=True))
        else:
            began = budget.work
            for iterate in self._from_products(start):
                yield iterate
                if is_newton_due(lifted, len(self.matrices), iterate, tol, began, budget):
                    break
        yield from working_set(lifted, self._each(with_entries), *asked, self.latest().as_start())

    def _from_products(self, start: Start) -> Iterator[Iterate]:
        lifted = self.lifted
        try:
            yield from on_numpy_threads(
                from_products(lifted.matrix, lifted.family, *self._asked, start)
            )
        except InputError:
            # That solver sees one matrix. Measured apart, the one at fault is named.
            self._estimates(lifted.shared_part(start.metric), self.limits.budget)
            raise

    def _can_use_dense(self) -> bool:
        family, limits = self.family, self.limits
        fits = 8.0 * _ARRAYS_EACH * len(self.matrices) * family.size**2 <= memory_limit()
        return fits and all(can_use_dense(matrix, family, limits.tol) for matrix in self.matrices)

    def _shared(self, metric: Metric) -> Metric:
        return metric if self._is_single else self.lifted.shared_part(metric)

    def _proof_cost(self, metric: Metric) -> float:
        shared, prove = self._shared(metric), self.limits.prove
        return sum(proof_cost(matrix, shared, factorise=prove) for matrix in self.matrices)

    def _lower_end(self, iterate: Iterate) -> LowerEnd:
        if self._is_single:
            return super()._lower_end(iterate)
        cut = iterate.witness()
        if not isinstance(cut, Cut):
            return LowerEnd()
        return prove_joint_cut(self.matrices, self.family, cut, self.limits.tol)

    def _upper_end(self, iterate: Iterate) -> SharedUpperEnd:
        limits = self.limits
        postponed = sum(matrix.postponed_work for matrix in self.matrices)
        budget = limits.for_proof(postponed + self._proof_cost(iterate.metric))
        if not limits.prove:
            budget = budget.share(1, at_least=_GRACE * budget.time_limit)
        elif postponed:
            self._prepare(budget)  # those that there was no time to factor
        estimates = self._estimates(self._shared(iterate.metric), budget)
        pairs = zip(self.matrices, estimates, strict=True)
        each = [limits.on(budget).upper_end(*pair, rescale=False) for pair in pairs]
        worst = max(own.top / own.bottom for own in estimates)
        refuted = worst > iterate.upper * (1 + limits.tol) or any(own.refuted for own in each)
        return replace(_worst(each), refuted=refuted)

    def _estimate(self, iterate: Iterate) -> SharedUpperEnd:
        found = self._estimates(self._shared(iterate.metric), Budget(0))
        ends = [(own.metric, own.bottom, own.top, own.accuracy) for own in found]
        return _worst([estimated_upper(*own, rescale=False) for own in ends])

    def _estimates(self, metric: Metric, budget: Budget) -> list[Iterate]:
        """Each matrix's eigenvalues, under the multiple of the metric that makes the least 1."""
        assert isinstance(metric, FamilyMetric)
        rng = np.random.default_rng(self.limits.seed)
        found = self.lifted.measured(metric, _ERROR_SHARE * self.limits.tol, rng, budget)
        least = min(own.bottom for own in found)
        metric = metric.scaled(least)
        return [Iterate(metric, own.bottom / least, own.top / least, own.accuracy) for own in found]


def _worst(each: Sequence[UpperEnd]) -> SharedUpperEnd:
    return SharedUpperEnd(each[0].metric, max(own.value for own in each), each=each)
