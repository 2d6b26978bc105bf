"""The user's matrix, validated once at the door, and the choice of how to solve with it."""

import math
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import Any, Protocol, Self

import numpy as np
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.definiteness import check_diagonal, check_operator, checked_solver
from kappastar.linalg.described import Described, Memo
from kappastar.linalg.factor import Factorisation
from kappastar.linalg.factor_or_cg import is_cheaper_by_cg
from kappastar.linalg.gram import gram_diagonal, gram_fits
from kappastar.linalg.labels import axis_labels
from kappastar.linalg.nullspace import NullSpace
from kappastar.linalg.operator import safe_for_columns
from kappastar.linalg.remedies import refusal
from kappastar.linalg.validation import (
    check_real,
    check_square,
    checked_square,
    dense_columns,
    epsilon,
    is_lone_triangle,
    real_entries,
    shape_of,
)
from kappastar.runtime.budget import Budget, OutOfTime, cost

# A factor that costs no more than this is made without a thought for CG or for the time limit.
_QUICK_FACTOR = 0.03
# Without a factor, a search takes about this many products for each unit of √κ.
PRODUCTS_PER_ROOT = 50


class Inverse(Protocol):
    """H⁻¹, usually by a `Factorisation`."""

    def __call__(self, B: Array, /) -> Array: ...

    def cost(self, columns: int = 1) -> float: ...


@dataclass(frozen=True, eq=False)
class SPDMatrix(Described):
    """A matrix that is meant to be positive definite. It never changes.

    `prepared` checks that it is, and returns the matrix to go on with, which may have an `inverse`.
    """

    null: NullSpace | None = field(default=None, repr=False, kw_only=True)
    """Its null space, if the user has given one. κ is then that of the nonzero spectrum."""
    null_sought: bool = field(default=False, kw_only=True)
    """Whether nullspace="auto" was asked for, and found nothing."""
    inverse: Inverse | None = field(default=None, repr=False, kw_only=True)
    """None until it is `prepared`, and then for an operator, or where CG is the cheaper way."""
    is_prepared: bool = field(default=False, kw_only=True)
    postponed_work: float = field(default=0.0, kw_only=True)
    """The cost of a factor that `prepared` wanted but had no time for; otherwise zero."""

    @property
    def null_remarks(self) -> list[str]:
        """What came of the option `nullspace`."""
        if self.null is not None:
            return [self.null.describe()]
        none = '--nullspace auto (nullspace="auto") found no null direction, so κ is that of the '
        return [f"{none}whole spectrum."] * self.null_sought

    @property
    def null_vectors(self) -> Any:
        return None if self.null is None else self.null.vectors

    def on_range(self, X: Array) -> Array:
        """X, less its part in any null space."""
        return X if self.null is None else self.null.projector.off(X)

    @cached_property
    def pins(self) -> Indices:
        """Beside a null space, the rows at which `definite` adds to H's diagonal."""
        assert self.null is not None
        assert self.diagonal is not None
        return self.null.pins(abs(self.diagonal))

    @property
    def definite(self) -> "SPDMatrix":
        """H itself or, beside a null space, a definite matrix near it, to factor and to fit."""
        return self

    def refusal(self) -> InputError:
        return refusal(self)

    def within_memory(self) -> Self:
        """The same matrix; as an operator, if it is an AᵀA that could not be formed."""
        if not self.gram or self.is_operator or gram_fits(self.source):
            return self
        A, diagonal = aslinearoperator(self.source), gram_diagonal(self.source)
        return replace(self, source=A, known_diagonal=diagonal, memo=Memo(A, True, self.shift))

    def prepared(self, budget: Budget, products_per_root: float = PRODUCTS_PER_ROOT) -> Self:
        """Checked, and factored if that is cheaper than so many products for each √κ.

        It raises `InputError` if H is not positive definite. A matrix that is prepared already is
        returned as it is, unless its factor was postponed.
        """
        if self.is_prepared and not self.postponed_work:
            return self
        H, work = self.definite, 0.0
        if H.was_factored:
            return self.with_inverse(H.memo.factor)
        if not self.is_operator:
            check_diagonal(H)
            work = H.pattern.work
            if work <= _QUICK_FACTOR:
                budget = budget.unlimited()
            elif is_cheaper_by_cg(self, self._for_probing, products_per_root, budget):
                return self.with_inverse(None)
            with suppress(OutOfTime):
                if budget.affords(work):
                    if (factor := H._factor(budget)) is not None:
                        return self.with_inverse(factor)
                    work = 0.0  # No time would make it affordable.
        if not H.memo.has_passed_probe:
            check_operator(H)
            H.memo.has_passed_probe = True
        return self.with_inverse(None, postponed_work=work)

    def checked(self) -> Self:
        """As it is if it is prepared, and otherwise factored wherever that is affordable."""
        return self if self.is_prepared else self.prepared(Budget(), math.inf)

    def check_definite(self) -> None:
        """Raise `InputError` unless H is positive definite. No factor or probe is made twice."""
        self.checked()

    def with_inverse(self, inverse: Inverse | None, *, postponed_work: float = 0.0) -> Self:
        """Prepared, on the caller's word that H is definite."""
        return replace(self, inverse=inverse, is_prepared=True, postponed_work=postponed_work)

    def bare(self) -> Self:
        """The same entries, with no inverse and no ordering."""
        memo = self._fresh_memo()
        return replace(self, inverse=None, is_prepared=False, postponed_work=0.0, memo=memo)

    def solve_cost(self, columns: int = 1) -> float:
        """The work of applying the inverse, with the array operations that an iteration adds."""
        assert self.inverse is not None
        return self.inverse.cost(columns) + cost(calls=1, numbers=columns * self.size)

    def _factor(self, budget: Budget) -> Factorisation | None:
        analysis = self.pattern.analysis(budget)
        if analysis is None:
            return None
        budget.require(self.pattern.work)
        self.memo.factor = checked_solver(self.entries, self.refusal, budget, analysis)
        return self.memo.factor

    def _for_probing(self, x: Array) -> Array:
        return self @ x


