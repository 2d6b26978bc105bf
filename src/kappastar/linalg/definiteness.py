"""Finding out that a matrix is singular or indefinite. `remedies` words the error."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.linalg import norm

from kappastar.cholesky import Analysis
from kappastar.errors import InputError
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Apply, Array
from kappastar.linalg.described import Described
from kappastar.linalg.factor import Factorisation, factorise
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.product import diagonal_of
from kappastar.linalg.remedies import (
    AUTO,
    NEGATIVE_ROUNDINGS,
    factor_if_definite,
    is_quick_to_factor,
    ritz_range,
    worded,
)
from kappastar.runtime.budget import Budget

# Once the diagonal is scaled to 1, an eigenvalue within this many roundings of zero is zero.
_SINGULAR_ROUNDINGS = 8
# Lanczos steps for a routine check.
_PROBE_STEPS = 50
# About a tenth of the chance that one step of inverse iteration misses a null direction.
_PLAINLY_DEFINITE = 1e-7


def checked_solver(
    H: Any,
    refusal: Callable[[], InputError],
    budget: Budget | None = None,
    analysis: Analysis | None = None,
) -> Factorisation | None:
    """Factor H, and raise the `refusal` unless it is positive definite to working precision."""
    try:
        solve = factorise(H, budget, analysis)
    except np.linalg.LinAlgError:
        raise refusal() from None
    if solve is not None and _is_singular(H, solve, np.sqrt(diagonal_of(H))):
        raise refusal()
    return solve


def check_diagonal(matrix: Described) -> None:
    """It must be positive. An empty row is a slip in the model, which a shift would only hide."""
    H, gram = matrix.entries, matrix.gram
    if diagonal_of(H).min() > 0:
        return
    suspects = np.flatnonzero(H.diagonal() == 0)
    empty = suspects[abs(H[suspects]).sum(axis=1) == 0] if suspects.size else suspects
    if 0 < empty.size == (H.diagonal() <= 0).sum() < H.shape[0]:
        place = f"column {empty[0]} of A" if gram else f"row {empty[0]}"
        others = f", and so are {empty.size - 1:,} more" if empty.size > 1 else ""
        raise worded(
            f"singular, because {place} (counting from 0) is all zeros{others}",
            f"If that is meant, use {AUTO}",
            "drop such columns" if gram else "remove such unknowns, or put 1 on their diagonal",
        )
    raise matrix.refusal()


def check_operator(matrix: Described) -> None:
    """Probe symmetry and definiteness with a few products. Passing proves neither."""
    apply, size = matrix.__matmul__, matrix.size
    diagonal, precision = matrix.diagonal, matrix.precision
    check_symmetric(apply, size, diagonal, precision)
    roots, scaled = _on_unit_diagonal(apply, size, diagonal)
    smallest, largest = ritz_range(scaled, size, _PROBE_STEPS)
    zero = _SINGULAR_ROUNDINGS * precision * largest
    # Constant vectors are the null space of Laplacians, which Lanczos would be slow to find.
    on_constants = float(apply(np.ones(size)).sum() / (roots @ roots))
    # With no diagonal, an eigenvalue lost in rounding may be bad scaling. The solvers can tell.
    least = -NEGATIVE_ROUNDINGS * precision * largest if diagonal is None else 0.0
    if min(smallest - least, on_constants - zero, 1 if diagonal is None else diagonal.min()) <= 0:
        raise matrix.refusal()


def check_curvature(matrix: Described, preconditioner: Apply, work: float, steps: int) -> None:
    """Refuse entries with a clearly negative eigenvalue, as far as a limited search can tell.

    A factorisation decides if it costs no more than `work`, and otherwise so many steps of CG.
    """
    if matrix.was_factored:
        return
    assert matrix.diagonal is not None
    clearly = matrix.precision**0.5
    if is_quick_to_factor(matrix, work):
        is_negative = factor_if_definite(matrix, clearly * matrix.diagonal) is None
    else:
        # Half of the start is constant: the lowest mode of a mesh or a graph is often near that.
        start = np.random.default_rng(0).random(matrix.size) * np.sqrt(matrix.diagonal)
        run = Krylov(matrix.__matmul__, start, inner=preconditioner).advanced(steps)
        smallest, largest = run.extremes()
        is_negative = smallest < -clearly * abs(largest)
    if is_negative:
        raise matrix.refusal()


def check_symmetric(apply: Apply, size: int, diagonal: Array | None, precision: float) -> None:
    """Probe an operator's symmetry with two products."""
    _, scaled = _on_unit_diagonal(apply, size, diagonal)
    x, y = np.random.default_rng(0).standard_normal((2, size))
    Hx, Hy = scaled(x), scaled(y)
    if abs(y @ Hx - x @ Hy) > precision**0.6 * (norm(Hx) + norm(Hy)):
        raise InputError(
            f"the operator is not symmetric: for random x and y, yᵀHx is {y @ Hx:.10g} but xᵀHy is "
            f"{x @ Hy:.10g}. If that is only its error, give (H + H.T) / 2. If it is the A of "
            "a least-squares problem, use gram=True to work on AᵀA"
        )


def _on_unit_diagonal(apply: Apply, size: int, diagonal: Array | None) -> tuple[Array, Apply]:
    """So that penalty rows do not bury the others in their rounding."""
    roots = np.ones(size) if diagonal is None or diagonal.min() <= 0 else np.sqrt(diagonal)
    return roots, lambda x: apply(x / roots) / roots


def _is_singular(H: Any, solve: Apply, root_diagonal: Array) -> bool:
    """Whether a factorisation got through only because rounding left a tiny positive pivot."""
    vector = np.random.default_rng(0).standard_normal(len(root_diagonal))
    longest = len(H) if isinstance(H, np.ndarray) else np.diff(H.indptr).max()
    for _ in range(2):
        vector = root_diagonal * solve(root_diagonal * vector / norm(vector))
        if not np.isfinite(vector).all():
            return True
        # A null direction has a part of about 1/√d in the start, and would have grown far more.
        if norm(vector) * len(vector) ** 0.5 * longest * UNIT_ROUNDOFF < _PLAINLY_DEFINITE:
            return False
    vector /= root_diagonal * norm(vector)
    roundings = vector @ (H @ vector) / (_SINGULAR_ROUNDINGS * UNIT_ROUNDOFF)
    # On a unit diagonal the sum on the right is at most the longest row, which usually settles it.
    return bool(roundings <= longest and roundings <= abs(vector) @ (abs(H) @ abs(vector)))
