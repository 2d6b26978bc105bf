"""The diagonal family's closed forms: curvature aligned with the axes, and two dimensions."""

import math
from fractions import Fraction
from typing import Any

import numpy as np

from kappastar.linalg.labels import check_order
from kappastar.linalg.spectral import checked_target, full_distance
from kappastar.theory.inputs import dense_spd, diagonal_of


def aligned_distance(H: Any, target: float, *, start: Any = None) -> float:
    """The diagonal family's restricted complexity when H is diagonal too (Corollary 1).

    It equals the full benchmark, and costs O(d log d). H and `start` may be vectors or sparse.
    """
    check_order(H, start)
    logs = np.log(diagonal_of(H, "H"))
    if start is not None:
        logs -= np.log(diagonal_of(start, "the start", len(logs)))
    return full_distance(logs, target)


def diagonal_threshold_2x2(H: Any) -> float:
    """The least κ(D⁻¹H) over diagonal D: (1 + ρ)/(1 − ρ), with ρ = |H₁₂|/√(H₁₁H₂₂).

    It is rounded up, so that it is the least target which `diagonal_distance_2x2` can reach.
    """
    squared, _ = _read(H)
    threshold = (1 + math.sqrt(squared)) ** 2 / float(1 - squared)
    while _room(squared, threshold) < 0:
        threshold = math.nextafter(threshold, math.inf)
    while threshold > 1 and _room(squared, below := math.nextafter(threshold, 0)) >= 0:
        threshold = below
    return threshold


def diagonal_interval_2x2(H: Any, target: float) -> tuple[float, float] | None:
    """The range of u = log(D₁₁/D₂₂) in which κ(D⁻¹H) ≤ target, or None if it is empty (Theorem 3).

    It is centred on Jacobi's u. Whether it is empty is decided in exact arithmetic.
    """
    squared, centre = _read(H)
    room = _room(squared, checked_target(target))
    if room < 0:
        return None
    radius = 2 * math.asinh(math.sqrt(room))
    return centre - radius, centre + radius


def diagonal_distance_2x2(H: Any, target: float, *, start: Any = None) -> float:
    """The diagonal family's restricted complexity for a 2 × 2 matrix, or inf (Theorem 3)."""
    check_order(H, start)
    first, second = np.zeros(2) if start is None else np.log(diagonal_of(start, "the start", 2))
    interval = diagonal_interval_2x2(H, target)
    if interval is None:
        return math.inf
    return float(abs(first - second - np.clip(first - second, *interval))) / math.sqrt(2)


def _read(H: Any) -> tuple[Fraction, float]:
    """ρ², and log(H₁₁/H₂₂)."""
    (first, coupling), (_, second) = dense_spd(H, size=2).tolist()
    squared = Fraction(coupling) ** 2 / (Fraction(first) * Fraction(second))
    return squared, math.log(first) - math.log(second)


def _room(squared_correlation: Fraction, target: float) -> Fraction:
    """sinh² of half the interval's radius; negative below the threshold."""
    K = Fraction(target)
    return (K + 1) ** 2 * (1 - squared_correlation) / (4 * K) - 1
