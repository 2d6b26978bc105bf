"""Draws as people hold them in Python. No library of theirs is imported to recognise them."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.draws.inference_data import from_dataset, from_inference_data
from kappastar.draws.sites import only_count
from kappastar.errors import InputError
from kappastar.io.chains import POSTERIOR, Chains, from_sites, from_table, joined, with_stans_layout
from kappastar.io.draws import Draws
from kappastar.linalg.scalars import whole_number


def as_chains(
    draws: Any,
    gradients: Any,
    names: Sequence[str] | None,
    chains: int | None,
    arrays: Collection[str] | None,
) -> Chains:
    if chains is not None:
        chains = whole_number(chains, "the number of chains")
    found = with_stans_layout(_converted(draws, names, chains), arrays)
    if gradients is not None:
        given = _converted(gradients, None, chains)
        # They may still bear the names that `names` replaced.
        is_renamed = names is not None and given.names and set(given.names).isdisjoint(found.labels)
        named_alike = _converted(draws, None, chains) if is_renamed else found
        found = replace(found, gradients=_matched(given, named_alike))
    if not isinstance(draws, Mapping) and only_count(found.labels):  # as pandas numbers columns
        found = replace(found, names=None)
    count, known = len(found.chain), int(found.chain.max()) + 1
    if chains is None or chains == known:
        return found
    if known > 1 or count % chains:
        raise InputError(
            f"{count:,} draws in {known} chains do not make chains={chains}. Correct it"
        )
    return replace(found, chain=np.arange(count) // (count // chains))


def site_keys(draws: Any) -> dict[str, Any]:
    """The keys of draws that are held by site, under their text."""
    if hasattr(type(draws), "groups") and POSTERIOR in draws:
        draws = draws[POSTERIOR]
    return {str(key): key for key in draws} if isinstance(draws, Mapping) else {}


def _converted(given: Any, names: Sequence[str] | None, chains: int | None) -> Chains:
    if isinstance(given, str | os.PathLike):
        raise InputError("the draws are a file's name. Read it with kappastar.io.read_draws")
    if isinstance(given, Draws):
        found = getattr(given, "chains", None) or from_table(_as_array(given.values), given.names)
    # Ask the class, since xarray makes an attribute of each variable and coordinate.
    elif hasattr(type(given), "groups"):
        found = from_inference_data(given)
    elif hasattr(type(given), "data_vars"):
        found = from_dataset(given)
    elif hasattr(type(given), "dims"):
        found = from_dataset(given.to_dataset(name=given.name or "x"))
    elif hasattr(given, "columns"):
        return _from_frame(given, names)
    elif isinstance(given, list | tuple) and given and all(hasattr(A, "columns") for A in given):
        return _from_frames(given, names)
    elif _is_tree(given):
        raise InputError(
            "the draws are a named tuple or a nested dict. Give one dict of arrays, or flatten "
            "each draw as JAX does: jax.vmap(lambda x: jax.flatten_util.ravel_pytree(x)[0])(draws)"
        )
    elif isinstance(given, Mapping):
        found = from_sites(given, chains)
    else:
        return from_table(_as_array(given), names)
    if names is not None and len(names) != len(found.labels):
        raise InputError(
            f"there are {len(found.labels)} parameters but {len(names)} names. Give one for each"
        )
    if names is None or tuple(names) == found.labels:
        return found
    # The user's names are those of the values, so nothing of Stan's naming applies to them.
    known = frozenset[str]() if found.is_stan_diagnostic else None
    renamed = replace(found, names=tuple(map(str, names)), stans_header=None)
    return replace(renamed, stan_arrays=known, unsettled=frozenset())


def _is_tree(given: Any) -> bool:
    """As an array, a named tuple's fields would pass for chains."""
    parts = given.values() if isinstance(given, Mapping) else ()
    return hasattr(given, "_fields") or any(isinstance(part, Mapping) for part in parts)


def _as_array(draws: Any) -> Any:
    try:
        array = draws.toarray() if scipy.sparse.issparse(draws) else np.asarray(draws)
    except ValueError:
        raise InputError("the chains differ in length; stack them with numpy.vstack") from None
    if array.ndim not in (1, 2, 3) or array.size == 0:
        raise InputError(
            f"the draws have shape {array.shape}. Give draws × parameters, "
            "chains × draws × parameters, a dict of arrays, or ArviZ's InferenceData"
        )
    return array


def _from_frame(frame: Any, names: Sequence[str] | None) -> Chains:
    found = from_table(_as_array(frame), frame.columns if names is None else names)
    levels = getattr(getattr(frame, "index", None), "names", ())
    if "chain" not in levels:
        return found
    if others := set(levels) - {"chain", "draw"}:
        raise InputError(
            f"the frame has a row for each {min(map(str, others))!r} of each draw. Give the "
            "dataset that it was made from"
        )
    chain = np.unique(frame.index.get_level_values("chain"), return_inverse=True)[1]
    return replace(found, chain=chain)


def _from_frames(frames: Sequence[Any], names: Sequence[str] | None) -> Chains:
    """One for each chain. As an array they would lose their names."""
    if any(list(frame.columns) != list(frames[0].columns) for frame in frames):
        raise InputError("the frames have different columns. Give each the same, in one order")
    return joined([_from_frame(frame, names) for frame in frames])


def _matched(gradients: Chains, draws: Chains) -> Any:
    """The gradients in the draws' columns: by name if both have names, and else by position."""
    if gradients.values.shape != draws.values.shape:
        raise InputError(
            "there are {:,} draws of {:,} parameters, but {:,} gradients of {:,}. Give the "
            "gradient at each draw, and leave out whatever is not sampled".format(
                *draws.values.shape, *gradients.values.shape
            )
        )
    if not (gradients.names and draws.names) or gradients.names == draws.names:
        return gradients.values
    where = {name: column for column, name in enumerate(gradients.names)}
    if where.keys().isdisjoint(draws.names):
        return gradients.values
    for name in (name for name in draws.names if name not in where):
        raise InputError(f"there is no gradient for {name!r}. Name the gradients as the draws")
    return gradients.values[:, [where[name] for name in draws.names]]
