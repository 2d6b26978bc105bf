"""The cells and the small print of a comparison's table."""

import math
from collections.abc import Iterator, Mapping, Sequence

from kappastar.comparison.cg import LinearSystem
from kappastar.comparison.rows import Goal, Row
from kappastar.comparison.wording import is_optimal, label, listed
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.rounding import format_bound
from kappastar.results.tables import Grid, counted, duration, estimate, readable, shortened

HEADER = ("preconditioner", "storage", "κ", "set-up", "iters", "CG time")

_SEARCH_ENDINGS = {
    "stalled": "the search stalled before the bracket closed",
    "interrupted": "the search was interrupted",
    "time_limit": "the search ran out of time; give it more with --time-limit (time_limit=)",
}
_CG_ENDINGS = {
    "capped": "reached the cap",
    "stalled": "could get no closer in floating point; loosen --rtol (rtol=)",
    "breakdown": "broke down, as it does if the preconditioner is not positive definite",
    "time_limit": "ran out of time",
}


def description(matrix: SPDMatrix) -> str:
    kind = "an operator" if matrix.is_operator else "dense"
    if matrix.is_sparse:
        kind = f"sparse with {matrix.entries.nnz:,} nonzeros"
    text = f"{matrix.size:,} × {matrix.size:,}, {kind}"
    if matrix.gram:
        text = f"AᵀA is {text}"
    return f"{text}, after adding {matrix.shift:g}·I" if matrix.shift else text


def lines(rows: Sequence[Row]) -> list[Row]:
    """The rows as they are shown: each baseline once, above the first family that has it."""
    shown: dict[object, Row] = {}
    for row in (line for best in rows for line in (best.baseline, best) if line):
        shown.setdefault(row.family if row.is_usual and row.metric else id(row), row)
    return list(shown.values())


def grid(rows: Sequence[Row], tol: float) -> Grid:
    cells = [(label(row), *figures(row, tol)) for row in lines(rows)]
    return Grid(HEADER, cells, text_columns=1).narrowed()


def figures(row: Row, tol: float) -> tuple[str, str, str, str, str]:
    """Storage, κ, the set-up, CG's steps and CG's time."""
    storage = "" if row.storage is None else f"{row.storage:,}"
    known = storage, bracket(row, tol), duration(row.setup) if row.setup else ""
    if row.cg is None:
        return *known, "", ""
    more = "" if row.cg.converged else ">"
    return *known, f"{more}{row.cg.iterations:,}", more + duration(row.cg.seconds)


def bracket(row: Row, tol: float) -> str:
    if row.upper is None or row.lower is None:
        return row.status
    # Enough digits to show a width of tol; a narrower bracket need not widen the table.
    digits = max(4, 2 - math.floor(math.log10(tol)))
    lower, upper = (
        ("" if proved else "~") + readable(format_bound(value, direction, digits), digits)
        for value, proved, direction in (
            (row.lower, row.lower_proved, -1),
            (row.upper, row.upper_proved, 1),
        )
    )
    if row.lacks_lower_bound:
        return f"≤ {upper}" if row.upper_proved else upper
    return f"{lower} to {upper}"


def rank_grids(curves: Mapping[str, Sequence[float]]) -> list[Grid]:
    """κ against rank, at ranks 0, 1, 2, 5, 10, 20, … and the last."""
    if not curves:
        return []
    last = min(map(len, curves.values())) - 1
    ranks = {0, last, *(step * 10**power for power in range(9) for step in (1, 2, 5))}
    cells = [
        (str(rank), *(f"~{estimate(curve[rank])}" for curve in curves.values()))
        for rank in sorted(ranks)
        if rank <= last
    ]
    return [Grid(("rank added", *(f"κ, {name}" for name in curves)), cells, text_columns=0)]


def notes(
    rows: Sequence[Row], matrix: SPDMatrix, system: LinearSystem, goal: Goal, has_curves: bool
) -> Iterator[str]:
    shown = lines(rows)
    brackets = [row for row in shown if row.upper is not None]
    proved = (row.upper_proved and (row.lower_proved or row.lacks_lower_bound) for row in brackets)
    if all(proved) and not has_curves:
        yield "Every κ is a proved bound."
    else:
        yield "A κ marked ~ is an estimate; any other is a proved bound."
    if any(is_optimal(row) and not row.is_usual for row in shown):
        yield "In a “best” row, a proved lower end holds for every metric of that family."
    unbounded: dict[str, list[str]] = {}
    for row in (row for row in brackets if row.lacks_lower_bound and not row.is_direct):
        has_one = row.family is not None and row.family.has_lower_bound and matrix.null is None
        unbounded.setdefault("was sought" if has_one else "is known", []).append(row.name)
    for verb, names in unbounded.items():
        families = listed([shortened(name) for name in names], "or")
        yield f"No lower bound {verb} for {families}, so a better one may exist."
    if matrix.is_operator:
        yield "Proofs assume that the operator is SPD and that its products are exact."
    yield (
        f"CG runs until the true ‖b − Hx‖ ≤ {system.rtol:g}·‖b‖, for at most "
        f"{system.max_iterations:,} iterations; b is {system.rhs_origin}."
    )
    yield _terms(shown, goal)
    met = {row.cg.status for row in shown if row.cg}
    if endings := [text for status, text in _CG_ENDINGS.items() if status in met]:
        yield f"> marks a run that did not get there: it {', or '.join(endings)}."
    for row in shown:
        name = shortened(label(row) if row.is_usual else row.name, 40)
        ending = _SEARCH_ENDINGS.get(row.status) if row.role == "best" else None
        for remark in filter(None, (row.error or ending, row.warning)):
            yield f"{name}: {remark.rstrip('.')}."


def _terms(shown: Sequence[Row], goal: Goal) -> str:
    text = f"The advice is for set-up and {counted(goal.solves, 'solve')} (--solves)"
    if goal.storage < math.inf:
        text += f", in at most {goal.storage:,.0f} numbers (--storage)"
    text += ". Set-up includes any search, and leaves out loading compiled code"
    if any(row.role == "candidate" and row.setup is None for row in shown):
        text += "; that of your candidates is not known"
    return f"{text}."
