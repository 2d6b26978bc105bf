"""The brackets of a row: one curvature against the optimiser's metric and each family's best."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from kappastar.analysis.search import TooLittleTime
from kappastar.families import Diagonal, Family, FamilyMetric, Metric
from kappastar.families.exp import narrowed, narrowed_metric
from kappastar.linalg.arrays import Mask
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.torch.adapters import Reading
from kappastar.torch.brackets import Bracket, Conditioning
from kappastar.torch.layer import Layer
from kappastar.torch.rotated import RotatedMetric
from kappastar.torch.shapes import identity_metric, kronecker_family
from kappastar.torch.shares import Shares
from kappastar.torch.tensors import Shapes, on_tensors

# Shares of a round's time. A Kronecker search costs the most, and goes last to get what is left.
_PLAIN_SHARE, _OPTIMISER_SHARE, _LINEAR_SHARE, _KRONECKER_SHARE = 1, 5, 1.5, 7
# A Kronecker search is this narrow after its first stage, at a small part of the cost.
_WIDE_TOL = 4.0
# The share of a search for the identity, which it must beat.
_IDENTITY_SHARE = 0.25


class _Question(NamedTuple):
    family: Family
    """On all the weights."""
    kept: bytes
    damping: float
    tol: float = 0.0


class Survey:
    """Rounds of brackets, each on some weights and at some damping. Each starts from the last."""

    def __init__(self, layer: Layer, reading: Reading, shapes: Shapes) -> None:
        self._layer, self._reading, self._shapes = layer, reading, shapes
        self._kronecker = kronecker_family(shapes)
        self._conditions: dict[_Question, Bracket] = {}
        self._thresholds: dict[_Question, Bracket] = {}

    def settle(self, damping: float, wanted: Mask, tol: float, budget: Budget) -> Conditioning:
        """Like `measure`, but a wide Kronecker bracket will do if it decides the verdict."""
        found = self.measure(damping, wanted, tol, budget, kronecker_tol=max(tol, _WIDE_TOL))
        if found.verdict != "undecided" or budget.left < budget.time_limit / 2:
            return found
        return self.measure(damping, wanted, tol, budget)

    def measure(
        self,
        damping: float,
        wanted: Mask,
        tol: float,
        budget: Budget,
        kronecker_tol: float | None = None,
    ) -> Conditioning:
        """The brackets on the wanted weights, and on such others as a family cannot do without."""
        reading, family, size = self._reading, self._reading.family, len(wanted)
        rotated = reading.metric if isinstance(reading.metric, RotatedMetric) else None
        is_extra = bool(rotated) or not (
            family.is_scalar or family.is_diagonal or family == self._kronecker
        )
        linear = (1 + is_extra) * _LINEAR_SHARE
        shares = Shares(budget, _PLAIN_SHARE + _OPTIMISER_SHARE + linear + _KRONECKER_SHARE)
        conditioned = partial(self._condition, damping, tol)

        def threshold(whole: Family, share: float, width: float = tol) -> Bracket:
            allowed, (family, kept) = shares.take(share), narrowed(whole, wanted)
            if family.is_exact or family.size == 1:
                # G = H attains 1, once H is known to be positive definite.
                return Bracket(1.0, 1.0, plain.proved, plain.status, family)
            identity = conditioned(identity_metric(size), kept, allowed.share(_IDENTITY_SHARE))
            members = [replace(identity, metric=identity_metric(family.size))]
            members += [optimizer] if whole == optimizer.family else []
            members += self._inherited(whole, kept, damping)
            member = min(members, key=lambda bracket: bracket.upper)
            question = _Question(whole, kept.tobytes(), damping, width)
            start = self._first_certificate(family, question.kept)
            task = partial(
                self._layer.threshold, family, kept, damping, width, allowed, member, start
            )
            found = _once(self._thresholds, question, task, family).capped(member, member.metric)
            metric = found.metric and on_tensors(found.metric, self._shapes, kept)
            return replace(found, metric=metric)

        unit = on_tensors(identity_metric(size), self._shapes)
        plain = conditioned(unit, wanted, shares.take(_PLAIN_SHARE))
        own_weights = narrowed(self._kronecker if rotated else family, wanted)[1]
        optimizer = conditioned(reading.metric, own_weights, shares.take(_OPTIMISER_SHARE))
        diagonal = threshold(Diagonal(size), _LINEAR_SHARE)
        if rotated:
            task = partial(self._in_basis, rotated, damping, tol, shares.take(_LINEAR_SHARE))
            question = _Question(rotated.family, b"", damping)
            own = _once(self._thresholds, question, task, rotated.family)
        elif is_extra:
            own = threshold(family, _LINEAR_SHARE)
        kronecker = threshold(self._kronecker, _KRONECKER_SHARE, kronecker_tol or tol)
        if not is_extra:
            own = optimizer if family.is_scalar else diagonal if family.is_diagonal else kronecker
        if reading.family_is_partial:
            lower, proved = min(diagonal.lower, own.upper), diagonal.lower_proved
            own = replace(own, lower=lower, lower_proved=proved, status="stalled", certificate=None)
        return Conditioning(plain, optimizer, own, diagonal, kronecker)

    def _condition(
        self, damping: float, tol: float, metric: Metric, kept: Mask, budget: Budget
    ) -> Bracket:
        task = partial(self._layer.condition, metric, kept, damping, tol, budget)
        question = _Question(metric.family, kept.tobytes(), damping)
        found = _once(self._conditions, question, task, metric.family)
        if found.metric is None:
            return replace(found, metric=metric)
        # By interlacing, leaving weights out never raises κ.
        on_all = question._replace(kept=np.ones_like(kept).tobytes())
        return found.capped(self._conditions.get(on_all, found), metric)

    def _inherited(self, whole: Family, kept: Mask, damping: float) -> Iterator[Bracket]:
        """Earlier rounds' best metrics, each with an upper end that holds in this round too."""
        for (family, covered, earlier, _), found in self._thresholds.items():
            if family != whole or found.metric is None or found.metric.family != found.family:
                continue
            if earlier == damping and found.family == whole and found.family.size > kept.sum():
                # By interlacing, leaving weights out never raises κ.
                yield replace(found, metric=narrowed_metric(found.metric, kept)[0])
            elif covered == kept.tobytes() and not found.upper_proved:
                yield replace(found, upper=found.upper * self._layer.spread(earlier, damping))

    def _first_certificate(self, family: Family, kept: bytes) -> object:
        """Of a search on the same weights, for one at another damping to start from."""
        found = (b for asked, b in self._thresholds.items() if asked.kept == kept)
        return next((bracket.certificate for bracket in found if bracket.family == family), None)

    def _in_basis(
        self, metric: RotatedMetric, damping: float, tol: float, budget: Budget
    ) -> Bracket:
        """The best of the optimiser's family, in its present basis and on all the weights."""
        layer, size = self._layer.rotated(metric.rotation, damping), metric.shape[0]
        everything, identity = np.ones(size, bool), identity_metric(size)
        plain = layer.condition(identity, everything, damping, tol, budget.share(_IDENTITY_SHARE))
        found = layer.threshold(self._reading.family, everything, damping, tol, budget, plain)
        inner = found.metric if isinstance(found.metric, FamilyMetric) else metric.inner
        winner = on_tensors(RotatedMetric(inner, metric.rotation), self._shapes)
        return replace(found, family=metric.family, metric=winner, certificate=None)


def _once(
    known: dict[_Question, Bracket],
    question: _Question,
    task: Callable[[], Bracket],
    family: Family,
) -> Bracket:
    if question not in known:
        try:
            known[question] = task()
        except (OutOfTime, TooLittleTime):
            return Bracket(1.0, math.inf, False, "time_limit", family)
    return known[question]
