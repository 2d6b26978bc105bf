"""One metric G for several matrices, where κ* is the least over G of the worst κ(G⁻¹Hᵢ).

Upper end. Each matrix has a sandwich cᵢG ⪯ Hᵢ ⪯ κᵢcᵢG of its own, all for the one stored frame.

Lower end. Take any of the matrices, and a member G whose worst κ is K. With cᵢ the least
eigenvalue of G⁻¹Hᵢ, the matrix diag(c) ⊗ G lies in the family `kronecker(diagonal, family)` and has
κ ≤ K for blockdiag(Hᵢ). So a lower bound for that *lifted* problem is one on κ*. A joint cut is a
thin cut of it. Its frame is diag(w) ⊗ T, so its H̃ is block diagonal, with blocks wᵢ²·T Hᵢ Tᵀ.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse.linalg import LinearOperator

from kappastar.checker.arrays import Data
from kappastar.checker.claims import compare, reading_certificate
from kappastar.checker.cut import thin_cut_bound
from kappastar.checker.enclosure import Enclosure, applied
from kappastar.checker.failure import ProofError, require
from kappastar.checker.frames import scaling_part, slot_parts
from kappastar.checker.given import Given
from kappastar.checker.header import check_header
from kappastar.checker.lower import lower_end, witness_columns
from kappastar.checker.placement import family_size, place, stored_stacks
from kappastar.checker.rounding import Array
from kappastar.checker.upper import upper_end

EVIDENCE = ("margin", "floor_weights", "ceiling_weights", "elimination_order")
"""The arrays that matrix i has for itself, as `NAME_i`. None of them is part of the metric."""


def check_several(
    sources: Sequence[Any], header: Data, arrays: Data, most_bytes: float = math.inf
) -> list[float | None]:
    """Raise `ProofError` unless every claim holds. Returns each matrix's scale cᵢ, if proved."""
    check_header(header)
    require(header["kind"] == "several", f"it is for one matrix, not a list of {len(sources)}")
    with reading_certificate():
        gram, shift = bool(header["gram"]), float(header["shift"])
        givens = [Given(A, gram, shift, most_bytes=most_bytes) for A in sources]
        return _check_all(givens, header, arrays)


def _check_all(givens: Sequence[Given], header: Data, arrays: Data) -> list[float | None]:
    family, entries, size = header["family"], header["matrices"], family_size(header["family"])
    require(len(entries) == len(givens), f"it is for {len(entries)} matrices, not {len(givens)}")
    for given in givens:
        require(given.size == size, f"it is for size {size}, not {given.size}")
        require(given.gram or given.A.shape[0] == size, "a matrix is not square")
    place(family)  # refuses what is no exp(L) family
    scales = [_scale(i, given, header, arrays) for i, given in enumerate(givens)]
    lower = 1.0
    if header["witness"] is not None:
        lower = max(lower, shared_lower_end(givens, family, header["witness"], arrays))
    compare(header["claim"], "", lower, max(float(entry["upper"]) for entry in entries))
    return scales


def _scale(i: int, given: Given, header: Data, arrays: Data) -> float | None:
    """Check what is claimed of matrix i alone, and return its floor."""
    entry = header["matrices"][i]
    own = {name: array for name, array in arrays.items() if name.startswith("frame_")}
    own |= {name: arrays[f"{name}_{i}"] for name in EVIDENCE if f"{name}_{i}" in arrays}
    floor, ratio = None, math.inf
    try:
        if entry["sandwich"] is not None:
            bounds = upper_end(given, header["family"], entry["sandwich"], own)
            floor, ratio = float(bounds.floor), bounds.ratio
        compare({"lower": 1, "upper": entry["upper"]}, "", 1.0, ratio)
    except ProofError as error:
        raise ProofError(f"matrix {i} (counting from 0; their order matters): {error}") from None
    return floor if ratio < math.inf else None


def shared_lower_end(givens: Sequence[Given], family: Data, claim: Data, arrays: Data) -> float:
    """A lower bound on κ*, from a witness of the matrices that the claim lists."""
    require(all(0 <= i < len(givens) for i in claim["matrices"]), "the witness has no such matrix")
    chosen = [givens[i] for i in claim["matrices"]]
    if claim["kind"] != "joint cut":
        require(len(chosen) == 1, "only a joint cut can speak of several matrices")
        return lower_end(chosen[0], family, claim, arrays)[0]
    size, scalings = family_size(family), {"kind": "diagonal", "size": len(chosen)}
    X, Y = witness_columns(arrays, len(chosen) * size)
    lifted = place({"kind": "kronecker", "parts": [scalings, family]})
    weights, *frame = stored_stacks(arrays, "witness_frame", lifted)
    parts = slot_parts(place(family), frame, size, formed=False)
    pairs = zip(chosen, weights[:, 0], strict=True)
    blocks = [applied(given, [*parts, scaling_part(w, size)]) for given, w in pairs]
    return thin_cut_bound(_block_diagonal(blocks), lifted, X, Y)


def _block_diagonal(blocks: Sequence[Enclosure]) -> Enclosure:
    """Each bound is a norm, and that of a block-diagonal matrix is the largest of its blocks'."""

    def times(X: Array) -> Array:
        pieces = zip(blocks, np.split(X, len(blocks)), strict=True)
        return np.concatenate([block.A @ piece for block, piece in pieces])

    scale = np.concatenate([block.scale for block in blocks])
    A = LinearOperator((len(scale),) * 2, times, matmat=times, dtype=np.float64)
    bounds = np.max([(block.error, block.product_error, block.norm) for block in blocks], axis=0)
    return Enclosure(A, scale, *bounds)
