"""Whether the float64 numbers that the checker is given are the user's own.

The bounds on a solution can be finer than what one rounding of H or b does to it. This must be
asked when the input is read, since the floating-point mode of that moment counts.
"""

from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.linalg import LinearOperator

from kappastar.linalg.matrix import SPDMatrix

SYMMETRIC_PART = "H is not exactly symmetric, so x* is the solution for (H + Hᵀ)/2."
SUMMED = "H repeats some entries. x* is the solution for their sums as rounded to float64."


class Reading(NamedTuple):
    """What became of a matrix as it was read."""

    rounded: str = ""
    """Why it is no longer the user's, if it is not."""
    summed: bool = False

    @classmethod
    def of(cls, H: Any, shift: Any = 0.0) -> "Reading":
        return cls(rounded_input(H=H, shift=shift), _has_duplicates(H))


def rounded_input(**inputs: Any) -> str:
    """The cause and the remedy if float64 changes any of these; otherwise nothing."""
    for name, given in inputs.items():
        if not (isinstance(given, LinearOperator | SPDMatrix) or _is_exact(given)):
            return (
                f"{name} changed on its way to float64. Convert it first, if a proof for the "
                "converted numbers will do"
            )
    return ""


def _has_duplicates(H: Any) -> bool:
    if not sparse.issparse(H) or getattr(H, "has_canonical_format", True):
        return False
    summed = H.tocsr(copy=True)
    summed.sum_duplicates()
    return bool(summed.nnz < H.nnz)


def _is_exact(given: Any) -> bool:
    if sparse.issparse(given):
        given = given.tocoo().data if given.format in ("lil", "dok") else given.data
    values = np.asarray(given)
    wide = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)
    if values.dtype.kind in "fc" and values.dtype != wide.dtype:
        if values.itemsize > wide.itemsize:
            return np.array_equal(values, wide)
        # By bits, since denormals-are-zero would hide its own loss from a comparison.
        return wide.astype(values.dtype).tobytes() == values.tobytes()
    if values.dtype == wide.dtype and isinstance(given, np.ndarray):
        return True
    # In a list or a table that also holds floats, NumPy has rounded large integers already.
    suspect = np.asarray((np.abs(wide) >= 2.0**53) | (values.dtype == object))
    if not suspect.any():
        return True
    pairs = zip(np.asarray(given, object)[suspect].tolist(), wide[suspect].tolist(), strict=True)
    # Python compares its own integers with floats exactly, which NumPy does not.
    return all((int(own) if isinstance(own, Integral) else own) == read for own, read in pairs)
