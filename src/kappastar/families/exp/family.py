"""The exp(L) families, and their members."""

import re
from abc import abstractmethod
from functools import cached_property, partial
from operator import matmul
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.families.exp.algebra import Algebra, blockwise, transposed
from kappastar.families.exp.fit import (
    baseline_frame,
    first_frame,
    fitted_frame,
    is_estimated,
    jacobi_frame,
    swept_frame,
)
from kappastar.families.exp.multiplier import PreparedFrame
from kappastar.families.exp.slots import Stacks
from kappastar.families.family import Family, Metric, checked_scale
from kappastar.families.reading import kinds, parse_family, stated_size, unreadable
from kappastar.families.stored import Arrays, stored_stacks
from kappastar.linalg.arrays import Apply, Array, inverse, symmetric_part, whitening
from kappastar.linalg.framed import Frame
from kappastar.linalg.log_spectrum import log_eigenpairs
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.remedies import NotDefiniteError
from kappastar.runtime.budget import Budget, Task, finished

# Up to this width, blocks are applied as one sparse matrix.
_SMALL_BLOCK = 32
# At a unit diagonal, not even half precision leaves a symmetric matrix more unsymmetric than this.
_MEANT_SYMMETRIC = 1e-2


class ExpFamily(Algebra, Family):
    """A family {exp Z : Z ∈ L}. It has distances and paths, and can be part of a product or sum."""

    is_searched = True
    has_lower_bound = True
    stores_factors = True
    _sized_spec: ClassVar[str]
    """A pattern for how its specs begin, where they state their size."""

    @abstractmethod
    def factors_of(self, stacks: Stacks) -> Any:
        """The stacks in the form that users expect of this family, such as (A, B) for A ⊗ B."""

    @abstractmethod
    def stacks_of(self, factors: Any) -> Stacks:
        """The inverse of `factors_of`."""

    # Specs

    @property
    def part_spec(self) -> str:
        """The spec with its size, as a part of a product or sum needs it."""
        return self.spec

    @classmethod
    @abstractmethod
    def from_part_spec(cls, text: str) -> "ExpFamily | None":
        """The inverse of `part_spec`, or None if the spec is not of this kind."""

    @classmethod
    def from_spec(cls, text: str, size: int) -> "ExpFamily | None":
        return cls.from_part_spec(text)

    @classmethod
    @abstractmethod
    def from_data(cls, data: dict[str, Any]) -> "ExpFamily": ...

    @classmethod
    def size_in(cls, text: str) -> int | None:
        return read_part(text).size if re.match(cls._sized_spec, text) else None

    # What it answers for itself

    @property
    def kronecker_factors(self) -> tuple["ExpFamily", ...]:
        """The families of which it is the Kronecker product; itself alone if it is none."""
        return (self,)

    @property
    def working_numbers(self) -> float:
        # Linear families take twice as many columns as their largest block is wide.
        numbers = 2 * self.widest_block * self.size if self.is_linear else 4 * self.storage
        return (6 if self.is_exact else 12) * numbers

    @property
    def matrix_entries(self) -> int:
        per_row = np.ones(self.size, dtype=np.int64)
        for slot in self.slots:
            per_row[slot.rows] *= slot.size
        return (int(per_row.sum()) + self.size) // 2

    @property
    def baseline_family(self) -> "ExpFamily":
        return self

    @property
    def baseline_name(self) -> str:
        return "block Jacobi" if self.is_linear else "partial traces"

    # Members

    def member(self, frame: Stacks) -> "FamilyMetric":
        return FamilyMetric(self, frame)

    def unit(self) -> "FamilyMetric":
        """The metric G = I."""
        return self.member(self.identity())

    def fit(self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None) -> "FamilyMetric":
        if self.is_diagonal and matrix.diagonal is not None:
            return self.member(jacobi_frame(matrix.diagonal))
        return self.member(fitted_frame(self, matrix, seed, budget or Budget()))

    def baseline(
        self, matrix: SPDMatrix, seed: int = 0, budget: Budget | None = None
    ) -> "FamilyMetric":
        if self.is_scalar:
            return self.unit()
        if self.is_diagonal and matrix.diagonal is not None:
            return self.member(jacobi_frame(matrix.diagonal))
        return self.member(baseline_frame(self, matrix, seed, budget or Budget()))

    def baseline_is_estimated(self, matrix: SPDMatrix) -> bool:
        return not self.is_scalar and is_estimated(self, matrix)

    def first_guess(
        self, matrix: SPDMatrix, rng: np.random.Generator, budget: Budget
    ) -> Task["FamilyMetric"]:
        """Where a search starts: the baseline where that is cheap, or else a rough stand-in."""
        return self.member((yield from first_frame(self, matrix, rng, budget)))

    # Members in files

    def member_from(self, arrays: Arrays) -> "FamilyMetric":
        return self.member(self._stored(arrays, "frame"))

    def metric_from_factors(self, arrays: Arrays) -> "FamilyMetric":
        return FamilyMetric.from_stacks(self, self._stored(arrays, "factor"))

    def _stored(self, arrays: Arrays, name: str) -> Stacks:
        return stored_stacks(arrays, name, [(s.count, s.size, s.size) for s in self.slots])


