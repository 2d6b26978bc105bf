"""Dense matrices, in their own order."""

from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse as sparse
from scipy.linalg.blas import dtrsm, dtrsv

from kappastar.checker.factoring.interface import (
    Analysis,
    Array,
    Factor,
    Inertia,
    Integers,
    Watch,
    bad_pivot,
    bounded,
    rounding_weights,
)


class DenseFactor(Factor):
    def __init__(self, L: Array) -> None:
        self.L = L

    def _substitute(self, B: Array, transposed: bool) -> Array:
        if B.ndim == 1:  # dtrsm would first repack L, which takes longer than the solve
            return dtrsv(self.L, B, lower=True, trans=transposed)
        return dtrsm(1.0, self.L, B, lower=True, trans_a=transposed)

    def forward(self, B: Array) -> Array:
        return self._substitute(B, False)

    def backward(self, B: Array) -> Array:
        return self._substitute(B, True)


class Dense(Analysis):
    def __init__(self, size: int) -> None:
        self._size = size

    @property
    def order(self) -> Integers:
        return np.arange(self._size)

    @property
    def entries(self) -> int:
        return self._size * (self._size + 1) // 2

    @property
    def flops(self) -> float:
        return self.entries * (2 * self._size + 1) / 3

    def peak_bytes(self, keep: bool = False) -> int:
        return (8 if keep else 9) * self._size**2

    def _factored(self, M: Any, most_negative: int, watch: Watch) -> tuple[Array, int]:
        """L, by columns, and the number of negative pivots."""
        M = M.toarray() if sparse.issparse(M) else M
        L, failed = scipy.linalg.lapack.dpotrf(M.T if M.flags.c_contiguous else M, lower=True)
        if failed or not (L.diagonal() > 0).all():
            raise bad_pivot()
        return L, 0

    def inertia(
        self, M: Any, weights: Array, most_negative: int = 0, watch: Watch = None
    ) -> Inertia:
        L, negative = self._factored(M, most_negative, watch)
        np.abs(L, out=L)
        v = rounding_weights(weights, np.count_nonzero(L, axis=1))
        with np.errstate(all="ignore"):
            return bounded(negative, v * (L @ (L.T @ v)), self.order, weights)

    def factor(self, M: Any, watch: Watch = None) -> Factor:
        return DenseFactor(self._factored(M, 0, watch)[0])
