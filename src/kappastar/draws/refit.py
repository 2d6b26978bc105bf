"""A metric, a step size and a least length of trajectory, from a window of warm-up's draws."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from kappastar.draws.fisher import SEARCHED_DIRECTIONS, Fitter, base_of, is_coupled
from kappastar.draws.pairs import Pairs
from kappastar.draws.selection import (
    FOLDS,
    RIDGES,
    WIDEST_BLOCK,
    Candidate,
    CrossValidation,
    structures,
    trial_cost,
)
from kappastar.draws.sites import Sites
from kappastar.errors import InputError
from kappastar.families import Diagonal, Family, Full, Metric
from kappastar.families.lowrank import with_correction
from kappastar.linalg.arrays import Array
from kappastar.runtime.budget import cost

# Each of four folds needs two pairs. With fewer, the first family is taken.
_FEWEST_TO_CHOOSE, _FEWEST_TO_FIT = 8, 4
# A chain has room for no correction that costs more than so many steps, or holds more than 64 MB.
_DEAREST_CORRECTION, _MOST_NUMBERS = 8, 2**23
# Under a perfect metric, a trajectory has about this many steps times the fourth root of d.
_FEWEST_STEPS = 2.5
# A refit that tries nothing new still costs this much, with its call out of the compiled chain.
_LEAST_WORK = cost(calls=75)
# So many of the slowest parameters decide how long a trajectory must last.
_SLOWEST = 16
# A parameter that turns through this angle in each draw mixes as fast as any.
_ENOUGH_TURN = 2.0
# In so many draws, one that only wanders seldom seems to turn through this angle.
_FEWEST_TO_TRUST, _FAIR_TURN = 20, 1.0
# In a funnel it is the energy that mixes slowly, and longer trajectories are wasted.
_MOST_LENGTHENING = 4


def default_families(shapes: Sequence[tuple[int, ...]], step_cost: float) -> list[Family]:
    """The families for sites of these shapes, in the order in which they are worth a trial."""
    size = sum(map(math.prod, shapes))
    room = min(_DEAREST_CORRECTION * step_cost / cost(entries=1), _MOST_NUMBERS)
    highest = min(size - 1, SEARCHED_DIRECTIONS, int(room) // size)
    ranks = [2**power for power in range(0, highest.bit_length(), 2)]
    bases = [Diagonal(size), *structures(Sites.in_a_row(shapes))]
    corrected = [with_correction(base, rank) for base in bases for rank in ranks]
    return [bases[0], *([Full(size)] if 1 < size <= WIDEST_BLOCK else []), *bases[1:], *corrected]


@dataclass(frozen=True, eq=False)
class Window:
    """Consecutive draws, in rows."""

    draws: Array
    gradients: Array
    energies: Array
    durations: Array
    steps: Array

    @cached_property
    def turns(self) -> Array:
        """The angle through which each parameter swings in a draw: π/2 if draws are independent."""
        draws = self.draws.astype(float)
        with np.errstate(all="ignore"):
            jumps = np.mean(np.diff(draws, axis=0) ** 2, axis=0) / draws.var(axis=0)
        return np.asarray(np.arccos(np.maximum(1 - np.nan_to_num(jumps) / 2, -1)))

    def lengthening(self, turn: float) -> Array:
        """How many times longer a trajectory should be, for each parameter to turn so far."""
        return turn / np.maximum(self.turns, turn / _MOST_LENGTHENING)

    def needless_work(self, step_cost: float) -> float:
        """The most that a perfect metric would save in a draw that moved every parameter."""
        steps = self.steps.mean() * max(self.lengthening(_FAIR_TURN).max(), 1)
        return float(max(steps - _FEWEST_STEPS * self.draws.shape[1] ** 0.25, 1) * step_cost)

    def is_good_enough(self, step_cost: float, stake: float) -> bool:
        """Whether every parameter mixes, in so few steps that no refit would repay its call."""
        is_cheap = stake * self.needless_work(step_cost) < _LEAST_WORK
        return is_cheap and len(self.draws) >= _FEWEST_TO_TRUST and self.turns.min() > _FAIR_TURN


class Refit(NamedTuple):
    metric: Metric
    chosen: Candidate
    step_size: float
    """Where to restart the search: on a Gaussian, four in five proposals would be accepted."""
    duration: float
    """For how long a trajectory should ignore U-turns."""


def refit(
    window: Window,
    families: Sequence[Family],
    step_cost: float,
    stake: float = math.inf,
    last: Candidate | None = None,
    *,
    is_final: bool = True,
) -> Refit | None:
    """A metric for this window, or None if the window cannot be trusted or needs none.

    `step_cost` is the work of a step under a diagonal metric. The search for a better choice than
    the `last` may cost the needless steps of `stake` draws.
    """
    draws, gradients = window.draws, window.gradients
    if not (np.isfinite(draws).all() and np.isfinite(gradients).all()):
        return None
    moved = np.append(True, (draws[1:] != draws[:-1]).any(axis=1))
    if moved.sum() < max(_FEWEST_TO_FIT, len(moved) / 4):
        return None
    if last and not is_final and window.is_good_enough(step_cost, stake):
        return None
    allowance = max(stake * window.needless_work(step_cost), _LEAST_WORK * is_final)
    try:
        # Far from the bulk a square can overflow.
        with np.errstate(over="raise", invalid="raise", divide="raise"):
            fitter = Fitter(_informative(draws[moved], gradients[moved]))
            chosen = _chosen(fitter, families, step_cost, allowance, last)
            metric = fitter.fit_jointly(*chosen, allowance)
            step_size = _step_size(fitter.pairs.whitened(metric))
            duration = _duration(window, fitter.pairs, metric) if is_final else 0.0
            return Refit(metric, chosen, step_size, duration)
    except (ArithmeticError, InputError, np.linalg.LinAlgError):
        return None


def _chosen(
    fitter: Fitter,
    families: Sequence[Family],
    step_cost: float,
    allowance: float,
    last: Candidate | None,
) -> Candidate:
    """The last choice stands unless the allowance pays to try it beside another."""
    first = Candidate(families[0], RIDGES[-1])
    if fitter.pairs.count < _FEWEST_TO_CHOOSE:
        return first
    if allowance < 2 * trial_cost(fitter, last or first):
        return last or first
    # Trying every family matters more than trying a few on every fold.
    each_once = len(families) * trial_cost(fitter, Candidate(families[-1], RIDGES[-1]))
    folds = int(np.clip(allowance / each_once, 1, FOLDS))
    validation = CrossValidation(fitter.pairs, partial(_step_cost, step_cost), folds=folds)
    return validation.best(families, allowance, last)


def _step_cost(diagonal_cost: float, metric: Metric) -> float:
    """Small blocks cost more to gather than to multiply by."""
    base = base_of(metric.family)
    is_gathered = is_coupled(base) and not base.is_exact
    return diagonal_cost + cost(entries=metric.storage, numbers=2 * base.size * is_gathered)


def _informative(draws: Array, gradients: Array) -> Pairs:
    """Pairs in which everything varies, since a window without a fit would be followed by another.

    A parameter that stood still is taken to span one float, which widens its scale until it moves.
    One whose gradient is constant gets the variance of its draws.
    """
    pairs = Pairs.from_rows(draws.astype(float), gradients.astype(float))
    X, G = pairs.X, pairs.G
    still, linear = (np.ptp(A, axis=0) == 0 for A in (draws, gradients))
    noise = np.random.default_rng(0).standard_normal((still.sum(), pairs.count))
    X[still] = noise * np.spacing(abs(draws[0, still, None])) / math.sqrt(pairs.count)
    G[linear] = X[linear] / np.sum(X[linear] ** 2, axis=1, keepdims=True)
    return pairs


def _step_size(white: Pairs) -> float:
    """Draws that fall are spread wider than the bulk, and so are their gradients.

    That is no sign of stiffness. In the bulk, the mean of xᵢgᵢ is 1 (Stein's identity).
    """
    temperature = max(abs(float(np.vdot(white.X, white.G))) / white.size, 1)
    return math.sqrt(2 * temperature) / white.stiffness()


def _duration(window: Window, pairs: Pairs, metric: Metric) -> float:
    """How long the slowest parameter needs to cross its range.

    Where the posterior is far from Gaussian, the Fisher fit leaves a direction a variance r > 1
    in the draws and in the gradients alike. It lies along a curved ridge, so a wider scale would
    only shorten the step. Crossing it takes a time of about π r, but most directions turn at π
    and end the trajectory. A Gaussian that the family fits badly also has r > 1 and needs less,
    so the time is held to what the parameter's own jumps show that it lacks.
    """
    slowest = np.argsort(window.turns)[:_SLOWEST]
    units = np.equal.outer(np.arange(pairs.size), slowest).astype(float)
    fitted = np.sum(metric.unwhiten(units, transpose=True) ** 2, axis=0)
    r = np.sum(pairs.X[slowest] ** 2, axis=1) / fitted
    r /= 1 + 2 * math.sqrt(2 / pairs.count)  # the largest of several is two standard errors high
    lengthening = window.lengthening(_ENOUGH_TURN)[slowest]
    needed = np.minimum(math.pi * r, lengthening * float(window.durations.mean()))
    return float(needed.max())
