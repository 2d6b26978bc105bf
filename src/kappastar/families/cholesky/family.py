"""H itself, applied through its sparse or dense Cholesky factor: a direct solver as a metric.

The metric is the matrix, and the factor only the means of solving with it. So a file holds the
matrix and the order of elimination, which are far smaller than the factor, and reading refactors.
"""

from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from kappastar.cholesky import Analysis
from kappastar.errors import InputError
from kappastar.families.exp.simple import Diagonal
from kappastar.families.family import Metric, Unnumbered, checked_scale
from kappastar.families.stored import Arrays, stored, stored_order, stored_symmetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.definiteness import checked_solver
from kappastar.linalg.factor import Factorisation, analysed, factorise
from kappastar.linalg.fill import Fill
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.memory import require_memory

_Step = TypeVar("_Step", Analysis, Factorisation)

# An operator's dense form, the products that make it, and its factor.
_DENSE_COPIES = 4


class Cholesky(Unnumbered):
    """Every SPD matrix, held sparse where it is. Its sizes are those of `fill`, once H is known."""

    kind = "cholesky"
    noun = "Cholesky factor"
    baseline_kind = Diagonal
    is_exact = True
    numbered_instead = "For a sparse approximation, use sparse:K"

    def __init__(self, size: int, fill: Fill | None = None) -> None:
        super().__init__(size)
        self._fill = fill

    def on(self, matrix: SPDMatrix) -> "Cholesky":
        return Cholesky(self.size, matrix.pattern.fill if matrix.is_sparse else None)

    @property
    def storage(self) -> int:
        """Predicted for a sparse H, and exact for the family of a fitted metric."""
        return round(self._fill.entries) if self._fill else super().matrix_entries

    @property
    def matrix_entries(self) -> int:
        return (self._fill.nonzeros + self.size) // 2 if self._fill else self.size

    def check_fits(self) -> None:
        """Only an ordering can tell, so the fit refuses."""

    def fit(
        self,
        matrix: SPDMatrix,
        seed: int = 0,
        budget: Budget | None = None,
        analysis: Analysis | None = None,
    ) -> "CholeskyMetric":
        """It uses the matrix's own factor, or this analysis, if there is one already."""
        if matrix.is_operator:
            require_memory(
                8.0 * _DENSE_COPIES * self.size**2,
                f"the Cholesky factor of an operator of size {self.size:,}",
                "Give the matrix's entries, or choose a smaller family",
            )
        H = matrix.toarray() if matrix.is_operator else matrix.entries
        H = H.copy() if H is matrix.source and not matrix.is_sparse else H  # the user's own array
        solve = matrix.checked().inverse if matrix.was_factored else None
        if not isinstance(solve, Factorisation):
            if matrix.is_operator:
                analysis = analysed(H)
            analysis = analysis or matrix.pattern.analysis(budget or Budget())
            solve = checked_solver(H, matrix.refusal, budget, _affordable(analysis))
        return CholeskyMetric(H, _affordable(solve))

    def member_from(self, arrays: Arrays) -> "CholeskyMetric":
        if "matrix" not in arrays:
            G = stored_symmetric(arrays, self.size)
        elif ((G := stored(arrays, "matrix", (self.size,) * 2)) != G.T).any():
            raise InputError("the stored matrix is not symmetric")
        order = stored_order(arrays, self.size) if "order" in arrays else None
        analysis = _affordable(analysed(G, uses=1, order=order))
        try:
            return CholeskyMetric(G, _affordable(factorise(G, analysis=analysis)))
        except np.linalg.LinAlgError:
            raise InputError("the stored matrix is not positive definite") from None


def _affordable(step: _Step | None) -> _Step:
    if step is None:
        raise InputError(
            "the Cholesky factor of this matrix would not fit in memory, or would take more than "
            "a few minutes. Choose a smaller family, such as sparse:8"
        )
    return step


class CholeskyMetric(Metric):
    """G = scale · matrix. Its factors are (L, order), with G[order][:, order] = L Lᵀ.

    Its frame is L⁻¹ with rows and columns put back in their places. That is the same for all orders
    with one elimination tree, so it does not depend on how the tree was shared among threads.
    """

    family: Cholesky

    def __init__(self, matrix: Any, solve: Factorisation, scale: float = 1.0) -> None:
        self.family = Cholesky(matrix.shape[0], solve.fill)
        self._matrix, self._solve, self._scale = matrix, solve, scale

    @property
    def factors(self) -> tuple[Any, Any]:
        return self._lower.copy(), self._order.copy()

    @property
    def arrays(self) -> dict[str, Any]:
        G = self.tomatrix()
        if not scipy.sparse.issparse(G):
            return {"matrix": G}
        G.sum_duplicates()
        return {"starts": G.indptr, "columns": G.indices, "values": G.data, "order": self._order}

    def scaled(self, scale: float) -> "CholeskyMetric":
        scale = self._scale * checked_scale(scale)
        return CholeskyMetric(self._matrix, self._solve, scale).beside(self.null_space)

    def cost(self, columns: int = 1) -> float:
        return self._solve.cost(columns) + cost(calls=0.15)

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        X, factor, root = self._operand(X), self._solve.factor, self._scale**0.5
        if transpose:
            return factor.backward(X[self._order]) / root
        return self._in_place(factor.forward(X) / root)

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        return self._in_place((self._lower.T if transpose else self._lower) @ X[self._order])

    def __matmul__(self, X: ArrayLike) -> Array:
        return self._scale * (self._matrix @ self._operand(X))

    def solve(self, B: ArrayLike) -> Array:
        X = self._solve(self._operand(B))
        return X if self._scale == 1 else X / self._scale

    def toarray(self) -> Array:
        G = self.tomatrix()
        return G.toarray() if scipy.sparse.issparse(G) else G

    def tomatrix(self) -> Any:
        return self._scale * self._matrix

    def logdet(self) -> float:
        logs = np.log(self._solve.factor.diagonal())
        return float(2 * logs.sum() + len(logs) * np.log(self._scale))

    def __reduce__(self) -> tuple[Any, ...]:
        read = Cholesky(self.family.size).member_from
        return read, (self.arrays,), {"null_space": self.null_space}

    @property
    def _order(self) -> Any:
        return self._solve.analysis.order

    @cached_property
    def _lower(self) -> Any:
        return self._solve.factor.lower() * self._scale**0.5

    def _in_place(self, X: Array) -> Array:
        """Rows in the order of elimination, put back where they belong."""
        placed = np.empty(X.shape)
        placed[self._order] = X
        return placed
