"""Proved brackets, for curvature that is small enough to form."""

from dataclasses import replace

import numpy as np

from kappastar.analysis.best import best
from kappastar.analysis.condition import condition
from kappastar.families import Family, FamilyMetric, Metric
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.torch.brackets import Bracket
from kappastar.torch.operators import damped
from kappastar.torch.shapes import Mask

# Forming the matrix can use up a row's time, and a small search needs little more.
_LEAST_SECONDS = 0.5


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
        member: Bracket,
    ) -> Bracket:
        """The family's best κ on the kept weights, which is no worse than that of `member`."""
        H = self._matrix(kept, damping)
        limit = max(seconds, _LEAST_SECONDS)
        search = best(H, family, tol=tol, time_limit=limit, seed=self._seed)
        ends = search.lower, search.upper, search.proved, search.status
        found = Bracket(*ends, family, search.metric, search.certificate)
        if found.upper <= member.upper:
            return found
        proved = search.lower_proved and member.proved
        lower = min(found.lower, member.upper)
        return replace(found, lower=lower, upper=member.upper, proved=proved, metric=member.metric)

    def _matrix(self, kept: Mask, damping: float) -> Array:
        return damped(self._C[np.ix_(kept, kept)], damping)
