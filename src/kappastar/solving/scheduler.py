"""Which offer to take. The rule is the same for every family:

1. The best offer has the least work left: set-up + solves · iterations · (product + apply).
2. Knowledge is bought, best value first, while it costs under a tenth of what it could save.
   A lead, or a whole solve that families may improve on, could save everything. Steps of CG could
   save what the best offer loses if a forecast is wrong.
3. Then the best offer is built. If it is still the best, and no knowledge pays, it is chosen.

Work is counted and never timed, so the same input and seed give the same choice.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from kappastar.families.family import Metric
from kappastar.families.kinds import KINDS
from kappastar.families.offers import (
    Lead,
    Offer,
    Offers,
    Outlook,
    Request,
    iterations_for,
    jacobi_before_trial,
)
from kappastar.linalg.couplings import Couplings
from kappastar.linalg.product import LEAST_COMPILED
from kappastar.runtime.budget import cost
from kappastar.solving.contender import FIRST_STEPS, Contender
from kappastar.solving.forecast import WIDE, Forecast

_PRICE = 0.1
# All knowledge together may cost this share of the best total.
_MOST_SPENT = 0.25
# Starting a trial and reading a forecast from it take this long, besides its steps.
_TRIAL_WORK = cost(calls=6)
# No lead is expected to bring a solve below the work of this many products.
_FEWEST_PRODUCTS = 5
# The constant vector understates Jacobi's iterations by about this factor. If it shows so many, H
# is worth a preconditioner.
_OVER_CONSTANT, _PLAINLY_HARD = 5, 50
# A whole solve is allowed this many times its forecast.
_PATIENCE = 1.5


class Purchase(NamedTuple):
    work: float
    saving: float
    make: Callable[[], None]
    tries: Contender | None = None


class Scheduler:
    def __init__(self, request: Request, offers: Offers | None = None) -> None:
        """Without `offers`, it asks every kind of family for its own."""
        self.request = request
        self.contenders: list[Contender] = []
        self.jacobi = Forecast.about(jacobi_before_trial(request), WIDE)
        """Its iterations, which measure how hard H is. Most priors are relative to them."""
        self.most_kappa = math.inf
        """A bound on Jacobi's κ."""
        self.sunk = 0.0
        """The work that real solves have taken so far."""
        self._leads: list[Lead] = []
        self._wanted: Contender | None = None
        self._spent, self._fewest, self._is_a_guess = 0.0, 0.0, True
        if offers is None:
            self.survey()
        else:
            self._take(offers)

    def survey(self) -> None:
        """Ask every kind of family for its offers."""
        request = self.request
        if request.matrix.is_sparse and request.matrix.entries.nnz >= LEAST_COMPILED:
            self._bound_jacobi(request.matrix.couplings)
        for kind in KINDS.values():
            if kind.offers and (kind.family.has_frame or not request.needs_frame):
                self._take(kind.offers(request))

    def solves(self, contender: Contender) -> float:
        return self.request.solves

    def handicap(self, contender: Contender) -> float:
        return 0.0

    def iterations(self, contender: Contender) -> Forecast:
        return contender.iterations(self.jacobi.expected)

    def total(self, contender: Contender, iterations: float | None = None) -> float:
        """The work that remains if it is chosen."""
        iterations = self.iterations(contender).expected if iterations is None else iterations
        running = self.solves(contender) * iterations * contender.step
        return contender.offer.set_up + running + self.handicap(contender)

    @property
    def best(self) -> Contender:
        return min(self.contenders, key=self.total)

    def choose(self) -> Contender | None:
        """None if no offer could be built. Raises `OutOfTime` if the budget expires."""
        while self.contenders:
            self.request.budget.check()
            best = self.best
            room = _MOST_SPENT * (self.total(best) + self.sunk) - self._spent
            paying = [p for p in self.purchases(best) if p.work < min(_PRICE * p.saving, room)]
            if paying:
                purchase = min(paying, key=lambda p: p.work / p.saving)
                self._spent += purchase.work
                purchase.make()
            elif best.built is None:
                self._build(best)
            else:
                return best
        return None

    def follow_all(self) -> bool:
        """Whether the leads that are left, followed at any price, give an offer."""
        while affordable := [lead for lead in self._leads if lead.work < math.inf]:
            self._follow(affordable[0], Outlook(self.jacobi.expected, affordable[0].work))
        return bool(self.contenders)

    def learn_from(self, contender: Contender) -> None:
        related = [c for c in self.contenders if c.offer.iterations.slope and c.seen]
        if contender in related and (contender.has_ended or not any(c.has_ended for c in related)):
            implied = (max(count, self._fewest / 2) for count in contender.implied_jacobi())
            self.jacobi, self._is_a_guess = Forecast(*implied), False

    def purchases(self, best: Contender) -> Iterator[Purchase]:
        request, total = self.request, self.total(best)
        if best.built is not None and self.iterations(best).high <= 2:
            return
        floor = request.solves * _FEWEST_PRODUCTS * request.product
        everything = max(total + self.sunk - floor, best.offer.set_up)
        for lead in self._leads:
            outlook = Outlook(self.jacobi.expected, _PRICE * lead.chance * everything)
            follow = partial(self._follow, lead, outlook)
            yield Purchase(lead.work, lead.chance * everything, follow)
        if ready := [c for c in self.contenders if c.follows_jacobi and not c.offer.set_up]:
            saving = everything if self._is_a_guess else self._regret(best)
            yield self._more_steps(min(ready, key=self.total), saving)
        dearest = _PRICE * max(everything, total)  # No trial of a dearer offer could pay.
        for contender in (
            c for c in self.contenders if c.offer.set_up < dearest and not c.has_ended
        ):
            low, expected, high = self.iterations(contender)
            is_in_hand = contender is best and best.built is not None
            if is_in_hand or contender is self._wanted:
                yield self._whole_solve(contender, expected, everything)
            elif contender is not best and low < expected:
                lost = total / request.solves / contender.step  # by when it is the slower
                saving = total - self.total(contender, low)
                yield self._whole_solve(contender, min(expected, lost), saving)
            if is_in_hand and not best.follows_jacobi:
                rivals = (self.total(c) for c in self.contenders if c is not best)
                yield self._more_steps(best, self.total(best, high) - min(rivals, default=total))

    def _bound_jacobi(self, couplings: Couplings) -> None:
        """Where they show H to be plainly easy or plainly hard, no trial is needed."""
        prior, self.most_kappa = self.jacobi.expected, couplings.jacobi_range[1]
        low, high = (iterations_for(kappa, self.request.rtol) for kappa in couplings.jacobi_range)
        if high < WIDE * low and high < prior:
            self.jacobi, self._is_a_guess = Forecast(low, math.sqrt(low * high), high), False
        elif low > _PLAINLY_HARD and couplings.is_banded:  # An expander has one low mode.
            self._fewest = min(prior, _OVER_CONSTANT * low)
            self.jacobi, self._is_a_guess = Forecast.about(self._fewest, 2), False

    def _regret(self, best: Contender) -> float:
        """The most that keeping to `best` could lose, over Jacobi's likely iterations."""
        regrets, (low, expected, high) = [], self.jacobi
        for jacobi in (max(low, expected / WIDE), high):
            totals = {c: self.total(c, c.iterations(jacobi).expected) for c in self.contenders}
            regrets.append(totals[best] - min(totals.values()))
        return max(regrets)

    def _more_steps(self, contender: Contender, saving: float) -> Purchase:
        return self._trial(contender, max(contender.steps, FIRST_STEPS), saving)

    def _whole_solve(self, contender: Contender, iterations: float, saving: float) -> Purchase:
        steps = max(FIRST_STEPS, math.ceil(_PATIENCE * iterations) - contender.steps)
        return self._trial(contender, steps, saving)

    def _trial(self, contender: Contender, steps: int, saving: float) -> Purchase:
        work = contender.offer.set_up + _TRIAL_WORK + steps * contender.step
        return Purchase(work, saving, partial(self._try, contender, steps), contender)

    def _take(self, offers: Offers) -> None:
        for offer in offers:
            if isinstance(offer, Lead):
                self._leads.append(offer)
            elif offer.storage <= self.request.storage:
                self.contenders.append(Contender(self.request, offer))

    def _follow(self, lead: Lead, outlook: Outlook) -> None:
        self._leads.remove(lead)
        self._take(lead.follow(outlook))

    def _build(self, contender: Contender) -> None:
        offer, built = contender.offer, contender.offer.build()
        if built is None or built.storage > self.request.storage:
            self.contenders.remove(contender)
        elif isinstance(built, Offer):
            contender.offer = built
        else:
            contender.built, paid = built, offer.paid + offer.set_up
            contender.offer = replace(
                offer, spec=built.name, storage=built.storage, set_up=0.0, paid=paid
            )

    def _try(self, contender: Contender, steps: int) -> None:
        if contender.built is None:
            self._build(contender)
        if contender.built is None:
            return
        contender.run(steps, self.jacobi.expected, keep=self.request.solves * _PRICE >= 1)
        self.learn_from(contender)
        if contender.progress == 1:
            self._improve(contender)

    def _improve(self, contender: Contender) -> None:
        """If an improvement lacks only storage, try the best offer that would leave it room."""
        assert contender.built is not None
        assert contender.trial is not None
        if not isinstance(contender.built, Metric):  # which others could build on
            others = (c for c in self.contenders if c.follows_jacobi)
            self._wanted = min(others, key=self.total, default=None)
        given, limit = (contender.built, contender.trial), self.request.storage
        for improve in filter(None, (kind.improvements for kind in KINDS.values())):
            self._take(improve(self.request, *given))
            if 2 * self.total(self.best) < self.total(contender) and not self.best.has_ended:
                self._wanted = self.best  # If it disappoints, its own solve will show what to add.
            if limit == math.inf:
                continue
            for offer in improve(replace(self.request, storage=math.inf), *given):
                if not isinstance(offer, Offer) or offer.storage <= limit:
                    continue
                if 2 * self.total(Contender(self.request, offer)) < self.total(self.best):
                    room = limit - (offer.storage - contender.offer.storage)
                    smaller = (c for c in self.contenders if c.offer.storage <= room)
                    self._wanted = min(smaller, key=self.total, default=None)
