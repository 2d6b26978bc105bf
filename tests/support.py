"""Test matrices, and answers computed without the library."""

import mpmath
import numpy as np
import scipy.linalg


def random_spd(rng, size, condition=100.0):
    """A dense SPD matrix with random eigenvectors and a geometric spectrum."""
    basis = np.linalg.qr(rng.standard_normal((size, size)))[0]
    H = (basis * np.geomspace(1, condition, size)) @ basis.T
    return (H + H.T) / 2


def kappa(H, G):
    """The condition number of G⁻¹H, from LAPACK's generalised eigenvalues."""
    values = scipy.linalg.eigvalsh(H, G)
    return values[-1] / values[0]


def exact_kappa(H, metric):
    """The condition number under a metric's own frame, in 60-digit arithmetic."""
    with mpmath.workdps(60):
        T = _exact_frame(metric)
        H = mpmath.matrix(H.tolist())
        values = mpmath.eigsy(T * (H + H.T) * T.T, eigvals_only=True)
        return max(values) / min(values)


def _exact_frame(metric):
    size = metric.family.size
    if hasattr(metric, "basis"):
        U = mpmath.matrix(metric.basis.tolist())
        scaling = mpmath.diag((metric.scaling * np.ones(size)).tolist())
        return (mpmath.eye(size) + U * mpmath.diag(metric.correction.tolist()) * U.T) * scaling
    T = mpmath.eye(size)
    for slot, stack in zip(metric.family.slots, metric.frame, strict=True):
        T = mpmath.matrix(slot.place(stack, size).toarray().tolist()) * T
    return T


def nearby(rng, H, change):
    """A matrix within this relative change of H, in every direction."""
    root, E = np.linalg.cholesky(H), rng.standard_normal(H.shape)
    changed = H + root @ (E + E.T) @ root.T * (change / np.linalg.norm(E + E.T, 2))
    return (changed + changed.T) / 2
