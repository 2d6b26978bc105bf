"""The least movement of a log-spectrum that brings its width down to log K.

The cheapest way to narrow a spectrum is to clip it to a window. At the optimum every edge of the
window has clipped away the same total amount, the Lagrange multiplier of the width. Each edge is
piecewise linear in that amount, so interpolating between the kinks solves the problem exactly.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.scalars import at_least


class Windows(NamedTuple):
    edges: list[tuple[float, float]]
    """The lower and the upper edge for each spectrum."""
    multiplier: float
    """How much each edge clips away in all."""


def checked_target(target: float) -> float:
    return at_least(target, "the target, a condition number,", 1)


def kappa_of_width(width: float) -> float:
    """The condition number of a log-spectrum of this width; inf past the largest float."""
    with np.errstate(over="ignore"):
        return float(np.exp(width))


def full_distance(log_eigenvalues: Array, target: float) -> float:
    """The distance to the nearest spectrum of width log(target), in O(d log d)."""
    (window,) = narrowest_windows([log_eigenvalues], target).edges
    return float(np.linalg.norm(log_eigenvalues - np.clip(log_eigenvalues, *window)))


def narrowest_windows(spectra: Sequence[Array], target: float) -> Windows:
    """The windows, of total width at most log(target), that clip the spectra least."""
    width = math.log(checked_target(target))
    ordered = [np.sort(spectrum) for spectrum in spectra]
    # Both edges of a window meet at the mean, and stay there.
    edges = [
        _edge_pair(values, float(np.clip(values.mean(), *values[[0, -1]]))) for values in ordered
    ]
    multiplier = _amount_for(edges, width)
    windows = [(float(low.at(multiplier)), float(high.at(multiplier))) for low, high in edges]
    return Windows(windows, multiplier)


def lowrank_widths(log_eigenvalues: Array, rank: int) -> Array:
    """The width that is left when the p lowest and the rank − p highest are free, for each p."""
    ordered = np.sort(log_eigenvalues)
    free = min(rank, len(ordered) - 1)
    return ordered[len(ordered) - 1 - free :] - ordered[: free + 1]


def lowrank_distance(log_eigenvalues: Array, rank: int, target: float) -> float:
    """The distance when `rank` entries move freely and the rest by one shift; inf if none does.

    Whichever way the rest are shifted, freeing an entry saves more the further it lies in that
    direction. So the rest are consecutive in sorted order, and only rank + 1 choices remain.
    """
    width = math.log(checked_target(target))
    ordered = np.sort(log_eigenvalues)
    bound = len(ordered) - rank
    if bound <= 1:
        return full_distance(ordered, target)
    # Taking logarithms must not put a target that is the threshold itself out of reach.
    slack = 8 * UNIT_ROUNDOFF * max(1, np.abs(ordered).max())
    distances = (
        _distance_binding(ordered, first, bound, max(width, least))
        for first, least in enumerate(lowrank_widths(ordered, rank))
        if least <= width + slack
    )
    return min(distances, default=math.inf)


def _distance_binding(ordered: Array, first: int, count: int, width: float) -> float:
    """The least movement when `count` entries from `first` on must move together."""
    below, above = ordered[:first], ordered[first + count :]
    weights = np.concatenate([np.ones(len(below)), [count], np.ones(len(above))])
    # Each edge meets the bound entries all at once, at their nearer end.
    rising = np.concatenate([below, [ordered[first]], above])
    falling = np.concatenate([below, [ordered[first + count - 1]], above])
    low = _Edge.through(rising, weights, ordered[-1])
    high = _Edge.through(falling[::-1], weights[::-1], ordered[0])
    amount = _amount_for([(low, high)], width)
    moves = np.maximum(low.at(amount) - rising, 0) + np.maximum(falling - high.at(amount), 0)
    return math.sqrt(weights @ moves**2)


class _Edge(NamedTuple):
    """The position of a window's edge, against the amount that it has clipped away."""

    amounts: Array
    positions: Array

    @classmethod
    def through(cls, values: Array, weights: Array, stop: float) -> "_Edge":
        """The edge that passes these weighted values in order, and ends at `stop`."""
        positions = np.append(values, stop)
        amounts = np.cumsum(np.cumsum(weights) * np.abs(np.diff(positions)))
        return cls(np.append(0.0, amounts), positions)

    def at(self, amount: float | Array) -> Array:
        return np.asarray(np.interp(amount, self.amounts, self.positions))


def _edge_pair(ordered: Array, middle: float) -> tuple[_Edge, _Edge]:
    below, above = ordered[ordered < middle], ordered[ordered > middle][::-1]
    return (
        _Edge.through(below, np.ones(len(below)), middle),
        _Edge.through(above, np.ones(len(above)), middle),
    )


def _amount_for(edges: Sequence[tuple[_Edge, _Edge]], width: float) -> float:
    """The amount to clip at every edge so that the windows' widths add up to `width`."""
    kinks = np.unique(np.concatenate([edge.amounts for pair in edges for edge in pair]))[::-1]
    widths = np.sum([high.at(kinks) - low.at(kinks) for low, high in edges], axis=0)
    return float(np.interp(width, widths, kinks))
