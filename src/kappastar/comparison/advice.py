"""What to use, in plain words. The clock chooses, and κ is quoted only as far as it was proved."""

import math
from collections.abc import Iterator, Sequence

from kappastar.comparison.rows import Goal, Row
from kappastar.comparison.wording import kind, listed, phrase
from kappastar.families.offers import iterations_for
from kappastar.results.rounding import rounded
from kappastar.results.tables import counted, duration

# Timings this close are a tie, which the simpler preconditioner wins.
_TIE = 1.25
# A searched metric must save this share of its baseline's iterations: less depends on the b.
_LEAST_SAVING = 0.1
# Up to this factor in κ, which is 5% of CG's bound on the iterations, there is nothing to gain.
_SMALL_GAIN = 1.1
# A factor below this is too near to 1 to be quoted as a gain.
_LEAST_GAIN = 1.05
# A family that lost on time is still mentioned if its κ is this many times below the winner's.
_STRIKING_GAIN = 2.0
# Beside a winner that has a low κ itself, it must be this many times lower still.
_FAR_LOWER = 10.0
# Another is mentioned if its solves are this many times as quick, and so many would repay it.
_QUICKER, _MOST_SOLVES = 1.5, 1e5
_ONE_SOLVE = Goal()
_MISLEADING = (
    "With this right-hand side the residual says nothing of the error: CG stopped while some "
    "unknowns were still far off, because a few large rows, such as penalties, make up ‖b‖. Scale "
    "those rows, or tighten --rtol (rtol=)."
)


def trials(rows: Sequence[Row]) -> list[Row]:
    """Each distinct preconditioner once: baselines, then candidates, then searched metrics."""
    distinct: dict[object, Row] = {}
    for row in [*rows, *(best.baseline for best in rows)]:
        if row and (row.upper or row.cg):
            distinct.setdefault(row.family if row.is_usual else id(row), row)
    return sorted(
        distinct.values(), key=lambda row: (not row.is_usual, _searched(row), row.storage or 0)
    )


def winner(rows: Sequence[Row], goal: Goal = _ONE_SOLVE) -> Row | None:
    """The simplest preconditioner whose set-up and solves took about as little time as any did."""
    fitting = _contenders(rows, goal)
    if _is_misleading(rows):
        return min(fitting, key=lambda row: _total_by_kappa(row, goal), default=None)
    return _fastest([row for row in fitting if _beats_its_baseline(row)], goal.solves)


def reference(rows: Sequence[Row], chosen: Row) -> Row | None:
    """What the chosen one is best judged against: Jacobi, or else another baseline."""
    others = [row for row in trials(rows) if row.is_usual and row is not chosen]
    return min(
        others,
        key=lambda row: (not row.is_diagonal, row is not chosen.baseline),
        default=None,
    )


def sentences(rows: Sequence[Row], goal: Goal = _ONE_SOLVE) -> list[str]:
    """First what to use, and then what is known about doing better."""
    found = [row for row in trials(rows) if math.isfinite(_kappa(row)) and _fits(row, goal)]
    chosen, lowest = winner(rows, goal), min(found, key=_kappa, default=None)
    if chosen and _is_misleading(rows):
        opening = [f"Use {phrase(chosen)}, going by κ and the cost of an iteration.", _MISLEADING]
    elif chosen:
        opening = [_by_time(rows, chosen, goal.solves), _payback(rows, chosen, goal)]
    elif any(row.upper is None for row in trials(rows)):
        return ["The time limit left too little measured for any advice; allow more time."]
    elif lowest:
        opening = [_by_kappa(lowest)]
    elif trials(rows):
        return ["Nothing that was measured fits the storage; allow more, or name smaller families."]
    else:
        return ["Nothing was measured, so there is no advice."]
    opening.append(_cut_short(rows, chosen, goal.solves))
    lowest = min((row for row in found if not row.is_direct), key=_kappa, default=None)
    story = _story(rows, chosen, lowest)
    contests = _matches(rows, chosen, lowest, is_told=bool(story))
    findings = [story, _obstruction(rows), _corrected_floor(rows)]
    findings += [_against(*pair, chosen) for pair in contests]
    later = _for_more_solves(rows, chosen, goal) if chosen and not _is_misleading(rows) else ""
    return [sentence for sentence in (*opening, *findings, later) if sentence]


def _kappa(row: Row) -> float:
    return row.upper or math.inf


def _searched(row: Row) -> bool:
    return row.role == "best" and not row.is_usual


def _fits(row: Row, goal: Goal) -> bool:
    return (row.storage or 0) <= goal.storage


def _contenders(rows: Sequence[Row], goal: Goal) -> list[Row]:
    return [row for row in trials(rows) if row.cg and row.cg.converged and _fits(row, goal)]


