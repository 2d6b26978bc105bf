"""A few eigenpairs at each end of the spectrum, ever more accurately.

The bottom end is found as the top end of H⁻¹ wherever H can be factored. That keeps its relative
accuracy however the rows are scaled. Whole blocks iterate, so repeated eigenvalues are not missed.
The iteration is LOBPCG: Knyazev, SIAM J. Sci. Comput. 23 (2001), 517.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import scipy.linalg

from kappastar.errors import InputError
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Apply, Array, symmetric_part
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.remedies import not_definite
from kappastar.runtime.budget import Budget, cost
from kappastar.runtime.memory import require_memory

_Step: TypeAlias = tuple[Array, Array, Array]
"""Ritz values, vectors and residuals."""

# Up to these sizes a dense eigensolver is the cheaper way. Without a factorisation the bottom end
# would take thousands of products, so it pays for longer.
_DIRECT_SIZE, _DIRECT_SIZE_UNFACTORED = 200, 1200
# The search space holds three blocks, and iterating pays only while that is a small part of all.
_DIRECT_SIZE_PER_COLUMN = 10
# Extra columns, so that a cluster at the last wanted eigenvalue does not slow it down.
_GUARD_COLUMNS = 2
# Arrays of the block's size that are alive at once, both ends together.
LIVE_BLOCKS = 24
# The same for a dense eigensolver, in arrays of the size of H.
_LIVE_SQUARES = 8
_STEPS_PER_REPORT, _MAX_STEPS = 4, 8000
# From a random start, fewer steps than this say nothing about how far a value has still to go.
_STEPS_FOR_TREND = 16
# Flops of a dense eigensolver for each d³, and of a step of LOBPCG for each row and width².
_DIRECT_FLOPS, _STEP_FLOPS = 10, 120
# The first pairs cannot pause. They are begun if they will overrun a time limit by less than this.
_GRACE_SECONDS = 3.0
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
    matrix: Framed,
    count: int,
    rng: np.random.Generator,
    diagonal: Array | None = None,
    start: tuple[Array, Array] | None = None,
    accuracy: float = 0.0,
) -> tuple[Iterator[Eigenpairs], Iterator[Eigenpairs]]:
    """Ever better pairs at the top and at the bottom. The matrix is `prepared_for_pairs`.

    Without a factor, its `diagonal` preconditions the bottom end. `start` holds any number of
    vectors near those of each end, and `accuracy` is what will do. Each sequence ends when
    rounding or a cap on the steps stops its progress.
    """
    size, solve, budget = matrix.size, matrix.inverse, matrix.budget
    if is_direct(size, count):
        return _direct_ends(matrix, count, accuracy)
    width = count + _GUARD_COLUMNS
    given = [np.empty((size, 0))] * 2 if start is None else [X[:, : width - 1] for X in start]

    def filled(X: Array) -> Array:
        return np.hstack([X, rng.standard_normal((size, width - X.shape[1]))])

    def reports(steps: Iterator[_Step], X: Array) -> Iterator[Eigenpairs]:
        return _reports(steps, count, is_warm=X.shape[1] >= count)

    def largest(apply: Apply, X: Array) -> Iterator[Eigenpairs]:
        block = filled(X)
        # Power steps part eigenvalues of very different sizes before any sum can mix them.
        for _ in range(2):
            block = np.linalg.qr(apply(block)).Q
        for pairs in reports(_lobpcg(apply, block, None, budget), X):
            yield Eigenpairs(_above_noise(pairs.values), pairs.vectors, pairs.errors)

    def smallest(X: Array) -> Iterator[Eigenpairs]:
        weights = None if diagonal is None else 1 / diagonal
        block = filled(X)
        if weights is not None:
            block[:, X.shape[1] :] *= weights[:, None]
        steps = _lobpcg(lambda X: -(matrix @ X), np.linalg.qr(block).Q, weights, budget)
        for pairs in reports(steps, X):
            if pairs.values[0] >= 0:
                raise _not_definite_on(matrix, pairs.vectors[:, 0], rng)
            yield Eigenpairs(-pairs.values, pairs.vectors, pairs.errors)

    top = largest(matrix.__matmul__, given[0])
    if solve is None:
        return top, smallest(given[1])
    return top, (_inverted(pairs, solve) for pairs in largest(solve, given[1]))


def is_direct(size: int, count: int) -> bool:
    return size <= max(_DIRECT_SIZE, _DIRECT_SIZE_PER_COLUMN * (count + _GUARD_COLUMNS))


def prepared_for_pairs(matrix: SPDMatrix, count: int, budget: Budget) -> SPDMatrix:
    """The matrix, dense and factored where that is the cheaper way to `count` pairs at each end.

    It refuses a count that the memory or the time limit cannot hold, before any work is done.
    """
    size, width = matrix.size, count + _GUARD_COLUMNS
    job, direct = f"finding {count:,} eigenvectors of size {size:,}", is_direct(size, count)
    columns = max(LIVE_BLOCKS * width, _LIVE_SQUARES * size * direct)
    require_memory(8.0 * size * columns, job, "Choose a smaller rank")
    steps = 2 * (_STEPS_PER_REPORT + 2)  # at both ends, until the first pairs
    work = cost(
        flops=2 * _DIRECT_FLOPS * size**3 if direct else steps * _STEP_FLOPS * size * width**2
    )
    if work > _GRACE_SECONDS and not budget.affords(work - _GRACE_SECONDS):
        raise InputError(
            f"{job} takes about {work:,.0f} s before it has any answer, which is past the time "
            "limit. Choose a smaller rank, or raise the limit"
        )
    matrix = matrix.prepared(budget)
    if (direct or size <= _DIRECT_SIZE_UNFACTORED) and matrix.inverse is None:
        budget.charge(matrix.product_cost(size))
        return SPDMatrix(matrix.toarray(), precision=matrix.precision).checked()
    return matrix


def orthonormal(X: Array) -> Array:
    """Gram–Schmidt on independent columns. Unlike Householder's Q, it keeps tiny rows tiny."""
    for _ in range(2):
        triangle = np.linalg.qr(X, mode="r")
        X = scipy.linalg.solve_triangular(triangle, X.T, trans="T", check_finite=False).T
    return X


