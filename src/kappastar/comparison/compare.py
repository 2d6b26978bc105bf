"""The front door: what each kind of preconditioner can do for a matrix."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from kappastar.analysis.search import Limits
from kappastar.comparison.candidates import Candidate, checked_candidates
from kappastar.comparison.deadline import Deadline
from kappastar.comparison.first_look import default_families, named_families
from kappastar.comparison.measure import Bench
from kappastar.comparison.result import Comparison
from kappastar.comparison.rows import Row
from kappastar.comparison.system import DEFAULT_CAP, checked_system
from kappastar.errors import InputError, Interrupted
from kappastar.families import Diagonal, Family, FamilyMetric, parse_family
from kappastar.families.base import whole_number
from kappastar.linalg.budget import Progress
from kappastar.linalg.matrix import described_matrix
from kappastar.solvers.lowrank import kappa_by_rank

# Someone who names no family is taking a first look, and should not wait without end for it.
FIRST_LOOK_SECONDS = 600.0


def compare(
    H: Any,
    families: Iterable[str | Family] | str | Family | None = None,
    *,
    candidates: Mapping[str, Any] | None = None,
    rhs: Any = None,
    rtol: float = 1e-8,
    max_iterations: int = DEFAULT_CAP,
    max_rank: int | None = None,
    tol: float = 1e-2,
    time_limit: float | None = None,
    seed: int = 0,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    name: str = "H",
    progress: Callable[[Progress], None] | None = None,
) -> Comparison:
    """For each family, the κ of its baseline and of its best metric, and CG's cost with both.

    families: specs or families. By default a few are chosen from H's size and structure.
    candidates: your own, by name. A `LinearOperator` or a function is a preconditioner, which
        applies G⁻¹; a matrix, a vector of diagonal entries or a `Metric` is a metric G ≈ H.
    rhs, rtol, max_iterations: CG solves Hx = rhs, random by default, to this true relative
        residual. With `gram`, a vector b with an entry for each row of A stands for Aᵀb.
    max_rank: also estimate κ after a correction of each rank up to this.
    time_limit: seconds for the whole comparison; ten minutes if no family is named. A
        proof that has begun is finished, and CG is then still run, so it can be overrun.

    The other options are those of `best`. A family that is refused, say for lack of memory, gets
    a row that says why. Ctrl-C raises `Interrupted`, whose `result` holds the rows so far.
    """
    Limits(tol, time_limit, seed)  # Refuses bad values now, not once for each row.
    started = time.monotonic()
    first_look = families is None and time_limit is None
    deadline = Deadline(FIRST_LOOK_SECONDS if first_look else time_limit)
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    if families is None:
        families = default_families(matrix)
    chosen = named_families(families, matrix.size)
    entrants: list[Family | Candidate] = [*chosen, *checked_candidates(candidates, matrix, chosen)]
    if not entrants:
        raise InputError("there is nothing to compare: name a family, or give a candidate")
    if max_rank is not None:
        max_rank = min(whole_number(max_rank, "the greatest rank"), matrix.size - 1)
        parse_family(f"lowrank:{max(max_rank, 1)}", matrix.size).check_fits()
    system = checked_system(matrix, rhs, rtol, max_iterations, seed)
    bench = Bench(matrix, system, tol, seed, deadline, progress or (lambda state: None))

    rows: list[Row] = []
    curves: dict[str, Sequence[float]] = {}

    def result(*, interrupted: bool = False) -> Comparison:
        seconds = time.monotonic() - started
        unfactored = replace(matrix)  # The factor is large, and does not pickle.
        return Comparison(
            tuple(rows), str(name), unfactored, system, tol, seed, seconds, interrupted, curves
        )

    try:
        bench.announce("checking the matrix")
        _ = matrix.solve
        for position, entrant in enumerate(entrants):
            if rows and deadline.passed:
                rows.append(_empty_row(entrant, "skipped", "the time limit had passed"))
                continue
            share = Deadline(deadline.share(len(entrants) - position))
            for row in _row_so_far(bench, entrant, share):
                rows[position:] = [row]
        if all(row.status == "refused" for row in rows):
            raise InputError(rows[0].error)
        rows[:] = bench.retimed(rows)
        if max_rank is not None:
            for label, curve in _rank_curves(bench, rows, max_rank, deadline):
                curves[label] = curve
    except KeyboardInterrupt:
        raise Interrupted(result(interrupted=True) if rows else None) from None
    return result()


def _row_so_far(bench: Bench, entrant: Family | Candidate, deadline: Deadline) -> Iterator[Row]:
    row = None
    try:
        if isinstance(entrant, Candidate):
            stages = bench.candidate_row(entrant, deadline)
        else:
            stages = bench.family_row(entrant, deadline)
        for row in stages:
            yield row
    except (InputError, MemoryError) as error:
        reason = str(error) if isinstance(error, InputError) else "it ran out of memory"
        yield replace(row, error=reason) if row else _empty_row(entrant, "refused", reason)


def _empty_row(entrant: Family | Candidate, status: str, reason: str) -> Row:
    if isinstance(entrant, Candidate):
        return Row(name=entrant.name, role="candidate", status=status, error=reason)
    return Row(
        name=entrant.spec,
        role="best",
        status=status,
        family=entrant,
        storage=entrant.storage,
        error=reason,
    )


def _rank_curves(
    bench: Bench, rows: Sequence[Row], max_rank: int, deadline: Deadline
) -> Iterator[tuple[str, Sequence[float]]]:
    family = Diagonal(bench.matrix.size)
    scalings = {
        "unscaled": FamilyMetric(family, family.identity()),
        "Jacobi": family.baseline(bench.matrix, bench.seed),
    }
    for row in rows:
        if row.role == "best" and row.family == family and isinstance(row.metric, FamilyMetric):
            scalings["best diagonal"] = row.metric
    for position, (label, metric) in enumerate(scalings.items()):
        if position == 0 or not deadline.passed:
            bench.announce(f"κ against rank, {label}")
            yield (
                label,
                kappa_by_rank(bench.matrix, metric, max_rank, bench.tol, bench.seed).tolist(),
            )
