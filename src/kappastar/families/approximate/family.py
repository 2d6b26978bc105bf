"""`approx-cholesky`: Gaussian elimination on a graph, with a random tree for each clique of fill.

Gao, Kyng and Spielman, "Robust and practical solution of Laplacian equations by approximate
elimination", arXiv 2303.00709. The factor equals H in the mean, and its quality does not depend on
hubs or on the range of the weights. It is for SDDM matrices: positive couplings are moved to the
diagonal, and a negative row sum counts as zero.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.families.entries import sparse_entries
from kappastar.families.exp.simple import Diagonal
from kappastar.families.family import Member, Unnumbered
from kappastar.families.stored import Arrays, stored, stored_indices
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.couplings import Couplings
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost

# Until H is known: the factor's entries for each unknown.
_USUAL_STORAGE = 10
# The clock is read after so many vertices.
_STRETCH = 50_000
# Each round takes the vertices of up to this quantile of the degrees. That fills in about as little
# as always taking the least, and needs no queue, whose upkeep would miss the cache.
_QUANTILE, _SAMPLED = 0.2, 1000
# Edges are numbered in 32 bits.
_MOST_ENTRIES = 2**30
# A pivot within so many roundings of its diagonal entry is zero.
_ZERO_ROUNDINGS = 8


class ApproxCholesky(Unnumbered):
    kind = "approx-cholesky"
    noun = "approximate Cholesky factor"
    baseline_kind = Diagonal
    has_frame = False

    @property
    def storage(self) -> int:
        return _USUAL_STORAGE * self.size

    def fit(self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None) -> "ApproxFactor":
        H, couplings = sparse_entries(matrix, self)
        if H.nnz > _MOST_ENTRIES:
            raise InputError(f"{self} takes {_MOST_ENTRIES:,} entries at most. Choose multigrid")
        couplings = couplings.signed
        (rows, columns, values), pivots = _eliminated(couplings, seed, budget or Budget())
        if (is_free := pivots <= _ZERO_ROUNDINGS * UNIT_ROUNDOFF * couplings.diagonal).any():
            if couplings.is_laplacian:
                matrix.check_definite()
            pivots[is_free] = couplings.diagonal[is_free]
        if couplings.scale is not None:
            values *= couplings.scale[rows] * couplings.scale[columns]
        return ApproxFactor(rows, columns, values, pivots)

    def member_from(self, arrays: Arrays) -> "ApproxFactor":
        values, pivots = stored(arrays, "values", (None,)), stored(arrays, "pivots", (self.size,))
        rows, columns = (
            stored_indices(arrays, name, len(values), self.size) for name in ("rows", "columns")
        )
        if (rows == columns).any() or pivots.min() <= 0:
            raise InputError("the factor must have positive pivots, and no other diagonal entry")
        return ApproxFactor(rows, columns, values, pivots)


class ApproxFactor(Member):
    """G = (I + L)·diag(pivots)·(I + L)ᵀ, with the triplets of L in the order of elimination."""

    def __init__(self, rows: Any, columns: Any, values: Array, pivots: Array) -> None:
        from kappastar.linalg.triplets import Triplets

        self.family = ApproxCholesky(len(pivots))
        self._L, self._pivots = Triplets(rows, columns, values, self.shape), pivots

    @property
    def storage(self) -> int:
        return self._L.storage + len(self._pivots)

    @property
    def arrays(self) -> dict[str, Any]:
        L = self._L
        return {"rows": L.rows, "columns": L.columns, "values": L.values, "pivots": self._pivots}

    def cost(self, columns: int = 1) -> float:
        return columns * (2 * self._L.work + cost(calls=0.2, entries=3 * len(self._pivots)))

    def solve(self, B: ArrayLike) -> Array:
        vectors = np.array(self._operand(B).T, order="C")
        for x in np.atleast_2d(vectors):
            self._L.subtract(x, x)
            x /= self._pivots
            self._L.subtract_transposed(x, x)
        return vectors.T

    def logdet(self) -> float:
        return float(np.log(self._pivots).sum())


def _eliminated(couplings: Couplings, seed: int, budget: Budget) -> tuple[list[Any], Array]:
    """The rows, columns and values of L, and the pivots."""
    from kappastar.families.approximate import kernels

    size, entries = len(couplings.sums), len(couplings.rows[1])
    graph = kernels.Graph(
        np.empty(entries + size, kernels.HALF), np.empty(size + 1, kernels.VERTEX)
    )
    graph.vertices[:] = kernels.NONE, 0, kernels.NONE
    kernels.connect(couplings.rows, couplings.sums, graph)
    work = *np.empty((2, size + 1), np.uint32), np.empty(size + 2)
    state = np.random.SeedSequence(seed).generate_state(1, np.uint64)
    L = tuple(np.empty(3 * entries, kind) for kind in (np.uint32, np.uint32, np.float64))
    waiting, degrees = np.arange(size, dtype=np.uint32), graph.vertices["degree"]
    used, pivots, watch = 0, np.empty(size), budget.watcher("eliminating")
    while left := len(waiting):
        sample = np.sort(degrees[waiting[:: left // _SAMPLED + 1]])
        most = int(sample[int(_QUANTILE * len(sample))])
        if used + most * left > len(L[0]):
            L = tuple(np.resize(part, 2 * (used + most * left)) for part in L)
        for first in range(0, left, _STRETCH):
            stretch = waiting[first : first + _STRETCH]
            used = kernels.eliminate(graph, stretch, most, L, used, pivots, work, state)
            if size > _STRETCH:
                watch(1 - left / size)
        waiting = waiting[degrees[waiting] != kernels.NONE]
    return [part[:used] for part in L], pivots
