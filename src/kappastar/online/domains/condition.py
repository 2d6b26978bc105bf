"""Caps on the condition number."""

import math

import numpy as np
from numpy.typing import ArrayLike

from kappastar.linalg.arrays import Array
from kappastar.manifolds import MatrixManifold
from kappastar.manifolds.base import positive_number
from kappastar.online.domains.base import Cut, WalledDomain, require_interior
from kappastar.online.losses import checked_matrix, spread

# log κ changes by at most this much per unit of distance.
LIPSCHITZ = math.sqrt(2)


class ConditionCap(WalledDomain):
    """The metrics G with κ(G) ≤ limit or, given H, with κ(G⁻¹H) ≤ limit.

    The set is unbounded, since scaling G changes nothing: intersect it with a ball to learn in it.
    The centre defaults to the identity or, given H, to the family's best metric for H.
    """

    space: MatrixManifold
    outer_radius = math.inf

    def __init__(
        self,
        space: MatrixManifold,
        limit: float,
        H: ArrayLike | None = None,
        *,
        center: ArrayLike | None = None,
    ) -> None:
        self.H = checked_matrix(space, np.eye(getattr(space, "size", 1)) if H is None else H)
        self.space = space
        self.limit = positive_number(limit, "the limit on the condition number")
        if center is not None:
            self.center = space.check_point(center, "the centre")
        else:
            self.center = space.origin if H is None else self._best_member()
        least = float(spread(space.log_eigenvalues(self.center, self.H))[0])
        self.inner_radius = require_interior(
            (math.log(self.limit) - least) / LIPSCHITZ,
            f"At its centre the condition number is {math.exp(least):.6g}: raise the limit",
        )

    def wall(self, x: Array) -> Cut:
        logs, vectors = self.space.log_eigenpairs(x, self.H)
        value, slopes = spread(logs)
        return Cut(
            self.space.spectral_gradient(x, vectors, slopes / LIPSCHITZ),
            (value - math.log(self.limit)) / LIPSCHITZ,
            self.inner_radius,
            # Among all SPD matrices, the extreme eigenvectors stay put along the normal.
            straight=self._is_full,
        )

    @property
    def _is_full(self) -> bool:
        return self.space.dim == self.space.size * (self.space.size + 1) // 2

    def _best_member(self) -> Array:
        if self._is_full:
            return self.space.point(self.H)
        from kappastar.analysis.best import best  # loads the solvers, which only this needs

        return self.space.point(best(self.H, self.space.family).metric)
