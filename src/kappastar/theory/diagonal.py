"""The diagonal family's closed forms: curvature aligned with the axes, and two dimensions."""

import math
from typing import Any

import numpy as np

from kappastar.linalg.spectral import checked_target, full_distance
from kappastar.theory.inputs import dense_spd, diagonal_of


def aligned_distance(H: Any, target: float, *, start: Any = None) -> float:
    """The diagonal family's restricted complexity when H is diagonal too (Corollary 1).

    It equals the full benchmark, and costs O(d log d). H and `start` may be vectors or sparse.
    """
    logs = np.log(diagonal_of(H, "H"))
    if start is not None:
        logs -= np.log(diagonal_of(start, "the start", len(logs)))
    return full_distance(logs, target)


def diagonal_threshold_2x2(H: Any) -> float:
    """The least κ(D⁻¹H) over diagonal D: (1 + ρ)/(1 − ρ), with ρ = |H₁₂|/√(H₁₁H₂₂)."""
    correlation, _ = _read(H)
    return (1 + correlation) / (1 - correlation)


def diagonal_interval_2x2(H: Any, target: float) -> tuple[float, float] | None:
    """The range of u = log(D₁₁/D₂₂) in which κ(D⁻¹H) ≤ target, or None if it is empty (Theorem 3).

    It is centred on Jacobi's u. This form of the quadratic's roots cancels no large terms.
    """
    target, threshold = checked_target(target), diagonal_threshold_2x2(H)
    if target < threshold:
        return None
    correlation, centre = _read(H)
    excess = (1 - correlation**2) * (target - threshold) * (1 - 1 / (threshold * target))
    radius = 2 * math.asinh(math.sqrt(excess) / 2)
    return centre - radius, centre + radius


def diagonal_distance_2x2(H: Any, target: float, *, start: Any = None) -> float:
    """The diagonal family's restricted complexity for a 2 × 2 matrix, or inf (Theorem 3)."""
    first, second = np.zeros(2) if start is None else np.log(diagonal_of(start, "the start", 2))
    interval = diagonal_interval_2x2(H, target)
    if interval is None:
        return math.inf
    return float(abs(first - second - np.clip(first - second, *interval))) / math.sqrt(2)


def _read(H: Any) -> tuple[float, float]:
    """ρ, and log(H₁₁/H₂₂)."""
    (first, coupling), (_, second) = dense_spd(H, size=2).tolist()
    return abs(coupling) / (math.sqrt(first) * math.sqrt(second)), math.log(first) - math.log(
        second
    )
