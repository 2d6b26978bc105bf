"""Bounds on the error of a solution x of Hx = b, and the certificate that claims them.

For any *correction* e, x* − x = e + H⁻¹(b − Hx − He). That residual is enclosed in twice the
precision, and `inverse` bounds the *tail* that H⁻¹ makes of it. With a good e the tail is small,
and the bound is nearly the true error, however crude the bound on H⁻¹ is.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kappastar.checker.arrays import Data
from kappastar.checker.balls import Ball
from kappastar.checker.claims import as_recorded, reading_certificate
from kappastar.checker.failure import NotDefinite, ProofError, require
from kappastar.checker.header import check_header
from kappastar.checker.inverse import LOST, Dominance, Floor, InverseBound
from kappastar.checker.rounding import Array, up
from kappastar.checker.system import System

# A claim allows for so many times the tail, so that it survives another machine's rounding.
_SPARE = 1.25
# Both this power of two and its reciprocal are normal numbers.
_MOST_EXPONENT = 1000


class Candidate:
    """One real x for one real b. They are scaled by `unit`, to make their product about 1."""

    def __init__(self, system: System, b: Array, x: Array, *, least_squares: bool) -> None:
        exponent = sum(int(np.frexp(abs(v).max())[1]) for v in (b, x)) // 2
        self.unit = 2.0 ** -max(-_MOST_EXPONENT, min(exponent, _MOST_EXPONENT))
        self._system, self._x = system, x * self.unit
        self._is_zero = _is_zero(b) and _is_zero(x)
        scaled = Ball(b * self.unit, radius=LOST * max(1.0, self.unit))
        self.residual = system.less(system.right_side(scaled, least_squares=least_squares), self._x)

    def bounds(self, inverse: InverseBound, correction: Array, *, spare: bool = False) -> Array:
        """At least |x − x*|. With `spare`, it is the claim to make."""
        system, e = self._system, correction * self.unit
        require(inverse.system is system, "the bound on H⁻¹ is for another matrix")
        r = system.less(self.residual, e)
        if system.null is None:
            tail = inverse(r.above())
        else:  # x* − y = P·M⁻¹(Pb − Ky) − Qy, for y = x + e
            size, outside = system.null.residual(r, Ball(self._x, e))
            tail = system.null.projected(inverse(size)) + outside
        # Each LOST covers x as it was scaled, or this sum.
        bounds = up(abs(e) + (_SPARE if spare else 1) * tail + 2 * LOST) / self.unit + 2 * LOST
        require(bounds.max() < math.inf, "the bound on the error overflows")
        return 0 * bounds if self._is_zero else bounds


def real_columns(X: Any) -> list[Array]:
    """Those of a vector or a matrix; if it is complex, the real parts and then the imaginary."""
    X = X.reshape(len(X), -1)
    parts = [*X.real.T, *X.imag.T] if X.dtype.kind == "c" else X.T
    return [np.ascontiguousarray(part) for part in parts]


def assembled(x: Any, bounds: Sequence[Array]) -> tuple[Array, float]:
    """Those of x's `real_columns` in its shape, and a bound on max|x − x*| / max|x| for each."""
    B = np.array(bounds)
    if x.dtype.kind == "c":
        B = up(np.hypot(*np.split(B, 2)))
    return B.T.reshape(x.shape), _relative(x, B.T)


def check_solution(A: Any, header: Data, arrays: Data, most_bytes: float = math.inf) -> System:
    """Raise `ProofError` unless the `bounds` and the `error` hold for the user's matrix."""
    check_header(header)
    with reading_certificate():
        x, b, correction, claimed = _vectors(arrays, A.shape[1])
        system = System(as_recorded(A, header, arrays)._replace(most_bytes=most_bytes), arrays)
        try:
            inverse = (Dominance if header["proof"] == "dominance" else Floor)(system, arrays)
        except NotDefinite:
            raise ProofError("the floor does not hold for this matrix") from None
        least_squares = bool(header["least_squares"])
        found = [
            Candidate(system, side, column, least_squares=least_squares).bounds(inverse, e)
            for side, column, e in zip(*map(real_columns, (b, x, correction)), strict=True)
        ]
        bounds, error = assembled(x, found)
        worst = np.unravel_index(np.argmax(bounds - claimed), x.shape)
        require(
            (claimed >= bounds).all(),
            f"it claims that x{list(map(int, worst))} is within {claimed[worst]:.12g} of the "
            f"solution, but proves only {bounds[worst]:.12g}",
        )
        stated = float(header["claim"]["error"])
        require(
            stated >= error, f"it claims an error ≤ {stated:.12g}, but proves only {error:.12g}"
        )
    return system


def _vectors(arrays: Data, size: int) -> list[Any]:
    names = "x", "b", "correction", "bounds"
    for name in names:
        require(type(arrays.get(name)) is np.ndarray, f"the array {name} is missing")
    x = arrays["x"]
    is_numbers = x.dtype in (np.float64, np.complex128) and x.ndim in (1, 2) and x.size
    require(is_numbers, "the array x has the wrong shape or type")
    require(len(x) == size, f"it is for size {len(x)}, not {size}")
    for name in names:
        array, dtype = arrays[name], np.float64 if name == "bounds" else x.dtype
        shape = (len(array), *x.shape[1:]) if name == "b" else x.shape
        fits = array.shape == shape and array.dtype == dtype
        require(fits, f"the array {name} has the wrong shape or type")
        require(np.isfinite(array).all(), f"the array {name} holds NaN or infinity")
    return [arrays[name] for name in names]


def _relative(x: Any, bounds: Array) -> float:
    """The worst of the columns. One that is exact counts as zero, even if it is zero itself."""
    largest, sizes = bounds.max(axis=0), abs(x.reshape(bounds.shape)).max(axis=0)
    # A modulus that is subnormal, or has overflowed, is not accurate.
    is_normal = (sizes > LOST) & (sizes < math.inf)
    ratios = np.where(is_normal, up(largest / np.where(is_normal, sizes, 1)) + LOST, math.inf)
    return float(np.where(largest == 0, 0.0, ratios).max())


def _is_zero(vector: Array) -> bool:
    """By its bits without the sign, since a comparison may read a subnormal number as zero."""
    return not (vector.view(np.uint64) << np.uint64(1)).any()
