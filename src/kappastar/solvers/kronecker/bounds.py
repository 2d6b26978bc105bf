"""The best lower bound so far, bought with a fixed share of the descent's work."""

from dataclasses import replace
from itertools import islice

import numpy as np

from kappastar.certificates.witnesses import Pair
from kappastar.families import Diagonal, ExpFamily, Kronecker
from kappastar.linalg.matrix import SPDMatrix
from kappastar.solvers.blocks import thin_factors
from kappastar.solvers.iterate import Iterate
from kappastar.solvers.kronecker.descent import Descent
from kappastar.solvers.kronecker.frames import Task, Whitened
from kappastar.solvers.kronecker.restriction import Bound, largest_restriction, restricted_bound

# A restriction takes this share of the descent's products so far. The checker spends as many again.
_SHARE, _LEAST_SIZE = 0.4, 25
# The next attempt waits until the descent has done this many times the work.
_GROWTH = 1.8
# A round of the factored solver is worth about this many products, without and with solves.
_PRODUCTS_PER_ROUND, _PRODUCTS_PER_SOLVED_ROUND = 150, 10


class Bounds:
    def __init__(
        self, matrix: SPDMatrix, family: ExpFamily, tol: float, rng: np.random.Generator
    ) -> None:
        self._matrix, self._family, self._tol, self._rng = matrix, family, tol, rng
        self.best = Bound()
        self._last_offer = self._diagonal_effort = 0.0
        # No family of diagonal matrices can beat the whole diagonal family.
        is_diagonal = all(slot.size == 1 for slot in family.slots)
        seed = int(rng.integers(2**32))
        self._diagonal = (
            thin_factors(matrix, Diagonal(family.size), tol, seed) if is_diagonal else None
        )

    def improve(self, descent: Descent) -> Task[None]:
        offer = max(_SHARE * descent.products, _LEAST_SIZE)
        if offer < _GROWTH * self._last_offer:
            return
        self._last_offer = offer
        if isinstance(self._family, Kronecker):
            size = min(int(offer), largest_restriction(self._family.size))
            whitened = Whitened(self._matrix, descent.metric)
            task = restricted_bound(whitened, descent.weights, size, self._tol / 4, self._rng)
            self._keep((yield from task))
        yield from self._from_diagonal(descent.products)

    def _from_diagonal(self, products: int) -> Task[None]:
        if self._diagonal is None:
            return
        cost = _PRODUCTS_PER_ROUND if self._matrix.solve is None else _PRODUCTS_PER_SOLVED_ROUND
        for iterate in islice(self._diagonal, products // cost):
            self._keep(_as_diagonal_bound(iterate))
            yield iterate.effort - self._diagonal_effort
            self._diagonal_effort = iterate.effort
            if iterate.upper <= self.best.value * (1 + self._tol):
                self._diagonal = None
                return

    def _keep(self, bound: Bound) -> None:
        if bound.value > self.best.value:
            self.best = bound


def _as_diagonal_bound(iterate: Iterate) -> Bound:
    def witness() -> Pair | None:
        pair = iterate.witness()
        return replace(pair, on_diagonal=True) if isinstance(pair, Pair) else None

    return Bound(iterate.lower, witness)
