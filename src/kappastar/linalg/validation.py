"""The checks on a matrix's entries, each with an error that names the cause and the remedy."""

import math
import warnings
from numbers import Number
from os import PathLike
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.digits import was_single
from kappastar.linalg.entry_lists import LAPLACIAN, explain_list
from kappastar.linalg.exactness import first_changed
from kappastar.linalg.symmetry import relative_skew, symmetrised
from kappastar.runtime.memory import require_memory

# Squares and sums of entries inside this range neither overflow nor vanish.
_LARGEST_ENTRY = 1e150
# At a unit diagonal, a skew below this is the error of a matrix that is meant to be symmetric.
_SLIGHT_SKEW = 1e-2
_LEAST_SQUARES = "If it is the A of a least-squares problem, use --gram (gram=True) to work on AᵀA"


def real_entries(matrix: Any, name: str = "the matrix") -> Any:
    """A finite two-dimensional float64 array, or a CSR copy without duplicates or stored zeros."""
    return _without_zeros(_stored_entries(matrix, name, borrow=False), borrow=False)


def dense_columns(given: Any, name: str) -> Array:
    """The `real_entries` as an array, in which a lone vector is a column."""
    if scipy.sparse.issparse(given):
        job = f"{name} as a dense array of shape {given.shape}"
        require_memory(8.0 * math.prod(given.shape), job, "Give fewer columns")
        given = given.toarray()
    is_vector = len(shape_of(given, name)) == 1
    return real_entries(np.asanyarray(given)[:, None] if is_vector else given, name)


def diagonal_if_vector(G: Any, name: str, size: int | None = None) -> Any:
    """The diagonal matrix that a vector stands for, or a row or column of this size; or else G."""
    if len(shape := shape_of(G, name)) == 1 or shape in ((size, 1), (1, size)):
        return scipy.sparse.diags_array(dense_columns(G, name).ravel())
    return G


def shape_of(values: Any, name: str) -> tuple[int, ...]:
    try:
        return tuple(np.shape(values))
    except ValueError:
        raise InputError(f"{name} has rows of different lengths. Give a full array") from None


def _without_zeros(entries: Any, borrow: bool) -> Any:
    if scipy.sparse.issparse(entries) and not entries.data.all():
        entries = entries.copy() if borrow else entries
        entries.eliminate_zeros()
    return entries


def _stored_entries(matrix: Any, name: str, borrow: bool) -> Any:
    if isinstance(matrix, str | PathLike):
        raise InputError(f"{name} is a file name. Read the file with kappastar.io.read_matrix")
    if not scipy.sparse.issparse(given := matrix):
        check_unmasked(matrix, name)
        try:
            matrix = np.asarray(matrix)
            matrix = matrix.astype(np.float64) if matrix.dtype == object else matrix
        except (TypeError, ValueError, RuntimeError, OverflowError) as error:
            raise InputError(f"{name} is not an array of numbers: {error}") from None
    check_real(matrix.dtype, name)
    if 0 in matrix.shape:
        raise InputError(f"{name} is empty: it has shape {matrix.shape}")
    if matrix.ndim != 2:
        raise InputError(f"{name} must have two dimensions, but it has shape {matrix.shape}")
    if matrix.dtype.itemsize >= 8:
        _check_unrounded(given, name)
    if scipy.sparse.issparse(matrix):
        if matrix.dtype != np.float64:
            # SciPy would add up duplicates in their own type first, where they can wrap around.
            stored = matrix.tocoo(copy=False)
            values = stored.data.astype(np.float64)
            matrix = scipy.sparse.coo_array((values, stored.coords), stored.shape)
        entries = scipy.sparse.csr_array(matrix, copy=not borrow)
        is_plain = entries.data.flags.carray and entries.indices.flags.carray
        if not (is_plain and entries.has_canonical_format):
            entries = entries.copy() if borrow else entries
            entries.sum_duplicates()
        values = entries.data
    else:
        values = entries = np.asarray(matrix, np.float64, order="C")
    largest = np.maximum(values.max(initial=0), -values.min(initial=0))
    if not np.isfinite(largest):
        stored = scipy.sparse.coo_array(entries)
        first = np.argmin(np.isfinite(stored.data))
        raise InputError(
            f"{name} holds NaN or infinity, first at row {stored.row[first]}, column "
            f"{stored.col[first]} (counting from 0). Remove or replace those entries"
        )
    if largest > _LARGEST_ENTRY or 0 < largest < 1 / _LARGEST_ENTRY:
        raise InputError(
            f"the largest entry of {name} is {largest:.3g}, outside the range 1e-150 to 1e150. "
            "Divide the matrix by it; that changes no condition number"
        )
    return entries


def _check_unrounded(given: Any, name: str) -> None:
    """Claims are about float64 entries, so none may change on the way without the user knowing."""
    changed = first_changed(given)
    if isinstance(changed, int):
        raise InputError(
            f"{name} holds the integer {changed}, which float64 cannot hold. Convert it with "
            "astype(float) if an answer for the rounded entries will do"
        )
    if isinstance(changed, Number):
        warnings.warn(f"{name} was rounded to float64; claims hold for those entries", stacklevel=2)


def check_unmasked(values: Any, name: str) -> None:
    """`numpy.asarray` would drop a mask, and use the numbers that it hides."""
    rows = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(row, np.ma.MaskedArray) and np.ma.is_masked(row) for row in rows):
        raise InputError(f"{name} has masked entries. Fill them in, or leave out their rows")


