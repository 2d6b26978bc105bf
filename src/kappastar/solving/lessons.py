"""From a race that has ended to the experience that the next one starts with."""

from dataclasses import replace

from kappastar.families.offers import Offer
from kappastar.solving.contender import Contender
from kappastar.solving.experience import Ageing, Experience, Held, Record, Setback, Tenure
from kappastar.solving.sequel import Sequel, drift

# Trials of keeping that fail may take this share of the work.
_TRIALS_OF_KEEPING = 0.03
# The steps of a run are scaled up to a whole solve as if it had gained at least this share of it.
_LEAST_SHARE = 0.2


def learnt(race: Sequel, last: Contender) -> Experience:
    """Once it has ended with this contender. If it only chose, the forecast counts as the work."""
    past, held = race.past, _held(race, last)
    running = max(race.sunk, sum(map(race.work_of, race.legs))) if race.legs else race.total(last)
    work, share = race.set_ups + running, past.share
    if race.legs and not last.offer.is_exact:
        share = min(1.0, max(_LEAST_SHARE, sum(race.gained.values()) / len(race.refinements)))
    return Experience(
        held,
        _with_tenure(race, _records(race, last), held, work),
        _setback(race, last, work),
        share,
        race.jacobi,
        is_dominant=race.most_kappa < float("inf"),
        work=past.work + work,
        work_at_survey=past.work + work if race.has_surveyed else past.work_at_survey,
        usual=work if race.has_surveyed else past.usual,
    )


def _iterations(race: Sequel, contender: Contender) -> float:
    """Those of a whole solve, going by the steps that it took."""
    leg, forecast = race.legs.get(contender), race.iterations(contender).expected
    if leg is None or contender.offer.is_exact or not leg.iterations:
        return forecast
    taken = leg.iterations / max(race.gained[contender], _LEAST_SHARE)
    return taken if contender is race.last else max(taken, forecast)


def _held(race: Sequel, last: Contender) -> Held:
    assert last.built is not None
    old, H, iterations = race.past.held, race.request.matrix, _iterations(race, last)
    least = min([last.least, *(each.least_with(last.built) for each in race.refinements)])
    held = Held(last.built, _filed(race.offered[last]), H, H, H, iterations, least, last.is_probed)
    if old is None or last not in (race.kept, race.refreshed):
        return held
    held = replace(held, offer=old.offer, planned_for=old.planned_for)
    if not race.is_outdated(last):
        return held
    # What this solve took, and would have after new numbers, and after a new plan.
    record, new = race.past.records[old.offer.kind], Contender(race.request, old.offer)
    taken = race.work_of(last)
    if last in race.legs and not (old.offer.is_sure or old.offer.is_exact):
        taken -= race.legs[last].probing * last.step  # A new one would be probed too.
    refilled = taken
    rebuilt = race.running(new, record.built or iterations, race.gained[last])
    if last is race.kept:
        held = replace(held, filled_for=old.filled_for)
    if held.filled_for is not H:
        renewed = record.refreshed or record.built or iterations
        refilled = race.running(new, renewed, race.gained[last])
        held = replace(held, ageing=_ageing(race, old, max(0.0, taken - refilled)))
    return replace(held, loss_by_refreshing=max(0.0, old.loss_by_refreshing + refilled - rebuilt))


def _ageing(race: Sequel, old: Held, loss: float) -> Ageing:
    columns, ageing = max(1, len(race.refinements)), old.ageing
    if ageing is None:
        return Ageing(0.0, loss / columns, drift(old, race.request))
    if old.used_for is not race.request.matrix:
        slowing = drift(old, race.request) / ageing.first_drift if ageing.first_drift else 1.0
        ageing = ageing._replace(recurring=min(1.0, slowing) ** 0.5, matrices=ageing.matrices + 1)
    loss -= ageing.recurring * ageing.first_loss * columns
    return ageing._replace(loss=max(0.0, ageing.loss + loss))


def _records(race: Sequel, last: Contender) -> dict[str, Record]:
    """One for each kind: of what was built, or else of the best on offer. Failures are dropped."""
    failed = {kind for kind, c in race.standing.items() if c not in race.contenders}
    records = {kind: record for kind, record in race.past.records.items() if kind not in failed}
    for c in sorted(race.contenders, key=race.total):
        if c.built is None and c not in (race.kept, race.refreshed):
            records.setdefault(c.offer.kind, Record(_filed(c.offer)))
    for c in sorted(race.offered.keys() & race.contenders, key=race.contenders.index):
        offer = _filed(race.offered[c])
        kind, measured = offer.kind, c in race.legs or c.progress == 1
        iterations, old = _iterations(race, c) if measured else None, records.get(kind)
        if c is race.refreshed and old:
            records[kind] = replace(old, refreshed=iterations)
        elif c not in (race.kept, race.refreshed) and (c is last or kind != last.offer.kind):
            records[kind] = Record(offer, iterations, None, old.tenure if old else Tenure())
    return records


def _with_tenure(
    race: Sequel, records: dict[str, Record], held: Held, work: float
) -> dict[str, Record]:
    """The first matrix of a tenure bears a set-up in any case, so it counts only while alone."""
    old, kind = race.past.held, held.offer.kind
    record = records.get(kind) or Record(held.offer, held.iterations)
    tenure = record.tenure
    if old is None or old.offer.kind != kind:
        tenure = Tenure(work)
    elif old.used_for is not held.used_for:
        was_renewed = held.built is not old.built and race.is_worth_keeping(held.offer)
        work += tenure.work * bool(tenure.matrices)
        tenure = Tenure(work, tenure.matrices + 1, tenure.renewals + was_renewed)
    return records | {kind: replace(record, tenure=tenure)}


def _setback(race: Sequel, last: Contender, work: float) -> Setback | None:
    held, kept, setback = race.past.held, race.kept, race.past.setback
    if held and kept in race.legs and held.used_for is held.filled_for is not race.request.matrix:
        lost = race.work_of(kept) - (race.renewal(kept) if kept is last else 0)
        return Setback(drift(held, race.request), lost) if lost > 0 else None
    debt = setback.debt - _TRIALS_OF_KEEPING * work if setback else 0.0
    return Setback(setback.drift, debt) if setback and debt > 0 else None


def _filed(offer: Offer) -> Offer:
    """Without its `build`, which would hold on to its matrix."""
    return replace(offer, set_up=offer.set_up or offer.paid, paid=0.0, build=type(None))
