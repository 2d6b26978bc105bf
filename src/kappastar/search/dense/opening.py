"""The first points of the interior-point iteration: the centre, or beside a known answer."""

from collections.abc import Sequence

import numpy as np

from kappastar.certificates.witnesses import Pair
from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg import dense
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost, finished
from kappastar.search.balancing import Columns
from kappastar.search.dense.newton import interior, step_cost
from kappastar.search.dense.point import MultiplierRule, PrimalDual, Program
from kappastar.search.iterate import Iterate, LowerBound, Start
from kappastar.search.multipliers import Multipliers, witness_columns

# Beyond this κ at the start, double precision cannot tell the inside of the cone from outside.
_LARGEST_CONDITION = 1e14
# A bracket narrower than this makes a better start than the centre does.
WARM_WIDTH = 0.05
# A warm start has its K this share of the bracket's width above κ, or more if it must, and spreads
# this share of the multipliers over all matrices and directions.
_WARM_ROOMS, _WARM_SPREAD = (0.6, 2.0, 8.0), 0.2
# Multipliers for a start of unknown width have this many columns. They rise until they level off,
# for at most this many rounds or the work of this many Newton steps.
_COLUMNS, _MOST_ROUNDS, _STEPS_OF_WORK = 64, 60, 4
# Momentum makes them swing, so they must be level over this many rounds.
_LEVEL_ROUNDS = 4
# What balancing may cost their bound, as a share of `tol` and at the least.
_LOSS_SHARE, _LEAST_LOSS = 0.05, 2e-5