def check_real(dtype: Any, name: str) -> None:
    if np.dtype(dtype).kind == "c":
        raise InputError(
            f"{name} is complex, and only real matrices are supported. For a Hermitian A + iB, "
            "give the real matrix [[A, -B], [B, A]]"
        )
    if np.dtype(dtype).kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not values of type {dtype}")


def check_square(matrix: Any, name: str, *, has_options: bool = False) -> None:
    """`has_options` says whether `gram` and `triangle` apply to this matrix."""
    rows, columns = matrix.shape
    if rows == columns:
        return
    cause = f"{name} is {rows} × {columns}, not square"
    if isinstance(matrix, np.ndarray) and (listed := explain_list(matrix)):
        raise InputError(f"{cause}: {listed}")
    raise InputError(f"{cause}. {_LEAST_SQUARES if has_options else 'Give a square one'}")


def epsilon(matrix: Any) -> float:
    """The precision in which the user's matrix was given."""
    dtype = getattr(matrix, "dtype", None)
    dtype = dtype if isinstance(dtype, np.dtype) else np.asarray(matrix).dtype
    return float(np.finfo(dtype if dtype.kind == "f" and dtype.itemsize < 8 else np.float64).eps)


def asymmetry_tolerance(matrix: Any) -> float:
    """The relative flaw that rounding explains: 4e-10 in double precision, 7e-5 in single.

    That is well above one rounding, since users' matrices come out of sums and inverses.
    """
    return epsilon(matrix) ** 0.6


def symmetric_entries(matrix: Any, name: str = "the matrix") -> Any:
    """The entries of a matrix that is symmetric up to rounding, made exactly symmetric."""
    return checked_square(matrix, name)[1]


def checked_square(
    matrix: Any,
    name: str = "the matrix",
    *,
    triangle: bool = False,
    borrow: bool = False,
    has_options: bool = False,
) -> tuple[Any, Any]:
    """The entries of a matrix that is symmetric up to rounding, and their symmetric part.

    `triangle` mirrors a lone one. Where the entries are symmetric, both are the same object.
    Sparse ones are a copy, unless the caller will only `borrow` them and they need no change.
    """
    stored = _stored_entries(matrix, name, borrow)
    check_square(stored, name, has_options=has_options)
    # Zeros go afterwards. Rounding may leave one on only one side, which would spoil the pattern.
    symmetric, skew = symmetrised(stored)
    entries = _without_zeros(stored, borrow)
    symmetric = entries if symmetric is stored else symmetric
    if symmetric is not entries and triangle and is_lone_triangle(entries):
        off_diagonal = entries - scipy.sparse.diags_array(entries.diagonal())
        return (_in_storage_order(entries + off_diagonal.T),) * 2
    if skew and skew > (tolerance := asymmetry_tolerance(matrix)):
        # A cast to float64 hides the type in which the matrix was rounded.
        is_single = skew <= asymmetry_tolerance(np.float32(0)) and was_single(entries)
        if not is_single or is_lone_triangle(entries):
            flaw = _explain_asymmetry(entries, relative_skew(entries), tolerance, has_options)
            raise InputError(f"{name} is not symmetric: {flaw}")
    return entries, symmetric


def _in_storage_order(entries: Any) -> Any:
    return entries.tocsr() if scipy.sparse.issparse(entries) else np.ascontiguousarray(entries)


def is_lone_triangle(entries: Any) -> bool:
    """Whether it is square, with entries on just one side of its diagonal."""
    rows, columns = entries.nonzero()
    is_square = entries.shape[0] == entries.shape[1]
    return is_square and bool((rows < columns).any() != (rows > columns).any())


def _explain_asymmetry(entries: Any, skew: Any, tolerance: float, has_options: bool) -> str:
    if not entries.diagonal().any():
        return f"its diagonal is zero, like that of a graph's edges. {LAPLACIAN}"
    if is_lone_triangle(entries):
        how = "Use --triangle (triangle=True) to mirror it" if has_options else "Give both"
        return f"only one triangle is stored. {how}"
    rows, columns = entries.nonzero()
    coupled = np.isin(np.arange(entries.shape[0]), rows[rows != columns])
    flawed_rows, flawed_columns = (skew > tolerance).nonzero()
    if not (coupled[flawed_rows] & coupled[flawed_columns]).any():
        zeroed = np.unique(flawed_rows[~coupled[flawed_rows]])
        return (
            f"{zeroed.size} boundary rows (row {zeroed[0]} is the first, counting from 0) were "
            "zeroed without their columns. Zero those columns too, moving their values to the "
            "right-hand side, or remove those unknowns"
        )
    i, j = np.unravel_index(skew.argmax(), entries.shape)
    if skew.max() <= _SLIGHT_SKEW:
        remedy = (
            "They nearly agree, so take the symmetric part: `(H + H.T) / 2`, or "
            "`kappastar mend FILE OUT.mtx --symmetrise`"
        )
    else:
        remedy = "Check how it was assembled" + f". {_LEAST_SQUARES}" * has_options
    return (
        f"entry ({i}, {j}) is {entries[i, j]:.10g} but entry ({j}, {i}) is {entries[j, i]:.10g} "
        f"(counting from 0). {remedy}"
    )
