"""log det H = log det G + tr log(T H Tᵀ), for a metric G with the frame T.

The first term is exact. The second is zero for a factor, and is otherwise estimated by stochastic
Lanczos quadrature (Ubaru, Chen and Saad, 2017): the mean of zᵀ log(T H Tᵀ) z over random signs z.
The better G is, the fewer steps each z takes and the less they differ.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse.linalg import splu

from kappastar.errors import NotConverged
from kappastar.families.family import Metric
from kappastar.families.offers import Request
from kappastar.linalg.arrays import Array
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.deflated import Deflated
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.printable import Printable

LEFT_OVER = 1e-4
"""A run ends at this ‖r‖². Gauss's rule is then too high by at most about ‖r‖²·log κ."""
# Its Ritz vectors hold the square of the steps, so no run may take more.
_MOST_STEPS = 5_000


@dataclass(frozen=True, repr=False)
class LogDeterminant(Printable):
    """`float()` gives the value."""

    value: float
    standard_error: float
    """Zero where it comes from a factor, and is exact but for rounding."""
    is_estimate: bool
    spec: str
    """The factor, or the preconditioner of the estimate."""

    def __float__(self) -> float:
        return self.value

    def __str__(self) -> str:
        if not self.is_estimate:
            return f"log det = {self.value:.12g} (from a factor, so exact but for rounding)"
        return (
            f"log det ≈ {self.value:.8g} (an estimate with {self.spec}, whose standard error is "
            f"{self.standard_error:.2g})"
        )


def estimated(request: Request, metric: Metric, probes: int) -> tuple[float, float]:
    """The log-determinant of the request's matrix, and its standard error."""
    framed, samples = Framed(request.matrix, metric), []
    for probe in range(probes):
        z = 2.0 * request.rng.integers(2, size=framed.size) - 1
        samples.append(_quadrature(request, metric, ConjugateGradients(framed.__matmul__, z)))
        request.budget.report("log-determinant", probe + 1)
    values, biases = np.transpose(samples)
    error = math.hypot(values.std(ddof=1) / math.sqrt(probes), biases.mean())
    return metric.logdet() + float(values.mean()), error


def _quadrature(request: Request, metric: Metric, run: ConjugateGradients) -> tuple[float, float]:
    """zᵀ log(A) z for the run's A and first residual z, and about the most that it is too high."""
    while run.rz > LEFT_OVER:
        request.budget.check()
        if run.steps == _MOST_STEPS or not run.step():
            request.check_definite(metric.whiten(run.p, transpose=True))
            raise NotConverged(
                f"H is too ill-conditioned for an estimate of its determinant with {metric.name}. "
                "Use exact=True, or raise storage=, or regularise H with shift="
            )
    nodes, weights, _ = run.lanczos().quadrature()
    if not nodes[0] > 0:
        raise np.linalg.LinAlgError
    return len(run.r) * float(weights @ np.log(nodes)), run.rz * math.log1p(nodes[-1] / nodes[0])


def added_by_pinning(matrix: SPDMatrix) -> float:
    """log det of `matrix.definite`, less the sum of the logarithms of H's nonzero eigenvalues.

    For an orthonormal null basis Z, adding D at the pins P multiplies by det D · (det Z[P])².
    """
    if (null := matrix.null) is None:
        return 0.0
    if matrix.is_operator:
        return null.dimension * math.log(Deflated(matrix).inside)
    assert matrix.diagonal is not None
    Z = null.basis[matrix.pins]
    logs: Array = (
        np.linalg.slogdet(Z)[1]
        if isinstance(Z, np.ndarray)
        else np.log(abs(splu(Z.tocsc()).U.diagonal()))
    )
    return float(np.log(matrix.diagonal[matrix.pins]).sum() + 2 * logs.sum())
