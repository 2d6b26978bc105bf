"""`solve` with `prove=True`: the untrusted search for a certificate of x.

H⁻¹ is bounded once for each matrix: by dominance if H allows it, and otherwise by a floor, whose
factor then does the solving. Each x then needs only its correction.
"""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from kappastar.certificates.certificate import FORMAT, Certificate
from kappastar.certificates.corrections import Checked, Corrections
from kappastar.certificates.faithful import SUMMED, SYMMETRIC_PART, Reading, rounded_input
from kappastar.certificates.inverses import (
    FloorFactor,
    Floors,
    NoProof,
    dominance,
    signs_of,
    unbalanced_dominance,
)
from kappastar.certificates.weights import with_signs
from kappastar.checker.claims import as_recorded
from kappastar.checker.failure import ProofError, TooLarge
from kappastar.checker.header import version_for
from kappastar.checker.inverse import Floor, InverseBound
from kappastar.checker.system import System
from kappastar.errors import Interrupted
from kappastar.families.offers import Offer, Offers, Prior, Request
from kappastar.linalg.arrays import Apply, Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.results.rounding import format_bound
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.runtime.memory import memory_limit
from kappastar.solving.solution import Solution
from kappastar.solving.system import numbers

# Any one run of CG may take so many times the steps of the solve, and so many more.
_PATIENCE, _MORE_STEPS = 10, 100
_HOW = {"dominance": "diagonal dominance", "floor": "a floor under the eigenvalues of H"}


