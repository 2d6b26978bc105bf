"""Proved brackets, for curvature that is small enough to form."""

import math
from dataclasses import replace

import numpy as np

from kappastar.analysis.best import Best, best, best_of
from kappastar.analysis.condition import condition
from kappastar.analysis.routes import Stage
from kappastar.analysis.search import Limits, Search
from kappastar.families import ExpFamily, Family, FamilyMetric, Metric
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.matrix import spd_matrix
from kappastar.solvers.products import from_products
from kappastar.torch.brackets import Bracket
from kappastar.torch.operators import damped
from kappastar.torch.shapes import Mask

# About what the interior-point solver takes on 1,000 weights.
_NEWTON_SECONDS = 10.0


class Dense:
    """Every end comes from `condition` or `best`, and is proved only where they say so."""

    def __init__(self, C: Array, seed: int) -> None:
        """C is undamped."""
        self._C, self._seed = C, seed

    def in_frame(self, frame: FamilyMetric, damping: float) -> "Dense":
        """For the C′ with C′ + damping · I = T (C + damping · I) Tᵀ."""
        H = frame.whiten(frame.whiten(damped(self._C, damping)).T)
        return Dense(damped(symmetric_part(H), -damping), self._seed)

    def condition(
        self, metric: Metric, kept: Mask, damping: float, tol: float, seconds: float
    ) -> Bracket:
        whole = isinstance(metric, FamilyMetric) and kept.all()
        G = metric if whole else metric.toarray()[np.ix_(kept, kept)]
        found = condition(self._matrix(kept, damping), G, tol=tol, seed=self._seed)
        return Bracket(found.lower, found.upper, found.proved, found.status, metric.family, metric)

    def threshold(
        self,
        family: Family,
        kept: Mask,
        damping: float,
        tol: float,
        seconds: float,
        member: Bracket | None,
    ) -> Bracket:
        """The family's best κ on the kept weights, which is no worse than that of `member`."""
        limit = None if seconds == math.inf else seconds
        search = _best_in_time(self._matrix(kept, damping), family, Limits(tol, limit, self._seed))
        ends = search.lower, search.upper, search.proved, search.status
        found = Bracket(*ends, family, search.metric, search.certificate)
        if member is None or found.upper <= member.upper:
            return found
        proved = search.lower_proved and member.proved
        lower = min(found.lower, member.upper)
        return replace(found, lower=lower, upper=member.upper, proved=proved, metric=member.metric)

    def _matrix(self, kept: Mask, damping: float) -> Array:
        return damped(self._C[np.ix_(kept, kept)], damping)


def _best_in_time(H: Array, family: Family, limits: Limits) -> Best:
    """As `best`, but Newton steps prove nothing until late, so they need time to finish."""
    seconds = limits.time_limit
    hurried = seconds is not None and seconds < _NEWTON_SECONDS * (len(H) / 1000) ** 3
    if not (hurried and isinstance(family, ExpFamily) and not family.is_linear):
        return best(H, family, tol=limits.tol, time_limit=seconds, seed=limits.seed)
    search = Search(spd_matrix(H), family, limits)
    iterates = from_products(search.matrix, family, limits.tol, limits.seed)
    stop = search.run([Stage("products", iterates)])
    if stop == "interrupted":
        raise KeyboardInterrupt
    return best_of(search, stop)
