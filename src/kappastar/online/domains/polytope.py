"""Polytopes in flat space."""

import math
from typing import Any

import numpy as np
import scipy  # loads scipy.optimize on first use; it is slow to import
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.labels import refuse_labels
from kappastar.manifolds import Euclidean
from kappastar.manifolds.base import finite_array, length
from kappastar.online.domains.base import THINNEST, Cut, WalledDomain, require_interior

_UNBOUNDED = 3  # linprog's status


class Polytope(WalledDomain):
    """The vectors x with Ax ≤ b. The centre is that of the largest ball inside."""

    linear_oracle_kind = "exact"

    def __init__(self, A: ArrayLike, b: ArrayLike) -> None:
        refuse_labels(A, "A")
        refuse_labels(b, "b")
        rows = finite_array(A, None, "A")
        if rows.ndim != 2 or rows.size == 0 or not rows.any(axis=1).all():
            raise InputError("A must be a matrix with one nonzero row for each inequality")
        norms = np.array([length(row) for row in rows])
        self._normals = rows / norms[:, None]
        self._offsets = finite_array(b, (len(rows),), "b") / norms
        self.space = Euclidean(rows.shape[1])
        # The solver needs units. Those of the farthest face lose the others if it stands for "no
        # bound", as 1e30 often does, and then those of the nearest few are tried.
        distances = np.sort(abs(self._offsets))
        for unit in distances[-1], distances[: self.space.dim + 1][-1]:
            self.center = self._chebyshev_centre(unit or 1.0)
            self._slacks = self._offsets - self._normals @ self.center
            if self._slacks.min() > THINNEST:
                break
        self.inner_radius = require_interior(
            self._slacks.min(), "Loosen b, or eliminate a variable for each equality"
        )
        axes = np.eye(self.space.dim)
        self.outer_radius = length(np.array([max(map(self._extent, (a, -a))) for a in axes]))

    def wall(self, x: Array) -> Cut:
        excess = self._normals @ x - self._offsets
        worst = excess.argmax()
        return Cut(self._normals[worst], excess[worst], self.inner_radius, straight=True)

    def linear_oracle(self, x: Array, g: Array) -> Array:
        if not np.any(g):
            return x
        solution = self._lowest(g / length(g))
        if not solution.success:
            raise InputError(f"the polytope has no lowest point along g: {solution.message}")
        move = solution.x * self.inner_radius
        # The solver's feasibility tolerance must not leak into play.
        return self.center + move / max(1, (self._normals @ move / self._slacks).max())

    def project(self, x: Array) -> Array:
        """Lawson and Hanson's least-distance method."""
        excess = self._normals @ x - self._offsets
        if (unit := excess.max()) <= 0:
            return x
        system = np.vstack([-self._normals.T, excess / unit])
        target = np.append(np.zeros(len(x)), 1)
        residual = system @ scipy.optimize.nnls(system, target)[0] - target
        return x - unit * residual[:-1] / residual[-1]

    def _lowest(self, cost: Array) -> Any:
        """The linear program about the centre, in units of the inner radius."""
        return scipy.optimize.linprog(
            cost, self._normals, self._slacks / self.inner_radius, bounds=(None, None)
        )

    def _extent(self, direction: Array) -> float:
        solution = self._lowest(-direction)
        return -solution.fun * self.inner_radius if solution.success else math.inf

    def _chebyshev_centre(self, unit: float) -> Array:
        cost = np.append(np.zeros(self.space.dim), -1)
        problem = cost, np.c_[self._normals, np.ones(len(self._normals))], self._offsets / unit
        solution = scipy.optimize.linprog(*problem, bounds=(None, None))
        if solution.status == _UNBOUNDED:
            solution = scipy.optimize.linprog(
                *problem, bounds=[(None, None)] * self.space.dim + [(None, 1)]
            )
        return solution.x[:-1] * unit if solution.success else self.space.origin
