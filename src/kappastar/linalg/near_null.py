"""Vectors that H nearly annihilates, which multigrid must keep on its coarse levels."""

from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.validation import dense_columns, real_entries

# A coarse node has an unknown for each vector, so a cycle's work grows as their square.
_MOST_VECTORS = 24


def rigid_modes(points: Any) -> Array:
    """The translations and rotations of a body, as columns, for `near_nullspace`.

    `points` has a row of 2 or 3 coordinates for each node. The unknowns of a node are adjacent.
    """
    points = real_entries(points, "the array of points")
    nodes, dimensions = points.shape
    if scipy.sparse.issparse(points) or dimensions not in (2, 3):
        hint = " Transpose it." * (nodes in (2, 3))
        raise InputError(
            f"the points have shape {points.shape}. Give an array with a row of 2 or 3 coordinates "
            f"for each node.{hint}"
        )
    points = points - points.mean(axis=0)
    points /= abs(points).max() or 1
    planes = list(combinations(range(dimensions), 2))
    modes = np.zeros((nodes, dimensions, dimensions + len(planes)))
    modes[:, :, :dimensions] = np.eye(dimensions)
    for column, (a, b) in enumerate(planes, dimensions):
        modes[:, a, column], modes[:, b, column] = -points[:, b], points[:, a]
    return modes.reshape(nodes * dimensions, -1)


def with_near_null(matrix: SPDMatrix, given: Any) -> SPDMatrix:
    """The matrix with the option `near_nullspace` applied."""
    if given is None:
        return matrix
    vectors = dense_columns(given, name := "the near null space")
    matrix.check_order(given)
    rows, count = vectors.shape
    if rows != matrix.size:
        remedy = "Give a row for each unknown, and leave out those of nodes that were removed"
        if rows * count == matrix.size and count in (2, 3):
            remedy = "If these are coordinates, give rigid_modes(points)"
        elif count == matrix.size:
            remedy = "Its vectors are the columns, so transpose it"
        raise InputError(f"{name} has {rows:,} rows, but H has {matrix.size:,}. {remedy}")
    if count > _MOST_VECTORS or not vectors.any():
        raise InputError(f"{name} must have from 1 to {_MOST_VECTORS} nonzero columns")
    return replace(matrix, near_null=vectors / abs(vectors).max())
