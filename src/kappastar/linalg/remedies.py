"""The error for a matrix that is not positive definite, with remedies that keep its problem.

H is judged at a unit diagonal, where the size of a row has no say. A multiple of the identity is
offered only if it is small beside every diagonal entry; otherwise the shift is relative to each.
"""

import math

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
from kappastar.linalg.weak_links import lost_links
from kappastar.results.rounding import format_bound
from kappastar.runtime.budget import Budget

# Up to this size, a dense eigensolver finds the smallest eigenvalue within a second.
_DENSE_DIAGNOSIS = 1500
# Lanczos steps on H, and on a shifted inverse.
_DIAGNOSIS_STEPS, _INVERSE_STEPS = 700, 50
# No factorisation that costs more is made just to word an error.
_MOST_WORK = 3.0
NEGATIVE_ROUNDINGS = 100
"""An eigenvalue this many roundings of the largest below zero is negative, and not just zero."""
_SINGULAR = "singular to working precision"
# Lanczos has not reached zero, so it cannot tell how far below that the spectrum goes.
_EITHER = f"{_SINGULAR}, or indefinite"
# The least eigenvalue after a shift, over the largest. The mended matrix must be provable.
_ROOM = {"indefinite": 1e-6, _SINGULAR: 1e-8, _EITHER: 1e-8}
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
    def __init__(self, message: str, without_null_space: str = "", is_singular: bool = False):
        """The second message is for a caller that takes no null space."""
        super().__init__(message)
        self.without_null_space, self.is_singular = without_null_space or message, is_singular


def worded(cause: str, null_space: str | None, otherwise: str) -> NotDefiniteError:
    """The cause, the remedy by a null space if there is one, and a remedy that always applies."""
    is_singular = cause.startswith(_SINGULAR)
    if cause.startswith(_EITHER):
        otherwise = f"check how it was assembled. If it is semidefinite, {otherwise}"
    cause = f"the matrix is not positive definite: it is {cause}."
    alone = f"{cause} {otherwise[0].upper()}{otherwise[1:]}"
    message = f"{cause} {null_space}, or {otherwise}" if null_space else alone
    return NotDefiniteError(message, alone, is_singular)


def refusal(matrix: Described, *, offer_null_space: bool = True) -> NotDefiniteError:
    """The error for a matrix that is known not to be positive definite to working precision."""
    diagonal = matrix.diagonal
    if diagonal is None:
        smallest, largest = ritz_range(matrix.__matmul__, matrix.size, _DIAGNOSIS_STEPS)
        return not_definite(smallest, largest, matrix.precision, matrix.shift)
    sizes = abs(diagonal)
    sizes = np.where(sizes > 0, sizes, sizes[sizes > 0].min() if sizes.any() else 1.0)
    is_dense = not matrix.is_operator and matrix.size <= _DENSE_DIAGNOSIS
    smallest, largest = _range_at_unit_diagonal(matrix, sizes, is_dense)
    kind, share = _kind_and_shift(smallest, largest, matrix.precision)
    ends = _ends(smallest, largest, matrix.precision, are_eigenvalues=is_dense)
    cause = f"{kind}. At a unit diagonal, its {ends}"
    if kind.startswith("negative"):
        return worded(cause, None, _NEGATE)
    if share <= _HARMLESS and (lost := lost_links(matrix)):
        return worded(_SINGULAR, None, lost)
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
    """The error where only these two Rayleigh quotients are known, `shift` included."""
    kind, enough = _kind_and_shift(smallest, largest, precision)
    cause = f"{kind}. Its {_ends(smallest, largest, precision)}"
    if kind.startswith("negative"):
        return worded(cause, None, _NEGATE)
    return worded(cause, None if kind == "indefinite" else _GIVE, _by_identity(shift + enough))