def _fastest(rows: Sequence[Row], solves: int) -> Row | None:
    least = min((row.total(solves) for row in rows), default=0)
    return next((row for row in rows if row.total(solves) <= _TIE * least), None)


def _is_misleading(rows: Sequence[Row]) -> bool:
    return any(row.cg.misleading for row in trials(rows) if row.cg)


def _total_by_kappa(row: Row, goal: Goal) -> float:
    """The time with the iterations that κ promises for the error, whatever the residual says."""
    assert row.cg
    return (row.setup or 0) + goal.solves * row.cg.pace * iterations_for(_kappa(row), 1e-8)


def _beats_its_baseline(row: Row) -> bool:
    usual = row.baseline and row.baseline.cg
    if not (row.cg and usual and usual.converged):
        return True
    return row.cg.iterations <= (1 - _LEAST_SAVING) * usual.iterations


def _by_time(rows: Sequence[Row], chosen: Row, solves: int) -> str:
    assert chosen.cg
    task = counted(solves, "solve")
    task = task if chosen.role == "candidate" and chosen.setup is None else f"set-up and {task}"
    took = f"{counted(chosen.cg.iterations, 'iteration')} ({duration(chosen.total(solves))}"
    other, against = reference(rows, chosen), ""
    if other and other.cg:
        cost = f"{other.cg.iterations:,} ({duration(other.total(solves))})"
        against = f", against {cost} with {phrase(other)}"
        if not other.cg.converged:
            against = f"; with {phrase(other)} it had not converged after {cost}"
    return f"Use {phrase(chosen)}: CG took {took} for {task}){against}."


def _solves_to_repay(dearer: Row, cheaper: Row) -> float:
    """After how many solves the time saved on each covers the longer set-up."""
    assert dearer.cg
    assert cheaper.cg
    extra = (dearer.seconds or 0) - (cheaper.seconds or 0)
    saving = cheaper.cg.seconds - dearer.cg.seconds
    return math.ceil(extra / saving) if saving > 0 else math.inf


def _payback(rows: Sequence[Row], chosen: Row, goal: Goal) -> str:
    """For a winner that took a search: how few solves would not have repaid it."""
    ready_made = _fastest([row for row in _contenders(rows, goal) if not _searched(row)], 1)
    if not (_searched(chosen) and chosen.seconds and ready_made):
        return ""
    solves = _solves_to_repay(chosen, ready_made)
    if not 1 < solves < math.inf:
        return ""
    return (
        f"It took {duration(chosen.seconds)} to find, which about {rounded(solves, 1)} solves "
        f"repay; for fewer, use {phrase(ready_made)}."
    )


def _for_more_solves(rows: Sequence[Row], chosen: Row, goal: Goal) -> str:
    assert chosen.cg
    quicker = [
        row
        for row in _contenders(rows, goal)
        if row.cg and _QUICKER * row.cg.seconds <= chosen.cg.seconds and _beats_its_baseline(row)
    ]
    soonest = min(quicker, key=lambda row: _solves_to_repay(row, chosen), default=None)
    if soonest is None or (solves := _solves_to_repay(soonest, chosen)) > _MOST_SOLVES:
        return ""
    solves = max(solves, goal.solves + 1)
    return f"From about {rounded(solves, 1)} solves on, {phrase(soonest)} is quicker."


def _cut_short(rows: Sequence[Row], chosen: Row | None, solves: int) -> str:
    """A run that was stopped sooner than the winner finished has not lost."""
    to_beat = chosen.total(solves) if chosen else math.inf
    stopped = (row for row in trials(rows) if row.cg and row.cg.status == "time_limit")
    if any(row.total(solves) < to_beat for row in stopped):
        return "The time limit stopped a run of CG that might have won; allow more time."
    return ""


def _story(rows: Sequence[Row], chosen: Row | None, lowest: Row | None) -> str:
    """Where another structure gets far below every diagonal: the bound, and who breaks it."""
    diagonal = next((row for row in rows if _searched(row) and row.is_diagonal and row.lower), None)
    if diagonal is None or not (diagonal.lower and diagonal.lower_proved):
        return ""
    floor = diagonal.lower
    breakers = [row for row in (chosen, lowest) if row and _STRIKING_GAIN * _kappa(row) <= floor]
    breakers = [row for row in breakers if not row.is_direct]
    if not breakers:
        return ""
    if len(breakers) == 2 and _FAR_LOWER * _kappa(breakers[1]) > _kappa(breakers[0]):
        breakers.pop()
    reached = [
        f"{phrase(row)} reaches {rounded(_kappa(row), 1, 3)} "
        f"({'proved' if row.upper_proved else 'estimated'})"
        for row in breakers
    ]
    return f"No diagonal scaling gets κ below {rounded(floor, -1, 3)} (proved); {listed(reached)}."


