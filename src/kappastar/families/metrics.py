"""Metrics held as factors. Each is defined by its frame T, with G = (TᵀT)⁻¹."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from operator import matmul
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse.linalg import LinearOperator

from kappastar.errors import InputError
from kappastar.families.base import ExpFamily, blockwise, transposed
from kappastar.families.family import Family
from kappastar.families.lowrank import LowRank, RankFamily
from kappastar.families.multiplier import PreparedFrame
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array, inverse, power, symmetric_part, whitening
from kappastar.linalg.budget import cost
from kappastar.linalg.framed import Frame

_SMALL_BLOCK = 32
# Columns this near to orthonormal are made exactly so; solving with the metric relies on it.
_ORTHONORMAL = 1e-4


class Metric(ABC):
    """An SPD matrix G ≈ H. `G @ x` multiplies by it, and `G.solve(b)` applies G⁻¹."""

    family: Family

    @property
    @abstractmethod
    def factors(self) -> Any:
        """G in the small form that its family describes."""

    @abstractmethod
    def scaled(self, scale: float) -> "Metric":
        """The metric scale · G."""

    @abstractmethod
    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        """T X, or Tᵀ X. The matrix T H Tᵀ has the eigenvalues of G⁻¹H."""

    @abstractmethod
    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        """W X, or Wᵀ X, where W = T⁻¹."""

    @property
    def storage(self) -> int:
        """How many floating-point numbers it takes to store."""
        return self.family.storage

    @property
    def arrays(self) -> dict[str, Any]:
        """The frame, exactly as it is applied. `family.metric_from` reads it back."""
        raise InputError(f"a member of the family {self.family} cannot be stored")

    def cost(self, columns: int = 1) -> float:
        """The work of applying G⁻¹."""
        return cost(calls=1, entries=2 * columns * self.storage)

    def prepared(self) -> Frame:
        """The frame, in the form that is quickest to apply many times."""
        return self

    @property
    def shape(self) -> tuple[int, int]:
        return (self.family.size, self.family.size)

    def __matmul__(self, X: ArrayLike) -> Array:
        return self.unwhiten(self.unwhiten(self._operand(X), transpose=True))

    def solve(self, B: ArrayLike) -> Array:
        """G⁻¹B, for a vector or a matrix."""
        return self.whiten(self.whiten(self._operand(B)), transpose=True)

    def toarray(self) -> Array:
        return symmetric_part(self @ np.eye(self.family.size))

    def tomatrix(self) -> Any:
        """G as a sparse matrix if its family makes it one, and otherwise as an array."""
        return self.toarray()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(self.toarray(), dtype=dtype)

    def factor(self) -> LinearOperator:
        """An operator W with G = W Wᵀ."""
        return self._operator(self.unwhiten, lambda X: self.unwhiten(X, transpose=True))

    def inverse_factor(self) -> LinearOperator:
        """The operator W⁻ᵀ. For G ≈ AᵀA it is the right preconditioner: solve with A W⁻ᵀ."""
        return self._operator(lambda X: self.whiten(X, transpose=True), self.whiten)

    def aspreconditioner(self) -> LinearOperator:
        """The operator G⁻¹, which is what SciPy's solvers call M."""
        return self._operator(self.solve, self.solve)

    def __repr__(self) -> str:
        size = self.family.size
        return f"<{size} × {size} {self.family} metric in {self.storage} numbers>"

    def _operand(self, X: ArrayLike) -> Array:
        array = np.asarray(X).astype(np.float64, casting="same_kind", copy=False)
        if array.ndim not in (1, 2) or len(array) != self.family.size:
            raise InputError(f"this metric needs {self.family.size} rows, not shape {array.shape}")
        return array

    def _operator(
        self, forward: Callable[[Array], Array], backward: Callable[[Array], Array]
    ) -> LinearOperator:
        def times(X: ArrayLike) -> Array:
            return forward(self._operand(X))

        def transpose_times(X: ArrayLike) -> Array:
            return backward(self._operand(X))

        return LinearOperator(
            self.shape, times, transpose_times, times, np.float64, rmatmat=transpose_times
        )


