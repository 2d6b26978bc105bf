"""Dense matrices, in their own order."""

from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sparse
from scipy.linalg.blas import dtrsm, dtrsv

from kappastar.cholesky.interface import (
    Analysis,
    Array,
    Factor,
    Inertia,
    bad_pivot,
    bounded,
    rounding_weights,
)
from kappastar.runtime.workers import Watch, watched

# Up to this size LAPACK, which cannot be interrupted, is done in about half a second.
_ONE_CALL = 3500
# Columns of |L| are summed in slabs of about this many entries, which stay in the cache.
_SLAB = 1_000_000


class DenseFactor(Factor):
    def __init__(self, L: Array) -> None:
        self.L = L

    def lower(self) -> Array:
        return self.L

    def _substitute(self, B: Array, transposed: bool) -> Array:
        if B.ndim == 1:  # dtrsm would first repack L, which takes longer than the solve
            return dtrsv(self.L, B, lower=True, trans=transposed)
        return dtrsm(1.0, self.L, B, lower=True, trans_a=transposed)

    def forward(self, B: Array) -> Array:
        return self._substitute(B, False)

    def backward(self, B: Array) -> Array:
        return self._substitute(B, True)


class Dense(Analysis):
    method = "dense"

    def __init__(self, size: int) -> None:
        self._size, self.order = size, np.arange(size)
        self.entries = size * (size + 1) // 2
        self.flops = self.entries * (2 * size + 1) / 3

    def peak_bytes(self, keep: bool = False) -> int:
        return 8 * self._size**2

    def _factored(self, M: Any, most_negative: int, watch: Watch) -> tuple[Array, int]:
        """L, by columns, and the number of negative pivots."""
        M = M.toarray() if sparse.issparse(M) else M
        if M.shape != (self._size, self._size):
            raise ValueError("the matrix has another size than the one that was analysed")
        M = M.T if M.flags.c_contiguous else M
        if self._size <= _ONE_CALL:
            L, failed = scipy.linalg.lapack.dpotrf(M, lower=True)
            if not failed and (L.diagonal() > 0).all():
                return L, 0
            if not most_negative:
                raise bad_pivot()

        from kappastar.cholesky.elimination import eliminate_dense
        from kappastar.cholesky.supervision import Supervisor

        L = np.zeros(M.shape, order="F")
        supervisor = Supervisor(self.flops, most_negative, watch, self._size <= _ONE_CALL)
        columns, signs = np.require(M, np.float64, ["F", "W"]).T, np.empty(self._size)
        supervisor.run([partial(eliminate_dense, columns, L.T, signs)])
        return L, supervisor.negative

    def inertia(
        self,
        M: Any,
        weights: Array,
        most_negative: int = 0,
        watch: Watch = None,
        *,
        keep: bool = False,
    ) -> Inertia:
        L, negative = self._factored(M, most_negative, watch)
        bound = partial(self._bound, L, negative, weights, keep)
        return bound() if self._size <= _ONE_CALL else watched(bound, watch, 1.0)

    def _bound(self, L: Array, negative: int, weights: Array, keep: bool) -> Inertia:
        width = max(_SLAB // self._size, 1)
        slabs = [(j, L[j:, j : j + width]) for j in range(0, self._size, width)]
        terms, sums = np.zeros(self._size, int), np.zeros(self._size)
        for j, slab in slabs:
            terms[j:] += np.count_nonzero(slab, axis=1)
        v = rounding_weights(weights, terms)
        with np.errstate(all="ignore"):
            for j, slab in slabs:
                sizes = abs(slab)
                sums[j:] += np.einsum("ij,j", sizes, np.einsum("ij,i", sizes, v[j:]))
            return bounded(
                negative, v * sums, self.order, weights, DenseFactor(L) if keep else None
            )

    def factor(self, M: Any, watch: Watch = None) -> Factor:
        return DenseFactor(self._factored(M, 0, watch)[0])
