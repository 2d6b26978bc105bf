"""What to use, in plain words. The clock chooses, and κ is quoted only as far as it was proved."""

import math
from collections.abc import Iterator, Sequence

from kappastar.comparison.rows import Row
from kappastar.comparison.wording import counted, duration, kind, phrase, rounded
from kappastar.families import Diagonal, Scalar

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


def trials(rows: Sequence[Row]) -> list[Row]:
    """Each distinct preconditioner once: baselines, then candidates, then searched metrics."""
    distinct: dict[object, Row] = {}
    for row in [*rows, *(best.baseline for best in rows)]:
        if row and (row.upper or row.cg):
            distinct.setdefault(row.family if row.is_usual else id(row), row)
    return sorted(
        distinct.values(), key=lambda row: (not row.is_usual, _searched(row), row.storage or 0)
    )


def winner(rows: Sequence[Row]) -> Row | None:
    """The simplest preconditioner that solved the system about as fast as any did."""
    return _fastest([row for row in trials(rows) if _beats_its_baseline(row)])


def reference(rows: Sequence[Row], chosen: Row) -> Row | None:
    """What the chosen one is best judged against: Jacobi, or else another baseline."""
    others = [row for row in trials(rows) if row.is_usual and row is not chosen]
    return min(
        others,
        key=lambda row: (not isinstance(row.family, Diagonal), row is not chosen.baseline),
        default=None,
    )


def sentences(rows: Sequence[Row]) -> list[str]:
    """First what to use, and then what is known about doing better."""
    found = [row for row in trials(rows) if math.isfinite(_kappa(row))]
    chosen, lowest = winner(rows), min(found, key=_kappa, default=None)
    if chosen:
        opening = [_by_cg(rows, chosen), _payback(rows, chosen)]
    elif any(row.upper is None for row in trials(rows)):
        return ["The time limit left too little measured for any advice; allow more time."]
    elif lowest:
        opening = [_by_kappa(lowest)]
    else:
        return ["Nothing was measured, so there is no advice."]
    opening.append(_cut_short(rows, chosen))
    findings = [_against(row, rival, chosen) for row, rival in _matches(rows, chosen, lowest)]
    return [sentence for sentence in opening + findings if sentence]


def _kappa(row: Row) -> float:
    return row.upper or math.inf


def _searched(row: Row) -> bool:
    return row.role == "best" and not row.is_usual


def _fastest(rows: Sequence[Row]) -> Row | None:
    timed = [(row, row.cg.seconds) for row in rows if row.cg and row.cg.converged]
    least = min((seconds for _, seconds in timed), default=0)
    return next((row for row, seconds in timed if seconds <= _TIE * least), None)


def _beats_its_baseline(row: Row) -> bool:
    usual = row.baseline and row.baseline.cg
    if not (row.cg and usual and usual.converged):
        return True
    return row.cg.iterations <= (1 - _LEAST_SAVING) * usual.iterations


def _by_cg(rows: Sequence[Row], chosen: Row) -> str:
    assert chosen.cg
    took = f"{counted(chosen.cg.iterations, 'iteration')} ({duration(chosen.cg.seconds)})"
    other, against = reference(rows, chosen), ""
    if other and other.cg:
        cost = f"{other.cg.iterations:,} ({duration(other.cg.seconds)})"
        against = f", against {cost} with {phrase(other)}"
        if not other.cg.converged:
            against = f"; with {phrase(other)} it had not converged after {cost}"
    return f"Use {phrase(chosen)}: CG took {took}{against}."


def _payback(rows: Sequence[Row], chosen: Row) -> str:
    """How many solves it takes for the time saved to cover the search."""
    ready_made = _fastest([row for row in trials(rows) if not _searched(row)])
    if not (_searched(chosen) and chosen.seconds and chosen.cg and ready_made and ready_made.cg):
        return ""
    saving = ready_made.cg.seconds - chosen.cg.seconds
    if not 0 < saving < chosen.seconds:
        return ""
    solves = rounded(math.ceil(chosen.seconds / saving), math.ceil)
    return (
        f"It took {duration(chosen.seconds)} to find, which about {solves} solves repay; "
        f"for fewer, use {phrase(ready_made)}."
    )


