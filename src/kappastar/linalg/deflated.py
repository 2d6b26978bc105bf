"""A semidefinite matrix with its null space moved in among its other eigenvalues."""

from functools import cached_property

import numpy as np

from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.framed import Symmetric
from kappastar.linalg.nullspace import Projector


class Deflated:
    """H + c·Q, for the projector Q onto the null space. Its ends are H's nonzero ones."""

    def __init__(self, matrix: Symmetric) -> None:
        self._matrix, self.null = matrix, Projector(matrix.null_vectors)
        probe = self.null.off(np.random.default_rng(0).standard_normal(matrix.size))
        self.inside = float(probe @ (matrix @ probe) / (probe @ probe))
        """c, a mean of the nonzero eigenvalues."""

    def __matmul__(self, X: Array) -> Array:
        along = self.null(X)
        return self.null.off(self._matrix @ (X - along)) + self.inside * along

    @cached_property
    def inverse(self) -> Apply | None:
        solve = self._matrix.inverse
        if solve is None:
            return None

        def deflated(B: Array) -> Array:
            along = self.null(B)
            return self.null.off(solve(B - along)) + along / self.inside

        return deflated

    def preconditioned(self, M: Apply) -> Apply:
        """An M′ that gives this matrix the nonzero eigenvalues of M·H, and a mean of them."""
        x = self.null.off(np.random.default_rng(0).standard_normal(self._matrix.size))
        Hx = self @ x
        on_null = float(Hx @ M(Hx) / (x @ Hx)) / self.inside
        return lambda r: self.null.off(M(self.null.off(r))) + on_null * self.null(r)
