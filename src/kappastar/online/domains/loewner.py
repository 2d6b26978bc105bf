"""Intervals in the Loewner order."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import lapack

from kappastar.linalg.arrays import Array, power, spectral, symmetric_part, whitening
from kappastar.linalg.scalars import whole_number
from kappastar.manifolds import SPD, Euclidean
from kappastar.manifolds.base import finite_array, length
from kappastar.manifolds.matrices import log_slopes
from kappastar.online.domains.base import Cut, WalledDomain, require_interior
from kappastar.online.offline import local_minimum

_OfLog = Callable[[Array, Array], tuple[float, Array]]
"""From Z's log-eigenvalues and eigenvectors: a value, and its gradient in Z's own eigenframe."""


class LoewnerInterval(WalledDomain):
    """The SPD matrices X with lower ⪯ X ⪯ upper. The centre is the bounds' geometric mean.

    The separation oracle is exact and cheap. The linear oracle is a local search from the
    Weber–Sra closed form, which is not optimal itself, and from `restarts` more starts.
    """

    space: SPD
    linear_oracle_kind = "approximate"

    def __init__(self, lower: ArrayLike, upper: ArrayLike, *, restarts: int = 1) -> None:
        self.space = SPD(len(np.atleast_1d(finite_array(lower, None, "the lower bound"))))
        self.lower = self.space.check_point(lower, "the lower bound")
        self.upper = self.space.check_point(upper, "the upper bound")
        self.restarts = whole_number(restarts, "restarts", 0)
        self.center = self.space.geodesic(self.lower, self.upper, 0.5)
        widths = self.space.log_eigenvalues(self.lower, self.upper) / 2
        self.inner_radius = require_interior(widths[0], "upper − lower must be positive definite")
        # Seen from the centre, the i-th log-eigenvalue lies between −widths[-1-i] and widths[i].
        self.outer_radius = length(np.maximum(widths, widths[::-1]))

    def separate(self, x: Array) -> Cut | None:
        # A Cholesky factorisation clears a bound for a fraction of the cost of its eigenvectors.
        for bound, sign, room in (
            (self.upper, -1, self.upper - x),
            (self.lower, 1, x - self.lower),
        ):
            if lapack.dpotrf(room)[1] and (cut := self._side(x, bound, sign)).violation > 0:
                return cut
        return None

    def wall(self, x: Array) -> Cut:
        sides = self._side(x, self.upper, -1), self._side(x, self.lower, 1)
        return max(sides, key=lambda cut: cut.violation)

    def _side(self, x: Array, bound: Array, sign: int) -> Cut:
        """The signed distance beyond one bound: a single cut mends all eigenvalues that cross it.

        Its tangent from below is a Busemann function, which is monotone in the Loewner order.
        """
        logs, vectors = self.space.log_eigenpairs(x, bound)
        beyond = sign * logs
        weights = np.maximum(beyond, 0)
        violation = length(weights)
        if violation == 0:
            weights[beyond.argmax()] = 1
        normal = self.space.spectral_gradient(x, vectors, weights * (sign / (violation or 1)))
        return Cut(normal, violation or beyond.max(), self.inner_radius, straight=True)

    def linear_oracle(self, x: Array, g: Array) -> Array:
        size = self.space.norm(x, g)
        if size == 0:
            return x
        box = _Box(self, x)
        slope = box.whitened(g / size)
        # The first start is the closed form, and the second is exact for the linearised problem.
        rng = np.random.default_rng(0)
        noise = (symmetric_part(rng.standard_normal(x.shape)) for _ in range(self.restarts - 1))
        guides = [slope, box.width @ slope @ box.width, *noise][: 1 + self.restarts]
        starts = (spectral(lambda values: (values < 0).astype(np.float64), A) for A in guides)
        return box.lowest(partial(_pairing, slope), starts)

    def project(self, x: Array) -> Array:
        """A numerical search, from x clipped into the interval; any local minimum is global."""
        box = _Box(self, x)
        inverse = np.linalg.inv(box.width)
        start = _into_unit_interval(inverse @ (np.eye(len(x)) - box.lower) @ inverse)
        return box.lowest(_half_square, [start])


class _Box:
    """The interval in the frame where x = I, as Z = lower + CWC with 0 ⪯ W ⪯ I."""

    def __init__(self, interval: LoewnerInterval, x: Array) -> None:
        self._corner = interval.lower
        self._root = np.linalg.cholesky(x)
        self._frame = whitening(x)
        self.lower = self.whitened(interval.lower)
        self.width = power(self.whitened(interval.upper - interval.lower), 0.5)

    def whitened(self, A: Array) -> Array:
        return symmetric_part(self._frame @ A @ self._frame.T)

    def lowest(self, function: _OfLog, starts: Iterable[Array]) -> Array:
        """The best local minimum of a function of log Z, in the interval's own frame."""
        size = self.width.size
        objective = partial(self._objective, function)
        optima = [
            local_minimum(Euclidean(size), objective, W.ravel(), size, _into_unit_interval)
            for W in starts
        ]
        W = min(optima, key=lambda optimum: optimum[1])[0].reshape(self.width.shape)
        side = self._root @ self.width
        return self._corner + symmetric_part(side @ W @ side.T)

    def _objective(self, function: _OfLog, flat: Array) -> tuple[float, Array]:
        width = self.width
        values, vectors = np.linalg.eigh(self.lower + width @ flat.reshape(width.shape) @ width)
        value, slope = function(np.log(values), vectors)
        frame = width @ vectors / np.sqrt(values)
        return value, (frame @ slope @ frame.T).ravel()


def _pairing(slope: Array, logs: Array, vectors: Array) -> tuple[float, Array]:
    turned = vectors.T @ slope @ vectors
    return float(turned.diagonal() @ logs), log_slopes(logs) * turned


def _half_square(logs: Array, vectors: Array) -> tuple[float, Array]:
    return float(logs @ logs) / 2, np.diag(logs)


def _into_unit_interval(W: Array) -> Array:
    square = W.reshape(math.isqrt(W.size), -1)
    return spectral(lambda values: values.clip(0, 1), square).ravel()
