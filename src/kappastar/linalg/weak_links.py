"""Links of a graph that are weaker than the rounding of its Laplacian's diagonal.

A row of a Laplacian sums to zero. Stored in few digits it sums to a little more or less, as if it
leaked to ground. A piece of the graph that leaks much of what its links to the rest conduct is no
longer the piece that the user meant.
"""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from kappastar.linalg.described import Described
from kappastar.linalg.digits import entry_error, was_single

# Within so many roundings of a diagonal entry a link is weak, and a row's sum is zero.
_WEAK_ROUNDINGS, _LEAK_ROUNDINGS = 100, 4
# From this share of what a piece's links conduct, its leak shows in the answer's second digit.
_TELLING_LEAK = 0.03
_SINGLE, _DOUBLE = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)


def lost_links(matrix: Described, *, harmless_pieces: int = 0) -> str | None:
    """The cause and its remedy, if more than so many pieces of one component leak like that."""
    if matrix.is_operator or matrix.gram or matrix.shift:
        return None
    error = matrix.precision
    if error <= _DOUBLE:
        error = entry_error(matrix.source, is_square=True)
        error = _SINGLE if error and was_single(matrix.source) else error
    if not error:
        return None
    H = scipy.sparse.csr_array(matrix.entries)
    links, diagonal, leaks = H.tocoo(), abs(H.diagonal()), H.sum(axis=1)
    rows, columns, weights = links.row, links.col, abs(links.data)
    is_strong = weights > _WEAK_ROUNDINGS * error * np.maximum(diagonal[rows], diagonal[columns])
    if is_strong.all():
        return None
    strong = scipy.sparse.coo_array(
        (weights[is_strong], (rows[is_strong], columns[is_strong])), H.shape
    )
    pieces = connected_components(strong, directed=False)[1]
    conducted = np.bincount(
        pieces[rows], weights * (pieces[rows] != pieces[columns]), pieces.max() + 1
    )
    is_floating = np.bincount(pieces, abs(leaks) > _LEAK_ROUNDINGS * error * diagonal) == 0
    is_leaking = abs(np.bincount(pieces, leaks)) >= _TELLING_LEAK * conducted
    lost = np.unique(pieces, return_index=True)[1][is_floating & is_leaking & (conducted > 0)]
    components = connected_components(H, directed=False)[1]
    if np.bincount(components[lost]).max(initial=0) <= harmless_pieces:
        return None
    cause = "rounding to " + ("float32" if error == _SINGLE else "few digits")
    return (
        f"{cause} has lost the weak links of this graph: those that join row {lost[-1]}'s part "
        "(counting from 0) to the rest are blurred by the rounding of its diagonal. Assemble and "
        "save H in float64, to every digit. If every row should sum to zero, "
        "`H = H.astype(float); H = H - scipy.sparse.diags_array(np.ravel(H.sum(axis=1)))` mends it"
    )
