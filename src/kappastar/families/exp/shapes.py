"""Which Kronecker shape or block size a matrix has, if any, from a few of its rows.

Row (a, i) of A ⊗ B, folded into a table, is the outer product of row a of A and row i of B. So the
cross of the table through the diagonal entry predicts all the rest of it.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import cost

_ROWS = 6
# A cross predicts zeros well for any banded matrix, so the rest must have this share of squares,
# unless it is predicted to within a tie, as when one factor is nearly diagonal.
_LEAST_SHARE = 0.02
# A shape that fits by chance leaves all of the rest unexplained, or more.
_WORST_MISFIT = 0.7
# Three factors fit under two shapes. Among those this near the best, the smaller is taken.
_TIE = 0.1
# Nodes of finite-element models carry up to 6 unknowns, and those of flow models a few more.
_BLOCK_SIZES = range(2, 9)
# The pattern is judged on about this many entries, so that the cost does not grow with the matrix.
_SAMPLE_ENTRIES = 15_000
# On a pattern without blocks, a grid covers about as many cells wherever it starts.
_ALIGNED_SHARE = 0.8
# Boundary conditions break the pattern of a few nodes.
_STRAY_SHARE = 0.2


class Shape(NamedTuple):
    rows: int
    columns: int
    misfit: float
    """The share of the entries off the cross, in norm, that it does not predict."""


def shapes_within(size: int, storage: float) -> list[tuple[int, int]]:
    """The ways to factor the size whose two factors fit, the smallest first."""
    sides = np.arange(math.isqrt(size), 1, -1)
    pairs = ((int(side), size // int(side)) for side in sides[size % sides == 0])
    fitting = [(p, q) for p, q in pairs if p * (p + 1) + q * (q + 1) <= 2 * storage]
    return list(dict.fromkeys(shape for p, q in fitting for shape in ((p, q), (q, p))))


def looking_cost(matrix: SPDMatrix) -> float:
    """The least work of `kronecker_shape`."""
    return cost(calls=8, numbers=_ROWS * matrix.size)


def kronecker_shape(
    matrix: SPDMatrix, storage: float, rng: np.random.Generator, allowance: float = math.inf
) -> Shape | None:
    size = matrix.size
    if (allowance := allowance - looking_cost(matrix)) < 0:
        return None
    # A factor that outgrows H itself could not be fitted from it, nor applied as quickly.
    entries = matrix.entries.nnz if matrix.is_sparse else min(size**2 / 8, 300 * size)
    candidates = shapes_within(size, min(storage, entries))
    each = cost(calls=2, numbers=8 * _ROWS * (entries / size if matrix.is_sparse else size))
    if not candidates or each * len(candidates) > allowance:
        return None
    chosen = rng.integers(size, size=_ROWS)
    values = _unit_rows(matrix, chosen)
    which, places = np.nonzero(values)
    shapes = [Shape(p, q, _misfit(values, chosen, which, places, q)) for p, q in candidates]
    least = min(shape.misfit for shape in shapes)
    if least > _WORST_MISFIT:
        return None
    return next(shape for shape in shapes if shape.misfit <= least + _TIE)


def _unit_rows(matrix: SPDMatrix, chosen: Indices) -> Array:
    """These rows of H on a unit diagonal, as far as that is known."""
    own = np.arange(len(chosen)), chosen
    if matrix.is_operator:
        units = np.zeros((len(chosen), matrix.size))
        units[own] = 1
        rows = (matrix @ units.T).T
    else:
        rows = matrix.entries[chosen].toarray() if matrix.is_sparse else matrix.entries[chosen]
    if matrix.diagonal is not None:
        rows = rows / np.sqrt(matrix.diagonal)
    if (rows[own] <= 0).any():
        raise np.linalg.LinAlgError
    return rows / rows[own][:, None]


def _misfit(rows: Array, chosen: Indices, which: Indices, places: Indices, columns: int) -> float:
    """From the nonzeros `rows[which, places]` alone, so that a sparse row costs little."""
    (a, i), (b, j) = np.divmod(chosen[which], columns), np.divmod(places, columns)
    values = rows[which, places]
    squares, is_off = values**2, (a != b) & (i != j)
    rest = squares @ is_off
    if not rest:
        return math.inf
    predicted = rows[which, b * columns + i] * rows[which, a * columns + j]
    down, across = (np.bincount(which, squares * arm, len(rows)) for arm in (a != b, i != j))
    off = np.bincount(which, squares * is_off, len(rows))
    error = rest - 2 * (values * predicted) @ is_off + (down - off) @ (across - off)
    misfit = math.sqrt(max(float(error), 0) / float(rest))
    is_telling = misfit <= _TIE or rest > _LEAST_SHARE * (squares.sum() - len(rows))
    return misfit if is_telling else math.inf


def block_size(H: Any) -> int | None:
    """The number of unknowns to a node, if the pattern of a CSR matrix shows one."""
    size, period = H.shape[0], math.lcm(*_BLOCK_SIZES)
    count = _SAMPLE_ENTRIES * size // max(H.nnz, 1)
    first = max(0, size - count) // 2 // period * period
    sample = H[first : first + count]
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
    cells = ((rows + shift) // block * width + (columns + shift) // block for shift in range(block))
    # NumPy's `unique` takes ten times as long.
    aligned, *shifted = (1 + np.count_nonzero(np.diff(np.sort(each))) for each in cells)
    return float(aligned / min(shifted))
