"""H̃ = T H Tᵀ as computed, with a bound on how far that is from the exact one."""

from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from kappastar.checker.failure import BYTES_TO_FORM, require, require_room_to_form
from kappastar.checker.frames import FramePart, is_scaling
from kappastar.checker.given import (
    Given,
    by_content,
    magnitude_of,
    most_nonzeros_in_a_row,
    symmetrised,
    with_values,
)
from kappastar.checker.rounding import Array, dot, down, gamma, lengths, row_dots, up
from kappastar.checker.underflow import padded, padding

# What we assume of an operator: under any diagonal scaling, its products are good to this many of
# its epsilons, and its norm is at most this many times the power method's estimate.
OPERATOR_ROUNDINGS, OPERATOR_NORM = 64, 1e6
# An operator's allowance for rounding also covers padding up to this share of what it pads.
_NEGLIGIBLE_PADDING = 1e-12
# A shorter column of a frame counts as this long. Even beside the largest H, that adds nothing.
_SHORTEST_COLUMN = 1e-160
# Row sums count as at least this, so that 1% of an error is never near underflow.
_LEAST_ROW_SUM = 1e-20
# A claim about P·H·P would mislead if P took out more than single precision's rounding can explain.
_LARGEST_PROJECTION = 1e-3
# The fill of T H Tᵀ is judged from this many of its rows.
_SAMPLED_ROWS = 64


class Enclosure(NamedTuple):
    """A computed matrix or operator A, with ‖S⁻¹(H̃ − A)S⁻¹‖ ≤ `error` for S = diag(`scale`).

    S is the size that each row would have if nothing cancelled. Against that the error is small,
    however badly the rows are scaled or the frame is conditioned.
    """

    A: Any
    scale: Array
    error: float
    product_error: float
    """The same for A as a product with it rounds."""
    norm: float
    """At least ‖H̃‖."""
    nullity: int = 0
    """H̃ has at least so many eigenvalues that are exactly zero."""

    def weight(self, X: Array) -> float:
        """‖SX‖², against which the error of a product with X is measured."""
        return float(self.scale**2 @ row_dots(X, X))

    def energy(self, X: Array) -> tuple[float, float, Array]:
        """Bounds on tr(XᵀH̃X), and the computed product H̃X."""
        image = np.asarray(self.A @ X, dtype=np.float64)
        uncancelled = dot(abs(X), abs(image))
        slack = self.product_error * self.weight(X) + gamma(X.shape[1] + 2) * uncancelled
        require(slack < np.inf, "a product with the witness overflows")
        value = dot(X, image)
        return down(value - 1.01 * slack), up(value + 1.01 * slack), image

    def image_error(self, X: Array) -> float:
        """At least the distance from the computed H̃X to the exact one."""
        return 1.01 * self.product_error * self.scale.max() * self.weight(X) ** 0.5


def formed(given: Given, parts: list[FramePart]) -> Enclosure:
    """H̃ by its entries, exactly symmetric. An operator takes d products."""
    if given.is_operator:
        return _of_operator(given, parts, dense=True)
    H, scale, error, norm = _before_framing(given, parts)
    if sparse.issparse(H) and given.most_bytes < BYTES_TO_FORM * given.size**2:
        require_room_to_form(framed_entries(parts, H), given.most_bytes, "T H Tᵀ")
    A = _congruence(H, parts)
    # An entry that has overflowed on the way shows in these row sums.
    product_error = error + gamma(most_nonzeros_in_a_row(A)) * _row_sums(magnitude_of(A), [], scale)
    return _in_range(Enclosure(A, scale, error, product_error, norm, given.nullity))


def applied(given: Given, parts: list[FramePart]) -> Enclosure:
    """H̃ by products alone, so that nothing fills in."""
    if given.is_operator:
        return _of_operator(given, parts, dense=False)
    H, scale, error, norm = _before_framing(given, parts)
    H = symmetrised(H)
    # A column of a sparse frame may be longer than any of its rows.
    explicit = [T for T, _, _ in parts if isinstance(T, sparse.csr_array)]
    roundings = most_nonzeros_in_a_row(H) + sum(most_nonzeros_in_a_row(T.T) for T in explicit)
    error += gamma(roundings) * _row_sums(magnitude_of(H), parts, scale)
    T = _product(parts, given.size)
    return _in_range(
        Enclosure(T @ aslinearoperator(H) @ T.T, scale, error, error, norm, given.nullity)
    )


