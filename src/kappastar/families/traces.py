"""The fits of an exp(L) family: which way to H's partial traces, for each form of H."""

import numpy as np
import scipy.sparse

from kappastar.families.base import ExpFamily
from kappastar.families.baseline import baseline
from kappastar.families.metrics import FamilyMetric
from kappastar.families.probing import equilibrated, estimated_traces
from kappastar.linalg.budget import Budget, Task, cost, finished
from kappastar.linalg.matrix import SPDMatrix

# Up to this size, forming H costs no more products than estimating from them would.
_DENSE_SIZE = 2_000
# Enough to bring the noise in a factor to about a tenth.
_FINE_SWEEPS = 12
# The exact baseline of a dense matrix cannot pause, so it is for sizes where it takes seconds.
_LARGEST_EXACT_START = 3_000


def usual_metric(family: ExpFamily, matrix: SPDMatrix, seed: int, budget: Budget) -> FamilyMetric:
    if _needs_only_diagonal(family, matrix):
        return _from_diagonal(family, matrix)
    if is_estimated(family, matrix):
        rng = np.random.default_rng(seed)
        return finished(estimated_traces(matrix, family, rng, budget, _FINE_SWEEPS))
    dense = matrix.is_operator or _fills_in(family, matrix)
    return baseline(family, matrix.toarray() if dense else matrix.entries)


def is_estimated(family: ExpFamily, matrix: SPDMatrix) -> bool:
    if _needs_only_diagonal(family, matrix):
        return False
    return matrix.size > _DENSE_SIZE and (matrix.is_operator or _fills_in(family, matrix))


def first_guess(
    family: ExpFamily, matrix: SPDMatrix, rng: np.random.Generator, budget: Budget
) -> Task[FamilyMetric]:
    if _needs_only_diagonal(family, matrix):
        return _from_diagonal(family, matrix)
    if family.is_linear:
        if matrix.is_operator:
            return (yield from equilibrated(matrix, family, rng, budget))
        return baseline(family, matrix.entries)
    if matrix.is_operator or matrix.is_sparse or matrix.size > _LARGEST_EXACT_START:
        return (yield from estimated_traces(matrix, family, rng, budget, fine_sweeps=0))
    budget.charge(cost(numbers=40 * matrix.size**2))
    return baseline(family, matrix.entries)


def _needs_only_diagonal(family: ExpFamily, matrix: SPDMatrix) -> bool:
    return family.widest_block == 1 and matrix.diagonal is not None


def _from_diagonal(family: ExpFamily, matrix: SPDMatrix) -> FamilyMetric:
    if family.is_diagonal:
        return FamilyMetric.from_factors(family, matrix.diagonal)
    return baseline(family, scipy.sparse.diags_array(matrix.diagonal, format="csr"))


def _fills_in(family: ExpFamily, matrix: SPDMatrix) -> bool:
    return matrix.is_sparse and not family.is_linear and family.widest_block > 1
