"""Compiled passes over the rows of a CSR matrix, for `couplings`."""

from typing import Any

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.runtime.compiled import compiled


@compiled()
def sum_rows(rows: tuple[Any, Any, Array], sums: Array, positive: Array) -> None:
    """Sums are compensated, since beside a heavy coupling only they tell of the light ones."""
    starts, columns, values = rows
    for i in range(len(sums)):
        total = lost = above = 0.0
        for entry in range(starts[i], starts[i + 1]):
            value = values[entry]
            new = total + value
            part = new - total
            lost += (total - (new - part)) + (value - part)
            total = new
            above += max(value, 0.0) * (columns[entry] != i)
        sums[i], positive[i] = total + lost, above


@compiled()
def spread_signs(rows: tuple[Any, Any, Array], signs: Array, queue: Any, patience: int) -> bool:
    """Breadth first, each unknown takes the sign that opposes its couplings to those before it.

    `queue` is left holding their order. It gives up, and returns false, if over the first
    `patience` unknowns the signs have not halved the positive couplings.
    """
    starts, columns, values = rows
    unseen, queued = 0.0, 0.5
    first = last = 0
    before = after = 0.0
    for root in range(len(signs)):
        if signs[root] == unseen:
            queue[last] = root
            last += 1
        while first < last:
            i, pull = queue[first], 0.0
            first += 1
            signs[i] = queued
            for entry in range(starts[i], starts[i + 1]):
                j = columns[entry]
                if signs[j] == unseen:
                    signs[j], queue[last] = queued, j
                    last += 1
                elif signs[j] != queued:
                    pull += values[entry] * signs[j]
                    before += max(values[entry], 0.0)
                    after += abs(values[entry]) / 2
            signs[i] = -1.0 if pull > 0 else 1.0
            after -= abs(pull) / 2
            if first == patience and 2 * after > before:
                return False
    return True


@compiled()
def scale_entries(rows: tuple[Any, Any, Array], scale: Array, scaled: Array) -> None:
    starts, columns, values = rows
    for i in range(len(scale)):
        for entry in range(starts[i], starts[i + 1]):
            scaled[entry] = scale[i] * scale[columns[entry]] * values[entry]


@compiled()
def permute(rows: tuple[Any, Any, Array], order: Any, position: Any, permuted: Any) -> None:
    starts, columns, values = rows
    count = np.uint64(0)
    for i in range(len(order)):
        permuted[0][i], old = count, order[i]
        for entry in range(starts[old], starts[old + np.uint32(1)]):
            permuted[1][count], permuted[2][count] = position[columns[entry]], values[entry]
            count += np.uint64(1)
    permuted[0][-1] = count
