"""Refusing work that cannot fit, before any of it is done."""

import math
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.runtime.allotment import allotted_bytes

# Leaves room for the interpreter, the user's own data and the operating system.
_USABLE_FRACTION = 0.7
# So many rows of a sparse product show how long they are.
_SAMPLED_ROWS = 64

_share = math.inf


@cache
def memory_limit() -> float:
    """The most bytes that one job may plan to use. It depends on limits, not on the load."""
    return _USABLE_FRACTION * min(allotted_bytes(), _share)


def plan_on(share: float) -> None:
    """Give this process's jobs so many bytes each, where several workers share the memory."""
    global _share
    _share = share
    memory_limit.cache_clear()


def require_memory(needed_bytes: float, job: str, remedy: str) -> None:
    if needed_bytes > memory_limit():
        raise InputError(
            f"{job} needs about {needed_bytes / 1e9:,.1f} GB of memory, more than the "
            f"{memory_limit() / 1e9:,.1f} GB that this machine can spare for it. {remedy}"
        )


def product_entries(*factors: Any) -> float:
    """About how many entries the product of sparse matrices has, from a sample of its rows."""
    size = factors[0].shape[0]
    rows = np.random.default_rng(0).choice(size, min(size, _SAMPLED_ROWS), replace=False)
    sample = scipy.sparse.eye_array(size, format="csr")[rows]
    for factor in factors:
        sample = sample @ factor
    return sample.nnz * size / len(rows)
