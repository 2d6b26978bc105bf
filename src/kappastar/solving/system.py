"""The right-hand sides of a solve: checked, and split into real columns of about unit size."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.linalg import norm

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.residual import Residuals
from kappastar.linalg.validation import check_unmasked, shape_of

# A projection that leaves this share of a vector has left only its rounding.
_NOTHING_LEFT = 1e-14
# Aᵀy has lost half of its digits if it is below this share of ‖A‖·‖y‖.
_CANCELLED = 1e-8
_NAME = "the right-hand side"
_PANDAS_HEADER = ". If its first 0 is the header that pandas writes, save it with header=False"


@dataclass(frozen=True)
class Column:
    """Hx = b, for one real b that has been divided by 2^`exponent`."""

    b: Array
    observations: Array | None
    """y, where b is Aᵀy."""
    exponent: int
    length: float
    """That of b without its part in the null space."""
    outside: float
    """The share of b's length that lies in the null space."""
    guess: Array | None
    """The user's guess at x, in any scale."""


class RightHandSides:
    def __init__(self, matrix: SPDMatrix, given: Any, x0: Any = None) -> None:
        B = _checked(matrix, numbers(given), given)
        self._shape, self._is_complex = (matrix.size, *B.shape[1:]), B.dtype.kind == "c"
        parts = self._real_columns(B)
        guesses: list[Any] = [None] * len(parts)
        if x0 is not None:
            if (X := numbers(x0, "x0")).shape != self._shape:
                raise InputError(f"x0 has shape {X.shape}. Give it that of x, {self._shape}")
            matrix.check_order(x0)
            guesses = [_normalised(x)[0] for x in self._real_columns(_finite(X, "x0"))]
        self.columns = [_column(matrix, *pair) for pair in zip(parts, guesses, strict=True)]

    def _real_columns(self, B: Any) -> list[Any]:
        B = B.reshape(len(B), -1)
        return [*B.real.T, *B.imag.T] if self._is_complex else list(B.real.T)

    def joined(self, solutions: list[Array]) -> Any:
        """The solutions of the columns, in the shape, type and scale of b."""
        pairs = zip(solutions, self.columns, strict=True)
        with np.errstate(over="ignore"):
            X = np.array([np.ldexp(x, column.exponent) for x, column in pairs])
        sizes = abs(X).max(axis=1)
        is_lost = (sizes < np.finfo(float).tiny / np.finfo(float).eps) & np.any(solutions, axis=1)
        if is_lost.any() or not np.isfinite(sizes).all():
            raise InputError("the solution is beyond the range of float64. Rescale b, or H")
        if self._is_complex:
            X = X[: len(X) // 2] + 1j * X[len(X) // 2 :]
        return X.T.reshape(self._shape)


def numbers(given: Any, name: str = _NAME) -> Any:
    """A real or complex array, from whatever holds one."""
    check_unmasked(given, name)
    try:
        B = np.asarray(given.toarray() if scipy.sparse.issparse(given) else given)
        B = B.astype(np.float64) if B.dtype == object else B
    except (TypeError, ValueError, RuntimeError, OverflowError) as error:
        if isinstance(error, ValueError):
            shape_of(given, name)  # which names rows of different lengths
        raise InputError(f"{name} is not an array of numbers: {error}") from None
    if B.dtype.kind not in "biufc":
        raise InputError(f"{name} holds {B.dtype} entries. Give an array of numbers")
    return B


def one_column(matrix: SPDMatrix, given: Any) -> Column:
    """For one real vector, which may come as a row."""
    B = numbers(given)
    if B.dtype.kind == "c":
        raise InputError(f"{_NAME} is complex. Give its real or its imaginary part")
    B = B.ravel() if B.ndim == 2 and 1 in B.shape else B
    return _column(matrix, _checked(matrix, B, given, several=False), None)


def _checked(matrix: SPDMatrix, B: Any, given: Any, several: bool = True) -> Any:
    rows = matrix.source.shape[0]
    if B.ndim not in (1, 1 + several) or len(B) not in (rows, matrix.size) or not B.size:
        hint = ", or several columns of them" * several
        hint += (
            ". Its vectors are the columns, so transpose it" * several * (B.shape[1:] == (rows,))
        )
        hint += _PANDAS_HEADER * bool(B.shape == (rows + 1,) and B[0] == 0)
        raise InputError(
            f"{_NAME} has shape {B.shape}. Give {'one vector of ' * (not several)}{rows:,} "
            f"numbers, one for each row of the matrix{hint}"
        )
    matrix.check_order(given, by_rows=len(B) == rows)
    return _finite(B, _NAME)


def _finite(B: Any, name: str) -> Any:
    if not np.isfinite(B).all():
        row = int(np.argwhere(~np.isfinite(B))[0, 0])
        raise InputError(
            f"{name} holds NaN or infinity, first in row {row} (counting from 0). Replace those "
            "entries"
        )
    return B


def _normalised(vector: Any) -> tuple[Array, int]:
    """Divided by a power of two, which changes no digit, and only then rounded to float64.

    With H up to 1e150, this keeps rᵀz and pᵀHp within range.
    """
    vector = vector.astype(np.result_type(vector, np.float64), copy=False)
    exponent = int(np.frexp(abs(vector).max())[1])
    return np.ldexp(vector, -exponent).astype(np.float64, copy=False), exponent


def _column(matrix: SPDMatrix, given: Any, guess: Array | None) -> Column:
    (b, exponent), observations = _normalised(given), None
    if matrix.gram and len(b) == matrix.source.shape[0]:
        b, observations = _normal_side(matrix, b), b
    whole = float(norm(b, check_finite=False))
    if matrix.null is None or not whole:
        return Column(b, observations, exponent, whole, 0.0, guess)
    outside = matrix.null.projector(b)
    length, null_length = float(norm(b - outside)), float(norm(outside))
    length *= length > _NOTHING_LEFT * whole
    if null_length > length:
        # Left in b, that part would be in every residual, and its rounding would bury the rest.
        b = b - matrix.null.basis @ (matrix.null.basis.T @ b)
    return Column(b, observations, exponent, length, null_length / whole, guess)


def _normal_side(matrix: SPDMatrix, y: Array) -> Array:
    """Aᵀy; in twice the precision if y is nearly orthogonal to A, as a fit's residuals are."""
    b = np.asarray(matrix.source.T @ y, np.float64)
    if matrix.is_operator or matrix.diagonal is None:
        return b
    has_cancelled = norm(b) <= _CANCELLED * norm(y) * abs(matrix.diagonal).sum() ** 0.5
    return Residuals(matrix)(b, y, np.zeros(matrix.size)) if has_cancelled else b
