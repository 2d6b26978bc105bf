"""Which solvers answer a question, and in what order. The choice never depends on a clock."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

from kappastar.families import ExpFamily, Family, LowRank, Scalar
from kappastar.linalg.matrix import SPDMatrix, spd_matrix
from kappastar.linalg.memory import memory_limit, require_memory
from kappastar.solvers.iterate import Iterate

# Up to this size the interior-point solver is the quickest at any tolerance, and it is cheaper to
# read an operator's entries than to iterate on it.
_SMALL_SIZE, _SMALL_OPERATOR = 100, 256
# Above this size a sparse matrix is never made dense, unless the family itself is dense.
_LARGEST_DENSIFIED = 2500
# The factored solver reaches tolerances above this one sooner.
_FACTORED_TOLERANCE = 1e-4
# Flops that the interior-point solver may spend: as a first choice, and where only it will do.
_ROUTINE_FLOPS, _LAST_RESORT_FLOPS = 2e12, 1e14
_TYPICAL_STEPS = 15
# The factored solver gets about a third of the dense solver's time before it hands over.
_FLOPS_PER_ROUND_AND_ENTRY, _LEAST_ROUNDS = 3e4, 60


@dataclass(frozen=True)
class Stage:
    name: str
    iterates: Callable[[], Iterator[Iterate]]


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


def can_use_dense(matrix: SPDMatrix, family: ExpFamily, flops: float = _LAST_RESORT_FLOPS) -> bool:
    """Whether the interior-point solver fits in memory and within this much work."""
    size, unknowns = float(family.size), float(family.storage)
    if size > (_SMALL_OPERATOR if matrix.is_operator else _LARGEST_DENSIFIED) and (
        matrix.is_operator or matrix.is_sparse
    ):
        return False
    fits = 8 * (32 * size**2 + 3 * unknowns**2) <= memory_limit()
    return fits and _dense_flops(family) <= flops


def with_entries(matrix: SPDMatrix) -> SPDMatrix:
    """The matrix itself or, for an operator, its validated entries."""
    return spd_matrix(matrix.toarray()) if matrix.is_operator else matrix


def route(matrix: SPDMatrix, family: ExpFamily | LowRank, tol: float, seed: int) -> list[Stage]:
    # Imported here so that a small problem does not wait for the large solvers to load.
    from kappastar.solvers.factored import factored
    from kappastar.solvers.full import full
    from kappastar.solvers.interior_point import interior_point
    from kappastar.solvers.lowrank import lowrank
    from kappastar.solvers.products import from_products

    if isinstance(family, LowRank | Scalar):
        return [Stage("eigenvalues", lambda: lowrank(matrix, family, tol, seed))]
    if is_full(family):
        return [Stage("closed form", lambda: full(with_entries(matrix), family, tol, seed))]
    dense = Stage("interior point", lambda: interior_point(with_entries(matrix), family, tol, seed))
    tight = tol < _FACTORED_TOLERANCE
    if not family.is_linear:
        if can_use_dense(matrix, family, _LAST_RESORT_FLOPS if tight else _ROUTINE_FLOPS):
            return [dense]
        return [Stage("products", lambda: from_products(matrix, family, tol, seed))]
    if not can_use_dense(matrix, family):
        return [Stage("factored", lambda: factored(matrix, family, tol, seed))]
    if tight or matrix.is_operator or family.size <= _SMALL_SIZE:
        return [dense]
    entries = matrix.entries.nnz if matrix.is_sparse else family.size**2 / 30
    rounds = _LEAST_ROUNDS + int(_dense_flops(family) / (_FLOPS_PER_ROUND_AND_ENTRY * entries))
    return [Stage("factored", lambda: islice(factored(matrix, family, tol, seed), rounds)), dense]


def is_full(family: ExpFamily) -> bool:
    return len(family.slots) == 1 and family.slots[0].size == family.size


def _dense_flops(family: ExpFamily) -> float:
    return _TYPICAL_STEPS * (11.0 * family.size**3 + family.storage**3 / 3)
