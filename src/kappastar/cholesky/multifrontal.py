"""Large sparse matrices: subtrees of fronts on one thread each, and the rest by threaded BLAS."""

from contextlib import nullcontext
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.sparse as sparse

from kappastar.cholesky.elimination import eliminate_fronts
from kappastar.cholesky.interface import Analysis, Array, Factor, Inertia, bounded, rounding_weights
from kappastar.cholesky.pattern import Pattern
from kappastar.cholesky.schedule import Schedule
from kappastar.cholesky.substitution import SupernodalFactor
from kappastar.cholesky.supervision import Supervisor, outside_pattern
from kappastar.runtime.threads import serial_blas
from kappastar.runtime.workers import Watch

# A factor of fewer entries takes a few hundredths of a second.
_BRIEF_ENTRIES = 1_000_000
# BLAS would thread products that do not repay it. With few flops, it meets none that it would.
_THREADS_TEMPT_FLOPS, _THREADS_PAY_FLOPS = 1e6, 1e9
_NOTHING, _NO_COUNTS = np.empty(0), np.empty(0, np.int32)


class Multifrontal(Analysis):
    method = "multifrontal"

    def __init__(self, schedule: Schedule) -> None:
        self._schedule = schedule
        self.order, self.entries, self.flops = schedule.order, schedule.entries, schedule.flops
        width = schedule.fronts["width"].astype(np.int64)
        size, groups = width + schedule.fronts["below"], schedule.groups
        self._largest = int(size.max())
        self._panels = [
            int((size[begin:end] * width[begin:end]).max(initial=0))
            for begin, end in pairwise(groups)
        ]

    def peak_bytes(self, keep: bool = False) -> int:
        *subtrees, top = self._panels
        numbers = self._schedule.stack_size + max(sum(subtrees), top) + keep * self.entries
        return 8 * numbers + (4 if keep else 32) * len(self.order) * len(self._panels)

    def inertia(
        self,
        M: Any,
        weights: Array,
        most_negative: int = 0,
        watch: Watch = None,
        *,
        keep: bool = False,
    ) -> Inertia:
        M = sparse.csr_array(M)
        if not M.has_canonical_format:  # a front would add duplicates with an uncounted rounding
            M = M.copy()
            M.sum_duplicates()
        v = rounding_weights(weights[self.order], self._schedule.terms)
        shape = len(self._panels), len(v)
        sums, terms = np.zeros(shape), np.zeros(shape, np.int32)
        values = np.empty(keep * self.entries)
        results = [(values, v, *own) for own in zip(sums, terms, strict=True)]
        negative = self._eliminate(M, results, most_negative, watch)
        with np.errstate(all="ignore"):
            factor = SupernodalFactor(self._schedule, values) if keep else None
            inertia = bounded(negative, v * sums.sum(axis=0), self.order, weights, factor)
        if (terms.sum(axis=0) > self._schedule.terms).any():
            raise outside_pattern()
        return inertia

    def factor(self, M: Any, watch: Watch = None) -> Factor:
        values = np.empty(self.entries)
        M = M.tocsr() if sparse.issparse(M) else sparse.csr_array(M)
        self._eliminate(M, [(values, _NOTHING, _NOTHING, _NO_COUNTS)] * len(self._panels), 0, watch)
        return SupernodalFactor(self._schedule, values)

    def _eliminate(self, M: Any, results: list[Any], most_negative: int, watch: Watch) -> int:
        """Returns the number of negative pivots."""
        schedule, size = self._schedule, len(self.order)
        if M.shape != (size, size):
            raise outside_pattern()
        matrix = *Pattern.of(M), np.require(M.data, np.float64, ["C", "W"])
        plan = schedule.order, schedule.position, schedule.fronts, schedule.rows
        stack = np.empty(schedule.stack_size)

        def kernel(group: int) -> Any:
            numbers = np.empty(self._panels[group]), np.empty(3 * self._largest)
            places = np.zeros(size, np.int32), np.empty(self._largest, np.uint32)
            (begin, end), work = schedule.groups[group : group + 2], (stack, *numbers, *places)
            return partial(eliminate_fronts, matrix, plan, begin, end, work, results[group])

        supervisor = Supervisor(self.flops, most_negative, watch, self.entries < _BRIEF_ENTRIES)
        *subtrees, top = range(len(results))
        if subtrees:
            with serial_blas():
                supervisor.run([kernel(group) for group in subtrees])
        serial = _THREADS_TEMPT_FLOPS < self.flops < _THREADS_PAY_FLOPS
        with serial_blas() if serial else nullcontext():
            supervisor.run([kernel(top)])
        return supervisor.negative
