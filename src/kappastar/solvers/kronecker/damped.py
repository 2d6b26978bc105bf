"""Starts for H = C + λI with C of low rank, whose partial traces show little but λ."""

import numpy as np

from kappastar.families import ExpFamily, FamilyMetric
from kappastar.linalg.budget import Task
from kappastar.linalg.extremes import Extremes
from kappastar.solvers.multipliers import overlap

_PROBES, _PROBES_AT_ONCE = 16, 8
# The damping is tried at each of these multiples.
_SOFTENINGS = (1.0, 8.0)


def damped_starts(
    family: ExpFamily, plain: Extremes, rng: np.random.Generator
) -> Task[list[FamilyMetric]]:
    """Factors that follow the marginals of C·z and, as in K-FAC, share the damping between them.

    `plain` holds the ends of the spectrum of H itself.
    """
    bottom, top = plain.bottom.value, plain.top.value
    marginals = [np.zeros_like(stack) for stack in family.identity()]
    for _ in range(0, _PROBES, _PROBES_AT_ONCE):
        Z = rng.standard_normal((family.size, _PROBES_AT_ONCE))
        W = (plain.matrix @ Z - bottom * Z) / top
        marginals = [M + slot.marginal(W) for M, slot in zip(marginals, family.slots, strict=True)]
        yield
    eigenpairs = [np.linalg.eigh(M) for M in marginals]

    def start(softening: float) -> FamilyMetric:
        damping = (softening * bottom / top) ** (1 / overlap(family))
        frame = []
        for squares, vectors in eigenpairs:
            relative = np.maximum(squares, 0) / (squares.max() or 1.0)
            frame.append(vectors.mT * (np.sqrt(relative) + damping)[..., None] ** -0.5)
        return family.member(frame).scaled(top)

    return [start(softening) for softening in _SOFTENINGS]
