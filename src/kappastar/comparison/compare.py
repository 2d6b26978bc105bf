"""The front door: what each kind of preconditioner can do for a matrix."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from kappastar.analysis.search import Limits
from kappastar.comparison.candidates import checked_candidates
from kappastar.comparison.cg import DEFAULT_CAP, checked_system
from kappastar.comparison.first_look import first_look, named_families
from kappastar.comparison.measure import Bench
from kappastar.comparison.programme import Programme
from kappastar.comparison.result import Comparison
from kappastar.comparison.rows import Goal
from kappastar.errors import InputError, Interrupted
from kappastar.families import Family, LowRank
from kappastar.families.fits import diagnosed
from kappastar.families.offers import Request
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.scalars import whole_number
from kappastar.linalg.semidefinite import with_null_space
from kappastar.runtime.budget import Progress
from kappastar.solving.requests import check_rtol, checked_solves, checked_storage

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
    solves: int = 1,
    storage: float | None = None,
    tol: float = 1e-2,
    time_limit: float | None = None,
    prove: bool = True,
    seed: int = 0,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    nullspace: Any = None,
    name: str = "H",
    progress: Callable[[Progress], None] | None = None,
) -> Comparison:
    """For each family, the κ of its baseline and of its best metric, and CG's cost with both.

    families: specs or families. By default a few are chosen from H's size and structure, beside
        the direct solve, and PyAMG if it is installed.
    candidates: your own, by name. A `LinearOperator` or a function is a preconditioner, which
        applies G⁻¹; a matrix, a vector of diagonal entries or a `Metric` is a metric G ≈ H.
    rhs, rtol, max_iterations: CG solves Hx = rhs, random by default, to this true relative
        residual. With `gram`, a vector b with an entry for each row of A stands for Aᵀb.
    max_rank: also estimate κ after a correction of each rank up to this. A gap gets a row.
    solves, storage: the advice is for the least time of set-up and so many solves, among the
        preconditioners that store at most so many numbers.
    time_limit: seconds for the whole comparison; ten minutes if no family is named. A proof that
        has begun is finished, so it can be overrun, unless `prove` is false.

    The other options are those of `best`. A family that is refused, say for lack of memory, gets
    a row that says why. Ctrl-C raises `Interrupted`, whose `result` holds the rows so far.
    """
    is_first_look = families is None
    if is_first_look and time_limit is None:
        time_limit = FIRST_LOOK_SECONDS
    limits = Limits(tol, time_limit, seed, progress, prove)
    goal = Goal(checked_solves(solves), checked_storage(storage))
    check_rtol(rtol)
    matrix = described_matrix(H, gram=gram, shift=shift, triangle=triangle, diagonal=diagonal)
    matrix = with_null_space(matrix, nullspace)
    if families is None:
        with diagnosed(matrix):
            chosen = first_look(Request(matrix.definite, *goal, rtol, seed, limits.budget))
    else:
        chosen = named_families(families, matrix.size)
    own = checked_candidates(candidates, matrix, chosen)
    if not chosen and not own:
        raise InputError("there is nothing to compare: name a family, or give a candidate")
    if max_rank is not None:
        if matrix.null is not None:
            raise InputError("κ against rank is for a definite matrix. Leave out --max-rank")
        max_rank = min(whole_number(max_rank, "the greatest rank"), matrix.size - 1)
        LowRank(matrix.size, max(max_rank, 1)).check_fits()
    system = checked_system(matrix, rhs, rtol, max_iterations, seed)
    bench = Bench(matrix, system, limits)
    programme = Programme(bench, goal, chosen, own, is_first_look, max_rank)

    def result(*, interrupted: bool = False) -> Comparison:
        unfactored = matrix.bare()  # The factor is large, and does not pickle.
        about = str(name), unfactored, system, limits.tol, limits.seed, limits.budget.seconds
        found = interrupted, programme.curves, goal, list(bench.remarks)
        return Comparison(programme.rows, *about, *found)

    try:
        programme.run()
    except KeyboardInterrupt:
        raise Interrupted(result(interrupted=True) if programme.rows else None) from None
    return result()
