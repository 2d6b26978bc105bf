"""The eigenvalues of G⁻¹H as a curve: exact for a small matrix, and estimated for a large one."""

import numpy as np
import scipy.linalg

from kappastar.families import Metric
from kappastar.linalg.arrays import Array
from kappastar.linalg.framed import Framed
from kappastar.linalg.krylov import Krylov
from kappastar.linalg.matrix import SPDMatrix

# Up to this size, a dense eigensolver takes under a second.
EXACT_SIZE = 1500
# More points than a chart has pixels across would only make the page heavy.
_POINTS = 200
# Lanczos steps for the estimate. One probe is enough, as its error falls with the size.
_STEPS = 120


def spectrum_curve(matrix: SPDMatrix, metric: Metric, kappa: float) -> tuple[Array, Array]:
    """Fractions from 0 to 1, and the eigenvalue over the largest that each has below it.

    The lower end is set by `kappa`: Lanczos is slow to reach it, and rounding can hide it.
    """
    if matrix.size <= EXACT_SIZE:
        values = scipy.linalg.eigvalsh(Framed(matrix, metric).toarray())
        kept = np.unique(np.linspace(0, matrix.size - 1, _POINTS).round().astype(int))
        return kept / max(1, matrix.size - 1), np.maximum(values[kept] / values[-1], 1 / kappa)
    fractions, values = _by_quadrature(matrix, metric)
    relative = np.maximum(values / values[-1], 1 / kappa)
    return np.append(0, fractions), np.append(1 / kappa, relative)


def _by_quadrature(matrix: SPDMatrix, metric: Metric) -> tuple[Array, Array]:
    signs = np.random.default_rng(0).choice([-1.0, 1.0], matrix.size)
    run = Krylov(Framed(matrix, metric).__matmul__, signs).advanced(_STEPS)
    nodes, weights, _ = run.tridiagonal().quadrature()
    return np.cumsum(weights) - weights / 2, nodes
