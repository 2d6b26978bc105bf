"""When a sampler's warm-up refits its metric, to which draws, and at what cost."""

import math
from dataclasses import dataclass
from typing import Any

from kappastar.linalg.arrays import Array

# The first windows are as long as a choice among families needs.
_FIRST_REFIT, _FIRST_WINDOW, _GROWTH = 10, 8, 1.35
# The end of warm-up settles the step size for the final metric.
_SETTLING_SHARE = 0.15
# The opening lets a chain fall from its start. NumPyro's first fit also comes after 100 draws.
_LONGEST_OPENING = 100
# Until the metric is roughly right, long trajectories cost much and teach it no more than short.
_SHORT_SHARE, _SHORT_DEPTH = 0.2, 5
# In a Gaussian's bulk, two draws' energies differ with a standard deviation of √d.
_FALL_DEVIATIONS = 4
# A window is kept to this many numbers: 64 MB.
_MOST_NUMBERS = 2**23
_LONGEST_WINDOW, _SHORTEST_WINDOW = 500, 32
# A refit may cost a small share of the needless steps that are still to come, and a larger one of
# those that will pass before there is another chance.
_SHARE_OF_REST, _SHARE_OF_NEXT = 0.015, 0.2
# A chain is checked on at most this many draws. A sound one moves far in so many.
_CHECKED_DRAWS = 100


@dataclass(frozen=True)
class Schedule:
    iterations: int
    size: int

    @property
    def settling_from(self) -> int:
        """The count of draws after which only the step size adapts, to exact trajectories."""
        return int((1 - _SETTLING_SHARE) * self.iterations)

    @property
    def refits(self) -> list[int]:
        """The counts of draws after which the metric is fitted: often at first, then seldom."""
        counts = [float(self.settling_from)]
        while counts[-1] >= _FIRST_REFIT:
            counts.append(counts[-1] / (2 if counts[-1] > 200 else _GROWTH))
        return [round(count) for count in reversed(counts[:-1])]

    def stake(self, count: int) -> float:
        """How many draws' needless steps a refit may cost, if as many are kept as warm up."""
        end = 2 * self.iterations
        following = next((later for later in self.refits if later > count), end)
        return _SHARE_OF_REST * (end - count) + _SHARE_OF_NEXT * (following - count)

    @property
    def capacity(self) -> int:
        """The longest window."""
        room = max(_MOST_NUMBERS // self.size, _SHORTEST_WINDOW)
        return max(min(self.iterations // 2, _LONGEST_WINDOW, room), _SHORTEST_WINDOW)

    def window(self, count: int) -> int:
        """How many of the draws so far are fitted. The earlier half may be far from the bulk."""
        return min(max(count // 2, _FIRST_WINDOW), self.capacity)

    @property
    def short_trajectories(self) -> tuple[int, int]:
        """For how many draws the tree's depth is held down, and to what."""
        return min(int(_SHORT_SHARE * self.iterations), _LONGEST_OPENING), _SHORT_DEPTH

    def waits(self, count: int, energies: Array) -> bool:
        """Whether a refit is put off, given the potential energies of its window.

        A metric fitted on the way down slows the parameters whose gradients are steep. Those are
        the ones that have far to go, and the others meanwhile settle into a narrow valley.
        """
        fall = float(energies[0]) - float(energies[-1])
        is_opening = count < min(self.iterations // 2, _LONGEST_OPENING)
        return is_opening and fall > _FALL_DEVIATIONS * math.sqrt(self.size)

    @property
    def checked_draws(self) -> int:
        return min(self.capacity, _CHECKED_DRAWS)

    def is_checked(self, count: Any) -> Any:
        """Whether the latest draws are checked: as warm-up ends, and whenever all are new."""
        is_due = (count - self.iterations) % self.checked_draws == 0
        return is_due & (count >= max(self.iterations, self.checked_draws))
