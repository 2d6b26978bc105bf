"""When a sampler's warm-up refits its metric, to which draws, and among which families."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kappastar.draws.fisher import SEARCHED_DIRECTIONS, Fitter
from kappastar.draws.pairs import Pairs
from kappastar.draws.selection import RIDGES, WIDEST_BLOCK, Candidate, CrossValidation, structures
from kappastar.draws.sites import Sites
from kappastar.errors import InputError
from kappastar.families import Diagonal, Family, Full, Metric
from kappastar.families.lowrank import with_correction
from kappastar.linalg.arrays import Array

# Each of four folds needs two pairs. With fewer, the first family is taken.
_FEWEST_TO_CHOOSE, _FEWEST_TO_FIT = 8, 4
_FIRST_REFIT, _GROWTH = 10, 1.35
# The end of warm-up settles the step size for the final metric.
_SETTLING_SHARE = 0.15
# Until the metric is roughly right, long trajectories cost much and teach it no more than short.
_SHORT_SHARE, _SHORT_DEPTH = 0.1, 5
# A window, and a correction, are kept to this many numbers: 64 MB.
_MOST_NUMBERS = 2**23
_LONGEST_WINDOW, _SHORTEST_WINDOW = 500, 32


@dataclass(frozen=True)
class Schedule:
    iterations: int
    size: int

    @property
    def refits(self) -> list[int]:
        """The counts of draws after which the metric is fitted: often at first, then seldom."""
        last = int((1 - _SETTLING_SHARE) * self.iterations)
        counts = [float(last)]
        while counts[-1] >= _FIRST_REFIT:
            counts.append(counts[-1] / (2 if counts[-1] > 200 else _GROWTH))
        return [round(count) for count in reversed(counts[:-1])]

    @property
    def capacity(self) -> int:
        """The longest window."""
        room = max(_MOST_NUMBERS // self.size, _SHORTEST_WINDOW)
        return max(min(self.iterations // 2, _LONGEST_WINDOW, room), _FIRST_REFIT)

    def window(self, count: int) -> int:
        """How many of the draws so far are fitted. The earlier half may be far from the bulk."""
        return min(max(count // 2, _FEWEST_TO_CHOOSE), self.capacity)

    @property
    def short_trajectories(self) -> tuple[int, int]:
        """For how many draws the tree's depth is held down, and to what."""
        return int(_SHORT_SHARE * self.iterations), _SHORT_DEPTH


def default_families(shapes: Sequence[tuple[int, ...]]) -> list[Family]:
    """The families for sites of these shapes: each structure, then its corrections."""
    size = sum(map(math.prod, shapes))
    bases = [Diagonal(size), *structures(Sites.in_a_row(shapes))]
    highest = min(size - 1, SEARCHED_DIRECTIONS, _MOST_NUMBERS // size)
    ranks = [2**power for power in range(0, highest.bit_length(), 2)]
    corrected = [with_correction(base, rank) for base in bases for rank in ranks]
    return [*bases, *corrected, *([Full(size)] if 1 < size <= WIDEST_BLOCK else [])]


class Refit(NamedTuple):
    metric: Metric
    family: Family
    step_size: float
    """Where to restart the search: on a Gaussian, four in five proposals would be accepted."""


def refit(
    draws: Array,
    gradients: Array,
    diverged: Array,
    families: Sequence[Family],
    gradient_cost: float,
) -> Refit | None:
    """A metric for a window of draws in rows, or None if the window cannot be trusted."""
    if not (np.isfinite(draws).all() and np.isfinite(gradients).all()) or diverged.mean() > 0.5:
        return None
    moved = np.append(True, (draws[1:] != draws[:-1]).any(axis=1))
    if moved.sum() < max(_FEWEST_TO_FIT, len(moved) / 4):
        return None
    try:
        # Far from the bulk a square can overflow, or a gradient be constant.
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            pairs = Pairs.from_rows(draws[moved], gradients[moved])
            if pairs.count < _FEWEST_TO_CHOOSE:
                chosen = Candidate(families[0], RIDGES[-1])
            else:
                chosen = CrossValidation(pairs, gradient_cost).best(families)
            metric = Fitter(pairs).fit_jointly(*chosen)
            step_size = math.sqrt(2) / pairs.whitened(metric).stiffness()
            return Refit(metric, chosen.family, step_size)
    except (ArithmeticError, InputError, np.linalg.LinAlgError):
        return None