def for_products(given: Given, parts: list[FramePart]) -> Enclosure:
    """Forming H̃ pays only where the frame cancels: its products then round against what is left."""
    return (applied if given.is_operator or all(map(is_scaling, parts)) else formed)(given, parts)


def projection_change(given: Given) -> float:
    """At least ‖P·H·P − H‖, with the diagonal of H scaled to 1."""
    with np.errstate(all="ignore"):
        return float(_before_framing(given, [])[2])


def framed_entries(parts: list[FramePart], H: Any) -> float:
    """About how many entries `formed` stores, for a sparse H."""
    size, frames = parts[-1].matrix.shape[0], [part.matrix for part in parts]
    if not all(map(sparse.issparse, frames)):
        return size**2
    rows = np.random.default_rng(0).integers(size, size=_SAMPLED_ROWS)
    sample = sparse.eye_array(size, format="csr")[rows]
    for factor in (*reversed(frames), H, *(T.T for T in frames)):
        sample = sample @ factor
    return sample.nnz * size / _SAMPLED_ROWS


def _in_range(enclosure: Enclosure) -> Enclosure:
    # Inside this range, underflow in all that follows is far below the 1% in `gamma`.
    scale = enclosure.scale
    require(1e-50 <= scale.min() <= scale.max() <= 1e50, "H̃ has a bad diagonal")
    is_null = not enclosure.nullity or enclosure.error < _LARGEST_PROJECTION
    require(is_null, f"H does not annihilate the null basis: the residual is {enclosure.error:.2g}")
    require(enclosure.product_error < 1, "rounding or underflow swamps the matrix in this frame")
    return enclosure


def _before_framing(given: Given, parts: list[FramePart]) -> tuple[Any, Array, float, float]:
    """H as computed, S, the error of H̃ once the frame is applied, and a bound on its norm."""
    source, size = by_content(given.A), given.size
    if given.gram:
        require_room_to_form(most_nonzeros_in_a_row(source) ** 2, given.most_bytes, "AᵀA")
    H = source.T @ source if given.gram else source
    H = H.tocsr() if sparse.issparse(H) else H
    scale = np.sqrt(abs(H.diagonal()) + abs(given.shift))
    H = H + given.shift * sparse.eye_array(size) if given.shift else H
    if given.null is not None:  # A row may be empty, and any positive S is valid.
        scale = np.where(scale > 0, scale, scale.mean())
    scale = reduce(lambda x, M: M @ x, _forwards(parts), scale)

    # |H̃ − A| ≤ γ·|T||H||T|ᵀ, and the norm of a symmetric matrix is at most its row sums.
    magnitude = _uncancelled(source, given)
    largest = _row_sums(magnitude, parts, scale)
    # The shift and the symmetric part round once each; two more cover a user's rescaling of T.
    forming = 4 + (most_nonzeros_in_a_row(source.T) if given.gram else 0)
    roundings, hidden = forming + 2 * sum(part.roundings for part in parts), 0.0
    if given.null is not None:
        symmetric = symmetrised(H)
        terms = forming + most_nonzeros_in_a_row(symmetric)
        hidden = given.null.change(
            symmetric,
            lambda X: gamma(terms) * padded([magnitude], X) + 1e-300 * size * (1 + X.sum(axis=0)),
            lambda X: (padded(_forwards(parts), X).T / scale).T,
            lambda x: padded(_backwards(parts), x / scale),
        )
    error = gamma(roundings) * largest + hidden
    return H, scale, error, (1.01 * largest + hidden) * scale.max() ** 2


def _uncancelled(source: Any, given: Given) -> LinearOperator:
    """|H|, as it would be if nothing cancelled in forming it."""
    B, shift = magnitude_of(source), abs(given.shift)

    def times(X: Array) -> Array:
        return (padded([B, B.T], X) if given.gram else (B @ X + B.T @ X) / 2) + shift * X

    return LinearOperator((given.size,) * 2, times, matmat=times, dtype=np.float64)


def _forwards(parts: list[FramePart]) -> list[Any]:
    """The factors of |T|, the first on the right."""
    return [part.magnitude for part in parts]


def _backwards(parts: list[FramePart]) -> list[Any]:
    """Those of |T|ᵀ."""
    return [part.magnitude.T for part in reversed(parts)]


