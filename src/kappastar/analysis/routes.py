"""Which solvers answer a question, and in what order. The choice rests on counted work."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np

from kappastar.families import Corrected, ExpFamily, Family, Metric, Scalar
from kappastar.linalg.matrix import SPDMatrix, spd_matrix
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.runtime.memory import memory_limit
from kappastar.runtime.threads import on_numpy_threads
from kappastar.search.blocks import thin_factors
from kappastar.search.dense.newton import step_cost
from kappastar.search.dense.threshold import TYPICAL_STEPS, hand_over_work, interior_point
from kappastar.search.fitted import exact, fitted, measurements
from kappastar.search.iterate import Iterate, Start
from kappastar.search.kronecker import from_products
from kappastar.search.lowrank import corrected, lowrank
from kappastar.search.singular.anchored import anchored
from kappastar.search.singular.program import program_cost, semidefinite_program

# Up to this size the interior-point solver is the quickest at any tolerance, and it is cheaper to
# read an operator's entries than to iterate on it.
_SMALL_SIZE, _SMALL_OPERATOR = 100, 256
# Above this size a sparse matrix is never made dense, unless the family itself is dense.
LARGEST_DENSIFIED = 2500
# Below this tolerance, products alone are unlikely to close a bracket.
_TIGHT_TOLERANCE = 1e-4
# Flops that the interior-point solver may spend: as a first choice, and where only it will do.
_ROUTINE_FLOPS, _LAST_RESORT_FLOPS = 2e12, 1e14
# With time for fewer Newton steps than this, the first-order solver makes better use of it.
_USEFUL_STEPS = 4
# Beside a null space a Newton step costs ten times as much, so it is for smaller matrices.
_LARGEST_SEMIDEFINITE = 1000
_DENSE = "interior point"


@dataclass(frozen=True)
class Stage:
    name: str
    matrices: Sequence[SPDMatrix]
    """Those of the question, as prepared for this stage. The proofs go on with them."""
    iterates: Iterable[Iterate]
    hands_over: bool = False
    """Whether the next stage begins at this one's last metric."""


@dataclass(frozen=True)
class Route:
    """The stages for one question. Each is to be run only if the one before has stalled."""

    tol: float
    seed: int
    budget: Budget
    latest: Callable[[], Iterate]
    """The iterate at which it stalled."""
    fixed_base: Metric | None = None
    """For a corrected family whose base is not to be searched."""

    def stages(self, matrix: SPDMatrix, family: Family, start: Start | None) -> Iterator[Stage]:
        if matrix.null is not None:
            yield from self._singular(matrix, family, start)
        elif isinstance(family, ExpFamily) and not (family.is_exact or family.is_scalar):
            yield from self._iterative(matrix, family, start)
        else:
            matrix = matrix.prepared(self.budget)
            name, iterates = self._only_solver(matrix, family, start)
            yield Stage(name, [matrix], on_numpy_threads(iterates))

    def _only_solver(
        self, matrix: SPDMatrix, family: Family, start: Start | None
    ) -> tuple[str, Iterator[Iterate]]:
        """For a family whose best member is its fit, or follows from eigenpairs."""
        asked, base = (self.tol, self.seed, self.budget, start), self.fixed_base
        if isinstance(family, Corrected) and family.corrects_a_metric:
            search = partial(_unproved_best, family=family.base, seed=self.seed, budget=self.budget)
            steps = corrected(matrix, family, *asked, base_search=search, fixed_base=base)
            return "low rank", steps
        if isinstance(family, Corrected | Scalar):
            return "eigenvalues", lowrank(matrix, family, *asked)
        if isinstance(family, ExpFamily):
            return "closed form", exact(matrix, family, *asked)
        return "fit", fitted(matrix, family, *asked)

    def _iterative(
        self, matrix: SPDMatrix, family: ExpFamily, start: Start | None
    ) -> Iterator[Stage]:
        """First-order steps, Newton steps, or the one and then the other."""
        question = family, self.tol, self.seed, self.budget
        dense = can_use_dense(matrix, family, self.tol)
        if dense and (family.size <= _SMALL_SIZE or matrix.is_operator):
            matrix = matrix.checked()
            yield Stage(_DENSE, [matrix], interior_point(with_entries(matrix), *question, start))
            return
        if family.is_linear:  # which sees to its own factor and threads
            name, (matrix, iterates) = "blocks", thin_factors(matrix, *question, start)
        else:
            name, matrix = "kronecker", matrix.prepared(self.budget)
            iterates = on_numpy_threads(from_products(matrix, *question, start))
        if not dense:
            yield Stage(name, [matrix], iterates)
            return
        yield Stage(name, [matrix], self._while_cheaper(iterates, family), hands_over=True)
        yield Stage(_DENSE, [matrix], interior_point(matrix, *question, self.latest().as_start()))

    def _while_cheaper(self, iterates: Iterator[Iterate], family: ExpFamily) -> Iterator[Iterate]:
        """First-order steps are quick to find the first digits, and Newton steps the last."""
        budget, began = self.budget, self.budget.work
        for iterate in iterates:
            yield iterate
            is_due = budget.work - began > hand_over_work(family, self.latest().width, self.tol)
            if is_due and budget.affords(_USEFUL_STEPS * step_cost(family)):
                return

    def _singular(self, matrix: SPDMatrix, family: Family, start: Start | None) -> Iterator[Stage]:
        asked = tol, seed, budget = self.tol, self.seed, self.budget
        if family.is_exact or not family.is_searched:
            matrix = matrix.prepared(budget)
            yield Stage("fit", [matrix], fitted(matrix, family, *asked, start))
        elif family.is_scalar:
            matrix = matrix.prepared(budget)
            rng, unit = np.random.default_rng(seed), family.baseline(matrix)
            steps = measurements(matrix, unit, tol, rng, budget, witnessed=True)
            yield Stage("eigenvalues", [matrix], steps)
        elif not has_both_ends(matrix, family):
            matrix = matrix.prepared(budget)
            search = partial(_unproved_best, family=family, tol=tol, seed=seed, budget=budget)
            if isinstance(family, Corrected) and not isinstance(family.base, ExpFamily):
                # Such a base takes its pattern from the matrix, and the anchored one is dense.
                base = family.base.fit_metric(matrix.definite, seed, budget)
                search, start = partial(search, fixed_base=base), Start(base)
            steps = anchored(matrix, family, *asked, start, search=search)
            yield Stage("anchored", [matrix], steps)
        else:
            assert isinstance(family, ExpFamily)
            work = program_cost(family) + budget.work
            fits = family.size <= _LARGEST_SEMIDEFINITE and can_use_dense(matrix, family, tol)
            if not (fits and family.size <= _SMALL_SIZE):
                matrix, steps = thin_factors(matrix, family, *asked, start)
                steps = takewhile(lambda _: not fits or budget.work < work, steps)
                yield Stage("blocks", [matrix], steps)
            if fits:
                matrix = matrix.prepared(budget)
                yield Stage(_DENSE, [matrix], semidefinite_program(matrix, family, *asked))


