"""Factorisations of symmetric matrices, with a bound on their rounding."""

from typing import Any, Literal

import scipy.sparse as sparse

from kappastar.checker.factoring.dense import Dense
from kappastar.checker.factoring.interface import Analysis, Factor, Inertia, Integers, Watch
from kappastar.checker.factoring.simplicial import Simplicial

__all__ = ["Analysis", "Factor", "Inertia", "Watch", "analyse"]


def analyse(
    M: Any,
    order: Integers | None = None,
    last: int = 0,
    watch: Watch = None,
    method: Literal["simplicial", "multifrontal"] | None = None,
) -> Analysis:
    """Plan the factorisation of matrices within the pattern of M and its diagonal."""
    return Simplicial(M.tocsr()) if sparse.issparse(M) else Dense(len(M))
