"""What a sparse Cholesky factor would cost, estimated without ordering or factoring the matrix."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from kappastar.linalg.arrays import Array, Indices

# Cells this small are cheap to factor whatever their graph, so only their borders are costed.
_CELL_SIZE = 400
_MAX_CELLS = 2000


class Cost(NamedTuple):
    entries: float
    operations: float
    """The sum of the squares of the factor's column lengths."""

    def within(self, limit: "Cost") -> bool:
        return self.entries <= limit.entries and self.operations <= limit.operations


def envelope_cost(H: Any) -> Cost:
    """About the cost in the given order, which a fill-reducing order rarely exceeds. H is CSR."""
    rows = np.flatnonzero(np.diff(H.indptr))
    widths = np.maximum(rows - np.minimum.reduceat(H.indices, H.indptr[rows]), 0.0)
    return Cost(widths.sum(), float(widths @ widths))


def dissection_cost(H: Any, limit: Cost) -> Cost:
    """About the cost in a good order, to within a small factor. It stops once past the limit.

    The graph is cut into cells, which are then merged in pairs. A merger eliminates the border
    vertices that no other cell touches, from a dense front that holds the borders of both.
    """
    borders = _borders(H, _cells(H))
    entries, operations = H.nnz / 2, 0.0
    while borders.nnz:
        borders = _merged_in_pairs(borders)
        fronts = np.diff(borders.indptr).astype(float)
        borders = borders[:, np.flatnonzero(borders.count_nonzero(axis=0) > 1)]
        left = np.diff(borders.indptr).astype(float)
        entries += (fronts**2 - left**2).sum() / 2
        operations += (fronts**3 - left**3).sum() / 3
        at_least = Cost(entries + left.max() ** 2 / 2, operations + left.max() ** 3 / 3)
        if not at_least.within(limit):
            return at_least
    return Cost(entries, operations)


def _cells(H: Any) -> Indices:
    """For each vertex, the number of the nearest of some random centres."""
    from scipy.sparse.csgraph import dijkstra

    size, degrees = H.shape[0], np.diff(H.indptr)
    count = min(_MAX_CELLS, 1 + size // _CELL_SIZE)
    centres = np.sort(np.random.default_rng(0).choice(size, count, replace=False))
    # Leaving a vertex costs its degree, or one dense row would pull the whole graph into its cell.
    tolls = np.repeat(degrees.astype(float), degrees)
    graph = scipy.sparse.csr_array((tolls, H.indices, H.indptr), shape=H.shape)
    *_, nearest = dijkstra(graph, indices=centres, min_only=True, return_predecessors=True)
    return np.searchsorted(centres, nearest)


def _borders(H: Any, cells: Indices) -> Any:
    """Which cells touch which vertices, taking the busier end of each edge between two cells."""
    degrees = np.diff(H.indptr)
    cut = np.flatnonzero(np.repeat(cells, degrees) != cells[H.indices])
    first, second = np.searchsorted(H.indptr, cut, side="right") - 1, H.indices[cut]
    rank = degrees // np.median(degrees + 1) * len(cells) + cells
    chosen = rank[first] > rank[second]
    vertices, neighbours = first[chosen], second[chosen]
    touching = np.concatenate([cells[vertices], cells[neighbours]]), np.tile(vertices, 2)
    shape = (cells.max() + 1, len(cells))
    return scipy.sparse.csr_array((np.ones(2 * len(vertices), bool), touching), shape=shape)


def _merged_in_pairs(borders: Any) -> Any:
    """Each cell, from the smallest border up, joins the free cell that shares most of it."""
    counts = borders.astype(np.float32)
    shared: Array = (counts @ counts.T).toarray()
    sizes = shared.diagonal().copy()
    np.fill_diagonal(shared, 0)
    group = np.arange(len(sizes))
    free = np.ones(len(sizes), bool)
    for cell in np.argsort(sizes, kind="stable"):
        if free[cell] and sizes[cell]:
            partner = np.argmax(shared[cell] * free)
            if not free[partner] or 4 * shared[cell, partner] < shared[cell].max():
                partner = np.argmax(shared[cell])
            group[cell], free[[cell, partner]] = group[partner], False
    group = np.unique(group, return_inverse=True)[1]
    merging = scipy.sparse.csr_array((np.ones(len(group), bool), (group, np.arange(len(group)))))
    return merging @ borders
