"""Measuring one curvature against an optimiser's metric and against the best of each family."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from kappastar.families import Diagonal, ExpFamily, Family, FamilyMetric, Full, Metric, Scalar
from kappastar.torch.adapters import Reading
from kappastar.torch.brackets import Bracket, Conditioning
from kappastar.torch.dense import Dense
from kappastar.torch.matrix_free import MatrixFree
from kappastar.torch.operators import DENSE_LIMIT, Curvature
from kappastar.torch.rotated import RotatedMetric
from kappastar.torch.shapes import Mask, identity_metric, narrowed
from kappastar.torch.spectrum import extremes

# Shares of a round's time. A Kronecker search costs the most, and goes last to get what is left.
_PLAIN_SHARE, _OPTIMISER_SHARE, _LINEAR_SHARE, _KRONECKER_SHARE = 1, 4, 2, 5
# The share of a row's time for the ends of an operator's spectrum.
_ENDS_SHARE = 0.05
# A Kronecker search is this narrow after its first stage, at a small part of the cost.
_WIDE_TOL = 4.0


class Budget:
    """Time handed out in shares. What one task leaves goes to those after it."""

    def __init__(self, seconds: float, shares: float) -> None:
        self._deadline = time.monotonic() + seconds
        self._shares = shares

    def take(self, shares: float) -> float:
        left = max(self._deadline - time.monotonic(), 1e-3)
        seconds = left * shares / self._shares
        self._shares -= shares
        return seconds


class Bench:
    """One parameter's undamped curvature, and the brackets found for it so far."""

    def __init__(
        self, operator: Curvature, reading: Reading, kronecker: ExpFamily, seconds: float, seed: int
    ) -> None:
        self._reading, self._kronecker = reading, kronecker
        self._method: Dense | MatrixFree
        if operator.shape[0] <= DENSE_LIMIT:
            C = operator.toarray()
            self.ends, self._method = extremes(C), Dense(C, seed)
        else:
            self.ends = extremes(operator, _ENDS_SHARE * seconds)
            self._method = MatrixFree(operator, self.ends, operator.rank_limit, seconds, seed)
        self.idle = operator.unused() | (False if reading.unseen is None else reading.unseen)
        self._known: dict[Any, Bracket] = {}

    def settle(self, damping: float, wanted: Mask, tol: float, seconds: float) -> Conditioning:
        """Like `measure`, but a wide Kronecker bracket will do if it decides the verdict."""
        deadline = time.monotonic() + seconds
        found = self.measure(damping, wanted, tol, seconds, kronecker_tol=max(tol, _WIDE_TOL))
        left = deadline - time.monotonic()
        if found.verdict != "undecided" or left < seconds / 2:
            return found
        return self.measure(damping, wanted, tol, left)

    def measure(
        self,
        damping: float,
        wanted: Mask,
        tol: float,
        seconds: float,
        kronecker_tol: float | None = None,
    ) -> Conditioning:
        """The brackets on the wanted weights, and on such others as a family cannot do without."""
        reading, method = self._reading, self._method
        rotated = isinstance(reading.metric, RotatedMetric)
        own_is_extra = rotated or not (
            isinstance(reading.family, Scalar | Diagonal) or reading.family == self._kronecker
        )
        linear = (1 + own_is_extra) * _LINEAR_SHARE
        budget = Budget(seconds, _PLAIN_SHARE + _OPTIMISER_SHARE + linear + _KRONECKER_SHARE)

        def conditioned(metric: Metric, kept: Mask, allowed: float) -> Bracket:
            task = partial(method.condition, metric, kept, damping, tol, allowed)
            return self._once(("condition", metric.family, kept.tobytes(), damping), task)

        def threshold(whole: Family, share: float, width: float = tol) -> Bracket:
            allowed, (family, kept) = budget.take(share), narrowed(whole, wanted)
            if isinstance(family, Full) or family.size == 1:
                # G = H attains 1, once H is known to be positive definite.
                return Bracket(1.0, 1.0, plain.proved, plain.status, family)
            identity = conditioned(identity_metric(len(kept)), kept, 0.0)
            members = [replace(identity, metric=identity_metric(family.size))]
            members += [optimizer] if whole == reading.metric.family else []
            member = min(members, key=lambda bracket: bracket.upper)
            task = partial(method.threshold, family, kept, damping, width, allowed, member)
            return self._once((whole, kept.tobytes(), damping, width), task)

        plain = conditioned(identity_metric(len(wanted)), wanted, budget.take(_PLAIN_SHARE))
        own_weights = narrowed(self._kronecker if rotated else reading.family, wanted)[1]
        optimizer = conditioned(reading.metric, own_weights, budget.take(_OPTIMISER_SHARE))
        diagonal = threshold(Diagonal(len(wanted)), _LINEAR_SHARE)
        if isinstance(reading.metric, RotatedMetric):
            task = partial(self._rotated, reading.metric, damping, tol, budget.take(_LINEAR_SHARE))
            own = self._once(("rotated", damping), task)
        elif own_is_extra:
            own = threshold(reading.family, _LINEAR_SHARE)
        kronecker = threshold(self._kronecker, _KRONECKER_SHARE, kronecker_tol or tol)
        if not own_is_extra:
            simple: dict[type, Bracket] = {Scalar: optimizer, Diagonal: diagonal}
            own = simple.get(type(reading.family), kronecker)
        if reading.family_is_partial:
            proved, lower = own.proved and diagonal.proved, min(diagonal.lower, own.upper)
            own = replace(own, lower=lower, proved=proved, status="stalled", certificate=None)
        return Conditioning(plain, optimizer, own, diagonal, kronecker)

    def _once(self, key: Any, task: Callable[[], Bracket]) -> Bracket:
        if key not in self._known:
            self._known[key] = task()
        return self._known[key]

    def _rotated(
        self, metric: RotatedMetric, damping: float, tol: float, seconds: float
    ) -> Bracket:
        method = self._method.in_frame(metric.rotation, damping)
        everything = np.ones_like(self.idle)
        unchanged = method.condition(
            identity_metric(len(everything)), everything, damping, tol, seconds / 4
        )
        found = method.threshold(self._reading.family, everything, damping, tol, seconds, unchanged)
        inner = found.metric if isinstance(found.metric, FamilyMetric) else metric.inner
        winner = RotatedMetric(inner, metric.rotation)
        return replace(found, family=metric.family, metric=winner, certificate=None)
