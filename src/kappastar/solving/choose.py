"""The front door: the preconditioner with the least expected total time."""

import math
from dataclasses import replace
from typing import Any

from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.linalg.near_null import with_near_null
from kappastar.linalg.semidefinite import with_null_space
from kappastar.runtime.budget import Budget
from kappastar.solving.choice import Choice, Weighed
from kappastar.solving.requests import check_rtol, checked_solves, checked_storage, scheduling
from kappastar.solving.scheduler import Scheduler


def choose(
    H: Any,
    solves: int = 1,
    storage: float | None = None,
    rtol: float = 1e-8,
    seed: int = 0,
    *,
    gram: bool = False,
    shift: float = 0.0,
    triangle: bool = False,
    diagonal: Any = None,
    nullspace: Any = None,
    near_nullspace: Any = None,
) -> Choice:
    """The metric with which set-up and `solves` runs of CG should take the least time.

        x, info = scipy.sparse.linalg.cg(H, b, M=choose(H).aspreconditioner())

    storage: the most floating-point numbers that the metric may hold. Indices are not counted.
    rtol: the relative residual that CG will be asked for.
    near_nullspace: columns that H nearly annihilates, such as `rigid_modes`, for multigrid.

    It weighs what each family offers by counted work, so the same input and seed give the same
    answer. It proves nothing, and refuses an H that is not positive definite only where its work
    shows that. The other options are those of `best`.
    """
    budget = Budget()
    solves, room = checked_solves(solves), checked_storage(storage)
    check_rtol(rtol)
    options = {"gram": gram, "shift": shift, "triangle": triangle, "diagonal": diagonal}
    matrix = described_matrix(H, **options)
    matrix = with_null_space(with_near_null(matrix, near_nullspace), nullspace)
    return chosen_within(budget, matrix, solves, room, float(rtol), seed)


def chosen_within(
    budget: Budget, matrix: SPDMatrix, solves: int, storage: float, rtol: float, seed: int
) -> Choice:
    """`choose`, for checked input. It raises `OutOfTime` if the budget expires."""
    with scheduling(matrix, solves, storage, rtol, seed, budget) as request:
        # Least squares is usually solved by LSQR, which takes a factor of the metric.
        scheduler = Scheduler(replace(request, needs_frame=matrix.gram))
        chosen = scheduler.choose()
    assert chosen is not None  # Jacobi, or no preconditioner, can always be built.
    assert chosen.built is not None
    weighed = []
    for contender in sorted(scheduler.contenders, key=lambda other: other is not chosen):
        offer, iterations = contender.offer, scheduler.iterations(contender).expected
        costs = round(offer.storage), offer.set_up + offer.paid
        solve = iterations, iterations * contender.step
        weighed.append(Weighed(offer.spec, *costs, *solve, measured=contender.progress == 1))
    limit = storage if storage < math.inf else None
    metric = chosen.built.beside(matrix.null)
    return Choice(metric, budget.seconds, solves, limit, rtol, tuple(weighed), matrix.null_remarks)
