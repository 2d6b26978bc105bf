"""The error for a matrix that is not positive definite, with remedies that keep its problem.

H is judged at a unit diagonal, where the size of a row has no say. A multiple of the identity is
offered only if it is small beside every diagonal entry; otherwise the shift is relative to each.
"""

import math
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from kappastar.errors import InputError
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.described import Described
from kappastar.linalg.factor import Factorisation, factorise
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.null_search import found_null_space
from kappastar.linalg.null_vectors import NotFound
from kappastar.linalg.pattern import Pattern
from kappastar.linalg.weak_links import lost_links

# Up to this size, a dense eigensolver finds the smallest eigenvalue within a second.
_DENSE_DIAGNOSIS = 1500
# Lanczos steps on H, and on a shifted inverse.
_DIAGNOSIS_STEPS, _INVERSE_STEPS = 700, 50
# No factorisation that costs more is made just to word an error.
_MOST_WORK = 3.0
NEGATIVE_ROUNDINGS = 100
"""An eigenvalue this many roundings of the largest below zero is negative, and not just zero."""
# The least eigenvalue after a shift, over the largest. The mended matrix must be provable.
_ROOM = {"indefinite": 1e-6, "singular to working precision": 1e-8}
# An estimated eigenvalue errs high.
_SAFETY = 1.5
# A shift below this share of a diagonal entry leaves its row nearly as it was.
_HARMLESS = 1e-4
# On a diagonal that is even to this factor, a multiple of the identity is relative to each entry.
_EVEN = 10
AUTO = '--nullspace auto (nullspace="auto")'
_FOR_THE_REST = "to work on the nonzero spectrum"
_NEGATE = "negate it, and the right-hand side with it"
_GIVE = f"Give a basis of its null space with --nullspace (nullspace=) {_FOR_THE_REST}"


class NotDefiniteError(InputError):
    without_null_space = ""
    """The message for a caller that takes no null space."""


def worded(cause: str, null_space: str | None, otherwise: str) -> NotDefiniteError:
    """The cause, the remedy by a null space if there is one, and a remedy that always applies."""
    cause = f"the matrix is not positive definite: it is {cause}."
    alone = f"{cause} {otherwise[0].upper()}{otherwise[1:]}"
    error = NotDefiniteError(f"{cause} {null_space}, or {otherwise}" if null_space else alone)
    error.without_null_space = alone
    return error


def refusal(matrix: Described, *, offer_null_space: bool = True) -> NotDefiniteError:
    """The error for a matrix that is known not to be positive definite to working precision."""
    diagonal = matrix.diagonal
    if diagonal is None:
        smallest, largest = ritz_range(matrix.__matmul__, matrix.size, _DIAGNOSIS_STEPS)
        return not_definite(min(smallest, 0.0), largest, matrix.precision, matrix.shift)
    sizes = abs(diagonal)
    sizes = np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1.0)
    smallest, largest = _range_at_unit_diagonal(matrix, sizes)
    kind, share = _kind_and_shift(min(smallest, 0.0), largest, matrix.precision)
    cause = (
        f"{kind}. At a unit diagonal, its smallest eigenvalue is about {smallest:.4g}, and its "
        f"largest {largest:.4g}"
    )
    if kind.startswith("negative"):
        return worded(cause, None, _NEGATE)
    if share <= _HARMLESS and (lost := lost_links(matrix)):
        return worded("singular to working precision", None, lost)
    if diagonal.min() <= 0:
        row = int(diagonal.argmin())
        cause = f"{kind}. Its diagonal entry {row} (counting from 0) is about {diagonal[row]:.4g}"
        shift = _by_identity(matrix.shift + _least_shift(matrix, sizes, share))
    elif sizes.max() <= max(_EVEN, _HARMLESS / share) * sizes.min():
        shift = _by_identity(matrix.shift + share * sizes.max())
    else:
        shift = _by_diagonal(matrix, share)
    if share > _HARMLESS and kind == "indefinite":
        check = "check how it was assembled, since rounding cannot explain that"
        return worded(cause, None, f"{check}. For a regularised problem in its place, {shift}")
    return worded(cause, _null_space_remedy(matrix) if offer_null_space else None, shift)


def not_definite(
    smallest: float, largest: float, precision: float, shift: float
) -> NotDefiniteError:
    """The error where only about these extreme eigenvalues are known, `shift` included."""
    kind, enough = _kind_and_shift(smallest, largest, precision)
    cause = (
        f"{kind}. Its smallest eigenvalue is about {smallest:.4g}, and its largest {largest:.4g}"
    )
    if kind.startswith("negative"):
        return worded(cause, None, _NEGATE)
    return worded(cause, None if kind == "indefinite" else _GIVE, _by_identity(shift + enough))


