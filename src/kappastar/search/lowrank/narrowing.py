"""Closing the bracket of a base with a correction, from both ends.

Neither problem is convex, so each end is a local optimum, and further starts are tried where they
are cheap. The lower end tells when to stop: the work goes on only while the bracket is open.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from kappastar.certificates.witnesses import Phases, Witness
from kappastar.errors import InputError
from kappastar.families import FamilyMetric, Metric
from kappastar.search.iterate import Iterate, LowerBound
from kappastar.search.lowrank.anchoring import Anchor
from kappastar.search.lowrank.contest import Contest
from kappastar.search.lowrank.phases import Pencil, Turn

BaseSearch: TypeAlias = Callable[..., Metric]
"""The best base for a matrix, to a `tol`, in at most so much `work`."""

# All this may take as much work as the contest before it, or this much if that is more.
_LEAST_ALLOWANCE = 3.0
# The first climb ends at the first share of that, and of the time left. Anchored bases end at the
# second, which leaves the rest to the last climb.
_FIRST_SHARE, _ANCHORS_SHARE = 0.4, 0.7
# Steps go on while they gain this share of the tolerance, or of the width up to the last figure.
_SHARE_OF_TOLERANCE, _SHARE_OF_WIDTH, _WIDEST = 0.1, 0.01, 0.3
# A climb with tilts is long, and seldom narrows a bracket that is within this width.
_WIDE = 0.05
# Further starts are begun below this much work, or in proportion less for a bracket within `_WIDE`.
_RESTART_WORK = 0.6
# Nearly all of the gain comes in the first two rounds.
_MOST_ANCHORS = 8


class Narrowing:
    """The best witness so far, and the work that has gone into it and into anchored bases."""

    def __init__(self, contest: Contest, search: BaseSearch, usual: FamilyMetric) -> None:
        self._contest, self._search, self._budget = contest, search, contest.budget
        self._began, self._spent, self._contest_work = self._budget.work, 0.0, 0.0
        # The best base can be very uneven, and an operator's rounding is charged against its norm.
        self._proof_frame = None if contest.matrix.is_operator else usual
        self._turn: Turn | None = None
        self._climb: Iterator[Turn] = iter(())

    def open(self, earlier: Witness | None = None) -> Iterator[Iterate]:
        """A first lower end, unless there is one. It often shows that the leader will do."""
        if self._turn is None:
            with self._spending():
                yield from self._raise_lower(earlier, share=_FIRST_SHARE)

    def close(self, *, restarts: bool) -> Iterator[Iterate]:
        with self._spending():
            yield from self._descend(Anchor.at(self._contest.leader))
            if self._turn is not None and self._contest.best.width > _WIDE:
                self._climb = self._turn.climb(lambda: self._least_gain, self._contest.rng)
            yield from self._go_on_climbing(1.0)
            for attempt in self._restarts() if restarts else ():
                if self._work > _RESTART_WORK * min(self._contest.best.width / _WIDE, 1):
                    return
                yield from attempt

    def _restarts(self) -> Iterator[Iterator[Iterate]]:
        """New phases, the witness's correction, and other ways to share the rank among the ends."""
        yield self._raise_lower()
        leader, rank = self._contest.leader, self._contest.leader.rank
        if self._turn is not None and rank:
            yield self._descend(Anchor.asked_by(self._turn, leader.from_top))
        for p in (leader.from_top - 1, leader.from_top + 1):
            if 0 <= p <= rank:
                yield self._descend(Anchor.at(replace(leader, from_top=p, from_bottom=rank - p)))
        yield self._raise_lower(at_random=True)

    def _raise_lower(
        self, earlier: Witness | None = None, *, at_random: bool = False, share: float = 1.0
    ) -> Iterator[Iterate]:
        contest = self._contest
        if not contest.family.has_lower_bound or contest.family.rank >= contest.matrix.size - 1:
            return
        pencil = Pencil(contest.matrix, contest.leader, self._budget)
        turn = pencil.start(contest.rng, at_random=at_random)
        if isinstance(earlier, Phases):
            turn = max(turn, pencil.resumed(earlier), key=lambda turn: turn.lower)
        self._climb = turn.climb(
            lambda: self._least_gain, None if self._turn is None else contest.rng
        )
        yield from self._go_on_climbing(share)

    def _go_on_climbing(self, share: float) -> Iterator[Iterate]:
        """With this share of the allowance, and of the time left."""
        contest, clock = self._contest, self._budget.share(share)
        while self._work < share * self._allowance and (turn := next(self._climb, None)):
            if self._turn is None or turn.lower > self._turn.lower:
                self._turn, witness = turn, partial(turn.witness, self._proof_frame)
                contest.best = contest.best.with_lower(LowerBound(turn.lower, witness))
            yield contest.best
            if clock.expired:
                return

    def _descend(self, anchor: Anchor) -> Iterator[Iterate]:
        contest = self._contest
        for _ in range(_MOST_ANCHORS):
            gain, left = self._least_gain, _ANCHORS_SHARE * self._allowance - self._work
            if left <= 0:
                return
            try:
                moved = anchor.moved(contest.matrix)
                better = self._search(moved, tol=max(contest.tol, gain), work=left)
            except (InputError, np.linalg.LinAlgError):  # Rounding has left H′ indefinite.
                return
            assert isinstance(better, FamilyMetric)
            base, vectors = anchor.base.moved(better.frame), contest.leader.vectors
            deflation = yield from contest.enter(base, vectors, to_the_end=True)
            if deflation.kappa * (1 + 2 * gain) > anchor.kappa:
                return
            anchor = Anchor.at(deflation)

    @property
    def _least_gain(self) -> float:
        by_width = _SHARE_OF_WIDTH * min(self._contest.best.width, _WIDEST)
        return max(_SHARE_OF_TOLERANCE * self._contest.tol, by_width)

    @contextmanager
    def _spending(self) -> Iterator[None]:
        self._contest_work = self._budget.work - self._began - self._spent
        yield
        self._spent = self._work

    @property
    def _work(self) -> float:
        return self._budget.work - self._began - self._contest_work

    @property
    def _allowance(self) -> float:
        return max(_LEAST_ALLOWANCE, self._contest_work)