def _direct_ends(
    matrix: Framed, count: int, accuracy: float
) -> tuple[Iterator[Eigenpairs], Iterator[Eigenpairs]]:
    least_errors, solve = np.full(count, _LEAST_ERROR), matrix.inverse

    def eigenpairs(M: Array) -> tuple[Array, Array]:
        matrix.budget.charge(cost(calls=5, numbers=20 * M.size, flops=_DIRECT_FLOPS * len(M) ** 3))
        values, vectors = _graded_eigh(M, count)
        return _above_noise(values), vectors

    values, vectors = eigenpairs(matrix.toarray())
    top = Eigenpairs(values[:count], vectors[:, :count], least_errors)
    errors = _LEAST_ERROR * values[0] / values[::-1][:count]
    if solve is None or errors[0] <= accuracy:
        bottom = Eigenpairs(values[::-1][:count], vectors[:, ::-1][:, :count], errors)
    else:
        values, vectors = eigenpairs(solve(np.eye(matrix.size)))
        bottom = _inverted(Eigenpairs(values[:count], vectors[:, :count], least_errors), solve)
    return iter([top]), iter([bottom])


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


def _not_definite_on(matrix: Framed, vector: Array, rng: np.random.Generator) -> InputError:
    """The error for a vector of the frame on which H has no curvature, in H's own terms."""
    H = matrix.matrix
    if H.diagonal is not None:
        return H.refusal()
    x, z = matrix.frame.whiten(vector, transpose=True), rng.standard_normal(len(vector))
    smallest, typical = x @ (H @ x) / (x @ x), np.linalg.norm(H @ z) / np.linalg.norm(z)
    return not_definite(float(smallest), float(typical), matrix.precision, matrix.shift)