def _kind_and_shift(smallest: float, largest: float, precision: float) -> tuple[str, float]:
    scale = max(abs(smallest), abs(largest)) or 1.0
    rounding = NEGATIVE_ROUNDINGS * precision * scale
    if smallest < -rounding and largest <= rounding:
        return "negative definite" if largest < -rounding else "negative semidefinite", math.inf
    kind = "indefinite" if smallest < -rounding else "singular to working precision"
    return kind, _SAFETY * max(-smallest, 0) + max(_ROOM[kind] * scale, rounding)


def _by_identity(shift: float) -> str:
    return f"use --shift {shift:.3g} (shift={shift:.3g}) to add a multiple of the identity"


def _by_diagonal(matrix: Described, share: float) -> str:
    raised = f"raise each diagonal entry by {share:.3g} of itself"
    if matrix.is_operator:
        added = f"aslinearoperator(scipy.sparse.diags_array({share:.3g} * diagonal))"
    else:
        added = f"{share:.3g} * scipy.sparse.diags_array(H.diagonal())"
    flags = " --gram" * matrix.gram + " --triangle" * matrix.triangle
    flags += f" --shift {matrix.shift!r}" if matrix.shift else ""
    where = f", for H = {'A.T @ A' if matrix.gram else 'A'}" if matrix.gram or matrix.shift else ""
    where += f" + {matrix.shift!r}·I" if matrix.shift else ""
    command = f" or `kappastar mend FILE OUT.mtx{flags} --relative-shift {share:.3g}`"
    alone = f". Give the result without{flags}" if flags else ""
    return f"{raised}: `H + {added}`{where}{'' if matrix.is_operator else ',' + command}{alone}"


def _null_space_remedy(matrix: Described) -> str | None:
    """Offered outright only once it has been tried."""
    if matrix.is_operator or not _is_quick_to_factor(matrix.entries):
        return _GIVE
    try:
        return f"Use {AUTO} {_FOR_THE_REST}" if found_null_space(matrix) else None
    except NotFound:
        return None


def _range_at_unit_diagonal(matrix: Described, sizes: Array) -> tuple[float, float]:
    weights = sizes**-0.5
    if matrix.is_operator:
        return ritz_range(
            lambda x: weights * (matrix @ (weights * x)), len(sizes), _DIAGNOSIS_STEPS
        )
    H = matrix.entries * weights * weights[:, None]
    if len(sizes) <= _DENSE_DIAGNOSIS:
        values = scipy.linalg.eigvalsh(H.toarray() if scipy.sparse.issparse(H) else H)
        return float(values[0]), float(values[-1])
    H = H.tocsr() if scipy.sparse.issparse(H) else H
    smallest, largest = ritz_range(H.__matmul__, len(sizes), _DIAGNOSIS_STEPS)
    if not _is_quick_to_factor(H):
        return smallest, largest
    # Lanczos can miss a slightly negative eigenvalue; a shift that factors cannot.
    shift = max(-1.25 * smallest, 1e-9 * abs(largest)) or 1.0
    while (solve := factor_if_definite(H, np.full(len(sizes), shift))) is None:
        shift *= 30
    return 1 / ritz_range(solve, len(sizes), _INVERSE_STEPS)[1] - shift, largest


def _least_shift(matrix: Described, sizes: Array, share: float) -> float:
    """About the least multiple of the identity that does what `share` of each of `sizes` does."""
    low, high = share * sizes.min(), share * sizes.max()
    if matrix.is_operator or not _is_quick_to_factor(matrix.entries):
        return high
    room = min(_ROOM["indefinite"], share / 2) * sizes
    while high > 2 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        if factor_if_definite(matrix.entries, middle / _SAFETY - room) is None:
            low = middle
        else:
            high = middle
    return high


def _is_quick_to_factor(H: Any) -> bool:
    return Pattern(H).work <= _MOST_WORK


def factor_if_definite(H: Any, added: Array) -> Factorisation | None:
    """Of H with `added` on its diagonal."""
    try:
        solve = factorise(H + scipy.sparse.diags_array(added))
    except np.linalg.LinAlgError:
        return None
    if solve is None:
        raise MemoryError("a factorisation does not fit")
    return solve


def ritz_range(apply: Apply, size: int, steps: int) -> tuple[float, float]:
    return Krylov(apply, np.random.default_rng(0).standard_normal(size)).advanced(steps).extremes()
