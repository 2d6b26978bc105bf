"""The checks on a sampler's draws, each naming the parameter at fault."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse

from kappastar.errors import InputError
from kappastar.io.cmdstan import parameter_columns
from kappastar.linalg.arrays import Array
from kappastar.linalg.validation import real_entries

# Each half is cut into five folds, and a fold of fewer than four draws measures nothing.
MIN_DRAWS = 40
# The covariance is dense, and the work grows with the cube of this.
MAX_PARAMETERS = 5_000
# Draws printed to six digits leave an exact relation this much of their variance, or less.
_DEPENDENT = 1e-10
# Printed to six digits, any number past this looks whole.
_PRINTED_WHOLE = 1e5
# Rounding can make a few draws equal, though hardly ever with more than two parameters.
_CHANCE_REPEATS = 0.1
_NAMES_SHOWN = 6


def checked_draws(draws: Any, names: Sequence[str] | None) -> tuple[Array, tuple[str, ...]]:
    """Draws in rows, chain after chain, and their names. The sampler's columns are dropped."""
    array = _as_array(draws)
    table = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    _check_shape(*table.shape)
    given = _checked_names(getattr(draws, "columns", None) if names is None else names, table)
    kept = parameter_columns(given)
    values, labels = real_entries(table[:, kept], "the sample"), tuple(given[i] for i in kept)
    _check_continuous(values, labels)
    _check_distinct(values)
    _check_independent(values, labels)
    return values, labels


def halves(draws: Array) -> list[Array]:
    """Cut, not shuffled: neighbouring draws are alike, and would leak between the halves."""
    return np.array_split(draws, 2)


def _as_array(draws: Any) -> Array:
    if isinstance(draws, str | os.PathLike):
        raise InputError("the draws are a file's name. Read it with kappastar.io.read_draws")
    try:
        array = draws.toarray() if scipy.sparse.issparse(draws) else np.asarray(draws)
    except ValueError:
        raise InputError("the chains differ in length; stack them with numpy.vstack") from None
    if array.ndim not in (1, 2, 3) or array.size == 0:
        raise InputError(
            f"the draws have shape {array.shape}. Give draws × parameters, or "
            "chains × draws × parameters"
        )
    return array


def _check_shape(count: int, size: int) -> None:
    if count < MIN_DRAWS:
        raise InputError(
            f"there are {count} draws of {size:,} parameters, and at least {MIN_DRAWS} draws are "
            "needed. Run the sampler for longer or, if the draws are in columns, transpose them"
        )
    if size > MAX_PARAMETERS:
        raise InputError(
            f"there are {size:,} parameters, past the limit of {MAX_PARAMETERS:,}. Give a block "
            "of them at a time or, if the draws are in columns, transpose them"
        )


def _checked_names(names: Any, draws: Array) -> tuple[str, ...]:
    size = draws.shape[1]
    if names is None:
        return tuple(f"x{number}" for number in range(1, size + 1))
    if len(names) != size:
        raise InputError(f"there are {size} parameters but {len(names)} names. Give one for each")
    return tuple(map(str, names))


def _check_continuous(draws: Array, names: Sequence[str]) -> None:
    for part, which in zip(halves(draws), ("first", "second"), strict=True):
        if (constant := np.flatnonzero(np.ptp(part, axis=0) == 0)).size:
            raise InputError(
                f"{_listed(names, constant)} never changes in the {which} half of the draws. "
                "Remove constants, and any chain that was stuck"
            )
    whole = ((draws == draws.round()) & (abs(draws) < _PRINTED_WHOLE)).all(axis=0)
    if whole.any() and not whole.all():
        raise InputError(
            f"{_listed(names, np.flatnonzero(whole))} holds only whole numbers, so it is no "
            "continuous parameter. Remove counters and discrete quantities"
        )


def _check_distinct(draws: Array) -> None:
    """A draw that is in both halves is not held out, and makes noise look like structure."""
    moves = draws[np.append(True, np.diff(draws, axis=0).any(axis=1))]  # A rejection repeats one.
    repeats = len(moves) - len(np.unique(moves, axis=0))
    if draws.shape[1] > 2 and repeats > _CHANCE_REPEATS * len(moves):
        raise InputError(
            f"{repeats:,} draws are copies of earlier ones. Give each chain once, in the order "
            "drawn, and run each with its own seed or id"
        )


def _check_independent(draws: Array, names: Sequence[str]) -> None:
    count, size = draws.shape
    # With fewer draws than this, chance alone can leave a direction all but empty.
    if size == 1 or count < 2 * size:
        return
    value, vector = scipy.linalg.eigh(np.corrcoef(draws.T), subset_by_index=(0, 0))
    if value[0] < _DEPENDENT:
        weights = np.abs(vector[:, 0])
        involved = np.flatnonzero(weights > 0.01 * weights.max())
        raise InputError(
            f"the columns {_listed(names, involved)} are linearly dependent, so they cannot all be "
            "unconstrained parameters. Remove transformed parameters and generated quantities; "
            "CmdStan's diagnostic_file holds the unconstrained ones alone"
        )


def _listed(names: Sequence[str], columns: Any) -> str:
    shown = ", ".join(repr(names[column]) for column in columns[:_NAMES_SHOWN])
    return shown + (", …" if len(columns) > _NAMES_SHOWN else "")
