"""One call of `solve`: its race, and the `Solution` or the error that comes of it."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager

import numpy as np

from kappastar.errors import Interrupted, NotConverged
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.residual import Residuals
from kappastar.results.tables import counted, duration
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.solving.projection import Projection
from kappastar.solving.race import Race
from kappastar.solving.refinement import Refinement
from kappastar.solving.solution import Solution
from kappastar.solving.system import RightHandSides


class Attempt:
    def __init__(
        self,
        matrix: SPDMatrix,
        sides: RightHandSides,
        start: Projection,
        rtol: float,
        budget: Budget,
    ) -> None:
        self._matrix, self._sides, self._rtol, self._budget = matrix, sides, rtol, budget
        residuals = Residuals(matrix)
        self.refinements = [Refinement(matrix, residuals, b, start, rtol) for b in sides.columns]
        self._race: Race | None = None

    def run(self, racing: AbstractContextManager[Race], storage: float) -> tuple[Solution, Race]:
        """`racing` gives the race, and the context in which to run it."""
        try:
            # Overflow and 0/0 in a step of CG are its breakdown, which is handled as that.
            with np.errstate(all="ignore"), racing as self._race:
                if self._race.run():
                    return self._solution(self._why(), converged=True), self._race
            cause = self._obstacle(storage)
        except OutOfTime:
            limit = duration(self._budget.time_limit)
            cause = (
                f"the time limit of {limit} has passed. Allow more with --time-limit (time_limit=)"
            )
        except KeyboardInterrupt:
            raise Interrupted(self._solution("It was interrupted.", converged=False)) from None
        solution = self._solution(f"{cause[0].upper()}{cause[1:]}.", converged=False)
        reached = (
            f"its error may be {solution.error:.2g}, and its residual is {solution.residual:.2g}"
        )
        raise NotConverged(
            f"x did not reach rtol = {self._rtol:g}: {reached}. {solution.reason}", solution
        )

    def _solution(self, reason: str, *, converged: bool) -> Solution:
        each, legs = self.refinements, list(self._race.legs.values()) if self._race else []
        if not converged:
            with np.errstate(all="ignore"):
                for refinement in each:
                    refinement.abandon()
        if legs and legs[-1].ending == "was overtaken":
            legs[-1].ending = "solved it" if converged else "was stopped"
        x = self._sides.joined([refinement.x for refinement in each])
        error, residual = max(r.error for r in each), max(r.residual for r in each)
        remarks = tuple(self._remarks())
        return Solution(x, error, residual, converged, self._budget.seconds, legs, reason, remarks)

    def _why(self) -> str:
        assert self._race is not None
        if not self._race.legs:
            return "There was nothing to solve: x is zero."
        *earlier, last = self._race.legs
        if earlier:
            return (
                f"It moved on to {last.offer.spec}, keeping x, once that had the least work left."
            )
        if (made := self._race.legs[last].made) != "built":
            return f"It {made} the {last.offer.spec} of an earlier solve, as the least work."
        others = {c.offer.kind for c in self._race.contenders if c is not last}
        rivals = f"the least of {counted(len(others) + 1, 'kind')} on offer" if others else "small"
        return f"The expected work of {last.offer.spec}, with its set-up, was {rivals}."

    def _obstacle(self, storage: float) -> str:
        assert self._race is not None
        has_stalled = any(leg.ending == "stalled" for leg in self._race.legs.values())
        if self._matrix.is_operator and has_stalled:
            return (
                "the rounding of the operator's products hides the rest, or it is singular. Loosen "
                "--rtol (rtol=), or give the matrix's entries"
            )
        if storage < math.inf:
            return "nothing within the storage is strong enough. Raise --storage (storage=)"
        if self._matrix.is_operator:
            return "CG is too slow from products alone. Give the matrix's entries, or its diagonal="
        return (
            "H is too near to singular for any preconditioner that fits in memory. Give any null "
            "space with --nullspace (nullspace=), or regularise it with --shift (shift=)"
        )

    def _remarks(self) -> Iterator[str]:
        null, outside = self._matrix.null, max(column.outside for column in self._sides.columns)
        if self._matrix.null_sought:
            yield '--nullspace auto (nullspace="auto") found no null direction.'
        if null is not None:
            yield f"x has no part in the {counted(null.dimension, 'null direction')}.{null.doubt}"
        if outside > self._rtol:
            yield (
                f"b is inconsistent: {outside:.2g} of its length lies in the null space. x is the "
                "least-squares solution, and the residual is that of the rest of b."
            )
        if any(
            refinement.residual > self._rtol
            for refinement in self.refinements
            if refinement.is_done
        ):
            yield "The residual is above rtol, but as small as rounding x to float64 allows."
