"""AᵀA, which may have far more entries than A."""

from typing import Any

import numpy as np
import scipy.sparse

from kappastar.runtime.memory import memory_limit, product_entries, require_memory

# For each entry of the product: itself, its transpose, their sum and the shifted copy.
_DENSE_BYTES, _SPARSE_BYTES = 32.0, 64.0


def gram(A: Any) -> Any:
    require_memory(
        _forming_bytes(A),
        "forming AᵀA",
        'Give a basis for any null space in place of "auto", or A as a SciPy LinearOperator',
    )
    return A.T @ A


def gram_fits(A: Any) -> bool:
    return _forming_bytes(A) <= memory_limit()


def gram_diagonal(A: Any) -> Any:
    return A.multiply(A).sum(axis=0) if scipy.sparse.issparse(A) else np.einsum("ij,ij->j", A, A)


def _forming_bytes(A: Any) -> float:
    """For an array or a CSR array. Where a simple bound fits in memory, it is that bound."""
    size = A.shape[1]
    if not scipy.sparse.issparse(A):
        return _DENSE_BYTES * size**2
    pairs = np.diff(A.indptr).astype(float) ** 2
    if (bound := _SPARSE_BYTES * min(pairs.sum(), size**2)) <= memory_limit():
        return bound
    return _SPARSE_BYTES * max(pairs.max(), product_entries(A.T, A))
