"""H in a frame: H̃ = T H Tᵀ, which has the eigenvalues of G⁻¹H for the metric G = (TᵀT)⁻¹."""

from functools import cached_property
from typing import Any, Protocol, TypeAlias

import scipy.sparse

from kappastar.linalg.arrays import Apply, Array, symmetric_part
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import product_with
from kappastar.runtime.budget import Budget
from kappastar.runtime.memory import require_memory


class Frame(Protocol):
    """T and its inverse W. Every metric is one."""

    def whiten(self, X: Array, *, transpose: bool = False) -> Array: ...

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array: ...

    def cost(self, columns: int = 1) -> float:
        """The work of applying T and then Tᵀ."""

    def prepared(self) -> "Frame":
        """The same frame, in the form that is quickest to apply many times."""


class Framed:
    """Products with H̃ and, where H is factored, solves. Frames nest: H may be `Framed` too.

    Each product and solve is charged to the budget. `formed` holds the entries of H̃, where the
    caller finds those quicker to apply than three factors.
    """

    diagonal = None

    def __init__(
        self, matrix: "Symmetric", frame: Frame, budget: Budget | None = None, formed: Any = None
    ) -> None:
        self.matrix: Symmetric = matrix
        self.frame, self.formed = frame, formed
        self.size: int = matrix.size
        self.precision: float = matrix.precision
        self.shift: float = matrix.shift
        self.budget: Budget = budget or getattr(matrix, "budget", None) or Budget()
        self._frame = frame.prepared()
        self._formed_product = None if formed is None else product_with(formed)
        self._product_costs: dict[int, float] = {}

    def __matmul__(self, X: Array) -> Array:
        self.budget.charge(self.product_cost(X.size // self.size))
        return self._times(X)

    @cached_property
    def inverse(self) -> Apply | None:
        """Applies H̃⁻¹; None where H has no inverse."""

        def solve(B: Array) -> Array:
            self.budget.charge(self.solve_cost(B.size // self.size))
            return self._solve(B)

        return None if self.matrix.inverse is None else solve

    @cached_property
    def null_vectors(self) -> Any:
        """A basis Wᵀ·Z of the null space, if H has one."""
        Z = self.matrix.null_vectors
        if scipy.sparse.issparse(Z) and not getattr(self._frame, "keeps_sparse", False):
            job = f"a null space of {Z.shape[1]:,} vectors under this metric"
            require_memory(32.0 * self.size * Z.shape[1], job, "Choose a diagonal or block family")
            Z = Z.toarray()
        return None if Z is None else self._frame.unwhiten(Z, transpose=True)

    def product_cost(self, columns: int = 1) -> float:
        if columns not in self._product_costs:
            framing = self._frame.cost(columns) if self.formed is None else 0.0
            self._product_costs[columns] = self.matrix.product_cost(columns) + framing
        return self._product_costs[columns]

    def solve_cost(self, columns: int = 1) -> float:
        return self.matrix.solve_cost(columns) + self._frame.cost(columns)

    def toarray(self) -> Array:
        return symmetric_part(self.frame.whiten(self.frame.whiten(self.matrix.toarray()).T))

    def _times(self, X: Array) -> Array:
        if self._formed_product is not None:
            return self._formed_product(X)
        times = self.matrix._times if isinstance(self.matrix, Framed) else self.matrix.__matmul__
        return self._frame.whiten(times(self._frame.whiten(X, transpose=True)))

    def _solve(self, B: Array) -> Array:
        solve = self.matrix._solve if isinstance(self.matrix, Framed) else self.matrix.inverse
        assert solve is not None
        return self._frame.unwhiten(solve(self._frame.unwhiten(B)), transpose=True)


Symmetric: TypeAlias = SPDMatrix | Framed
"""Whatever has products, and perhaps solves."""
