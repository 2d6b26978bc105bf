"""Telling a user that their matrix is singular or indefinite, and which shift would mend it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from kappastar.checker.factoring import Analysis
from kappastar.errors import InputError
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.budget import Budget
from kappastar.linalg.factor import Factorisation, Solve, factorise
from kappastar.linalg.krylov import Krylov

# Once the diagonal is scaled to 1, an eigenvalue within this many roundings of zero is zero.
_SINGULAR_ROUNDINGS = 8
# Up to this size, a dense eigensolver finds the smallest eigenvalue within a second.
_DENSE_DIAGNOSIS = 1500
# Lanczos steps for a routine check, and to word an error.
_PROBE_STEPS, _DIAGNOSIS_STEPS = 50, 700
# An eigenvalue this many roundings of the largest below zero is negative, and not just zero.
_NEGATIVE_ROUNDINGS = 100
_NULL_SPACE = 'Use --nullspace auto (nullspace="auto") for the κ of the nonzero spectrum'


def checked_solver(
    H: Any,
    precision: float,
    shift: float,
    budget: Budget | None = None,
    analysis: Analysis | None = None,
) -> Factorisation | None:
    """Factor H, and raise `InputError` unless it is positive definite to working precision."""
    try:
        solve = factorise(H, budget, analysis)
    except np.linalg.LinAlgError:
        raise not_definite(*spectral_range(H), precision, shift) from None
    if solve is not None and _is_singular(H, solve, np.sqrt(H.diagonal())):
        smallest, largest = spectral_range(H)
        raise not_definite(min(smallest, UNIT_ROUNDOFF * largest), largest, precision, shift)
    return solve


def check_diagonal(H: Any, gram: bool, precision: float, shift: float) -> None:
    """It must be positive. An empty row is a slip in the model, which a shift would only hide."""
    if H.diagonal().min() > 0:
        return
    suspects = np.flatnonzero(H.diagonal() == 0)
    empty = suspects[abs(H[suspects]).sum(axis=1) == 0] if suspects.size else suspects
    if 0 < empty.size < H.shape[0]:
        place = f"column {empty[0]} of A" if gram else f"row {empty[0]}"
        others = f", and so are {empty.size - 1:,} more" if empty.size > 1 else ""
        remedy = "Drop such columns" if gram else "Remove such unknowns, or put 1 on their diagonal"
        raise InputError(
            f"the matrix is not positive definite: it is singular, because {place} (counting from "
            f"0) is all zeros{others}. {remedy}. {_NULL_SPACE}, if they are meant"
        )
    raise not_definite(*spectral_range(H), precision, shift)


def check_operator(
    apply: Callable[[Array], Array],
    size: int,
    diagonal: Array | None,
    precision: float,
    shift: float,
) -> None:
    """Probe symmetry and definiteness with a few products. Passing proves neither."""
    check_symmetric(apply, size, diagonal, precision)
    roots, scaled = _on_unit_diagonal(apply, size, diagonal)
    smallest, largest = _ritz_range(scaled, size, _PROBE_STEPS)
    zero = _SINGULAR_ROUNDINGS * precision * largest
    # Constant vectors are the null space of Laplacians, which Lanczos would be slow to find.
    on_constants = float(apply(np.ones(size)).sum() / (roots @ roots))
    # With no diagonal, an eigenvalue lost in rounding may be bad scaling. The solvers can tell.
    least = -_NEGATIVE_ROUNDINGS * precision * largest if diagonal is None else 0.0
    if min(smallest - least, on_constants - zero, 1 if diagonal is None else diagonal.min()) <= 0:
        smallest, largest = _ritz_range(apply, size, _DIAGNOSIS_STEPS)
        smallest = min(smallest, 0.0, 0.0 if diagonal is None else diagonal.min())
        raise not_definite(smallest, largest, precision, shift)


def check_symmetric(
    apply: Callable[[Array], Array], size: int, diagonal: Array | None, precision: float
) -> None:
    """Probe an operator's symmetry with two products."""
    _, scaled = _on_unit_diagonal(apply, size, diagonal)
    x, y = np.random.default_rng(0).standard_normal((2, size))
    Hx, Hy = scaled(x), scaled(y)
    if abs(y @ Hx - x @ Hy) > precision**0.6 * (np.linalg.norm(Hx) + np.linalg.norm(Hy)):
        raise InputError(
            f"the operator is not symmetric: for random x and y, yᵀHx is {y @ Hx:.10g} but xᵀHy is "
            f"{x @ Hy:.10g}. Use gram=True to work on AᵀA"
        )


