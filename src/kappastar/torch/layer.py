"""One row's curvature, and the questions that `condition`, `best` and `fit` answer about it."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.analysis.best import best
from kappastar.analysis.condition import condition
from kappastar.analysis.damped.operator import DampedOperator
from kappastar.families import ExpFamily, Family, FamilyMetric, Metric
from kappastar.families.exp import narrowed_metric
from kappastar.linalg.arrays import Array, Mask
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.linalg.operator import SymmetricOperator
from kappastar.runtime.budget import Budget, OutOfTime, finished
from kappastar.torch.brackets import Bracket
from kappastar.torch.damping import undamped_ends
from kappastar.torch.operators import DENSE_LIMIT, Curvature, damped, restricted
from kappastar.torch.rotated import RotatedMetric

# Without proofs, a matrix is formed only if that takes at most this share of the row's time.
_FORMING_SHARE = 0.4
# The share of a row's time for the ends of an operator's spectrum.
_ENDS_SHARE = 0.03
# Forming the matrix can use up a row's time, and a small proved search needs little more.
_LEAST_SECONDS = 0.5
# Below the asymmetry that `condition` allows in a preconditioner.
_INNER_RTOL = 1e-8


@dataclass(frozen=True)
class Layer:
    """Undamped curvature C, formed where it is small. Every question may raise `OutOfTime`."""

    C: Array | LinearOperator
    ends: tuple[float, float]
    """Its least and greatest eigenvalue; for an operator, estimates from inside."""
    rank_limit: int
    seed: int = 0
    prove: bool = True
    seconds: float = math.inf
    """The time for the whole row."""
    cutoff: Budget = field(default_factory=Budget)
    """Once it has expired, no question is begun."""
    _latest: dict[Any, SPDMatrix] = field(default_factory=dict, init=False)
    _narrowed: dict[Any, tuple[Metric, Mask]] = field(default_factory=dict, init=False)
    _operators: dict[bytes, DampedOperator] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, operator: Curvature, budget: Budget, seed: int, prove: bool) -> "Layer":
        C: Array | LinearOperator = operator
        if operator.shape[0] <= DENSE_LIMIT:
            with suppress(OutOfTime):
                C = operator.toarray(None if prove else budget.share(_FORMING_SHARE))
        ends = undamped_ends(C, budget.share(_ENDS_SHARE))
        return cls(C, ends, operator.rank_limit, seed, prove, budget.time_limit, operator.cutoff)

    @property
    def is_formed(self) -> bool:
        return isinstance(self.C, np.ndarray)

    def matrix(self, kept: Mask, damping: float) -> SPDMatrix:
        """H on the kept weights. The latest is remembered, for the sake of its factor."""
        if not self.is_formed:
            return self._operator(kept).matrix(damping)
        self.cutoff.check()
        if (key := (kept.tobytes(), damping)) not in self._latest:
            self._latest.clear()
            H = described_matrix(damped(self.C[np.ix_(kept, kept)], damping))
            # At this size a factor is quick, and without one no bracket has a useful upper end.
            self._latest[key] = H.checked()
        return self._latest[key]

    def spread(self, damping: float, other: float) -> float:
        """The most by which a metric's κ can differ between two dampings."""
        low, high = (value + min(0.0, 2 * self.ends[0]) for value in sorted((damping, other)))
        return high / low if low > 0 else math.inf

    def rotated(self, rotation: Metric, damping: float) -> "Layer":
        """With the C′ for which C′ + damping · I = T (C + damping · I) Tᵀ."""
        H = Framed(self.matrix(np.ones(rotation.shape[0], bool), damping), rotation)
        turned = H.toarray() if self.is_formed else SymmetricOperator(H.size, H.__matmul__)
        return replace(self, C=damped(turned, -damping))

    def condition(
        self, metric: Metric, kept: Mask, damping: float, tol: float, budget: Budget
    ) -> Bracket:
        """κ of the metric's principal submatrix on the kept weights."""
        if (key := (metric, kept.tobytes())) not in self._narrowed:
            self._narrowed[key] = narrowed_metric(metric, kept)
        H, (G, covered) = self.matrix(kept, damping), self._narrowed[key]
        has_frame, options = np.array_equal(covered, kept), self._options(tol, budget)
        if self.is_formed:
            # The checker knows no rotated metrics, but takes any matrix.
            is_plain = has_frame and not isinstance(metric, RotatedMetric)
            found = condition(H, G if is_plain else metric.toarray()[np.ix_(kept, kept)], **options)
        elif has_frame:
            ends = self._operator(kept).condition(G, damping, tol, budget)
            return self._estimate(*ends, tol, metric.family, metric)
        else:
            found = condition(H, preconditioner=_restricted_inverse(metric, kept), **options)
        return Bracket.of(found, metric.family, metric)

    def threshold(
        self,
        family: Family,
        kept: Mask,
        damping: float,
        tol: float,
        budget: Budget,
        member: Bracket,
        start: Any = None,
    ) -> Bracket:
        """The family's least κ on the kept weights, which is no worse than that of `member`."""
        if not self.is_formed:
            operator = self._operator(kept)
            lower, upper, metric = operator.threshold(
                family, damping, tol, budget, member.upper, self.cutoff
            )
            return self._estimate(lower, upper, tol, family, metric or member.metric)
        found = best(self.matrix(kept, damping), family, start=start, **self._options(tol, budget))
        return Bracket.of(found, family, found.metric, found.certificate).capped(
            member, member.metric
        )

    def fit(self, family: ExpFamily, damping: float, budget: Budget) -> FamilyMetric:
        return family.fit(self.matrix(np.ones(family.size, bool), damping), self.seed, budget)

    def _options(self, tol: float, budget: Budget) -> dict[str, Any]:
        seconds = max(budget.left, _LEAST_SECONDS if self.is_formed and self.prove else 0.0)
        limit = seconds if seconds < math.inf else None
        return {"tol": tol, "time_limit": limit, "seed": self.seed, "prove": self.prove}

    def _operator(self, kept: Mask) -> DampedOperator:
        self.cutoff.check()
        if (key := kept.tobytes()) not in self._operators:
            C = restricted(self.C.dot, kept)
            self._operators[key] = DampedOperator(
                C, self.ends, self.rank_limit, self.seed, self.seconds
            )
        return self._operators[key]

    def _estimate(
        self, lower: float, upper: float, tol: float, family: Family, metric: Metric | None
    ) -> Bracket:
        is_late = upper > (1 + tol) * lower and self.seconds < math.inf
        return Bracket(
            lower, upper, False, "time_limit" if is_late else "estimated", family, metric
        )


def _restricted_inverse(metric: Metric, kept: Mask) -> LinearOperator:
    """The inverse of a principal submatrix, which that of the inverse nearly is."""
    G, nearly = (restricted(apply, kept).dot for apply in (metric.__matmul__, metric.solve))
    return SymmetricOperator(
        int(kept.sum()),
        lambda B: finished(conjugate_gradients(G, B, nearly, steps=len(B), rtol=_INNER_RTOL)),
    )