def seen_not_definite() -> NotDefiniteError:
    """The error for a direction of no curvature, which only products could have revealed."""
    return worded(
        f"indefinite, or {_SINGULAR}, as its products show",
        "Give a basis of any null space with --nullspace (nullspace=)",
        "check how it was assembled",
    )


def _ends(smallest: float, largest: float, precision: float, are_eigenvalues: bool = False) -> str:
    """Ritz values only bound the ends, and so does an eigenvalue that is lost in rounding."""
    rounding = NEGATIVE_ROUNDINGS * precision * max(abs(smallest), abs(largest))
    if are_eigenvalues and min(abs(smallest), abs(largest)) > rounding:
        return f"smallest eigenvalue is about {smallest:.3g}, and its largest {largest:.3g}"
    above, below = format_bound(smallest + rounding, 1, 2), format_bound(largest - rounding, -1, 3)
    return f"smallest eigenvalue is at most {above}, and its largest at least {below}"


def _kind_and_shift(smallest: float, largest: float, precision: float) -> tuple[str, float]:
    scale = max(abs(smallest), abs(largest)) or 1.0
    rounding = NEGATIVE_ROUNDINGS * precision * scale
    if smallest < -rounding and largest <= rounding:
        return "negative definite" if largest < -rounding else "negative semidefinite", math.inf
    kind = "indefinite" if smallest < -rounding else _EITHER if smallest > rounding else _SINGULAR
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
    if not is_quick_to_factor(matrix):
        return _GIVE
    try:
        null = found_null_space(matrix)
    except NotFound:
        return None
    return f"Use {AUTO} {_FOR_THE_REST}" if null and null.dimension < matrix.size else None


def _range_at_unit_diagonal(matrix: Described, sizes: Array, is_dense: bool) -> tuple[float, float]:
    roots, size = np.sqrt(sizes), matrix.size
    if is_dense:
        values = scipy.linalg.eigvalsh(matrix.toarray() / roots / roots[:, None])
        return float(values[0]), float(values[-1])
    smallest, largest = ritz_range(lambda x: matrix @ (x / roots) / roots, size, _DIAGNOSIS_STEPS)
    if not is_quick_to_factor(matrix):
        return smallest, largest
    # Lanczos can miss a slightly negative eigenvalue; a shift that factors cannot.
    shift = max(-1.25 * smallest, 1e-9 * abs(largest)) or 1.0
    while (solve := factor_if_definite(matrix, shift * sizes)) is None:
        shift *= 30
    inverse_top = ritz_range(lambda x: roots * solve(roots * x), size, _INVERSE_STEPS)[1]
    return 1 / inverse_top - shift, largest


def _least_shift(matrix: Described, sizes: Array, share: float) -> float:
    """About the least multiple of the identity that does what `share` of each of `sizes` does."""
    low, high = share * sizes.min(), share * sizes.max()
    if not is_quick_to_factor(matrix):
        return high
    room = min(_ROOM["indefinite"], share / 2) * sizes
    while high > 2 * low:
        middle = math.sqrt(low) * math.sqrt(high)
        if factor_if_definite(matrix, middle / _SAFETY - room) is None:
            low = middle
        else:
            high = middle
    return high


def is_quick_to_factor(matrix: Described, most_work: float = _MOST_WORK) -> bool:
    """Whether a factor takes no more than that, and fits in memory."""
    if matrix.is_operator or matrix.pattern.work > most_work:
        return False
    return matrix.pattern.analysis(Budget()) is not None


def factor_if_definite(matrix: Described, added: Array) -> Factorisation | None:
    """Of a matrix that `is_quick_to_factor`, with `added` on its diagonal."""
    H = matrix.entries + scipy.sparse.diags_array(added)
    try:
        return factorise(H, analysis=matrix.pattern.analysis(Budget()))
    except np.linalg.LinAlgError:
        return None


def ritz_range(apply: Apply, size: int, steps: int) -> tuple[float, float]:
    return Krylov(apply, np.random.default_rng(0).standard_normal(size)).advanced(steps).extremes()
