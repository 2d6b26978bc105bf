"""Preconditioned conjugate gradients (Hestenes and Stiefel, 1952).

Saad, *Iterative Methods for Sparse Linear Systems*, §6.7, derives it from the Lanczos process.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kappastar.linalg.arrays import Apply, Array, Indices
from kappastar.linalg.krylov import Tridiagonal, basis_room
from kappastar.runtime.budget import Task

# From this many unknowns, each update is one compiled pass where NumPy's takes two. The product of
# any such matrix but a diagonal one is compiled anyway.
_LEAST_COMPILED = 50_000


class ConjugateGradients:
    """Ax = b, one step at a time, for a vector or for each column of a matrix.

    It begins at x = `start`, or else at zero, where `r` is b − Ax. `precondition` applies M ≈ A⁻¹.
    With `keep`, the residuals are stored while there is room, for `ritz_vectors`.
    """

    def __init__(
        self,
        times: Apply,
        r: Array,
        precondition: Apply | None = None,
        *,
        start: Array | None = None,
        keep: bool = False,
    ) -> None:
        self._times, self._precondition = times, precondition or (lambda r: r)
        self.x = np.zeros(r.shape) if start is None else start.copy()
        self.r, self.p = r.astype(np.float64), np.zeros(r.shape)
        self._scratch = np.empty(r.shape)  # a large temporary would cost its page faults each time
        self._kernels: Any = None
        if r.ndim == 1 and len(r) >= _LEAST_COMPILED:
            from kappastar.linalg import product_kernels

            self._kernels = product_kernels
        self._z: Array | None = None
        self._rz: list[Any] = []
        self._alphas: list[Any] = []
        self._room = keep * basis_room(len(r))
        self._residuals: list[Array] = []

    @property
    def steps(self) -> int:
        return len(self._alphas)

    @property
    def z(self) -> Array:
        """Mr."""
        return self._precondition_residual()

    @property
    def rz(self) -> Any:
        """rᵀz: the residual's squared length, in the norm that M defines."""
        self._precondition_residual()
        return self._rz[-1]

    @property
    def phi(self) -> float:
        """rᵀz over the next direction's squared length, which is 1 / Σⱼ (rᵀz / rⱼᵀzⱼ)."""
        return float(1 / (self.rz / np.array(self._rz)).sum())

    @property
    def last_move(self) -> float:
        """The largest change of an entry of x in the last step."""
        return float(self._alphas[-1] * max(self.p.max(), -self.p.min()))

    @property
    def reduction(self) -> Any:
        """The residual's length in the norm that M defines, as a share of the first."""
        return np.sqrt(abs(_quotient(self.rz, self._rz[0])))

    def step(self) -> bool:
        """False if rᵀz or pᵀAp was not positive: x is exact, or else M or A is not definite."""
        z, rz = self.z, self._rz[-1]
        if self.steps < self._room:
            self._residuals.append(self.r.copy())
        beta = _quotient(rz, self._rz[-2]) if self.steps else 0.0  # β = rᵀz / the last rᵀz
        if self._kernels:
            self._kernels.scale_and_add(beta, self.p, z)  # p = z + βp
        else:
            self.p *= beta
            self.p += z
        q = self._times(self.p)
        alpha = _quotient(rz, _dots(self.p, q))  # α = rᵀz / pᵀAp
        self._add(alpha, self.p, self.x)
        self._add(-alpha, q, self.r)
        self._alphas.append(alpha)
        self._z = None
        return bool(alpha > 0 if q.ndim == 1 else (alpha > 0).all())

    def _add(self, alpha: Any, change: Array, total: Array) -> None:
        if self._kernels:
            self._kernels.add_multiple(alpha, change, total)
        else:
            total += np.multiply(alpha, change, self._scratch)

    def _precondition_residual(self) -> Array:
        """Only when it is asked for, since a caller may stop on r alone."""
        if self._z is None:
            self._z = self._precondition(self.r)
            self._rz.append(_dots(self.r, self._z))
        return self._z

    def lanczos(self) -> Tridiagonal:
        """The Lanczos matrix of AM, for one vector whose steps all had α > 0.

        Its diagonal is 1/αⱼ + βⱼ₋₁/αⱼ₋₁, and beside that is √βⱼ/αⱼ.
        """
        last_rz, alphas = abs(self.rz), np.array(self._alphas)
        betas = np.append(self._rz[1:-1], last_rz) / self._rz[:-1]
        diagonal = 1 / alphas + np.append(0, (betas / alphas)[:-1])
        return Tridiagonal(diagonal, np.sqrt(betas) / alphas)

    @property
    def has_basis(self) -> bool:
        return self.steps <= self._room

    def ritz_vectors(self, indices: Indices) -> Array:
        """Those of AM for these Ritz values, as columns. Lanczos's vectors are ±rⱼ/√(rⱼᵀzⱼ)."""
        scales = (-1.0) ** np.arange(self.steps) / np.sqrt(self._rz[: self.steps])
        weights = self.lanczos().eigenpairs()[1].T[indices] * scales
        return (weights @ np.array(self._residuals)).T


def conjugate_gradients(
    times: Apply,
    B: Array,
    precondition: Apply | None = None,
    *,
    steps: int,
    rtol: float = 0.0,
    until: Callable[[Array], bool] | None = None,
) -> Task[Array]:
    """About A⁻¹B for an inner solve, with a pause after every product.

    It stops after `steps`, or once each residual has fallen by `rtol` in the preconditioner's norm,
    or once `until` accepts the residual.
    """
    run = ConjugateGradients(times, B, precondition)
    while run.steps < steps and not (until and until(run.r)) and np.any(run.reduction > rtol):
        run.step()
        yield
    return run.x


def _dots(X: Array, Y: Array) -> Any:
    return float(X @ Y) if X.ndim == 1 else np.einsum("ik,ik->k", X, Y)


def _quotient(numerator: Any, denominator: Any) -> Any:
    """Zero where a column has converged exactly."""
    if isinstance(denominator, float):
        return numerator / denominator if 0 < denominator < math.inf else 0.0
    return np.divide(numerator, denominator, np.zeros_like(numerator), where=denominator > 0)