def has_both_ends(matrix: SPDMatrix, family: Family) -> bool:
    """Whether a search can bound κ* from below."""
    if matrix.null is None or family.is_exact:
        return family.has_lower_bound
    is_linear = isinstance(family, ExpFamily) and family.is_linear
    return (is_linear or family.is_scalar) and not matrix.is_operator


def can_use_dense(matrix: SPDMatrix, family: ExpFamily, tol: float = 0.0) -> bool:
    """Whether the interior-point solver fits in memory, and is worth its cost at this tolerance."""
    size, unknowns, tight = float(family.size), float(family.storage), tol < _TIGHT_TOLERANCE
    largest = _SMALL_OPERATOR if matrix.is_operator and not tight else LARGEST_DENSIFIED
    if size > largest and (matrix.is_operator or matrix.is_sparse):
        return False
    fits = 8 * (32 * size**2 + 3 * unknowns**2) <= memory_limit()
    allowed = _LAST_RESORT_FLOPS if family.is_linear or tight else _ROUTINE_FLOPS
    return fits and TYPICAL_STEPS * (11 * size**3 + unknowns**3 / 3) <= allowed


def with_entries(matrix: SPDMatrix) -> SPDMatrix:
    """The matrix itself or, for an operator, its validated entries."""
    return spd_matrix(matrix.toarray()) if matrix.is_operator else matrix


def _unproved_best(
    matrix: SPDMatrix,
    family: Family,
    tol: float,
    seed: int,
    budget: Budget,
    fixed_base: Metric | None = None,
    work: float = math.inf,
) -> Metric:
    """The best member, in so much work and at most half of the time left. No claim rests on it."""
    half, most_work = budget.share(1 / 2), budget.work + work
    latest: list[Iterate] = []
    route = Route(tol, seed, half, lambda: latest[0], fixed_base)
    with suppress(OutOfTime):
        for stage in route.stages(matrix, family, None):
            for count, iterate in enumerate(stage.iterates, 1):
                latest[:] = [iterate]
                budget.report(stage.name, count, 1.0, iterate.upper)
                if iterate.width <= tol or half.expired or budget.work > most_work:
                    return iterate.metric
    return latest[0].metric
