"""The whole certificate: each claim of its header, held against what its evidence proves."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from kappastar.checker.arrays import Data
from kappastar.checker.distance import distance_ends
from kappastar.checker.failure import NotDefinite, ProofError, require
from kappastar.checker.given import Given
from kappastar.checker.header import check_header
from kappastar.checker.lower import lower_end
from kappastar.checker.nullspace import stored_null_basis
from kappastar.checker.placement import family_size
from kappastar.checker.upper import upper_end


def check(A: Any, header: Data, arrays: Data, most_bytes: float = math.inf) -> None:
    """Raise `ProofError` unless every claim in the header holds for the user's matrix A.

    Raise `TooLarge` if finding out would take more than `most_bytes` of memory.
    """
    check_header(header)
    require(header["kind"] != "several", "it is for a list of matrices")
    with reading_certificate():
        _check(as_recorded(A, header, arrays)._replace(most_bytes=most_bytes), header, arrays)


def as_recorded(A: Any, header: Data, arrays: Data) -> Given:
    """The matrix that the certificate speaks of."""
    null = stored_null_basis(header, arrays, A.shape[1])
    return Given(A, bool(header["gram"]), float(header["shift"]), null)


@contextmanager
def reading_certificate() -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except (LookupError, TypeError, ValueError, ArithmeticError, RecursionError) as error:
        raise ProofError(f"the certificate is malformed: {error!r}") from error


def _check(given: Given, header: Data, arrays: Data) -> None:
    family, claim, (rows, size) = header["family"], header["claim"], given.A.shape
    require(size == family_size(family), f"it is for size {family_size(family)}, not {size}")
    require(given.gram or rows == size, "the matrix is not square")
    lower, upper, proved = 1.0, math.inf, None
    if header["sandwich"] is not None:
        upper = _upper(given, header, arrays)
    if header["witness"] is not None:
        bound, proved = lower_end(given, family, header["witness"], arrays)
        lower = max(lower, bound)
    compare(claim, "", lower, upper)
    if header["kind"] == "threshold":
        return
    target = float(claim["target"])
    require(1 <= target < math.inf, "its target is out of range")
    low, high = 0.0, math.inf
    if lower > target:
        low = math.inf
    elif "start_0" in arrays and given.null is None:
        low, high = distance_ends(given, family, arrays, target, upper, proved)
    compare(claim, "distance_", low, high)


def _upper(given: Given, header: Data, arrays: Data) -> float:
    """The first release factored by the simplicial method alone, and may have claimed as little
    as that method's rounding allows. So it decides where rounding might be all that is amiss."""
    family, sides, claimed = header["family"], header["sandwich"], float(header["claim"]["upper"])
    released = header.get("version") == 1 and "elimination_order" not in arrays
    try:
        upper = upper_end(given, family, sides, arrays).ratio
    except NotDefinite:
        if not (released and "margin" in arrays):
            raise
        upper = math.inf
    if released and float(sides["ceiling"]) / float(sides["floor"]) <= claimed < upper:
        return upper_end(given, family, sides, arrays, "simplicial").ratio
    return upper


def compare(claim: Data, prefix: str, lower: float, upper: float) -> None:
    low, high = float(claim[prefix + "lower"]), float(claim[prefix + "upper"])
    name = "the distance" if prefix else "κ"
    require(low <= lower, f"it claims {name} ≥ {low:.12g}, but proves only {lower:.12g}")
    require(high >= upper, f"it claims {name} ≤ {high:.12g}, but proves only {upper:.12g}")
