"""Choosing a family and a ridge on held-out pairs, by the work of a trajectory."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np

from kappastar.draws.fisher import Fitter, base_of, is_coupled
from kappastar.draws.pairs import MOST_HELD_OUT, Pairs
from kappastar.draws.sites import Sites
from kappastar.families import Diagonal, DirectSum, ExpFamily, Family, Full, Kronecker, Metric
from kappastar.families.cluster import Cluster
from kappastar.runtime.budget import Budget, cost

# For a posterior that is Gaussian, nearly so, and far from it.
RIDGES = (1e-7, 1e-3, 0.1)
# A block or a Kronecker factor is tried unasked up to this size. Fitting it costs the cube.
WIDEST_BLOCK = 256
# Wide enough for a group's varying effects, and a step still costs little more than a diagonal's.
_CLUSTER = 8
# Finding clusters takes time, though not memory, that grows as d².
_MOST_CLUSTERED = 10_000
FOLDS = 4
# Past this many entries in the draws, one fold is a large enough sample and the rest are slow.
_ONE_FOLD_ENTRIES = 4_000


class Candidate(NamedTuple):
    family: Family
    ridge: float


class CrossValidation:
    """Judges candidates by the work of their trajectories on pairs that their fits did not see."""

    def __init__(
        self,
        pairs: Pairs,
        step_cost: Callable[[Metric], float],
        budget: Budget | None = None,
        folds: int = FOLDS,
    ) -> None:
        used = min(folds, math.ceil(_ONE_FOLD_ENTRIES / pairs.X.size))
        self.folds = [
            (Fitter(seen, budget), held) for seen, held in islice(pairs.folds(FOLDS), used)
        ]
        self.step_cost = step_cost
        self.work: dict[Candidate, float] = {}
        self.spent = 0.0

    def best(
        self, families: Sequence[Family], allowance: float = math.inf, last: Candidate | None = None
    ) -> Candidate:
        """The best of those that the allowance of work pays to try. `last` was best before."""
        self.work, self.spent = {}, 0.0
        for candidate in self._likeliest_first(families, last):
            if candidate in self.work:
                continue
            price = sum(trial_cost(fitter, candidate) for fitter, _ in self.folds)
            if self.spent + price <= allowance or not self.work or candidate == last:
                self.work[candidate] = self._trajectory_cost(candidate)
                self.spent += price
        return min(self.work, key=self.work.__getitem__)

    def _likeliest_first(
        self, families: Sequence[Family], last: Candidate | None
    ) -> Iterator[Candidate]:
        """The last choice, each family at its ridge, the leader at each ridge, and the rest."""
        ridge = last.ridge if last and is_coupled(last.family) else RIDGES[1]
        yield _candidate(families[0], ridge)
        yield from [last] if last else []
        yield from (_candidate(f, ridge) for f in families if self._is_promising(f))
        if tried := [candidate for candidate in self.work if is_coupled(candidate.family)]:
            leader = min(tried, key=self.work.__getitem__).family
            yield from (Candidate(leader, ridge) for ridge in RIDGES)
        yield from (_candidate(f, r) for f in families if self._is_promising(f) for r in RIDGES)

    def _is_promising(self, family: Family) -> bool:
        """A correction is not, if its base has been tried and did no better than the first."""
        base, (first, work) = base_of(family), next(iter(self.work.items()))
        tried = [figure for candidate, figure in self.work.items() if candidate.family == base]
        return base is family or base == first.family or not tried or min(tried) < work

    def _trajectory_cost(self, candidate: Candidate) -> float:
        fits = [(fitter.fit(*candidate), held) for fitter, held in self.folds]
        steps = [held.whitened(metric).leapfrog_steps() for metric, held in fits]
        return geometric_mean(steps) * self.step_cost(fits[0][0])


def trial_cost(fitter: Fitter, candidate: Candidate) -> float:
    """The work of fitting it, and of the spectrum that judges it."""
    size = fitter.pairs.size
    side = min(size, 2 * min(fitter.pairs.count // (FOLDS - 1), MOST_HELD_OUT))
    return fitter.cost(*candidate) + cost(calls=5, flops=side**2 * (10 * side + 2 * size))


def _candidate(family: Family, ridge: float) -> Candidate:
    return Candidate(family, ridge if is_coupled(family) else RIDGES[-1])


def structures(sites: Sites) -> list[Family]:
    """The structures beyond a diagonal that are tried unasked."""
    clusters = [Cluster(sites.size, _CLUSTER)] if _CLUSTER < sites.size <= _MOST_CLUSTERED else []
    return [*clusters, *_kronecker_by_site(sites)]


def _kronecker_by_site(sites: Sites) -> list[Family]:
    """A factor for each axis of each site that has several, and a diagonal for other sites."""
    grids = [np.squeeze(site.columns) for site in sites.sites]
    grids = [grid for grid in grids if grid.ndim > 1 and min(grid.shape) <= WIDEST_BLOCK]
    if not grids:
        return []
    parts: list[ExpFamily] = [
        Kronecker(*(Full(n) if n <= WIDEST_BLOCK else Diagonal(n) for n in grid.shape))
        for grid in grids
    ]
    indices = [grid.ravel() for grid in grids]
    if (rest := np.setdiff1d(np.arange(sites.size), np.concatenate(indices))).size:
        parts, indices = [*parts, Diagonal(rest.size)], [*indices, rest]
    whole = DirectSum(*parts, indices=[rows.tolist() for rows in indices])
    return [parts[0] if len(parts) == 1 and whole.order is None else whole]
