"""Partial traces from random products, for a matrix whose entries cannot be read.

For Gaussian z, the marginals of w = H̃^½ z estimate the partial traces of H̃. Each sweep moves
the frame to match them with the marginals of z itself. That cancels the noise of the draw as far as
H̃ is in the family, and every estimate is semidefinite however badly H is scaled.
"""

import math

import numpy as np
from numpy.typing import NDArray

from kappastar.families.exp.algebra import Algebra, blockwise
from kappastar.families.exp.multiplier import PreparedFrame
from kappastar.families.exp.slots import Stacks
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Apply, Array, expm, logm, power, spectral
from kappastar.linalg.framed import Framed
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget, Task

# Samples for each row of a marginal. With fewer than about two it is close to singular.
_OVERSAMPLING = 3
_PROBES_AT_ONCE = 4
# Rough sweeps take w = H̃z, which costs one product and copes with any κ. Each about halves the
# logarithm of a bad scale, so these undo even 1e150.
_MAX_ROUGH_SWEEPS = 30
# Sampling noise alone moves some eigenvalue of a factor by about this logarithm.
_LOG_NOISE = 1.5
# A block's eigenvalues count as at least this share of its largest, which bounds one move.
_FLOOR = 1e-8
# Lanczos steps for the square root. Once the rough sweeps are done, a few suffice.
_ROOT_STEPS = 4
# Row norms from this many probes are good to about 20%, which a solver then improves on.
_ROW_PROBES, _PROBES_PER_BLOCK_ROW = 16, 6
# Sampling noise alone changes some row by a factor of about 3.
_SETTLED_CHANGE = 4.0
# With the rows evened out, a smaller square is that of a null direction, which no scale mends.
_NULL_SQUARE = 1e-28


def estimated_traces(
    matrix: SPDMatrix, family: Algebra, rng: np.random.Generator, budget: Budget, fine_sweeps: int
) -> Task[Stacks]:
    """An estimate of the frame that whitens H's partial trace onto each slot."""
    # At the scale of H, so that the squares below cannot overflow.
    scale = abs(matrix @ rng.standard_normal(family.size)).max()
    frame = family.scaled(family.identity(), scale**-0.5)
    for _ in range(_MAX_ROUGH_SWEEPS):
        tangent = yield from _mismatch(
            family, Framed(matrix, PreparedFrame(family, frame), budget).__matmul__, rng
        )
        frame = blockwise(np.matmul, [expm(-Z / 2) for Z in tangent], frame)
        if max(abs(np.linalg.eigvalsh(Z)).max() for Z in tangent) <= _LOG_NOISE:
            break
    for sweep in range(fine_sweeps):
        if budget.expired:
            break
        tangent = yield from _mismatch(
            family, _root_of(Framed(matrix, PreparedFrame(family, frame), budget)), rng
        )
        # Shrinking steps average the noise of the sweeps.
        frame = blockwise(np.matmul, [expm(-Z * 1.5 / (2 + sweep)) for Z in tangent], frame)
    return frame


def equilibrated(
    matrix: SPDMatrix, family: Algebra, rng: np.random.Generator, budget: Budget
) -> Task[Stacks]:
    """A stand-in for Jacobi or block Jacobi that gives the rows of H̃ about equal norms."""
    diagonal = matrix.diagonal
    if diagonal is None:
        diagonal = yield from _row_scales(matrix, rng, budget)
    means = [slot.gather(diagonal).mean(axis=-1, keepdims=True) for slot in family.slots]
    frame = [mean**-0.5 * np.eye(mean.shape[1]) for mean in means]
    if family.widest_block == 1:
        return frame
    # The same within each block, where nearly equal rows would slow the top end down.
    count = _ROW_PROBES + _PROBES_PER_BLOCK_ROW * family.widest_block
    for _ in range(_MAX_ROUGH_SWEEPS):
        image = Framed(matrix, PreparedFrame(family, frame), budget) @ rng.choice(
            [-1.0, 1.0], (matrix.size, count)
        )
        squares = [slot.marginal(image) / (slot.copies * count) for slot in family.slots]
        norms = [spectral(_norms, square) for square in squares]
        frame = blockwise(np.matmul, [power(norm, -0.5) for norm in norms], frame)
        yield
        if all(_is_settled(np.linalg.eigvalsh(norm)) for norm in norms):
            break
    return frame


