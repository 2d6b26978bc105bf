"""The search, outwards from the estimates, for a floor and a ceiling that the checker accepts.

Each side is sought alone, and by dominance before any factorisation.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from kappastar.certificates.planning import Approach, plan_for
from kappastar.certificates.weights import (
    TooSlow,
    balancing_signs,
    dominance_weights,
    looks_balanced,
    step_cost,
    with_signs,
)
from kappastar.checker.failure import NotDefinite, ProofError
from kappastar.checker.rounding import gamma
from kappastar.checker.sandwich import SIDES, SIGNS, FramedSides, Side
from kappastar.checker.upper import MARGINS, WEIGHTS, SandwichCheck
from kappastar.cholesky import Analysis
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.fill import Fill
from kappastar.linalg.framed import Frame, Framed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import Budget

# No slack is below this, since a factorisation must survive another machine's rounding too.
_LEAST_SLACK = 1e-14
# The slack of a side that fails grows by this factor, up to `_MOST_SLACK`.
_SLACK_GROWTH, _MOST_SLACK = 4.0, 1e3
# What a margin costs is sought in finer steps.
_MARGIN_GROWTH = 2.0
# A second factorisation of a side is worth it once rounding takes this share of the tolerance.
_ROUNDING_SHARE = 0.05
# A claim leaves this share of the accuracy as room. Where rounding cannot be foreseen, as in the
# growth of an indefinite factor, it leaves this share of the tolerance.
_ROOM = 0.01
# CG finds weights only if the slack is this many times the rounding of a product.
_DOMINANCE_ROOM = 16
# CG is given this many steps whatever they cost, and never more than this multiple of √κ(C).
_LEAST_STEPS, _STEPS_PER_ROOT = 30, 12
# An indefinite factor's growth changes with the claim, so a margin that must cover it has spare.
_GROWTH_SPARE = 4.0
# A first margin allows for a factor whose rows have this many entries, of like size.
_LONGEST_ROW = 3000


class Proposal(NamedTuple):
    """A sandwich as a certificate holds it. Only the checker says what it proves."""

    claim: dict[str, Any]
    evidence: dict[str, Any]
    refuted: bool
    """Whether the estimates were wrong by more than rounding."""


class _Accepted(NamedTuple):
    proof: str
    claimed: float
    bound: float
    """What the checker makes of the claim."""
    slack: float
    """How far, relatively, the claim is from the estimate."""
    lost: float
    """About how much of the estimate rounding alone would take."""
    evidence: dict[str, Any]


def _claim(side: Side, proof: str, value: float) -> dict[str, Any]:
    return {side: value} if proof == "factorisation" else {side: value, f"{side}_proof": proof}


class Widening:
    """For estimates `bottom` and `top` of the eigenvalues that this check bounds."""

    def __init__(
        self,
        matrix: SPDMatrix,
        check: SandwichCheck,
        approach: Approach,
        ends: tuple[float, float, float],
        tol: float,
        budget: Budget,
        frame: Frame | None = None,
        *,
        factorise: bool = True,
    ) -> None:
        """`ends` holds the two estimates and their accuracy."""
        self._matrix, self._check, self._approach, self._frame = matrix, check, approach, frame
        self._sides = sides = check.sides
        self._budget, self._factorise = budget, factorise
        bottom, top, accuracy = ends
        self._estimates = {"floor": bottom, "ceiling": top}
        self._negligible = max(_ROUNDING_SHARE * tol, accuracy)
        self._exposure = 1 + sides.enclosure.scale.min() ** 2 / bottom
        # The estimates, widened by their accuracy, may be right on the eigenvalues. Less room
        # beyond than rounding costs anyway would gain nothing, and might fail on another machine.
        room = max(_ROOM * accuracy, sides.enclosure.error * self._exposure, _LEAST_SLACK)
        if not isinstance(sides, FramedSides):
            room = max(room, _ROOM * tol)
        self._accuracy, self._slack = accuracy, accuracy + room
        self._weights = np.ones(matrix.size)

    def propose(self) -> Proposal | None:
        """The floor and the ceiling, or None if either has no proof."""
        A, found = self._sides.enclosure.A, {}
        # The side that is likely to fail goes first, before the other has cost anything.
        doubtful = not self._factorise and issparse(A) and not looks_balanced(A, "ceiling")
        for side in reversed(SIDES) if doubtful else SIDES:
            proved = self._by_dominance(side) or self._by_factoring(side)
            if proved is None:
                return None
            found[side] = proved
        floor, ceiling = found["floor"], found["ceiling"]
        claim = _claim("floor", floor.proof, floor.claimed)
        claim |= _claim("ceiling", ceiling.proof, ceiling.claimed)
        explained = 1 + self._slack + _SLACK_GROWTH * max(floor.lost, ceiling.lost)
        refuted = (1 + floor.slack) * (1 + ceiling.slack) > explained**2.01
        return Proposal(claim, floor.evidence | ceiling.evidence, refuted)

    @cached_property
    def _plan(self) -> Analysis | None:
        return plan_for(self._matrix, self._sides, self._budget) if self._factorise else None

    def _claims(self, side: Side, slack: float, growth: float) -> Iterator[tuple[float, float]]:
        while slack < _MOST_SLACK:
            estimate = self._estimates[side]
            yield slack, estimate / (1 + slack) if side == "floor" else estimate * (1 + slack)
            slack *= growth

    # By factorisation

    def _by_factoring(self, side: Side) -> _Accepted | None:
        if self._plan is None:
            return None
        first, rounding = self._factored(side, self._slack, _SLACK_GROWTH, self._first_margin(side))
        if first is None or rounding is None or first.lost <= min(self._negligible, 0.5):
            return first
        # Every row was charged the worst row's rounding; with a margin each pays only its own.
        must_cover = self._sides.border and self._sides.required_margin(first.claimed) is not None
        margin = np.minimum((_GROWTH_SPARE if must_cover else 1.05) * rounding, 0.5)
        squares = self._sides.enclosure.scale**2
        least_cost = (margin[: len(squares)] * squares).min() / self._estimates[side]
        growth = _MARGIN_GROWTH if isinstance(self._sides, FramedSides) else _SLACK_GROWTH
        second, _ = self._factored(side, first.slack + least_cost, growth, margin)
        if second is None or SIGNS[side] * second.bound <= SIGNS[side] * first.bound:
            return first
        return second._replace(slack=first.slack, lost=first.lost)

    def _first_margin(self, side: Side) -> Array | None:
        """Where a margin must cover all rounding, a guess at it may spare a factorisation."""
        known = self._sides.required_margin(self._estimates[side] * (1 + self._slack))
        if known is None:
            return None
        row = min(self._matrix.size, _LONGEST_ROW)
        size = abs(1 - self._estimates[side] / self._sides.enclosure.scale**2) + self._slack
        margin = np.minimum(2 * known + 2 * gamma(row + 8) * math.sqrt(row) * size, 0.5)
        return np.append(margin, np.zeros(self._sides.border))

    def _factored(
        self, side: Side, slack: float, growth: float, margin: Array | None
    ) -> tuple[_Accepted | None, Array | None]:
        """The first claim whose factorisation holds, and the rounding in it."""
        assert self._plan is not None
        watch = self._budget.watcher(f"proof of the {side}")
        proof, evidence = self._sides.proof, dict(self._check.adopt(self._plan))
        if margin is not None:
            evidence[MARGINS[side]] = margin
        for tried, value in self._claims(side, slack, growth):
            self._budget.charge(Fill.of(self._sides.unbordered, self._plan).factor_cost)
            with suppress(NotDefinite):
                bound, rounding = self._check.bound(
                    side, _claim(side, proof, value), evidence, watch
                )
                lost = abs(bound / value - 1)
                return _Accepted(proof, value, bound, tried, lost, evidence), rounding
        return None, None

    # By dominance

    def _by_dominance(self, side: Side) -> _Accepted | None:
        enclosure = self._sides.enclosure
        if not (isinstance(self._sides, FramedSides) and issparse(enclosure.A)):
            return None
        if side == "floor" and enclosure.nullity:  # Discs cannot leave some eigenvalues out.
            return None
        rounding = _DOMINANCE_ROOM * enclosure.product_error
        room = rounding * (self._exposure if side == "floor" else 1)
        if room > self._negligible and self._factorise:
            return None
        first_slack, balanced = max(self._slack, self._accuracy + room), None
        for slack, value in self._claims(side, first_slack, _SLACK_GROWTH):
            try:
                if self._dominates(side, value, slack):
                    # Being nearly the eigenvector, the weights tell whose rounding counts.
                    w = self._weights[:, None] / np.linalg.norm(self._weights)
                    lost = max(room, rounding * enclosure.weight(w) / value)
                    evidence = {WEIGHTS[side]: self._weights}
                    return _Accepted("dominance", value, value, slack, lost, evidence)
            except TooSlow:
                return None
            # With balanced signs the claim was false. Otherwise dominance may just be too weak,
            # and only what little it may lose is worth the search.
            if balanced is None:
                balanced = balancing_signs(enclosure.A, side) is not None
            if not balanced and _SLACK_GROWTH * slack > self._negligible:
                return None
        return None

    def _dominates(self, side: Side, value: float, slack: float) -> bool:
        """The floor's weights often serve the ceiling too, so the last ones are tried first."""
        if self._accepts(side, value, self._weights):
            return True
        ratio = self._estimates["ceiling"] / self._estimates["floor"] if side == "floor" else 1
        solve, work = self._preconditioner(side, ratio)
        enough = _STEPS_PER_ROOT * math.sqrt(ratio / slack)
        steps = _LEAST_STEPS + int(min(enough, self._spare_work() / work))
        weights = dominance_weights(self._check.discs, side, value, steps, self._budget, solve)
        if weights is None or not self._accepts(side, value, weights):
            return False
        self._weights = weights
        return True

    def _accepts(self, side: Side, value: float, weights: Array) -> bool:
        with suppress(ProofError):
            self._check.bound(side, _claim(side, "dominance", value), {WEIGHTS[side]: weights})
            return True
        return False

    def _spare_work(self) -> float:
        """As much as the factorisation that it would spare, or with none, as the search took."""
        if self._factorise:
            fill = self._approach.fill
            return fill.factor_cost + fill.analysis_cost * (self._matrix.inverse is None)
        return self._budget.work

    def _preconditioner(self, side: Side, ratio: float) -> tuple[Apply | None, float]:
        """H's factor, where it saves more than it costs, and the work of a step of CG."""
        matrix, A = self._matrix, self._sides.enclosure.A
        work = step_cost(A)
        if side == "floor" and self._frame is not None and matrix.inverse is not None:
            framed = Framed(matrix, self._frame, self._budget)
            pays = framed.solve_cost() < work * math.sqrt(ratio)
            if (
                pays
                and framed.inverse is not None
                and (signs := balancing_signs(A, side)) is not None
            ):
                return with_signs(framed.inverse, signs), work + framed.solve_cost()
        return None, work
