"""Lower bounds for a Kronecker family, from a small problem of the same kind.

For wide matrices U and V of full rank, (U ⊗ V)(A ⊗ B)(U ⊗ V)ᵀ is again a Kronecker product. By
interlacing, K* of H is then at least K* of (U ⊗ V) H (U ⊗ V)ᵀ over full factors. The bound is tight
when the rows of U and V hold the marginals of the optimal P and Q, which the descent estimates.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise

import numpy as np

from kappastar.certificates.witnesses import Cut, Witness
from kappastar.families import ExpFamily, Kronecker
from kappastar.families.base import transposed
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.dense.threshold import interior_point
from kappastar.solvers.kronecker.frames import Task, Whitened, effort_of

# The dense solver takes about a second at this size, and with a factor of this order.
_LARGEST_SIZE, _LARGEST_FACTOR = 320, 40
# The checker holds a few dense copies of U ⊗ V, each of at most this many numbers (0.27 GB).
_FRAME_ENTRIES = 2**25
_PRODUCTS_AT_ONCE = 8
_SUBSPACE_STEPS = 6
# The effort of one step of the dense solver.
_FLOPS_PER_CUBE, _CALLS_PER_STEP = 40, 80


@dataclass(frozen=True)
class Bound:
    value: float = 1.0
    witness: Callable[[], Witness | None] = lambda: None


def largest_restriction(size: int) -> int:
    """The size of the largest small problem that is worth solving, and cheap to check."""
    return max(min(_LARGEST_SIZE, _FRAME_ENTRIES // size, size // 2), 4)


def restricted_bound(
    whitened: Whitened, weights: Stacks, size: int, tol: float, rng: np.random.Generator
) -> Task[Bound]:
    """The bound from at most `size` products, in the directions that have the most weight."""
    family, frame = whitened.metric.family, whitened.metric.frame
    assert isinstance(family, Kronecker)
    ends = accumulate((len(part.slots) for part in family.parts), initial=0)
    parts = list(zip(family.parts, (slice(*span) for span in pairwise(ends)), strict=True))
    leading = [_leading_pairs(part, weights[span], rng) for part, span in parts]
    shape = _shape([values for values, _ in leading], size)
    bases = [vectors[:, :k] for (_, vectors), k in zip(leading, shape, strict=True)]
    wide = [
        part.apply(transposed(frame[span]), basis).T
        for (part, span), basis in zip(parts, bases, strict=True)
    ]
    small = yield from _restricted(whitened, wide)
    values, vectors = np.linalg.eigh(small)
    if values[0] <= whitened.matrix.precision * values[-1]:
        whitened.refuse_if_negative(*_kronecker_times(bases, vectors[:, [0, -1]]).T)
        return Bound()
    for iterate in interior_point(SPDMatrix(small), Kronecker(*shape), tol, 0):
        yield effort_of(_FLOPS_PER_CUBE * len(small) ** 3, _CALLS_PER_STEP)
        if iterate.width <= tol:
            break
    cut = iterate.witness()
    if not isinstance(cut, Cut):
        return Bound()
    whole_frame = [T @ U for T, U in zip(cut.frame, wide, strict=True)]
    witness = replace(cut, frame=whole_frame, restricted=True)
    return Bound(iterate.lower, lambda: witness)


def _leading_pairs(
    part: ExpFamily, weights: Stacks, rng: np.random.Generator
) -> tuple[Array, Array]:
    """The leading eigenpairs of one factor's weights, largest first, by subspace iteration."""
    basis = rng.standard_normal((part.size, min(part.size, 2 * _LARGEST_FACTOR)))
    for _ in range(_SUBSPACE_STEPS):
        basis = np.linalg.qr(part.apply_tangent(weights, basis)).Q
    values, rotation = np.linalg.eigh(basis.T @ part.apply_tangent(weights, basis))
    return values[::-1][:_LARGEST_FACTOR], basis @ rotation[:, ::-1][:, :_LARGEST_FACTOR]


def _shape(weights: list[Array], size: int) -> list[int]:
    """How many directions each factor keeps: greedily, by weight gained for size spent."""
    shape = [1] * len(weights)

    def gain(i: int) -> float:
        k = shape[i]
        if k == len(weights[i]) or math.prod(shape) // k * (k + 1) > size:
            return -math.inf
        # A factor of order 1 is only a scale, and bounds nothing.
        return (k == 1) + math.log1p(weights[i][k] / weights[i][:k].sum()) / math.log1p(1 / k)

    while gain(best := max(range(len(shape)), key=gain)) > -math.inf:
        shape[best] += 1
    return shape


def _restricted(whitened: Whitened, wide: list[Array]) -> Task[Array]:
    """(U ⊗ V) H (U ⊗ V)ᵀ, without forming U ⊗ V."""
    identity, tall = np.eye(math.prod(map(len, wide))), [U.T for U in wide]
    columns = []
    for first in range(0, len(identity), _PRODUCTS_AT_ONCE):
        lifted = _kronecker_times(tall, identity[:, first : first + _PRODUCTS_AT_ONCE])
        columns.append(_kronecker_times(wide, whitened.matrix @ lifted))
        yield whitened.effort * lifted.shape[1] / 2
    return symmetric_part(np.hstack(columns))


def _kronecker_times(factors: list[Array], X: Array) -> Array:
    # Each product takes the leading axis and leaves its result last, so the axes go round once.
    product = reduce(lambda Y, U: Y.reshape(U.shape[1], -1).T @ U.T, factors, X)
    return product.reshape(X.shape[1], -1).T
