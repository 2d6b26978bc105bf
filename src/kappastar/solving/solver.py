"""One system after another, each with what the earlier ones have left."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

from kappastar.errors import InputError
from kappastar.linalg.arrays import UNIT_ROUNDOFF
from kappastar.linalg.matrix import described_matrix
from kappastar.linalg.near_null import with_near_null
from kappastar.linalg.semidefinite import with_null_space
from kappastar.runtime.budget import Budget, Progress
from kappastar.runtime.notices import announcing_compilation
from kappastar.solving.attempt import Attempt
from kappastar.solving.projection import Projection
from kappastar.solving.requests import check_rtol, checked_solves, checked_storage
from kappastar.solving.solution import Solution
from kappastar.solving.system import RightHandSides

# Rounding x leaves up to one unit, and the estimate of that another.
_LEAST_RTOL = 4 * UNIT_ROUNDOFF


class Solver:
    """`solve` for a loop. It keeps a copy of H's entries.

    Args:
        solves: How many right-hand sides to expect for each matrix.

    The other options are those of `solve`. The time limit holds for each call.
    """

    _is_single_use: ClassVar[bool] = False
    """Then it borrows H, and one time limit covers all."""

    def __init__(
        self,
        H: Any,
        solves: int = 1,
        *,
        rtol: float = 1e-8,
        near_nullspace: Any = None,
        storage: float | None = None,
        time_limit: float | None = None,
        seed: int = 0,
        gram: bool = False,
        shift: float = 0.0,
        triangle: bool = False,
        diagonal: Any = None,
        nullspace: Any = None,
        progress: Callable[[Progress], None] | None = None,
    ) -> None:
        self._budget, self._storage = Budget(time_limit, progress), checked_storage(storage)
        check_rtol(rtol)
        if rtol < _LEAST_RTOL:
            raise InputError(f"float64 cannot hold x to rtol = {rtol:g}. Ask for 1e-15 or more")
        self._solves, self._rtol, self._seed = checked_solves(solves), float(rtol), seed
        with announcing_compilation(partial(_tell, self._budget)):
            options = {"gram": gram, "shift": shift, "triangle": triangle, "diagonal": diagonal}
            matrix = described_matrix(H, **options, borrow=self._is_single_use)
            matrix = matrix if self._is_single_use else matrix.owned()
            self._matrix = with_null_space(with_near_null(matrix, near_nullspace), nullspace)

    def solve(self, b: Any, x0: Any = None) -> Solution:
        """As `solve` does, with the same errors. `x0` is a guess at x, in its shape."""
        matrix, budget = self._matrix, self._budget
        budget = budget if self._is_single_use else Budget(budget.time_limit, budget.progress)
        with announcing_compilation(partial(_tell, budget)):
            sides = RightHandSides(matrix, b, x0)
            attempt = Attempt(matrix, sides, Projection(matrix), self._rtol, budget)
            return attempt.within(self._storage, self._seed)


def _tell(budget: Budget, notice: str) -> None:
    if budget.progress is not None:
        budget.report("compiling", notice=notice)
    elif sys.stderr is not None:
        print(notice, file=sys.stderr, flush=True)
