"""The one estimator of extreme eigenvalues: what "estimated" means wherever we say it.

Lanczos runs from a random start. Its Ritz values lie inside the spectrum, and its coefficients
bound the weight that the start can have beyond any point. So each end holds unless the start all
but missed an extreme eigenvector, which has a chance of at most `risk`.
"""

import math

import numpy as np

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Apply, Array
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.deflated import Deflated
from kappastar.linalg.framed import Symmetric
from kappastar.linalg.krylov import End, Krylov
from kappastar.runtime.budget import Budget, Task, finished

# The chance that one end of one estimate misses an eigenvalue. The work grows as its logarithm.
RISK = 3e-3
# Looking at the Ritz values costs about this many steps on a small matrix. Later looks are this
# share of the run apart, which is the most that it can overshoot by.
_LEAST_STEPS, _GROWTH = 8, 0.2
# Enough for the bottom of a spectrum with κ = 1e7 from products alone.
_MAX_STEPS = 30_000
# An error beyond this is put into the estimates, so that `accuracy` stays a small slack.
_COARSEST = 0.1
# Rounding leaves an eigenvalue uncertain by about this many roundings of the largest, and the
# largest itself by a hundred times as many, from the sums in its products.
_NOISE_ROUNDINGS, _LEAST_NOISE_RATIO = 8, 100


