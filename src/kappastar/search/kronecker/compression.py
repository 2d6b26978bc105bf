"""A lower bound from a small problem of the same kind, at a cost that does not grow with κ.

Let Q be a Kronecker product of a few directions of each factor. Then QᵀGQ is again a product for
every member G, so by interlacing the threshold of QᵀHQ is no larger than that of H. The directions
of the most curvature and one of the least make that a good bound for low rank + damping.

`Compression` takes them in a metric's frame, and leaves a witness. `compressed` takes orthonormal
ones from samples, which leaves none, but serves H + λI for every λ.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.certificates.witnesses import Cut
from kappastar.families import Kronecker
from kappastar.linalg.arrays import Array, Indices, symmetric_part
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, Task
from kappastar.search.iterate import LowerBound
from kappastar.search.kronecker.probes import Responses
from kappastar.search.multipliers import Multipliers

# Each row costs a product, and each size about doubles the directions of a pair of factors.
FIRST_SIZE = 36
_SIZES = (FIRST_SIZE, 120, 320)
_PRODUCTS_AT_ONCE = 8
# Enough for the small problem's bound to within about 2%.
_COLUMNS, _ROUNDS = 6, 24
# The witness's frame shrinks all other directions by this, which leaves no imbalance to speak of.
_SHRINKAGE = 1e-10


class Compression:
    """Ever larger principal submatrices of H̃ on the full factors of one Kronecker product."""

    def __init__(self, matrix: SPDMatrix, responses: Responses, budget: Budget) -> None:
        self._metric, self._budget = responses.metric(), budget
        self._framed = Framed(matrix, self._metric, budget)
        self._factors = _liveliest_product(responses)
        slots = [responses.family.slots[i] for i in self._factors]
        orders = [slot.size for slot in slots]
        shapes = dict.fromkeys(_even_shape(orders, size) for size in _SIZES) if slots else {}
        self._shapes = list(shapes)
        # In this frame a factor's directions rise in curvature. Rank 0 is the first, 1 the last.
        self._ranks = np.full((len(slots), matrix.size), matrix.size)
        for ranks, slot in zip(self._ranks, slots, strict=True):
            ranks[slot.indices[0]] = (-np.arange(slot.size) % slot.size)[:, None]
        self._rows = self._indices(self._shapes[-1]) if slots else np.arange(0)
        self._columns: dict[int, Array] = {}

    @property
    def next_size(self) -> float:
        return math.prod(self._shapes[0]) if self._shapes else math.inf

    def grow(self, loss: float, rng: np.random.Generator) -> Task[LowerBound]:
        """The bound from the next size."""
        shape = self._shapes.pop(0)
        indices = self._indices(shape)
        small = SPDMatrix((yield from self._submatrix(indices)))
        values = np.linalg.eigvalsh(small.source)
        if not values[0] > len(values) * self._framed.precision * values[-1]:
            return LowerBound()
        small = small.checked()
        V, Y = rng.standard_normal((2, small.size, _COLUMNS))
        multipliers = Multipliers(small, Kronecker(*shape).unit(), V, Y, self._budget)
        for _ in range(_ROUNDS):
            columns = yield from multipliers.round(for_bound=True)
        bound = yield from columns.bound(loss, self._budget)
        return LowerBound(bound.value, lambda: self._lifted(bound, indices))

    def _indices(self, shape: tuple[int, ...]) -> Indices:
        """Those whose ranks are within the shape, in the order of a Kronecker product."""
        inside = np.flatnonzero((shape > self._ranks.T).all(axis=1))
        return inside[np.lexsort(self._ranks[::-1, inside])]

    def _submatrix(self, indices: Indices) -> Task[Array]:
        missing = [i for i in indices.tolist() if i not in self._columns]
        for first in range(0, len(missing), _PRODUCTS_AT_ONCE):
            part = missing[first : first + _PRODUCTS_AT_ONCE]
            units = np.zeros((self._framed.size, len(part)))
            units[part, range(len(part))] = 1
            self._columns |= zip(part, (self._framed @ units)[self._rows].T, strict=True)
            yield
        order = np.argsort(self._rows)
        positions = order[np.searchsorted(self._rows, indices, sorter=order)]
        return symmetric_part(np.array([self._columns[i][positions] for i in indices.tolist()]))

    def _lifted(self, bound: LowerBound, indices: Indices) -> Cut | None:
        """The small problem's cut as one of the whole."""
        cut = bound.witness()
        if not isinstance(cut, Cut):
            return None
        frame = [_SHRINKAGE * T for T in self._metric.frame]
        for i, (E,) in zip(self._factors, cut.frame, strict=True):
            kept = -np.arange(len(E))
            frame[i][0, kept] = E @ self._metric.frame[i][0, kept]
        X, Y = np.zeros((2, self._framed.size, _COLUMNS))
        X[indices], Y[indices] = cut.X, cut.Y
        return replace(cut, frame=frame, X=X, Y=Y)


