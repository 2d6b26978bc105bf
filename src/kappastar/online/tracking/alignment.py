"""Putting a stream's labelled items in one order: that of the first to have labels."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.linalg.arrays import Indices
from kappastar.linalg.labels import Labels, axis_labels, says_nothing
from kappastar.results.tables import first_few

_SHOWN = 4


def column_labels(item: Any) -> Labels | None:
    """The labels of an observation, or of the columns of a batch."""
    return (axis_labels(item) or [None])[-1]


def square_with_labels(item: Any) -> tuple[Any, Labels | None]:
    """A square matrix with its rows in the order of its columns, and their labels."""
    axes = axis_labels(item)
    if len(axes) != 2:
        return item, column_labels(item)
    rows, columns = axes
    if rows is None or columns is None or len(rows) != len(columns):
        return item, columns or rows
    if set(rows) != set(columns) and (says_nothing(rows) or says_nothing(columns)):
        return item, rows if says_nothing(columns) else columns
    wanted = columns
    # A CSV file can give back numbers for the rows, and the same as text for the columns.
    if set(rows) != set(columns):
        rows, wanted = tuple(map(str, rows)), tuple(map(str, columns))
    return np.asarray(item)[matching(rows, wanted, "its rows", "its columns")], columns


def stream_labels(known: Labels | None, given: Labels | None, has_order: bool) -> Labels | None:
    """The stream's labels, after an item with the given ones.

    If the stream already `has_order` from unlabelled input, the labels 0, 1, 2, … are positions.
    """
    if has_order and given and known is None and set(given) == set(range(len(given))):
        return tuple(range(len(given)))
    if known is None or given is None:
        return known or given
    return given if says_nothing(known) and set(given).isdisjoint(known) else known


def by_position(known: Labels, given: Labels) -> bool:
    """Whether an item has the stream's labels in their order, or only pandas' default numbers."""
    return given == known or (says_nothing(given) and set(given).isdisjoint(known))


def stream_order(known: Labels | None, given: Labels | None) -> Indices | None:
    """Where each of the stream's unknowns is in an item; None if they go by position."""
    if known is None or given is None or by_position(known, given):
        return None
    return matching(given, known, "its entries", "the stream's")


def matching(given: Labels, wanted: Labels, what: str, whose: str) -> Indices:
    """Where each wanted label is among those given."""
    if given == wanted:
        return np.arange(len(given))
    where = {label: position for position, label in enumerate(given)}
    if missing := [label for label in wanted if label not in where]:
        fault = f"lack {_listed(missing)}"
    elif len(where) < len(given) or len(set(wanted)) < len(wanted):
        fault = "repeat a label, so they cannot be matched"
    elif len(given) > len(wanted):
        known = set(wanted)
        fault = f"also have {_listed([label for label in given if label not in known])}"
    else:
        return np.array([where[label] for label in wanted])
    raise InputError(
        f"{what} must be labelled as {whose} are, but they {fault}. Give the same labels or, "
        "if the order is right, .to_numpy()"
    )


def _listed(labels: list[Hashable]) -> str:
    return first_few(map(repr, labels), _SHOWN)
