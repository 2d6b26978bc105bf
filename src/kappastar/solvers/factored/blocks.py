"""Thin d × k arrays cut into the rows of each block, and the algebra of those pieces.

A piece has the shape (blocks, rows, columns). The copies of a repeated block lie side by side, so
that a multiple of the identity is one long row, and needs no case of its own.
"""

import numpy as np

from kappastar.families import ExpFamily
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, spectral
from kappastar.linalg.memory import memory_limit

# How many arrays of the shape of X are alive at the peak of a round, with room for a factor.
_WORKING_COPIES = 30
_TINY = 1e-300


def split(family: ExpFamily, X: Array) -> Stacks:
    return [slot.gather(X) for slot in family.slots]


def join(family: ExpFamily, pieces: Stacks) -> Array:
    first, *others = family.slots
    if not others and isinstance(first.rows, slice):
        return pieces[0].reshape(family.size, -1)
    X = np.empty((family.size, pieces[0].shape[-1] // first.copies))
    for slot, piece in zip(family.slots, pieces, strict=True):
        X[slot.rows] = piece.reshape(slot.indices.size, -1)
    return X


def useful_columns(family: ExpFamily, wanted: int) -> int:
    """The number wanted, unless fewer will do or fit."""
    # Some optimal pair has no more than √(2·dimension) columns; spare ones speed the search.
    enough = 2 * int((2 * family.dimension) ** 0.5) + 8
    affordable = int(memory_limit() / (_WORKING_COPIES * 8 * family.size))
    return min(wanted, enough, max(4, affordable))


def times(blocks: Array, piece: Array) -> Array:
    return blocks * piece if blocks.shape[-1] == 1 else blocks @ piece


def gram(piece: Array) -> Array:
    if piece.shape[1] == 1:
        return np.einsum("cak,cak->ca", piece, piece)[..., None]
    return piece @ piece.mT


def power(blocks: Array, exponent: float) -> Array:
    """A power of semidefinite blocks, with eigenvalues lost to rounding raised to its level."""

    def raised(values: Array) -> Array:
        return np.maximum(values, UNIT_ROUNDOFF * values[..., -1:] + _TINY) ** exponent

    return spectral(raised, blocks)


def polar(piece: Array) -> Array:
    """The nearest blocks with orthonormal rows."""
    return times(power(gram(piece), -0.5), piece)
