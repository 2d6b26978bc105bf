"""Data as people hold it: frames, records and stacks, as streams of items and arrays of numbers."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.labels import LabelledRow, axis_labels, is_frame
from kappastar.linalg.validation import check_unmasked
from kappastar.manifolds.base import finite_array
from kappastar.online.tracking.alignment import column_labels, matching


class NotNumbers(InputError, TypeError):
    """An entry is a date, text or a missing value."""


class _Rows(Sequence[Any]):
    """Another library's array, which may be on disk, as the sequence of its rows."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __len__(self) -> int:
        return int(self._array.shape[0])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._array)

    def __getitem__(self, index: Any) -> Any:
        return getattr(self._array, "iloc", self._array)[index]


def items_of(stream: Any) -> Iterable[Any]:
    """The stream's items; a `Sequence` or an array if they can be read again.

    Python iterates over a frame's column names and a mapping's keys, which nobody means.
    """
    if isinstance(stream, Mapping):
        raise InputError(
            "a mapping has no rows. Give list(stream.values()) if its values are the items or, if "
            "they are columns, pandas.DataFrame(stream) or stream.to_dataframe()"
        )
    if is_frame(stream):
        values, (rows, labels) = np.asarray(stream), axis_labels(stream)
        # As frame.rolling(n).cov() and frame.ewm(…).cov() stack their matrices: a row's label ends
        # with a column's, which may itself have several levels.
        last = slice(-len(labels[0]), None) if labels and isinstance(labels[0], tuple) else -1
        inner = tuple(row[last] for row in rows or () if isinstance(row, tuple))
        block = inner[: len(labels or ())]
        if labels and set(block) == set(labels) and inner == block * (len(values) // len(labels)):
            order = matching(block, labels, "each matrix's rows", "its columns")
            values = values.reshape(-1, len(labels), len(labels))[:, order]
        return [LabelledRow(item, labels) for item in values]
    shape = getattr(stream, "shape", None)
    if not isinstance(stream, Iterable) or shape == () or hasattr(stream, "readline"):
        raise InputError(
            "a stream is an iterable of matrices or observations, or the path of a file or a folder"
        )
    return stream if shape is None or isinstance(stream, Sequence | np.ndarray) else _Rows(stream)


def numbers(item: Any, name: str) -> Array:
    """A finite float copy of a row or a table, whatever holds it."""
    labels = column_labels(item)
    if isinstance(item, tuple) and _has_key(item):
        raise InputError(
            f"{name} comes with its key or index. Give the frame itself, its groups without their "
            "keys, or itertuples(index=False)"
        )
    check_unmasked(item, name)
    if scipy.sparse.issparse(item):
        item = item.toarray()
    elif isinstance(item, Mapping):
        if len({column_labels(item[key]) for key in item} - {None}) > 1:
            raise InputError(
                f"the columns of {name} label their rows differently. Give pandas.DataFrame of "
                "them, which matches them by label"
            )
        item = [np.asarray(item[key]) for key in item]
        item = np.stack(item, axis=-1) if len({*map(np.shape, item)}) == 1 else item
    elif getattr(getattr(item, "dtype", None), "names", None):
        item = np.array(item.tolist(), dtype=object)
    elif hasattr(item, "__array__"):
        item = np.asarray(item)
    if isinstance(item, np.ndarray) and item.dtype.kind in "bO":
        item = _converted(item, labels, name)
    return finite_array(item, None, name)


def _has_key(item: tuple[Any, ...]) -> bool:
    """As iterrows, groupby and itertuples give their items."""
    if hasattr(item, "_fields"):
        return item._fields[:1] == ("Index",)
    return len(item) == 2 and hasattr(item[1], "axes") and not hasattr(item[0], "axes")


def _converted(array: Any, labels: Sequence[Any] | None, name: str) -> Array:
    """Nullable and mixed columns come as objects."""
    result = np.empty(array.shape)
    for column in np.ndindex(array.shape[-1:]):
        try:
            result[(..., *column)] = array[(..., *column)]
        except (TypeError, ValueError) as error:
            where = f"column {(labels[column[0]] if labels else column[0])!r} of " if column else ""
            raise NotNumbers(
                f"{where}{name} is not all numbers ({error}). Move dates and names to the index, "
                "and fill in or drop missing values"
            ) from None
    return result
