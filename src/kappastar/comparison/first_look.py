"""Which families to compare."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from kappastar.comparison.choosing.options import FILL_DOUBT
from kappastar.comparison.choosing.shapes import kronecker_shape
from kappastar.families import Family, parse_family
from kappastar.linalg.arrays import Indices
from kappastar.linalg.budget import cost
from kappastar.linalg.fill import predict
from kappastar.linalg.matrix import SPDMatrix

# Above this size each proof costs a slow factorisation, so only the likely winners are tried.
_LARGE = 100_000
# Nodes of finite-element models carry up to 6 unknowns, and those of flow models a few more.
_BLOCK_SIZES = range(2, 9)
# The pattern is judged on this many rows, so that the cost does not grow with the matrix.
_SAMPLE_ROWS = 5_000
# On a pattern without blocks, a grid covers about as many cells wherever it starts.
_ALIGNED_SHARE = 0.8
# Boundary conditions break the pattern of a few nodes.
_STRAY_SHARE = 0.2
# Tried where the pattern suggests nothing: small enough to cost little more than a diagonal.
_PLAIN_BLOCK, _RANK = 4, 5
# The blocks read from H, and the frame, that most often pay for one solve.
_CLUSTER, _FRAME_WIDTH = 8, 4
_QUICK_FACTOR = cost(calls=200)
# Past this size, or this many numbers stored for each unknown, a Kronecker search is no first look.
_LARGEST_KRONECKER, _KRONECKER_STORAGE = 1_000, 5


def named_families(given: Iterable[str | Family] | str | Family, size: int) -> list[Family]:
    """The families in the order given, each once."""
    specs = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return list(dict.fromkeys(parse_family(spec, size) for spec in specs))


def first_look(matrix: SPDMatrix, storage: float) -> list[str]:
    """The default families, and those that are read from H, as far as they fit the storage."""
    size, specs = matrix.size, default_families(matrix)
    if not matrix.is_operator and size >= 2 * _CLUSTER:
        specs += [f"cluster:{_CLUSTER}"] * (size <= _LARGE) + [f"sparse:{_FRAME_WIDTH}"]
    # The diagonal stays in any case: it is the one whose bound tells the story.
    specs = [s for s in specs if s == "diagonal" or parse_family(s, size).storage <= storage]
    if not matrix.is_operator and predict(matrix.entries).entries <= FILL_DOUBT * storage:
        specs.append("cholesky")
    return specs


def is_quick_to_factor(matrix: SPDMatrix, storage: float) -> bool:
    """Whether the direct solve fits, and is too quick for anything else to matter."""
    if matrix.is_operator:
        return False
    fill = predict(matrix.entries)
    fits = FILL_DOUBT * fill.entries <= storage
    return fits and fill.analysis_cost + fill.factor_cost <= _QUICK_FACTOR


def default_families(matrix: SPDMatrix) -> list[str]:
    """The families that a first look searches, judged by the size and structure of H."""
    size = matrix.size
    block = natural_block_size(matrix.entries) if matrix.is_sparse else None
    if size > _LARGE:
        return ["diagonal", f"block:{block}"] if block else ["diagonal"]
    specs = ["scalar", "diagonal"]
    if not matrix.is_operator and size >= 2 * (block or _PLAIN_BLOCK):
        specs.append(f"block:{block or _PLAIN_BLOCK}")
    if kron := kronecker_spec(matrix):
        specs.append(kron)
    if size >= 4 * _RANK:
        specs.append(f"diagonal+lowrank:{_RANK}")
    return specs


def kronecker_spec(matrix: SPDMatrix) -> str | None:
    """The two-factor Kronecker family that the rows of a small dense matrix show, if any."""
    size = matrix.size
    if matrix.is_sparse or matrix.is_operator or size > _LARGEST_KRONECKER:
        return None
    if matrix.entries.diagonal().min() <= 0:  # The check of definiteness, next, will say why.
        return None
    storage = min(_KRONECKER_STORAGE * size, size**2 / 16)
    shape = kronecker_shape(matrix, storage, np.random.default_rng(0))
    return None if shape is None else f"kron:{shape.rows}x{shape.columns}"


def natural_block_size(H: Any) -> int | None:
    """The number of unknowns to a node, if the pattern of a CSR matrix shows one."""
    size, period = H.shape[0], math.lcm(*_BLOCK_SIZES)
    first = max(0, size - _SAMPLE_ROWS) // 2 // period * period
    sample = H[first : first + _SAMPLE_ROWS]
    rows, columns = (index.astype(np.int64) for index in sample.nonzero())
    if not rows.size:
        return None
    blocks = [block for block in _BLOCK_SIZES if size % block == 0 and size >= 4 * block]
    for block in blocks:
        if _coupled_in_runs(rows[columns == first + rows + 1], sample.shape[0], block):
            return block
    gains = {block: _aligned_share(rows, columns, block) for block in blocks}
    return min(
        (b for b in blocks if gains[b] <= _ALIGNED_SHARE), key=gains.__getitem__, default=None
    )


def _coupled_in_runs(coupled_to_next: Indices, rows: int, block: int) -> bool:
    """Whether each unknown is coupled to the next, except across the edges of blocks."""
    *inside, across = np.bincount(coupled_to_next % block, minlength=block) / (rows / block)
    return bool(min(inside) >= 1 - _STRAY_SHARE and across <= _STRAY_SHARE)


def _aligned_share(rows: Indices, columns: Indices, block: int) -> float:
    """The cells of a k × k grid that hold entries, over the fewest for the same grid shifted.

    Unlike a test for full blocks, this survives the many zeros inside real ones.
    """
    width = columns.max() + 2
    aligned, *shifted = (
        len(np.unique((rows + shift) // block * width + (columns + shift) // block))
        for shift in range(block)
    )
    return aligned / min(shifted)
