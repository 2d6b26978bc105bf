"""Which columns make up which of a model's sites, and each sampler's order for them."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kappastar.errors import InputError
from kappastar.linalg.arrays import Indices

# b[0,1] as ArviZ and CmdStanPy write it, or b.1.2 as CmdStan does.
_ELEMENT = re.compile(r"(.+?)(?:\[(.+)\]|((?:\.\d+)+))")


class Site(NamedTuple):
    name: str
    columns: Indices
    """The column of each element, in the site's own shape."""


@dataclass(frozen=True, eq=False)
class Sites:
    """The sites in the order given. Draws without names are one site, whose name is empty."""

    sites: tuple[Site, ...]
    is_stans_order: bool = False

    @classmethod
    def of(cls, names: Sequence[str] | None, size: int, is_stans_order: bool = False) -> "Sites":
        if names is None:
            return cls.in_a_row([(size,)])
        elements: dict[str, list[tuple[list[str], int]]] = {}
        for column, label in enumerate(names):
            match = _ELEMENT.fullmatch(label)
            index = re.findall(r"[^,. ]+", match[2] or match[3]) if match else []
            elements.setdefault(match[1] if match else label, []).append((index, column))
        return cls(
            tuple(Site(name, _grid(found)) for name, found in elements.items()), is_stans_order
        )

    @classmethod
    def in_a_row(cls, shapes: Sequence[tuple[int, ...]]) -> "Sites":
        """Sites of these shapes without names, one after another and each by rows."""
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        pieces = zip(np.split(np.arange(ends[-1]), ends[:-1]), shapes, strict=True)
        return cls(tuple(Site("", piece.reshape(shape)) for piece, shape in pieces if piece.size))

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

    def jax_order(self) -> Indices:
        """As JAX flattens a dict: sites sorted by name, each by rows."""
        return np.concatenate([site.columns.ravel() for site in sorted(self.sites, key=_name)])

    def stan_order(self, declared: Sequence[str] | None, arrays: Collection[str] | None) -> Indices:
        """As Stan flattens its parameters: as declared, a matrix by columns, an array by rows."""
        if self.is_stans_order:
            return np.arange(sum(site.columns.size for site in self.sites))
        sites = {site.name: site.columns for site in self.sites}
        order, arrays = list(sites) if declared is None else list(declared), arrays or ()
        if sorted(order) != sorted(sites) or not set(arrays) <= set(sites):
            raise InputError(f"the parameters are {', '.join(sites)}. Name each of them once")
        return np.concatenate(
            [
                (sites[name] if name in arrays or sites[name].ndim < 2 else sites[name].mT).ravel()
                for name in order
            ]
        )

    @property
    def doubt_for_stan(self) -> str | None:
        """Names do not show whether Stan holds a site by rows or by columns."""
        grids = [site.name for site in self.sites if np.squeeze(site.columns).ndim > 1]
        if self.is_stans_order or not grids:
            return None
        return (
            f"For Stan, {', '.join(grids)} is taken to be declared as a matrix, or an array of "
            "matrices. If it is an array of reals or of vectors, use the diagnostic_file, or name "
            "it in for_cmdstanpy(arrays=…)."
        )


def _name(site: Site) -> str:
    return site.name


def _grid(elements: list[tuple[list[str], int]]) -> Indices:
    """The columns on the grid that their indices fill, or in one row if they fill none."""
    indices, columns = [index for index, _ in elements], np.array([c for _, c in elements])
    if len({len(index) for index in indices}) > 1 or not indices[0]:
        return columns.reshape(()) if len(columns) == 1 else columns
    positions = [_positions(axis) for axis in zip(*indices, strict=True)]
    shape, order = [max(axis) + 1 for axis in positions], np.lexsort(positions[::-1])
    return columns[order].reshape(shape if math.prod(shape) == len(columns) else -1)


def _positions(labels: Sequence[str]) -> list[int]:
    """Numbers go by value, and words as they first appear."""
    distinct = list(dict.fromkeys(labels))
    if all(label.isdecimal() for label in distinct):
        distinct.sort(key=int)
    where = {label: position for position, label in enumerate(distinct)}
    return [where[label] for label in labels]
