"""Smoothed aggregation, for systems such as elasticity (Vaněk, Mandel and Brezina, 1996).

Nodes are gathered into aggregates. On each, the near-null vectors are made orthonormal, which gives
the tentative prolongation T. One step of Jacobi smooths it: P = (I − ωA)·T, where A is scaled so
that each node's own block is the identity.
"""

from typing import Any

import numpy as np
import scipy.sparse

from kappastar.families.multigrid import block_kernels, kernels
from kappastar.families.multigrid.block_kernels import Blocks
from kappastar.linalg.arrays import Array
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.triplets import Triplets

# Two nodes are strongly coupled if their block has this norm, over that of the identity.
_STRONG = 0.03
# ω times the largest eigenvalue of A, for which so many steps of Lanczos are near enough.
_DAMPING, _LANCZOS_STEPS = 4 / 3, 8
# On an aggregate, a combination of near-null vectors with this share of their squares is rounding.
_DEPENDENT = 1e-12
# PᵀA is formed for about so many numbers of P at a time. Whole, it would outgrow A.
_AT_ONCE = 100_000


class Smoothed:
    twice_from = np.inf

    def __init__(self, A: Any, vectors: Array) -> None:
        """A BSR array, which it scales in place, and its near-null vectors by node.

        Those have the shape (nodes, unknowns to a node, vectors).
        """
        self.size = A.shape[0]
        rows = np.repeat(np.arange(len(vectors)), np.diff(A.indptr))
        own = np.flatnonzero(rows == A.indices)
        # An aggregate too small for all the vectors leaves unknowns that nothing uses.
        A.data[own] += np.eye(A.blocksize[0]) * (A.data[own] == 0)
        roots = np.linalg.cholesky(A.data[own])
        self.scale = np.linalg.inv(roots)
        """The blocks of S, for which SASᵀ has identities on its diagonal."""
        self._A, self._vectors = _scaled(A, self.scale, self.scale.mT), roots.mT @ vectors
        self._lower = Triplets.of_blocks(A, lower=True)

    def lower(self) -> Triplets:
        return self._lower

    def tocsr(self) -> Any:
        return self._A.tocsr()

    def coarsened(self, labels: Any | None) -> tuple[Any, Triplets, "Smoothed"]:
        A, (nodes, block, width) = self._A, self._vectors.shape
        labels = self._aggregates() if labels is None else labels
        T, vectors = _tentative(self._vectors, labels)
        less = _less_product(_blocks(A), _blocks(T), (block, block, width), len(vectors))
        P = _array(less, (block, width), len(vectors))
        P.data *= _DAMPING / self._largest()
        # A node's own aggregate is among the blocks of its row, since A has a diagonal.
        P.data[P.indices == np.repeat(labels, np.diff(P.indptr))] += T.data
        coarse = Smoothed(_galerkin(A, P), vectors)
        P = _scaled(P, np.broadcast_to(np.eye(block), (nodes, block, block)), coarse.scale.mT)
        return labels, Triplets.of_blocks(P), coarse

    def _aggregates(self) -> Any:
        A, labels = self._A, np.full(len(self._vectors), kernels.FREE)
        squares = np.einsum("eab,eab->e", A.data, A.data)
        graph = A.indptr.astype(np.int64), A.indices.astype(np.int64)
        kernels.gather_nodes(*graph, squares, A.blocksize[0] * _STRONG**2, labels)
        return labels

    def _largest(self) -> float:
        start = np.random.default_rng(0).random(self.size) - 0.5
        run = Krylov(lambda x: self._lower.subtract_symmetric(-x, x.copy()), start)
        return run.advanced(_LANCZOS_STEPS).extremes()[1]


def _blocks(A: Any) -> Blocks:
    return A.indptr.astype(np.uint64), A.indices.astype(np.uint32), A.data.ravel()


def _scaled(A: Any, left: Array, right: Array) -> Any:
    (m, n), sides = A.blocksize, (left.flatten(), right.flatten())
    block_kernels.scale_blocks(_blocks(A), *sides, np.empty(m * n), (0,) * m, (0,) * n)
    return A


def _less_product(A: Blocks, B: Blocks, shape: tuple[int, int, int], width: int) -> Blocks:
    """−AB, for blocks of m × k and k × n, and B `width` blocks wide. SciPy's is far slower."""
    starts = np.zeros(len(A[0]), np.uint64)
    block_kernels.count_product(A[:2], B[:2], np.full(width, -1), starts)
    C = starts, np.empty(starts[-1], np.uint32), np.zeros(int(starts[-1]) * shape[0] * shape[2])
    block_kernels.multiply(A, B, C, np.full(width, -1), *((0,) * length for length in shape))
    return C


def _galerkin(A: Any, P: Any) -> Any:
    """PᵀAP."""
    (m, n), fine, right = P.blocksize, _blocks(A), _blocks(P)
    count, parts = P.shape[1] // n, []
    # The place in P of each block of Pᵀ. SciPy would take longer to transpose than we to multiply.
    places = np.arange(len(P.indices)), P.indices, P.indptr
    R = scipy.sparse.csr_array(places, (A.shape[0] // m, count)).tocsc()
    step = max(1, _AT_ONCE * count // max(P.nnz, 1))
    for first in range(0, max(count, 1), step):
        starts = R.indptr[first : first + step + 1].astype(np.uint64)
        own = slice(starts[0], starts[-1])
        rows = starts - starts[0], R.indices[own].astype(np.uint32), P.data[R.data[own]].mT.ravel()
        half = _less_product(rows, fine, (n, m, m), A.shape[0] // m)
        parts.append(_less_product(half, right, (n, m, n), count))
    lengths, columns, values = zip(*((np.diff(s), c, v) for s, c, v in parts), strict=True)
    starts = np.append(0, np.concatenate(lengths).cumsum())
    return _array((starts, np.concatenate(columns), np.concatenate(values)), (n, n), count)


def _array(A: Blocks, block: tuple[int, int], width: int) -> Any:
    (starts, columns, values), kind = A, scipy.sparse.get_index_dtype(maxval=len(A[2]))
    rows = values.reshape(-1, *block), columns.astype(kind), starts.astype(kind)
    return scipy.sparse.bsr_array(rows, ((len(starts) - 1) * block[0], width * block[1]))


def _tentative(vectors: Array, labels: Any) -> tuple[Any, Array]:
    """T and the coarse vectors R, with T·R the vectors, and TᵀT = I where they are independent."""
    (nodes, block, width), count = vectors.shape, int(labels.max(initial=-1)) + 1
    inside = np.flatnonzero(labels >= 0)
    owners, Q = labels[inside], vectors[inside].transpose(2, 1, 0).copy()
    R = np.zeros((width, width, count))
    for k in range(width):  # Gram–Schmidt, on all aggregates at once
        R[k, k:] = [np.bincount(owners, (Q[k] * q).sum(axis=0), count) for q in Q[k:]]
        squares = R[k, k]
        is_new = squares > _DEPENDENT * (squares + (R[:k, k] ** 2).sum(axis=0))
        scale = is_new / np.sqrt(np.where(is_new, squares, 1))
        R[k] *= scale
        Q[k] *= scale[owners]
        Q[k + 1 :] -= Q[k] * R[k, k + 1 :, None].take(owners, axis=2)
    rows = Q.T.copy(), owners, np.append(0, np.cumsum(labels >= 0))
    return scipy.sparse.bsr_array(rows, (nodes * block, count * width)), R.transpose(2, 0, 1)
