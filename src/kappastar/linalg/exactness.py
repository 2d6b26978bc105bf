"""Whether float64 holds the very numbers that the user gave."""

from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from numbers import Integral, Number, Rational
from typing import Any

import numpy as np
import scipy.sparse

# From here on, float64 skips integers.
_CONSECUTIVE = 2.0**53


def is_transparent(given: Any) -> bool:
    """Whether `first_changed` sees its numbers as they are stored.

    Another library's table, or column of records, may round to one type before NumPy is shown it.
    """
    if hasattr(given, "dtype"):
        return not getattr(given.dtype, "fields", None)
    return isinstance(given, Number | list | tuple | range) or hasattr(given, "iloc")


def first_changed(given: Any) -> Any:
    """The first number in it that changes on its way to float64 or complex128, or else None."""
    if (columns := _columns_to_cast(given)) is not None:
        return next((x for x in map(first_changed, columns) if x is not None), None)
    given = _stored_values(given) if scipy.sparse.issparse(given) else given
    values = np.asarray(given)
    wide = values.astype(np.complex128 if values.dtype.kind == "c" else np.float64, copy=False)
    if values.dtype == wide.dtype and isinstance(given, np.ndarray):
        return None
    if values.dtype.kind in "fc" and values.itemsize < wide.itemsize:
        return _first_flushed(values.ravel(), wide.ravel())
    if values.dtype.kind in "fc" and values.itemsize > wide.itemsize:
        suspect = (values != wide) & ~np.isnan(values)
    else:  # In a list that also holds floats, NumPy has rounded large integers already.
        suspect = (np.abs(wide) >= _CONSECUTIVE) | ((values.dtype == object) & ~np.isnan(wide))
    if not (suspect := np.asarray(suspect)).any():
        return None
    own = map(_native, np.asarray(given, object)[suspect].tolist())
    return next((x for x, y in zip(own, wide[suspect].tolist(), strict=True) if x != y), None)


def _columns_to_cast(given: Any) -> Iterable[Any] | None:
    """Those that a table of pandas or polars may round, as it brings them to one type."""
    if hasattr(given, "iloc") and given.ndim == 2:
        return (np.asarray(column) for _, column in given.select_dtypes(exclude="float64").items())
    if hasattr(type(given), "iter_columns"):
        columns = given.iter_columns()
        return (c.to_list() for c in columns if c.dtype.is_integer() or c.dtype.is_decimal())
    return None


def _native(number: Any) -> Any:
    """Python compares its own numbers with floats exactly, which NumPy and SymPy do not."""
    number = np.asarray(number).item()
    if isinstance(number, Integral):
        return int(number)
    return Fraction(number) if isinstance(number, Rational) else number


def _first_flushed(narrow: Any, wide: Any) -> Any:
    """By bits, since denormals-are-zero would hide its own loss from a comparison."""
    differs = wide.astype(narrow.dtype).view(np.uint8) != narrow.view(np.uint8)
    return narrow[differs.argmax() // narrow.itemsize] if differs.any() else None


def _stored_values(A: Any) -> Any:
    if A.format == "lil":  # whose conversions to other formats round long doubles
        return np.fromiter(chain.from_iterable(A.data), A.dtype)
    # DIA's array also holds padding, which is no part of the matrix.
    return A.tocoo().data if A.format in ("dok", "dia") else A.data
