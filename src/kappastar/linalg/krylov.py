"""A Lanczos run that goes one product at a time, and can filter its start by any function."""

from collections.abc import Callable

import numpy as np
import scipy.linalg

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array


class Krylov:
    """The Krylov space of a symmetric operator A and a start s.

    It keeps up to `room` basis vectors, in single precision: enough for a sample of f(A)·s, and
    no part of the Ritz values. They are not reorthogonalised, which harms neither use.
    """

    def __init__(self, apply: Callable[[Array], Array], start: Array, room: int = 0) -> None:
        self._apply = apply
        self._vector, self._previous = start / scipy.linalg.norm(start), np.zeros_like(start)
        self._diagonal: list[float] = []
        self._off_diagonal = [0.0]
        self._basis = np.empty((room, len(start)), dtype=np.float32)
        self.exhausted = False

    @property
    def steps(self) -> int:
        return len(self._diagonal)

    def advance(self) -> None:
        if self.exhausted:
            return
        if self.steps < len(self._basis):
            self._basis[self.steps] = self._vector
        image = self._apply(self._vector) - self._off_diagonal[-1] * self._previous
        self._diagonal.append(float(self._vector @ image))
        image -= self._diagonal[-1] * self._vector
        length = float(scipy.linalg.norm(image, check_finite=False))
        self.exhausted = length <= UNIT_ROUNDOFF * abs(self._diagonal[-1])
        if not self.exhausted:
            self._off_diagonal.append(length)
            self._vector, self._previous = image / length, self._vector

    def extremes(self, steps: int | None = None) -> tuple[float, float]:
        """The least and greatest Ritz value, now or as they were after `steps` steps."""
        steps = min(steps or self.steps, self.steps)
        diagonal, off_diagonal, scale = self._tridiagonal(steps)
        least, greatest = (
            scipy.linalg.eigvalsh_tridiagonal(diagonal, off_diagonal, "i", (i, i), False)[0]
            for i in (0, steps - 1)
        )
        return float(scale * least), float(scale * greatest)

    def filtered(self, function: Callable[[Array], Array], parts: int = 1) -> Array:
        """Columns that sum to about f(A)·s/‖s‖. No column has two neighbouring Ritz vectors."""
        diagonal, off_diagonal, scale = self._tridiagonal(self.steps)
        values, vectors = scipy.linalg.eigh_tridiagonal(diagonal, off_diagonal)
        terms = vectors * (vectors[0] * function(scale * values))
        weights = np.stack([terms[:, part::parts].sum(axis=1) for part in range(parts)])
        # Scaled to 1, since single precision has a short range.
        largest = abs(weights).max() or 1.0
        columns = (weights / largest).astype(np.float32) @ self._basis[: self.steps]
        return largest * columns.T.astype(np.float64, order="C")

    def _tridiagonal(self, steps: int) -> tuple[Array, Array, float]:
        diagonal = np.array(self._diagonal[:steps])
        scale = float(abs(diagonal).max()) or 1.0
        return diagonal / scale, np.array(self._off_diagonal[1:steps]) / scale, scale
