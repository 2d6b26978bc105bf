"""The vectors that a definite or semidefinite matrix annihilates, if a clear gap follows them."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.linalg.arrays import Apply, Array, symmetric_part
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.factor import factorise
from kappastar.linalg.pattern import Pattern
from kappastar.linalg.product import product_cost
from kappastar.results.rounding import format_bound

# At a unit diagonal, an eigenvalue within this many roundings of the largest is zero.
ZERO_ROUNDINGS = 100
# The gap is clear if the next eigenvalue is this many times the last zero, or one rounding.
_CLEAR_GAP = 1e3
# The same above the rounding of entries with few digits, which leaves far less room.
_COARSE_GAP = 30
# The first block of inverse iteration holds the six rigid motions. Each step gains the whole gap.
FIRST_BLOCK, MOST_VECTORS, _INVERSE_STEPS = 8, 512, 5
# Where a factor is dear, CG solves with this shift to this tolerance. Together they leave rounding.
_CG_SHIFT, _CG_RTOL = 1e-6, 1e-8
# CG is not tried for fewer steps than this, nor trusted unless its block reaches so many shifts up.
_FEWEST_CG_STEPS, _CG_REACH = 30, 100
NEGATIVE = "a null space cannot hold a negative eigenvalue"


class NotFound(InputError):
    """The search gave neither a null space nor a definite matrix. The caller adds the remedy."""

    is_too_large = False


def null_vectors(H: Any, precision: float, error: float, most_dense: int, widest: int) -> Array:
    """Judged at a unit diagonal. The entries' own relative `error` may exceed their `precision`."""
    if H.diagonal().min() <= 0:
        raise NotFound(NEGATIVE)
    scaling = H.diagonal() ** -0.5
    scaled = H * scaling * scaling[:, None]
    if scipy.sparse.issparse(H) and len(scaling) > most_dense:
        norm = abs(scaled).sum(axis=1).max()
        values, vectors = _lowest_pairs(scaled.tocsr(), precision * norm, error * norm, widest)
    else:
        values, vectors = np.linalg.eigh(scaled.toarray() if scipy.sparse.issparse(H) else scaled)
        norm = values[-1]
    return scaling[:, None] * vectors[:, : _nullity(values, precision * norm, error * norm)]


def _nullity(values: Array, rounding: float, error: float) -> int:
    """How many of the lowest eigenvalues are zero, but for rounding or the entries' error."""
    # The widest gap that begins within the error, if it is wide enough, ends the null space.
    suspects = min(int((values <= error).sum()), len(values) - 1)
    if error > ZERO_ROUNDINGS * rounding and suspects and values[0] >= -error:
        noise = np.maximum.accumulate(np.maximum(abs(values[:suspects]), rounding))
        gaps = values[1 : suspects + 1] / noise
        if gaps.max() >= _COARSE_GAP and noise[gaps.argmax()] > ZERO_ROUNDINGS * rounding:
            return int(gaps.argmax()) + 1
    if values[0] < -ZERO_ROUNDINGS * rounding:
        raise NotFound(NEGATIVE)
    count = int((values <= ZERO_ROUNDINGS * rounding).sum())
    if count and values[count] < _CLEAR_GAP * max(abs(values[:count]).max(), rounding):
        following = format_bound(values[count] + rounding, 1, 2)
        raise NotFound(
            f"there is no clear gap above the zeros (at a unit diagonal, eigenvalue {count} is "
            f"lost in rounding, and the next is at most {following})"
        )
    return count


def _lowest_pairs(H: Any, rounding: float, error: float, widest: int) -> tuple[Array, Array]:
    """Ritz pairs that reach past the null space, by inverse iteration on ever larger blocks."""
    zero, rng = ZERO_ROUNDINGS * rounding, np.random.default_rng(0)
    for solve, shift, reach in _shifted_inverses(H, zero, error):
        width = FIRST_BLOCK
        with suppress(_TooSlow):
            while width <= widest:
                X = rng.standard_normal((H.shape[0], width))
                for _ in range(_INVERSE_STEPS):
                    X = np.linalg.qr(solve(X)).Q
                values, rotation = np.linalg.eigh(symmetric_part(X.T @ (H @ X)))
                is_past = values[-1] > max(_CLEAR_GAP * zero, error)
                if values[-1] >= reach and (is_past or values[len(values) // 2] > max(zero, shift)):
                    return values, X @ rotation
                width *= 4
            break
    failure = NotFound(
        'nullspace="auto" needs a sparse matrix that can be solved with, and fewer than '
        f"{MOST_VECTORS} null directions in each connected component"
    )
    failure.is_too_large = True
    raise failure


class _TooSlow(Exception):
    """CG has used the work of a factor."""


def _shifted_inverses(H: Any, zero: float, error: float) -> Iterator[tuple[Apply, float, float]]:
    """(H + shift·I)⁻¹, the shift, and the eigenvalue up to which its block must reach."""
    identity = scipy.sparse.eye_array(H.shape[0])
    shift, work = max(_CG_SHIFT, zero, error), Pattern(H).work / _INVERSE_STEPS
    if work > _FEWEST_CG_STEPS * product_cost(H, FIRST_BLOCK):
        yield partial(_by_cg, H + shift * identity, work), shift, _CG_REACH * shift
    # The least shift that factors keeps the most of the gap.
    for shift in (zero, *(share * error for share in (1e-2, 1) if share * error > zero)):
        with suppress(np.linalg.LinAlgError):
            solve = factorise(H + shift * identity)
            break
    else:
        raise NotFound(NEGATIVE)
    if solve is not None:
        yield solve, shift, -np.inf


def _by_cg(H: Any, work: float, B: Array) -> Array:
    run, most = ConjugateGradients(H.__matmul__, B), work / product_cost(H, B.shape[1])
    while (run.reduction > _CG_RTOL).any():
        if run.steps > most or not run.step():
            raise _TooSlow
    return run.x
