"""Whether the float64 numbers that the checker is given are the user's own.

The bounds on a solution can be finer than what one rounding of H or b does to it. This must be
asked when the input is read, since the floating-point mode of that moment counts.
"""

from typing import Any, NamedTuple

import scipy.sparse as sparse
from scipy.sparse.linalg import LinearOperator

from kappastar.linalg.exactness import first_changed, is_transparent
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
    if isinstance(given, LinearOperator | SPDMatrix):
        return ""
    if not is_transparent(given):
        return f"{name} may have been rounded as NumPy read it. Give numpy.asarray({name})"
    if first_changed(given) is None:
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
