"""Whether the float64 numbers that the checker is given are the user's own.

The bounds on a solution can be finer than what one rounding of H or b does to it. This must be
asked when the input is read, since the floating-point mode of that moment counts.
"""

from itertools import chain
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
        return cls(_rounded("H", H) or _rounded("shift", shift), _has_duplicates(H))


def rounded_input(b: Any) -> str:
    """The cause and the remedy if the float64 form of b may not be b; otherwise nothing."""
    if _has_duplicates(b):  # SciPy adds them up in their own type, in no stated order.
        return "b repeats some entries, whose sums may round. Give b.toarray(), if that will do"
    return _rounded("b", b)


def _rounded(name: str, given: Any) -> str:
    if isinstance(given, LinearOperator | SPDMatrix) or _is_exact(given):
        return ""
    return (
        f"{name} changed on its way to float64. Convert it first, if a proof for the converted "
        "numbers will do"
    )


def _has_duplicates(H: Any) -> bool:
    if not sparse.issparse(H) or getattr(H, "has_canonical_format", True):
        return False
    summed = H.tocsr(copy=True)
    summed.sum_duplicates()
    return bool(summed.nnz < H.nnz)


def _stored_values(A: Any) -> Any:
    if A.format == "lil":  # whose conversions to other formats round long doubles
        return np.fromiter(chain.from_iterable(A.data), A.dtype)
    return A.tocoo().data if A.format == "dok" else A.data


def _is_exact(given: Any) -> bool:
    if hasattr(given, "iloc") and given.ndim == 2:  # pandas would cast its columns to one type.
        return all(_is_exact(column.to_numpy()) for _, column in given.items())
    given = _stored_values(given) if sparse.issparse(given) else given
    values = np.asarray(given)
    wide = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)
    if values.dtype.kind in "fc" and values.dtype != wide.dtype:
        if values.itemsize > wide.itemsize:
            return np.array_equal(values, wide)
        # By bits, since denormals-are-zero would hide its own loss from a comparison.
        return wide.astype(values.dtype).tobytes() == values.tobytes()
    if values.dtype == wide.dtype and isinstance(given, np.ndarray):
        return True
    # In a list that also holds floats, NumPy has rounded large integers already.
    suspect = np.asarray((np.abs(wide) >= 2.0**53) | (values.dtype == object))
    if not suspect.any():
        return True
    pairs = zip(np.asarray(given, object)[suspect].tolist(), wide[suspect].tolist(), strict=True)
    # Python compares its own integers with floats exactly, which NumPy does not.
    return all(np.asarray(own).item() == read for own, read in pairs)