def _row_sums(magnitude: Any, parts: list[FramePart], scale: Array) -> float:
    """The largest of S⁻¹|T||H||T|ᵀS⁻¹, padded so that its rounding covers underflow too."""
    chain = [*_backwards(parts), magnitude, *_forwards(parts)]
    return (padded(chain, 1 / scale) / scale).max() + _LEAST_ROW_SUM


def _congruence(H: Any, parts: list[FramePart]) -> Any:
    if sparse.issparse(H) and len(parts) == 1 and is_scaling(parts[0]):
        t = parts[0].matrix.diagonal()
        if abs(t).min() > 1e-150:  # no tᵢtⱼ underflows
            H = symmetrised(H)
            values = t.repeat(np.diff(H.indptr))
            values *= t[H.indices]
            values *= H.data
            return with_values(H, values)
    for T, _, _ in parts:
        H = H.toarray() if isinstance(T, LinearOperator) and sparse.issparse(H) else H
        H = by_content(T @ (T @ H).T)
    return symmetrised(H)


def _product(parts: list[FramePart], size: int) -> Any:
    factors = [aslinearoperator(part.matrix) for part in parts]
    factors = factors or [aslinearoperator(sparse.eye_array(size))]
    return reduce(lambda below, above: above @ below, factors)


def _of_operator(given: Given, parts: list[FramePart], *, dense: bool) -> Enclosure:
    require(given.null is None, "a null space needs the entries, not an operator")
    is_short = given.A.dtype in ("f2", "f4")
    source = _at_unit_size(given.A) if is_short else given.A
    unshifted = source.T @ source if given.gram else source
    H = unshifted + given.shift * aslinearoperator(sparse.eye_array(given.size))
    T = _product(parts, given.size)
    A = symmetrised(T @ H @ T.T @ np.eye(T.shape[0])) if dense else T @ H @ T.T
    norm = _estimated_norm(A)

    # With C near T's column norms, H̃ = (TC⁻¹)(CHC)(TC⁻¹)ᵀ. What cancels there magnifies error.
    probes = np.random.default_rng(0).standard_normal((T.shape[0], 16))
    norms = np.maximum(lengths(T.T @ (probes / lengths(probes)[:, None])), _SHORTEST_COLUMN)
    C = aslinearoperator(sparse.diags_array(norms))
    unit = T @ aslinearoperator(sparse.diags_array(1 / norms))
    # A shift may cancel too, and a product has rounded against the operator's own norm by then.
    operators = [H, unshifted] if given.shift else [H]
    scaled_norm = np.max([_estimated_norm(C @ M @ C) for M in operators])
    uncancelled = scaled_norm * _estimated_norm(unit @ unit.T)
    precision = np.finfo(given.A.dtype if is_short else float).eps
    error = OPERATOR_ROUNDINGS * float(precision) * (uncancelled / norm)
    scale = np.full(T.shape[0], norm**0.5)
    enclosure = _in_range(Enclosure(A, scale, error, error, OPERATOR_NORM * norm))

    # Underflow on the way to H is set against C, and on the way from it against S.
    image = OPERATOR_NORM * np.sqrt(scaled_norm * uncancelled / norm) / norms
    before = padding(_backwards(parts), 1 / scale) * scale[0] / norms
    after = padding(_forwards(parts), image) / scale
    is_negligible = np.append(before, after).max() < _NEGLIGIBLE_PADDING
    require(is_negligible, "underflow swamps the operator in this frame")
    return enclosure


def _at_unit_size(A: LinearOperator) -> LinearOperator:
    """A, given vectors scaled by powers of two. A short float would lose small ones altogether."""

    def through(M: LinearOperator, X: Array) -> Array:
        exponents = np.frexp(abs(X).max(axis=0))[1]
        return np.ldexp(np.asarray(M @ np.ldexp(X, -exponents), np.float64), exponents)

    times, transpose_times = partial(through, A), partial(through, A.T)
    return LinearOperator(A.shape, times, transpose_times, times, np.float64, transpose_times)


def _estimated_norm(A: Any) -> Any:
    """By the power method. Only the assumption about operators uses it."""
    probe = np.random.default_rng(0).standard_normal(A.shape[0])
    for _ in range(6):
        length = lengths(probe)
        require(length < np.inf, "a product with the operator overflows")
        probe = A @ (probe / length) if length > 0 else probe
    return np.float64(lengths(probe))
