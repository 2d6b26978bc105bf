"""Which parameters belong in one block, as their correlations show."""

import math

import numpy as np
import scipy.sparse

from kappastar.families import Blocks
from kappastar.families.cluster import clustered_blocks
from kappastar.linalg.arrays import Array

# Correlations are formed this many at a time, so that memory does not grow as d².
_AT_ONCE = 2**18


def correlated_blocks(centred: Array, width: int) -> Blocks:
    """Blocks of at most `width`, for a sample in columns.

    Each parameter offers its largest correlations, and only those that chance would hardly give.
    """
    (size, count), offered = centred.shape, min(width, len(centred))
    lengths = np.linalg.norm(centred, axis=1, keepdims=True)
    unit = centred / np.where(lengths > 0, lengths, 1)
    columns, values = np.empty((size, offered), np.intp), np.empty((size, offered))
    for rows in np.array_split(np.arange(size), min(size, math.ceil(size**2 / _AT_ONCE))):
        correlations = unit[rows] @ unit.T
        correlations[np.arange(len(rows)), rows] = 0
        columns[rows] = np.argpartition(abs(correlations), -offered, axis=1)[:, -offered:]
        values[rows] = np.take_along_axis(correlations, columns[rows], axis=1)
    # Fisher's z of a chance correlation has variance 1/(count − 3), and there are size²/2 of them.
    values[abs(values) < math.tanh(2 * math.sqrt(math.log(size) / max(count - 3, 1)))] = 0
    starts = offered * np.arange(size + 1)
    offers = scipy.sparse.csr_array((values.ravel(), columns.ravel(), starts), (size, size))
    either = offers + offers.T - offers.multiply(offers.T != 0)
    return clustered_blocks((either + scipy.sparse.eye_array(size)).tocsr(), width)
