"""Where a matrix has its nonzeros, and what follows from that alone."""

from typing import Any

import numpy as np
import scipy.sparse

from kappastar.cholesky import Analysis
from kappastar.linalg.factor import analysed
from kappastar.linalg.fill import Fill, predict
from kappastar.runtime.budget import Budget

# A pattern with this many times a matrix's nonzeros may give it far more fill than its own would.
_MOST_UNUSED = 2


class Pattern:
    """The fill, ordering and symbolic factor of an array or CSR array.

    Each is found once, and serves every matrix that the pattern `fits`.
    """

    def __init__(self, H: Any) -> None:
        self._H, self._is_analysed = H, False
        self._analysis: Analysis | None = None
        self._predictions: dict[bool, Fill] = {}

    @property
    def fill(self) -> Fill:
        """Exact once there is an analysis, and predicted until then."""
        return self.predicted() if self._analysis is None else Fill.of(self._H, self._analysis)

    @property
    def work(self) -> float:
        """That of one more factorisation, with the analysis if that is still to come."""
        fill = self.fill
        return fill.factor_cost + fill.analysis_cost * (self._analysis is None)

    @property
    def is_ordered(self) -> bool:
        """Whether it has an analysis for the compiled factorisation."""
        return self._analysis is not None and self._analysis.method == "multifrontal"

    def fits(self, entries: Any) -> bool:
        """Whether this array or CSR array has its nonzeros within these, and fills most of them.

        Entries that cancel in one assembly and not in the next should not cost a new ordering.
        """
        H, is_sparse = self._H, scipy.sparse.issparse(entries)
        if entries.shape != H.shape or is_sparse != scipy.sparse.issparse(H):
            return False
        if not is_sparse:
            return True
        if entries.nnz == H.nnz:
            return self.is_stored_by(entries)
        is_near = entries.nnz < H.nnz <= _MOST_UNUSED * entries.nnz
        return bool(is_near and (_places(entries) > _places(H)).nnz == 0)

    def is_stored_by(self, given: Any) -> bool:
        """Whether that is a CSR or CSC matrix with these very indices, whatever it holds there."""
        H = self._H
        return getattr(given, "format", None) in ("csr", "csc") and (
            np.array_equal(given.indptr, H.indptr) and np.array_equal(given.indices, H.indices)
        )

    def joined(self, entries: Any) -> "Pattern":
        """One that also has the places of another CSR array of this shape."""
        return Pattern((_places(self._H) + _places(entries)).astype(np.float64))

    def analysis(self, budget: Budget, *, uses: int = 3, compiled: bool = False) -> Analysis | None:
        """The one ordering for all factorisations; None if they are not affordable."""
        is_outgrown = compiled and self._analysis is not None and not self.is_ordered
        if is_outgrown or not self._is_analysed:
            fill = self.predicted(compiled=compiled)
            self._analysis = analysed(self._H, budget, uses=uses, compiled=compiled, fill=fill)
            self._is_analysed = True
        return self._analysis

    def predicted(self, *, compiled: bool = False) -> Fill:
        if compiled not in self._predictions:
            self._predictions[compiled] = predict(self._H, compiled=compiled)
        return self._predictions[compiled]


def _places(H: Any) -> Any:
    return scipy.sparse.csr_array((np.ones(H.nnz, bool), H.indices, H.indptr), H.shape)