def products_per_sweep(family: Algebra) -> int:
    """Those of a fine sweep of `estimated_traces`."""
    return _ROOT_STEPS * _PROBES_AT_ONCE * _batches(family)


def _batches(family: Algebra) -> int:
    probes = max(_OVERSAMPLING * slot.size / slot.copies for slot in family.slots)
    return math.ceil(probes / _PROBES_AT_ONCE)


def _row_scales(matrix: SPDMatrix, rng: np.random.Generator, budget: Budget) -> Task[Array]:
    diagonal = np.ones(matrix.size)
    for _ in range(_MAX_ROUGH_SWEEPS):
        scaling = diagonal[:, None] ** -0.5
        probes = rng.choice([-1.0, 1.0], (matrix.size, _ROW_PROBES))
        norms = np.hypot.reduce(scaling * (matrix @ (scaling * probes)), axis=1) / _ROW_PROBES**0.5
        budget.charge(matrix.product_cost(_ROW_PROBES))
        # A zero row is left to the estimate of the spectrum, which reports it as singular.
        norms[norms == 0] = 1
        diagonal *= norms
        yield
        if _is_settled(norms):
            break
    return diagonal


def _norms(squares: Array) -> Array:
    squares = np.maximum(squares, UNIT_ROUNDOFF * squares.max(axis=-1, keepdims=True))
    return np.sqrt(np.where(squares > _NULL_SQUARE, squares, 1))


def _is_settled(norms: NDArray[np.floating]) -> bool:
    return bool(norms.max() <= _SETTLED_CHANGE and norms.min() >= 1 / _SETTLED_CHANGE)


def _root_of(framed: Framed) -> Apply:
    def root_times(z: Array) -> Array:
        krylov = Krylov(framed.__matmul__, z, keep=True).advanced(_ROOT_STEPS)
        return np.linalg.norm(z) * krylov.filtered(lambda values: np.sqrt(abs(values)))

    return lambda Z: np.hstack([root_times(z) for z in Z.T])


def _mismatch(family: Algebra, function: Apply, rng: np.random.Generator) -> Task[Stacks]:
    """The tangent that would be log f(H̃) if H̃ were in the family, from draws of w = f(H̃)z."""
    inputs, outputs = ([np.zeros_like(stack) for stack in family.identity()] for _ in range(2))
    for _ in range(_batches(family)):
        Z = rng.standard_normal((family.size, _PROBES_AT_ONCE))
        W = function(Z)
        for slot, before, after in zip(family.slots, inputs, outputs, strict=True):
            before += slot.marginal(Z)
            after += slot.marginal(W)
        yield
    tangent = [_log_match(S, P) for S, P in zip(inputs, outputs, strict=True)]
    # Every factor of a product sees its scale, but only the first may correct it.
    followers = {i for tie in family.layout.ties for i in tie.follower}
    balanced = family.balance(tangent)
    return [balanced[i] if i in followers else Z for i, Z in enumerate(tangent)]


def _log_match(S: Array, P: Array) -> Array:
    """log M, for the M ≻ 0 with M S M = P."""

    def floored_root(values: Array) -> Array:
        least = _FLOOR * values.max(axis=-1, keepdims=True)
        return np.sqrt(np.maximum(values, least + np.finfo(float).tiny))

    root, inverse_root = power(S, 1 / 2), power(S, -1 / 2)
    return logm(inverse_root @ spectral(floored_root, root @ P @ root) @ inverse_root)
