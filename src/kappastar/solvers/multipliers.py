"""Thin multipliers P = VVᵀ and Q = YYᵀ for any exp(L) family, raised by power steps.

Every member G has κ(G⁻¹H) ≥ ⟨P,G⁻¹⟩⟨Q,G⟩ / (⟨P,H⁻¹⟩⟨Q,H⟩). The G that makes the right side least
is the one in whose frame P and Q have the same marginals, and operator scaling finds it. A round
moves V up the spectrum of H̃ and Y down it, and then rebalances. The bound rises towards κ* with few
columns. With about as many as the optimum has extreme eigenvectors, G tends to the optimum too.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kappastar.certificates.witnesses import Cut, Pair, Witness
from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.base import blockwise
from kappastar.families.slots import Slot
from kappastar.linalg.arrays import Array
from kappastar.linalg.budget import Budget, Task, cost
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.framed import Framed, Symmetric

# At 0.8, one sweep of balancing to a round no longer keeps up, and the metric oscillates.
_MOMENTUM = 0.6
# Directions with less than this share of the mean weight are balanced only in part.
_DAMPING = 0.01
# The same for a witness, over the loss that its imbalance may cause.
_WITNESS_DAMPING = 1e-3
_MOST_SWEEPS = 100
# Matching squares a marginal's condition number, so it resolves no weight below this share.
_LEAST_WEIGHT = 1e-7
# The checker multiplies a cut's imbalance by the spread of log G, about this for each factor.
_SPREAD = 25.0
# New columns together get this share of the weight: enough to grow, too little to lose the bound.
_NEW_WEIGHT = 0.02
# Without a factor, a step of Y takes this many products times √κ, within these limits.
_CG_STEPS_PER_ROOT, _CG_STEPS = 0.7, (2, 200)
# The work between two pauses, and the most products with an operator, whose cost is unknown.
_PAUSE_WORK, _OPERATOR_COLUMNS = 0.05, 8


@dataclass(frozen=True)
class LowerBound:
    value: float = 1.0
    witness: Callable[[], Witness | None] = lambda: None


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

    def bound(self, loss: float, budget: Budget) -> Task[LowerBound]:
        """What they prove once balanced, to within about `loss` in log κ.

        The value is of second order in the imbalance, and a few sweeps find it. The checker's
        charge is of first order, so the many more that it needs wait until it asks.
        """
        if not self.energy > 0 < np.vdot(self.X, self.V):
            return LowerBound()
        value = self.quotient
        for columns, _ in self._balancing(loss, budget):
            value, fall = columns.quotient, math.log(value / columns.quotient)
            yield
            if fall <= loss:
                break
        return LowerBound(
            value * math.exp(-max(fall, 0) - loss), lambda: columns._cut(loss, budget)
        )

    def _cut(self, loss: float, budget: Budget) -> Cut:
        charge = _SPREAD * overlap(self.metric.family)
        for columns, imbalance in self._balancing(loss, budget):  # noqa: B007
            if charge * imbalance <= loss:
                break
        X, Y = (M / np.linalg.norm(M) for M in (columns.X, columns.Y))
        return Cut(columns.metric.frame, 1.0, 1.0, X, Y, thin=True)

    def _balancing(self, loss: float, budget: Budget) -> Iterator[tuple["Columns", float]]:
        """The columns after each sweep, which the next one overwrites, and the last imbalance."""
        metric, X, V, Y = self.metric, self.X.copy(), self.V.copy(), self.Y.copy()
        for _ in range(_MOST_SWEEPS):
            metric, imbalance = _sweep(metric, [V], [Y, X], _WITNESS_DAMPING * loss, budget)
            yield Columns(metric, X, V, Y, self.energy), imbalance


class Multipliers:
    """V and Y, each of norm 1, in the frame of `metric`."""

    def __init__(
        self, matrix: Symmetric, metric: FamilyMetric, V: Array, Y: Array, budget: Budget
    ) -> None:
        self._matrix, self._budget = matrix, budget
        self.metric, self.V, self.Y = metric, V / np.linalg.norm(V), Y / np.linalg.norm(Y)
        self._last_V, self._last_Y = self.V.copy(), self.Y.copy()
        self.rounds = self.rounds_at_this_width = 0

    @property
    def columns(self) -> int:
        return self.V.shape[1]

    def widen(self, V: Array, Y: Array) -> None:
        """Add these columns, at a small weight."""
        V, Y = (M * (_NEW_WEIGHT**0.5 / np.linalg.norm(M)) for M in (V, Y))
        kept, self.rounds_at_this_width = (1 - _NEW_WEIGHT) ** 0.5, 0
        self.V, self._last_V = np.c_[kept * self.V, V], np.c_[kept * self._last_V, V]
        self.Y, self._last_Y = np.c_[kept * self.Y, Y], np.c_[kept * self._last_Y, Y]

    def round(self) -> Task[Columns]:
        """Half a power step at each end, since rebalancing doubles its effect on G.

        The whole steps come with their energies, so they are returned for a witness.
        """
        framed = Framed(self._matrix, self.metric, self._budget)
        raised = yield from _in_parts(framed, framed.__matmul__, self.V)
        top = float(np.vdot(self.V, raised))
        lowered, energy = yield from self._lowered(framed, top)
        stepped = Columns(self.metric, self.V, raised, lowered, energy)

        momentum = min(_MOMENTUM, self.rounds / (self.rounds + 6))
        V, Y = (self.V + raised / top) / 2, (self.Y + lowered) / 2
        tops = [V + momentum * (V - self._last_V), V]
        bottoms = [Y + momentum * (Y - self._last_Y), Y]
        self.metric, _ = _sweep(self.metric, tops, bottoms, _DAMPING, self._budget)
        self.V, self._last_V = (M / np.linalg.norm(tops[0]) for M in tops)
        self.Y, self._last_Y = (M / np.linalg.norm(bottoms[0]) for M in bottoms)
        self.rounds += 1
        self.rounds_at_this_width += 1
        return stepped

    def _lowered(self, framed: Framed, top: float) -> Task[tuple[Array, float]]:
        """About H̃⁻¹Y, at the scale of Y, and its energy."""
        Y = self.Y
        if framed.solve is not None:
            solved = yield from _in_parts(framed, framed.solve, Y)
            inverse_bottom = float(np.vdot(Y, solved))
            return solved / inverse_bottom, 1 / inverse_bottom
        image = yield from _in_parts(framed, framed.__matmul__, Y)
        bottom = float(np.vdot(Y, image))
        residual, change = bottom * Y - image, np.empty_like(Y)
        kappa = top / max(bottom, framed.precision * top)
        steps = int(np.clip(_CG_STEPS_PER_ROOT * kappa**0.5, *_CG_STEPS))
        for part in _parts(framed, Y.shape[1]):
            times = framed.__matmul__
            change[:, part] = yield from conjugate_gradients(times, residual[:, part], steps=steps)
        # CG's residual is orthogonal to its answer, so the energy needs no further product.
        return Y + change, bottom + float(np.vdot(change, 2 * image + residual))


def overlap(family: ExpFamily) -> float:
    """How many slots act on an index, on average. Their moves add up."""
    return sum(slot.indices.size for slot in family.slots) / family.size


def witness_columns(
    matrix: Symmetric, witness: Witness | None, family: ExpFamily, most: int, budget: Budget
) -> Task[Columns | None]:
    """The leading columns of a pair or a cut of this family, with their products with H."""
    shapes = [T.shape for T in family.identity()]
    if not isinstance(witness, Pair | Cut) or [T.shape for T in witness.frame] != shapes:
        return None
    metric = family.member(witness.frame)
    framed = Framed(matrix, metric, budget)
    X, Y = (_leading_columns(M, most) for M in (witness.X, witness.Y))
    V = yield from _in_parts(framed, framed.__matmul__, X)
    image = yield from _in_parts(framed, framed.__matmul__, Y)
    return Columns(metric, X, V, Y, float(np.vdot(Y, image)))


def _leading_columns(M: Array, most: int) -> Array:
    return M if M.shape[1] <= most else M @ np.linalg.eigh(M.T @ M).eigenvectors[:, -most:]


def _in_parts(framed: Framed, function: Callable[[Array], Array], X: Array) -> Task[Array]:
    result = np.empty_like(X)
    for part in _parts(framed, X.shape[1]):
        result[:, part] = function(X[:, part])
        yield
    return result


def _parts(framed: Framed, columns: int) -> list[slice]:
    width = _OPERATOR_COLUMNS
    if framed.solve is not None:
        width = max(width, int(columns * _PAUSE_WORK / framed.solve_cost(columns)))
    return [slice(first, first + width) for first in range(0, columns, width)]


def _sweep(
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
        weight = np.einsum("caa->c", P + Q)[:, None, None]
        floor = (damping * slot.copies / family.size + _LEAST_WEIGHT * weight) * np.eye(slot.size)
        forward, backward = _matching(P + floor, Q + floor)
        _carry(slot, forward, tops)
        _carry(slot, backward, bottoms)
        frame.append(forward @ T)
        numbers = (len(tops) + len(bottoms) + 1) * slot.indices.size * tops[0].shape[1]
        flops = 2 * numbers * slot.size + 60 * slot.count * slot.size**3
        budget.charge(cost(calls=6, numbers=numbers / 2, flops=flops))
    return FamilyMetric(family, frame), math.sqrt(family.size * squares) / 2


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
