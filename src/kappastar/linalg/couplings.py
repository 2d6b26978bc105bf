"""How near a sparse matrix is to a graph's Laplacian, once some unknowns have changed sign."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.linalg.product import compressed_rows

# Signs are sought if the positive couplings make up this share of the diagonal, and are kept if
# they halve it. That is first tried on so many unknowns.
_MANY_POSITIVE, _SIGNS_TRIED = 0.2, 2_000
# A row sum above minus this share of the diagonal entry is zero, but for the assembly's rounding.
_ROUNDING = 1e-10
# A hub has this many times the entries of the mean row.
_HUB = 30
# So many entries of a vector stay in the cache. The reach of a row is judged on so many rows.
_CACHED, _SAMPLED_ROWS = 60_000, 200


@dataclass(frozen=True, eq=False)
class Couplings:
    """S H S for a diagonal S, by its rows."""

    rows: tuple[Any, Any, Array]
    scale: Array | None
    """The diagonal of S; None for the identity."""
    diagonal: Array
    sums: Array
    positive: Array
    """The sum of each row's positive entries beside the diagonal."""

    @classmethod
    def of(cls, H: Any, diagonal: Array) -> "Couplings":
        """For a CSR array."""
        from kappastar.linalg.couplings_kernels import sum_rows

        rows, size = compressed_rows(H), len(diagonal)
        sum_rows(rows, sums := np.empty(size), positive := np.empty(size))
        return cls(rows, None, diagonal, sums, positive)

    def scaled(self, scale: Array) -> "Couplings":
        """From those of H itself."""
        from kappastar.linalg.couplings_kernels import scale_entries, sum_rows

        scale_entries(self.rows, scale, values := np.empty(len(self.rows[2])))
        rows = *self.rows[:2], values
        sum_rows(rows, sums := np.empty(len(scale)), positive := np.empty(len(scale)))
        return Couplings(rows, scale, self.diagonal * scale**2, sums, positive)

    @cached_property
    def signed(self) -> "Couplings":
        """With the signs of some unknowns changed, where that helps."""
        from kappastar.linalg.couplings_kernels import spread_signs

        if not self.may_change_signs:
            return self
        signs, queue = np.zeros(len(self.sums)), np.empty(len(self.sums), np.uint32)
        if not spread_signs(self.rows, signs, queue, _SIGNS_TRIED):
            return self
        signed = self.scaled(signs)
        return signed if 2 * signed.positive_share < self.positive_share else self

    @cached_property
    def is_banded(self) -> bool:
        """Whether neighbours are numbered near each other, as only those of a mesh can be."""
        starts, columns, _ = self.rows
        sample = np.arange(0, len(self.sums), len(self.sums) // _SAMPLED_ROWS + 1)
        reach = columns[starts[sample + 1] - 1].astype(int) - columns[starts[sample]]
        return bool(np.median(reach) < len(self.sums) / 5)

    @property
    def is_scattered(self) -> bool:
        """Whether neighbours lie so far apart in a vector that reading them misses the cache."""
        return len(self.sums) > _CACHED and not self.is_banded

    def breadth_first(self) -> Any:
        """An order of the unknowns in which neighbours lie near each other."""
        from kappastar.linalg.couplings_kernels import spread_signs

        order = np.empty(len(self.sums), np.uint32)
        spread_signs(self.rows, np.zeros(len(order)), order, 0)
        return order

    def permuted(self, order: Any) -> "Couplings":
        """Its rows are not sorted."""
        from kappastar.linalg.couplings_kernels import permute

        position = np.empty(len(order), np.uint32)
        position[order] = np.arange(len(order))
        rows: Any = tuple(map(np.empty_like, self.rows))
        permute(self.rows, order, position, rows)
        scale = None if self.scale is None else self.scale[order]
        return Couplings(rows, scale, self.diagonal[order], self.sums[order], self.positive[order])

    @property
    def may_change_signs(self) -> bool:
        return self.positive_share >= _MANY_POSITIVE

    @cached_property
    def positive_share(self) -> float:
        return float(np.mean(self.positive / self.diagonal))

    @cached_property
    def deficit(self) -> float:
        """How far below zero the rows' sums are on average, over their diagonal entries."""
        return -float(np.mean(np.minimum(self._shares, 0)))

    @cached_property
    def is_laplacian(self) -> bool:
        """Whether it is a graph's Laplacian plus a nonnegative diagonal: an SDDM matrix."""
        return not self.positive.any() and self._shares.min() >= -_ROUNDING

    @cached_property
    def has_hubs(self) -> bool:
        lengths = np.diff(self.rows[0])
        return bool(lengths.max() > _HUB * lengths.mean())

    @cached_property
    def jacobi_range(self) -> tuple[float, float]:
        """Bounds on κ under Jacobi: by the constant vector, and by Gershgorin's discs."""
        slack = float((self.margins / self.diagonal).min())
        energy, mass = float(self.sums.sum()), float(self.diagonal.sum())
        least = mass / energy if energy > 0 else math.inf
        return max(1.0, least), (2 - slack) / slack if slack > 0 else math.inf

    @property
    def margins(self) -> Array:
        """By how much each diagonal entry exceeds the magnitudes of the rest of its row."""
        return self.sums - 2 * self.positive

    @cached_property
    def _shares(self) -> Array:
        return self.sums / self.diagonal
