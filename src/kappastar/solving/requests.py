"""From the options of `solve` or `choose` to a request for the scheduler."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from numbers import Real
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.families.fits import diagnosed
from kappastar.families.offers import Request
from kappastar.linalg.arrays import UNIT_ROUNDOFF
from kappastar.linalg.definiteness import check_symmetric
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.product import LEAST_COMPILED
from kappastar.linalg.scalars import probability, whole_number
from kappastar.runtime.budget import Budget
from kappastar.runtime.memory import memory_limit
from kappastar.runtime.threads import quiet_blas

# An option needs about this many bytes for each number that it stores, while it is being built.
_BYTES_PER_NUMBER = 24
# 1ᵀH1 is zero if it is below this many roundings of the trace.
_ZERO_ROUNDINGS = 16


@contextmanager
def scheduling(
    matrix: SPDMatrix, solves: int, storage: float, rtol: float, seed: int, budget: Budget
) -> Iterator[Request]:
    """Within it, any sign that H is not positive definite raises the error of `best`."""
    # A preconditioner for H with its null space pinned down serves every consistent system.
    matrix, room = matrix.definite, min(storage, memory_limit() / _BYTES_PER_NUMBER)
    request = Request(matrix, solves, room, rtol, whole_number(seed, "the seed", least=0), budget)
    # A large sparse product uses our own threads, for which those of NumPy's BLAS would spin.
    is_threaded = matrix.is_sparse and matrix.entries.nnz >= LEAST_COMPILED
    with diagnosed(matrix), quiet_blas("numpy") if is_threaded else nullcontext():
        _check_cheaply(matrix)
        yield request


def checked_solves(solves: Any) -> int:
    if isinstance(solves, float) and solves.is_integer():  # such as 1e4
        solves = int(solves)
    return whole_number(solves, "the number of solves")


def checked_storage(storage: Any) -> float:
    if storage is None:
        return math.inf
    if isinstance(storage, bool) or not isinstance(storage, Real) or not float(storage) >= 1:
        raise InputError(
            f"the storage must be a count of numbers, 1 or more, not {storage!r}. Jacobi takes one "
            "for each unknown"
        )
    return float(storage)


def check_rtol(rtol: float) -> None:
    probability(rtol, "rtol, the relative tolerance,")


def _check_cheaply(matrix: SPDMatrix) -> None:
    """An operator's symmetry, and the constant null vector of a Laplacian, which trials miss."""
    if matrix.is_operator:
        check_symmetric(matrix.__matmul__, matrix.size, matrix.diagonal, matrix.precision)
        if matrix.diagonal is None:
            return
    assert matrix.diagonal is not None
    terms = matrix.entries.data if matrix.is_sparse else matrix @ np.ones(matrix.size)
    if terms.sum() <= _ZERO_ROUNDINGS * UNIT_ROUNDOFF * matrix.diagonal.sum():
        matrix.check_definite()