class FamilyMetric(Metric):
    """A member of an exp(L) family. Build one with `from_factors`, or with `as_metric`."""

    family: ExpFamily

    def __init__(self, family: ExpFamily | str, frame: Stacks) -> None:
        self.family = _named(family, frame) if isinstance(family, str) else family
        self.frame = frame

    @classmethod
    def from_factors(cls, family: ExpFamily | str, factors: Any) -> "FamilyMetric":
        """The metric with these factors, such as (A, B) for a Kronecker family."""
        if not isinstance(family, ExpFamily):
            family = _named(family, factors)
        stacks = family.stacks_of(factors)
        if any(map(_is_unsymmetric, stacks)):
            raise InputError("a factor of the metric is not symmetric. For a root W, give W @ W.T")
        return cls.from_stacks(family, stacks)

    @property
    def factor_arrays(self) -> dict[str, Any]:
        return {f"factor_{i}": stack for i, stack in enumerate(self.stacks)}

    @classmethod
    def from_stacks(cls, family: ExpFamily | str, stacks: Stacks) -> "FamilyMetric":
        if not all(np.isfinite(stack).all() for stack in stacks):
            raise InputError("the metric holds NaN or infinity")
        try:
            return cls(family, [whitening(symmetric_part(stack)) for stack in stacks])
        except np.linalg.LinAlgError:
            raise NotDefiniteError(
                "the metric is not positive definite; add damping to it"
            ) from None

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
        frame = self.family.scaled(self.frame, checked_scale(scale) ** -0.5)
        return FamilyMetric(self.family, frame).beside(self.null_space)

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self.family.apply(transposed(self.frame) if transpose else self.frame, X)

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self.family.apply(transposed(self.root) if transpose else self.root, X)

    def prepared(self) -> Frame:
        return PreparedFrame(self.family, self.frame)

    def solve(self, B: ArrayLike) -> Array:
        return self._quick_solve(self._operand(B))

    @cached_property
    def _quick_solve(self) -> Apply:
        """For small blocks, one product with G⁻¹ is many times quicker than two with the stacks."""
        if self.family.is_diagonal:
            return partial(_scale_rows, self.frame[0].ravel() ** 2)
        family, widest = self.family, self.family.widest_block
        if widest == 1:
            return partial(_scale_rows, self.whiten(np.ones(family.size)) ** 2)
        if family.is_linear and widest <= _SMALL_BLOCK:
            return partial(matmul, family.tosparse([T.mT @ T for T in self.frame]).tocsr())
        return partial(Metric.solve, self)

    def towards(self, other: "FamilyMetric", share: float) -> "FamilyMetric":
        """The point at this share of the geodesic from here to another member."""
        relative = blockwise(np.matmul, other.frame, self.root)
        # Forming RᵀR would round its small eigenvalues away, or below zero.
        pairs = [log_eigenpairs(R.mT) for R in relative]
        return self.moved([(V * np.exp(share / 2 * logs)[:, None]) @ V.mT for logs, V in pairs])

    def logdet(self) -> float:
        pairs = zip(self.family.slots, self.frame, strict=True)
        return -2 * float(sum(slot.copies * np.linalg.slogdet(T)[1].sum() for slot, T in pairs))

    def tosparse(self) -> Any:
        return self.family.tosparse(self.stacks)

    def tomatrix(self) -> Any:
        return self.tosparse()


def baseline(family: ExpFamily, H: Any) -> FamilyMetric:
    """Jacobi, block Jacobi, or for Kronecker factors their analogue. H is dense or CSR."""
    return family.member(finished(swept_frame(family, H, Budget())))


def parse_exp_family(spec: str | Family, size: int) -> ExpFamily:
    """Like `parse_family`, for work that needs distances and paths."""
    family = parse_family(spec, size)
    if not isinstance(family, ExpFamily):
        raise InputError(
            f"{family} has no distances or paths. Use a scalar, diagonal, block, Kronecker or "
            "full family"
        )
    return family


def read_part(text: str) -> ExpFamily:
    """The family of a normalised spec that states its own size."""
    for kind in kinds():
        if issubclass(kind, ExpFamily) and (part := kind.from_part_spec(text)) is not None:
            return part
    raise unreadable(text)


def _named(spec: str | Family, blocks: Any) -> ExpFamily:
    """The family of a spec. Where that states no size, the factors or the stacks show it."""
    size = stated_size(spec)
    if size is None:
        if np.isscalar(blocks) or spec == "scalar":
            raise InputError(f"these factors do not show the size of {spec}. Write it as scalar:5")
        # A number or a row of a matrix stands for one unknown; a block or a stack for its rows.
        size = sum(int(np.prod(np.shape(block)[:-1])) for block in blocks)
    return parse_exp_family(spec, size)


def _is_unsymmetric(stack: Array) -> bool:
    if stack.shape[1] == 1 or (stack == stack.mT).all() or not np.isfinite(stack).all():
        return False
    roots = abs(stack.diagonal(axis1=1, axis2=2)[..., None]) ** 0.5
    return bool((abs(stack - stack.mT) > _MEANT_SYMMETRIC * roots * roots.mT).any())


def _scale_rows(weights: Array, X: Array) -> Array:
    return weights * X if X.ndim == 1 else weights[:, None] * X
