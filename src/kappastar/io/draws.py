"""A sampler's draws, from one file or from one for each chain."""

import math
import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kappastar.errors import InputError
from kappastar.io import cmdstan, numpy_files
from kappastar.io.chains import Chains, from_sites, from_table, joined, with_stans_layout
from kappastar.io.contents import FilePath, Query, Wanted, warn_of
from kappastar.io.formats import naming, parse_contents, read_bytes
from kappastar.io.read import as_dense, as_real
from kappastar.linalg.arrays import Array


class Draws(NamedTuple):
    """A sampler's draws, one to a row with chain after chain, and the name of each column."""

    values: Array
    names: tuple[str, ...]


class DrawsOnFile(Draws):
    """It unpacks as any `Draws` does, and carries what else the files said for `compare_draws`."""

    chains: Chains | None = None


def read_draws(
    paths: FilePath | Sequence[FilePath],
    *,
    key: str | None = None,
    header: bool | None = None,
    index: bool | None = None,
    arrays: Collection[str] | None = None,
) -> Draws:
    """Read a sampler's draws from one file, or from one file for each chain.

    A file holds an array (draws × parameters, or chains × draws × parameters), an .npz with an
    array for each site, a table, or CmdStan's CSV, whose comments, warm-up draws and sampler
    columns are left out. Columns without names are called x1, x2 and so on. `header` and `index`
    are as for `read_matrix`, and `arrays` as for `compare_draws`.
    """
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise InputError("no file of draws was given. Give one, or one for each chain.")
    parts = [_read_file(path, Query(Wanted.DRAWS, key, header, index)) for path in files]
    for path, part in zip(files, parts, strict=True):
        if (part.labels, part.is_stan_diagnostic) != (parts[0].labels, parts[0].is_stan_diagnostic):
            raise InputError(
                f"{path} and {files[0]} have different columns. Give chains of the same model, "
                "and either CmdStan's diagnostic files or its usual ones."
            )
    chains = with_stans_layout(joined(parts), arrays)
    draws = DrawsOnFile(chains.values, chains.labels)
    draws.chains = chains
    return draws


def _read_file(path: FilePath, query: Query) -> Chains:
    with naming(path):
        data = read_bytes(path)
        chains = (None if query.key else _sites(data)) or _table(path, data, query)
        if not np.isfinite(chains.values).all():
            row, column = np.argwhere(~np.isfinite(chains.values))[0]
            raise InputError(
                f"draw {row + 1:,} of {chains.labels[column]!r} is {chains.values[row, column]}. "
                "Remove that draw or that column."
            )
        return chains


def _table(path: FilePath, data: bytes, query: Query) -> Chains:
    stored, _, names, doubts = parse_contents(path, data, query)
    warn_of(doubts, path)
    values = as_dense(as_real(stored))
    if values.ndim not in (1, 2, 3):
        raise InputError(
            f"it holds an array of shape {values.shape}. Save draws × parameters, or "
            "chains × draws × parameters."
        )
    metric = cmdstan.own_metric(data) if names else None
    return replace(from_table(values, names or None), stan_metrics=(metric,) if metric else ())


def _sites(data: bytes) -> Chains | None:
    """The arrays of an .npz that are as long as its largest, unless there is only one."""
    if not data.startswith(numpy_files.ZIP_MARKS):
        return None
    archive = numpy_files.Archive(data)
    headers = archive.headers
    shapes = {
        name: shape for name, (shape, dtype) in headers.items() if dtype.kind in "biuf" and shape
    }
    if not shapes or "format" in headers or numpy_files.METRIC_MARK in headers:
        return None
    largest = max(shapes.values(), key=math.prod)
    sites = [name for name, shape in shapes.items() if shape[0] == largest[0]]
    if len(sites) > 1 or len(largest) > 3:
        chains = from_sites({name: archive[name] for name in sites})
    else:
        chains = _table("", data, Query(Wanted.DRAWS, sites[0]))
    others = ", ".join(repr(name) for name in headers if name not in sites)
    remark = f"Left out of the .npz file, as not being draws: {others}."
    return replace(chains, remarks=chains.remarks + (remark,) * bool(others))
