"""The least κ of a family, and the κ of any metric, for one C at any damping."""

import math
from dataclasses import replace
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.best import best
from kappastar.analysis.damped.condition import Floor, Peak, estimate_condition, peak_of
from kappastar.analysis.damped.marginals import Marginals
from kappastar.families import ExpFamily, Family, Metric
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, finished
from kappastar.search.blocks.signs import scrambled_pair

# The marginals' metric is tried with the damping times each of these, while time lasts.
_SOFTENINGS = (1.0, 8.0, 1 / 8, 64.0)
# With no damping, its factors still need this much, relative to the top eigenvalue.
_LEAST_DAMPING = 1e-8
# Those metrics differ by more than this, so they are measured no finer.
_CANDIDATE_TOL = 0.05
# The share of a bracket's time, and of its width, for the metric's own largest eigenvalue.
_PEAK_SHARE = 0.25
# The share of all its time for the marginals and their compression.
_MARGINALS_SHARE = 0.1
# With time for fewer products than this, a measurement would end with nothing to show.
_LEAST_MEASURING = 60
# With time for fewer than this, `best` would not catch up with the first bracket.
_LEAST_SEARCH = 4000


class DampedOperator:
    """C with about these extreme eigenvalues and at most this rank, to be studied for `seconds`."""

    def __init__(
        self,
        C: LinearOperator,
        ends: tuple[float, float],
        rank_limit: int,
        seed: int,
        seconds: float,
    ) -> None:
        self._C, self._ends, self._rank_limit, self._seed = C, ends, rank_limit, seed
        self._peaks: WeakKeyDictionary[Metric, Peak] = WeakKeyDictionary()
        self._matrices: dict[float, SPDMatrix] = {}
        clock = Budget()
        C @ np.ones((C.shape[0], 2))
        self._product_seconds = max(clock.seconds / 2, 1e-9)
        self._marginals_products = _MARGINALS_SHARE * seconds / self._product_seconds

    def matrix(self, damping: float) -> SPDMatrix:
        return self._matrices.setdefault(damping, SPDMatrix(self._C, shift=damping))

    def condition(
        self, metric: Metric, damping: float, tol: float, budget: Budget, give_up: float = math.inf
    ) -> tuple[float, float]:
        rng, (bottom, top) = np.random.default_rng(self._seed), self._ends
        if metric not in self._peaks:
            self._peaks[metric] = peak_of(metric, _PEAK_SHARE * tol, budget.share(_PEAK_SHARE), rng)
        # Negative curvature counts twice, since its estimate errs high.
        least = max(0.0, damping + min(0.0, 2 * bottom))
        is_attained = least > 0 and self._rank_limit < metric.shape[0]
        floor = Floor(least, is_attained, (top + damping) / (least or bottom + damping))
        H = self.matrix(damping)
        return estimate_condition(H, metric, self._peaks[metric], floor, tol, budget, rng, give_up)

    def threshold(
        self,
        family: Family,
        damping: float,
        tol: float,
        budget: Budget,
        upper: float,
        cutoff: Budget,
    ) -> tuple[float, float, Metric | None]:
        """The bracket, given the `upper` end of some member, and a better member if one is found.

        A first lower end is found however short the budget, unless the cutoff has passed too.
        """
        lower = 1.0
        metric: Metric | None = None
        if isinstance(family, ExpFamily):
            lower = self._lower_bound(family, damping, cutoff)
            least = max(damping, _LEAST_DAMPING * self._ends[1])
            for softening in _SOFTENINGS:
                has_time = budget.left > _LEAST_MEASURING * self._product_seconds
                if upper <= (1 + tol) * lower or not has_time:
                    break
                candidate = self._marginals.metric(family, softening * least)
                found = self.condition(candidate, damping, max(tol, _CANDIDATE_TOL), budget, upper)
                upper, metric = (found[1], candidate) if found[1] < upper else (upper, metric)
        if upper > (1 + tol) * lower and budget.left >= _LEAST_SEARCH * self._product_seconds:
            H = self.matrix(damping)
            if family.is_diagonal:
                # An even diagonal keeps the solver from equilibrating, which has just been tried.
                H = replace(H, known_diagonal=np.ones(family.size))
            search = best(H, family, tol=tol, time_limit=budget.left, seed=self._seed, start=metric)
            lower = max(lower, search.lower)
            if search.upper < upper:
                upper, metric = search.upper, search.metric
        return min(lower, upper), upper, metric

    def _lower_bound(self, family: ExpFamily, damping: float, cutoff: Budget) -> float:
        if family.widest_block > 1:
            return self._marginals.lower_bound(family, damping, cutoff)
        H = self.matrix(damping)
        X, Y = finished(scrambled_pair(H, np.random.default_rng(self._seed)))
        return max(1.0, float(np.vdot(X, H @ X) / np.vdot(Y, H @ Y)))

    @cached_property
    def _marginals(self) -> Marginals:
        return Marginals(self._C, self._marginals_products, self._seed)
