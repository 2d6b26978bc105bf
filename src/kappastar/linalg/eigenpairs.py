"""A few eigenpairs at each end of the spectrum, ever more accurately.

The bottom end is found as the top end of H⁻¹ wherever H can be factored. That keeps its relative
accuracy however the rows are scaled. Whole blocks iterate, so repeated eigenvalues are not missed.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.linalg

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, symmetric_part
from kappastar.linalg.definiteness import checked_solver, not_definite
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.memory import require_memory

Apply: TypeAlias = Callable[[Array], Array]

# Up to these sizes a dense eigensolver is the cheaper way. Without a factorisation the bottom end
# would take thousands of products, so it pays for longer.
_DIRECT_SIZE, _DIRECT_SIZE_UNFACTORED = 200, 1200
# The search space holds three blocks, and iterating pays only while that is a small part of all.
_DIRECT_SIZE_PER_COLUMN = 10
# Extra columns, so that a cluster at the last wanted eigenvalue does not slow it down.
_GUARD_COLUMNS = 2
# Arrays of the block's size that are alive at once, both ends together.
_LIVE_BLOCKS = 24
_STEPS_PER_REPORT, _MAX_REPORTS = 4, 2000
# Fewer reports than this say nothing about how far a value has still to go.
_TREND_REPORTS = 4
# LAPACK's errors are relative to the largest eigenvalue, so those this far below it are redone.
_GRADE = 1e-4
_LEAST_ERROR = 256 * UNIT_ROUNDOFF


@dataclass(frozen=True)
class Eigenpairs:
    """Ritz pairs, the most extreme first. The values err towards the inside of the spectrum."""

    values: Array
    vectors: Array
    errors: Array
    """Estimates of the values' relative errors."""


def spectrum_ends(
    matrix: SPDMatrix, scaling: Array, count: int, rng: np.random.Generator
) -> tuple[Iterator[Eigenpairs], Iterator[Eigenpairs]]:
    """Ever better pairs at the top and at the bottom of S H S, where S = diag(scaling).

    Each sequence ends when rounding or a cap on the steps stops its progress.
    """
    size, solve, S = matrix.size, matrix.solve, scaling[:, None]
    width = count + _GUARD_COLUMNS
    require_memory(
        8.0 * _LIVE_BLOCKS * size * width,
        f"finding {count:,} eigenvectors of size {size:,}",
        "Choose a smaller rank",
    )
    small = _DIRECT_SIZE_UNFACTORED if solve is None else _DIRECT_SIZE
    direct = size <= max(small, _DIRECT_SIZE_PER_COLUMN * width)
    if direct and solve is None:
        matrix = SPDMatrix(matrix.toarray(), precision=matrix.precision)
        solve = checked_solver(matrix.entries, matrix.precision, 0.0)

    def times(X: Array) -> Array:
        return S * (matrix @ (S * X))

    def largest(apply: Apply) -> Iterator[Eigenpairs]:
        if direct:
            return iter([_direct(apply, size, count)])
        return _largest(apply, rng.standard_normal((size, width)), count)

    if solve is None:
        return largest(times), _smallest(
            matrix, times, S, rng.standard_normal((size, width)), count
        )

    def inverse_times(X: Array) -> Array:
        return solve(X / S) / S

    return largest(times), (_inverted(pairs, inverse_times) for pairs in largest(inverse_times))


def orthonormal(X: Array) -> Array:
    """Gram–Schmidt on independent columns. Unlike Householder's Q, it keeps tiny rows tiny."""
    for _ in range(2):
        triangle = np.linalg.qr(X, mode="r")
        X = scipy.linalg.solve_triangular(triangle, X.T, trans="T", check_finite=False).T
    return X


def _direct(apply: Apply, size: int, count: int) -> Eigenpairs:
    values, vectors = _graded_eigh(apply(np.eye(size)), count)
    return Eigenpairs(
        _above_noise(values[:count]), vectors[:, :count], np.full(count, _LEAST_ERROR)
    )


def _graded_eigh(M: Array, count: int) -> tuple[Array, Array]:
    """All eigenpairs, largest first; the first `count` stay accurate if rows differ in scale."""
    values, vectors = np.linalg.eigh(symmetric_part(M))
    values, vectors = values[::-1].copy(), vectors[:, ::-1].copy()
    sound = int(np.sum(values >= _GRADE * values[0]))
    if values[0] > 0 and sound < count:
        rest = vectors[:, sound:]
        values[sound:], rotation = _graded_eigh(rest.T @ M @ rest, count - sound)
        vectors[:, sound:] = rest @ rotation
    return values, vectors


def _above_noise(values: Array) -> Array:
    """One rounding in a vector adds this much of the largest eigenvalue to its Ritz value."""
    return np.maximum(values, values[0] * UNIT_ROUNDOFF**2)


