"""Whether float64 holds the very numbers that the user gave."""

from itertools import chain
from numbers import Integral, Number
from typing import Any

import numpy as np
import scipy.sparse

# From here on, float64 skips integers.
_CONSECUTIVE = 2.0**53


def is_transparent(given: Any) -> bool:
    """Whether `first_changed` sees its numbers as they are stored.

    Another library's table may round its columns to one type before NumPy is shown them.
    """
    return isinstance(given, Number | list | tuple | range) or any(
        hasattr(given, name) for name in ("dtype", "iloc")
    )


def first_changed(given: Any) -> Any:
    """The first number in it that changes on its way to float64 or complex128, or else None."""
    if hasattr(given, "iloc") and given.ndim == 2:  # pandas would cast its columns to one type.
        columns = given.select_dtypes(exclude="float64").items()
        found = (first_changed(np.asarray(column)) for _, column in columns)
        return next((number for number in found if number is not None), None)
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
    # Python compares its own integers with floats exactly, which NumPy does not.
    own = (np.asarray(x).item() for x in np.asarray(given, object)[suspect].tolist())
    pairs = zip(own, wide[suspect].tolist(), strict=True)
    return next((int(x) if isinstance(x, Integral) else x for x, y in pairs if x != y), None)


def _first_flushed(narrow: Any, wide: Any) -> Any:
    """By bits, since denormals-are-zero would hide its own loss from a comparison."""
    differs = wide.astype(narrow.dtype).view(np.uint8) != narrow.view(np.uint8)
    return narrow[differs.argmax() // narrow.itemsize] if differs.any() else None


def _stored_values(A: Any) -> Any:
    if A.format == "lil":  # whose conversions to other formats round long doubles
        return np.fromiter(chain.from_iterable(A.data), A.dtype)
    return A.tocoo().data if A.format == "dok" else A.data
