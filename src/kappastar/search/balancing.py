"""Operator scaling: the frame in which P = VVᵀ and Q = YYᵀ have the same marginals.

Every member G has κ(G⁻¹H) ≥ ⟨P,G⁻¹⟩⟨Q,G⟩ / (⟨P,H⁻¹⟩⟨Q,H⟩). The right side is least in that frame,
so there it bounds κ*, for any exp(L) family and any V and Y.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from kappastar.certificates.witnesses import Cut
from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.exp import Slot, Stacks, blockwise
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.cg import conjugate_gradients
from kappastar.runtime.budget import Budget, Task, cost, finished
from kappastar.search.iterate import LowerBound

# A witness leaves directions unbalanced whose share of the mean weight is this times its loss.
_WITNESS_DAMPING = 1e-3
# Matching squares a marginal's condition number, so it resolves no weight below this share.
_LEAST_WEIGHT = 1e-7
# A sweep that leaves this share of the imbalance is followed by a Newton step.
_SLOW, _MOST_SWEEPS = 0.5, 30
# That step is solved to this accuracy, and changes G by no more than e to this power.
_NEWTON_RTOL, _MOST_CG_STEPS, _LARGEST_CHANGE = 0.05, 20, 2.0
# The checker multiplies a cut's imbalance by the spread of log G, about this for each factor.
_SPREAD = 25.0


@dataclass(frozen=True)
class Columns:
    """X and Y of a cut in the frame of `metric`, with V = H̃X and the energy ⟨Y, H̃Y⟩."""

    metric: FamilyMetric
    X: Array
    V: Array
    Y: Array
    energy: float

    @property
    def quotient(self) -> float:
        """Never above κ of the metric, and a bound on κ* if the marginals of V and Y agree."""
        top = np.vdot(self.V, self.V) / np.vdot(self.X, self.V)
        return float(top * np.vdot(self.Y, self.Y) / self.energy)

    def carried(self, metric: FamilyMetric) -> "Columns":
        """The same multipliers in another member's frame."""
        change = self.metric.family.member(blockwise(np.matmul, metric.frame, self.metric.root))
        X, Y = (change.unwhiten(M, transpose=True) for M in (self.X, self.Y))
        return Columns(metric, X, change.whiten(self.V), Y, self.energy)

    def cut(self) -> Cut:
        """Their thin cut as they stand."""
        X, Y = (M / np.linalg.norm(M) for M in (self.X, self.Y))
        return Cut(self.metric.frame, 1.0, 1.0, X, Y, thin=True)

    def bound(self, loss: float, budget: Budget) -> Task[LowerBound]:
        """What they prove once balanced, to within about `loss` in log κ.

        The value is of second order in the imbalance, and a few sweeps find it. The checker's
        charge is of first order, so the many more that it needs wait until it asks.
        """
        if not (self.energy > 0 and np.vdot(self.X, self.V) > 0):
            return LowerBound()
        value = self.quotient
        for columns, _ in self._balancing(loss, budget):
            value, fall = columns.quotient, math.log(value / columns.quotient)
            yield
            if fall <= loss:
                break
        value *= math.exp(-max(fall, 0) - loss)
        return LowerBound(value, partial(columns._balanced_cut, loss, budget))

    def _balanced_cut(self, loss: float, budget: Budget) -> Cut:
        charge = _SPREAD * overlap(self.metric.family)
        for columns, imbalance in self._balancing(loss, budget):  # noqa: B007
            if charge * imbalance <= loss:
                break
        return columns.cut()

    def _balancing(self, loss: float, budget: Budget) -> Iterator[tuple["Columns", float]]:
        """The columns after each sweep, which the next one overwrites, and the last imbalance."""
        metric, X, V, Y = self.metric, self.X.copy(), self.V.copy(), self.Y.copy()
        damping, imbalance, is_slow = _WITNESS_DAMPING * loss, math.inf, False
        for _ in range(_MOST_SWEEPS):
            if is_slow:
                metric, imbalance = _newton_step(metric, [V], [Y, X], damping, budget), math.inf
            last = imbalance
            metric, imbalance = sweep(metric, [V], [Y, X], damping, budget)
            is_slow = imbalance > _SLOW * last
            yield Columns(metric, X, V, Y, self.energy), imbalance


def overlap(family: ExpFamily) -> float:
    """How many slots act on an index, on average. Their moves add up."""
    return sum(slot.indices.size for slot in family.slots) / family.size


