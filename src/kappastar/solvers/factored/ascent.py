"""Raising the lower bound tr(XᵀHX)/tr(YᵀHY) over thin X and Y with equal blocks Π(XXᵀ) = Π(YYᵀ).

At the optimum there is a member D with HX = DX and HY = λDY: it is the best metric, and X and Y
span the two ends of its spectrum. A round improves X for the blocks that Y sets, reads D off it,
and moves Y towards the bottom of the spectrum of D⁻¹H. Everything is in the problem's frame.
"""

from dataclasses import dataclass

import numpy as np

from kappastar.families import FamilyMetric
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import Array
from kappastar.solvers.factored.blocks import gram, power, split
from kappastar.solvers.factored.bottom import BottomEnd
from kappastar.solvers.factored.problem import Problem
from kappastar.solvers.factored.top import TopEnd

# Padding and the floor on Y's columns each cost the bracket a fraction of their own size.
_MAX_PADDING, _PADDING_SHARE, _FLOOR_SHARE = 2e-3, 0.25, 1e-2
# D rings from round to round, and its running mean is the better metric.
_NEWEST_SHARE = 0.5


@dataclass(frozen=True)
class Bound:
    value: float
    X: Array
    Y: Array


class Ascent:
    def __init__(self, problem: Problem, condition: float, rng: np.random.Generator) -> None:
        """`condition` is about the κ of the problem's frame."""
        self._problem, self._family = problem, problem.family
        self.top, self.bottom = TopEnd(problem, rng), BottomEnd(problem, condition, rng)
        self._mean_D: Stacks = []

    def candidate(self) -> FamilyMetric:
        """A metric whose top eigenvalue tends to 1."""
        return FamilyMetric(self._family, [power(D, -0.5) for D in self._mean_D])

    def round(self, width: float) -> Bound:
        """One round, regularised to suit a bracket of this relative width."""
        padding = min(_MAX_PADDING, _PADDING_SHARE * width)
        Y, HY = self.bottom.spread(_FLOOR_SHARE * padding)
        blocks = [gram(piece) for piece in split(self._family, Y)]
        D = self.top.improve(self._padded_roots(blocks, padding, np.vdot(Y, Y) / len(Y)))
        X = self.top.scaled([power(block, 0.5) for block in blocks])
        value = float(np.vdot(X, self._problem.times(X)) / np.vdot(Y, HY))
        self.bottom.improve(HY, D, value)
        pairs = zip(self._mean_D or D, D, strict=True)
        self._mean_D = [mean + _NEWEST_SHARE * (newest - mean) for mean, newest in pairs]
        return Bound(value, X, Y)

    def _padded_roots(self, blocks: Stacks, padding: float, mean_row: float) -> Stacks:
        """Padding gives D a meaning where Y vanishes, and keeps each block well conditioned."""
        roots = []
        for slot, block in zip(self._family.slots, blocks, strict=True):
            level = slot.copies * mean_row + np.einsum("caa->c", block)[:, None, None] / slot.size
            roots.append(power(block + padding * level * np.eye(slot.size), 0.5))
        return roots
