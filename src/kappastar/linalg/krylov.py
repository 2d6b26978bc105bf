"""The Lanczos process, one product at a time: Ritz values, their errors, and functions of A.

From v₁ = s/‖s‖ it builds an orthonormal basis of span(s, As, A²s, …), in which A is the tridiagonal
matrix with α on its diagonal and β beside it:

    βₖ₊₁vₖ₊₁ = Avₖ − αₖvₖ − βₖvₖ₋₁

Lanczos, J. Res. Natl. Bur. Stand. 45 (1950), 255. The steps are in the order that Paige found the
most stable, IMA J. Appl. Math. 10 (1972), 373.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy.linalg
from scipy.linalg.blas import dnrm2
from scipy.linalg.lapack import dptsv, dsterf

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Apply, Array
from kappastar.runtime.budget import Task, finished

_ERRORS = np.geomspace(1e-15, 1e15, 511).tolist()
# A larger basis costs more in memory than running the recurrence again does in time.
_BASIS_BYTES, _LEAST_ROOM = 2**29, 24
# Up to this many steps, finding all the Ritz values is quicker than bisecting for two.
_FEW_STEPS = 64


class End(NamedTuple):
    """The extreme eigenvalue lies beyond `value`, by a factor of at most 1 + `error`."""

    value: float
    error: float


class Tridiagonal(NamedTuple):
    """A Lanczos matrix. Its eigenvalues are the Ritz values of the operator."""

    diagonal: Array
    """α₁, …, αₖ."""
    beside: Array
    """β₂, …, βₖ₊₁: the last is the length of the next Lanczos vector, and not in the matrix."""

    def leading(self, steps: int) -> "Tridiagonal":
        """As it was after so many steps."""
        return Tridiagonal(self.diagonal[:steps], self.beside[:steps])

    def extremes(self) -> tuple[float, float]:
        """The least and greatest Ritz value."""
        if not 1 < len(self.diagonal) <= _FEW_STEPS:
            return self.ritz_value(0), self.ritz_value(len(self.diagonal) - 1)
        *entries, scale = self._scaled()
        values = dsterf(*entries)[0]
        return float(scale * values[0]), float(scale * values[-1])

    def ritz_value(self, index: int) -> float:
        *entries, scale = self._scaled()
        try:
            (value,) = scipy.linalg.eigvalsh_tridiagonal(*entries, "i", (index, index), False)
        except np.linalg.LinAlgError:  # Bisection cannot part values that agree to rounding.
            value = dsterf(*entries)[0][index]
        return float(scale * value)

    def eigenpairs(self, only: int | None = None) -> tuple[Array, Array]:
        """The Ritz values in increasing order, or `only` one, and their weights on the basis."""
        *entries, scale = self._scaled()
        if only is not None:
            with suppress(np.linalg.LinAlgError):  # as in `ritz_value`
                values, vectors = scipy.linalg.eigh_tridiagonal(*entries, False, "i", (only, only))
                return scale * values, vectors
        values, vectors = scipy.linalg.eigh_tridiagonal(*entries)
        wanted = slice(None) if only is None else [only]
        return scale * values[wanted], vectors[:, wanted]

    def quadrature(self) -> tuple[Array, Array, Array]:
        """The nodes and weights of a Gauss rule for the spectrum, as the start weighs it.

        With them comes a bound on each node's distance from an eigenvalue.
        """
        values, vectors = self.eigenpairs()
        return values, vectors[0] ** 2, abs(vectors[-1]) * self.beside[-1]

    def _scaled(self) -> tuple[Array, Array, float]:
        """LAPACK squares the entries, which could overflow or vanish."""
        scale = float(abs(self.diagonal).max()) or 1.0
        return self.diagonal / scale, self.beside[:-1] / scale, scale


def basis_room(size: int, dtype: type[np.floating] = np.float64) -> int:
    """How many vectors of a basis are worth keeping."""
    return max(_LEAST_ROOM, _BASIS_BYTES // (dtype().itemsize * size))


class Krylov:
    """The Krylov space of a symmetric operator A and a start s.

    With `inner`, a positive-definite B, it is that of A·B in the inner product of B. With `keep`
    the basis is stored while it is small, in the precision `dtype`; otherwise `filtered` and
    `ritz_vector` run the recurrence again. It is not reorthogonalised, which harms no use here.
    """

    def __init__(
        self,
        apply: Apply,
        start: Array,
        *,
        inner: Apply | None = None,
        keep: bool = False,
        dtype: type[np.floating] = np.float64,
    ) -> None:
        self._apply, self._inner, self._start = apply, inner, start
        self._alphas: list[float] = []
        self._betas = [0.0]
        self.room = keep * basis_room(len(start), dtype)
        """How many basis vectors are kept."""
        self._basis: list[Array] = []
        self._dtype = dtype
        self.exhausted = False
        length, image = self._measured(start)
        self._vector, self._image, self._previous = start / length, image / length, 0 * start

    @property
    def steps(self) -> int:
        return len(self._alphas)

    def advance(self) -> None:
        if self.exhausted:
            return
        if self.steps < self.room:
            self._basis.append(self._vector.astype(self._dtype, copy=False))
        else:
            self._basis.clear()
        # Without an inner product B, the image zₖ = Bvₖ is vₖ itself.
        w = self._apply(self._image) - self._betas[-1] * self._previous  # w = Azₖ − βₖvₖ₋₁
        alpha = float(self._image @ w)  # αₖ = zₖᵀw
        w -= alpha * self._vector  # w = w − αₖvₖ
        beta, image = self._measured(w)  # βₖ₊₁ = √(wᵀBw)
        self._alphas.append(alpha)
        self.exhausted = beta <= UNIT_ROUNDOFF * abs(alpha)
        if not self.exhausted:
            self._betas.append(beta)
            self._image = w if self._inner is None else image / beta  # first: B may return w
            w /= beta  # vₖ₊₁ = w / βₖ₊₁
            self._vector, self._previous = w, self._vector

    def advanced(self, steps: int) -> "Krylov":
        """This run, after so many more steps without a pause."""
        for _ in range(steps):
            self.advance()
        return self

    def _measured(self, vector: Array) -> tuple[float, Array]:
        """Its length in the inner product, and its image under B."""
        if self._inner is None:
            return float(dnrm2(vector)), vector
        image = self._inner(vector)
        return max(float(vector @ image), 0.0) ** 0.5, image

    def tridiagonal(self) -> Tridiagonal:
        beside = self._betas[1:] + [0.0] * self.exhausted
        return Tridiagonal(np.array(self._alphas), np.array(beside))

    def extremes(self, steps: int | None = None) -> tuple[float, float]:
        """The least and greatest Ritz value, now or as they were after `steps` steps."""
        return self.tridiagonal().leading(steps or self.steps).extremes()

    def end(self, sign: int, risk: float) -> End:
        """The top of a positive spectrum, or for sign −1 the bottom. `risk` is that of a miss.

        A Ritz value can rest for long on the wrong eigenvalue, so its rate of change says little.
        But the coefficients also bound how much weight the start can have beyond any point, and a
        random start has some on each eigenvector.
        """
        # The chance that a random unit vector has a weight below w on a given one is √(2wd/π).
        least_weight = np.pi / 2 * risk**2 / len(self._vector)
        alphas, betas = tridiagonal = self.tridiagonal()
        value = tridiagonal.ritz_value(self.steps - 1 if sign > 0 else 0)

        def is_enough(error: float) -> bool:
            distances = sign * (value * (1 + error) ** sign - alphas)
            return _weight_beyond(distances, betas) <= least_weight

        found = bisect_left(_ERRORS, True, hi=len(_ERRORS) - 1, key=is_enough)
        return End(value, _ERRORS[found])

    def filtered(self, function: Callable[[Array], Array], parts: int = 1) -> Array:
        """Columns that sum to about f(A)·s/‖s‖. No column has two neighbouring Ritz vectors."""
        values, vectors = self.tridiagonal().eigenpairs()
        terms = vectors * (vectors[0] * function(values))
        weights = np.stack([terms[:, part::parts].sum(axis=1) for part in range(parts)])
        return finished(self._combined(weights))

    def ritz_vector(self, sign: int) -> Task[Array]:
        """The unit Ritz vector at the top, or for sign −1 at the bottom."""
        weights = self.tridiagonal().eigenpairs(only=self.steps - 1 if sign > 0 else 0)[1]
        vector = (yield from self._combined(weights.T))[:, 0]
        return vector / scipy.linalg.norm(vector)

    def _combined(self, weights: Array) -> Task[Array]:
        """A column for each row of weights on the basis."""
        if self.steps <= self.room:
            largest = abs(weights).max() or 1.0  # single precision has a short range
            rows = (weights / largest).astype(self._dtype) @ np.array(self._basis)
            return largest * rows.T.astype(np.float64, order="C")
        again = Krylov(self._apply, self._start, inner=self._inner)
        columns = np.zeros((len(self._start), len(weights)))
        for weight in weights.T:
            columns += again._vector[:, None] * weight
            again.advance()
            yield
        return columns


def ritz_ranges(apply: Apply, start: Array) -> Iterator[tuple[float, float]]:
    """The extreme Ritz values after 4, 8, 12, … steps, ever further apart, until exhaustion."""
    run = Krylov(apply, start)
    while not run.exhausted:
        yield run.advanced(max(4, run.steps // 4)).extremes()


def _weight_beyond(distances: Array, betas: Array) -> float:
    """The most weight that the start vector can have beyond a point t outside the Ritz values.

    That is the Gauss-Radau weight 1/Σ pⱼ(t)² of the Lanczos polynomials, and `distances` is the
    diagonal of ±(tI − the Lanczos matrix). Solving with that matrix gives the pⱼ over the last.
    """
    last = np.zeros(len(distances))
    last[-1] = betas[-1]
    *_, ratios, failed = dptsv(distances, -betas[: max(1, len(betas) - 1)], last)
    return 1.0 if failed else float(ratios[0] ** 2 / (1 + ratios @ ratios))
