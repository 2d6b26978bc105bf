"""Where a sparse matrix has its entries, in the form that the kernels read."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse

from kappastar.cholesky.interface import Integers
from kappastar.cholesky.native import int64
from kappastar.runtime.compiled import compiled


class Pattern(NamedTuple):
    """Row i has its entries in columns[starts[i] : starts[i + 1]]."""

    starts: Integers
    columns: Integers

    @classmethod
    def of(cls, M: Any) -> "Pattern":
        """In the one pair of types that the kernels are compiled for."""
        columns = np.require(M.indices, np.int32, ["C", "W"]).view(np.uint32)
        return cls(M.indptr.astype(np.uint64), columns)

    def triangle(self, order: Integers, *, lower: bool) -> "Pattern":
        """The strict lower or upper triangle, once rows and columns are put in this order."""
        starts, columns = np.empty_like(self.starts), np.empty(len(self.columns) + 1, np.uint32)
        _permute(*self, order, positions(order), 1 if lower else -1, starts, columns)
        return Pattern(starts, columns[: starts[-1]])


def positions(order: Integers) -> Integers:
    position = np.empty(len(order), np.int32)
    position[order] = np.arange(len(order), dtype=np.int32)
    return position


def grouped(labels: Integers, count: int) -> Integers:
    """The stable order of labels from 0 to count − 1, in linear time."""
    order = np.empty(len(labels), np.int32)
    _sort_by_counting(labels, np.zeros(count + 1, np.int32), order)
    return order


def symmetric_pattern(M: Any) -> tuple[Pattern, Integers]:
    """The pattern of M + Mᵀ, and a hash of each of its rows. Zeros may be stored on one side."""
    pattern, hashes = Pattern.of(M), np.empty(M.shape[0], np.uint64)
    if _hash_rows(*pattern, hashes):
        return pattern, hashes
    ones = sparse.csr_array((np.ones(len(M.indices), bool), M.indices, M.indptr), M.shape)
    return symmetric_pattern(ones + ones.T)


@compiled()
def _permute(
    starts: Any, columns: Any, order: Any, position: Any, side: int, new_starts: Any, kept: Any
) -> None:
    """Every entry is written, and then kept or not, so that no load waits for a branch."""
    count = new_starts[0] = np.uint64(0)
    for i in range(len(order)):
        row = np.uint32(order[i])
        for entry in range(starts[row], starts[row + np.uint32(1)]):
            kept[count] = j = position[columns[entry]]
            count += np.uint64(side * (i - j) > 0)
        new_starts[i + 1] = count


@compiled()
def _sort_by_counting(labels: Any, ends: Any, order: Any) -> None:
    for label in labels:
        ends[label + 1] += 1
    for label in range(len(ends) - 1):
        ends[label + 1] += ends[label]
    for i in range(len(labels)):
        order[ends[labels[i]]] = i
        ends[labels[i]] += 1


@compiled(inner=True)
def _scrambled(index: int) -> Any:
    x = np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93)
    return x ^ (x >> np.uint64(32))


@compiled()
def _hash_rows(starts: Any, columns: Any, hashes: Any) -> bool:
    """Hash each row, diagonal included. Returns whether the transpose has the same checksum."""
    imbalance = np.uint64(0)
    for i in range(len(hashes)):
        total = own = _scrambled(i)
        for entry in range(starts[i], starts[i + 1]):
            if columns[entry] != i:
                other = _scrambled(int64(columns[entry]))
                total += other
                imbalance += own * (other >> np.uint64(17)) - other * (own >> np.uint64(17))
        hashes[i] = total
    return imbalance == 0
