"""Kronecker families in a fixed eigenbasis, where only the log-spectrum is left.

If H = (U ⊗ V)·diag(exp Y)·(U ⊗ V)ᵀ with Y read by rows, a metric A ⊗ B in that basis turns Y into
Yᵢⱼ − aᵢ − bⱼ, where a and b are the logarithms of A's and B's eigenvalues.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.optimize
import scipy.sparse
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.families import FamilyMetric, Kronecker
from kappastar.families.exp import blockwise
from kappastar.families.reading import parse_family
from kappastar.linalg.arrays import Array
from kappastar.linalg.spectral import checked_target, kappa_of_width
from kappastar.linalg.validation import asymmetry_tolerance, epsilon, symmetric_entries
from kappastar.theory.inputs import dense_spd, finite_matrix

# Widths that differ by less than this, relative to the spectrum's own, are equal but for rounding.
_RESOLUTION = 1e-12
# Coupling of this relative size between two basis vectors moves their log-eigenvalues by no more.
_COUPLING = 1e-7
# HiGHS accepts no finer tolerance.
_SIMPLEX_OPTIONS = {"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10}


@dataclass(frozen=True)
class DoubleCentring:
    residual: Array
    """E: the log-spectrum less its row and column means. No Kronecker metric changes it."""
    mismatch: float
    """‖E‖_F."""
    lower_bound: float
    """The threshold is at least exp(2‖E‖_F² / Σ|Eᵢⱼ|)."""


@dataclass(frozen=True)
class FixedBasis:
    """The best Kronecker metric in a fixed basis. No metric in another basis does better."""

    threshold: float
    log_factors: tuple[Array, Array]
    """The vectors a and b, scaled so that G ⪯ H ⪯ threshold·G."""

    def metric(self, U: ArrayLike, V: ArrayLike) -> FamilyMetric:
        """U·diag(exp a)·Uᵀ ⊗ V·diag(exp b)·Vᵀ."""
        bases, sizes = (_orthogonal(U, "U"), _orthogonal(V, "V")), map(len, self.log_factors)
        family = Kronecker(*sizes)
        if family.shape != tuple(map(len, bases)):
            raise InputError(f"U and V must have the sizes {family.shape} of the log-spectrum")
        pairs = zip(bases, self.log_factors, strict=True)
        return FamilyMetric(family, [(basis * np.exp(logs / -2)).T[None] for basis, logs in pairs])


def partial_traces(Z: Any, shape: Sequence[int]) -> tuple[Array, ...]:
    """For each factor, the trace of a symmetric Z over all the others.

    For Z = A ⊗ B and shape (m, n), they are tr(B)·A and tr(A)·B.
    """
    Z = symmetric_entries(Z, "Z")
    if np.ndim(shape) != 1:
        raise InputError(f"the shape lists the sizes of the factors, as in (10, 64), not {shape!r}")
    family = Kronecker(*shape)
    parse_family(family, Z.shape[0])
    return tuple(slot.partial_trace(Z)[0] for slot in family.slots)


def kronecker_log_spectrum(H: Any, U: ArrayLike, V: ArrayLike) -> Array:
    """The m × n log-spectrum of H, whose eigenvectors must be the columns of U ⊗ V."""
    bases, U, V = (U, V), _orthogonal(U, "U"), _orthogonal(V, "V")
    family = Kronecker(len(U), len(V))
    turn, dense = [U.T[None], V.T[None]], dense_spd(H, size=family.size)
    rotated = family.congruence(turn, dense)
    values = rotated.diagonal()
    # Rounding H couples two vectors by the entries that they meet, and rounding the basis by their
    # own eigenvalues. So a large part of H excuses no coupling within a small one.
    met = family.apply(blockwise(np.abs, turn), np.sqrt(dense.diagonal()))
    sizes = np.maximum(np.outer(met, met).clip(max=values.max()), np.maximum.outer(values, values))
    rounding = 4 * len(values) * max(map(epsilon, (H, *bases))) * sizes
    coupling = (np.abs(rotated - np.diag(values)) - rounding) / np.sqrt(np.outer(values, values))
    if coupling.max() > _COUPLING:
        raise InputError(
            f"H is not diagonal in the basis U ⊗ V: two of its vectors have a coupling of "
            f"{coupling.max():.2g}. Use `best` or `reach`, which need no shared basis"
        )
    return np.log(values).reshape(family.shape)


def double_centring(Y: ArrayLike) -> DoubleCentring:
    """The part of an m × n log-spectrum that is not of the form aᵢ + bⱼ.

    For any Z = Y − a − b, ‖E‖² = ⟨E, Z⟩ ≤ Σ|Eᵢⱼ| · width(Z)/2, which bounds the threshold.
    """
    residual = _centred(finite_matrix(Y, "the log-spectrum"))
    mismatch = float(np.linalg.norm(residual))
    width = 2 * mismatch**2 / np.abs(residual).sum() if mismatch else 0.0
    return DoubleCentring(residual, mismatch, kappa_of_width(width))


def fixed_basis_threshold(Y: ArrayLike) -> FixedBasis:
    """The least κ over the Kronecker metrics, by the linear program of Proposition 9."""
    Y = finite_matrix(Y, "the log-spectrum")
    a, b = _narrowest(Y)
    left = Y - a[:, None] - b
    return FixedBasis(kappa_of_width(np.ptp(left)), (a + left.min(), b))


def kronecker_spectral_distance(Y: ArrayLike, target: float) -> float:
    """The least ‖aᵢ + bⱼ‖_F that brings Y's width down to log(target), or inf (Definition 2).

    Y is H's log-spectrum less the start's. If the two share a Kronecker basis, this is the
    restricted complexity of the whole Kronecker family (Proposition 8).
    """
    Y, width = finite_matrix(Y, "the log-spectrum"), math.log(checked_target(target))
    if np.ptp(Y) <= width:
        return 0.0
    a, b = _narrowest(Y)
    least, slack = np.ptp(Y - a[:, None] - b), _RESOLUTION * max(np.ptp(Y), 1)
    if width < least - slack:
        return math.inf
    # The reduction to least squares is accurate for distances up to about 1.
    scale = float(np.linalg.norm(Y - Y.mean()))
    return scale * _least_move((Y - Y.mean()) / scale, max(width, least + slack) / scale)


def _centred(Y: Array) -> Array:
    rows_centred = Y - Y.mean(axis=1, keepdims=True)
    return rows_centred - rows_centred.mean(axis=0)


def _narrowest(Y: Array) -> tuple[Array, Array]:
    """The a and b that minimise the largest |Yᵢⱼ − aᵢ − bⱼ|."""
    (m, n), residual = Y.shape, _centred(Y)
    scale = np.abs(residual).max() or 1.0
    sums, ones = _incidence(m, n), scipy.sparse.csr_array(np.ones((m * n, 1)))
    solution = scipy.optimize.linprog(
        np.append(np.zeros(m + n), 1),
        scipy.sparse.block_array([[sums, -ones], [-sums, -ones]]),
        np.append(residual, -residual) / scale,
        bounds=(None, None),
        options=_SIMPLEX_OPTIONS,
    )
    if not solution.success:
        raise ArithmeticError(f"the linear program was not solved: {solution.message}")
    a, b = np.split(scale * solution.x[:-1], [m])
    return a + Y.mean(axis=1), b + Y.mean(axis=0) - Y.mean()


def _least_move(Y: Array, width: float) -> float:
    """The shortest x = (√n·a, √m·b) for which no two entries of Y − a − b differ by over `width`.

    Few of those (mn)² constraints bind, so each round keeps the ones that do and adds the worst of
    the rest. The shortest x with Cx ≥ h comes from one non-negative least-squares problem (Lawson
    and Hanson). Its length grows in every round, so no set of constraints comes back.
    """
    m, n = Y.shape
    sums = _incidence(m, n) @ scipy.sparse.diags_array(np.repeat([n**-0.5, m**-0.5], [m, n]))
    pairs, move, length = np.empty((2, 0), np.intp), np.zeros(m + n), -1.0
    while np.linalg.norm(move) > length:
        length = float(np.linalg.norm(move))
        violated = _violated_pairs(Y - (sums @ move).reshape(m, n), width)
        if not violated.size:
            break
        pairs = np.unique(np.hstack([pairs, violated]), axis=1)
        high, low = pairs
        normals = (sums[high] - sums[low]).toarray()
        gaps = Y.flat[high] - Y.flat[low] - width
        system, unit = np.vstack([normals.T, gaps]), np.append(np.zeros(m + n), 1)
        multipliers = scipy.optimize.nnls(system, unit, maxiter=100 * len(gaps))[0]
        move = normals.T @ multipliers / (1 - gaps @ multipliers)
        pairs = pairs[:, multipliers > 0]
    return length


def _violated_pairs(Z: Array, width: float) -> Any:
    """Each row's and column's extremes against the opposite extreme of all, where too far apart."""
    index = np.arange(Z.size).reshape(Z.shape)

    def largest(values: Array) -> Any:
        picks = (np.take_along_axis(index, values.argmax(i, keepdims=True), i) for i in (0, 1))
        return np.concatenate([pick.ravel() for pick in picks])

    highs, lows = largest(Z), largest(-Z)
    pairs = np.hstack(
        [np.broadcast_arrays(highs, Z.argmin()), np.broadcast_arrays(Z.argmax(), lows)]
    )
    return pairs[:, Z.flat[pairs[0]] - Z.flat[pairs[1]] > width + _RESOLUTION / 100]


def _incidence(m: int, n: int) -> Any:
    """The sparse matrix that takes (a, b) to the entries aᵢ + bⱼ, read by rows."""
    rows, columns = np.divmod(np.arange(m * n), n)
    unit = scipy.sparse.eye_array(m + n, format="csr")
    return unit[rows] + unit[m + columns]


def _orthogonal(basis: ArrayLike, name: str) -> Array:
    array = finite_matrix(basis, name)
    rows, columns = array.shape
    if rows != columns or np.abs(array.T @ array - np.eye(rows)).max() > asymmetry_tolerance(basis):
        raise InputError(f"{name} must be square with orthonormal columns, as `eigh` gives them")
    return array
