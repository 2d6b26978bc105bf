"""A stand-in for Jacobi or block Jacobi, for an operator whose entries cannot be read.

It gives the rows of H̃ about equal norms, estimated from random probes. Unlike estimates of the
diagonal itself, those are positive however badly H is scaled.
"""

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.blocks.pieces import composed, eigenpairs, gram, split

# Each sweep about halves the logarithm of a bad scale, so these undo even 1e150.
_MAX_SWEEPS = 30
# Row norms from this many probes are good to about 20%, which the solver then improves on.
_PROBES, _PROBES_PER_BLOCK_ROW = 16, 6
# Sampling noise alone changes some row by a factor of about 3.
_SETTLED_CHANGE = 4.0
# With the rows evened out, a smaller square is that of a null direction, which no scale mends.
_NULL_SQUARE = 1e-28


def probed_start(matrix: SPDMatrix, family: ExpFamily, rng: np.random.Generator) -> FamilyMetric:
    diagonal = _even_rows(matrix, rng) if matrix.diagonal is None else matrix.diagonal
    means = [piece.mean(axis=-1, keepdims=True) for piece in split(family, diagonal)]
    start = FamilyMetric(family, [mean**-0.5 * np.eye(mean.shape[1]) for mean in means])
    return start if family.widest_block == 1 else _even_blocks(matrix, start, rng)


def _even_rows(matrix: SPDMatrix, rng: np.random.Generator) -> Array:
    diagonal = np.ones(matrix.size)
    for _ in range(_MAX_SWEEPS):
        scaling = diagonal[:, None] ** -0.5
        probes = rng.choice([-1.0, 1.0], (matrix.size, _PROBES))
        norms = np.hypot.reduce(scaling * (matrix @ (scaling * probes)), axis=1) / _PROBES**0.5
        # A zero row is left to the estimate of the spectrum, which reports it as singular.
        norms[norms == 0] = 1
        diagonal *= norms
        if _is_settled(norms):
            break
    return diagonal


def _even_blocks(matrix: SPDMatrix, start: FamilyMetric, rng: np.random.Generator) -> FamilyMetric:
    """The same within each block, where nearly equal rows would slow the top end down."""
    family = start.family
    count = _PROBES + _PROBES_PER_BLOCK_ROW * family.widest_block
    for _ in range(_MAX_SWEEPS):
        probes = rng.choice([-1.0, 1.0], (matrix.size, count))
        image = start.whiten(matrix @ start.whiten(probes, transpose=True))
        frame, settled = [], True
        for piece, T in zip(split(family, image), start.frame, strict=True):
            squares, vectors = eigenpairs(gram(piece) / piece.shape[-1])
            norms = np.sqrt(np.where(squares > _NULL_SQUARE, squares, 1))
            frame.append(composed(norms**-0.5, vectors) @ T)
            settled &= _is_settled(norms)
        start = FamilyMetric(family, frame)
        if settled:
            break
    return start


def _is_settled(norms: Array) -> bool:
    return bool(norms.max() <= _SETTLED_CHANGE and norms.min() >= 1 / _SETTLED_CHANGE)
