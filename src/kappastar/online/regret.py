"""Playing a sequence of losses, and measuring the regret of the play."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.manifolds.base import finite_array
from kappastar.online.conditional_gradient import frank_wolfe
from kappastar.online.domains.base import Domain, require_bounded, require_convex
from kappastar.online.learners.bandits import Bandit
from kappastar.online.learners.base import Learner, in_round
from kappastar.online.losses import Loss, checked_gradient, checked_value
from kappastar.online.minimise import Minimum, minimise

# Up to this many rounds, every interval is solved: 136 of them, about what a search costs.
_EXHAUSTIVE_ROUNDS = 16
# A longer run seeds its search with the whole run, its halves, and so on down to these pieces.
_PIECES = (1, 2, 4, 8)
# Seeds and the steps between them only steer the search, so they need few digits.
_SEED_TOL = 1e-3
# Most seeds climb to the same interval, so only the best few are followed.
_REFINED_SEEDS = 3
# About what a step of Frank–Wolfe spends of the budget.
_PASSES_A_LINE_SEARCH = 20


@dataclass(frozen=True)
class Run:
    """What a learner played in each round, the loss that it met, and its oracle calls so far.

    For a bandit, `points` has a further axis for the points of one round.
    """

    points: Array
    values: Array
    oracle_calls: Array


@dataclass(frozen=True)
class Regret:
    """The loss of the play in the rounds `start:stop`, less that of the fixed point `point`.

    Attributes:
        value: The regret against that point.
        gap: The regret against the very best point, on these rounds, is at most `value + gap`.
        bound: The guarantee that was given to compare with.
        exhaustive: False if a worse interval may exist among those that were not solved.
    """

    value: float
    gap: float
    bound: float | None
    start: int
    stop: int
    point: Array = field(repr=False)
    exhaustive: bool = True


def play(learner: Learner | Bandit, losses: Iterable[Loss]) -> Run:
    """Run a learner through the losses. A bandit is told only their values."""
    points, values, calls = [], [], []
    for loss in losses:
        if isinstance(learner, Bandit):
            with in_round(learner.rounds + 1):
                require_convex(learner.domain, loss)
                asked, played = learner.ask(), learner.played
                charged = observed = [checked_value(loss, x) for x in asked]
                if not np.array_equal(played, asked):
                    charged = [checked_value(loss, x) for x in played]
            learner.tell(observed)
            points.append(np.array(played))
            values.append(float(np.mean(charged)))
        else:
            points.append(learner.predict())
            values.append(learner.update(loss))
        calls.append(learner.oracle_calls)
    return Run(np.array(points), np.array(values), np.array(calls))


def best_fixed_point(
    domain: Domain, losses: Iterable[Loss], *, tol: float = 1e-7, budget: int = 5000
) -> Minimum:
    """The point of the domain with the least total loss. Neither need be smooth.

    It stops when the gap is `tol` times the scale of the total, or after `budget` passes over the
    losses. A `Loss` object that comes up many times is evaluated once a pass. With only a linear
    oracle it runs Frank–Wolfe, which may stop at a kink; the gap then shows it.
    """
    counts, space = Counter(losses).items(), require_bounded(domain).space
    if not counts:
        raise InputError("there are no losses; give at least one")
    for loss, _ in counts:
        require_convex(domain, loss)

    def total(x: Array) -> tuple[float, Array]:
        value, gradient = 0.0, np.zeros(space.shape)
        for loss, count in counts:
            value += count * checked_value(loss, x)
            gradient += count * checked_gradient(space, loss, x)
        return value, gradient

    if domain.separable:
        return minimise(domain, total, tol=tol, budget=budget)
    whole = Loss(lambda x: total(x)[0], lambda x: total(x)[1])
    found = frank_wolfe(
        domain,
        whole,
        tol=tol * abs(whole.value(domain.center)),
        max_iterations=budget // _PASSES_A_LINE_SEARCH,
    )
    floor = max(np.subtract(found.values, found.gaps))
    return Minimum(
        found.point, found.value, max(0.0, found.value - float(floor)), found.oracle_calls
    )


def static_regret(
    domain: Domain, losses: Sequence[Loss], values: ArrayLike, *, bound: float | None = None
) -> Regret:
    """The regret of a play that met these values, against the best fixed point in hindsight."""
    return _Play(domain, losses, values, bound).regret(0, len(losses))


def adaptive_regret(
    domain: Domain,
    losses: Sequence[Loss],
    values: ArrayLike,
    *,
    bound: float | None = None,
    exhaustive: bool = False,
) -> Regret:
    """The regret on the worst interval of rounds, against the best fixed point for that interval.

    There are T²/2 intervals. All are solved if `exhaustive`, or up to 16 rounds. Otherwise it
    alternates between the best point for an interval and the worst interval for a point, from
    several seeds: the result is then a true regret, but only a lower estimate of the worst.
    """
    run, rounds = _Play(domain, losses, values, bound), len(losses)
    if exhaustive or rounds <= _EXHAUSTIVE_ROUNDS:
        intervals = combinations(range(rounds + 1), 2)
        return max((run.regret(*span) for span in intervals), key=lambda regret: regret.value)
    seeds = [(i * rounds // n, (i + 1) * rounds // n) for n in _PIECES for i in range(n)]
    seeds += [(t, t + 1) for t in (0, int(run.values.argmax()))]
    found = sorted({run.next_interval(span) for span in seeds}, reverse=True)
    _, worst = max(run.climb(*candidate) for candidate in found[:_REFINED_SEEDS])
    regrets = run.regret(*worst, exhaustive=False), run.regret(0, rounds, exhaustive=False)
    return max(regrets, key=lambda regret: regret.value)


class _Play:
    def __init__(
        self, domain: Domain, losses: Sequence[Loss], values: ArrayLike, bound: float | None
    ) -> None:
        if len(losses) == 0:
            raise InputError("there are no losses; give at least one")
        self.domain, self.losses, self.bound = domain, losses, bound
        self.values = finite_array(values, (len(losses),), "the list of values, one for each loss,")

    def regret(self, start: int, stop: int, *, exhaustive: bool = True) -> Regret:
        best = best_fixed_point(self.domain, self.losses[start:stop])
        value = float(self.values[start:stop].sum()) - best.value
        return Regret(value, best.gap, self.bound, start, stop, best.point, exhaustive)

    def next_interval(self, span: tuple[int, int]) -> tuple[float, tuple[int, int]]:
        """The worst interval against the best point for `span`, and the regret on it."""
        point = best_fixed_point(self.domain, self.losses[slice(*span)], tol=_SEED_TOL).point
        fixed = {loss: loss.value(point) for loss in set(self.losses)}
        totals = np.append(0, np.cumsum(self.values - [fixed[loss] for loss in self.losses]))
        gains = totals[1:] - np.minimum.accumulate(totals[:-1])
        stop = int(gains.argmax()) + 1
        return float(gains.max()), (int(totals[:stop].argmin()), stop)

    def climb(self, value: float, span: tuple[int, int]) -> tuple[float, tuple[int, int]]:
        while (following := self.next_interval(span))[0] > value:
            value, span = following
        return value, span
