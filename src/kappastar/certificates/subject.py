"""The user's matrix, as a certificate describes it and as the checker is handed it."""

from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from kappastar.checker.claims import as_recorded
from kappastar.checker.failure import ProofError
from kappastar.checker.given import Given
from kappastar.checker.nullspace import NullBasis
from kappastar.errors import InputError
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.nullspace import NullSpace

# Beside a larger diagonal, float32's subnormal numbers are far below 1% of one rounding.
_SMALL_DIAGONAL = 1e-10

# Chosen once for each null space, since both ends of a bracket must speak of one projector.
_is_oblique: WeakKeyDictionary[NullSpace, bool] = WeakKeyDictionary()


def description(matrix: SPDMatrix) -> tuple[dict[str, Any], dict[str, Any]]:
    """The fields and arrays that say what to make of the user's entries."""
    fields = {"gram": bool(matrix.gram), "shift": matrix.shift, "triangle": matrix.triangle}
    if matrix.null is None:
        return fields, {}
    if matrix.null not in _is_oblique:
        _is_oblique[matrix.null] = _gains_by_oblique(matrix, matrix.null.recorded)
    null = {"dimension": matrix.null.dimension, "oblique": _is_oblique[matrix.null]}
    return fields | {"nullspace": null}, matrix.null.arrays


def _gains_by_oblique(matrix: SPDMatrix, basis: Any) -> bool:
    with suppress(ProofError), np.errstate(all="ignore"):
        return not matrix.is_operator and NullBasis.of(basis).gains_by_oblique(matrix.entries)
    return False


def given_of(matrix: SPDMatrix) -> Given:
    """Just what `verify` would make of that description."""
    return as_recorded(source_of(matrix), *description(matrix))


def source_of(matrix: SPDMatrix) -> Any:
    _require_faithful_entries(matrix)
    return matrix.source


def _require_faithful_entries(matrix: SPDMatrix) -> None:
    """Refuse float32 entries if widening them to float64 may have lost some that matter.

    That is the one loss to denormals-are-zero that comes before the checker can allow for it.
    """
    if matrix.is_operator or matrix.precision < np.finfo(np.float32).eps:
        return
    least_subnormal = np.ones(1, np.int32).view(np.float32)
    if least_subnormal.astype(np.float64)[0] != 0:
        return
    A = matrix.source
    diagonal = (A * A).sum(axis=0) if matrix.gram else abs(A.diagonal())
    if diagonal.min() < _SMALL_DIAGONAL:
        raise InputError(
            "this process reads subnormal numbers as zero, which may have changed this small "
            "float32 matrix. Call torch.set_flush_denormal(False) if you set it, or run in a "
            "process that loads no library built with -ffast-math"
        )