class Opening:
    """H in a metric's frame, with its eigenvalues and perhaps with multipliers."""

    def __init__(self, matrix: SPDMatrix, metric: FamilyMetric, budget: Budget) -> None:
        budget.charge(self.cost(metric.family))
        self._matrix, self._metric, self._budget = matrix, metric, budget
        self.program = Program(metric, Framed(matrix, metric).toarray())
        self.eigenvalues = dense.eigenvalues(self.program.H)
        bottom, top = self.eigenvalues[[0, -1]].tolist()
        self.is_resolved = top < _LARGEST_CONDITION * bottom
        accuracy = UNIT_ROUNDOFF * (16 + top / bottom) if self.is_resolved else np.inf
        self.iterate = Iterate(metric, bottom, top, accuracy)
        self._columns: Columns | None = None

    @staticmethod
    def cost(family: ExpFamily) -> float:
        """Half of the reduction to tridiagonal form runs at the speed of memory."""
        return cost(calls=10, flops=3.0 * family.size**3)

    def with_multipliers(self, start: Start, tol: float, rng: np.random.Generator) -> "Opening":
        """With those of the start's witness, raised first unless they are known to suit H."""
        matrix, family, budget = self._matrix, self._metric.family, self._budget
        loss = max(_LOSS_SHARE * tol, _LEAST_LOSS)
        most = _COLUMNS if start.width is None else family.size
        columns = finished(witness_columns(matrix, start.witness, family, most, budget))
        if columns is not None:
            if isinstance(start.witness, Pair) and start.witness.X.shape[1] <= most:
                value = float(np.vdot(columns.X, columns.V)) / columns.energy
                self._adopt(columns, LowerBound(value, lambda: start.witness))
            else:
                self._adopt(columns, finished(columns.bound(loss, budget)))
        is_known = columns is not None and start.width is not None
        return self if is_known or self.iterate.width <= tol else self._raised(loss, rng)

    def centred(self, K: float) -> float:
        """The multiple of H̃ whose spectrum is in the middle of 1 and K."""
        return K**0.5 / self.iterate.bottom**0.5 / self.iterate.top**0.5

    def point(self, scale: float, K: float, multipliers: MultiplierRule) -> PrimalDual | None:
        """The point at this multiple of H̃, if that is interior."""
        family = self._metric.family
        return self.program.point(family.scaled(family.identity(), scale**0.5), K, multipliers)

    def cold_start(self) -> list[PrimalDual]:
        """The point that is central for the scalar family, where both multipliers have trace 1."""
        values = self.eigenvalues
        trace = len(values) / 2

        def clearance(ratios: Array) -> float:
            """The factor c > 1 with Σ 1/(c·ratio − 1) = trace, to about 5% of c − 1."""
            factors = 1 + np.geomspace(0.5 / trace, 3, 100)
            traces = (1 / (np.outer(factors, ratios) - 1)).sum(axis=1)
            return factors[np.argmin(abs(traces - trace))]

        below, above = clearance(values / values[0]), clearance(values[-1] / values)
        K = below * above * values[-1] / values[0]
        return interior([self.point(below / values[0], K, lambda S0, S1: (S0 / trace, S1 / trace))])

    def warm_start(self) -> list[PrimalDual]:
        """A point just inside the metric's own bounds, whose multipliers are mostly the known."""
        if self._columns is not None:
            known = [(self._columns.Y, self._columns.V)]
            for share in _WARM_ROOMS:
                if points := entered([self], 1 + share * self.iterate.width, known):
                    return points
        return []

    def _adopt(self, columns: Columns, bound: LowerBound) -> None:
        if bound.value > self.iterate.lower:
            self._columns = columns.carried(self._metric)
            self.iterate = self.iterate.with_lower(bound)

    def _raised(self, loss: float, rng: np.random.Generator) -> "Opening":
        """After some first-order rounds. They end at their own metric if that is the better."""
        family, budget, known = self._metric.family, self._budget, self._columns
        noise = rng.standard_normal((2, family.size, min(_COLUMNS, family.size)))
        V, Y = noise if known is None else (known.V, known.Y)
        multipliers = Multipliers(self._matrix, self._metric, V, Y, budget)
        enough = budget.work + _STEPS_OF_WORK * step_cost(family)
        quotients: list[float] = []
        for _ in range(_MOST_ROUNDS):
            columns = finished(multipliers.round())
            quotients = [*quotients[1 - _LEVEL_ROUNDS :], columns.quotient]
            is_level = len(quotients) == _LEVEL_ROUNDS and np.ptp(quotients) < loss * quotients[0]
            if is_level or budget.work > enough or budget.expired:
                break
        bound = finished(columns.bound(loss, budget))
        best = self
        if budget.affords(self.cost(family)):
            moved = Opening(self._matrix, multipliers.metric, budget)
            best = moved if moved.iterate.upper < self.iterate.upper else self
        if best is not self and known is not None:
            best._adopt(known, LowerBound(self.iterate.lower, self.iterate.witness))
        best._adopt(columns, bound)
        return best


def entered(
    openings: Sequence[Opening], room: float, known: Sequence[tuple[Array, Array]] | None
) -> list[PrimalDual]:
    """Points whose K is `room` times the worst κ, each with its spectrum in the middle.

    `known` holds the factors Y and V of each matrix's multipliers, from an earlier answer.
    """
    K = room * max(opening.iterate.upper for opening in openings)
    spectra = [opening.centred(K) * opening.eigenvalues for opening in openings]
    # Each matrix weighs the geometric mean of tr S₀⁻¹ and tr S₁⁻¹.
    weights = np.sqrt([np.sum(1 / (x - 1)) * np.sum(x / (K - x)) for x in spectra])
    weights *= (1 if known is None else _WARM_SPREAD) / weights.sum()
    totals = [sum(np.vdot(M, M) for M in side) for side in zip(*known or [], strict=True)]

    def point(i: int, opening: Opening) -> PrimalDual | None:
        def mixed(side: int, S_inverse: Array) -> Array:
            X = S_inverse * (weights[i] / np.trace(S_inverse))
            if known is None:
                return X
            factor = known[i][side]
            return dense.multiply_add((1 - _WARM_SPREAD) / totals[side], factor, factor.T, X)

        return opening.point(opening.centred(K), K, lambda S0, S1: (mixed(0, S0), mixed(1, S1)))

    return interior(point(*each) for each in enumerate(openings))
