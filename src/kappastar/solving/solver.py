"""One system after another, each with what the earlier ones have left."""

import copy
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar

from scipy.sparse.linalg import LinearOperator

from kappastar.errors import InputError, NotConverged
from kappastar.families.entries import check_positive
from kappastar.families.family import with_frame
from kappastar.families.offers import Request
from kappastar.linalg.arrays import UNIT_ROUNDOFF
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.linalg.near_null import with_near_null
from kappastar.linalg.scalars import whole_number
from kappastar.linalg.semidefinite import with_null_space
from kappastar.results.tables import duration
from kappastar.runtime.budget import Budget, OutOfTime, Progress
from kappastar.runtime.notices import announcing_compilation
from kappastar.solving import determinant
from kappastar.solving.attempt import Attempt
from kappastar.solving.contender import Contender
from kappastar.solving.determinant import LogDeterminant
from kappastar.solving.experience import Experience
from kappastar.solving.lessons import learnt
from kappastar.solving.projection import Projection, latest
from kappastar.solving.race import Race
from kappastar.solving.refinement import Refinement
from kappastar.solving.requests import check_rtol, checked_solves, checked_storage, scheduling
from kappastar.solving.sequel import Sequel
from kappastar.solving.solution import Solution
from kappastar.solving.state import State
from kappastar.solving.system import RightHandSides

if TYPE_CHECKING:
    from kappastar.certificates.faithful import Reading
    from kappastar.solving.proving import Prover

# Rounding x leaves up to one unit, and the estimate of that another.
_LEAST_RTOL = 4 * UNIT_ROUNDOFF
# A pattern is expected to serve at least so many matrices.
_FACTORINGS = 10
_SAME: Any = object()


