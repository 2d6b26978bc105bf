"""Affine-invariant distances and lengths: between two metrics, along a path, and to a target."""

import math
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import scipy.linalg

from kappastar.errors import InputError
from kappastar.families import Diagonal, Family, FamilyMetric, Metric
from kappastar.families.exp import blockwise, parse_exp_family
from kappastar.linalg import spectral
from kappastar.linalg.arrays import Array, symmetric_part
from kappastar.linalg.labels import check_order
from kappastar.linalg.log_spectrum import log_eigenpairs, log_eigenvalues, log_of_square
from kappastar.theory.inputs import (
    dense_spd,
    diagonal_of,
    is_vector,
    member_of,
    root_of,
    size_of,
)

# A metric built to sit on the edge of a target misses it by rounding half of the time.
_TARGET_SLACK = 1e-10


def log_spectrum(H: Any, G: Any = None) -> Array:
    """The logarithms of the eigenvalues of G⁻¹H, ascending. G is the identity by default.

    Their width is log κ(G⁻¹H). They come from singular values, so that small ones stay accurate.
    """
    return _log_spectrum(H, G, "H", "the metric")


def _log_spectrum(H: Any, G: Any, H_name: str, G_name: str) -> Array:
    check_order(H, G)
    if _is_diagonal(H, H_name) and (G is None or _is_diagonal(G, G_name)):
        logs = np.log(diagonal_of(H, H_name))
        return np.sort(logs if G is None else logs - np.log(diagonal_of(G, G_name, len(logs))))
    root = root_of(H, H_name)
    if isinstance(G, FamilyMetric) and G.shape == root.shape:
        root = G.whiten(root)
    elif G is not None:
        metric_root = np.linalg.cholesky(dense_spd(G, G_name, len(root)))
        root = scipy.linalg.solve_triangular(metric_root, root, lower=True)
    return log_eigenvalues(root)[::-1]


def _is_diagonal(matrix: Any, name: str) -> bool:
    return is_vector(matrix, name) or (isinstance(matrix, Metric) and matrix.family.is_diagonal)


def meets(logs: Array, target: float) -> bool:
    """Whether a log-spectrum is within the target, rounding apart."""
    return bool(np.ptp(logs) <= math.log(target) + _TARGET_SLACK)


def distance(first: Any, second: Any, *, up_to_scale: bool = False) -> float:
    """The affine-invariant distance ‖log(A^−½ B A^−½)‖_F.

    Between two metrics of one exp(L) family it is computed from their factors (Proposition 7), and
    no d × d matrix is formed. With `up_to_scale`, it is the least distance from A to a multiple
    of B (Remark 1).
    """
    if isinstance(first, FamilyMetric) and first.family == getattr(second, "family", None):
        family = first.family
        tangent = blockwise(lambda T, W: log_of_square(T @ W), first.frame, second.root)
        return family.norm(family.traceless(tangent) if up_to_scale else tangent)
    logs = _log_spectrum(first, second, "the first metric", "the second metric")
    return float(np.linalg.norm(logs - logs.mean() if up_to_scale else logs))


def path_length(
    metrics: Iterable[Any], *, family: str | Family | None = None, up_to_scale: bool = False
) -> float:
    """The length of the path that joins each metric to the next by a geodesic.

    Geodesics stay inside an exp(L) family, so if the metrics are members and the last one meets a
    target, this is at least the restricted complexity (Proposition 16). Giving `family` checks that
    they are members, and works on their factors. `up_to_scale` leaves out changes of overall scale.
    """
    steps = pairwise(checked_path(metrics, family))
    return math.fsum(distance(*step, up_to_scale=up_to_scale) for step in steps)


def speed(metric: FamilyMetric, velocity: Any) -> float:
    """The line element ‖G^−½ Ġ G^−½‖_F, from the factors and their derivatives (Proposition 6).

    `velocity` has the form of `metric.factors`: (Ȧ, Ḃ) for G = A ⊗ B.
    """
    if not isinstance(metric, FamilyMetric):
        raise InputError("give the metric by its factors: FamilyMetric.from_factors(family, ...)")
    try:
        rates = metric.family.stacks_of(velocity)
    except TypeError:
        raise InputError("the velocity must have the form of the metric's factors") from None
    if not all(np.isfinite(rate).all() for rate in rates):
        raise InputError("the velocity holds NaN or infinity")
    whitened = blockwise(lambda T, rate: symmetric_part(T @ rate @ T.mT), metric.frame, rates)
    return metric.family.norm(whitened)


def full_distance(H: Any, target: float, *, start: Any = None) -> float:
    """How far any metric must travel from `start` (the identity) to κ(G⁻¹H) ≤ target (Theorem 1).

    No family and no algorithm does better (Propositions 1 and 16). If H and the start are both
    diagonal, the diagonal family does as well (Corollary 1).
    """
    target = spectral.checked_target(target)
    return spectral.full_distance(_log_spectrum(H, start, "H", "the start"), target)


def full_endpoint(H: Any, target: float, *, start: Any = None) -> Array:
    """The metric at which `full_distance` is attained: it clips the spectrum of start⁻¹H."""
    check_order(H, start)
    H = dense_spd(H)
    start = np.eye(len(H)) if start is None else dense_spd(start, "the start", len(H))
    start_root = np.linalg.cholesky(start)
    whitened = scipy.linalg.solve_triangular(start_root, np.linalg.cholesky(H), lower=True)
    logs, vectors = log_eigenpairs(whitened)
    (window,) = spectral.narrowest_windows([logs], target).edges
    root = start_root @ vectors * np.exp((logs - np.clip(logs, *window)) / 2)
    return root @ root.T


def checked_path(
    metrics: Iterable[Any], family: str | Family | None, *others: Any
) -> Iterable[Any]:
    """The metrics one by one, as members of the family if there is one. `others` go with them."""
    if not isinstance(metrics, Iterable):
        raise InputError(f"a path is a sequence of metrics, not {type(metrics).__name__}")
    members = last = None
    for index, metric in enumerate(metrics):
        check_order(metric, last, *others)
        last, name = metric, f"metric {index} of the path"
        if family is not None:
            members = members or parse_exp_family(family, size_of(metric, name))
            yield member_of(members, metric, name)
        elif is_vector(metric, name):
            yield member_of(Diagonal(size_of(metric, name)), metric, name)
        else:
            yield metric if isinstance(metric, FamilyMetric) else dense_spd(metric, name)


def whole_path(metrics: Iterable[Any], family: str | Family | None, *others: Any) -> list[Any]:
    if not (path := list(checked_path(metrics, family, *others))):
        raise InputError("the path has no metrics; give at least the one that it starts from")
    return path
