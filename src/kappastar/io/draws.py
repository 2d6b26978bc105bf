"""A sampler's draws, from one file or from one for each chain."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kappastar.errors import InputError
from kappastar.io.cmdstan import parameter_columns
from kappastar.io.contents import Wanted
from kappastar.io.formats import naming, read_contents
from kappastar.io.read import FilePath, as_dense, as_real
from kappastar.linalg.arrays import Array


class Draws(NamedTuple):
    """A sampler's draws, one to a row with chain after chain, and the name of each column."""

    values: Array
    names: tuple[str, ...]


def read_draws(paths: FilePath | Sequence[FilePath], *, key: str | None = None) -> Draws:
    """Read a sampler's draws from one file, or from one file for each chain.

    A file holds an array (draws × parameters, or chains × draws × parameters), a table, or
    CmdStan's CSV, whose comments, warm-up draws and sampler columns are left out. Columns
    without names are called x1, x2 and so on.
    """
    files = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    if not files:
        raise InputError("no file of draws was given. Give one, or one for each chain.")
    chains = [_read_chain(path, key) for path in files]
    for path, chain in zip(files, chains, strict=True):
        if chain.names != chains[0].names:
            raise InputError(
                f"{path} and {files[0]} have different columns. Give chains of the same model."
            )
    return Draws(np.concatenate([chain.values for chain in chains]), chains[0].names)


def _read_chain(path: FilePath, key: str | None) -> Draws:
    with naming(path):
        stored, names = read_contents(Path(path), key, Wanted.DRAWS)
        values = as_dense(as_real(stored))
        if values.ndim not in (1, 2, 3):
            raise InputError(
                f"it holds an array of shape {values.shape}. Save draws × parameters, or "
                "chains × draws × parameters."
            )
        values = values.reshape(-1, values.shape[-1] if values.ndim > 1 else 1)
        names = names or tuple(f"x{number}" for number in range(1, values.shape[1] + 1))
        kept = parameter_columns(names)
        draws = Draws(values[:, kept], tuple(names[column] for column in kept))
        if not np.isfinite(draws.values).all():
            row, column = np.argwhere(~np.isfinite(draws.values))[0]
            raise InputError(
                f"draw {row + 1:,} of {draws.names[column]!r} is {draws.values[row, column]}. "
                "Remove that draw or that column."
            )
        return draws
