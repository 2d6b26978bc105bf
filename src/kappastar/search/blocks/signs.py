"""Pairs that differ only in the signs of their blocks, and so have equal blocks for nothing."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from kappastar.families import ExpFamily
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.framed import Symmetric
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Task

# Most graphs show an odd cycle within this many rows, which spares a pass over all of them.
_SAMPLE_ROWS = 300
# Any vectors give a true bound, so rough ones will do: steps towards the top, and the bottom.
_TOP_STEPS, _BOTTOM_STEPS = 12, 40


def two_colouring(matrix: SPDMatrix, family: ExpFamily) -> Array | None:
    """Signs, constant on each block, that differ wherever H couples two blocks; or None.

    They reflect the spectrum about the blocks of H. So block Jacobi is the best of its family
    (Forsythe and Straus; Eisenstat, Lewis and Schultz), and its lowest eigenvector proves that.
    """
    if not matrix.is_sparse or any(slot.copies > 1 for slot in family.slots):
        return None
    leader = family.leaders.astype(matrix.entries.indices.dtype)
    sample = matrix.entries[:_SAMPLE_ROWS]
    return None if _colours(sample, leader) is None else _colours(matrix.entries, leader)


def _colours(rows: Any, leader: Indices) -> Array | None:
    """Give each block two copies, and let edges cross between them. An odd cycle joins the two."""
    first = np.repeat(leader[: rows.shape[0]], np.diff(rows.indptr))
    second = leader[rows.indices]
    between, size = first < second, len(leader)
    first, second = first[between], second[between]
    edges = np.r_[first, first + size], np.r_[second + size, second]
    cover = scipy.sparse.csr_array((np.ones(len(edges[0]), bool), edges), (2 * size, 2 * size))
    even, odd = connected_components(cover, directed=False)[1].reshape(2, size)
    return None if (even == odd).any() else np.where(even < odd, 1.0, -1.0)[leader]


def scrambled_pair(matrix: Symmetric, rng: np.random.Generator) -> Task[tuple[Array, Array]]:
    """An early X and Y for diagonal families, nearly the best where H is low rank plus λI.

    Y has about the magnitudes of the top eigenvector but little energy, and X takes its signs.
    """
    run = Krylov(matrix.__matmul__, rng.standard_normal(matrix.size), keep=True)
    for _ in range(_TOP_STEPS):
        run.advance()
        yield
    top = yield from run.ritz_vector(1)
    scrambled = top * rng.choice([-1.0, 1.0], matrix.size)
    y = yield from conjugate_gradients(matrix.__matmul__, scrambled, steps=_BOTTOM_STEPS)
    return np.copysign(y, top)[:, None], y[:, None]
