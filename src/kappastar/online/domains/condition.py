"""Caps on the condition number."""

import math

import numpy as np
from numpy.typing import ArrayLike

from kappastar.families import FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import positive
from kappastar.manifolds import MatrixManifold
from kappastar.manifolds.clipping import can_clip, clip_condition
from kappastar.manifolds.matrices import whitened_log_eigenpairs
from kappastar.online.domains.base import CLEARANCE, Cut, WalledDomain, require_interior
from kappastar.online.losses import checked_matrix, matrix_space, spread

# log κ changes by at most this much per unit of distance.
LIPSCHITZ = math.sqrt(2)


class ConditionCap(WalledDomain):
    """The metrics G with κ(G) ≤ limit or, given H, with κ(G⁻¹H) ≤ limit.

    The set is unbounded, since scaling G changes nothing: intersect it with a ball to learn in it.
    The centre defaults to the identity or, given H, to the family's best metric for H.
    """

    space: MatrixManifold
    outer_radius = math.inf
    projects_exactly = True

    def __init__(
        self,
        space: MatrixManifold,
        limit: float,
        H: ArrayLike | None = None,
        *,
        center: ArrayLike | None = None,
    ) -> None:
        self.space = matrix_space(space)
        self.H = None if H is None else checked_matrix(space, H)
        self.limit = positive(limit, "the limit on the condition number")
        if center is not None:
            self.center = space.check_point(center, "the centre")
        else:
            self.center = space.origin if H is None else self._best_member()
        least = float(spread(self._eigenpairs(self.center)[0])[0])
        self.inner_radius = require_interior(
            (math.log(self.limit) - least) / LIPSCHITZ,
            f"At its centre the condition number is {math.exp(least):.6g}: raise the limit",
        )

    def wall(self, x: Array) -> Cut:
        logs, vectors = self._eigenpairs(x)
        value, slopes = spread(logs)
        normal = self.space.spectral_gradient(x, vectors, slopes / LIPSCHITZ)
        return Cut(normal, (value - math.log(self.limit)) / LIPSCHITZ, self.inner_radius)

    def separate(self, x: Array) -> Cut | None:
        cut = super().separate(x)
        if cut is None or not (self.H is None or self._is_full):
            return cut
        # Here the normal commutes with G⁻¹H, so the two eigenvectors stay put along it.
        size = self.space.norm(x, cut.normal)
        return Cut(cut.normal / size, cut.violation / size, cut.slack / size, straight=True)

    def project(self, x: Array) -> Array | None:
        family = self.space.family
        if self.H is not None or not can_clip(family):
            return None
        clipped = clip_condition(family, self.space.metric(x).frame, self.limit ** (1 - CLEARANCE))
        return self.space.point(FamilyMetric(family, clipped.frame))

    def _eigenpairs(self, x: Array) -> tuple[Array, Array]:
        if self.H is None:
            return own_extremes(self.space.metric(x))
        return self.space.log_eigenpairs(x, self.H)

    @property
    def _is_full(self) -> bool:
        return self.space.dim == self.space.size * (self.space.size + 1) // 2

    def _best_member(self) -> Array:
        if self._is_full:
            return self.space.point(self.H)
        from kappastar.analysis.best import best  # loads the solvers, which only this needs

        return self.space.point(best(self.H, self.space.family).metric)


def own_extremes(metric: FamilyMetric) -> tuple[Array, Array]:
    """The least and greatest log-eigenvalue of G⁻¹, with eigenvectors from the factors."""
    family = metric.family
    pairs = (whitened_log_eigenpairs(np.eye(G.shape[-1]), G) for G in metric.stacks)
    logs, bases = zip(*pairs, strict=True)
    diagonals = [np.exp(block)[..., None] * np.eye(block.shape[-1]) for block in logs]
    spectrum = family.apply(diagonals, np.ones(family.size))
    ends = [spectrum.argmax(), spectrum.argmin()]
    axes = np.zeros((family.size, 2))
    axes[ends, [0, 1]] = spectrum[ends] ** -0.5
    return -np.log(spectrum[ends]), family.apply(list(bases), axes)
