"""Aggregation by repeated pairing, with control of each aggregate's quality.

Napov and Notay, "An algebraic multigrid method with guaranteed convergence rate" (2012). The
quality of a pair, with w the diagonal and s the row sums, is

    μ = (wᵢwⱼ / (wᵢ + wⱼ)) / (−aᵢⱼ + sᵢsⱼ / (sᵢ + sⱼ)).

For an SDDM matrix, the worst quality of an aggregate bounds the κ of two levels.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.families.multigrid import kernels
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.product import from_rows
from kappastar.linalg.triplets import Triplets

# The least work on eight meshes and graphs came at 4 to 5. At 3, coarsening can stall.
_WORST_QUALITY = 5.0
# Pairing is repeated up to so many times, until the entries have fallen by the second figure.
_MOST_PASSES, _ENOUGH_FALL = 3, 3.5
# A row whose sum is this share of its diagonal entry, such as a penalty's, needs no coarse level.
_DOMINANT = 0.8
# A constant on an aggregate is null if its energy is within so many roundings of the fine diagonal.
_ZERO_ROUNDINGS = 8


@dataclass(frozen=True)
class Paired:
    rows: kernels.Rows
    """Only the finest level's hold the diagonal."""
    diagonal: Array
    sums: Array
    mass: Array
    """The finest diagonal, added up over each unknown's aggregate."""
    twice_from: float = 2.2

    @property
    def size(self) -> int:
        return len(self.diagonal)

    @cached_property
    def scale(self) -> Array:
        return 1 / np.sqrt(self.diagonal)

    def lower(self) -> Triplets:
        return Triplets.lower(self.rows, self.scale)

    def coarsened(self, labels: Any | None) -> tuple[Any, Triplets, "Paired"]:
        labels, coarse = self._paired() if labels is None else (labels, self._merged(labels))
        if not (coarse.diagonal > _ZERO_ROUNDINGS * UNIT_ROUNDOFF * coarse.mass).all():
            raise np.linalg.LinAlgError
        P = np.empty(self.size, np.uint32), np.empty(self.size, np.uint32), np.empty(self.size)
        kept = kernels.prolongation(labels, self.scale, coarse.scale, P)
        shape = self.size, coarse.size
        return labels, Triplets(P[0][:kept], P[1][:kept], P[2][:kept], shape), coarse

    def tocsr(self) -> Any:
        """Less the rounding of the finest level, so that it has no factor if H is singular."""
        A = from_rows(self.rows)
        A.data = A.data * self.scale.repeat(np.diff(A.indptr)) * self.scale[A.indices]
        return A + scipy.sparse.diags_array(1 - UNIT_ROUNDOFF * self.mass / self.diagonal)

    @property
    def _entries(self) -> int:
        return len(self.rows[1]) + self.size * (self.mass is not self.diagonal)

    def _paired(self) -> tuple[Any, "Paired"]:
        labels = np.full(self.size, kernels.FREE, np.int32)
        labels[abs(self.diagonal - self.sums) < (1 - _DOMINANT) * self.diagonal] = kernels.DROPPED
        kernels.match(self.rows, self.sums, self.diagonal, _WORST_QUALITY, labels)
        coarse = self._merged(labels)
        for _ in range(_MOST_PASSES - 1):
            if _ENOUGH_FALL * coarse._entries <= self._entries:
                break
            further = np.full(coarse.size, kernels.FREE, np.int32)
            kernels.add_up(labels, self.diagonal, weights := np.zeros(coarse.size))
            kernels.match(coarse.rows, coarse.sums, weights, _WORST_QUALITY, further)
            labels = np.append(further, np.full(2, kernels.DROPPED, np.int32))[labels]
            coarse = coarse._merged(further)
        return labels, coarse

    def _merged(self, labels: Any) -> "Paired":
        count, room = int(labels.max(initial=-1)) + 1, len(self.rows[1]) + 3
        rows = np.empty(count + 1, np.uint64), np.empty(room, np.uint32), np.empty(room)
        members = np.full(count, -1, np.int32), np.empty(self.size, np.int32)
        place, (sums, diagonal, mass) = np.zeros(count + 2, np.uint64), np.zeros((3, count))
        used = kernels.merge(self.rows, self.sums, labels, members, place, rows, sums, diagonal)
        kernels.add_up(labels, self.mass, mass)
        return Paired((rows[0], rows[1][2:used], rows[2][2:used]), diagonal, sums, mass)
