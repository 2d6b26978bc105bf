"""Cuts: lower bounds for every exp(L) family, from a plane beneath log κ."""

import math
from typing import Any, NamedTuple

import numpy as np

from kappastar.checker.arrays import Data
from kappastar.checker.enclosure import Enclosure
from kappastar.checker.failure import require
from kappastar.checker.placement import Placement, gather
from kappastar.checker.rounding import Array, dot, down, gamma, row_dots, up
from kappastar.checker.sandwich import FramedSides, Sandwich


class HalfSpace(NamedTuple):
    """log κ(e^Z) ≥ offset + ⟨r, Z⟩ for all Z in L, where r = Π(Q − P) and ‖r‖ ≤ slope."""

    offset: float
    slope: float
    diagonal: Array
    """That of Q − P. Its errors add up to at most `diagonal_error`."""
    diagonal_error: float
    log_condition: float
    """At least log κ(H̃)."""

    def threshold(self) -> float:
        rho = up(math.sqrt(len(self.diagonal)) * self.slope / 2)
        return down(math.exp(down(down(self.offset - up(rho * self.log_condition)) / (1 + rho))))


def cut(
    enclosure: Enclosure,
    placement: Placement,
    claim: Data,
    X: Array,
    Y: Array,
    most_bytes: float = math.inf,
) -> HalfSpace:
    """Q ∝ YYᵀ and P ∝ VVᵀ, where V is the computed H̃X, whatever its rounding."""
    sides = FramedSides(enclosure)
    plan = sides.plan_within(most_bytes)
    floor = sides.prove(plan, "floor", float(claim["floor"]), float(claim.get("margin", 0)))
    bounds = Sandwich(floor.value, sides.prove(plan, "ceiling", float(claim["ceiling"])).value)
    require(bounds.floor > 0, "rounding hides whether the matrix is positive definite")
    (_, top_energy, V), (_, bottom_energy, _) = enclosure.energy(X), enclosure.energy(Y)
    V_total, Y_total, columns = _total_square(V), _total_square(Y), max(X.shape[1], Y.shape[1])
    # ‖H̃^-½ V‖ ≤ ‖H̃^½ X‖ + ‖V − H̃X‖/√floor
    stray = enclosure.image_error(X) / math.sqrt(bounds.floor)
    product = ((math.sqrt(top_energy) + stray) ** 2 / V_total) * (bottom_energy / Y_total)
    offset = down(-math.log(product * (1 + gamma(2 * columns + 24))))
    diagonal = row_dots(Y, Y) / Y_total - row_dots(V, V) / V_total
    slope, log_condition = _slope(placement, V, Y), up(math.log(bounds.ratio))
    return HalfSpace(offset, slope, diagonal, 2 * gamma(2 * columns + 4), log_condition)


def thin_cut_bound(enclosure: Enclosure, placement: Placement, X: Array, Y: Array) -> float:
    """A cut from products alone, with P ∝ VVᵀ for the exact V = H̃X.

    No sandwich bounds how far a good member can spread. In its place, each of the c factors that
    act on an index has its eigenvalues clipped at η, which adds at most cη‖H̃‖ to the member.
    """
    (_, top_energy, V), (_, bottom_energy, _) = enclosure.energy(X), enclosure.energy(Y)
    V_total, Y_total, columns = _total_square(V), _total_square(Y), max(X.shape[1], Y.shape[1])
    stray = up(enclosure.image_error(X) / math.sqrt(V_total))
    require(top_energy > 0 and bottom_energy > 0, "the matrix is not positive definite")
    require(stray < 0.5, "rounding swamps the witness")
    rho = up(math.sqrt(len(X)) * _slope(placement, V, Y) / 2 + stray)
    depth = int(np.bincount(np.concatenate([slot.ravel() for slot in placement.slots])).max())
    bottom = bottom_energy / Y_total
    # Any η < 1 gives a bound, and this one about the best.
    eta = float(np.clip(rho * bottom / enclosure.norm, 1e-100, 0.5))
    product = top_energy / (V_total * (1 - stray) ** 2) * (bottom + depth * eta * enclosure.norm)
    offset = down(-math.log(product * (1 + gamma(2 * columns + 24))))
    return down(math.exp(down(offset - up(rho * depth * -math.log(eta)))))


def _total_square(V: Array) -> float:
    square = dot(V, V)
    require(1e-200 < square < 1e250, "the witness is out of range")
    return square


def _slope(placement: Placement, V: Array, Y: Array) -> float:
    """At least ‖Π(Q − P)‖."""
    V_total, Y_total, columns = dot(V, V), dot(Y, Y), max(V.shape[1], Y.shape[1])
    terms = len(placement.slots) + len(placement.overlaps)

    def projected_square(slot: Any, sign: int) -> float:
        y, v, copies = gather(Y, slot), gather(V, slot), slot.shape[2]
        traces = y @ y.mT / Y_total - v @ v.mT / V_total
        norm = np.linalg.norm(traces)
        error = 2 * gamma((copies + 1) * columns + 4) + gamma(traces.size + terms + 8) * norm
        return sign * max(norm + sign * error, 0) ** 2 / copies

    square = sum(projected_square(slot, 1) for slot in placement.slots)
    square += sum(projected_square(overlap, -1) for overlap in placement.overlaps)
    return up(math.sqrt(max(square, 0)))
