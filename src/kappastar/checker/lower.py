"""The lower end: each kind of witness, read from the certificate and set in its own frame."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from kappastar.checker.arrays import Data, stored
from kappastar.checker.cut import HalfSpace, cut, thin_cut_bound
from kappastar.checker.enclosure import applied, for_products, formed
from kappastar.checker.failure import require
from kappastar.checker.frames import FramePart, scaling_part, slot_parts
from kappastar.checker.given import Given
from kappastar.checker.joint_cut import joint_cut_bound
from kappastar.checker.nullspace import require_invertible
from kappastar.checker.pair import pair_bound
from kappastar.checker.phases import phase_bound
from kappastar.checker.placement import Placement, family_size, place, stored_stacks
from kappastar.checker.range_pair import range_pair_bound
from kappastar.checker.receipts import Reading, Receipt, receipt_for
from kappastar.checker.ritz import ritz_bound
from kappastar.checker.rounding import Array
from kappastar.checker.underflow import ENTRY_PADDING


class LowerBound(NamedTuple):
    value: float
    cut: HalfSpace | None = None
    """The half-space behind it, if that also bounds distances."""


def lower_end(
    givens: Sequence[Given],
    family: Data,
    claim: Data,
    arrays: Data,
    receipts: Sequence[Receipt[Any]] = (),
) -> Receipt[LowerBound]:
    """A lower bound on κ*, from a witness of the matrices that the claim lists, or of the first."""
    positions = claim.get("matrices", [0])
    require(all(0 <= i < len(givens) for i in positions), "the witness has no such matrix")
    chosen = [givens[i] for i in positions]
    fields = "lower", family, {name: claim[name] for name in claim if name != "matrices"}
    if receipt := receipt_for(receipts, chosen, fields, arrays):
        return receipt
    read = Reading(arrays)
    return Receipt(_bound(chosen, family, claim, read), chosen, fields, read.fingerprints)


def _bound(givens: Sequence[Given], family: Data, claim: Data, arrays: Data) -> LowerBound:
    fits = claim["kind"] in ("range pair", "ritz") or all(given.null is None for given in givens)
    require(fits, "this kind of witness proves nothing beside a null space")
    if claim["kind"] == "joint cut":
        X, Y = witness_columns(arrays, len(givens) * family_size(family))
        return LowerBound(joint_cut_bound(givens, family, arrays, X, Y))
    require(len(givens) == 1, "only a joint cut can speak of several matrices")
    bound = _WITNESSES[claim["kind"]](givens[0], family, claim, arrays)
    if isinstance(bound, HalfSpace):
        return LowerBound(bound.threshold(), bound)
    return LowerBound(bound)


def _pair(given: Given, family: Data, _: Data, arrays: Data) -> float:
    placement = place(family)
    parts = _witness_frame(placement, arrays, given.size, formed=not given.is_operator)
    return pair_bound(for_products(given, parts), placement, *witness_columns(arrays, given.size))


def _range_pair(given: Given, family: Data, _: Data, arrays: Data) -> float:
    require(given.null is not None, "a range pair needs a null space")
    assert given.null is not None
    placement, (X, Y) = place(family), witness_columns(arrays, given.size)
    for stack in stored_stacks(arrays, "witness_frame", placement):
        require_invertible(stack)
    A, B = stored(arrays, "A", X.shape), stored(arrays, "B", Y.shape)
    require(all(1e-40 < np.linalg.norm(M) < 1e40 for M in (A, B)), "the witness is out of range")
    enclosure = formed(given, _witness_frame(placement, arrays, given.size, formed=True))
    return range_pair_bound(enclosure, placement, given.null, (X, Y, A, B))


def _diagonal_pair(given: Given, family: Data, claim: Data, arrays: Data) -> float:
    require(place(family).is_diagonal, "the family is not diagonal")
    return _pair(given, {"kind": "diagonal", "size": given.size}, claim, arrays)


def _cut(given: Given, family: Data, claim: Data, arrays: Data) -> HalfSpace:
    placement = place(family)
    enclosure = formed(given, _witness_frame(placement, arrays, given.size, formed=True))
    return cut(enclosure, placement, claim, *witness_columns(arrays, given.size), given.most_bytes)


def _thin_cut(given: Given, family: Data, _: Data, arrays: Data) -> float:
    placement = place(family)
    enclosure = applied(given, _witness_frame(placement, arrays, given.size, formed=False))
    return thin_cut_bound(enclosure, placement, *witness_columns(arrays, given.size))


def _restricted_cut(given: Given, family: Data, claim: Data, arrays: Data) -> float:
    require(family["kind"] == "kronecker", "only a Kronecker product can be restricted")
    place(family)  # refuses what is no exp(L) family
    sizes = enumerate(family_size(part) for part in family["parts"])
    wide = [stored(arrays, f"witness_frame_{i}", (1, None, n))[0] for i, n in sizes]
    # What underflows in the product of the factors is then magnified by less than 1e100.
    require(math.prod(max(1, abs(T).max()) for T in wide) < 1e100, "the frame is too large")
    T, parts = reduce(np.kron, wide), [{"kind": "full", "size": len(T)} for T in wide]
    magnitude = abs(T) + 1e100 * ENTRY_PADDING
    enclosure = formed(given, [FramePart(T, magnitude, given.size + len(wide))])
    small = place({"kind": "kronecker", "parts": parts})
    X, Y = witness_columns(arrays, len(T))
    return cut(enclosure, small, claim, X, Y, given.most_bytes).threshold()


def _ritz(given: Given, family: Data, _: Data, arrays: Data) -> float:
    require(family["kind"] in ("scalar", "lowrank"), "Ritz vectors do not bound this family")
    scaling = scaling_part(stored(arrays, "witness_scale", (1,)), given.size)
    rank = family["rank"] if family["kind"] == "lowrank" else 0
    return ritz_bound(applied(given, [scaling]), rank, *witness_columns(arrays, given.size))


def _phases(given: Given, family: Data, _: Data, arrays: Data) -> float:
    require(family["kind"] in ("diagonal+lowrank", "corrected"), "phases do not bound this family")
    diagonal = {"kind": "diagonal", "size": given.size}
    placement = place(family["base"] if family["kind"] == "corrected" else diagonal)
    is_formed = not (given.is_operator or placement.overlaps)
    parts = _witness_frame(placement, arrays, given.size, formed=is_formed)
    phases, Y = stored(arrays, "witness_phases", (given.size, 2)), _columns(arrays, "Y", given.size)
    enclosure = (for_products if is_formed else applied)(given, parts)
    return phase_bound(enclosure, placement, family["rank"], phases, Y)


_WITNESSES: dict[str, Callable[[Given, Data, Data, Data], float | HalfSpace]] = {
    "pair": _pair,
    "range pair": _range_pair,
    "diagonal pair": _diagonal_pair,
    "cut": _cut,
    "thin cut": _thin_cut,
    "restricted cut": _restricted_cut,
    "ritz": _ritz,
    "phases": _phases,
}


def _witness_frame(
    placement: Placement, arrays: Data, size: int, *, formed: bool
) -> list[FramePart]:
    stacks = stored_stacks(arrays, "witness_frame", placement)
    return slot_parts(placement, stacks, size, formed=formed)


def witness_columns(arrays: Data, size: int) -> tuple[Array, Array]:
    return _columns(arrays, "X", size), _columns(arrays, "Y", size)


def _columns(arrays: Data, name: str, size: int) -> Array:
    M = stored(arrays, name, (size, None))
    require(1e-20 < np.linalg.norm(M) < 1e20, "the witness is out of range")
    return M
