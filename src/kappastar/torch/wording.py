"""An audit as a table, with each verdict's reason in a sentence."""

import math
from collections.abc import Callable, Iterator
from decimal import Decimal
from typing import TYPE_CHECKING

from kappastar.results.tables import Grid, Table, shortened
from kappastar.torch.brackets import WORTHWHILE, Bracket, Conditioning, Gain

if TYPE_CHECKING:
    from kappastar.torch.results import Audit, AuditRow

_HEADER = ("parameter", "limit", "none", "optimiser", "best own", "best diag", "best kron")
# A bracket that is narrower than this prints as one number, and a wide one with fewer digits.
_NARROW, _WIDE = 1.05, 1.3
# Enough for encoder.layers.11.self_attn.out_proj.weight, whose middle tells it from the others.
_LONGEST_NAME = 56
_CAUTION = "κ is local, depends on the damping, and does not by itself predict training speed."


def table_of(audit: "Audit") -> Table:
    title = (
        f"κ of each parameter under {audit.optimizer}, for {audit.kind} curvature on "
        f"{audit.examples:,} examples with damping {audit.damping:g}"
    )
    lines = [line for row in audit for line in _lines(row)]
    notes = [f"{row.name}: {' '.join(_sentences(row))}" for row in audit]
    for reason in dict.fromkeys(audit.skipped.values()):
        names = [name for name, its_reason in audit.skipped.items() if its_reason == reason]
        notes.append(f"Skipped {', '.join(names)}: {reason}.")
    if any(b.status == "time_limit" for row in audit for b in row.active.brackets.values()):
        notes.append("Time ran out. For narrower brackets, raise time_limit or name fewer rows.")
    legend = ""
    if any(row.idle.any() for row in audit):
        legend += "Idle weights get no gradient, and verdicts leave them out. "
    proved = all(row.whole.proved and row.active.proved for row in audit)
    legend += f"One number stands for a bracket within {_NARROW - 1:.0%}. "
    legend += "Every bracket in the table is proved. " if proved else "~ marks an estimate. "
    return Table(title, [Grid(_HEADER, lines, 2)], notes, legend + _CAUTION)


def number(value: float, rounding: Callable[[Decimal], int] = round, digits: int = 3) -> str:
    """Such as 19.9, 8500 or 1.6e6."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    exact = Decimal(repr(float(value)))
    step = Decimal(10) ** (exact.adjusted() + 1 - digits)
    rounded = (rounding(exact / step) * step).normalize()
    return f"{rounded:f}" if -4 < rounded.adjusted() < 4 else f"{rounded:e}".replace("+", "")


def _span(bounds: Bracket | Gain) -> str:
    if bounds.upper <= _NARROW * bounds.lower:
        return number(math.sqrt(bounds.lower * bounds.upper))
    digits = 3 if bounds.upper < _WIDE * bounds.lower else 2
    return f"{number(bounds.lower, math.floor, digits)}–{number(bounds.upper, math.ceil, digits)}"


def _lines(row: "AuditRow") -> Iterator[list[str]]:
    verdict = row.verdict + ("*" if row.flips else "")
    yield [shortened(row.name, _LONGEST_NAME), verdict, *_cells(row.whole)]
    if row.idle.any():
        yield [f"  less {row.idle.sum():,} idle", "", *_cells(row.active)]


def _cells(found: Conditioning) -> list[str]:
    return [("" if b.proved else "~") + _span(b) for b in found.brackets.values()]


def _sentences(row: "AuditRow") -> Iterator[str]:
    found = row.active
    yield _reason(found)
    if not found.proved and found.verdict != "undecided":
        yield "This rests on estimates."
    for damping, other in row.other_dampings.items():
        if damping in row.flips:
            yield f"* With damping {damping:g} the verdict flips to {row.flips[damping]}."
        elif other is None:
            yield f"With damping {damping:g} the curvature is not positive definite."
        elif other.verdict != found.verdict:
            yield f"With damping {damping:g} the verdict is {other.verdict}."
    if row.note:
        yield f"Note: {row.note}."


def _reason(found: Conditioning) -> str:
    if found.verdict == "neither":
        return f"κ is below {WORTHWHILE:g}, so there is little to gain."
    opening = {
        "estimate": "the estimate is the limit",
        "family": "the family is the limit",
        "undecided": "the brackets leave it open",
    }[found.verdict]
    estimate = f"A perfect estimate would gain {_span(found.estimate_gain)}×"
    if found.family_gain.upper <= _NARROW:
        return f"{opening}. {estimate}, and no other family here does better."
    others = (b for b in (found.diagonal, found.kronecker) if b is not found.own)
    rival = shortened(min(others, key=lambda b: (b.upper, b.lower)).family.spec, 40)
    return (
        f"{opening}. {estimate}, and the best {rival} metric a further {_span(found.family_gain)}×."
    )
