"""A sampler's output, whatever it came as: parameters, gradients and bookkeeping told apart."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from kappastar.errors import InputError
from kappastar.io.cmdstan import StanMetric
from kappastar.linalg.arrays import Array, Indices

# What R's posterior package and ArviZ add to the draws. Stan's own columns end in two underscores.
_CHAIN = ("chain", ".chain", "chain__")
_COUNTERS = {*_CHAIN, "draw", ".draw", ".iteration"}
_APPROXIMATE = {"log_g__": "`variational`", "log_q__": "`laplace`", "lp_approx__": "`pathfinder`"}
# ArviZ's frames name a column by a tuple, which may begin with one of these.
_GROUP = re.compile(
    r"(warmup_|unconstrained_)?(posterior|prior|sample_stats|log_likelihood|log_prior|predictions)"
    r"(_predictive|_prior)?"
)
# No run is advised on with fewer draws than this, so a shorter first axis must count chains.
MIN_DRAWS = 40


@dataclass(frozen=True, eq=False)
class Chains:
    values: Array
    """A draw in each row."""
    names: tuple[str, ...] | None
    chain: Indices
    """The chain of each row."""
    gradients: Array | None = None
    divergences: int = 0
    is_stan_diagnostic: bool = False
    """If so the columns are exactly Stan's unconstrained vector."""
    stan_metrics: tuple[StanMetric, ...] = ()
    remarks: tuple[str, ...] = ()

    @cached_property
    def labels(self) -> tuple[str, ...]:
        return self.names or tuple(f"x{number + 1}" for number in range(self.values.shape[1]))


def from_table(array: Any, columns: Sequence[Any] | None) -> Chains:
    """From draws × columns or chains × draws × columns, without the sampler's own columns."""
    table = array.reshape(-1, array.shape[-1] if array.ndim > 1 else 1)
    chain = np.arange(len(table)) // (array.shape[1] if array.ndim == 3 else len(table))
    if columns is None:
        return Chains(table, None, chain)
    if len(columns) != table.shape[1]:
        raise InputError(
            f"there are {table.shape[1]} parameters but {len(columns)} names. Give one for each"
        )
    names = [_plain_name(str(column)) for column in columns]
    for name in _APPROXIMATE.keys() & set(names):
        raise InputError(
            f"the column {name} marks the output of Stan's {_APPROXIMATE[name]}, which gives draws "
            "from an approximation. Run `sample` with diagnostic_file=…, and give that file."
        )
    own = {name.lower(): table[:, i] for i, name in enumerate(names) if _is_own(name, table[:, i])}
    kept = [i for i, name in enumerate(names) if not _is_own(name, table[:, i])]
    if not kept:
        raise InputError("there are only the sampler's own columns. Give the parameters too.")
    for name in (name for name in _CHAIN if name in own):
        chain = np.unique(own[name], return_inverse=True)[1]
    divergences = sum(np.count_nonzero(own.get(n, 0)) for n in ("divergent__", "diverging__"))
    found = Chains(table[:, kept], tuple(names[i] for i in kept), chain, None, int(divergences))
    return _with_stans_gradients(found)


def from_sites(sites: Mapping[str, Any], chains: int | None = None) -> Chains:
    """From arrays of draws × … or chains × draws × …, each flattened by rows."""
    arrays = {str(name): np.asarray(array) for name, array in sites.items()}
    if not arrays:
        raise InputError("there are no sites. Give an array of draws for each parameter.")
    for name, array in arrays.items():
        if array.dtype.kind not in "biuf" or not array.ndim:
            raise InputError(f"the site {name!r} is not an array of draws. Leave it out.")
    shapes = {name: array.shape for name, array in arrays.items()}
    lead = _leading_axes(shapes, chains)
    names = [
        f"{name}[{','.join(map(str, index))}]" if index else name
        for name, shape in shapes.items()
        for index in np.ndindex(shape[len(lead) :])
    ]
    columns = [A.reshape(*lead, math.prod(A.shape[len(lead) :])) for A in arrays.values()]
    return from_table(np.concatenate(columns, axis=-1, dtype=np.float64), names)


def joined(parts: Sequence[Chains]) -> Chains:
    """Runs with the same columns, as one."""
    offsets = np.cumsum([0, *(part.chain.max() + 1 for part in parts)])
    gradients = [part.gradients for part in parts if part.gradients is not None]
    return Chains(
        np.concatenate([part.values for part in parts]),
        parts[0].names,
        np.concatenate([part.chain + offset for part, offset in zip(parts, offsets, strict=False)]),
        np.concatenate(gradients) if gradients else None,
        sum(part.divergences for part in parts),
        parts[0].is_stan_diagnostic,
        tuple(metric for part in parts for metric in part.stan_metrics),
        tuple(dict.fromkeys(remark for part in parts for remark in part.remarks)),
    )


def may_be_own(name: str) -> bool:
    """Whether a column of this name is left out if it counts."""
    return name.lower() in _COUNTERS or name.endswith("__")


def _is_own(name: str, column: Any) -> bool:
    """A parameter may be called `draw` or `chain`, but then it does not count."""
    if name.lower() not in _COUNTERS or name.endswith("__"):
        return name.endswith("__")
    return all(isinstance(cell, str) or cell % 1 == 0 for cell in column.tolist())


def _plain_name(column: str) -> str:
    """`mu[3]` for ArviZ's ('posterior', 'mu[3]', 3). Its other groups end in __, like Stan's."""
    if not (column.startswith("('") and column.endswith(")")):
        return column
    parts = [part.strip("',") for part in column[1:-1].split(", ")]
    if len(parts) > 1 and _GROUP.fullmatch(parts[0]):
        group, *parts = parts
        if group != "posterior":
            return f"{parts[0]}__"
    name, *coordinates = parts
    return name if name.endswith("]") or not coordinates else f"{name}[{','.join(coordinates)}]"


def _with_stans_gradients(found: Chains) -> Chains:
    """A diagnostic file follows the parameters with momenta, and the gradients of −log density."""
    size = len(found.labels) // 3
    names = found.labels[:size]
    if found.labels != tuple(prefix + name for prefix in ("", "p_", "g_") for name in names):
        return found
    values, gradients = found.values[:, :size].copy(), -found.values[:, 2 * size :]
    return replace(found, values=values, names=names, gradients=gradients, is_stan_diagnostic=True)


def _leading_axes(shapes: Mapping[str, tuple[int, ...]], chains: int | None) -> tuple[int, ...]:
    """(draws,) or (chains, draws), as every site begins."""
    (first, shape), *others = shapes.items()
    for name, other in others:
        if other[0] != shape[0]:
            raise InputError(
                f"the sites {first!r} and {name!r} have shapes {shape} and {other}. Give each as "
                "draws × … or as chains × draws × …, from the same run."
            )
    if len(shape) == 1 or any(other[:2] != shape[:2] for _, other in others):
        return shape[:1]
    if chains is not None:
        return shape[:2] if shape[0] == chains else shape[:1]
    if MIN_DRAWS <= shape[0] < shape[1]:
        raise InputError(
            f"{first!r} has shape {shape}, which may begin with chains or with draws. In Python, "
            f"give chains={shape[0]} or chains=1. In a file, put an axis of chains first."
        )
    return shape[:2] if shape[0] < MIN_DRAWS <= shape[0] * shape[1] else shape[:1]
