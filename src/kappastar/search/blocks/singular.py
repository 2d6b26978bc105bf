"""The ascent's witness beside a null space."""

from dataclasses import replace

import numpy as np

from kappastar.certificates.witnesses import RangePair
from kappastar.linalg.cg import conjugate_gradients
from kappastar.linalg.deflated import Deflated
from kappastar.runtime.budget import Task
from kappastar.search.blocks.ascent import PairBound
from kappastar.search.blocks.pieces import join
from kappastar.search.blocks.scaled import Scaled
from kappastar.search.pair import dominated_pair
from kappastar.search.range_pair import bound_of, dominated

# Rounds of projecting onto the range and making the blocks equal again. Each gains a digit or so.
_BALANCINGS = 3
# A witness's miss counts in full, so its solves are this accurate, as a share of the goal.
_MISS_SHARE = 0.02
# The top needs only enough steps of CG to smooth its miss. The bottom may take this many.
_TOP_STEPS, _MOST_STEPS = 12, 20_000


def range_pair(matrix: Scaled, bound: PairBound, goal: float) -> Task[tuple[float, RangePair]]:
    """The witness from an X and a Y with equal blocks but for padding, and about what it proves."""
    family, frame, deflated = matrix.family, matrix.baseline.frame, Deflated(matrix)
    D, padding = bound.D, bound.padding
    bottom, top = deflated.null.off(family.apply(D, bound.Y)), family.apply(D, bound.X)
    wanted = bottom
    if padding is not None:
        units = [np.eye(slot.size, family.widest_block * slot.copies) for slot in family.slots]
        extra = join(family, [c**0.5 * unit for c, unit in zip(padding, units, strict=True)])
        wanted = np.hstack([bottom, family.apply(D, extra)])
    bottom = bottom / np.linalg.norm(wanted)
    for _ in range(_BALANCINGS):
        top = dominated_pair(family, frame, deflated.null.off(top), wanted).X
        yield
    if deflated.inverse is not None:
        A, tops = deflated.inverse(bottom), [deflated.inverse(top)]
    else:
        rtol = _MISS_SHARE * goal
        A = yield from conjugate_gradients(
            deflated.__matmul__, bottom, steps=_MOST_STEPS, rtol=rtol
        )
        tops = []
    tops.append((yield from conjugate_gradients(deflated.__matmul__, top, steps=_TOP_STEPS)))
    pair, HA = dominated(family, frame, bottom, top, A, top), matrix @ A
    pairs = [replace(pair, B=np.pad(B, ((0, 0), (0, pair.Y.shape[1] - B.shape[1])))) for B in tops]
    bounds = [bound_of(p, HA, matrix @ B) for p, B in zip(pairs, tops, strict=True)]
    return max(bounds), pairs[int(np.argmax(bounds))]
