"""What an interior point says about the optimum: its metric's spectrum, and witnesses."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import TypeVar

import numpy as np
import scipy.linalg

from kappastar.certificates.witnesses import Cut, Pair
from kappastar.families import ExpFamily
from kappastar.families.exp import Stacks, blockwise, transposed
from kappastar.linalg import dense
from kappastar.linalg.arrays import Array
from kappastar.runtime.budget import Budget, finished
from kappastar.search.dense.opening import WARM_WIDTH
from kappastar.search.dense.point import PrimalDual
from kappastar.search.iterate import Iterate, LowerBound
from kappastar.search.pair import dominated_pair

_Framed = TypeVar("_Framed", Pair, Cut)

# Optimal multipliers mostly have a rank of a few; the rest of X is the barrier's doing.
_THIN_RANKS = (2, 4, 8, 16, 32)
# A short Lanczos run can overestimate a slack's smallest eigenvalue by about this factor.
_SLACK_SAFETY = 1.25
# Rebalancing may lose this share of the gap. It cannot be trusted to lose less than the second.
_LOSS_SHARE, _LEAST_LOSS = 0.2, 3e-8


def upper_end(point: PrimalDual, rng: np.random.Generator) -> Iterate:
    """The metric, with safe estimates of the extreme eigenvalues of H̃, a little inside 1 and K."""
    metric = point.metric
    identity, probe = metric.family.identity_tangent(), rng.standard_normal(metric.family.size)
    below, above = (
        1 + 1 / (_SLACK_SAFETY * cone.slack_rates(identity, probe)[1])
        for cone in (point.floor, point.ceiling)
    )
    return Iterate(metric.moved(_triangular_turn(metric.frame)), below, point.K / above, 0.0)


def lower_end(
    point: PrimalDual, to_beat: float, rng: np.random.Generator, budget: Budget
) -> LowerBound:
    """The bound of the multipliers as they are or, where that is higher, thinned or rebalanced."""
    family, (offset, residual) = point.floor.family, point.cut_terms()
    rho = math.sqrt(family.size) * family.norm(residual) / 2
    value = math.exp((offset - rho * math.log(4 * point.K)) / (1 + rho))
    others: Iterable[LowerBound] = ()
    if family.is_linear:
        # Rebalanced into a pair, the multipliers prove about as much, with less lost to rounding.
        plain, others = LowerBound(value, lambda: _full_pair(point)), _thin_pairs(point, rng)
    else:
        plain = LowerBound(value, lambda: _triangular(family, point.cut()))
        if point.gap < min(offset - math.log(max(value, to_beat)), WARM_WIDTH):
            others = [_balanced_cut(point, budget)]
    return max(chain([plain], others), key=lambda bound: bound.value)


def turned(family: ExpFamily, witness: _Framed, turn: Stacks) -> _Framed:
    """In the frame QT, for an orthogonal member Q. That frame has the same metric as T."""
    X, Y = family.apply(turn, witness.X), family.apply(turn, witness.Y)
    return replace(witness, frame=blockwise(np.matmul, turn, witness.frame), X=X, Y=Y)


def _triangular_turn(frame: Stacks) -> Stacks:
    """Keeps the rounding of an ill-conditioned block's large rows out of its small ones."""
    return [np.linalg.qr(T).Q.mT if T.shape[1] > 1 else np.ones_like(T) for T in frame]


def _triangular(family: ExpFamily, witness: Pair | Cut) -> Pair | Cut:
    turn = _triangular_turn(witness.frame)
    if isinstance(witness, Cut):
        return turned(family, witness, turn)
    pair = turned(family, witness, turn)
    return dominated_pair(family, pair.frame, pair.X, pair.Y)


def _balanced_cut(point: PrimalDual, budget: Budget) -> LowerBound:
    """The cut of the rebalanced multipliers, which loses only the square of their imbalance."""
    family, program = point.floor.family, point.program
    bound = finished(point.columns().bound(max(_LOSS_SHARE * point.gap, _LEAST_LOSS), budget))

    def witness() -> Pair | Cut:
        """With a sandwich, which loses less to rounding than a thin cut does."""
        thin = bound.witness()
        assert isinstance(thin, Cut)
        change = blockwise(np.matmul, thin.frame, program.origin.root)
        bottom, top = dense.eigenvalues(family.congruence(change, program.H))[[0, -1]].tolist()
        return _triangular(family, replace(thin, bottom=bottom, top=top, thin=False))

    return LowerBound(bound.value, witness)


def _full_pair(point: PrimalDual) -> Pair | Cut:
    pair = Pair(point.metric.frame, point.ceiling.columns, point.floor.columns)
    return _triangular(point.floor.family, pair)


def _thin_pairs(point: PrimalDual, rng: np.random.Generator) -> Iterator[LowerBound]:
    """Pairs from the leading eigenvectors of the multipliers, and about what each proves.

    Dropping the rest removes most of the gap, which the barrier spreads over all directions.
    """
    family, frame, H = point.floor.family, point.metric.frame, point.program.H
    X, Y = _leading_factor(point.ceiling.X, rng), _leading_factor(point.floor.X, rng)

    def energy(V: Array) -> float:
        V = family.apply(transposed(point.frame), V)
        return float(np.vdot(V, scipy.linalg.blas.dgemm(1.0, H.T, V)))

    for rank in _THIN_RANKS:
        pair = dominated_pair(family, frame, X[:, :rank], Y[:, :rank])
        yield LowerBound(energy(pair.X) / energy(pair.Y), partial(_triangular, family, pair))


def _leading_factor(X: Array, rng: np.random.Generator) -> Array:
    """Columns √λ·v for the largest eigenvalues, by two steps of subspace iteration."""
    basis = rng.standard_normal((len(X), min(len(X), _THIN_RANKS[-1])))
    for _ in range(2):
        basis = np.linalg.qr(scipy.linalg.blas.dgemm(1.0, X.T, basis)).Q
    # Multiplying once more keeps the small rows of X small, which orthogonalising does not.
    image = scipy.linalg.blas.dgemm(1.0, X.T, basis)
    values, vectors = np.linalg.eigh(basis.T @ image)
    kept = values > 1e-14 * values[-1]
    return (image @ (vectors[:, kept] / np.sqrt(values[kept])))[:, ::-1]
