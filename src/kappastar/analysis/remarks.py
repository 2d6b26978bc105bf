"""What a user should know about an answer, beside its bracket."""

import numpy as np

from kappastar.families import FamilyMetric, Metric
from kappastar.families.exp import blockwise
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.matrix import SPDMatrix
from kappastar.runtime.budget import finished
from kappastar.search.range_pair import SPREAD_FROM_JACOBI, eigenvalue_range

# A shift dominates if it gives the lowest mode this share of its energy.
_DOMINANT_SHARE = 0.9
# Where it does, that mode is far below the others or one of many, so a few steps find it.
_INVERSE_STEPS, _CG_STEPS = 3, 100
# A search ends just inside a limit that binds.
_AT_THE_LIMIT = 0.8


def remarks_on(matrix: SPDMatrix, metric: Metric, has_stalled: bool = False) -> list[str]:
    remarks = list(matrix.null_remarks)
    if matrix.null is not None:
        if has_stalled and _is_at_the_limit(matrix, metric):
            remarks.append(
                f"The bracket stays open because the metric is kept within a factor "
                f"{SPREAD_FROM_JACOBI:g} of Jacobi. A lower κ would give some unknowns next to no "
                "weight; the lower end holds for such metrics too."
            )
    elif matrix.shift > 0 and not matrix.is_operator and _shift_dominates(matrix, metric):
        remarks.append(
            f"This κ mostly measures the shift of {matrix.shift:g}. If that only mends a singular "
            'matrix, use --nullspace auto (nullspace="auto") in its place.'
        )
    return remarks


def _is_at_the_limit(matrix: SPDMatrix, metric: Metric) -> bool:
    if not (isinstance(metric, FamilyMetric) and metric.family.is_linear):
        return False
    roots = blockwise(np.matmul, metric.family.fit(matrix).frame, metric.root)
    least, most = eigenvalue_range([W @ W.mT for W in roots])
    return most >= _AT_THE_LIMIT * SPREAD_FROM_JACOBI * least


def _shift_dominates(matrix: SPDMatrix, metric: Metric) -> bool:
    y = metric.whiten(np.random.default_rng(0).standard_normal(matrix.size), transpose=True)
    for _ in range(_INVERSE_STEPS):
        b = metric @ (y / np.linalg.norm(y))
        inner = conjugate_gradients(matrix.__matmul__, b, metric.solve, steps=_CG_STEPS, rtol=1e-3)
        y = finished(inner) if matrix.inverse is None else matrix.inverse(b)
    return bool(matrix.shift * (y @ y) >= _DOMINANT_SHARE * (y @ (matrix @ y)))
