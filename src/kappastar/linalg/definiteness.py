"""Telling a user that their matrix is singular or indefinite, and which shift would mend it."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from kappastar.errors import InputError
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.factor import Solve, factorise
from kappastar.linalg.krylov import ritz_ranges

# Once the diagonal is scaled to 1, an eigenvalue within this many roundings of zero is zero.
_SINGULAR_ROUNDINGS = 8
# Up to this size, a dense eigensolver finds the smallest eigenvalue within a second.
_DENSE_DIAGNOSIS = 1500
# Reports of `ritz_ranges`: about 50 products for a routine check, and 700 to word an error.
_PROBE_REPORTS, _DIAGNOSIS_REPORTS = 10, 22


def checked_solver(H: Any, precision: float, shift: float) -> Solve | None:
    """Factor H, and raise `InputError` unless it is positive definite to working precision."""
    diagonal = H.diagonal()
    try:
        if diagonal.min() <= 0:
            raise np.linalg.LinAlgError
        solve = factorise(H)
    except np.linalg.LinAlgError:
        raise not_definite(*_spectral_range(H), precision, shift) from None
    if solve is not None and _is_singular(H, solve, np.sqrt(diagonal)):
        smallest, largest = _spectral_range(H)
        raise not_definite(min(smallest, UNIT_ROUNDOFF * largest), largest, precision, shift)
    return solve


def check_operator(
    apply: Callable[[Array], Array],
    size: int,
    diagonal: Array | None,
    precision: float,
    shift: float,
) -> None:
    """Probe symmetry and definiteness with a few products. Passing proves neither."""
    x, y = np.random.default_rng(0).standard_normal((2, size))
    Hx, Hy = apply(x), apply(y)
    scale = float(np.linalg.norm(Hx) + np.linalg.norm(Hy))
    if abs(y @ Hx - x @ Hy) > precision**0.6 * scale:
        raise InputError(
            f"the operator is not symmetric: for random x and y, yᵀHx is {y @ Hx:.10g} but xᵀHy is "
            f"{x @ Hy:.10g}. Use gram=True to work on AᵀA"
        )
    smallest, largest = _ritz_range(apply, size, _PROBE_REPORTS)
    # Constant vectors are the null space of Laplacians, which Lanczos would be slow to find.
    ones = np.ones(size)
    on_constants = float(ones @ apply(ones)) / size
    if abs(on_constants) <= _SINGULAR_ROUNDINGS * precision * largest and diagonal is None:
        smallest = min(smallest, 0.0)
    if diagonal is not None and on_constants <= _SINGULAR_ROUNDINGS * precision * diagonal.mean():
        smallest = min(smallest, on_constants, 0.0)
    if diagonal is not None:
        smallest = min(smallest, diagonal.min())
    if smallest <= 0:
        smallest = min(smallest, _ritz_range(apply, size, _DIAGNOSIS_REPORTS)[0])
        raise not_definite(smallest, largest, precision, shift)


def not_definite(smallest: float, largest: float, precision: float, shift: float) -> InputError:
    """The error for a matrix with about these extreme eigenvalues, `shift` included."""
    scale = max(abs(smallest), abs(largest)) or 1.0
    rounding = 100 * precision * scale
    kind = "indefinite" if smallest < -rounding else "singular to working precision"
    # Generous, because an estimated eigenvalue errs high and the mended matrix must be provable.
    enough = shift + 1.5 * max(-smallest, 0) + max(1e-6 * scale if kind == "indefinite" else 0,
                                                   1e-8 * scale, rounding)  # fmt: skip
    return InputError(
        f"the matrix is not positive definite: it is {kind}. Its smallest eigenvalue is about "
        f"{smallest:.4g}, and its largest {largest:.4g}. Use --shift {enough:.3g} "
        f"(shift={enough:.3g}) to add a multiple of the identity"
    )


def seen_not_definite() -> InputError:
    """The error for a direction of no curvature, which only products could have revealed."""
    return InputError(
        "the matrix is not positive definite: its products show it to be indefinite, or "
        "singular to working precision. Use --shift (shift=) to add a multiple of the identity"
    )


def _is_singular(H: Any, solve: Solve, root_diagonal: Array) -> bool:
    """Whether a factorisation got through only because rounding left a tiny positive pivot."""
    vector = np.random.default_rng(0).standard_normal(len(root_diagonal))
    for _ in range(2):
        vector = root_diagonal * solve(root_diagonal * vector / scipy.linalg.norm(vector))
        if not np.isfinite(vector).all():
            return True
    vector /= root_diagonal * scipy.linalg.norm(vector)
    noise = UNIT_ROUNDOFF * (abs(vector) @ (abs(H) @ abs(vector)))
    return bool(vector @ (H @ vector) <= _SINGULAR_ROUNDINGS * noise)


def _spectral_range(H: Any) -> tuple[float, float]:
    if H.shape[0] > _DENSE_DIAGNOSIS:
        smallest, largest = _ritz_range(H.__matmul__, H.shape[0], _DIAGNOSIS_REPORTS)
        return _smallest_by_shifting(H, min(smallest, 0.0), largest), largest
    values = scipy.linalg.eigvalsh(H.toarray() if scipy.sparse.issparse(H) else H)
    return float(values[0]), float(values[-1])


def _smallest_by_shifting(H: Any, estimate: float, largest: float) -> float:
    """Lanczos can miss a slightly negative eigenvalue; a shift that factors cannot."""
    shift = max(-1.25 * estimate, 1e-9 * abs(largest)) or 1.0
    identity = scipy.sparse.eye_array(H.shape[0])
    while True:
        try:
            solve = factorise(H + shift * identity)
            break
        except np.linalg.LinAlgError:
            shift *= 30
    if solve is None:
        return estimate
    return 1 / _ritz_range(solve, H.shape[0], _PROBE_REPORTS)[1] - shift


def _ritz_range(apply: Callable[[Array], Array], size: int, reports: int) -> tuple[float, float]:
    start = np.random.default_rng(0).standard_normal(size)
    return list(islice(ritz_ranges(apply, start), reports))[-1]
