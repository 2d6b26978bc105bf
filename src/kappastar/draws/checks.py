"""Draws made ready to compare on, or refused with the parameter at fault."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
import scipy.linalg

from kappastar.draws.mixing import Mixing, mixing
from kappastar.draws.pairs import Pairs
from kappastar.draws.sites import Sites, keys_of
from kappastar.errors import InputError
from kappastar.io.chains import MIN_DRAWS, Chains
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.validation import real_entries
from kappastar.results.tables import first_few

# Without gradients the covariance is dense, and the work grows with the cube of this.
MAX_PARAMETERS = 5_000
# Draws printed to six digits leave an exact relation this much of their variance, or less.
_DEPENDENT = 1e-10
# Printed to six digits, any number past this looks whole.
_PRINTED_WHOLE = 1e5
# Rounding can make a few draws equal, though hardly ever with more than two parameters.
_CHANCE_REPEATS = 0.1
# A shorter chain has no halves to compare, so such chains are taken as one.
_SHORTEST_CHAIN = 8
_NAMES_SHOWN = 6


@dataclass(frozen=True, eq=False)
class Sample:
    """Checked draws in rows. The order of the chains depends on their contents alone."""

    values: Array
    gradients: Array | None
    chains: list[Indices]
    """The rows of each chain, as drawn."""
    names: tuple[str, ...]
    sites: Sites
    remarks: tuple[str, ...]

    @cached_property
    def halves(self) -> list[Indices]:
        """The early draws of every chain, and the late. A shuffle would put neighbours in both."""
        parts = [np.array_split(rows, 2) for rows in self.chains]
        return [np.concatenate(half) for half in zip(*parts, strict=True)]

    @cached_property
    def mixing(self) -> Mixing:
        return mixing([self.values[rows] for rows in self.chains])

    @property
    def effective(self) -> Array:
        """How many independent draws of each parameter a test may count on."""
        return np.minimum(self.mixing.effective, len(self.values))

    def listed(self, columns: Indices) -> str:
        return first_few((repr(self.names[column]) for column in columns), _NAMES_SHOWN)

    def pairs(self, rows: Indices | slice) -> Pairs:
        assert self.gradients is not None
        return Pairs.from_rows(self.values[rows], self.gradients[rows])


def as_sample(given: Chains, keys: Mapping[str, Any]) -> Sample:
    count, size = given.values.shape
    _check_shape(count, size, has_gradients=given.gradients is not None)
    columns = Sites.of(given.names, size, given.is_stan_diagnostic).without_text_order(given.labels)
    names, remarks = tuple(given.labels[column] for column in columns), given.remarks
    if names != given.labels:
        remarks += ("The columns were sorted as text, and are now in the order of their indices.",)
    if given.is_stan_diagnostic and given.unsettled:
        remarks += (
            f"The file does not say whether Stan holds {', '.join(sorted(given.unsettled))} by "
            "rows or by columns, so elements are numbered by position. Stan's metric is right "
            "either way; in Python, arrays=[…] settles it.",
        )
    values = real_entries(given.values, "the sample")
    ends = np.cumsum(np.bincount(given.chain))
    chains = np.split(np.argsort(given.chain, kind="stable"), ends[:-1])
    chains.sort(key=lambda rows: hashlib.sha256(values[rows][:, columns].tobytes()).digest())
    order, lengths = np.ix_(np.concatenate(chains), columns), list(map(len, chains))
    cuts = list(accumulate(lengths[:-1])) if min(lengths) >= _SHORTEST_CHAIN else []
    indexed = given.names and [given.names[column] for column in columns]
    sites = Sites.of(indexed, size, given.is_stan_diagnostic)
    if keys and indexed and not given.is_stan_diagnostic:
        sites = replace(sites, keys=keys_of(names, keys))
    return Sample(
        values[order],
        None if given.gradients is None else real_entries(given.gradients, "the gradient")[order],
        np.split(np.arange(count), cuts),
        names,
        replace(sites, stan_arrays=given.stan_arrays, unsettled=given.unsettled),
        remarks,
    )


def check_sample(sample: Sample) -> None:
    _check_continuous(sample)
    _check_distinct(sample.values)
    _check_independent(sample)


def _check_shape(count: int, size: int, *, has_gradients: bool) -> None:
    if count < MIN_DRAWS:
        raise InputError(
            f"there are {count} draws of {size:,} parameters, and at least {MIN_DRAWS} draws are "
            "needed. Run the sampler for longer or, if the draws are in columns, transpose them"
        )
    if size > MAX_PARAMETERS and not has_gradients:
        raise InputError(
            f"there are {size:,} parameters, past the limit of {MAX_PARAMETERS:,} without "
            "gradients. Give those too, or a block of parameters at a time or, if the draws are in "
            "columns, transpose them"
        )


def _check_continuous(sample: Sample) -> None:
    draws = sample.values
    for what, values in (("", draws), ("the gradient of ", sample.gradients)):
        for rows, which in zip(sample.halves, ("first", "second"), strict=True):
            if values is not None and (still := np.ptp(values[rows], axis=0) == 0).any():
                raise InputError(
                    f"{what}{sample.listed(np.flatnonzero(still))} never changes in the {which} "
                    "half of the draws. Remove constants, and any chain that was stuck"
                )
    whole = ((draws == draws.round()) & (abs(draws) < _PRINTED_WHOLE)).all(axis=0)
    if whole.any() and not whole.all():
        raise InputError(
            f"{sample.listed(np.flatnonzero(whole))} holds only whole numbers, so it is no "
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


def _check_independent(sample: Sample) -> None:
    count, size = sample.values.shape
    # With fewer draws than this, chance alone can leave a direction all but empty.
    if size == 1 or count < 2 * size:
        return
    value, vector = scipy.linalg.eigh(np.corrcoef(sample.values.T), subset_by_index=(0, 0))
    if value[0] < _DEPENDENT:
        weights = np.abs(vector[:, 0])
        involved = np.flatnonzero(weights > 0.01 * weights.max())
        raise InputError(
            f"the columns {sample.listed(involved)} are linearly dependent, so they cannot all be "
            "unconstrained parameters. Remove transformed parameters and generated quantities; "
            "CmdStan's diagnostic_file holds the unconstrained ones alone"
        )
