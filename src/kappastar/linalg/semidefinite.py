"""A positive-semidefinite matrix whose null space is known."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.deflated import Deflated
from kappastar.linalg.described import Memo
from kappastar.linalg.matrix import Inverse, SPDMatrix, StandIn
from kappastar.linalg.null_search import NotNull, found_null_space, null_space_of, pinned
from kappastar.linalg.null_vectors import NotFound
from kappastar.linalg.nullspace import NullSpace, Projector
from kappastar.linalg.operator import SymmetricOperator
from kappastar.linalg.pattern import Pattern
from kappastar.linalg.remedies import AUTO, refusal
from kappastar.linalg.weak_links import lost_links

_WITHOUT = "Leave out --nullspace (nullspace=)"


@dataclass(frozen=True, eq=False)
class SingularMatrix(SPDMatrix):
    """Its `inverse` serves consistent systems, and gives one solution of many."""

    null: NullSpace = field(kw_only=True)
    stand_in: SPDMatrix | None = field(default=None, repr=False, kw_only=True)
    """Its `definite`, where that is handed on from the matrix that this was prepared from."""

    @cached_property
    def diagonal(self) -> Array | None:
        """With a typical value for an unknown that nothing touches, so that Jacobi exists."""
        own = super().diagonal
        return None if own is None else np.where(own == 0, abs(own).mean(), own)

    @cached_property
    def definite(self) -> SPDMatrix:
        if self.stand_in is not None:
            return self.stand_in
        twin = replace(self)  # A cycle would keep old matrices in memory.
        if not self.is_operator:
            assert self.diagonal is not None
            H = pinned(self.entries, self.pins, self.diagonal)
            memo, given = Memo(H, False, 0.0, symmetric=H), self.near_null
            return StandIn(H, precision=self.precision, near_null=given, memo=memo, original=twin)
        operator = SymmetricOperator(self.size, Deflated(twin).__matmul__)
        return StandIn(
            operator, precision=self.precision, known_diagonal=self.diagonal, original=twin
        )

    def with_inverse(self, inverse: Inverse | None, *, postponed_work: float = 0.0) -> Self:
        definite = self.definite if inverse is None else self.definite.with_inverse(inverse)
        prepared = super().with_inverse(inverse, postponed_work=postponed_work)
        return replace(prepared, stand_in=definite)

    def bare(self) -> Self:
        bare = replace(super().bare(), stand_in=None)
        # Whoever times a fit on it should not pay for pinning the null space down.
        return replace(bare, stand_in=bare.definite.bare())

    def refusal(self) -> InputError:
        """About H itself, since no remedy for it goes with this null space."""
        if lost := lost_links(self):
            return InputError(lost)
        error = refusal(_copy(self, SPDMatrix), offer_null_space=False)
        more = f"the matrix has more null directions than the {self.null.dimension:,} given"
        if self.is_operator:
            if error.is_singular:
                return InputError(f"{more}. Complete the basis")
        elif self.null.origin != "auto":
            with suppress(NotFound):
                found = found_null_space(_copy(self, SPDMatrix))
                if found is not None and found.dimension > self.null.dimension:
                    return InputError(f"{more}. Complete the basis, or use {AUTO}")
        return InputError(f"{error}. {_WITHOUT}")

    @property
    def pattern(self) -> Pattern:
        return self.definite.pattern

    def _for_probing(self, x: Array) -> Array:
        """H·x, with the null space moved to where Jacobi's scaling puts it at 1."""
        assert self.diagonal is not None
        roots = np.sqrt(self.diagonal)
        return self @ x + roots * self._scaled_null(roots * x)

    @cached_property
    def _scaled_null(self) -> Projector:
        assert self.diagonal is not None
        return Projector(self.null.vectors * np.sqrt(self.diagonal)[:, None])


def with_null_space(matrix: SPDMatrix, option: Any) -> SPDMatrix:
    """The matrix with the option `nullspace` applied: None, a basis, "constant" or "auto"."""
    is_named = isinstance(option, str)
    if not (is_named and option.lower() == "auto"):  # which needs the entries
        matrix = matrix.within_memory()
    if option is None:
        return matrix
    matrix.check_order(option)
    # One piece may leak: that is the residual of the constant vector.
    if is_named and (lost := lost_links(matrix, harmless_pieces=1)):
        raise InputError(lost)
    try:
        null = null_space_of(matrix, option)
    except NotFound as failure:
        raise _without_null_space(matrix, failure) from None
    except NotNull as failure:
        raise InputError(f"{failure}. {_after_a_wrong_basis(matrix)}") from None
    if null is None:
        return _copy(matrix, SPDMatrix, null_sought=True) if is_named else matrix
    return _copy(matrix, SingularMatrix, null=null)


def _copy(matrix: SPDMatrix, kind: type[SPDMatrix], **changes: Any) -> SPDMatrix:
    """Unprepared, and with the same entries."""
    form = matrix.gram, matrix.shift, matrix.triangle, matrix.precision, matrix.known_diagonal
    changes |= {"near_null": matrix.near_null, "labels": matrix.labels, "memo": matrix.memo}
    return kind(matrix.source, *form, **changes)


def _without_null_space(matrix: SPDMatrix, failure: NotFound) -> InputError:
    if failure.is_too_large:  # H may yet be definite
        return InputError(f"{failure}. Give a basis, or leave the option out for other remedies")
    return InputError(f"{refusal(matrix, offer_null_space=False)}. {_WITHOUT}: {failure}")


def _after_a_wrong_basis(matrix: SPDMatrix) -> str:
    """What would work in its place."""
    if matrix.is_operator:
        return "Correct the basis, or leave it out if H is definite"
    try:
        if found_null_space(matrix) is not None:
            return f"Correct the basis, or use {AUTO}"
    except NotFound as failure:
        return f"Besides, {_without_null_space(matrix, failure)}"
    return f"H has no null space to working precision. {_WITHOUT}"
