"""Which solvers answer a question, and in what order. The choice never depends on a clock."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from kappastar.families import ExpFamily, Family, LowRank, Scalar
from kappastar.linalg.budget import Budget
from kappastar.linalg.matrix import SPDMatrix, spd_matrix
from kappastar.linalg.memory import memory_limit, require_memory
from kappastar.solvers.blocks import thin_factors
from kappastar.solvers.dense.threshold import TYPICAL_STEPS, hand_over_work, interior_point
from kappastar.solvers.full import full
from kappastar.solvers.iterate import Iterate, Start
from kappastar.solvers.kronecker import from_products
from kappastar.solvers.lowrank import lowrank
from kappastar.solvers.tasks import on_numpy_threads

# Up to this size the interior-point solver is the quickest at any tolerance, and it is cheaper to
# read an operator's entries than to iterate on it.
_SMALL_SIZE, _SMALL_OPERATOR = 100, 256
# Above this size a sparse matrix is never made dense, unless the family itself is dense.
_LARGEST_DENSIFIED = 2500
# Below this tolerance, products alone are unlikely to close a bracket.
_TIGHT_TOLERANCE = 1e-4
# Flops that the interior-point solver may spend: as a first choice, and where only it will do.
_ROUTINE_FLOPS, _LAST_RESORT_FLOPS = 2e12, 1e14
_DENSE = "interior point"


@dataclass(frozen=True)
class Stage:
    name: str
    iterates: Iterable[Iterate]


def check_fits(matrix: SPDMatrix, family: Family) -> None:
    """Refuse a family whose solver could not even hold its working copies."""
    if isinstance(family, ExpFamily):
        widest = max(slot.size for slot in family.slots)
        # Linear families take twice as many columns as their largest block is wide.
        numbers = 2 * widest * family.size if family.is_linear else 4 * family.storage
        copies = 6 if is_full(family) else 12
    else:
        numbers, copies = family.storage, 24
    require_memory(
        8.0 * copies * numbers,
        f"the family {family} on a matrix of size {matrix.size:,}",
        "Choose smaller blocks, smaller Kronecker factors or a lower rank",
    )


def can_use_dense(matrix: SPDMatrix, family: ExpFamily, tol: float = 0.0) -> bool:
    """Whether the interior-point solver fits in memory, and is worth its cost at this tolerance."""
    size, unknowns, tight = float(family.size), float(family.storage), tol < _TIGHT_TOLERANCE
    largest = _SMALL_OPERATOR if matrix.is_operator and not tight else _LARGEST_DENSIFIED
    if size > largest and (matrix.is_operator or matrix.is_sparse):
        return False
    fits = 8 * (32 * size**2 + 3 * unknowns**2) <= memory_limit()
    budget = _LAST_RESORT_FLOPS if family.is_linear or tight else _ROUTINE_FLOPS
    return fits and TYPICAL_STEPS * _flops_per_step(family) <= budget


def with_entries(matrix: SPDMatrix) -> SPDMatrix:
    """The matrix itself or, for an operator, its validated entries."""
    return spd_matrix(matrix.toarray()) if matrix.is_operator else matrix


def route(
    matrix: SPDMatrix,
    family: ExpFamily | LowRank,
    tol: float,
    seed: int,
    latest: Callable[[], Iterate],
) -> Iterator[Stage]:
    """The stages to run, each only if the one before has stalled, at the iterate `latest()`."""
    if isinstance(family, LowRank | Scalar):
        yield Stage("eigenvalues", on_numpy_threads(lowrank(matrix, family, tol, seed)))
    elif is_full(family):
        yield Stage("closed form", full(with_entries(matrix), family))
    elif not can_use_dense(matrix, family, tol):
        yield _thin_stage(matrix, family, tol, seed)
    elif family.size <= _SMALL_SIZE or matrix.is_operator:
        yield Stage(_DENSE, interior_point(with_entries(matrix), family, tol, seed))
    else:
        yield from _thin_then_dense(matrix, family, tol, seed, latest)


def is_full(family: ExpFamily) -> bool:
    return len(family.slots) == 1 and family.slots[0].size == family.size


def _thin_stage(
    matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int, budget: Budget | None = None
) -> Stage:
    """The solver that forms nothing of size d × d."""
    if family.is_linear:
        return Stage("factored", thin_factors(matrix, family, tol, seed, budget))
    return Stage("products", on_numpy_threads(from_products(matrix, family, tol, seed, budget)))


def _thin_then_dense(
    matrix: SPDMatrix, family: ExpFamily, tol: float, seed: int, latest: Callable[[], Iterate]
) -> Iterator[Stage]:
    """Thin factors are quick to find the first digits, and Newton steps the last."""
    budget = Budget()
    thin = _thin_stage(matrix, family, tol, seed, budget)

    def while_cheaper() -> Iterator[Iterate]:
        for iterate in thin.iterates:
            yield iterate
            if budget.work > hand_over_work(family, latest().width, tol):
                return

    yield Stage(thin.name, while_cheaper())
    start = Start(latest().metric, latest().witness(), latest().width)
    yield Stage(_DENSE, interior_point(matrix, family, tol, seed, start=start))


def _flops_per_step(family: ExpFamily) -> float:
    return 11.0 * family.size**3 + family.storage**3 / 3
