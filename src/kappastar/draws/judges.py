"""Fitting a family to each half of a sample and to all of it, from draws alone or from pairs."""

import math
from abc import ABC, abstractmethod
from statistics import geometric_mean

import numpy as np
import scipy.linalg

from kappastar.analysis.best import best
from kappastar.draws.checks import Sample
from kappastar.draws.fisher import Fitter, check_pair_fit
from kappastar.draws.result import BASELINE, DrawsRow
from kappastar.draws.selection import CrossValidation
from kappastar.draws.shrinkage import shrunk_covariance, shrunk_spectrum
from kappastar.families import Diagonal, Family, FamilyMetric, Full, Metric
from kappastar.linalg.arrays import Array, Indices
from kappastar.runtime.budget import Budget, cost

# Fitted κ decides nothing, so this many pairs will do. Its work grows with their cube.
_MOST_MEASURED = 250


class Judge(ABC):
    def __init__(self, sample: Sample, gradient_cost: float) -> None:
        self.sample, self.gradient_cost = sample, gradient_cost
        self.parts = [*sample.halves, np.arange(len(sample.values))]

    @abstractmethod
    def _fit(self, family: Family, part: int, budget: Budget) -> Metric: ...

    @abstractmethod
    def _precisions(self, metric: Metric, rows: Indices, variances: Array) -> Array:
        """The spectrum of the whitened precision on these rows, given that of the covariance."""

    @abstractmethod
    def _fitted_kappa(self, metric: Metric) -> float: ...

    def _step_cost(self, metric: Metric) -> float:
        """The work of a leapfrog step: a gradient, the metric, and the sampler's own arithmetic."""
        own = cost(calls=1, numbers=4 * metric.family.size, entries=2 * metric.storage)
        return self.gradient_cost + own

    def baseline(self) -> DrawsRow:
        family = Diagonal(len(self.sample.names))
        variances = [self.sample.values[rows].var(axis=0, ddof=1) for rows in self.parts]
        return self._row(BASELINE, [FamilyMetric.from_factors(family, v) for v in variances])

    def row(self, family: Family, budget: Budget) -> DrawsRow:
        parts = range(len(self.parts))
        fits = [self._fit(family, i, budget.share(1 / (len(parts) - i))) for i in parts]
        return self._row(family.spec, fits)

    def _row(self, name: str, fits: list[Metric]) -> DrawsRow:
        *partial, final = fits
        draws, kappas, steps = self.sample.values, [], []
        for metric, unseen in zip(partial, reversed(self.sample.halves), strict=True):
            variances = shrunk_spectrum(metric.whiten(draws[unseen].T).T)
            precisions = self._precisions(metric, unseen, variances)
            kappas.append(max(variances.max() * precisions.max(), 1))
            steps.append(math.sqrt(variances.max() * np.linalg.norm(precisions)))
        # A sampler's first step size assumes that whitened draws have about unit variance.
        scaled = final.scaled(float(np.var(final.whiten(draws.T), axis=1, ddof=1).mean()))
        return DrawsRow(
            name,
            final.family,
            self._fitted_kappa(final),
            geometric_mean(kappas),
            scaled,
            step_cost=self._step_cost(final),
            steps=tuple(steps),
            sites=self.sample.sites,
        )


class DrawsJudge(Judge):
    """The member with the least κ on a shrunk covariance."""

    def __init__(self, sample: Sample, gradient_cost: float, tol: float, seed: int) -> None:
        super().__init__(sample, gradient_cost)
        self.tol, self.seed = tol, seed
        self.covariances = [shrunk_covariance(sample.values[rows]) for rows in self.parts]

    def _fit(self, family: Family, part: int, budget: Budget) -> Metric:
        covariance = self.covariances[part]
        if family.is_exact:
            return FamilyMetric.from_factors(Full(family.size), covariance)
        seconds = budget.time_limit if math.isfinite(budget.time_limit) else None
        # The covariance is an estimate, so a proof about it would be of no use.
        found = best(
            covariance, family, tol=self.tol, time_limit=seconds, seed=self.seed, prove=False
        )
        return found.metric

    def _precisions(self, metric: Metric, rows: Indices, variances: Array) -> Array:
        return 1 / variances

    def _fitted_kappa(self, metric: Metric) -> float:
        values = scipy.linalg.eigvalsh(metric.whiten(metric.whiten(self.covariances[-1]).T))
        return float(values[-1] / values[0])


class PairsJudge(Judge):
    """The member with the least Fisher divergence. Gradients show the narrow directions."""

    def __init__(self, sample: Sample, gradient_cost: float, budget: Budget) -> None:
        super().__init__(sample, gradient_cost)
        self.fitters = [Fitter(sample.pairs(rows), budget) for rows in self.parts]
        self.validations = [CrossValidation(f.pairs, self._step_cost, budget) for f in self.fitters]

    def _fit(self, family: Family, part: int, budget: Budget) -> Metric:
        check_pair_fit(family)
        return self.fitters[part].fit_jointly(*self.validations[part].best([family]))

    def _precisions(self, metric: Metric, rows: Indices, variances: Array) -> Array:
        assert self.sample.gradients is not None
        return shrunk_spectrum(metric.unwhiten(self.sample.gradients[rows].T, transpose=True).T)

    def _fitted_kappa(self, metric: Metric) -> float:
        rows = slice(None, None, math.ceil(len(self.sample.values) / _MOST_MEASURED))
        variances = self.sample.pairs(rows).whitened(metric).variances()
        return float(variances.max() / variances.min())
