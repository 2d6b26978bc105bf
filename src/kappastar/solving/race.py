"""The scheduler on real right-hand sides: it runs CG with the best offer, and moves on keeping x.

To the scheduler's rule it adds two things.

- Whatever the forecasts, work spent beyond what a direct solve would have cost counts against every
  other offer. So it never pays much over twice the direct solve.
- CG cannot see an eigenvalue on which b has next to no weight, and there a small residual may hide
  any error. So unless the preconditioner rules that out, or diagonal dominance bounds the error, a
  random right-hand side probes for it.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from kappastar.families.offers import Offers, Request
from kappastar.solving.contender import FIRST_STEPS, PROBE_RISK, Contender
from kappastar.solving.refinement import Refinement
from kappastar.solving.scheduler import Purchase, Scheduler

# Under this κ for Jacobi, by Gershgorin's discs, their bound on the error costs less than a probe.
_DOMINANT_KAPPA = 1e4
# Each unit of work beyond the direct solve's counts for so many.
_OVERDRAFT = 2.0
# Moving on costs a true residual, and what CG had learnt of the spectrum: about so many steps,
# and this share of the run that is left behind.
_RESTART_STEPS, _RESTART_SHARE = 3, 0.3
# CG is never taken to be nearer to its end than this share of a whole solve.
_LEAST_LEFT = 0.1
# The clock is read, and progress told, after at most this much work.
_BURST_WORK = 0.1
# CG is given up after so many steps for each unknown and so many more, or else at the last figure.
_PER_UNKNOWN, _MORE_STEPS, _MOST_STEPS = 20, 1_000, 200_000
# An exact factor solves so many columns at once.
_COLUMNS_AT_ONCE = 64


@dataclass
class Leg:
    """What one offer did towards the solution."""

    spec: str
    storage: float
    iterations: int = 0
    probing: int = 0
    ending: str = "was overtaken"
    made: str = "built"
    """Or "kept" or "refreshed", if an earlier solve left it."""


class Race(Scheduler):
    def __init__(
        self,
        request: Request,
        refinements: Sequence[Refinement],
        offers: Offers,
        share: float = 1.0,
    ) -> None:
        """CG is expected to need this `share` of a whole solve, after its start."""
        super().__init__(request, offers)
        self._waiting = [each for each in refinements if not each.is_done]
        self._share, self._left = share, share * len(self._waiting)
        self._ahead = request.solves - len(refinements)
        self.legs: dict[Contender, Leg] = {}
        """In the order of their last use."""
        self.gained: dict[Contender, float] = defaultdict(float)
        """The whole solves that each one's steps add up to, by the digits of the residual."""
        self.last: Contender | None = None

    def run(self) -> bool:
        """Whether every column was solved. Raises `OutOfTime` if the budget expires."""
        while self._waiting:
            if not self.contenders and not self.follow_all():
                return False
            if (contender := self.choose()) is not None:
                self._work_with(contender)
                self._waiting = [each for each in self._waiting if not each.is_done]
        return True

    def solves(self, contender: Contender) -> float:
        if contender.offer.is_exact:
            return 2 * (len(self._waiting) + self._ahead)  # the second measures the error
        return self._left + self._share * self._ahead + self.probe_share(contender)

    def probe_share(self, contender: Contender) -> float:
        """Of a whole solve."""
        digits = math.log(PROBE_RISK / math.sqrt(self.request.matrix.size))
        return self._needs_probe(contender) * digits / math.log(self.request.rtol)

    def handicap(self, contender: Contender) -> float:
        if contender.offer.is_exact or not self.sunk:
            return 0.0
        direct = min((self.total(c) for c in self.contenders if c.offer.is_exact), default=math.inf)
        restart, run = 0.0, self._waiting[0].run if self._waiting else None
        if self.last and contender is not self.last:
            left_behind = run.steps * self.last.step if run else 0.0
            restart = _RESTART_STEPS * contender.step + _RESTART_SHARE * left_behind
        return restart + _OVERDRAFT * max(0.0, self.sunk - direct)

    def purchases(self, best: Contender) -> Iterator[Purchase]:
        """The real steps will tell of the best, and of Jacobi too unless it has yet to be built.

        But only a trial shows how to improve on the best, which may pay if more solves are ahead.
        """
        may_try = best.offer.set_up or self._ahead
        wanted = (p for p in super().purchases(best) if p.tries is not best or may_try)
        return (p for p in wanted if not (p.tries and p.tries.follows_jacobi and self.sunk))

    def work_of(self, contender: Contender) -> float:
        """That of its steps so far."""
        if (leg := self.legs.get(contender)) is None:
            return 0.0
        return (leg.iterations * (1 + contender.offer.is_exact) + leg.probing) * contender.step

    def made(self, contender: Contender) -> str:
        return "built"

    def _steps_allowed(self, contender: Contender) -> float:
        return math.inf

    def _needs_probe(self, contender: Contender) -> bool:
        return self._may_hide(contender) and self.most_kappa >= _DOMINANT_KAPPA

    def _may_hide(self, contender: Contender) -> bool:
        return not (contender.offer.is_sure or contender.is_probed)

    def _work_with(self, contender: Contender) -> None:
        assert contender.built is not None
        leg = Leg(contender.built.name, contender.offer.storage, made=self.made(contender))
        leg = self.legs.pop(contender, leg)
        self.legs[contender], self.last = leg, contender
        refinement, size = self._waiting[0], self.request.matrix.size
        steps = max(FIRST_STEPS, (leg.iterations + leg.probing) // 2)
        steps = max(
            1, int(min(steps, _BURST_WORK / contender.step, self._steps_allowed(contender)))
        )
        if contender.offer.is_exact:
            has_failed = self._refine(contender, leg)
        elif refinement.is_claimed and self._needs_probe(contender):
            before = contender.steps
            contender.probe(steps, self.jacobi.expected)
            leg.probing += contender.steps - before
            self._account(contender, contender.steps - before)
            has_failed = contender.has_broken_down
        else:
            has_failed = self._iterate(contender, refinement, leg, steps)
        done = leg.probing + (refinement.run.steps if refinement.run else 0)
        if has_failed or done > min(_PER_UNKNOWN * size + _MORE_STEPS, _MOST_STEPS):
            self.request.check_definite(None if refinement.run is None else refinement.run.p)
            leg.ending = "stalled" if has_failed else "was too slow"
            self.contenders.remove(contender)
        self.request.budget.report(f"CG with {leg.spec}", leg.iterations + leg.probing)

    def _iterate(self, contender: Contender, refinement: Refinement, leg: Leg, steps: int) -> bool:
        assert contender.built is not None
        by_dominance = self._may_hide(contender) and self.most_kappa < _DOMINANT_KAPPA
        margins = self.request.matrix.couplings.margins if by_dominance else None
        taken, gained = refinement.advance(contender.built, contender.least, margins, steps)
        leg.iterations += taken
        self.gained[contender] += gained
        assert refinement.run is not None
        if taken and not refinement.has_failed:
            contender.observe(refinement.run, self.jacobi.expected)
        self._account(contender, taken)
        if refinement.is_claimed and not self._needs_probe(contender):
            refinement.verify()
        own = 0.0 if refinement.is_done else max(refinement.share_left, _LEAST_LEFT)
        self._left = self._share * (len(self._waiting) - 1) + own
        return refinement.has_failed

    def _refine(self, contender: Contender, leg: Leg) -> bool:
        assert contender.built is not None
        group = self._waiting[:_COLUMNS_AT_ONCE]
        residuals = [refinement.take_factor(contender.built) for refinement in group]
        inverse = group[0].applied
        found = [inverse(residuals[0])] if len(group) == 1 else inverse(np.array(residuals).T).T
        for refinement, correction in zip(group, found, strict=True):
            refinement.correct(correction)
            leg.iterations += not refinement.is_done
            if not refinement.is_done:
                self.request.budget.check()
        return any(refinement.has_failed for refinement in group)

    def _account(self, contender: Contender, steps: int) -> None:
        self.sunk += steps * contender.step
        if steps:
            self.learn_from(contender)
