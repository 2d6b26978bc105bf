"""What an audit measures, and the rule that turns it into a verdict."""

import math
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple, TypeAlias

from kappastar.analysis.results import ConditionBracket
from kappastar.families import Family, Metric
from kappastar.results import bracket as results

Verdict: TypeAlias = Literal["estimate", "family", "neither", "undecided"]

# A gain below this saves under a third of the steps of an accelerated method.
WORTHWHILE = 2.0


@dataclass(frozen=True, init=False)
class Bracket(results.Bracket):
    """Bounds on the κ of one metric, or on the best κ in a family."""

    proved: bool = field(repr=False)
    """Whether both ends are proved for the curvature as computed. Each has a flag too."""
    status: str
    """As for `kappastar.best`."""
    family: Family
    metric: Metric | None = field(default=None, repr=False)
    """The metric that attains `upper`. None for the full family, where it is the curvature."""
    certificate: Any = field(default=None, repr=False)

    def __init__(
        self,
        lower: float,
        upper: float,
        proved: bool,
        status: str,
        family: Family,
        metric: Metric | None = None,
        certificate: Any = None,
        *,
        lower_proved: bool | None = None,
        upper_proved: bool | None = None,
    ) -> None:
        """An end without a flag takes `proved`. Where the flags contradict it, doubt wins."""
        flags = [proved if flag is None else flag for flag in (lower_proved, upper_proved)]
        super().__init__(lower, upper, *((False, False) if all(flags) and not proved else flags))
        vars(self).update(status=status, family=family, metric=metric, certificate=certificate)

    @classmethod
    def of(
        cls, found: ConditionBracket, family: Family, metric: Metric, certificate: Any = None
    ) -> "Bracket":
        """From a result of `best` or `condition`."""
        flags = {"lower_proved": found.lower_proved, "upper_proved": found.upper_proved}
        return cls(
            found.lower,
            found.upper,
            found.proved,
            found.status,
            family,
            metric,
            certificate,
            **flags,
        )

    def capped(self, member: "Bracket", metric: Metric | None) -> "Bracket":
        """With the upper end of `member` and this metric, if that is the better one."""
        if self.upper <= member.upper:
            return self
        return replace(
            self,
            lower=min(self.lower, member.upper),
            upper=member.upper,
            proved=self.lower_proved and member.upper_proved,
            upper_proved=member.upper_proved,
            metric=metric,
        )

    def to_dict(self) -> dict[str, Any]:
        names = ("lower", "upper", "proved", "lower_proved", "upper_proved", "status")
        return {name: getattr(self, name) for name in names} | {"family": self.family.spec}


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
        return dict(vars(self))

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