class Extremes:
    """The least and greatest eigenvalue of a positive-definite matrix, refined on demand.

    With a factor, the bottom is the top of the inverse. Without, one run serves both ends. A
    preconditioner M, given as a function, makes them the eigenvalues of M·H. A null space that the
    matrix knows of is left out.
    """

    def __init__(
        self,
        matrix: Symmetric,
        rng: np.random.Generator,
        *,
        risk: float = RISK,
        preconditioner: Apply | None = None,
        keep_vectors: bool = False,
    ) -> None:
        self.matrix, self._risk = matrix, risk
        self.is_singular = False
        """Whether the bottom has sunk into the rounding of the products, or below zero."""
        start = rng.standard_normal(matrix.size)
        self._even_above = 0.0
        self._definite = definite = matrix if matrix.null_vectors is None else Deflated(matrix)
        if preconditioner is not None:
            if isinstance(definite, Deflated):
                preconditioner = definite.preconditioned(preconditioner)
            start, self._even_above = _preconditioned_start(matrix, preconditioner, start)
        self._direct = Krylov(definite.__matmul__, start, inner=preconditioner, keep=keep_vectors)
        self._costs = {self._direct: matrix.product_cost()}
        self._inverse = None
        if preconditioner is None and definite.inverse is not None:
            self._inverse = Krylov(definite.inverse, start, keep=keep_vectors)
            self._costs[self._inverse] = matrix.solve_cost()
        for run in self._costs:
            finished(self._advance(run))

    @property
    def steps(self) -> int:
        """The products with the matrix so far."""
        return self._direct.steps

    @property
    def ratio(self) -> float:
        """The ratio of the Ritz values, which is never above κ."""
        return max(1.0, self.top.value / self.bottom.value)

    @property
    def error(self) -> float:
        """How far κ may be above `ratio`."""
        top, bottom = self._errors()
        return (1 + top) * (1 + bottom) - 1

    @property
    def upper(self) -> float:
        return self.ratio * (1 + self.error)

    @property
    def noise(self) -> float:
        """The accuracy that rounding allows."""
        if self._inverse is not None:
            return _NOISE_ROUNDINGS * UNIT_ROUNDOFF * _LEAST_NOISE_RATIO
        roundings = _NOISE_ROUNDINGS * (self.ratio + _LEAST_NOISE_RATIO)
        return min(_COARSEST, roundings * self.matrix.precision)

    def ends(self) -> tuple[float, float, float]:
        """A bottom, a top, and one accuracy that widens them to just the range estimated."""
        top, bottom = self._errors()
        accuracy = min(_COARSEST, max(top, bottom) / 2)
        return (
            self.bottom.value / (1 + bottom) * (1 + accuracy),
            self.top.value * (1 + top) / (1 + accuracy),
            accuracy,
        )

    def improve(self) -> Task[bool]:
        """Work a little where it gains most. Returns False if nothing more can be gained."""
        if self._inverse is None:
            errors = {self._direct: max(self.top.error, self.bottom.error)}
        else:
            errors = {self._direct: self.top.error, self._inverse: self.bottom.error}
        useful = [
            run
            for run, error in errors.items()
            if error > self.noise and not run.exhausted and run.steps < _MAX_STEPS
        ]
        if not useful or self.is_singular:
            return False
        yield from self._advance(max(useful, key=lambda r: errors[r] / (r.steps * self._costs[r])))
        return True

    def refine(self, error: float, give_up: float = math.inf) -> Task[None]:
        """Improve until κ is known to this relative error, or known to be above `give_up`."""
        while self.error > error and self.ratio < give_up and (yield from self.improve()):
            pass

    def settle(self, error: float, budget: Budget, give_up: float = math.inf) -> "Extremes":
        """Like `refine`, with no pause, but only until the time is up."""
        for _ in self.refine(error, give_up):
            if budget.expired:
                break
        return self

    def vector(self, sign: int) -> Task[Array]:
        """The unit Ritz vector at the top, or for sign −1 at the bottom."""
        if sign > 0 or self._inverse is None:
            vector = yield from self._direct.ritz_vector(sign)
            if sign > 0 or self._definite is self.matrix:
                return vector
            # Beside a null space, a bound from y rests on H·y, which magnifies its errors.
            times, rtol = self._definite.__matmul__, self.bottom.error**0.5 / 10
            vector = yield from conjugate_gradients(times, vector, steps=2 * self.steps, rtol=rtol)
            return vector / np.linalg.norm(vector)
        assert self._definite.inverse is not None
        # One more solve damps the errors that the matrix would magnify.
        vector = yield from self._inverse.ritz_vector(1)
        vector = self._definite.inverse(vector) * self.bottom.value
        return vector / np.linalg.norm(vector)

    def vectors(self) -> tuple[Array, Array]:
        """Those at the top and at the bottom."""
        return finished(self.vector(1)), finished(self.vector(-1))

    def _errors(self) -> tuple[float, float]:
        return max(self.top.error, self.noise), max(self.bottom.error, self.noise)

    def _end(self, run: Krylov, sign: int) -> End:
        evenness = (
            min(1.0, abs(run.extremes()[sign > 0]) / self._even_above) if self._even_above else 1
        )
        return run.end(sign, self._risk * evenness**0.5)

    def _advance(self, run: Krylov) -> Task[None]:
        for _ in range(max(_LEAST_STEPS, int(_GROWTH * run.steps))):
            run.advance()
            yield
        end = self._end(run, 1)
        if run is self._inverse:
            self.bottom = End(1 / end.value, end.error)
            return
        self.top = end
        if self._inverse is None:
            bottom = self._end(run, -1)
            zero = _NOISE_ROUNDINGS * self.matrix.precision * abs(self.top.value)
            self.is_singular = bottom.value <= zero
            self.bottom = End(zero, 0.0) if self.is_singular else bottom


def _preconditioned_start(
    matrix: Symmetric, preconditioner: Apply, gaussian: Array
) -> tuple[Array, float]:
    """A start r, and the λ₀ for which it weighs an eigenvalue λ by at least λ/λ₀ of an even share.

    In the inner product of M no start is even. But an eigenvector v of M^½ H M^½ has
    vᵀMv ≥ λ/‖H‖, which is sharpest once H has a unit diagonal.
    """
    roots = 1.0 if matrix.diagonal is None else np.sqrt(matrix.diagonal)
    run = Krylov(lambda x: matrix @ (x / roots) / roots, gaussian).advanced(_LEAST_STEPS)
    start = roots * gaussian
    return start, run.extremes()[1] * float(start @ preconditioner(start)) / matrix.size