def compressed(
    H: LinearOperator, samples: Array, product: Kronecker, indices: Indices, size: float
) -> tuple[Array, Kronecker]:
    """QᵀHQ of about this size and its family, for a product on these unknowns and samples Hz."""
    samples = samples[indices].reshape(*product.shape, -1)
    bases = [
        _ends_of_marginal(np.moveaxis(samples, axis, 0).reshape(product.shape[axis], -1), count)
        for axis, count in enumerate(_even_shape(product.shape, size))
    ]
    small = Kronecker(*(basis.shape[1] for basis in bases))
    rows, column = np.empty((small.size, small.size)), np.zeros(H.shape[0])
    for row, choice in enumerate(np.ndindex(*small.shape)):
        vectors = (basis[:, i] for basis, i in zip(bases, choice, strict=True))
        column[indices] = reduce(np.multiply.outer, vectors).ravel()
        image = (H @ column)[indices].reshape(product.shape)
        rows[row] = reduce(lambda T, U: np.tensordot(T, U, (0, 0)), bases, image).ravel()
    return symmetric_part(rows), small


def _ends_of_marginal(samples: Array, count: int) -> Array:
    """Orthonormal directions of the most curvature, and one of the least to set against them."""
    # Subspace iteration, since an axis such as a vocabulary is too long for its whole marginal.
    rng = np.random.default_rng(0)
    basis = rng.standard_normal((len(samples), min(len(samples), 3 * count)))
    for _ in range(2):
        basis = np.linalg.qr(samples @ (samples.T @ basis)).Q
    image = samples.T @ basis
    basis = basis @ np.linalg.eigh(image.T @ image).eigenvectors[:, ::-1]
    if basis.shape[1] == len(samples):
        return np.column_stack([basis[:, : count - 1], basis[:, -1]])
    quietest = np.zeros(len(samples))
    quietest[np.einsum("ij,ij->i", samples, samples).argmin()] = 1
    return np.linalg.qr(np.column_stack([basis, quietest])).Q[:, [*range(count - 1), -1]]


def _liveliest_product(responses: Responses) -> list[int]:
    """The slots of the product of full factors that has the most curvature, if there is one."""
    slots, groups = responses.family.slots, defaultdict(list)
    for i, slot in enumerate(slots):
        if slot.count == 1:
            groups[slot.indices.size, slot.indices.min()].append(i)
    products = [
        group
        for (covered, _), group in groups.items()
        if len(group) > 1 and math.prod(slots[i].size for i in group) == covered
    ]
    return max(products, key=lambda group: responses.squares[group[0]].sum(), default=[])


def _even_shape(orders: Sequence[int], size: float) -> tuple[int, ...]:
    """As even a shape as the orders allow, of about this size."""
    shape = [1] * len(orders)
    while True:
        growable = [i for i, order in enumerate(orders) if shape[i] < order]
        least = min(growable, key=shape.__getitem__, default=None)
        if least is None or math.prod(shape) * (1 + 1 / shape[least]) > size:
            return tuple(shape)
        shape[least] += 1
