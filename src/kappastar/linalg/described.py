"""A symmetric matrix as the user describes it: its entries, pattern and products."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse
from scipy.sparse.linalg import LinearOperator

from kappastar.errors import InputError
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.couplings import Couplings
from kappastar.linalg.factor import Factorisation
from kappastar.linalg.gram import gram as gram_product
from kappastar.linalg.labels import Labels, axis_labels, check_axes
from kappastar.linalg.pattern import Pattern
from kappastar.linalg.product import diagonal_of, product_cost, product_with
from kappastar.runtime.budget import cost

# A sparse matrix with more than this share of nonzeros is faster to treat as a dense one.
_DENSE_SHARE = 0.25
# An operator's cost is unknown. This guess at the entries in a row is high, to pause it often.
_OPERATOR_ROW = 300


class Memo:
    """What has been computed from one H, so that no matrix that stands for it does so again."""

    def __init__(
        self,
        source: Any,
        gram: bool,
        shift: float,
        *,
        symmetric: Any = None,
        entries: Any = None,
        pattern: Pattern | None = None,
    ) -> None:
        """The caller may have the `symmetric` part of the source already, or even the `entries`."""
        self._source, self._gram, self._shift = source, gram, shift
        self._symmetric, self._entries, self._pattern = symmetric, entries, pattern
        self.factor: Factorisation | None = None
        self.has_passed_probe = False

    def is_of(self, source: Any, gram: bool, shift: float) -> bool:
        return source is self._source and (gram, shift) == (self._gram, self._shift)

    @property
    def entries(self) -> Any:
        if self._entries is None and not isinstance(self._source, LinearOperator):
            self._entries, self._symmetric = self._formed(), None
        return self._entries

    @cached_property
    def pattern(self) -> Pattern:
        return self._pattern or Pattern(self.entries)

    @cached_property
    def product(self) -> Apply:
        return product_with(self.entries)

    def _formed(self) -> Any:
        H, size = self._symmetric, self._source.shape[1]
        if H is None:
            H = gram_product(self._source) if self._gram else self._source
            H = (H + H.T) / 2
        if self._shift:
            H = H + self._shift * scipy.sparse.eye_array(size)
        if not scipy.sparse.issparse(H):
            return np.ascontiguousarray(H)
        return H.toarray() if H.nnz > _DENSE_SHARE * size**2 else H.tocsr()


@dataclass(frozen=True, eq=False)
class Described(ABC):
    """H = A + shift·I, or AᵀA + shift·I, for the user's array, sparse matrix or operator A."""

    source: Any
    """A in float64, which is what the checker is given."""
    gram: bool = False
    shift: float = 0.0
    triangle: bool = False
    precision: float = float(np.finfo(np.float64).eps)
    """Machine epsilon of the user's own type."""
    known_diagonal: Array | None = field(default=None, repr=False)
    """For an operator: the diagonal of A, or of AᵀA, if the user has it."""
    near_null: Array | None = field(default=None, repr=False, kw_only=True)
    """Columns that H nearly annihilates, such as rigid motions, if the user has them."""
    labels: Sequence[Labels | None] = field(default=(), repr=False, kw_only=True)
    """Those of A's rows and columns, if it came with any."""
    memo: Memo = field(default=None, repr=False, kw_only=True)  # type: ignore[assignment]
    """A new one, unless this matrix is derived from another."""

    def __post_init__(self) -> None:
        if self.memo is None:
            object.__setattr__(self, "memo", Memo(self.source, self.gram, self.shift))
        elif not self.memo.is_of(self.source, self.gram, self.shift):
            raise ValueError("other entries need a new matrix; `sharing` keeps the pattern")

    @abstractmethod
    def refusal(self) -> InputError:
        """The error to raise once H has shown that it is not positive definite."""

    @property
    def size(self) -> int:
        return self.source.shape[1]

    @property
    def is_operator(self) -> bool:
        return isinstance(self.source, LinearOperator)

    @cached_property
    def is_sparse(self) -> bool:
        return scipy.sparse.issparse(self.entries)

    @property
    def was_factored(self) -> bool:
        """Whether a factorisation has shown H to be positive definite."""
        return self.memo.factor is not None

    @cached_property
    def entries(self) -> Any:
        """H as an exactly symmetric array or CSR array; None for an operator."""
        return self.memo.entries

    @cached_property
    def diagonal(self) -> Array | None:
        if not self.is_operator:
            return diagonal_of(self.entries)
        return None if self.known_diagonal is None else self.known_diagonal + self.shift

    @property
    def pattern(self) -> Pattern:
        return self.memo.pattern

    @cached_property
    def couplings(self) -> Couplings:
        """For a sparse H with a positive diagonal."""
        assert self.diagonal is not None
        return Couplings.of(self.entries, self.diagonal)

    def check_order(self, given: Any, *, by_rows: bool = False) -> None:
        """Refuse an input whose rows have the labels of the unknowns, or of A's rows, reordered."""
        if self.labels:
            check_axes(self.labels[0 if by_rows else -1], *axis_labels(given)[:1])

    def sharing(self, pattern: Pattern, *, known_to_fit: bool = False) -> Self:
        """The same matrix, with that ordering and symbolic factor if the pattern `fits` it."""
        if self.is_operator or self.was_factored:
            return self
        fits = known_to_fit or pattern.fits(self.entries)
        return replace(self, memo=self._fresh_memo(pattern)) if fits else self

    def owned(self) -> Self:
        """Newly described, and safe from changes to the user's arrays. Sparse ones were copied."""
        if self.known_diagonal is not None:
            return replace(self, known_diagonal=self.known_diagonal.copy())
        if not isinstance(self.source, np.ndarray):
            return self
        source = self.source.copy()
        entries = None if self.gram else source if self.entries is self.source else self.entries
        memo = Memo(source, self.gram, self.shift, entries=entries)
        return replace(self, source=source, memo=memo)

    def _fresh_memo(self, pattern: Pattern | None = None) -> Memo:
        return Memo(self.source, self.gram, self.shift, entries=self.entries, pattern=pattern)

    def __matmul__(self, X: Array) -> Array:
        if not self.is_operator:
            return self.memo.product(X) if self.is_sparse else self.entries @ X
        product = self.source.T @ (self.source @ X) if self.gram else self.source @ X
        product = np.asarray(product, dtype=np.float64)
        if not np.isfinite(product).all():
            raise InputError("the operator returned NaN or infinity; check its matvec")
        return product + self.shift * X if self.shift else product

    def product_cost(self, columns: int = 1) -> float:
        """The work of a product, with the array operations that an iteration adds to it."""
        if not self.is_operator:
            return product_cost(self.entries, columns)
        numbers = columns * self.size
        return cost(calls=1, numbers=numbers, entries=_OPERATOR_ROW * numbers)

    def toarray(self) -> Array:
        """H as a dense array. For an operator that takes d products."""
        if self.is_operator:
            H = self @ np.eye(self.size)
            return (H + H.T) / 2
        return self.entries.toarray() if self.is_sparse else self.entries
