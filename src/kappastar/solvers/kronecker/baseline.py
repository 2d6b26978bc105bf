"""The partial-trace baseline, estimated from products.

For Gaussian z, the marginals of w = H̃^½ z estimate the partial traces of H̃. Each sweep moves
the frame to match them with the marginals of z itself. That cancels the noise of the draw as far as
H̃ is a Kronecker product, and every estimate is semidefinite.
"""

import math
from collections.abc import Callable

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array, expm, logm, power, spectral
from kappastar.linalg.budget import finished
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.kronecker.frames import Task, Whitened, marginal, moved, overlap
from kappastar.solvers.kronecker.spectrum import Spectrum

# Samples for each row of a marginal. With fewer than about two it is close to singular.
_OVERSAMPLING = 3
_PROBES_AT_ONCE = 4
# Rough sweeps take w = H̃z, which costs one product and copes with any κ. They go on until no
# eigenvalue of a factor moves by more than noise explains.
_LOG_NOISE, _MAX_ROUGH_SWEEPS = 1.5, 30
# A block's eigenvalues count as at least this share of its largest, which bounds one move.
_FLOOR = 1e-8
# Lanczos steps for the square root. Once the rough sweeps are done, a few suffice.
_ROOT_STEPS = 4
# Enough to bring the noise in a factor to about a tenth.
_FINE_SWEEPS = 12
_DAMPED_PROBES = 32


def product_baseline(matrix: SPDMatrix, family: ExpFamily, seed: int) -> FamilyMetric:
    """An estimate of the metric that whitens H's partial trace onto each factor."""
    return finished(estimate_baseline(matrix, family, np.random.default_rng(seed), _FINE_SWEEPS))


def estimate_baseline(
    matrix: SPDMatrix, family: ExpFamily, rng: np.random.Generator, fine_sweeps: int
) -> Task[FamilyMetric]:
    # At the scale of H, so that the squares below cannot overflow.
    scale = abs(matrix @ rng.standard_normal(family.size)).max()
    metric = FamilyMetric(family, family.identity()).scaled(scale)
    for _ in range(_MAX_ROUGH_SWEEPS):
        tangent = yield from _mismatch(Whitened(matrix, metric), Whitened.times, rng)
        metric = moved(metric, [expm(-Z / 2) for Z in tangent])
        if max(abs(np.linalg.eigvalsh(Z)).max() for Z in tangent) <= _LOG_NOISE:
            break
    for sweep in range(fine_sweeps):
        tangent = yield from _mismatch(Whitened(matrix, metric), _root_times, rng)
        # Shrinking steps average the noise of the sweeps.
        metric = moved(metric, [expm(-Z * 1.5 / (2 + sweep)) for Z in tangent])
    return metric


def damped_baseline(plain: Spectrum, rng: np.random.Generator) -> Task[FamilyMetric]:
    """A start for H = C + λI with C of low rank, whose partial traces show little but λ.

    `plain` is the spectrum of H itself. The factors follow the marginals of C·z and, as in K-FAC,
    share the damping between them.
    """
    whitened, bottom, top = plain.whitened, plain.bottom, plain.top
    matrix, family = whitened.matrix, whitened.metric.family
    marginals = [np.zeros_like(stack) for stack in family.identity()]
    for _ in range(0, _DAMPED_PROBES, _PROBES_AT_ONCE):
        Z = rng.standard_normal((family.size, _PROBES_AT_ONCE))
        W = (matrix @ Z - bottom * Z) / top
        marginals = [M + marginal(slot, W) for M, slot in zip(marginals, family.slots, strict=True)]
        yield _PROBES_AT_ONCE * whitened.effort
    damping = (bottom / top) ** (1 / overlap(family))

    def frame_values(squares: Array) -> Array:
        relative = np.maximum(squares, 0) / (squares.max() or 1.0)
        return (np.sqrt(relative) + damping) ** -0.5

    return FamilyMetric(family, [spectral(frame_values, M) for M in marginals]).scaled(top)


def _root_times(whitened: Whitened, Z: Array) -> Array:
    columns = []
    for z in Z.T:
        krylov = Krylov(whitened.times, z, keep=True)
        for _ in range(_ROOT_STEPS):
            krylov.advance()
        columns.append(np.linalg.norm(z) * krylov.filtered(lambda values: np.sqrt(abs(values))))
    return np.hstack(columns)


def _mismatch(
    whitened: Whitened, function: Callable[[Whitened, Array], Array], rng: np.random.Generator
) -> Task[Stacks]:
    """The tangent that would be log f(H̃) if H̃ were in the family, from draws of w = f(H̃)z."""
    family = whitened.metric.family
    probes = max(math.ceil(_OVERSAMPLING * slot.size / slot.copies) for slot in family.slots)
    inputs, outputs = ([np.zeros_like(stack) for stack in family.identity()] for _ in range(2))
    for _ in range(0, probes, _PROBES_AT_ONCE):
        Z = rng.standard_normal((family.size, _PROBES_AT_ONCE))
        W = function(whitened, Z)
        for slot, before, after in zip(family.slots, inputs, outputs, strict=True):
            before += marginal(slot, Z)
            after += marginal(slot, W)
        yield _PROBES_AT_ONCE * whitened.effort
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