def _inverted(pairs: Eigenpairs, inverse_times: Apply) -> Eigenpairs:
    """Pairs of H from those of H⁻¹. One more solve damps the errors that H would magnify."""
    vectors = inverse_times(pairs.vectors) / pairs.values
    # So far from its own end, the solve would bury a vector under the errors of the first.
    buried = pairs.values < pairs.values[0] * UNIT_ROUNDOFF**1.5
    vectors[:, buried] = pairs.vectors[:, buried]
    return Eigenpairs(1 / pairs.values, orthonormal(vectors), pairs.errors)


def _largest(apply: Apply, start: Array, count: int) -> Iterator[Eigenpairs]:
    # Power steps part eigenvalues of very different sizes before any sum can mix them.
    for _ in range(2):
        start = np.linalg.qr(apply(start)).Q
    for pairs in _reports(_lobpcg(apply, start, 1.0), count):
        yield Eigenpairs(_above_noise(pairs.values), pairs.vectors, pairs.errors)


def _smallest(
    matrix: SPDMatrix, times: Apply, S: Array, start: Array, count: int
) -> Iterator[Eigenpairs]:
    """The bottom end from products alone, with Jacobi's help where the diagonal is known."""
    weights = 1.0 if matrix.diagonal is None else 1 / (S * matrix.diagonal[:, None] * S)
    start = np.linalg.qr(weights * start).Q
    for pairs in _reports(_lobpcg(lambda X: -times(X), start, weights), count):
        if pairs.values[0] >= 0:
            lowest = S[:, 0] * pairs.vectors[:, 0]
            smallest = -pairs.values[0] / (lowest @ lowest)
            typical = np.linalg.norm(matrix @ start[:, 0])
            raise not_definite(smallest, float(typical), matrix.precision, matrix.shift)
        yield Eigenpairs(-pairs.values, pairs.vectors, pairs.errors)


def _reports(steps: Iterator[tuple[Array, Array, Array]], count: int) -> Iterator[Eigenpairs]:
    """Every few steps, the pairs with their errors: by the residual, or the trend if that is less.

    In a dense spectrum the residual is far too gloomy, and the error falls at least as 1/steps, so
    it is at most the gain over the second half of the steps.
    """
    history: list[Array] = []
    for step, (values, vectors, residuals) in enumerate(steps, start=1):
        if step % _STEPS_PER_REPORT:
            continue
        history.append(values)
        errors = np.linalg.norm(residuals, axis=0)
        if len(history) >= _TREND_REPORTS:
            errors = np.minimum(errors, abs(history[-1] - history[len(history) // 2 - 1]))
        # A settled pair is still in the wrong place if a later one may yet overtake it.
        reach = np.maximum.accumulate((values + errors)[::-1])[::-1]
        errors = np.maximum(
            (reach - values)[:count] / _above_noise(abs(values[:count])), _LEAST_ERROR
        )
        yield Eigenpairs(values[:count], vectors[:, :count].copy(), errors)
        if errors.max() == _LEAST_ERROR or len(history) == _MAX_REPORTS:
            return


def _lobpcg(
    apply: Apply, start: Array, weights: Array | float
) -> Iterator[tuple[Array, Array, Array]]:
    """The top Ritz values, vectors and residuals of each step of Knyazev's LOBPCG.

    The basis is kept orthonormal, so it survives convergence and invariant subspaces.
    """
    width = start.shape[1]
    basis, image = start, apply(start)
    while True:
        values, rotation = _graded_eigh(basis.T @ image, width)
        rest = rotation[:, width:]
        if rest.size:
            # What the last block spans beyond the new one: the direction of travel.
            rotation = np.hstack([rotation[:, :width], rest @ np.linalg.qr(rest[:width].T).Q])
        basis, image = basis @ rotation, image @ rotation
        residuals = image[:, :width] - basis[:, :width] * values[:width]
        yield values[:width], basis[:, :width], residuals
        fresh = _new_directions(weights * residuals, basis)
        if fresh.size:
            basis, image = np.hstack([basis, fresh]), np.hstack([image, apply(fresh)])


def _new_directions(X: Array, basis: Array) -> Array:
    """Orthonormal columns for the part of X outside the basis, less what is only rounding."""
    largest = abs(X).max(axis=0)
    X = X[:, largest > 0] / largest[largest > 0]
    for _ in range(2):
        X = X - basis @ (basis.T @ X)
        values, vectors = np.linalg.eigh(X.T @ X)
        kept = values > _LEAST_ERROR * values.max(initial=_LEAST_ERROR)
        X = X @ (vectors[:, kept] / np.sqrt(values[kept]))
    return X
