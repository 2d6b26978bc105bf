"""What a solver starts from, and what it yields.

Each takes (matrix, family, tol, seed, budget, start). It charges its work to the budget, and begins
no step that the budget cannot afford.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from kappastar.certificates.witnesses import Witness
from kappastar.families import Metric


@dataclass(frozen=True)
class LowerBound:
    value: float = 1.0
    witness: Callable[[], Witness | None] = lambda: None


@dataclass(frozen=True)
class Iterate:
    """The best metric and the best lower bound that a solver has so far. Nothing here is proved.

    A solver is a generator. It yields its first iterate as early as it can, and then one every
    round, so that the caller can report progress, keep to a time limit, and survive Ctrl-C. The
    caller sends an iterate to the checker once `upper / lower` is within the tolerance, and goes
    on if the proved bracket is too wide. A solver that can do no better returns, which is a stall.
    """

    metric: Metric
    """At any scale."""
    bottom: float
    """An estimate of the smallest eigenvalue of G⁻¹H."""
    top: float
    """An estimate of the largest."""
    accuracy: float
    """The relative error that each estimate may have. The proof starts with this much slack."""
    lower: float = 1.0
    """About what the witness proves."""
    witness: Callable[[], Witness | None] = lambda: None
    """Builds the witness on demand. It must stay valid while the solver goes on."""
    refute: Callable[[], None] = lambda: None
    """Tells the solver that the proof found `bottom` or `top` wrong, so it should measure again."""
    guessed: bool = False
    """Whether `bottom` and `top` come from anything but `Extremes`, and so have no stated risk."""

    @property
    def upper(self) -> float:
        return self.top / self.bottom * (1 + self.accuracy) ** 2

    @property
    def width(self) -> float:
        return self.upper / self.lower - 1

    def with_lower(self, bound: LowerBound) -> "Iterate":
        """With that lower end, if it is the higher."""
        is_higher = bound.value > self.lower
        return replace(self, lower=bound.value, witness=bound.witness) if is_higher else self

    def with_upper(self, other: "Iterate") -> "Iterate":
        """With that one's metric, if it is the better."""
        is_better = other.upper < self.upper
        return replace(other, lower=self.lower, witness=self.witness) if is_better else self

    def as_start(self) -> "Start":
        """For another solver to go on from."""
        return Start(self.metric, self.witness(), self.width)


@dataclass(frozen=True)
class Start:
    """An earlier answer, for this matrix or one near it. It never changes what is being asked."""

    metric: Metric
    witness: Witness | None = None
    width: float | None = None
    """That of its bracket, if it is known to hold for this matrix."""
