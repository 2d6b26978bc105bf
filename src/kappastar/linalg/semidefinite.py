"""A positive-semidefinite matrix whose null space is known."""

from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np

from kappastar.checker.factoring import Analysis
from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.budget import Budget
from kappastar.linalg.deflated import Deflated
from kappastar.linalg.matrix import PRODUCTS_PER_ROOT, SPDMatrix
from kappastar.linalg.null_search import null_space_of, pinned
from kappastar.linalg.nullspace import NullSpace, Projector
from kappastar.linalg.operator import SymmetricOperator


@dataclass(frozen=True, eq=False)
class SingularMatrix(SPDMatrix):
    """Its `solve` serves consistent systems, and gives one solution of many."""

    null_space: NullSpace = field(kw_only=True)

    @property
    def null(self) -> NullSpace:
        return self.null_space

    @cached_property
    def diagonal(self) -> Array | None:
        """With a typical value for an unknown that nothing touches, so that Jacobi exists."""
        own = super().diagonal
        return None if own is None else np.where(own == 0, abs(own).mean(), own)

    @cached_property
    def definite(self) -> SPDMatrix:
        if not self.is_operator:
            assert self.diagonal is not None
            H = pinned(self.entries, self.null.pins(abs(self.diagonal)), self.diagonal)
            return SPDMatrix(H, precision=self.precision)
        operator = SymmetricOperator(self.size, Deflated(self).__matmul__)
        return SPDMatrix(operator, precision=self.precision, known_diagonal=self.diagonal)

    def prepare(self, budget: Budget, products_per_root: float = PRODUCTS_PER_ROOT) -> None:
        try:
            super().prepare(budget, products_per_root)
        except InputError as error:
            if "singular" not in str(error):
                raise
            raise InputError(
                f"the matrix has more null directions than the {self.null.dimension:,} given. "
                'Complete the basis, or use --nullspace auto (nullspace="auto")'
            ) from None
        if self.solve is not None:
            vars(self.definite)["solve"] = self.solve

    def analysis(self, budget: Budget) -> Analysis | None:
        return self.definite.analysis(budget)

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
    null = None if option is None else null_space_of(matrix, option)
    if null is None:
        return matrix
    described = {part.name: getattr(matrix, part.name) for part in fields(SPDMatrix)}
    singular = SingularMatrix(**described, null_space=null)
    vars(singular)["entries"] = matrix.entries
    return singular


def refuse_null_space(option: Any) -> None:
    """For several matrices at once."""
    if option is not None:
        raise InputError("a null space goes with one matrix. Give them one at a time, or a shift")
