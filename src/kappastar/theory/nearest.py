"""Which member of a family is nearest to a matrix, and how far is the matrix from the family?"""

import math
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, Literal, TypeAlias

import numpy as np

from kappastar.families import ExpFamily, Family, FamilyMetric
from kappastar.families.exp import baseline, parse_exp_family
from kappastar.linalg.arrays import Array, cholesky
from kappastar.linalg.labels import check_order
from kappastar.linalg.log_spectrum import log_of_square
from kappastar.linalg.scalars import positive, whole_number
from kappastar.linalg.spectral import kappa_of_width
from kappastar.linalg.validation import symmetric_entries
from kappastar.search.projection import Point, descend
from kappastar.theory.inputs import dense_spd, member_of, root_of

Status: TypeAlias = Literal["converged", "stalled", "iteration_limit"]


@dataclass(frozen=True)
class Projection:
    """The member of a family that is nearest to M, as far as `residual` says."""

    metric: FamilyMetric
    distance: float
    """d(M, metric)."""
    residual: float
    """Bounds the distance from `metric` to the exact projection (Corollary 3), rounding apart."""
    condition: float
    """κ(metric⁻¹M). The nearest member is in general not the best conditioned one."""
    status: Status
    """Whether the residual met the tolerance, rounding stopped it, or the steps ran out."""
    distances: tuple[float, ...] = field(repr=False)
    """d(M, G) at the start and after each step."""

    @property
    def iterations(self) -> int:
        return len(self.distances) - 1

    @property
    def least_distance(self) -> float:
        """No member is nearer to M than this (Corollary 3), rounding apart."""
        return math.sqrt(max(self.distance**2 - self.residual**2, 0))


def project(
    M: Any,
    family: str | Family,
    *,
    start: Any = None,
    tol: float = 1e-8,
    max_iterations: int = 1000,
    memory: int = 10,
) -> Projection:
    """The member of an exp(L) family nearest to M in the affine-invariant distance (Theorem 6).

    The factors of a Kronecker family need not commute with anything. Armijo steps run from `start`
    (block Jacobi, or its analogue) until the residual is at most `tol`. They follow L-BFGS with
    this `memory`; `memory=0` is the gradient method of Corollary 4. Each costs one dense
    eigendecomposition.
    """
    tol, memory = positive(tol, "tol"), whole_number(memory, "the memory", least=0)
    limit = whole_number(max_iterations, "max_iterations", least=0)
    best = first = starting_point(M, family, start)
    distances = []
    for point in islice(descend(first, memory), limit + 1):
        distances.append(point.distance)
        best = point if point.residual < best.residual else best
        if best.residual <= tol:
            break
    status = descent_status(best.residual <= tol, len(distances) > limit)
    metric, condition = FamilyMetric(best.family, best.frame), kappa_of_width(best.log_condition)
    return Projection(metric, best.distance, best.residual, condition, status, tuple(distances))


def projection_residual(M: Any, metric: Any, family: str | Family) -> float:
    """‖Π log(G^−½ M G^−½)‖_F, which bounds the distance from a member G to M's projection."""
    return starting_point(M, family, metric).residual


def log_projection(Z: Any, family: str | Family) -> Array:
    """The Frobenius projection Π(Z) of a symmetric matrix onto the family's space L (Theorem 5)."""
    Z = symmetric_entries(Z, "Z")
    return _projected(parse_exp_family(family, Z.shape[0]), Z)


def log_mismatch(M: Any, family: str | Family) -> float:
    """‖log M − Π log M‖_F: zero on the family, and never above M's distance to it (Theorem 5)."""
    log = log_of_square(root_of(M, "M"))
    return float(np.linalg.norm(log - _projected(parse_exp_family(family, len(log)), log)))


def starting_point(M: Any, family: str | Family, start: Any) -> Point:
    check_order(M, start)
    dense = dense_spd(M, "M")
    members = parse_exp_family(family, len(dense))
    metric = baseline(members, dense) if start is None else member_of(members, start, "the start")
    return Point.at(members, cholesky(dense), metric.frame)


def descent_status(converged: bool, out_of_steps: bool) -> Status:
    return "converged" if converged else "iteration_limit" if out_of_steps else "stalled"


def _projected(family: ExpFamily, Z: Any) -> Array:
    return family.apply_tangent(family.project(Z), np.eye(family.size))
