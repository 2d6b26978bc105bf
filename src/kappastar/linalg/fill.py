"""The size of a Cholesky factor and the work of making and using it, foreseen or counted."""

import math
from typing import Any, Literal, NamedTuple

import scipy.sparse

from kappastar.cholesky import Analysis
from kappastar.cholesky.envelope import small_envelope
from kappastar.runtime.budget import cost

# The factor's entries and flops, over the sums of squares and cubes of the cuts, and over those of
# the envelope: the geometric means on 25 meshes, structures, circuits and random graphs.
_OF_CUTS = 0.4
_ENTRIES_OF_ENVELOPE, _FLOPS_OF_ENVELOPE = 0.35, 0.15
# Merging small fronts stores about this many zeros in a column.
_ZEROS = 3
# A compiled solve takes this many columns in one pass.
_PASS = 8
# A factor's large products beat the usual dense one by about this ratio.
_AT_FULL_SPEED = 0.6


class Fill(NamedTuple):
    """A factor of a matrix of this size, with this many nonzeros."""

    size: int
    nonzeros: int
    entries: float
    flops: float
    method: Literal["dense", "simplicial", "multifrontal"]

    @classmethod
    def of(cls, H: Any, analysis: Analysis) -> "Fill":
        """The exact counts."""
        nonzeros = H.nnz if scipy.sparse.issparse(H) else H.size
        return cls(H.shape[0], nonzeros, analysis.entries, analysis.flops, analysis.method)

    @classmethod
    def dense(cls, size: int) -> "Fill":
        entries, flops = size * (size + 1) / 2, size * (size + 1) * (2 * size + 1) / 6
        return cls(size, size**2, entries, flops, "dense")

    @property
    def ordering_cost(self) -> float:
        """The least that an analysis takes, however little the fill."""
        return cost(calls=15, numbers=75 * self.size + 5 * self.nonzeros)

    @property
    def analysis_cost(self) -> float:
        if self.method != "multifrontal":
            return 0.0
        greedy = self.ordering_cost + cost(numbers=0.7 * self.entries)
        return greedy + min(cost(flops=self.flops), cost(numbers=1000 * self.size))  # dissection

    @property
    def factor_cost(self) -> float:
        """One factorisation, whether the factor is kept or not."""
        if self.method == "simplicial":
            return cost(calls=15, numbers=25 * self.nonzeros, entries=self.flops)
        numbers = 2.5 * self.entries + 15 * self.size
        return cost(calls=4, numbers=numbers, flops=_AT_FULL_SPEED * self.flops)

    def solve_cost(self, columns: int = 1) -> float:
        """Both substitutions."""
        if self.method == "dense":
            return cost(entries=3 * self.entries, flops=6 * self.entries * columns)
        if self.method == "simplicial":
            return columns * cost(calls=0.3, entries=4 * self.entries)
        if columns == 1:
            return cost(calls=1, numbers=5 * self.size, entries=4 * self.entries)
        one_pass = cost(calls=1, numbers=22 * self.size, entries=5.5 * self.entries)
        return math.ceil(columns / _PASS) * one_pass


def predict(H: Any, *, compiled: bool = False) -> Fill:
    """The fill of a dense or CSR H, for the work of about four products and with no ordering.

    Entries are usually right to a factor of 3, and flops to one of 5. A small H is judged more
    roughly and without Numba, unless the caller will use the `compiled` factorisation anyway.
    """
    size, dense = H.shape[0], Fill.dense(H.shape[0])
    if not scipy.sparse.issparse(H):
        return dense
    own = (H.nnz + size) / 2
    if not compiled and (widths := small_envelope(H)) is not None:
        entries = max(_ENTRIES_OF_ENVELOPE * widths.sum(), own)
        flops = max(_FLOPS_OF_ENVELOPE * float(widths @ widths), entries**2 / size)
        return Fill(size, H.nnz, entries, flops, "simplicial")

    from kappastar.linalg.cuts import cut_sums

    squares, cubes = cut_sums(H)
    entries = min(own + _ZEROS * size + _OF_CUTS * squares, dense.entries)
    flops = min(max(_OF_CUTS * cubes, entries**2 / size), dense.flops)
    return Fill(size, H.nnz, entries, flops, "multifrontal")
