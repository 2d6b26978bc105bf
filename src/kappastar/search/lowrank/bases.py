"""A base metric and a correction of rank r together: the order of work.

The bases that enter the contest are the family's best, its average-case fit, and those fitted
together with the correction. A diagonal is also refitted to what the correction leaves, as in
principal-axis factor analysis. A lower end comes early, and `narrowing` closes what is then left.
"""

from collections.abc import Iterator

import numpy as np

from kappastar.families import Corrected, CorrectedMetric, ExpFamily, FamilyMetric, Metric
from kappastar.families.exp import cross_estimate
from kappastar.families.lowrank import Deflation, FactorAnalysis
from kappastar.linalg.arrays import Array
from kappastar.linalg.eigenpairs import is_direct, prepared_for_pairs
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, Task, finished
from kappastar.search.iterate import Iterate, Start
from kappastar.search.lowrank.contest import Contest, scaling_of
from kappastar.search.lowrank.interlacing import start_vectors
from kappastar.search.lowrank.narrowing import BaseSearch, Narrowing

# A refit goes on while κ falls by this share of the tolerance, with this many lapses allowed.
_WORTHWHILE_SHARE, _LAPSES, _MAX_REFITS = 0.25, 2, 60
# One refit shrinks no entry of the diagonal by more than this factor.
_LEAST_REMAINDER = 1e-3


def corrected(
    matrix: SPDMatrix,
    family: Corrected,
    tol: float,
    seed: int,
    budget: Budget | None = None,
    start: Start | None = None,
    *,
    base_search: BaseSearch,
    fixed_base: Metric | None = None,
) -> Iterator[Iterate]:
    """Begins with the best correction of the base's best, and is never worse.

    A start that beats the base's fit takes the place of that search. For a base that has only a
    fit, `fixed_base` takes the place of that.
    """
    budget, base = budget or Budget(), family.base
    matrix = prepared_for_pairs(matrix, family.rank + 1, budget)
    contest = Contest(matrix, family, tol, np.random.default_rng(seed), budget)
    if not isinstance(base, ExpFamily) or base.is_exact:
        vectors = None if start is None else start_vectors(start)
        fit = base.fit_metric(matrix, seed, budget) if fixed_base is None else fixed_base
        yield from contest.enter(fit, vectors)
        return
    rng = np.random.default_rng([seed, 1])
    usual = finished(base.first_guess(matrix, rng, budget))
    narrowing = Narrowing(contest, base_search, usual)
    witness = None if start is None else start.witness
    cross, is_exact = cross_estimate(matrix, usual, family.rank, rng, budget) or (None, False)
    if cross is not None and is_exact:
        yield from contest.enter(cross)
    if start is not None and (earlier := _base_of(start.metric, base)) is not None:
        deflation = yield from contest.enter(earlier, start_vectors(start))
        for iterate in contest.enter(usual, deflation.vectors):
            if budget.expired or contest.leader is not deflation:
                yield iterate
        if deflation.kappa <= (1 + tol) * contest.leader.kappa:
            yield from narrowing.open(witness)
            if deflation.is_decisive:
                analysis = FactorAnalysis(matrix, family, seed, budget)
                yield from _fitted_jointly(contest, analysis, analysis.resume(deflation))
            yield from narrowing.close(restarts=False)
            return
    yield from contest.enter(base_search(matrix, tol=tol))
    if not contest.leader.is_decisive:  # Otherwise a joint fit may do far better, and goes first.
        yield from narrowing.open(witness)
    yield from _plain_bases(contest, usual)
    if cross is not None:
        yield from contest.enter(cross)
    # For a large H that is far from the family, the refits of a diagonal leave this little to gain.
    is_small = is_direct(matrix.size, family.rank + 1)
    if contest.leader.is_decisive or is_small or not base.is_diagonal:
        analysis = FactorAnalysis(matrix, family, seed, budget)
        yield from _fitted_jointly(contest, analysis, analysis.run())
    yield from narrowing.open(witness)
    yield from narrowing.close(restarts=True)


def _base_of(metric: Metric, family: ExpFamily) -> Metric | None:
    base = metric.base if isinstance(metric, CorrectedMetric) else metric
    return base if base.family == family else None


def _fitted_jointly(
    contest: Contest, analysis: FactorAnalysis, task: Task[None]
) -> Iterator[Iterate]:
    for _ in task:
        yield contest.best
    found = analysis.best.deflation
    yield from contest.enter(found.base, found.vectors)


def _plain_bases(contest: Contest, usual: FamilyMetric) -> Iterator[Iterate]:
    """The baseline, its refits if it is Jacobi, and no base at all."""
    diagonal = contest.matrix.diagonal if usual.family.is_diagonal else None
    deflation = yield from contest.enter(usual, to_the_end=diagonal is not None)
    if diagonal is not None:
        yield from _refits(contest, deflation, diagonal)
    yield from contest.enter(usual.family.unit())


def _refits(contest: Contest, deflation: Deflation, diagonal: Array) -> Iterator[Iterate]:
    least, lapses = deflation.kappa, 0
    for _ in range(_MAX_REFITS):
        base = _refitted(deflation, diagonal)
        if contest.twin_of(base) is not None:
            return
        deflation = yield from contest.enter(base, deflation.vectors, to_the_end=True)
        lapses += deflation.kappa * (1 + _WORTHWHILE_SHARE * contest.tol) > least
        least = min(least, deflation.kappa)
        if lapses == _LAPSES:
            return


def _refitted(deflation: Deflation, diagonal: Array) -> FamilyMetric:
    """Jacobi's scaling of what is left once the moved eigenvalues sit at the mean of the others.

    If H is in the family, its own diagonal part is a fixed point.
    """
    base, (values, vectors) = deflation.base, deflation.outliers
    assert isinstance(base, FamilyMetric)
    scaled = diagonal * scaling_of(base) ** 2
    low, high = deflation.window
    mean = np.clip((scaled.sum() - values.sum()) / (len(scaled) - len(values)), low, high)
    remainder = np.maximum(scaled - vectors**2 @ (values - mean), _LEAST_REMAINDER * scaled)
    return base.moved([np.sqrt(mean / remainder).reshape(-1, 1, 1)])