def _reports(steps: Iterator[_Step], count: int, is_warm: bool) -> Iterator[Eigenpairs]:
    """Every few steps, the pairs with their errors: by the residual, or the trend if that is less.

    In a dense spectrum the residual is far too gloomy, and the error falls at least as 1/steps, so
    it is at most the gain over the second half of the steps.
    """
    history: list[Array] = []
    for step, (values, vectors, residuals) in enumerate(steps, start=1):
        history.append(values)
        if step % _STEPS_PER_REPORT:
            continue
        errors = np.linalg.norm(residuals, axis=0)
        if is_warm or step >= _STEPS_FOR_TREND:
            errors = np.minimum(errors, abs(history[-1] - history[step // 2 - 1]))
        # A settled pair is still in the wrong place if a later one may yet overtake it.
        reach = np.maximum.accumulate((values + errors)[::-1])[::-1]
        errors = np.maximum(
            (reach - values)[:count] / _above_noise(abs(values[:count])), _LEAST_ERROR
        )
        yield Eigenpairs(values[:count], vectors[:, :count].copy(), errors)
        if errors.max() == _LEAST_ERROR or step >= _MAX_STEPS:
            return


def _lobpcg(apply: Apply, start: Array, weights: Array | None, budget: Budget) -> Iterator[_Step]:
    """The top Ritz values, vectors and residuals of each step of Knyazev's LOBPCG.

    The basis is kept orthonormal, so it survives convergence and invariant subspaces. Memory
    bounds its speed, so it is held by rows, in arrays that every step uses again.
    """
    size, width = start.shape
    basis, image, spare = (np.empty((3 * width, size)) for _ in range(3))
    basis[:width], image[:width], rows = start.T, apply(start).T, width
    while True:
        budget.charge(cost(calls=10, numbers=start.size, flops=_STEP_FLOPS * start.size * width))
        values, rotation = _graded_eigh(basis[:rows] @ image[:rows].T, width)
        rest = rotation[:, width:]
        if rest.size:
            # What the last block spans beyond the new one: the direction of travel.
            rotation = np.hstack([rotation[:, :width], rest @ np.linalg.qr(rest[:width].T).Q])
        kept = rotation.shape[1]
        np.matmul(rotation.T, basis[:rows], out=spare[:kept])
        np.matmul(rotation.T, image[:rows], out=basis[:kept])
        basis, image, spare = spare, basis, image
        residuals = np.multiply(basis[:width], -values[:width, None], out=spare[:width])
        residuals += image[:width]
        yield values[:width], basis[:width].T, residuals.T
        if weights is not None:
            residuals *= weights
        fresh = _new_directions(residuals, basis[:kept], spare[width:])
        rows = kept + len(fresh)
        if fresh.size:
            basis[kept:rows] = fresh
            image[kept:rows] = apply(np.ascontiguousarray(fresh.T)).T


def _new_directions(X: Array, basis: Array, scratch: Array) -> Array:
    """Orthonormal rows for the part of X outside the basis, less what is only rounding.

    X is overwritten, and so is `scratch`, which has twice as many rows.
    """
    largest = np.maximum(X.max(axis=1), -X.min(axis=1))
    X /= np.where(largest > 0, largest, 1)[:, None]
    for result in np.split(scratch, 2):
        X -= np.matmul(X @ basis.T, basis, out=result[: len(X)])
        values, vectors = np.linalg.eigh(X @ X.T)
        kept = values > _LEAST_ERROR * values.max(initial=_LEAST_ERROR)
        X = np.matmul((vectors[:, kept] / np.sqrt(values[kept])).T, X, out=result[: kept.sum()])
    return X
