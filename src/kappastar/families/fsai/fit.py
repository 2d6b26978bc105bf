"""Fitting an FSAI factor: which rows go to which kernel, on which thread, and at what cost."""

import threading
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from kappastar.families.entries import read_only, readable_entries
from kappastar.families.family import Family
from kappastar.families.triangular import Triangle
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import compressed_rows
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.threads import share_out

if TYPE_CHECKING:
    from kappastar.families.fsai.kernels import Output, Table

# An entry that removes a smaller share of a row's variance is the rounding of a zero.
_NO_GAIN = 1e-26
# Candidates for each entry of a row, and at least. More gain little: the chosen lie close by.
_SPARSE_CANDIDATES, _LEAST_SPARSE_CANDIDATES = 10, 64
_DENSE_CANDIDATES, _LEAST_DENSE_CANDIDATES = 3, 32
# The work of one task, and the tasks between two looks at the clock.
_TASK_WORK, _TASKS_AT_ONCE = 2e-3, 64
# A variance below the first calls for the full check of H. Rounding cannot explain the second.
_DOUBTFUL, _NEGATIVE = 1e-13, -0.1


class FSAIFitter:
    """H, made ready for fitting any rows of its factor. Rows do not depend on each other."""

    def __init__(self, matrix: SPDMatrix, family: Family) -> None:
        from kappastar.families.fsai import kernels

        self._kernels = kernels
        self.matrix, self.size = matrix, matrix.size
        self._entries = readable_entries(matrix, family)
        self.is_dense = isinstance(self._entries, np.ndarray)
        self._source = (read_only if self.is_dense else compressed_rows)(self._entries)
        diagonal: Any = self._entries.diagonal() if matrix.is_operator else matrix.diagonal
        self._scale = 1 / np.sqrt(diagonal)
        self._least_variances: list[float] = []

    def factor(
        self, width: int, least_gain: float = _NO_GAIN, budget: Budget | None = None
    ) -> Triangle:
        """The factor whose rows grow to `width`, while an entry removes `least_gain` of ψ.

        Rows that the time limit leaves unfitted are Jacobi's.
        """
        parts = self._parts(width, least_gain, budget or Budget())
        starts = np.zeros(self.size + 1, np.uint64)
        lengths, columns, values = (_joined([part[k] for part in parts]) for k in range(3))
        np.cumsum(lengths, out=starts[1:])
        return Triangle(starts, columns, values)

    def gains(self, rows: Indices, width: int, least_gain: float) -> Array:
        """For each of these rows, the share of ψ that each entry removes, and then zeros."""
        width = min(width, self.size - 1)
        part = self._fitted(rows, least_gain, self._table(width))
        self._check_definite()
        gains = np.zeros((len(rows), width + 1))
        gains[np.arange(width + 1) < part.lengths[:, None]] = part.gains
        return gains

    def row_cost(self, entries: float, width: int) -> float:
        """The work of a row with this many entries beside the diagonal, in a factor of `width`."""
        capacity = self._capacity(width)
        if self.is_dense:
            # The heap of the strongest, then a cache miss for each candidate at each step.
            search = cost(entries=1.5 * self.size, numbers=30 * capacity)
            return search + entries * capacity * cost(entries=16, flops=5 * entries)
        degree = min(self._entries.nnz / self.size, capacity)
        candidates = min(capacity, degree / 2 * (1 + entries**0.6))
        step = cost(numbers=14, entries=5 * degree + 7 * candidates, flops=entries * candidates)
        return cost(numbers=6) + (0.5 + entries) * step

    def _parts(self, width: int, least_gain: float, budget: Budget) -> list["Output"]:
        width = min(width, self.size - 1)
        # With a threshold, few rows come near the width.
        row_work = self.row_cost(width if least_gain <= _NO_GAIN else width / 4, width)
        edges = [*range(0, self.size, max(1, int(_TASK_WORK / row_work))), self.size]
        spans, parts, own = list(pairwise(edges)), {}, threading.local()

        def fit_span(number: int) -> None:
            if not hasattr(own, "table"):
                own.table = self._table(width)
            parts[number] = self._fitted(np.arange(*spans[number]), least_gain, own.table)

        for first in range(0, len(spans), _TASKS_AT_ONCE):
            if first and budget.expired:
                rest = np.arange(edges[first], self.size)
                parts[first] = self._fitted(rest, least_gain, self._table(0))
                break
            numbers = range(first, min(first + _TASKS_AT_ONCE, len(spans)))
            work = row_work * (edges[numbers.stop] - edges[first])
            share_out(fit_span, numbers, (len(numbers) > 1) * work / cost(flops=1))
            self._check_definite()
            budget.charge(work)
            budget.report(f"fitting FSAI, {numbers.stop / len(spans):.0%} done")
        return [parts[number] for number in range(len(parts))]

    def _fitted(self, rows: Indices, least_gain: float, table: "Table") -> "Output":
        kernel = self._kernels.dense_rows if self.is_dense else self._kernels.sparse_rows
        out = self._kernels.Output.empty(len(rows), len(table.chosen))
        count, least = kernel(self._source, self._scale, rows, least_gain, table, out)
        self._least_variances.append(least)
        return self._kernels.Output(out.lengths, *(array[:count].copy() for array in out[1:]))

    def _check_definite(self) -> None:
        """Each ψ is the ratio of two principal minors of H, which must be positive."""
        least = min(self._least_variances)
        if least < _DOUBTFUL:
            self.matrix.check_definite()
        if least < _NEGATIVE:
            raise self.matrix.refusal()

    def _table(self, width: int) -> "Table":
        return self._kernels.Table.empty(self.size, width, self._capacity(width))

    def _capacity(self, width: int) -> int:
        if self.is_dense:
            return min(self.size, max(_LEAST_DENSE_CANDIDATES, _DENSE_CANDIDATES * width))
        return min(self.size, max(_LEAST_SPARSE_CANDIDATES, _SPARSE_CANDIDATES * width))


def _joined(pieces: list[Any]) -> Any:
    return pieces[0] if len(pieces) == 1 else np.concatenate(pieces)
