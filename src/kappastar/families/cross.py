"""The block-diagonal part of a matrix that is block diagonal plus low rank, from a few products.

Deal the blocks into three groups A, B and C. Between two groups H is only its low-rank part L,
whatever the signs in it, and where L has its full rank on each group, L_CC = H_CB·H_AB⁺·H_AC. What
is left of H_CC is the blocks. For any other matrix the result is only a guess.
"""

import numpy as np

from kappastar.families.base import ExpFamily
from kappastar.families.metrics import FamilyMetric
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, spectral, symmetric_part
from kappastar.linalg.budget import Budget
from kappastar.linalg.framed import Framed
from kappastar.linalg.matrix import SPDMatrix

# Probes beyond those that the rank and a block need. They make a misfit show.
_SPARE_PROBES = 6
# Wider blocks take as many products as a search.
_WIDEST_BLOCK = 32
# Below this relative misfit of the probes, the blocks are as good as any search would make them.
_EXACT = 1e-4


def cross_estimate(
    matrix: SPDMatrix, rough: FamilyMetric, rank: int, rng: np.random.Generator, budget: Budget
) -> tuple[FamilyMetric, bool] | None:
    """The blocks, and whether H is just those plus that rank. None where the family has no blocks.

    `rough` is any member of the family in whose frame the rows of H have like sizes.
    """
    family = rough.family
    if not (family.is_linear and family.widest_block <= _WIDEST_BLOCK and rank > 0):
        return None
    groups = _groups(family, rng)
    if np.bincount(groups, minlength=3).min() < rank:
        return None
    count, framed = (
        max(rank, 2 * family.widest_block) + _SPARE_PROBES,
        Framed(matrix, rough, budget),
    )
    probes = rng.standard_normal((family.size, count))
    inside = [groups == group for group in range(3)]
    images = [framed @ (probes * rows[:, None]) for rows in inside]
    # The product of the block-diagonal part with the probes.
    own = np.empty_like(probes)
    for c, a, b in (0, 1, 2), (1, 2, 0), (2, 0, 1):
        A, C = inside[a], inside[c]
        U, values, Vt = np.linalg.svd(probes[A].T @ images[b][A])
        kept = min(rank, int(np.sum(values > UNIT_ROUNDOFF * values[0])))
        core = U[:, :kept].T @ (probes[A].T @ images[c][A]) / values[:kept, None]
        own[C] = images[c][C] - images[b][C] @ Vt[:kept].T @ core
    frame, is_exact = [], True
    for slot in family.slots:
        Z, Y = slot.gather(probes), slot.gather(own)
        blocks = symmetric_part(np.asarray(np.linalg.solve(Z @ Z.mT, Z @ Y.mT), np.float64))
        frame.append(spectral(_inverse_roots, blocks))
        is_exact &= bool(abs(frame[-1] @ (frame[-1] @ Y) - Z).max() <= _EXACT)
    return rough.moved(frame), is_exact


def _groups(family: ExpFamily, rng: np.random.Generator) -> np.ndarray:
    groups, dealt = np.empty(family.size, dtype=np.intp), 0
    for slot in family.slots:
        groups[slot.indices] = ((dealt + rng.permutation(slot.count)) % 3)[:, None, None]
        dealt += slot.count
    return groups


def _inverse_roots(values: Array) -> Array:
    """An estimate that noise has made negative still shows the size of the truth."""
    return np.maximum(abs(values), UNIT_ROUNDOFF) ** -0.5