@dataclass(frozen=True, eq=False)
class StandIn(SPDMatrix):
    """What is factored in place of a singular matrix or an operator, and refused in its terms."""

    original: SPDMatrix = field(kw_only=True, repr=False)

    def refusal(self) -> InputError:
        return self.original.refusal()


def spd_matrix(
    H: Any, *, gram: bool = False, shift: float = 0.0, triangle: bool = False, diagonal: Any = None
) -> SPDMatrix:
    """Validate the user's matrix, definiteness included. An `SPDMatrix` passes through."""
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    return matrix.checked()


def described_matrix(
    H: Any,
    *,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    borrow: bool = False,
) -> SPDMatrix:
    """Like `spd_matrix`, but the costly check of definiteness is left to `prepared`."""
    if isinstance(H, SPDMatrix):
        return H
    if not isinstance(shift, Real) or not math.isfinite(shift):
        raise InputError(f"the shift must be a finite number, not {shift!r}")
    if isinstance(H, LinearOperator):
        _check_operator_form(H, gram)
        if diagonal is None and not gram and callable(getattr(H, "diagonal", None)):
            diagonal = H.diagonal()
        known = None if diagonal is None else _checked_diagonal(diagonal, H, gram)
        return SPDMatrix(safe_for_columns(H), gram, float(shift), False, epsilon(H), known)
    if gram:
        source = real_entries(H)
        if triangle and is_lone_triangle(source):
            raise InputError(
                "--gram (gram=True) takes A as it is. Leave out --triangle (triangle=True), and "
                "mirror A beforehand if that is meant"
            )
        return SPDMatrix(source, True, float(shift), False, epsilon(H), labels=axis_labels(H))
    source, symmetric = checked_square(H, triangle=triangle, borrow=borrow, has_options=True)
    form = source, False, float(shift)
    memo = Memo(*form, symmetric=symmetric)
    return SPDMatrix(*form, bool(triangle), epsilon(H), labels=axis_labels(H), memo=memo)


def _check_operator_form(operator: LinearOperator, gram: bool) -> None:
    check_real(operator.dtype, "the operator")
    if 0 in operator.shape:
        raise InputError(f"the operator is empty: it has shape {operator.shape}")
    if not gram:
        check_square(operator, "the operator", has_options=True)
        return
    try:
        operator.rmatvec(np.zeros(operator.shape[0]))
    except NotImplementedError:
        raise InputError("gram=True needs Aᵀ too: give the operator an rmatvec") from None


def _checked_diagonal(given: Any, operator: LinearOperator, gram: bool) -> Array:
    size = operator.shape[1]
    if (shape := shape_of(given, "the diagonal")) != (size,):
        raise InputError(f"the diagonal must have shape ({size},), not {shape}")
    diagonal = dense_columns(given, "the diagonal")[:, 0]
    if diagonal[row := int(diagonal.argmin())] <= 0:  # which would have H refused
        column = operator @ np.eye(1, size, row)[0]
        if (entry := column @ column if gram else column[row]) > 0:
            raise InputError(
                f"entry {row} of the diagonal (counting from 0) is {diagonal[row]:.4g}, but a "
                f"product with the operator gives {entry:.4g}. Correct it, or leave it out"
            )
    return diagonal
