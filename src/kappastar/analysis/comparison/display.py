"""The cells and the small print of a comparison's table."""

import math
from collections.abc import Iterator, Mapping, Sequence

from kappastar.analysis.comparison.cg import CGRun, LinearSystem
from kappastar.analysis.comparison.rows import Row
from kappastar.analysis.comparison.wording import baseline_name, duration
from kappastar.analysis.tables import Grid, estimate, readable, shortened
from kappastar.families import DiagonalLowRank, Scalar
from kappastar.formatting import format_bound
from kappastar.linalg.matrix import SPDMatrix

HEADER = ("family", "metric", "storage", "κ", "CG steps", "CG time")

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


def lines(rows: Sequence[Row]) -> Iterator[tuple[str, str, Row]]:
    """Each line's family, its metric's name, and its row. A baseline goes above the best."""
    for row in rows:
        if row.role == "candidate":
            yield row.name, "yours", row
        elif row.baseline is None:
            yield row.name, "none" if isinstance(row.family, Scalar) else "best", row
        else:
            assert row.baseline.family
            yield row.name, baseline_name(row.baseline.family), row.baseline
            yield "", "best", row


def grid(rows: Sequence[Row], tol: float) -> Grid:
    cells = [(shortened(family), metric, *figures(row, tol)) for family, metric, row in lines(rows)]
    return Grid(HEADER, cells, text_columns=2)


def figures(row: Row, tol: float) -> tuple[str, str, str, str]:
    """Storage, κ, CG's steps and CG's time."""
    storage = "" if row.storage is None else f"{row.storage:,}"
    if row.cg is None:
        return storage, bracket(row, tol), "", ""
    more = "" if row.cg.converged else ">"
    return (
        storage,
        bracket(row, tol),
        f"{more}{row.cg.iterations:,}",
        more + duration(row.cg.seconds),
    )


def bracket(row: Row, tol: float) -> str:
    if row.upper is None or row.lower is None:
        return row.status
    # Enough digits to show a width of tol; a narrower bracket need not widen the table.
    digits = max(4, 2 - math.floor(math.log10(tol)))
    lower = ("" if row.lower_proved else "~") + readable(format_bound(row.lower, -1, digits))
    upper = ("" if row.upper_proved else "~") + readable(format_bound(row.upper, 1, digits))
    return f"≤ {upper}" if has_no_lower_bound(row) else f"{lower} to {upper}"


def has_no_lower_bound(row: Row) -> bool:
    return row.role == "best" and isinstance(row.family, DiagonalLowRank)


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


def notes(rows: Sequence[Row], matrix: SPDMatrix, system: LinearSystem) -> list[str]:
    shown = [row for _, _, row in lines(rows)]
    standing = "Every bracket is proved."
    if any("~" in bracket(row, 1) for row in shown):
        standing = "A figure marked ~ is an estimate; the others are proved."
    if matrix.is_operator:
        standing += " Proofs assume that the operator is SPD and its products exact."
    notes = [
        f"{standing} No metric of a family has a κ below the bracket of its best.",
        f"CG: from x = 0 until the true ‖b − Hx‖ ≤ {system.rtol:g}·‖b‖, for at most "
        f"{system.max_iterations:,} steps; b is {system.rhs_origin}.",
    ]
    if endings := _cg_endings([row.cg for row in shown if row.cg]):
        notes.append(f"> marks a run that did not get there: it {endings}.")
    if any(row.upper and has_no_lower_bound(row) for row in rows):
        notes.append("≤ marks the best found in a family for which no lower bound is known.")
    for row in rows:
        if remark := row.error or (row.role == "best" and _SEARCH_ENDINGS.get(row.status)):
            notes.append(f"{shortened(row.name)}: {remark.rstrip('.')}.")
    return notes


def _cg_endings(runs: Sequence[CGRun]) -> str:
    met = {run.status for run in runs}
    return ", or ".join(text for status, text in _CG_ENDINGS.items() if status in met)
