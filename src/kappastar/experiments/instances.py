"""Random matrices for the geometry studies, and the limit on the size of any instance."""

import numpy as np
from scipy.linalg import block_diag

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.runtime.memory import require_memory

# An instance, its factors, and the workspace of the functions that study it.
_COPIES = 12


def require_room(numbers: float) -> None:
    """Refuse at once an instance of this many numbers, if memory cannot hold the work on it."""
    require_memory(8.0 * _COPIES * numbers, "an instance of this size", "Choose a smaller one")


def with_spectrum(rng: np.random.Generator, eigenvalues: Array) -> Array:
    """An SPD matrix with these eigenvalues and uniformly random eigenvectors."""
    basis = np.linalg.qr(rng.standard_normal((len(eigenvalues),) * 2)).Q
    return symmetric_part((basis * eigenvalues) @ basis.T)


def with_condition(rng: np.random.Generator, size: int, condition: float) -> Array:
    return with_spectrum(rng, np.geomspace(1, condition, size))


def kronecker_metric(rng: np.random.Generator, rows: int, columns: int, condition: float) -> Array:
    require_room((rows * columns) ** 2)
    first, second = (with_condition(rng, size, condition) for size in (rows, columns))
    return np.asarray(np.kron(first, second), dtype=np.float64)


def distorted(metric: Array, distortion: Array) -> Array:
    """The H for which metric⁻¹H has the spectrum of `distortion`."""
    try:
        root = np.linalg.cholesky(metric)
    except np.linalg.LinAlgError:
        raise InputError("rounding leaves the instance singular. Lower its condition") from None
    return symmetric_part(root @ distortion @ root.T)


def coupled_pair(anisotropy: float, coupling: float) -> Array:
    """The 2 × 2 matrix with H₁₁/H₂₂ = anisotropy, and this correlation."""
    off_diagonal = _checked(coupling) * anisotropy**0.5
    return np.array([[anisotropy, off_diagonal], [off_diagonal, 1.0]])


def coupled_blocks(
    rng: np.random.Generator, sizes: tuple[int, int], condition: float, coupling: float
) -> Array:
    """Two random blocks whose whitened interaction has the norm `coupling`."""
    require_room(sum(sizes) ** 2)
    interaction = rng.standard_normal(sizes)
    interaction *= _checked(coupling) / np.linalg.norm(interaction, 2)
    blocks = block_diag(*(with_condition(rng, size, condition) for size in sizes))
    whitened = np.block([[np.eye(sizes[0]), interaction], [interaction.T, np.eye(sizes[1])]])
    return distorted(blocks, whitened)


def _checked(coupling: float) -> float:
    if not coupling < 1:
        raise InputError(f"a coupling must be below 1, not {coupling}, or H is not definite")
    return coupling
