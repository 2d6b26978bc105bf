"""Which columns make up which of a model's sites, and each sampler's order for them."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kappastar.errors import InputError
from kappastar.io.stan_layout import POSITION_MARK, checked_arrays
from kappastar.linalg.arrays import Indices

# b[0,1] as ArviZ and CmdStanPy write it, or b.1.2 as CmdStan does.
_ELEMENT = re.compile(r"(.+?)(?:\[(.+)\]|((?:\.\d+)+))")
# Part of a complex number, in a parameter with several axes.
_COMPLEX = re.compile(r"\.\d+\.\d+\.real$")


class Site(NamedTuple):
    name: str
    columns: Indices
    """The column of each element, in the site's own shape."""


@dataclass(frozen=True, eq=False)
class Sites:
    """The sites in the order given. Draws without names are one site, whose name is empty."""

    sites: tuple[Site, ...]
    is_stans_order: bool = False
    stan_arrays: frozenset[str] | None = None
    """The sites with several axes that Stan holds by rows; None if nothing tells."""
    unsettled: frozenset[str] = frozenset()
    """Those for which that is only the likelier layout."""
    by_position: frozenset[str] = frozenset()
    """The sites whose elements are numbered in Stan's order, with no shape."""
    keys: tuple[Any, ...] = ()
    """For draws in a dict, each column's key. To JAX that is its site, even if it is b[1]."""

    @classmethod
    def of(cls, names: Sequence[str] | None, size: int, is_stans_order: bool = False) -> "Sites":
        if names is None:
            return cls.in_a_row([(size,)])
        elements: dict[str, list[tuple[list[str], int]]] = {}
        for column, label in enumerate(names):
            name, index = _name_and_index(label)
            elements.setdefault(name, []).append((index, column))
        sites = tuple(Site(name, _grid(found)) for name, found in elements.items())
        numbered = [name.partition(POSITION_MARK)[0] for name in names if POSITION_MARK in name]
        return cls(sites, is_stans_order, by_position=frozenset(numbered))

    @classmethod
    def in_a_row(cls, shapes: Sequence[tuple[int, ...]]) -> "Sites":
        """Sites of these shapes without names, one after another and each by rows."""
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        pieces = zip(np.split(np.arange(ends[-1]), ends[:-1]), shapes, strict=True)
        return cls(tuple(Site("", piece.reshape(shape)) for piece, shape in pieces if piece.size))

    @property
    def size(self) -> int:
        return sum(site.columns.size for site in self.sites)

    @property
    def is_named(self) -> bool:
        return bool(self.sites[0].name)

    def without_text_order(self, names: Sequence[str]) -> Indices:
        """The columns, with each site that is sorted as text (mu[10] before mu[2]) put by rows."""
        order = np.arange(len(names))
        for site in self.sites:
            places = np.sort(site.columns, axis=None)
            labels = [names[column] for column in places]
            if labels == sorted(labels) and not self.is_stans_order:
                order[places] = site.columns.ravel()
        return order

    def in_jax(self) -> dict[Any, list[int]]:
        """The columns as JAX flattens a dict: sites sorted by name, each by rows."""
        columns: dict[Any, list[int]] = {}
        for name, grid in self.sites:
            for column in grid.ravel().tolist():
                columns.setdefault(self.keys[column] if self.keys else name, []).append(column)
        return dict(sorted(columns.items()))

    @property
    def may_be_a_vector(self) -> bool:
        """Whether the names only number a table's columns, as x1, x2, … do."""
        names = [site.name for site in self.sites]
        is_table = not self.keys and len(names) == self.size
        return is_table and only_count(names, names[0].rstrip("01"))

    def stan_order(self, declared: Sequence[str] | None, arrays: Collection[str] | None) -> Indices:
        """As Stan flattens its parameters: as declared, a matrix by columns, an array by rows."""
        if self.is_stans_order:
            return np.arange(self.size)
        sites = {site.name: site.columns for site in self.sites}
        order = list(sites) if declared is None else list(declared)
        if sorted(order) != sorted(sites):
            raise InputError(f"the parameters are {', '.join(sites)}. Name each of them once")
        for name in filter(_COMPLEX.search, sites):
            raise InputError(
                f"Stan's order for {name!r} is not known from its name. Run CmdStan with "
                "diagnostic_file=…, and give that file"
            )
        arrays = self.stan_arrays or () if arrays is None else checked_arrays(arrays, sites)
        for name, grid in self.sites:
            if grid.ndim > 1 and name not in arrays:
                sites[name] = grid.mT
        return np.concatenate([sites[name].ravel() for name in order])

    def rival_layouts(self) -> Iterator[tuple[str, Indices]]:
        """Each site that Stan may hold either way, and the columns with it taken the other way."""
        for name, grid in self.sites:
            is_open = self.stan_arrays is None or name in self.unsettled
            if is_open and grid.ndim > 1 and min(grid.shape[-2:]) > 1:
                columns = np.arange(self.size)
                columns[grid.ravel()] = grid.mT.ravel()
                yield name, columns


def only_count(labels: Sequence[str], stem: str = "") -> bool:
    """Whether they are the stem and a count from 0 or 1. As sites, 10 would come before 2."""
    return any(list(labels) == [f"{stem}{i + n}" for n in range(len(labels))] for i in (0, 1))


def keys_of(labels: Sequence[str], keys: Mapping[str, Any]) -> tuple[Any, ...]:
    """The key that each column came under, given the keys by their text."""
    return tuple(
        keys.get(label, keys.get(label.rpartition("[")[0], _name_and_index(label)[0]))
        for label in labels
    )


def _name_and_index(label: str) -> tuple[str, list[str]]:
    """In brackets only a comma parts the axes: a coordinate may be 0.25, or New York."""
    if not (match := _ELEMENT.fullmatch(label)):
        return label, []
    parts = match[2].split(",") if match[2] else match[3].split(".")[1:]
    return match[1], [part.strip() for part in parts]


def _grid(elements: list[tuple[list[str], int]]) -> Indices:
    """The columns on the grid that their indices fill, or as they are if they fill none."""
    indices, columns = [index for index, _ in elements], np.array([c for _, c in elements])
    if len({len(index) for index in indices}) > 1 or not indices[0]:
        return columns.reshape(()) if len(columns) == 1 else columns
    positions = [_positions(axis) for axis in zip(*indices, strict=True)]
    shape = [max(axis) + 1 for axis in positions]
    is_filled = math.prod(shape) == len(columns)
    return columns[np.lexsort(positions[::-1])].reshape(shape) if is_filled else columns


def _positions(labels: Sequence[str]) -> list[int]:
    """Indices go by value, as do numbers sorted as text. Other coordinates go as they appear."""
    distinct = list(dict.fromkeys(labels))
    if all(label.isdecimal() for label in distinct):
        are_indices = max(map(int, distinct)) <= len(distinct)
        if are_indices or distinct == sorted(distinct):
            distinct.sort(key=int)
    where = {label: position for position, label in enumerate(distinct)}
    return [where[label] for label in labels]