def _on_unit_diagonal(
    apply: Callable[[Array], Array], size: int, diagonal: Array | None
) -> tuple[Array, Callable[[Array], Array]]:
    """So that penalty rows do not bury the others in their rounding."""
    roots = np.ones(size) if diagonal is None or diagonal.min() <= 0 else np.sqrt(diagonal)
    return roots, lambda x: apply(x / roots) / roots


def not_definite(smallest: float, largest: float, precision: float, shift: float) -> InputError:
    """The error for a matrix with about these extreme eigenvalues, `shift` included."""
    scale = max(abs(smallest), abs(largest)) or 1.0
    rounding = _NEGATIVE_ROUNDINGS * precision * scale
    if smallest < -rounding and largest <= rounding:
        kind = "negative definite" if largest < -rounding else "negative semidefinite"
        return InputError(
            f"the matrix is not positive definite: it is {kind}, with eigenvalues from about "
            f"{smallest:.4g} to {largest:.4g}. Negate it, and the right-hand side with it"
        )
    kind = "indefinite" if smallest < -rounding else "singular to working precision"
    # Generous, because an estimated eigenvalue errs high and the mended matrix must be provable.
    enough = shift + 1.5 * max(-smallest, 0) + max(1e-6 * scale if kind == "indefinite" else 0,
                                                   1e-8 * scale, rounding)  # fmt: skip
    use = "Use" if kind == "indefinite" else f"{_NULL_SPACE}, or"
    return InputError(
        f"the matrix is not positive definite: it is {kind}. Its smallest eigenvalue is about "
        f"{smallest:.4g}, and its largest {largest:.4g}. {use} --shift {enough:.3g} "
        f"(shift={enough:.3g}) to add a multiple of the identity"
    )


def seen_not_definite() -> InputError:
    """The error for a direction of no curvature, which only products could have revealed."""
    return InputError(
        "the matrix is not positive definite: its products show it to be indefinite, or "
        "singular to working precision. Give its null space with --nullspace (nullspace=), or use "
        "--shift (shift=) to add a multiple of the identity"
    )


def _is_singular(H: Any, solve: Solve, root_diagonal: Array) -> bool:
    """Whether a factorisation got through only because rounding left a tiny positive pivot."""
    vector = np.random.default_rng(0).standard_normal(len(root_diagonal))
    for _ in range(2):
        vector = root_diagonal * solve(root_diagonal * vector / scipy.linalg.norm(vector))
        if not np.isfinite(vector).all():
            return True
    vector /= root_diagonal * scipy.linalg.norm(vector)
    roundings = vector @ (H @ vector) / (_SINGULAR_ROUNDINGS * UNIT_ROUNDOFF)
    # On a unit diagonal the sum on the right is at most d, which nearly always settles it.
    return bool(roundings <= len(vector) and roundings <= abs(vector) @ (abs(H) @ abs(vector)))


def spectral_range(H: Any) -> tuple[float, float]:
    if H.shape[0] > _DENSE_DIAGNOSIS:
        smallest, largest = _ritz_range(H.__matmul__, H.shape[0], _DIAGNOSIS_STEPS)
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
    return 1 / _ritz_range(solve, H.shape[0], _PROBE_STEPS)[1] - shift


def _ritz_range(apply: Callable[[Array], Array], size: int, steps: int) -> tuple[float, float]:
    return Krylov(apply, np.random.default_rng(0).standard_normal(size)).advanced(steps).extremes()
