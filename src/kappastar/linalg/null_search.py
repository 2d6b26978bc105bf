"""From the user's `nullspace` option to a basis that H annihilates."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from kappastar.checker.nullspace import unit_residuals
from kappastar.errors import InputError
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.described import Described
from kappastar.linalg.digits import SIX_DIGITS, entry_error
from kappastar.linalg.null_vectors import (
    FIRST_BLOCK,
    MOST_VECTORS,
    NEGATIVE,
    ZERO_ROUNDINGS,
    NotFound,
    null_vectors,
)
from kappastar.linalg.nullspace import FEW_VECTORS, NullSpace
from kappastar.linalg.validation import dense_columns, shape_of

# A residual up to this power of the precision is rounding: 2e-5 in single precision.
_RESIDUAL_EXPONENT = 0.68
# The rows of an operator are measured by so many products, which may miss by this factor.
_PROBES, _PROBE_SLACK = 8, 2
# Up to this size a dense eigensolver takes a few seconds.
_DENSE_SIZE = 2000
# Small components are searched together, in groups of about this many unknowns.
_GROUP = 128
# A link below this share of a diagonal entry may cut a graph in two, to double precision.
_FIRM_LINK = 1e-8
# Entries of an echelon basis below this may be the noise of a vector with a small support.
_STRAY_ENTRY = 1e-7
# The Gram matrix of a basis with a larger condition number is too near to singular to factor.
_SKEW_BASIS = 1e6


class NotNull(InputError):
    """H does not annihilate the basis. The caller adds the remedy."""


def null_space_of(matrix: Described, option: Any) -> NullSpace | None:
    """For a basis, "constant" or "auto"; None if there is no direction to leave out."""
    if not isinstance(option, str):
        null = _given(matrix, option)
    elif option.lower() == "constant":
        null = _checked(matrix, NullSpace.of_labels(_components(matrix) + 1, "constant"))
    elif option.lower() == "auto":
        if matrix.is_operator:
            raise InputError('nullspace="auto" needs the entries. For an operator, give a basis')
        null = found_null_space(matrix)
    else:
        raise InputError(f'the null space must be a basis, "constant" or "auto", not {option!r}')
    if null is not None and null.dimension == matrix.size:
        raise InputError("the matrix is zero, so it has no nonzero spectrum. Check the input")
    return null


def _given(matrix: Described, basis: Any) -> NullSpace | None:
    if shape_of(basis, "the null space") == (matrix.size, 0):
        return None
    Z = dense_columns(basis, "the null space")
    if len(Z) != matrix.size:
        hint = " Its vectors are the columns, so transpose it." * (Z.shape[1] == matrix.size)
        raise InputError(f"the null space has {len(Z):,} rows, but H has {matrix.size:,}.{hint}")
    lengths = np.linalg.norm(Z, axis=0)
    Z = Z / np.where(lengths > 0, lengths, 1)
    if (rank := np.linalg.matrix_rank(Z)) < Z.shape[1]:
        raise InputError(
            f"the {Z.shape[1]} vectors of the null space span only {rank} directions. Drop the "
            "dependent ones"
        )
    Z = _orthonormal(Z)
    if not matrix.is_operator:
        Z = _tidied(matrix.entries, matrix.precision, Z)
    return _checked(matrix, NullSpace(Z, "given"))


def _components(matrix: Described) -> Indices:
    if matrix.is_operator:  # whose graph cannot be seen
        return np.zeros(matrix.size, np.intp)
    return connected_components(scipy.sparse.csr_array(matrix.entries), directed=False)[1]


def _residuals(matrix: Described, Z: Any) -> tuple[Array, Array]:
    """For each vector, Hz over what it would be if nothing cancelled: in norm, and in any row.

    The norm is at a unit diagonal. Alone, it would overlook bad rows among many or heavy ones.
    """
    if matrix.is_operator:
        return _probed_residuals(matrix, Z.toarray() if scipy.sparse.issparse(Z) else Z)
    H = matrix.entries
    sizes = abs(H).sum(axis=1)
    if not scipy.sparse.issparse(Z):  # A computed basis has noise on every row.
        return unit_residuals(H, Z), _worst_rows(H @ Z, sizes, Z)
    # These are the constants of whole components.
    by_row = abs(H @ np.ones(matrix.size)) / np.where(sizes > 0, sizes, 1)
    return unit_residuals(H, Z), ((Z != 0) * by_row[:, None]).max(axis=0).toarray().ravel()


def _probed_residuals(matrix: Described, Z: Array) -> tuple[Array, Array]:
    """Random signs keep the terms of a product from cancelling."""
    signs = np.random.default_rng(0).standard_normal((matrix.size, _PROBES))
    sizes = _PROBE_SLACK * np.sqrt(((matrix @ signs) ** 2).mean(axis=1))
    diagonal = sizes if matrix.diagonal is None else abs(matrix.diagonal)
    least = diagonal[diagonal > 0].min(initial=1)
    roots = np.sqrt(np.where(diagonal > 0, diagonal, least))[:, None]
    images = matrix @ Z
    by_norm = np.linalg.norm(images / roots, axis=0) / np.linalg.norm(Z * roots, axis=0)
    return by_norm / _PROBE_SLACK, _worst_rows(images, sizes, Z)


def _worst_rows(images: Array, sizes: Array, Z: Array) -> Array:
    return (abs(images) / np.where(sizes > 0, sizes, 1)[:, None]).max(axis=0) / abs(Z).max(axis=0)


def _checked(matrix: Described, null: NullSpace) -> NullSpace:
    """The matrix and the basis may each have been written with six digits."""
    by_norm, by_row = _residuals(matrix, null.basis)
    written = SIX_DIGITS * (2 if null.origin == "given" else 1)
    # One row may lose more digits in assembly than all do on average.
    for residuals, exponent in ((by_norm, _RESIDUAL_EXPONENT), (by_row, 0.5)):
        if residuals.max() <= (allowed := max(written, matrix.precision**exponent)):
            continue
        what = "the given null space"
        if null.origin != "given":
            row = null.basis[:, [int(residuals.argmax())]].nonzero()[0][0]
            what = f"the constant vector on the component of row {row} (counting from 0)"
        raise NotNull(
            f"H does not annihilate {what}: at a unit diagonal the relative residual is "
            f"{residuals.max():.2g}, where rounding explains {allowed:.1g}"
        )
    return _with_residual(matrix, null, max(by_norm.max(), by_row.max()))


def _with_residual(matrix: Described, null: NullSpace, residual: float) -> NullSpace:
    is_rounding = residual <= ZERO_ROUNDINGS * matrix.precision
    return null if is_rounding else replace(null, residual=float(residual))


def found_null_space(matrix: Described) -> NullSpace | None:
    """What "auto" finds in the entries; None if H is definite. Otherwise it raises `NotFound`."""
    assert matrix.diagonal is not None
    H, labels = matrix.entries, _components(matrix)
    if matrix.diagonal.min() < 0:
        raise NotFound(NEGATIVE)
    error = 0.0 if matrix.shift else entry_error(matrix.source, is_square=not matrix.gram)
    # A graph may have thousands of components, so their constants are taken out first.
    by_norm, by_row = _residuals(matrix, NullSpace.of_labels(labels + 1, "auto").basis)
    is_exact = by_norm <= ZERO_ROUNDINGS * matrix.precision
    is_exact &= by_row <= max(SIX_DIGITS, matrix.precision**0.5)
    is_null = is_exact | (by_row <= error)
    if (is_exact & (np.bincount(labels) > 2)).any() and (is_exact == is_null).all():
        error = 0.0  # Rounded entries would not have cancelled.
    constants = np.where(is_null, np.cumsum(is_null), 0)[labels]
    null = NullSpace.of_labels(constants, "auto") if is_null.any() else None
    is_coarse = error > 0 or matrix.precision > np.finfo(np.float64).eps
    if not ((is_coarse or is_null.all()) and _is_laplacian(H, 0 if is_coarse else _FIRM_LINK)):
        # An error in A moves a zero eigenvalue of AᵀA by only its square.
        null = _completed(matrix, labels, null, error**2 if matrix.gram else error)
    if null is None:
        return None
    return _with_residual(matrix, null, unit_residuals(H, null.basis).max())


def _is_laplacian(H: Any, weakest_link: float) -> bool:
    """Perhaps a grounded one. Its null vectors are constants, and any others would be rounding."""
    links, diagonal = scipy.sparse.coo_array(H), H.diagonal()
    is_link = (links.row != links.col) & (links.data != 0)
    are_firm = (links.data < -weakest_link * diagonal[links.row])[is_link].all()
    return bool(are_firm and (H.sum(axis=1) >= -2 * SIX_DIGITS * diagonal).all())


def _completed(
    matrix: Described, labels: Indices, constants: NullSpace | None, error: float
) -> NullSpace | None:
    """The constants and all other null vectors. Many are held sparse, each on its component."""
    assert matrix.diagonal is not None
    H = held = matrix.entries
    precision, known = matrix.precision, scipy.sparse.csr_array((matrix.size, 0))
    if constants is not None:
        diagonal = np.where(matrix.diagonal > 0, matrix.diagonal, 1.0)
        held, known = pinned(H, constants.pins(diagonal), diagonal), constants.basis

    def basis(H: Any, known: Any, others: Array) -> Array:
        return _tidied(H, precision, _orthonormal(np.hstack([known.toarray(), others])))

    splits = matrix.is_sparse and matrix.size > _DENSE_SIZE and labels.any()
    try:
        widest = FIRST_BLOCK if splits else MOST_VECTORS
        if not (others := null_vectors(held, precision, error, _DENSE_SIZE, widest)).size:
            return constants
        if not splits or known.shape[1] <= FEW_VECTORS:
            return NullSpace(basis(H, known, others), "auto")
    except NotFound as failure:
        if not (splits and failure.is_too_large):
            raise
    groups, blocks = _groups(labels), []
    for rows in groups:
        own = _columns_in_use(known[rows])
        others = null_vectors(_part(held, rows), precision, error, 2 * _GROUP, MOST_VECTORS)
        blocks.append(
            scipy.sparse.csr_array(basis(_part(H, rows), own, others) if others.size else own)
        )
    Z = scipy.sparse.block_diag(blocks, "csr")[np.argsort(np.concatenate(groups))]
    return NullSpace(Z, "auto") if Z.shape[1] else None


def _groups(labels: Indices) -> list[Indices]:
    """The rows of whole components, in rising order: a large one alone, and small ones together."""
    sizes = np.bincount(labels)
    is_large = sizes >= _GROUP
    small_groups = np.cumsum(sizes * ~is_large) // _GROUP
    group = np.where(is_large, sizes.sum() + np.arange(len(sizes)), small_groups)[labels]
    order = np.argsort(group, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(group[order])) + 1)


def _part(H: Any, rows: Indices) -> Any:
    """The block of whole components. SciPy would take time for every column of H."""
    block = H[rows]
    block.eliminate_zeros()
    columns = np.searchsorted(rows, block.indices)
    return scipy.sparse.csr_array((block.data, columns, block.indptr), (len(rows), len(rows)))


def _columns_in_use(Z: Any) -> Any:
    used, columns = np.unique(Z.indices, return_inverse=True)
    return scipy.sparse.csr_array((Z.data, columns, Z.indptr), (Z.shape[0], len(used)))


def pinned(H: Any, pins: Indices, diagonal: Array) -> Any:
    """H with `diagonal` added to its own at the pins."""
    added = np.zeros(len(diagonal))
    added[pins] = diagonal[pins]
    return H + scipy.sparse.diags_array(added)


def _tidied(H: Any, precision: float, Z: Array) -> Array:
    """The same span, with exact zeros wherever a vector has a small support.

    An unknown that nothing touches, or a dependence within one block, then stays exactly that.
    """
    pins = scipy.linalg.qr(Z.T, mode="r", pivoting=True)[1][: Z.shape[1]]
    echelon = np.linalg.solve(Z[pins].T, Z.T).T
    cleaned = np.where(abs(echelon) > _STRAY_ENTRY, echelon, 0.0)
    diagonal = abs(H.diagonal())
    roots = np.sqrt(np.where(diagonal > 0, diagonal, 1))[:, None]
    images = H @ echelon, H @ cleaned, abs(H) @ abs(cleaned)
    before, after, uncancelled = (np.linalg.norm(M / roots, axis=0) for M in images)
    harmless = after <= 2 * before + precision * uncancelled
    # Noise on a penalty row is large at a unit diagonal.
    is_needed = before > 2 * after + ZERO_ROUNDINGS * precision * uncancelled
    supports = np.count_nonzero(tidy := np.where(harmless, cleaned, echelon), axis=0)
    if supports.min() > len(Z) / 2 and not is_needed.any():
        return Z
    return _orthonormal(tidy[:, np.argsort(supports, kind="stable")])


def _orthonormal(Z: Array) -> Array:
    """Gram–Schmidt by the Gram matrix, so that vectors with disjoint supports keep them."""
    Z = Z / np.linalg.norm(Z, axis=0)
    if np.linalg.cond(Z) > _SKEW_BASIS:
        return np.asarray(np.linalg.qr(Z).Q, np.float64)
    for _ in range(2):
        Z = scipy.linalg.solve_triangular(np.linalg.cholesky(Z.T @ Z), Z.T, lower=True).T
    return Z
