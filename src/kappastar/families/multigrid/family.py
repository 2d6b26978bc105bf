"""`multigrid`: a symmetric cycle of algebraic multigrid. With no frame, its κ is an estimate.

The hierarchy follows from H and the near-null vectors alone. So a file holds those, and reading it
coarsens again.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.families.entries import sparse_entries
from kappastar.families.exp.shapes import block_size
from kappastar.families.exp.simple import Diagonal
from kappastar.families.family import Member, Unnumbered
from kappastar.families.stored import Arrays, stored, stored_symmetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.couplings import Couplings
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost

if TYPE_CHECKING:
    from kappastar.families.multigrid.hierarchy import Hierarchy, Stage
    from kappastar.linalg.triplets import Triplets

# Until H is known: its lower triangle and the coarse levels, for a mesh of a few dimensions.
_USUAL_STORAGE = 10
# With positive couplings of more than this share of the diagonal, H may be a system.
_FEW_POSITIVE = 0.05
# In cycles: new numbers on the same aggregates, for pairs and for smoothed aggregation.
_REFRESH_PAIRS, _REFRESH_SMOOTHED = 3, 30


class Multigrid(Unnumbered):
    kind = "multigrid"
    noun = "multigrid cycle"
    baseline_kind = Diagonal
    has_frame = False

    @property
    def storage(self) -> int:
        return _USUAL_STORAGE * self.size

    def fit(self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None) -> "Cycle":
        return _coarsened(*sparse_entries(matrix, self), matrix.near_null, budget)

    def member_from(self, arrays: Arrays) -> "Cycle":
        H = stored_symmetric(arrays, self.size)
        vectors = stored(arrays, "near_null", (self.size, None)) if "near_null" in arrays else None
        try:
            return _restored(H, vectors)
        except np.linalg.LinAlgError:
            raise InputError("the stored matrix is not positive definite") from None


def _coarsened(
    H: Any, couplings: Couplings, near_null: Array | None, budget: Budget | None = None
) -> "Cycle":
    return Cycle(H, couplings, near_null, near_null_by_node(H, near_null, couplings.signed), budget)


def _restored(H: Any, near_null: Array | None) -> "Cycle":
    if not (diagonal := H.diagonal()).min() > 0:
        raise np.linalg.LinAlgError
    return _coarsened(H, Couplings.of(H, diagonal), near_null)


def may_be_system(couplings: Couplings) -> bool:
    return couplings.positive_share > _FEW_POSITIVE


def near_null_by_node(H: Any, given: Array | None, couplings: Couplings) -> Array | None:
    """What smoothed aggregation should keep, as (nodes, block, vectors); None if pairs will do."""
    size = H.shape[0]
    if given is None:
        block = block_size(H) if may_be_system(couplings) else None
        return None if block is None else np.tile(np.eye(block), (size // block, 1, 1))
    count = given.shape[1]
    if count == 1 and given.all():
        return None
    # The rigid motions of a plane or a solid, or else whatever the pattern shows.
    block = {3: 2, 6: 3}.get(count, size + 1)
    block = block if size % block == 0 else block_size(H) or 1
    return given.reshape(-1, block, count)


class Cycle(Member):
    """M = EᵀBE, where E scales and orders the unknowns, and B is the cycle on EHEᵀ."""

    def __init__(
        self,
        H: Any,
        couplings: Couplings,
        near_null: Array | None,
        by_node: Array | None,
        budget: Budget | None = None,
        earlier: "Cycle | None" = None,
    ) -> None:
        """It keeps H. From an `earlier` cycle it takes the order and the aggregates."""
        from kappastar.families.multigrid.hierarchy import hierarchy

        self.family, self._H = Multigrid(H.shape[0]), H
        self._near_null, self._by_node = near_null, by_node
        self._order: Any = earlier._order if earlier else None
        if not earlier and by_node is None and couplings.is_scattered:
            self._order = couplings.breadth_first()
        finest, self._entry = (
            self._paired(couplings) if by_node is None else self._smoothed(by_node)
        )
        labels = earlier._levels.labels if earlier else ()
        self._levels: Hierarchy = hierarchy(finest, budget or Budget(), labels)

    @property
    def is_complete(self) -> bool:
        return self._levels.is_complete

    @property
    def storage(self) -> int:
        E = self._entry
        return (E.size if isinstance(E, np.ndarray) else E.storage) + self._levels.cycle.storage

    @property
    def arrays(self) -> dict[str, Any]:
        H, vectors = self._H, {} if self._near_null is None else {"near_null": self._near_null}
        return {"starts": H.indptr, "columns": H.indices, "values": H.data, **vectors}

    def cost(self, columns: int = 1) -> float:
        return columns * (self._levels.cycle.work + cost(calls=0.3, numbers=self.family.size))

    def solve(self, B: ArrayLike) -> Array:
        B, E = self._operand(B), self._entry
        if B.ndim == 2:
            return np.reshape([self.solve(b) for b in B.T], B.T.shape).T
        if isinstance(E, np.ndarray):
            x = self._levels.cycle(E * B)
            return np.multiply(E, x, x)
        x = self._levels.cycle(E.subtract(np.require(B, None, ["C", "W"]), np.zeros(len(B))))
        return E.subtract_transposed(x, np.zeros(len(B)))

    def refreshed(self, matrix: SPDMatrix) -> "Cycle | None":
        if not matrix.is_sparse or matrix.size != self.family.size:
            return None
        H, couplings = matrix.entries, matrix.couplings
        try:
            return Cycle(H, couplings, self._near_null, self._by_node, earlier=self)
        except np.linalg.LinAlgError:
            return None

    def refresh_cost(self) -> float:
        return (_REFRESH_PAIRS if self._by_node is None else _REFRESH_SMOOTHED) * self.cost()

    def _paired(self, plain: Couplings) -> "tuple[Stage, Triplets | Array]":
        from kappastar.families.multigrid.pairs import Paired
        from kappastar.linalg.triplets import Triplets

        couplings, vector = plain.signed, self._near_null
        if vector is not None:  # Pairs keep the constants, so it is made one.
            couplings = plain.scaled(vector[:, 0] / abs(vector).max())
        if self._order is not None:
            couplings = couplings.permuted(self._order)
        finest = Paired(couplings.rows, couplings.diagonal, couplings.sums, couplings.diagonal)
        scale = finest.scale if couplings.scale is None else finest.scale * couplings.scale
        if self._order is None:
            return finest, scale
        return finest, Triplets(np.arange(finest.size), self._order, scale, self.shape)

    def _smoothed(self, by_node: Array) -> "tuple[Stage, Triplets]":
        from kappastar.families.multigrid.smoothed import Smoothed
        from kappastar.linalg.triplets import Triplets

        nodes, block, _ = by_node.shape
        finest = Smoothed(self._H.tobsr((block, block), copy=True), by_node)
        return finest, Triplets(np.arange(nodes), np.arange(nodes), finest.scale, self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restored, (self._H, self._near_null), {"null_space": self.null_space}
