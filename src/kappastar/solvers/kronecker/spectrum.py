"""Both ends of the whitened spectrum, by Lanczos: as estimates of κ, and as samples."""

import math

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.linalg.krylov import Krylov
from kappastar.solvers.kronecker.frames import Task, Whitened

_STEPS_PER_PAUSE = 8
# A polynomial tells the bottom of the spectrum from the rest once its degree is a few times √κ.
_LEAST_STEPS, _STEPS_PER_ROOT_KAPPA = 4, 2.0
# With a factorisation both ends are top ends, and this many steps do for any κ.
_STEPS_WITH_SOLVES = 8
# Such a step costs as much as this many products.
_EFFORT_WITH_SOLVES = 3
# Finding an outlier that is ε beyond the rest takes about 1/√ε times this share of those steps,
# and until then the Ritz values can look settled. Only so many multiples are worth the wait.
_OUTLIER_SHARE, _MOST_MULTIPLES = 0.4, 10.0
# Enough for κ up to about 1e7 from products alone.
_MAX_STEPS = 20_000


def resolving_steps(whitened: Whitened, kappa: float) -> int:
    if whitened.matrix.solve is not None:
        return _STEPS_WITH_SOLVES
    return _LEAST_STEPS + int(_STEPS_PER_ROOT_KAPPA * math.sqrt(kappa))


class Spectrum:
    """One Lanczos run on H̃ for both ends or, where H is factored, a second on H̃⁻¹."""

    def __init__(self, whitened: Whitened, start: Array, room: int = 0) -> None:
        self.whitened = whitened
        self._forward = Krylov(whitened.times, start, keep=room > 0, dtype=np.float32)
        factored = whitened.matrix.solve is not None
        self._backward = (
            Krylov(whitened.solve, start, keep=room > 0, dtype=np.float32) if factored else None
        )
        self.steps = 0
        self.bottom = self.top = 1.0
        self.error = math.inf
        """An estimate of the relative error at either end."""
        self.is_singular = False
        """Whether the bottom has sunk into the rounding of the products, or below zero."""

    @property
    def kappa(self) -> float:
        """Ritz values err inwards, so the true κ is no smaller."""
        return self.top / self.bottom

    def advance(self, steps: int | None = None) -> Task[None]:
        # Reading the Ritz values takes time in proportion to the steps so far.
        steps = steps or max(_STEPS_PER_PAUSE, self.steps // 16)
        runs = [run for run in (self._forward, self._backward) if run is not None]
        effort = self.whitened.effort * (1 if self._backward is None else _EFFORT_WITH_SOLVES)
        for step in range(steps):
            if step % _STEPS_PER_PAUSE == 0:
                yield min(steps - step, _STEPS_PER_PAUSE) * effort
            for run in runs:
                run.advance()
        self.steps += steps
        self.bottom, self.top = self._ends(self.steps)
        # In a dense spectrum the error falls as 1/steps², so it is less than this recent gain.
        earlier_bottom, earlier_top = self._ends(2 * self.steps // 3)
        self.error = max(earlier_bottom / self.bottom - 1, self.top / earlier_top - 1, 0.0)
        if self._forward.exhausted:
            self.error = 0.0

    def is_settled(self, accuracy: float) -> bool:
        multiples = min(_OUTLIER_SHARE / math.sqrt(accuracy), _MOST_MULTIPLES)
        resolved = self.steps >= multiples * resolving_steps(self.whitened, self.kappa)
        hopeless = self.is_singular or self.steps >= _MAX_STEPS
        return hopeless or self._forward.exhausted or (resolved and self.error <= accuracy)

    def samples(self, power: float, parts: int) -> tuple[Array, Array]:
        """H̃^(p/2)·s and H̃^(−p/2)·s for the start s, each in several columns and of norm 1."""

        def high(values: Array) -> Array:
            return (np.maximum(values, 0) / values.max()) ** (power / 2)

        def low(values: Array) -> Array:
            return (self.bottom / np.maximum(values, self.bottom)) ** (power / 2)

        X = self._forward.filtered(high, parts)
        if self._backward is None:
            Y = self._forward.filtered(low, parts)
        else:
            Y = self._backward.filtered(high, parts)
        return X / np.linalg.norm(X), Y / np.linalg.norm(Y)

    def _ends(self, steps: int) -> tuple[float, float]:
        bottom, top = self._forward.extremes(steps)
        if self._backward is not None:
            return min(1 / self._backward.extremes(steps)[1], top), top
        noise = self.whitened.matrix.precision * abs(top) + float(np.finfo(float).tiny)
        self.is_singular |= bottom <= noise
        return max(bottom, noise), max(top, noise)