def sweep(
    metric: FamilyMetric,
    tops: Sequence[Array],
    bottoms: Sequence[Array],
    damping: float,
    budget: Budget,
) -> tuple[FamilyMetric, float]:
    """Move the frame, slot by slot, to match the marginals of the first top and the first bottom.

    All the arrays are carried into the new frame in place. Also returns the ρ = ½√d·‖Π(Q − P)‖
    that the slots showed before their moves.
    """
    family, frame, squares = metric.family, [], 0.0
    for slot, T in zip(family.slots, metric.frame, strict=True):
        P, Q = (slot.marginal(M) / np.vdot(M, M) for M in (tops[0], bottoms[0]))
        squares += float(np.vdot(P - Q, P - Q)) / slot.copies
        floor = _floor(slot, P, Q, damping, family.size) * np.eye(slot.size)
        forward, backward = _matching(P + floor, Q + floor)
        _carry(slot, forward, tops)
        _carry(slot, backward, bottoms)
        frame.append(forward @ T)
        budget.charge(_cost(slot, sum(M.shape[1] for M in (tops[0], *tops, *bottoms)), 1))
    return FamilyMetric(family, frame), math.sqrt(family.size * squares) / 2


def _newton_step(
    metric: FamilyMetric,
    tops: Sequence[Array],
    bottoms: Sequence[Array],
    damping: float,
    budget: Budget,
) -> FamilyMetric:
    """One step on ⟨P, e^−Z⟩ + ⟨Q, e^Z⟩, for the moves of several slots that nearly cancel.

    A sweep leaves the marginals about diagonal, so their diagonals precondition it.
    """
    family, slots = metric.family, metric.family.slots
    V, Y = (M / np.linalg.norm(M) for M in (tops[0], bottoms[0]))
    Ps, Qs = ([slot.marginal(M) for slot in slots] for M in (V, Y))
    floors = [
        _floor(slot, P, Q, damping, family.size) for slot, P, Q in zip(slots, Ps, Qs, strict=True)
    ]
    weights = [
        np.einsum("caa->ca", P + Q)[..., None] + 2 * f
        for P, Q, f in zip(Ps, Qs, floors, strict=True)
    ]
    scales = _flat([symmetric_part(w + 0 * P) for w, P in zip(weights, Ps, strict=True)])
    both, ends = np.c_[V, Y], np.cumsum([P.size for P in Ps])[:-1]
    gathered = [slot.gather(both) for slot in slots]

    def stacks(z: Array) -> Stacks:
        return [piece.reshape(P.shape) for piece, P in zip(np.split(z, ends), Ps, strict=True)]

    def hessian(z: Array) -> Array:
        tangent = stacks(z)
        moved = family.apply_tangent(tangent, both)
        budget.charge(sum(_cost(slot, 2 * both.shape[1], 0) for slot in slots))
        parts = zip(slots, gathered, tangent, floors, strict=True)
        return _flat([symmetric_part(s.gather(moved) @ M.mT) + 2 * f * Z for s, M, Z, f in parts])

    descent = _flat(blockwise(np.subtract, Ps, Qs))
    solving = conjugate_gradients(
        hessian, descent, lambda r: r / scales, steps=_MOST_CG_STEPS, rtol=_NEWTON_RTOL
    )
    change = []
    for slot, Z in zip(slots, stacks(finished(solving)), strict=True):
        values, vectors = np.linalg.eigh(Z)
        roots = np.exp(np.clip(values, -_LARGEST_CHANGE, _LARGEST_CHANGE) / 2)[..., None, :]
        change.append((vectors / roots) @ vectors.mT)
        _carry(slot, change[-1], tops)
        _carry(slot, (vectors * roots) @ vectors.mT, bottoms)
        budget.charge(_cost(slot, sum(M.shape[1] for M in (*tops, *bottoms)), 1))
    return metric.moved(change)


def _flat(stacks: Stacks) -> Array:
    return np.concatenate([stack.ravel() for stack in stacks])


def _floor(slot: Slot, P: Array, Q: Array, damping: float, size: int) -> Array:
    """The weight that is added to every direction of each block."""
    return damping * slot.copies / size + _LEAST_WEIGHT * np.einsum("caa->c", P + Q)[:, None, None]


def _cost(slot: Slot, columns: int, decompositions: int) -> float:
    """Of applying the slot's blocks to this many columns, and of decomposing the blocks."""
    numbers = slot.indices.size * columns
    flops = 2 * numbers * slot.size + 15 * decompositions * slot.count * slot.size**3
    return cost(calls=3 + 5 * decompositions, numbers=numbers / 3, flops=flops)


def _matching(P: Array, Q: Array) -> tuple[Array, Array]:
    """E and E⁻ᵀ, for an E with E P Eᵀ = E⁻ᵀ Q E⁻¹."""
    if P.shape[-1] == 1:
        E = (Q / P) ** 0.25
        return E, 1 / E
    L = np.linalg.cholesky(Q)
    values, vectors = np.linalg.eigh(L.mT @ P @ L)
    roots = values[..., None, :] ** 0.25
    return (L @ (vectors / roots)).mT, np.linalg.solve(L.mT, vectors * roots).mT


def _carry(slot: Slot, stack: Array, arrays: Sequence[Array]) -> None:
    for M in arrays:
        M[slot.rows] = slot.times(stack, M)
