"""Small sparse matrices, for which loading a compiler would take longer than the factorisation.

qdldl orders by minimum degree and finds L D Lᵀ row by row, by substitution with the rows above.
"""

from functools import cached_property, partial
from typing import Any

import numpy as np
import qdldl
import scipy.sparse as sparse
from scipy.sparse.linalg import spsolve_triangular

from kappastar.cholesky.envelope import SMALL_ENTRIES
from kappastar.cholesky.interface import (
    Analysis,
    Array,
    Factor,
    Inertia,
    Integers,
    bad_pivot,
    bounded,
    rounding_weights,
)
from kappastar.runtime.workers import Watch, watched

# A value and an index of 8 bytes each, in qdldl's arrays, in the copy it hands out, and in SciPy's.
BYTES_PER_ENTRY = 48


class SimplicialFactor(Factor):
    """P M Pᵀ = (I + L)·diag(pivots)·(I + L)ᵀ."""

    def __init__(self, M: Any, most_negative: int = 0) -> None:
        try:
            self._solver = qdldl.Solver(sparse.triu(M, format="csc"), upper=True)
        except (ValueError, RuntimeError):
            raise bad_pivot() from None
        self.L, self.pivots, self.order = self._solver.factors()
        self.negative = int((self.pivots < 0).sum())
        if self.negative > most_negative or not (abs(self.pivots) > 0).all():
            raise bad_pivot()

    @cached_property
    def _triangle(self) -> Any:
        return (self.L + sparse.eye_array(len(self.order))).tocsc()

    def lower(self) -> Any:
        return sparse.csc_array(self._triangle @ sparse.diags_array(np.sqrt(self.pivots)))

    def forward(self, B: Array) -> Array:
        X = spsolve_triangular(self._triangle, B[self.order], unit_diagonal=True)
        return (X.T / np.sqrt(self.pivots)).T

    def backward(self, B: Array) -> Array:
        X, scaled = np.empty(B.shape), (B.T / np.sqrt(self.pivots)).T
        X[self.order] = spsolve_triangular(self._triangle.T, scaled, False, unit_diagonal=True)
        return X

    def solve(self, B: Array) -> Array:
        if B.ndim == 1:
            return self._solver.solve(B)
        X = np.empty(B.shape)
        for column in range(B.shape[1]):
            X[:, column] = self._solver.solve(B[:, column])
        return X


class Simplicial(Analysis):
    """qdldl has no analysis of its own, so the counts are read from a factor when asked for."""

    method = "simplicial"

    def __init__(self, pattern: Any) -> None:
        self._pattern = pattern
        self._seen: tuple[Integers, Integers] | None = None
        self._spare: tuple[Array, SimplicialFactor] | None = None

    def _structure(self) -> tuple[Integers, Integers]:
        """The order, and the length of each column of L."""
        if self._seen is None:
            A = self._pattern
            try:  # whoever asks is likely to want this very factor next
                self._spare = A.data.copy(), self._factored(A, 0, None)
            except np.linalg.LinAlgError:
                ones = sparse.csr_array((np.ones(len(A.indices)), A.indices, A.indptr), A.shape)
                self._factored(ones + sparse.diags_array(np.diff(A.indptr) + 1.0), 0, None)
        assert self._seen is not None
        return self._seen

    @cached_property
    def order(self) -> Integers:  # type: ignore[override]
        return self._structure()[0]

    @cached_property
    def entries(self) -> int:  # type: ignore[override]
        return int(self._structure()[1].sum())

    @cached_property
    def flops(self) -> float:  # type: ignore[override]
        return float((self._structure()[1].astype(float) ** 2).sum())

    def peak_bytes(self, keep: bool = False) -> int:
        return BYTES_PER_ENTRY * self.entries

    def _padded(self, M: Any) -> Any:
        """M with the whole pattern stored, so that qdldl gives every matrix the same order."""
        own, pattern = M.tocoo(), self._pattern.tocoo()
        values = np.append(own.data, np.zeros(pattern.nnz))
        return sparse.coo_array((values, tuple(np.hstack([own.coords, pattern.coords]))), M.shape)

    def _factored(self, M: Any, most_negative: int, watch: Watch) -> SimplicialFactor:
        M = M.tocsr() if sparse.issparse(M) else sparse.csr_array(M)
        M = M if M.nnz == self._pattern.nnz else self._padded(M)
        job = partial(SimplicialFactor, M, most_negative)
        factor = job() if M.nnz <= SMALL_ENTRIES else watched(job, watch)
        if self._seen is None:
            self._seen = factor.order, np.diff(factor.L.indptr) + 1
        return factor

    def inertia(
        self,
        M: Any,
        weights: Array,
        most_negative: int = 0,
        watch: Watch = None,
        *,
        keep: bool = False,
    ) -> Inertia:
        factor = self._factored(M, most_negative, watch)
        L, order = factor.L.copy() if keep else factor.L, factor.order
        np.abs(L.data, out=L.data)
        v = rounding_weights(weights[order], np.bincount(L.indices, minlength=len(order)) + 1)
        with np.errstate(all="ignore"):
            half = abs(factor.pivots) * (L.T @ v + v)
            return bounded(
                factor.negative, v * (L @ half + half), order, weights, factor if keep else None
            )

    def factor(self, M: Any, watch: Watch = None) -> Factor:
        spare, self._spare = self._spare, None
        if spare is not None and M is self._pattern and np.array_equal(M.data, spare[0]):
            return spare[1]
        return self._factored(M, 0, watch)