class Prover:
    """For the solutions of one matrix. `offers` comes before each solve, and `proved` after it."""

    def __init__(
        self, matrix: SPDMatrix, rtol: float, storage: float, reading: Reading | None
    ) -> None:
        assert reading is not None, "a proof must know what became of H as it was read"
        self._matrix, self._rtol, self._storage = matrix, rtol, storage
        self._inverse: InverseBound | None = None
        self._floors: Floors | None = None
        self._factor: Preconditioner | None = None
        self._obstacle, self._is_raised = reading.rounded, False
        self._is_summed = reading.summed

    def offers(self, request: Request) -> Offers | None:
        """If the proof needs a factor, the offer of that alone."""
        with suppress(OutOfTime):  # There may be time for x, if not for the factor.
            self._attempt(self._bound_beforehand, request.budget)
        if self._factor is None:
            return None
        return [replace(Offer.of(self._factor, Prior(2)), is_sure=True)]

    def proved(
        self,
        solution: Solution,
        b: Any,
        x0: Any,
        preconditioner: Preconditioner | None,
        budget: Budget,
    ) -> Solution:
        """A converged solution with its certificate, or else with a remark on why it has none."""
        steps = _MORE_STEPS + _PATIENCE * sum(leg.iterations + leg.probing for leg in solution.legs)
        if self._factor is not None and preconditioner is self._factor:
            solution = replace(solution, reason="The proof needs a factor, which also solves.")
        try:
            with np.errstate(all="ignore"):
                b = _exactly(b, solution.x.dtype)
                self._attempt(partial(self._bound_afterwards, preconditioner, steps), budget)
                if self._inverse is None:
                    raise NoProof(self._obstacle)
                solution = self._certified(solution, b, x0, preconditioner, steps, budget)
        except (NoProof, ProofError, OutOfTime) as failure:
            cause = str(failure) or "the time limit has passed, or would. Allow more (time_limit=)"
            remark = f"There is no proof, so the error is an estimate: {cause}."
            solution = replace(solution, remarks=(*solution.remarks, remark))
        except KeyboardInterrupt:
            raise Interrupted(solution) from None
        return replace(solution, seconds=budget.seconds)

    def _attempt(self, find: Callable[[Budget], None], budget: Budget) -> None:
        """Look for a bound on H⁻¹, unless there is one, or it is known why there is none."""
        if self._inverse is not None or self._obstacle:
            return
        try:
            find(budget)
        except (NoProof, ProofError) as failure:
            self._obstacle = str(failure)
        except (TooLarge, MemoryError):
            self._obstacle = "the proof would not fit in memory"

    def _bound_beforehand(self, budget: Budget) -> None:
        if self._matrix.is_operator:
            raise NoProof("an operator's products have unknown rounding. Give the matrix's entries")
        if self._signs is None and self._floors is None:
            self._inverse = unbalanced_dominance(self._system, budget) or self._floor(budget)

    def _bound_afterwards(self, M: Preconditioner | None, steps: int, budget: Budget) -> None:
        if (signs := self._signs) is not None:
            times, solve = self._matrix.definite.__matmul__, self._solve(M)
            if signs.min() < 0:
                times, solve = (with_signs(f, signs) for f in (times, solve))
            self._inverse = dominance(self._system, times, solve, steps, budget)
        self._inverse = self._inverse or self._floor(budget)

    def _floor(self, budget: Budget) -> Floor:
        self._floors = self._floors or Floors(self._system, self._storage, budget)
        floor = self._floors.lowest(budget)
        self._factor = None if floor.factor is None else FloorFactor(floor, self._floors.fill)
        return floor

    def _strengthened(self, M: Preconditioner | None, budget: Budget) -> bool:
        """Whether there is a better bound on H⁻¹ now: a floor for dominance, or a higher floor."""
        if self._is_raised:
            return False
        floor, self._is_raised = self._inverse, True
        try:
            floor = floor if isinstance(floor, Floor) else self._floor(budget)
        except NoProof:
            return False
        assert self._floors is not None
        self._inverse = self._floors.raised(floor, self._solve(M), budget) or floor
        return True

    def _certified(
        self,
        solution: Solution,
        b: Any,
        x0: Any,
        M: Preconditioner | None,
        steps: int,
        budget: Budget,
    ) -> Solution:
        def corrections() -> Corrections:
            assert self._inverse is not None
            solve = self._solve(M)
            return Corrections(self._matrix, self._inverse, b, self._rtol, solve, steps, budget)

        search, rtol, start, found = corrections(), self._rtol, None, None
        if x0 is not None:
            start = numbers(x0)
            if _distance(start, solution.x) <= rtol:
                rounded = (start if np.iscomplexobj(b) else start.real).astype(b.dtype)
                found = search.checked(rounded, improve=False)
                is_close = search.relative_residual(found) <= max(rtol, solution.residual)
                found = found if is_close and found.error <= rtol else None
        found = found or search.checked(solution.x)
        if not found.error <= rtol and found.x.any() and self._strengthened(M, budget):
            found = (search := corrections()).checked(found.x)
        if not found.error <= rtol:
            raise NoProof(_shortfall(found))
        is_same = np.array_equal(found.x, solution.x)
        return replace(
            solution,
            x=found.x.copy(),
            error=found.error,
            residual=solution.residual if is_same else search.relative_residual(found),
            remarks=(*solution.remarks, *self._remarks(search.inverse.proof, start, found.x)),
            certificate=self._certificate(search, found),
        )

    def _certificate(self, search: Corrections, found: Checked) -> Certificate:
        # Whoever edits one certificate must not change what later proofs rest on.
        (fields, arrays), evidence = copy.deepcopy((self._description, search.inverse.evidence))
        header = {"kind": "solution", **fields, "least_squares": search.least_squares}
        header |= {"proof": search.inverse.proof, "claim": {"error": found.error}}
        vectors = {name: getattr(found, name) for name in ("x", "correction", "bounds")}
        return Certificate(
            {"format": FORMAT, "version": version_for(header), **header},
            {**arrays, **evidence, "b": search.b, **vectors},
        )

    def _remarks(self, proof: str, start: Any, x: Any) -> Iterator[str]:
        yield f"The error is proved by {_HOW[proof]}."
        yield from [SYMMETRIC_PART] * self._system.is_symmetrised + [SUMMED] * self._is_summed
        if self._matrix.null is not None:
            yield "x* is the solution with the certificate's null basis, as rounded, projected off."
        if start is not None and np.array_equal(start, x):
            yield "x is the start, unchanged."
        elif start is not None:
            yield f"The start differs from x by {_distance(start, x):.3g} of its largest entry."

    def _solve(self, M: Preconditioner | None) -> Apply:
        best = self._factor or M
        return best.solve if best else lambda r: r / self._system.diagonal

    @cached_property
    def _description(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The fields and arrays that say what to make of the user's entries."""
        matrix, null = self._matrix, self._matrix.null
        fields = {"gram": bool(matrix.gram), "shift": matrix.shift, "triangle": matrix.triangle}
        if null is None:
            return fields, {}
        assert matrix.diagonal is not None
        pins = {"pins": matrix.pins.astype(np.int64), "pin_values": matrix.diagonal[matrix.pins]}
        return fields | {"nullspace": {"dimension": null.dimension}}, null.arrays | pins

    @cached_property
    def _system(self) -> System:
        fields, arrays = self._description
        given = as_recorded(self._matrix.source, fields, arrays)
        return System(given._replace(most_bytes=memory_limit()), arrays)

    @cached_property
    def _signs(self) -> Array | None:
        return signs_of(self._system)


def _exactly(b: Any, dtype: Any) -> Any:
    """A copy of b in the type of x, if that is the user's very b."""
    if cause := rounded_input(b=b):
        raise NoProof(cause)
    return numbers(b).astype(dtype)


def _distance(start: Any, x: Any) -> float:
    """max|start − x| / max|x|, for the worst column."""
    gaps, sizes = (abs(X.reshape(len(x), -1)).max(axis=0) for X in (start - x, x))
    return float(np.where(gaps == 0, 0, gaps / sizes).max())


def _shortfall(found: Checked) -> str:
    if found.error == math.inf:
        largest = format_bound(found.bounds.max(), 1, 2)
        return f"x is zero, so only an absolute error could be proved: at most {largest}"
    return (
        f"rounding kept the bound that could be proved at {format_bound(found.error, 1, 2)}. "
        "Loosen --rtol (rtol=) to have that"
    )
