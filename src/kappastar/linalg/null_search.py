"""From the user's `nullspace` option to a basis that H annihilates."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array, Indices, symmetric_part
from kappastar.linalg.definiteness import not_definite, spectral_range
from kappastar.linalg.factor import factorise
from kappastar.linalg.nullspace import NullSpace
from kappastar.linalg.validation import real_entries

if TYPE_CHECKING:
    from kappastar.linalg.matrix import SPDMatrix

# At a unit diagonal, an eigenvalue within this many roundings of the largest is zero.
_ZERO_ROUNDINGS = 100
# The gap is clear if the next eigenvalue is this many times the last zero, or one rounding.
_CLEAR_GAP = 1e3
# A residual up to this power of the precision is rounding: 2e-11 in double, and 2e-5 in single.
_RESIDUAL_EXPONENT = 0.68
# Assembly may lose digits on a weak row, but not so many that this share of the row is left over.
_ROW_RESIDUAL = 1e-3
# Up to this size a dense eigensolver takes a few seconds.
_DENSE_SIZE = 2000
# The first block of inverse iteration holds the six rigid motions. Each step gains the whole gap.
_FIRST_BLOCK, _MOST_VECTORS, _INVERSE_STEPS = 8, 512, 5
# Entries of an echelon basis below this may be the noise of a vector with a small support.
_STRAY_ENTRY = 1e-7
# The Gram matrix of a basis with a larger condition number is too near to singular to factor.
_SKEW_BASIS = 1e6


def null_space_of(matrix: "SPDMatrix", option: Any) -> NullSpace | None:
    """For a basis, "constant" or "auto"; None if there is no direction to leave out."""
    if not isinstance(option, str):
        null = _given(matrix, option)
    elif option.lower() == "constant":
        null = _checked(matrix, NullSpace.of_labels(_components(matrix) + 1, "constant"))
    elif option.lower() == "auto":
        null = _found(matrix)
    else:
        raise InputError(f'the null space must be a basis, "constant" or "auto", not {option!r}')
    if null is not None and null.dimension == matrix.size:
        raise InputError("the matrix is zero, so it has no nonzero spectrum. Check the input")
    return null


def _given(matrix: "SPDMatrix", basis: Any) -> NullSpace | None:
    basis = basis.toarray() if scipy.sparse.issparse(basis) else basis
    if np.shape(basis) == (matrix.size, 0):
        return None
    Z = real_entries(np.c_[basis] if np.ndim(basis) == 1 else basis, "the null space")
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
    return _tidied(matrix, _checked(matrix, NullSpace(_orthonormal(Z), "given")))


def _components(matrix: "SPDMatrix") -> Indices:
    if matrix.is_operator:  # whose graph cannot be seen
        return np.zeros(matrix.size, np.intp)
    return connected_components(scipy.sparse.csr_array(matrix.entries), directed=False)[1]


def _residuals(matrix: "SPDMatrix", Z: Any) -> Array:
    """For each vector, ‖Hz‖ over what it would be if nothing cancelled."""
    if matrix.is_operator:
        Z = Z.toarray() if scipy.sparse.issparse(Z) else Z
        probe = np.random.default_rng(0).standard_normal(matrix.size) / matrix.size**0.5
        return np.linalg.norm(matrix @ Z, axis=0) / (np.linalg.norm(matrix @ probe) or 1.0)
    H = scipy.sparse.csr_array(matrix.entries) if scipy.sparse.issparse(Z) else matrix.entries
    found, uncancelled = (np.sqrt((M * M).sum(axis=0)) for M in (H @ Z, abs(H) @ abs(Z)))
    if not scipy.sparse.issparse(Z):  # A computed basis has noise on every row.
        uncancelled += matrix.precision ** (1 - _RESIDUAL_EXPONENT) * _ZERO_ROUNDINGS * abs(H).max()
        return found / np.where(uncancelled > 0, uncancelled, 1)
    # These are the constants of all components. A norm alone would overlook their weak rows.
    ones, sizes = np.ones(matrix.size), abs(H).sum(axis=1)
    by_row = abs(H @ ones) / np.where(sizes > 0, sizes, 1)
    worst_row = ((Z != 0) * by_row[:, None]).max(axis=0).toarray().ravel()
    by_norm = found / np.where(uncancelled > 0, uncancelled, 1)
    return np.where(worst_row > _ROW_RESIDUAL, worst_row, by_norm)


def _checked(matrix: "SPDMatrix", null: NullSpace) -> NullSpace:
    residuals, allowed = _residuals(matrix, null.basis), matrix.precision**_RESIDUAL_EXPONENT
    if not residuals.max() <= allowed:
        worst = int(residuals.argmax())
        if null.origin == "given":
            what, remedy = f"vector {worst} of the null space", "Correct the basis, or use"
        else:
            row = null.basis[:, [worst]].nonzero()[0][0]
            what, remedy = f"the constant vector on the component of row {row}", "Give a basis, or"
        raise InputError(
            f"H does not annihilate {what} (counting from 0): the relative residual is "
            f"{residuals[worst]:.2g}, where rounding explains {allowed:.1g}. {remedy} --nullspace "
            'auto (nullspace="auto")'
        )
    return null


def _found(matrix: "SPDMatrix") -> NullSpace | None:
    if matrix.is_operator:
        raise InputError('nullspace="auto" needs the entries. For an operator, give a basis')
    assert matrix.diagonal is not None
    H, labels = matrix.entries, _components(matrix)
    if matrix.diagonal.min() < 0:
        raise not_definite(*spectral_range(H), matrix.precision, matrix.shift)
    # A graph may have thousands of components, so their constants are taken out first.
    residuals = _residuals(matrix, NullSpace.of_labels(labels + 1, "auto").basis)
    is_null = residuals <= _ZERO_ROUNDINGS * matrix.precision
    labels = np.where(is_null, np.cumsum(is_null), 0)[labels]
    constants = NullSpace.of_labels(labels, "auto") if is_null.any() else None
    diagonal = np.where(matrix.diagonal > 0, matrix.diagonal, 1.0)
    if constants is not None:
        H = pinned(H, constants.pins(diagonal), diagonal)
    others = _null_vectors(H, matrix)
    if not others.size:
        return constants
    Z = others if constants is None else np.hstack([constants.basis.toarray(), others])
    return _tidied(matrix, NullSpace(_orthonormal(Z), "auto"))


def pinned(H: Any, pins: Indices, diagonal: Array) -> Any:
    """H with `diagonal` added to its own at the pins."""
    added = np.zeros(len(diagonal))
    added[pins] = diagonal[pins]
    return (
        (H + scipy.sparse.diags_array(added)).tocsr()
        if scipy.sparse.issparse(H)
        else H + np.diag(added)
    )


def _null_vectors(H: Any, matrix: "SPDMatrix") -> Array:
    """Those of a matrix with a positive diagonal, judged with that diagonal scaled to 1."""
    if H.diagonal().min() <= 0:
        raise not_definite(*spectral_range(H), matrix.precision, matrix.shift)
    scaling = H.diagonal() ** -0.5
    scaled = H * scaling * scaling[:, None]
    if scipy.sparse.issparse(H) and len(scaling) > _DENSE_SIZE:
        rounding = matrix.precision * abs(scaled).sum(axis=1).max()
        values, vectors = _lowest_pairs(scaled.tocsr(), rounding, matrix)
    else:
        values, vectors = np.linalg.eigh(scaled.toarray() if scipy.sparse.issparse(H) else scaled)
        rounding = matrix.precision * values[-1]
    if values[0] < -_ZERO_ROUNDINGS * rounding:
        raise not_definite(*spectral_range(matrix.entries), matrix.precision, matrix.shift)
    count = int((values <= _ZERO_ROUNDINGS * rounding).sum())
    if count and values[count] < _CLEAR_GAP * max(abs(values[:count]).max(), rounding):
        raise InputError(
            f"there is no clear gap above the null space: at a unit diagonal, eigenvalue {count} "
            f"is {values[count - 1]:.2g} and the next is {values[count]:.2g}. Give a basis, or use "
            "--shift (shift=)"
        )
    return scaling[:, None] * vectors[:, :count]


def _lowest_pairs(H: Any, rounding: float, matrix: "SPDMatrix") -> tuple[Array, Array]:
    """Ritz pairs that reach past the null space, by inverse iteration on ever larger blocks."""
    try:
        solve = factorise(H + _ZERO_ROUNDINGS * rounding * scipy.sparse.eye_array(H.shape[0]))
    except np.linalg.LinAlgError:
        raise not_definite(
            *spectral_range(matrix.entries), matrix.precision, matrix.shift
        ) from None
    rng, width = np.random.default_rng(0), _FIRST_BLOCK
    while solve is not None and width <= _MOST_VECTORS:
        X = rng.standard_normal((H.shape[0], width))
        for _ in range(_INVERSE_STEPS):
            X = np.linalg.qr(solve(X)).Q
        values, rotation = np.linalg.eigh(symmetric_part(X.T @ (H @ X)))
        if (
            values[-1] > _CLEAR_GAP * _ZERO_ROUNDINGS * rounding
            or values[width // 2] > _ZERO_ROUNDINGS * rounding
        ):
            return values, X @ rotation
        width *= 4
    raise InputError(
        'nullspace="auto" needs a sparse matrix that can be factored, with fewer than '
        f"{_MOST_VECTORS} null directions beside the constants. Give a basis"
    )


def _tidied(matrix: "SPDMatrix", null: NullSpace) -> NullSpace:
    """The same span, with exact zeros wherever a vector has a small support.

    An unknown that nothing touches, or a dependence within one block, then stays exactly that.
    """
    if matrix.is_operator:
        return null
    Z = null.basis
    pins = scipy.linalg.qr(Z.T, mode="r", pivoting=True)[1][: null.dimension]
    echelon = np.linalg.solve(Z[pins].T, Z.T).T
    cleaned = np.where(abs(echelon) > _STRAY_ENTRY, echelon, 0.0)
    before, after = (np.linalg.norm(matrix.entries @ M, axis=0) for M in (echelon, cleaned))
    uncancelled = np.linalg.norm(abs(matrix.entries) @ abs(cleaned), axis=0)
    harmless = after <= 2 * before + matrix.precision * uncancelled
    supports = np.count_nonzero(tidy := np.where(harmless, cleaned, echelon), axis=0)
    if supports.min() > len(Z) / 2:
        return null
    return NullSpace(_orthonormal(tidy[:, np.argsort(supports, kind="stable")]), null.origin)


def _orthonormal(Z: Array) -> Array:
    """Gram–Schmidt by the Gram matrix, so that vectors with disjoint supports keep them."""
    Z = Z / np.linalg.norm(Z, axis=0)
    if np.linalg.cond(Z) > _SKEW_BASIS:
        return np.asarray(np.linalg.qr(Z).Q, np.float64)
    for _ in range(2):
        Z = scipy.linalg.solve_triangular(np.linalg.cholesky(Z.T @ Z), Z.T, lower=True).T
    return Z