def _corrected_floor(rows: Sequence[Row]) -> str:
    """What no low-rank correction can get below, whatever base it is given."""
    floors = [
        f"{kind(row)} gets κ below {rounded(row.lower, -1, 3)}"
        for row in rows
        if _searched(row) and row.family and row.family.corrects_a_metric
        if row.lower_proved and row.lower and row.lower > _SMALL_GAIN
    ]
    return f"No {', and no '.join(floors)} (proved)." if floors else ""


def _obstruction(rows: Sequence[Row]) -> str:
    unknowns = next((row.obstruction for row in rows if row.obstruction), ())
    if not unknowns:
        return ""
    return (
        f"Unknowns {listed([str(unknown) for unknown in unknowns])} (counting from 0) are nearly "
        "dependent, and carry the obstruction: one block for them removes most of it."
    )


def _by_kappa(lowest: Row) -> str:
    return (
        f"No run of CG reached the tolerance, so only κ can guide you: it is lowest with "
        f"{phrase(lowest)}, going by its {'proved bound' if lowest.upper_proved else 'estimate'}."
    )


def _matches(
    rows: Sequence[Row], chosen: Row | None, lowest: Row | None, is_told: bool
) -> Iterator[tuple[Row, Row]]:
    """The searched metrics that deserve a sentence, each with the rival to set it against.

    They are the diagonal, which most people ask about; the winner's family; a far lower κ that
    lost on time; and the closest contest for the user's own lowest κ. Only the last is left to
    say once the story `is_told`.
    """
    searched = [row for row in rows if _searched(row) and row.upper and not row.is_direct]
    striking = chosen is None or (lowest and _STRIKING_GAIN * _kappa(lowest) <= _kappa(chosen))
    contests = [(row, row.baseline) for row in searched if row.baseline]
    wanted = [
        (row, usual)
        for row, usual in contests
        if row.is_diagonal
        or chosen is row
        or (chosen is usual and not row.lacks_lower_bound and usual.family == row.family)
        or (striking and row is lowest)
    ]
    yield from [] if is_told else wanted or contests[:1]

    candidates = [row for row in rows if row.role == "candidate" and row.upper and not row.made_by]
    if candidates and searched:
        theirs = min(candidates, key=_kappa)
        ours = min(searched, key=lambda row: (row.family != theirs.family, _kappa(row)))
        yield ours, theirs


def _against(row: Row, rival: Row, chosen: Row | None) -> str:
    """The strongest true statement about how far the row's family can lower the rival's κ."""
    if not math.isfinite(_kappa(rival)):
        return ""
    target = "the κ of " + ("H itself" if rival.is_none else phrase(rival))
    at_most = _kappa(rival) / row.lower if row.lower and row.lower_proved else math.inf
    standing = "proved" if rival.upper_proved else "estimated"
    if at_most <= 1:
        return f"No {kind(row)} gets below {target} ({standing})."
    if at_most <= _SMALL_GAIN:
        percent = rounded(max(100 * (at_most - 1), 0.01 - 1e-9), 1)
        return f"No {kind(row)} lowers {target} by more than {percent}% ({standing})."
    if gain := _gain(row, rival):
        subject = phrase(row)
        outcome = "" if row is chosen else _in_practice(row, rival)
        subject = subject if subject == row.name else subject[0].upper() + subject[1:]
        return f"{subject} divides {target} by {gain}{outcome}."
    if row.made_by in ("fit", "choose"):
        return ""
    if math.isfinite(at_most) and row.lower != 1:
        limit = rounded(at_most, 1, digits=3)
        return f"No {kind(row)} divides {target} by more than {limit} ({standing})."
    return f"The search found no {kind(row)} that clearly lowers {target}, but one may exist."


def _gain(better: Row, worse: Row) -> str | None:
    """The factor by which one κ is below another, with its standing, if it is worth a mention."""
    factor = (worse.lower or 0) / _kappa(better)
    if not _LEAST_GAIN < factor < math.inf:
        return None
    if better.upper_proved and worse.lower_proved:
        return f"at least {rounded(factor, -1, digits=3)} (proved)"
    return f"about {rounded(factor, -1, digits=2)} (estimated)"


def _in_practice(row: Row, rival: Row) -> str:
    if not (row.cg and row.cg.converged and rival.cg and rival.cg.converged):
        return ""
    ours, theirs = row.cg.iterations, rival.cg.iterations
    link = "and" if ours <= (1 - _LEAST_SAVING) * theirs else "but"
    return f", {link} CG took {counted(ours, 'iteration')} against {theirs:,}"
