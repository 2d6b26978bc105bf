"""What every method of factoring offers, and the rounding bound that they share."""

from abc import ABC, abstractmethod
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from kappastar.runtime.workers import Watch

Array: TypeAlias = NDArray[np.float64]
Integers: TypeAlias = NDArray[np.integer[Any]]

# Underflow, even to zero, moves an entry of L S Lᵀ by 2⁻¹⁰²² times an entry of L, which is below
# 2⁵¹², or times a number of terms. This is a billion times as much, which covers the bound's own.
_UNDERFLOW = 3e-145


class TooCostly(Exception):
    """A factorisation would need more than the caller allows."""


class Inertia(NamedTuple):
    """M − E ⪯ L S Lᵀ ⪯ M + E, for E = diag(error/weights²), an invertible L and S = diag(±1)."""

    negative: int
    """The minus signs in S. With none, M + E is positive definite."""
    error: Array
    factor: "Factor | None" = None
    """L, if it was to be kept and there is no minus sign."""


class Factor(ABC):
    """P M Pᵀ = L Lᵀ, where P x = x[order]. Each method takes a vector or columns."""

    @abstractmethod
    def forward(self, B: Array) -> Array:
        """L⁻¹ P B."""

    @abstractmethod
    def backward(self, B: Array) -> Array:
        """Pᵀ L⁻ᵀ B."""

    @abstractmethod
    def lower(self) -> Any:
        """L, as an array or a CSC array. It may share memory with the factor."""

    def diagonal(self) -> Array:
        """That of L."""
        return self.lower().diagonal()

    def solve(self, B: Array) -> Array:
        """M⁻¹ B."""
        return self.backward(self.forward(B))


class Analysis(ABC):
    """A plan for factoring any symmetric matrix whose nonzeros lie within one pattern.

    No rows are exchanged. A pivot that is zero or not a number, or one negative pivot too many,
    raises `numpy.linalg.LinAlgError`.
    """

    method: Literal["dense", "simplicial", "multifrontal"]
    order: Integers
    """The rows, in the order of their elimination."""
    entries: int
    """The numbers that a factor stores."""
    flops: float
    """The additions and multiplications of a factorisation."""

    @abstractmethod
    def peak_bytes(self, keep: bool = False) -> int:
        """The memory that `inertia` needs, or `factor` if L is to be kept."""

    @abstractmethod
    def inertia(
        self,
        M: Any,
        weights: Array,
        most_negative: int = 0,
        watch: Watch = None,
        *,
        keep: bool = False,
    ) -> Inertia:
        """Count M's negative pivots, and bound what rounding hides. The weights are positive."""

    @abstractmethod
    def factor(self, M: Any, watch: Watch = None) -> Factor:
        """The Cholesky factor of a positive definite M."""


def checked_order(order: Any, size: int, last: int = 0) -> Integers:
    """A copy of an order, with the final `last` rows at its end. It may have left those out."""
    order = np.asarray(order)
    fits = order.dtype.kind in "iu" and order.shape in ((size,), (size - last,))
    seen = np.zeros(order.size, bool)
    if fits and order.min(initial=0) >= 0 and order.max(initial=0) < order.size:
        seen[order] = True
    if not (fits and seen.all()):
        raise ValueError("the order is not a permutation of the rows")
    return np.append(order[order < size - last], np.arange(size - last, size)).astype(np.int32)


def rounding_weights(weights: Array, terms: Integers) -> Array:
    """v such that v∘(|L||L|ᵀv) bounds the row sums of W |P M Pᵀ − L S Lᵀ| W, for W = diag(weights).

    Row i of L has at most terms[i] nonzeros, so entry (i, j) is a sum of at most
    min(terms[i], terms[j]) products, in any order. Four more roundings cover the pivot's root,
    reciprocal and product, and the extra 1% the evaluation of the bound.
    """
    return weights * np.sqrt(1.01 * 2.0**-53 * (terms + 4))


def bounded(
    negative: int, row_sums: Array, order: Integers, weights: Array, factor: Factor | None
) -> Inertia:
    """The result, from row sums in the order of elimination. Overflow anywhere in L shows here."""
    error = np.full(len(order), np.inf)
    error[order] = row_sums
    error += _UNDERFLOW * weights * (weights.sum() + len(weights))
    if not error.max() < np.inf:
        raise np.linalg.LinAlgError("the factor overflows")
    return Inertia(negative, error, None if negative else factor)


def bad_pivot() -> np.linalg.LinAlgError:
    return np.linalg.LinAlgError("a pivot is zero, or too many are negative")