class Solver:
    """`solve` for a loop: many right-hand sides, or a matrix that changes.

    It keeps what pays of the ordering, the preconditioner and the last few solutions. It copies H's
    entries, and a call that fails leaves it as it was.

    Args:
        solves: How many right-hand sides to expect for each matrix. It finds out if not told.

    The other options are those of `solve`. The time limit holds for each call.
    """

    _is_single_use: ClassVar[bool] = False
    """Then it borrows H, remembers nothing, and one time limit covers all."""

    def __init__(
        self,
        H: Any,
        solves: int = 1,
        *,
        rtol: float = 1e-8,
        prove: bool = False,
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
        self._limits, self._storage = Budget(time_limit, progress), checked_storage(storage)
        check_rtol(rtol)
        if rtol < _LEAST_RTOL:
            raise InputError(f"float64 cannot hold x to rtol = {rtol:g}. Ask for 1e-15 or more")
        self._solves, self._rtol, self._prove = checked_solves(solves), float(rtol), prove
        self._seed = whole_number(seed, "the seed", least=0)
        form = {"gram": gram, "shift": shift, "triangle": triangle}
        form |= self._copied({"nullspace": nullspace, "near_nullspace": near_nullspace})
        matrix = self._described(H, diagonal, **form)
        self._reading = self._reading_of(H, shift)
        self._state = State.first(form, matrix, None if self._is_single_use else H)

    def update(
        self,
        H: Any,
        *,
        shift: float = _SAME,
        diagonal: Any = None,
        nullspace: Any = _SAME,
        near_nullspace: Any = _SAME,
    ) -> None:
        """Go on to another matrix, of any pattern or size. The other options stay, unless given.

        An operator's `diagonal` is that of the new H. An indefinite H may pass here, and be
        refused by `solve`.
        """
        old, given = self._state, {"shift": shift, "nullspace": nullspace}
        given["near_nullspace"] = near_nullspace
        form = old.form | self._copied({k: v for k, v in given.items() if v is not _SAME})
        state = old.following(form, self._described(H, diagonal, **form), H)
        self._state, self._reading = state, self._reading_of(H, form["shift"])

    def solve(self, b: Any, x0: Any = None) -> Solution:
        """As `solve` does, with the same errors. `x0` is a guess at x, in its shape."""
        state = self._state
        prover = (state.prover or self._new_prover()) if self._prove else None
        with self._call() as budget:
            sides = RightHandSides(state.matrix, b, x0)
            start = Projection(state.matrix, state.earlier)
            attempt = Attempt(state.matrix, sides, start, self._rtol, budget)
            racing = self._racing(attempt.refinements, prover, budget)
            solution, race = attempt.run(racing, self._storage)
            if prover:
                used = race.last.built if race.last else None
                solution = prover.proved(solution, b, x0, used, budget)
        if race.last and not self._is_single_use:
            past = learnt(race, race.last) if isinstance(race, Sequel) else state.past
            earlier = latest(state.earlier, [each.x for each in attempt.refinements])
            solved = state.solved + len(sides.columns)
            self._state = replace(state, past=past, earlier=earlier, solved=solved, prover=prover)
        return solution

    def aspreconditioner(self) -> LinearOperator:
        """M ≈ H⁻¹ for the present matrix, for another solver. `update` does not change it."""
        with self._call() as budget, self._request(budget, 1) as request:
            race, chosen = self._chosen(request, self._state.past)
        self._state = replace(self._state, past=learnt(race, chosen))
        assert chosen.built is not None
        return chosen.built.beside(self._state.matrix.null).aspreconditioner()

    def logdet(self, *, exact: bool = False, probes: int = 32) -> LogDeterminant:
        """log det H; beside a null space, the sum of the logarithms of the nonzero eigenvalues.

        It is from a factor if there is one, or that is the quicker way, or `exact` asks for it.
        Otherwise it is estimated from so many `probes`, whose standard error falls as their root.
        """
        probes, state = whole_number(probes, "the number of probes", least=2), self._state
        with self._call() as budget, self._request(budget, 0) as request:
            rtol = math.sqrt(determinant.LEFT_OVER / state.matrix.size)
            request = replace(request, solves=probes, rtol=rtol, needs_frame=True)
            race, chosen = self._chosen(request, state.past.for_determinant(state.definite), exact)
            assert chosen.built is not None
            metric, is_estimate = with_frame(chosen.built), not chosen.offer.is_exact
            value, error = (
                determinant.estimated(request, metric, probes)
                if is_estimate
                else (metric.logdet(), 0.0)
            )
        value -= determinant.added_by_pinning(state.matrix)
        if not is_estimate:
            past = state.past.with_factor(learnt(race, chosen))
            self._state = replace(state, past=past, has_exact_logdet=True)
        return LogDeterminant(value, error, is_estimate, metric.name)

    @contextmanager
    def _racing(
        self, refinements: list[Refinement], prover: "Prover | None", budget: Budget
    ) -> Iterator[Race]:
        with self._request(budget, len(refinements)) as request:
            if prover and (only := prover.offers(request)):
                yield Race(request, refinements, only)
            else:
                yield Sequel(request, refinements, self._state.past)

    def _chosen(
        self, request: Request, past: Experience, exact: bool = False
    ) -> tuple[Sequel, Contender]:
        race = Sequel(request, [], past, exact_only=exact)
        while (chosen := race.choose()) is None:
            if not race.follow_all():
                raise InputError(
                    "H has no factor within the memory and storage=, or is too large an operator "
                    "to have one. Leave out exact=True for an estimate"
                )
        return race, chosen

    def _new_prover(self) -> "Prover":
        from kappastar.solving.proving import Prover  # Loading the checker takes a while.

        return Prover(self._state.matrix, self._rtol, self._storage, self._reading)

    def _reading_of(self, H: Any, shift: Any) -> "Reading | None":
        """A proof must know whether float64 has changed what the user gave."""
        if not self._prove:
            return None
        from kappastar.certificates.faithful import Reading

        return Reading.of(H, shift)

    def _described(
        self, H: Any, diagonal: Any, *, nullspace: Any, near_nullspace: Any, **form: Any
    ) -> SPDMatrix:
        with announcing_compilation(partial(_tell, self._limits)):
            matrix = described_matrix(H, diagonal=diagonal, borrow=self._is_single_use, **form)
            matrix = matrix if self._is_single_use else matrix.owned()
            matrix = with_null_space(with_near_null(matrix, near_nullspace), nullspace)
            check_positive(matrix.definite, matrix.definite.diagonal)
        return matrix

    def _copied(self, options: dict[str, Any]) -> dict[str, Any]:
        return options if self._is_single_use else copy.deepcopy(options)

    @contextmanager
    def _call(self) -> Iterator[Budget]:
        limits = self._limits
        budget = limits if self._is_single_use else Budget(limits.time_limit, limits.progress)
        try:
            with announcing_compilation(partial(_tell, budget)):
                yield budget
        except OutOfTime:
            limit = duration(budget.time_limit)
            raise NotConverged(f"the time limit of {limit} has passed. Raise time_limit=") from None

    @contextmanager
    def _request(self, budget: Budget, columns: int) -> Iterator[Request]:
        solves = columns + self._state.ahead(self._solves, columns)
        asked = solves, self._storage, self._rtol, self._seed, budget
        with scheduling(self._state.definite, *asked) as request:
            yield request if self._is_single_use else replace(request, factorings=_FACTORINGS)

    def __repr__(self) -> str:
        held, size = self._state.past.held, self._state.matrix.size
        return (
            f"<Solver for {size:,} unknowns, holding {held.built.name if held else 'nothing yet'}>"
        )


def _tell(budget: Budget, notice: str) -> None:
    if budget.progress is not None:
        budget.report("compiling", notice=notice)
    else:
        _print_once(notice)


@cache
def _print_once(notice: str) -> None:
    """Each step of a user's loop may meet a new kernel."""
    if sys.stderr is not None:
        print(notice, file=sys.stderr, flush=True)
