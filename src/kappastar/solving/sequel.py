"""A race that follows others. It names no family, and adds these rules to the scheduler's.

1. The last preconditioner is an offer with no set-up. Refreshing its numbers is another, and so is
   building any kind that was on offer before. What each really took is its prior.
2. A set-up counts as paid so far as it would have saved work on earlier matrices. So a renewal
   comes once ageing has cost as much as it does, as in the problem of renting skis.
3. Whatever the forecasts, an old preconditioner is left once this solve has spent on it one
   and a half times what renewing it and solving would have cost.
4. If keeping loses on the very next matrix, it is not tried again until the loss is a small share
   of the work since, or the matrices drift far less.
5. The families are asked again whenever the work so far has doubled, or one solve runs long.

By 3, no solve costs over 2.5 times what it would with a renewal for every matrix. By 2, renewals
cost no more than keeping for ever would have lost, if age never improves a preconditioner. So the
whole is within 2.5 times the better of these two, apart from trials of other kinds.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from kappastar.families.cholesky.offers import small_factor
from kappastar.families.kinds import maker_of
from kappastar.families.offers import Lead, Offer, Offers, Outlook, Prior, Request
from kappastar.linalg.drift import least_drift, most_drift
from kappastar.runtime.budget import cost
from kappastar.solving.contender import Contender
from kappastar.solving.experience import Experience, Held, Record, Tenure
from kappastar.solving.forecast import Forecast
from kappastar.solving.race import Race
from kappastar.solving.refinement import Refinement
from kappastar.solving.scheduler import Purchase

# After this much work, loading the compiled kernels at most doubles the time.
_WORTH_COMPILING = 0.5
# A solve runs long at this many times the work of the one in which the families were last asked.
_LONG = 3
# Asking them again may cost this share of the work since then.
_FOR_KNOWLEDGE = 0.1
# Rule 3. At 1, a solve that was expected to be a little quicker would often be left near its end.
_PATIENCE = 1.5
# Finding CG's start, and checking its end, take so many steps and this much besides.
_AROUND_CG, _OVERHEAD = 3, cost(calls=50)
# After a setback, keeping is tried anew at this share of the drift, on a logarithmic scale.
_FAR_LESS = 0.25
# The iterations with a factor of an earlier matrix.
_FEWEST_STALE, _USUAL_STALE = 3, 10
# Within this κ of a matrix for which no eigenvalue of MH could hide, none can hide far down.
_SURE_DRIFT = 30.0
# Two offers of one kind are the same if their storage is within this factor.
_SAME_STORAGE = 1.3


class Sequel(Race):
    def __init__(
        self,
        request: Request,
        refinements: Sequence[Refinement],
        past: Experience,
        *,
        exact_only: bool = False,
    ) -> None:
        """With no right-hand sides, it only chooses a preconditioner for the present matrix."""
        super().__init__(request, refinements, [], past.share)
        self._exact_only = exact_only
        self.past, self.refinements, self.has_surveyed = past, refinements, False
        self.standing: dict[str, Contender] = {}
        self.kept: Contender | None = None
        self.refreshed: Contender | None = None
        self.offered: dict[Contender, Offer] = {}
        """Each that was built, as it was offered just before."""
        self.set_ups = 0.0
        if past.held is None or (exact_only and not past.held.offer.is_exact):
            self.past = Experience(work=past.work)
            self._ask_families()
        else:
            self._recall(past.held)

    # The offers

    def _recall(self, held: Held) -> None:
        past, matrix, kind = self.past, self.request.matrix, held.offer.kind
        if held.filled_for is matrix and held.offer.is_exact:  # Nothing could be quicker.
            self.kept = self._enter(_ready(held))
            return
        self.jacobi = past.jacobi or self.jacobi
        if past.is_dominant and matrix.is_sparse:
            self._bound_jacobi(matrix.couplings)
        for name, record in past.records.items():
            if name != kind or held.planned_for is not matrix:
                self.standing[name] = self._enter(record.offer, record.built)
        if held.planned_for is matrix:
            self.kept = self._enter(_ready(held), held.iterations)
        elif self.refinements or held.used_for is matrix:
            self._recall_outdated(held, past.records[kind])
        if self.kept and held.used_for is matrix:
            self.kept.least, self.kept.is_probed = held.least, held.is_probed
        if own := self.standing.get(kind, self.kept):
            self.learn_from(own)

    def _recall_outdated(self, held: Held, record: Record) -> None:
        matrix, refresh = self.request.matrix, held.built.refresh_cost()
        may_refresh = held.filled_for is not matrix and refresh < record.offer.set_up
        may_keep = held.used_for is not held.filled_for or self._may_try_keeping(held, record)
        if not (may_refresh or may_keep):
            return
        was_sure = held.offer.is_sure or held.offer.is_exact
        is_sure = was_sure and most_drift(held.planned_for, matrix) <= _SURE_DRIFT
        offer = replace(_ready(held), is_sure=is_sure)
        if may_keep:
            iterations = held.iterations
            if held.used_for is not matrix:  # It goes on ageing as it has.
                excess = iterations - (record.refreshed or record.built or iterations)
                iterations += max(1.0, excess / held.ageing.matrices if held.ageing else 0.0)
            iterations = max(iterations, _FEWEST_STALE)
            self.kept = self._enter(replace(offer, iterations=Prior(iterations)))
        if may_refresh:
            prior = Prior(record.refreshed or record.built or held.iterations)
            build = partial(held.built.refreshed, matrix)
            self.refreshed = self._enter(
                replace(offer, set_up=refresh, iterations=prior, build=build)
            )

    def _may_try_keeping(self, held: Held, record: Record) -> bool:
        setback, matrix = self.past.setback, self.request.matrix
        if held.used_for is matrix:
            return True
        if not self.is_worth_keeping(record.offer):
            return False
        return setback is None or drift(held, self.request) < _FAR_LESS * setback.drift

    def is_worth_keeping(self, offer: Offer) -> bool:
        return offer.set_up > self.request.product + offer.apply + _OVERHEAD

    def _enter(self, offer: Offer, iterations: float | None = None) -> Contender:
        contender = Contender(self.request, offer)
        if iterations is not None and not offer.is_exact:
            contender.seen, contender.progress = Forecast.about(iterations), math.nextafter(1, 0)
        self.contenders.append(contender)
        return contender

    def _offered_anew(self, record: Record) -> Offer | None:
        """The offer of this kind for the present matrix that is most like the recorded one."""
        old, found = record.offer, []
        kind = maker_of(old)
        waiting = list(self._small_factor() or []) if old.is_exact else []
        if not waiting and kind and kind.offers:
            waiting = list(kind.offers(self.request))
        while waiting:
            if not isinstance(offer := waiting.pop(), Lead):
                found += [offer] * (offer.storage <= self.request.storage)
            elif offer.work < math.inf:
                waiting += offer.follow(Outlook(self.jacobi.expected, math.inf, old.storage))
        nearest = min(found, key=lambda offer: abs(offer.storage - old.storage), default=None)
        if nearest is None and record.built is not None and not self.has_surveyed:
            self._ask_families()
        return nearest and _with_costs(nearest, record)

    def _small_factor(self) -> Offers | None:
        return small_factor(self.request) if self.past.work < _WORTH_COMPILING else None

    def _ask_families(self) -> None:
        self.has_surveyed = True
        self._spent -= _FOR_KNOWLEDGE * (self.past.work - self.past.work_at_survey)
        if (small := self._small_factor()) is None:
            self.survey()
        else:
            self._take(small)

    def _take(self, offers: Offers) -> None:
        """An offer that is known already keeps its record."""
        for offer in offers:
            if isinstance(offer, Lead) or (
                (offer.is_exact or not self._exact_only) and not self._is_known(offer)
            ):
                super()._take([offer])

    def _is_known(self, offer: Offer) -> bool:
        record, twin = self.past.records.get(offer.kind), self.standing.get(offer.kind)
        if record is None:
            return False
        smaller, larger = sorted([offer.storage, record.offer.storage])
        if offer.spec != record.offer.spec and larger / smaller > _SAME_STORAGE:
            return False
        if twin and twin.built is None and offer.storage <= self.request.storage:
            twin.offer = _with_costs(offer, record)
        return True

    # The choice

    def choose(self) -> Contender | None:
        past = self.past
        is_due = past.work + self.sunk >= 2 * past.work_at_survey or self.sunk > _LONG * past.usual
        is_settled = any(c is self.kept and c.offer.is_exact for c in self.contenders)
        if is_due and not (self.has_surveyed or is_settled):
            self._ask_families()
        return super().choose()

    def follow_all(self) -> bool:
        if not self.has_surveyed:
            self._ask_families()
        return bool(self.contenders) or super().follow_all()

    def purchases(self, best: Contender) -> Iterator[Purchase]:
        """What a lead finds would serve as many matrices again as the held kind has."""
        matrices = 1 + self._tenure.matrices
        for purchase in super().purchases(best) if self.has_surveyed else ():
            if purchase.tries is None:
                yield purchase._replace(saving=matrices * purchase.saving)
            elif not self.is_outdated(purchase.tries):
                yield purchase

    def handicap(self, contender: Contender) -> float:
        if self._steps_allowed(contender) <= 0:
            return math.inf
        is_to_start = self.past.held and not (contender.offer.is_exact or self.sunk)
        around = (
            len(self.refinements) * (_AROUND_CG * contender.step + _OVERHEAD) if is_to_start else 0
        )
        credit = contender.offer.set_up and min(contender.offer.set_up, self._credit(contender))
        return super().handicap(contender) + around - credit

    def _credit(self, contender: Contender) -> float:
        """The work that it would have saved on earlier matrices."""
        held, kind = self.past.held, contender.offer.kind
        if held is None:
            return 0.0
        if self.past.factor_is_due and contender.offer.is_exact:
            return math.inf
        by_keeping = held.ageing.loss if held.ageing else 0.0
        if contender is self.refreshed:
            return by_keeping
        if contender is self.standing.get(held.offer.kind):
            return held.loss_by_refreshing + (0 if self.refreshed else by_keeping)
        record, (work, matrices, renewals) = self.past.records.get(kind), self._tenure
        if record and record.tenure.work and kind != held.offer.kind:
            own = matrices * record.tenure.work / max(1, record.tenure.matrices)
        else:  # It would have had to be renewed as often.
            kept = _USUAL_STALE if contender.offer.is_exact else self.iterations(contender).expected
            solves = max(1, len(self.refinements)) * self.past.share + self.probe_share(contender)
            own = matrices * solves * kept * contender.step + renewals * contender.offer.set_up
        return max(0.0, work - own) if matrices else 0.0

    def _steps_allowed(self, contender: Contender) -> float:
        if not self.is_outdated(contender):
            return math.inf
        return (_PATIENCE * self.renewal(contender) - self.work_of(contender)) / contender.step

    def renewal(self, outdated: Contender) -> float:
        """The work of the quickest renewal that is on offer, and of whole solves after it."""
        assert self.past.held is not None
        renewals = {self.refreshed, self.standing.get(self.past.held.offer.kind)}
        share = len(self.refinements) * self.past.share
        works = (
            c.offer.set_up
            + self.running(c, self.iterations(c).expected, share + self.probe_share(c))
            for c in self.contenders
            if c in renewals and c is not outdated
        )
        return min(works, default=math.inf)

    def running(self, contender: Contender, iterations: float, share: float) -> float:
        """The work of gaining that share of a whole solve, summed over the right-hand sides."""
        is_exact = contender.offer.is_exact
        return (2 * len(self.refinements) if is_exact else share * iterations) * contender.step

    def is_outdated(self, contender: Contender) -> bool:
        held, is_own = self.past.held, contender in (self.kept, self.refreshed)
        return is_own and held is not None and held.planned_for is not self.request.matrix

    @property
    def _tenure(self) -> Tenure:
        held = self.past.held
        return self.past.records[held.offer.kind].tenure if held else Tenure()

    def _build(self, contender: Contender) -> None:
        offer = contender.offer
        if (record := self.past.records.get(offer.kind)) and offer is record.offer:
            found = self._offered_anew(record)
            contender.offer = replace(offer, build=lambda: found)
        super()._build(contender)
        if contender.built is not None:
            set_up = offer.set_up or offer.paid
            self.set_ups += set_up
            self.offered[contender] = replace(offer, set_up=set_up)

    def made(self, contender: Contender) -> str:
        if contender is self.refreshed:
            return "refreshed"
        return "kept" if contender is self.kept else "built"


def drift(held: Held, request: Request) -> float:
    """From the last matrix to the present one."""
    return math.log(least_drift(held.used_for, request.matrix))


def _ready(held: Held) -> Offer:
    return replace(held.offer, set_up=0.0, build=lambda: held.built)


def _with_costs(offer: Offer, record: Record) -> Offer:
    return offer if record.built is None else replace(offer, apply=record.offer.apply)
