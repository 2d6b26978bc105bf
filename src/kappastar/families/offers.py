"""What a family tells the scheduler: what its preconditioners cost, and how well they should do.

Work is counted in the units of `budget.cost`. Nothing here is proved, and a wrong figure only
costs time.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.linalg.matrix import SPDMatrix, StandIn
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.runtime.budget import Budget

# CG takes about this share of the iterations that its bound by κ allows.
_SHARE_OF_BOUND = 0.8
# Before any trial, κ is taken to be this times d, as is the mean for hard meshes and structures.
_KAPPA_PER_UNKNOWN = 6
LARGEST_READ = 2_000
"""Up to this size, an operator's entries cost no more products than a solve may."""
LARGE = 100_000
"""Above this size each proof costs a slow factorisation, so a first look has fewer rows."""


@dataclass(frozen=True, eq=False)
class Request:
    """So many solves to `rtol`, with a preconditioner of at most `storage` numbers."""

    matrix: SPDMatrix
    solves: float
    storage: float
    rtol: float
    seed: int
    budget: Budget
    needs_frame: bool = False
    """Whether only a `Metric` will do."""
    factorings: int = 1
    """How many matrices are expected to share the pattern, and so the cost of its analysis."""

    @cached_property
    def product(self) -> float:
        """The work of an iteration with no preconditioner."""
        return self.matrix.product_cost()

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng(self.seed)

    @cached_property
    def explicit(self) -> SPDMatrix:
        """H by its entries. Those of an operator are read once, for all the families."""
        matrix = self.matrix
        if not matrix.is_operator:
            return matrix
        return StandIn(matrix.toarray(), precision=matrix.precision, original=matrix)

    def check_definite(self, direction: Array | None = None) -> None:
        """After a breakdown, of CG in this direction or of a set-up. It keeps to the time limit."""
        matrix = self.matrix
        if direction is not None:
            rounding = 0.0  # An operator has no factor to settle a close case.
            if not matrix.is_operator and matrix.diagonal is not None:
                rounding = matrix.precision**0.5 * (direction**2 @ matrix.diagonal)
            if direction @ (matrix @ direction) < -rounding:
                raise matrix.refusal()
        matrix.prepared(self.budget, math.inf)

    @property
    def reading(self) -> float:
        """The work of `explicit`, which is infinite where it should not be asked for."""
        if not self.matrix.is_operator:
            return 0.0
        return self.matrix.size * self.product if self.matrix.size <= LARGEST_READ else math.inf


class Prior(NamedTuple):
    """CG's iterations before any are run: offset + slope·n, where Jacobi takes n.

    They may be `doubt` times as many, or as few. With no slope, they do not depend on n.
    """

    offset: float = 0.0
    slope: float = 0.0
    doubt: float = 1.0


ONE_STEP = Prior(1)
"""That of an exact factor, and of nothing else."""


@dataclass(frozen=True, eq=False)
class Offer:
    spec: str
    storage: float
    set_up: float
    """The work of `build`."""
    apply: float
    """The work of applying the preconditioner once."""
    iterations: Prior
    build: "Callable[[], Preconditioner | Offer | None]"
    """Gives the preconditioner; or, after a first stage, an offer for the rest; or None."""
    paid: float = 0.0
    """The work that went into it before it was offered."""
    is_sure: bool = False
    """Whether the structure of H rules out a tiny eigenvalue of MH."""

    @property
    def kind(self) -> str:
        return self.spec.partition(":")[0]

    @property
    def is_exact(self) -> bool:
        """Whether M is H⁻¹ but for rounding."""
        return self.iterations is ONE_STEP

    @classmethod
    def of(cls, built: Preconditioner, iterations: Prior, paid: float = 0.0) -> "Offer":
        return cls(built.name, built.storage, 0.0, built.cost(), iterations, lambda: built, paid)


class Outlook(NamedTuple):
    """What the scheduler knows when it follows a lead."""

    jacobi: float
    """The iterations that it expects of Jacobi."""
    allowance: float
    """The most work that the lead may spend."""
    storage: float = math.inf
    """That of the earlier preconditioner, if the lead is followed to renew one."""


@dataclass(frozen=True, eq=False)
class Lead:
    """Offers that take work to find, such as a sample of the rows, and wait until they matter."""

    work: float
    follow: "Callable[[Outlook], Offers]"
    chance: float = 1.0
    """That it finds a winner, relative to the usual lead."""


Offers: TypeAlias = Iterable[Offer | Lead]


def iterations_for(kappa: Any, rtol: float) -> Any:
    """What CG takes on a spectrum that fills its range, for one κ or an array of them."""
    return 1 + _SHARE_OF_BOUND * math.log(2 / rtol) / 2 * abs(kappa - 1) ** 0.5


def jacobi_before_trial(request: Request) -> float:
    return float(iterations_for(_KAPPA_PER_UNKNOWN * request.matrix.size, request.rtol))
