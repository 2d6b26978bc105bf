"""What to use, in plain words. The clock chooses, and κ is quoted only as far as it was proved."""

import math
from collections.abc import Iterator, Sequence

from kappastar.analysis.comparison.rows import Row
from kappastar.analysis.comparison.wording import counted, duration, phrase, rounded
from kappastar.families import Scalar

# Timings this close are a tie, which the simpler preconditioner wins.
_TIE = 1.25
# A searched metric must save this share of its baseline's iterations: less depends on the b.
_LEAST_SAVING = 0.1
# Up to this factor in κ, which is 5% of CG's bound on the iterations, there is nothing to gain.
_SMALL_GAIN = 1.1


def trials(rows: Sequence[Row]) -> list[Row]:
    """Each distinct preconditioner once: baselines, then candidates, then searched metrics."""
    distinct: dict[object, Row] = {}
    for row in [*rows, *(best.baseline for best in rows)]:
        if row and row.upper is not None:
            usual = _effort(row) == 0
            distinct.setdefault(row.family if usual else id(row), row)
    return sorted(distinct.values(), key=lambda row: (_effort(row), row.storage or 0))


def winner(rows: Sequence[Row]) -> Row | None:
    """The simplest preconditioner that solved the system about as fast as any did."""
    return _fastest([row for row in trials(rows) if _beats_its_baseline(row)])


def reference(rows: Sequence[Row], chosen: Row) -> Row | None:
    """What the chosen one is best judged against: Jacobi, or else another baseline."""
    others = [row for row in trials(rows) if _effort(row) == 0 and row is not chosen]
    return min(
        others, key=lambda row: (row.name != "Jacobi", row is not chosen.baseline), default=None
    )


def advice(rows: Sequence[Row]) -> str:
    chosen = winner(rows)
    found = [row for row in trials(rows) if row.upper is not None and math.isfinite(row.upper)]
    if not found:
        return "Nothing was measured, so there is no advice."
    lowest = min(found, key=lambda row: row.upper or math.inf)
    sentences = list(_by_cg(rows, chosen) if chosen else _by_kappa(lowest))
    for row in _worth_a_word(rows, chosen or lowest):
        sentences.append(_against_baseline(row, chosen))
    sentences += _against_candidates(rows)
    return " ".join(sentence for sentence in sentences if sentence)


def _effort(row: Row) -> int:
    """0 for a baseline or a scalar, 1 for a candidate, and 2 for what took a search."""
    if row.role == "candidate":
        return 1
    return 0 if row.role == "baseline" or isinstance(row.family, Scalar) else 2


def _timed(rows: Sequence[Row]) -> list[tuple[Row, float]]:
    return [(row, row.cg.seconds) for row in rows if row.cg and row.cg.converged]


def _fastest(rows: Sequence[Row]) -> Row | None:
    timed = _timed(rows)
    least = min((seconds for _, seconds in timed), default=0)
    return next((row for row, seconds in timed if seconds <= _TIE * least), None)


def _beats_its_baseline(row: Row) -> bool:
    usual = row.baseline and row.baseline.cg
    if not (row.cg and usual and usual.converged):
        return True
    return row.cg.iterations <= (1 - _LEAST_SAVING) * usual.iterations


def _by_cg(rows: Sequence[Row], chosen: Row) -> Iterator[str]:
    assert chosen.cg
    took = f"{counted(chosen.cg.iterations, 'iteration')} ({duration(chosen.cg.seconds)})"
    other, against = reference(rows, chosen), ""
    if other and other.cg and other.cg.converged:
        against = (
            f", against {other.cg.iterations:,} ({duration(other.cg.seconds)}) with {phrase(other)}"
        )
    elif other and other.cg:
        against = f"; with {phrase(other)} it had not converged after {other.cg.iterations:,}"
    yield f"Use {phrase(chosen)}: CG took {took}{against}."

    ready_made = _fastest([row for row in trials(rows) if _effort(row) < 2])
    if _effort(chosen) == 2 and chosen.seconds and ready_made and ready_made.cg:
        saving = ready_made.cg.seconds - chosen.cg.seconds
        if 0 < saving < chosen.seconds:
            solves = rounded(math.ceil(chosen.seconds / saving), math.ceil)
            yield (
                f"It took {duration(chosen.seconds)} to find, which about {solves} solves repay; "
                f"for fewer, use {phrase(ready_made)}."
            )


