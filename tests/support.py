"""Test matrices, and answers computed without the library."""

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
