"""What an audit measures, and the rule that turns it into a verdict."""

import math
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from kappastar.families import Family, Metric

Verdict: TypeAlias = Literal["estimate", "family", "neither", "undecided"]

# A gain below this saves under a third of the steps of an accelerated method.
WORTHWHILE = 2.0


@dataclass(frozen=True)
class Bracket:
    """Bounds on the κ of one metric, or on the best κ in a family."""

    lower: float
    upper: float
    proved: bool
    """Whether both ends are proved for the curvature as computed. If not, they are estimates."""
    status: str
    """As for `kappastar.best`."""
    family: Family
    metric: Metric | None = field(default=None, repr=False)
    """The metric that attains `upper`. None for the full family, where it is the curvature."""
    certificate: Any = field(default=None, repr=False)

    def to_dict(self) -> dict[str, Any]:
        ends = {"lower": self.lower, "upper": self.upper, "proved": self.proved}
        return {**ends, "status": self.status, "family": self.family.spec}


class Gain(NamedTuple):
    """Bounds on a factor by which κ could fall."""

    lower: float
    upper: float


@dataclass(frozen=True)
class Conditioning:
    """One curvature, under no metric, the optimiser's, and the best of three families."""

    unpreconditioned: Bracket
    optimizer: Bracket
    own: Bracket
    """The best of the optimiser's own family."""
    diagonal: Bracket
    kronecker: Bracket
    """With a factor for each axis. For a vector that is the full family, whose best κ is 1."""

    @property
    def brackets(self) -> dict[str, Bracket]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Bracket)}

    @property
    def proved(self) -> bool:
        return all(bracket.proved for bracket in self.brackets.values())

    @property
    def estimate_gain(self) -> Gain:
        """From the optimiser's metric to the best of its own family."""
        if self.own is self.optimizer:
            return Gain(1.0, 1.0)
        return _gain(self.optimizer, [self.own])

    @property
    def family_gain(self) -> Gain:
        """From the best of its own family to the best of another."""
        return _gain(self.own, [b for b in (self.diagonal, self.kronecker) if b is not self.own])

    @property
    def verdict(self) -> Verdict:
        """The estimate is the limit if its gain is at least 2 and at least the family's.

        Otherwise the family is, unless κ is below 2 already. It is undecided unless every value
        inside the brackets gives the same answer.
        """
        estimate, family = self.estimate_gain, self.family_gain
        if self.optimizer.upper < WORTHWHILE:
            return "neither"
        if estimate.lower >= max(WORTHWHILE, family.upper):
            return "estimate"
        if self.optimizer.lower >= WORTHWHILE and estimate.upper < max(WORTHWHILE, family.lower):
            return "family"
        return "undecided"

    def to_dict(self) -> dict[str, Any]:
        return {
            **{name: bracket.to_dict() for name, bracket in self.brackets.items()},
            "estimate_gain": self.estimate_gain._asdict(),
            "family_gain": self.family_gain._asdict(),
            "verdict": self.verdict,
            "proved": self.proved,
        }


def _gain(present: Bracket, others: list[Bracket]) -> Gain:
    least = present.lower / min((other.upper for other in others), default=math.inf)
    most = present.upper / min(other.lower for other in others) if others else 1.0
    return Gain(max(1.0, least), max(1.0, most))