def _by_kappa(lowest: Row) -> Iterator[str]:
    yield (
        f"No run of CG reached the tolerance, so only κ can guide you: {phrase(lowest)} has the "
        f"lowest {'proved bound' if lowest.upper_proved else 'estimate'}."
    )


def _worth_a_word(rows: Sequence[Row], chosen: Row) -> list[Row]:
    """The diagonal family, which most people ask about, and the family of the chosen metric."""
    searched = [row for row in rows if row.baseline]
    diagonal = [row for row in searched if row.name == "diagonal"]
    own = [row for row in searched if chosen is row or chosen is row.baseline]
    return (diagonal + [row for row in own[:1] if row.name != "diagonal"]) or searched[:1]


def _against_baseline(row: Row, chosen: Row | None) -> str:
    usual = row.baseline
    assert usual
    if usual.upper is None or not math.isfinite(usual.upper):
        return ""
    kind = "diagonal scaling" if row.name == "diagonal" else phrase(row).removeprefix("the best ")
    target = "the κ of H itself" if usual.name == "none" else f"the κ of {phrase(usual)}"
    at_most = usual.upper / row.lower if row.lower and row.lower_proved else math.inf
    if at_most <= _SMALL_GAIN:
        percent = rounded(max(100 * (at_most - 1), 0.01), math.ceil)
        if usual.upper_proved:
            return f"No {kind} lowers {target} by more than {percent}% (proved)."
        return f"No {kind} seems to lower {target} by more than {percent}% (estimated)."
    if gain := _gain(row, usual):
        return f"{_capital(phrase(row))} divides {target} by {gain}{_in_practice(row, chosen)}."
    if math.isfinite(at_most) and usual.upper_proved:
        limit = rounded(at_most, math.ceil, digits=3)
        return f"No {kind} divides {target} by more than {limit} (proved)."
    return f"The search found no {kind} that clearly lowers {target}, but did not rule one out."


def _in_practice(row: Row, chosen: Row | None) -> str:
    usual = row.baseline and row.baseline.cg
    if row is chosen or not (row.cg and row.cg.converged and usual and usual.converged):
        return ""
    link = "and" if _beats_its_baseline(row) else "but"
    took = counted(row.cg.iterations, "iteration")
    return f", {link} CG took {took} against {usual.iterations:,}"


def _against_candidates(rows: Sequence[Row]) -> Iterator[str]:
    """How the user's lowest κ stands to the lowest that the search found."""
    measured = [row for row in rows if row.upper is not None]
    by_kappa = sorted(measured, key=lambda row: row.upper or math.inf)
    theirs = next((row for row in by_kappa if row.role == "candidate"), None)
    ours = next((row for row in by_kappa if row.role == "best"), None)
    if theirs and ours and (gain := _gain(ours, theirs)):
        yield f"{_capital(phrase(ours))} divides the κ of {phrase(theirs)} by {gain}."


def _gain(better: Row, worse: Row) -> str | None:
    """The factor by which one κ is below another, with its standing, if it is worth a mention."""
    factor = (worse.lower or 0) / (better.upper or math.inf)
    if not 1 + (_SMALL_GAIN - 1) / 2 < factor < math.inf:
        return None
    if better.upper_proved and worse.lower_proved:
        return f"at least {rounded(factor, math.floor, digits=3)} (proved)"
    return f"about {rounded(factor, math.floor, digits=3)} (estimated)"


def _capital(text: str) -> str:
    return text[0].upper() + text[1:]