class FamilyMetric(Metric):
    """A member of an exp(L) family. Build one with `from_factors`, or with `as_metric`."""

    family: ExpFamily

    def __init__(self, family: ExpFamily, frame: Stacks) -> None:
        self.family = family
        self.frame = frame

    @classmethod
    def from_factors(cls, family: ExpFamily, factors: Any) -> "FamilyMetric":
        """The metric with these factors, such as (A, B) for a Kronecker family."""
        return cls.from_stacks(family, family.stacks_of(factors))

    @classmethod
    def from_stacks(cls, family: ExpFamily, stacks: Stacks) -> "FamilyMetric":
        if not all(np.isfinite(stack).all() for stack in stacks):
            raise InputError("the metric holds NaN or infinity")
        try:
            return cls(family, [whitening(symmetric_part(stack)) for stack in stacks])
        except np.linalg.LinAlgError:
            raise InputError("the metric is not positive definite; add damping to it") from None

    @cached_property
    def root(self) -> Stacks:
        """The blocks of W."""
        return blockwise(inverse, self.frame)

    @cached_property
    def stacks(self) -> Stacks:
        """The blocks of G."""
        return [symmetric_part(W @ W.mT) for W in self.root]

    @property
    def factors(self) -> Any:
        return self.family.factors_of(self.stacks)

    @property
    def arrays(self) -> dict[str, Any]:
        return {f"frame_{i}": np.ascontiguousarray(stack) for i, stack in enumerate(self.frame)}

    def moved(self, change: Stacks) -> "FamilyMetric":
        """The metric whose frame is E T, for a member E of the family's group."""
        return FamilyMetric(self.family, blockwise(np.matmul, change, self.frame))

    def scaled(self, scale: float) -> "FamilyMetric":
        return FamilyMetric(self.family, self.family.scaled(self.frame, scale**-0.5))

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self.family.apply(transposed(self.frame) if transpose else self.frame, X)

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self.family.apply(transposed(self.root) if transpose else self.root, X)

    def prepared(self) -> Frame:
        return PreparedFrame(self.family, self.frame)

    def solve(self, B: ArrayLike) -> Array:
        return self._quick_solve(self._operand(B))

    @cached_property
    def _quick_solve(self) -> Callable[[Array], Array]:
        """For small blocks, one product with G⁻¹ is many times quicker than two with the stacks."""
        family, widest = self.family, max(slot.size for slot in self.family.slots)
        if widest == 1:
            return partial(_scale_rows, self.whiten(np.ones(family.size)) ** 2)
        if family.is_linear and widest <= _SMALL_BLOCK:
            return partial(matmul, family.tosparse([T.mT @ T for T in self.frame]).tocsr())
        return partial(Metric.solve, self)

    def towards(self, other: "FamilyMetric", share: float) -> "FamilyMetric":
        """The point at this share of the geodesic from here to another member."""
        relative = blockwise(np.matmul, other.frame, self.root)
        steps = [power(R.mT @ R, share / 2) for R in relative]
        return FamilyMetric(self.family, blockwise(np.matmul, steps, self.frame))

    def logdet(self) -> float:
        pairs = zip(self.family.slots, self.frame, strict=True)
        return -2 * float(sum(slot.copies * np.linalg.slogdet(T)[1].sum() for slot, T in pairs))

    def tosparse(self) -> Any:
        return self.family.tosparse(self.stacks)

    def tomatrix(self) -> Any:
        return self.tosparse()


class LowRankMetric(Metric):
    """G = D^½ (I + U(Λ − I)Uᵀ) D^½. Its factors are the diagonal of D, U and the diagonal of Λ.

    The frame is T = (I + U·diag(correction)·Uᵀ)·diag(scaling), so that every product and solve
    costs O(d · rank). In a `lowrank` family the scaling is a single number.
    """

    family: RankFamily

    def __init__(self, family: RankFamily, scaling: Array, basis: Array, correction: Array) -> None:
        self.family = family
        self.scaling = scaling
        self.basis = basis
        self.correction = correction

    @classmethod
    def from_factors(cls, family: RankFamily, factors: Any) -> "LowRankMetric":
        """The metric with these D, U and Λ. U must be orthonormal, to single precision at least."""
        diagonal, basis, values = (np.asarray(factor, dtype=np.float64) for factor in factors)
        diagonal, rank = np.atleast_1d(diagonal), values.size
        entries = 1 if isinstance(family, LowRank) else family.size
        shapes = diagonal.shape, basis.shape, values.shape
        if shapes != ((entries,), (family.size, rank), (rank,)) or rank > family.rank:
            raise InputError(f"factors of shapes {shapes} do not fit {family!r}")
        if not all(((part > 0) & (part < np.inf)).all() for part in (diagonal, values)):
            raise InputError("the metric's D and Λ must be positive and finite")
        if not abs(basis.T @ basis - np.eye(rank)).max(initial=0) <= _ORTHONORMAL:
            raise InputError("the metric's U must have orthonormal columns; take them from an SVD")
        basis = basis @ power(basis.T @ basis, -0.5)
        return cls(family, diagonal**-0.5, basis, values**-0.5 - 1)

    @property
    def factors(self) -> tuple[Array, Array, Array]:
        return self.scaling**-2, self.basis, (1 + self.correction) ** -2

    @property
    def arrays(self) -> dict[str, Any]:
        parts = {"scaling": self.scaling, "basis": self.basis, "correction": self.correction}
        return {name: np.ascontiguousarray(array) for name, array in parts.items()}

    def scaled(self, scale: float) -> "LowRankMetric":
        return LowRankMetric(self.family, self.scaling * scale**-0.5, self.basis, self.correction)

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self._apply(X, self.scaling, self.correction, scale_first=not transpose)

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        undoing = -self.correction / (1 + self.correction)
        return self._apply(X, 1 / self.scaling, undoing, scale_first=transpose)

    def _apply(self, X: Array, scaling: Array, correction: Array, *, scale_first: bool) -> Array:
        columns = X.reshape(len(X), -1)
        if scale_first:
            columns = scaling[:, None] * columns
        columns = columns + self.basis @ (correction[:, None] * (self.basis.T @ columns))
        return (columns if scale_first else scaling[:, None] * columns).reshape(X.shape)


def _scale_rows(weights: Array, X: Array) -> Array:
    return (weights * X.T).T
