"""The labels on pandas', xarray's and others' arrays. No library of theirs is imported."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse

from kappastar.errors import InputError

Labels: TypeAlias = tuple[Hashable, ...]


@dataclass(frozen=True)
class LabelledRow:
    """A row of a frame, or a square block of its rows."""

    values: Any
    labels: Labels | None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.values, dtype, copy=copy)


def is_frame(value: Any) -> bool:
    # xarray makes an attribute of each coordinate, so ask the class.
    return hasattr(type(value), "columns")


def axis_labels(value: Any) -> list[Labels | None]:
    """Those of each axis, or None where it has none. A plain array gives an empty list."""
    kind = type(value)
    if isinstance(value, np.ndarray | np.void):
        return [value.dtype.names] if value.dtype.names else []
    if isinstance(value, Mapping):
        return [] if scipy.sparse.issparse(value) else [tuple(value)]  # DOK is a dict
    if isinstance(value, LabelledRow):
        return [value.labels]
    if hasattr(kind, "axes"):
        return [tuple(axis) for axis in value.axes]
    if hasattr(kind, "indexes"):
        return [tuple(value.indexes[dim]) if dim in value.indexes else None for dim in value.dims]
    if is_frame(value):
        return [None, tuple(getattr(value, "column_names", value.columns))]
    if hasattr(kind, "_fields"):
        return [tuple(value._fields)]
    if isinstance(value, list | tuple) and value and not np.isscalar(value[0]):
        return _of_rows(value)
    return []


def says_nothing(labels: Labels | None) -> bool:
    """0, 1, 2, … is what pandas gives an axis that nobody labelled."""
    return labels is None or labels == tuple(range(len(labels)))


def refuse_labels(value: Any, name: str) -> None:
    """A space has only positions, so it cannot tell whether two labelled inputs agree."""
    if not all(map(says_nothing, axis_labels(value))):
        raise InputError(
            f"{name} has labels, and a space matches entries by position alone. Put all inputs in "
            "one order, as in frame.loc[order, order] or row[order], and give .to_numpy()"
        )


def check_order(*inputs: Any) -> None:
    """For square matrices and vectors over one set of unknowns, whose entries go by position."""
    check_axes(*(labels for value in inputs for labels in axis_labels(value)))


def check_axes(*axes: Labels | None) -> None:
    """Those that have the same labels must have them in the same order."""
    orders = {labels for labels in axes if labels is not None}
    if len(set(map(frozenset, orders))) < len(orders):
        raise InputError(
            "two inputs have the same labels in different orders, and entries are matched by "
            "position. Put them in one order, as in frame.loc[order, order] or row[order]; or, if "
            "the positions are right, give .to_numpy()"
        )


def _of_rows(rows: Any) -> list[Labels | None]:
    found = {axes[-1] for axes in map(axis_labels, rows) if axes and axes[-1] is not None}
    if len(found) > 1:
        raise InputError(
            "the rows in the list are labelled differently. Give pandas.DataFrame(rows), which "
            "matches them by label"
        )
    return [None, found.pop()] if found else []