def _cut_short(rows: Sequence[Row], chosen: Row | None) -> str:
    """A run that was stopped sooner than the winner finished has not lost."""
    to_beat = chosen.cg.seconds if chosen and chosen.cg else math.inf
    runs = (row.cg for row in trials(rows) if row.cg)
    if any(run.status == "time_limit" and run.seconds < to_beat for run in runs):
        return "The time limit stopped a run of CG that might have won; allow more time."
    return ""


def _by_kappa(lowest: Row) -> str:
    return (
        f"No run of CG reached the tolerance, so only κ can guide you: it is lowest with "
        f"{phrase(lowest)}, going by its {'proved bound' if lowest.upper_proved else 'estimate'}."
    )


def _matches(
    rows: Sequence[Row], chosen: Row | None, lowest: Row | None
) -> Iterator[tuple[Row, Row]]:
    """The searched metrics that deserve a sentence, each with the rival to set it against.

    They are the diagonal, which most people ask about; the winner's family; a far lower κ that
    lost on time; and the closest contest for the user's own lowest κ.
    """
    searched = [row for row in rows if _searched(row) and row.upper is not None]
    striking = chosen is None or (lowest and _STRIKING_GAIN * _kappa(lowest) <= _kappa(chosen))
    contests = [(row, row.baseline) for row in searched if row.baseline]
    wanted = [
        (row, usual)
        for row, usual in contests
        if isinstance(row.family, Diagonal)
        or chosen is row
        or (chosen is usual and not row.lacks_lower_bound and usual.family == row.family)
        or (striking and row is lowest)
    ]
    yield from wanted or contests[:1]

    candidates = [row for row in rows if row.role == "candidate" and row.upper is not None]
    if candidates and searched:
        theirs = min(candidates, key=_kappa)
        ours = min(searched, key=lambda row: (row.family != theirs.family, _kappa(row)))
        yield ours, theirs


def _against(row: Row, rival: Row, chosen: Row | None) -> str:
    """The strongest true statement about how far the row's family can lower the rival's κ."""
    if not math.isfinite(_kappa(rival)):
        return ""
    target = "the κ of " + ("H itself" if isinstance(rival.family, Scalar) else phrase(rival))
    at_most = _kappa(rival) / row.lower if row.lower and row.lower_proved else math.inf
    standing = "proved" if rival.upper_proved else "estimated"
    if at_most <= 1:
        return f"No {kind(row)} gets below {target} ({standing})."
    if at_most <= _SMALL_GAIN:
        percent = rounded(max(100 * (at_most - 1), 0.01), math.ceil)
        return f"No {kind(row)} lowers {target} by more than {percent}% ({standing})."
    if gain := _gain(row, rival):
        subject = phrase(row)
        outcome = "" if row is chosen else _in_practice(row, rival)
        return f"{subject[0].upper()}{subject[1:]} divides {target} by {gain}{outcome}."
    if math.isfinite(at_most) and row.lower != 1:
        limit = rounded(at_most, math.ceil, digits=3)
        return f"No {kind(row)} divides {target} by more than {limit} ({standing})."
    return f"The search found no {kind(row)} that clearly lowers {target}, but one may exist."


def _gain(better: Row, worse: Row) -> str | None:
    """The factor by which one κ is below another, with its standing, if it is worth a mention."""
    factor = (worse.lower or 0) / _kappa(better)
    if not _LEAST_GAIN < factor < math.inf:
        return None
    if better.upper_proved and worse.lower_proved:
        return f"at least {rounded(factor, math.floor, digits=3)} (proved)"
    return f"about {rounded(factor, math.floor, digits=2)} (estimated)"


def _in_practice(row: Row, rival: Row) -> str:
    if not (row.cg and row.cg.converged and rival.cg and rival.cg.converged):
        return ""
    ours, theirs = row.cg.iterations, rival.cg.iterations
    link = "and" if ours <= (1 - _LEAST_SAVING) * theirs else "but"
    return f", {link} CG took {counted(ours, 'iteration')} against {theirs:,}"
