"""The full family, whose best member is H itself."""

from collections.abc import Iterator

import numpy as np
import scipy.linalg

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.iterate import Iterate


def full(matrix: SPDMatrix, family: ExpFamily) -> Iterator[Iterate]:
    """For a family that is one block of size d, however it was written."""
    order = family.slots[0].indices.ravel()
    root = scipy.linalg.cholesky(matrix.toarray()[np.ix_(order, order)], lower=True)
    frame = scipy.linalg.lapack.dtrtri(root, lower=True, overwrite_c=True)[0]
    yield Iterate(FamilyMetric(family, [np.ascontiguousarray(frame)[None]]), 1.0, 1.0, 0.0)
