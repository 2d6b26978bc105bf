"""The nearest member of a family under a cap on κ(G), by clipping each factor's log-spectrum."""

from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from kappastar.families import ExpFamily
from kappastar.families.exp import Stacks
from kappastar.linalg.log_spectrum import log_eigenpairs
from kappastar.linalg.spectral import narrowest_windows


class Clipped(NamedTuple):
    frame: Stacks
    normal: Stacks
    """The tangent, in that frame, that leads back to the member before clipping."""
    multiplier: float


def clip_condition(family: ExpFamily, frame: Stacks, target: float) -> Clipped:
    """The nearest member with κ(G) ≤ target, in a family that `can_clip`."""
    of_inverse, bases = zip(*(log_eigenpairs(T.mT) for T in frame), strict=True)
    logs = [-values for values in of_inverse]
    repeated = [
        np.repeat(y.ravel(), slot.copies) for y, slot in zip(logs, family.slots, strict=True)
    ]
    # The slots of each Kronecker factor; κ(G) is the product of the factors' own.
    ends = accumulate((len(part.slots) for part in family.kronecker_factors), initial=0)
    factors = [slice(*pair) for pair in pairwise(ends)]
    windows = narrowest_windows([np.concatenate(repeated[slots]) for slots in factors], target)
    edges = [w for w, slots in zip(windows.edges, factors, strict=True) for _ in logs[slots]]
    frames, normal = [], []
    for basis, values, window in zip(bases, logs, edges, strict=True):
        kept = np.clip(values, *window)
        frames.append(np.exp(kept / -2)[..., None] * basis.mT)
        normal.append((values - kept)[..., None] * np.eye(values.shape[-1]))
    return Clipped(frames, normal, windows.multiplier)


def can_clip(family: ExpFamily) -> bool:
    """False if a Kronecker product lies inside a sum, or inside another product."""
    return all(part.is_linear for part in family.kronecker_factors)
