"""What each metric gains from the real gradient, and the advice that rests on it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from kappastar.families import Metric

Advice: TypeAlias = Literal["keep", "unpreconditioned", "estimate", "family"]

# A metric must gain this many times as much as a simpler one to be preferred. Less than that is
# within what a learning rate's tuning changes.
MARGIN = 1.25


@dataclass(frozen=True)
class Trial:
    """Steepest descent under one fixed metric, from the gradient of the audit's batches."""

    metric: Metric = field(repr=False)
    one_step: float
    """The share of the local quadratic's attainable decrease that one exact line search gains."""
    ten_steps: float
    """The same for ten."""
    real_one_step: float
    """The real loss's decrease after that step, or after the best of a half, a quarter, … of it."""
    real_ten_steps: float

    @property
    def decrease(self) -> float:
        """The mean of the two real decreases. One step shows speed, and ten how far it gets."""
        return (self.real_one_step + self.real_ten_steps) / 2

    def to_dict(self) -> dict[str, Any]:
        names = ("one_step", "ten_steps", "real_one_step", "real_ten_steps", "decrease")
        return {"family": self.metric.family.spec} | {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class Gains:
    """The trials of one row. The real loss is that of the held-out batches, if there are any."""

    trials: Mapping[str, Trial]
    """Simplest first: "optimizer", "unpreconditioned", and for each of "own", "diagonal" and
    "kronecker" the average-case fit, as in "own_fit", and the metric with the least κ."""
    attainable: float
    """½gᵀH⁻¹g, the decrease of the local quadratic at its minimum."""
    loss: float
    """The real loss before any step."""
    noise: float
    """A real decrease of about this much would come by chance."""

    @property
    def choice(self) -> str:
        """The simplest trial that comes near the greatest real decrease."""
        most = max(trial.decrease for trial in self.trials.values())
        enough = min(most / MARGIN, most - self.noise)
        return next(name for name, trial in self.trials.items() if trial.decrease >= enough)

    @property
    def advice(self) -> Advice:
        """To "keep" the metric, go "unpreconditioned", or change its "estimate" or "family"."""
        named: dict[str, Advice] = {"optimizer": "keep", "unpreconditioned": "unpreconditioned"}
        return named.get(self.choice, "estimate" if self.choice.startswith("own") else "family")

    @property
    def to_gain(self) -> float:
        """How much further the real loss falls under the chosen metric than the optimiser's."""
        return self.trials[self.choice].decrease - self.trials["optimizer"].decrease

    def to_dict(self) -> dict[str, Any]:
        names = ("attainable", "loss", "noise", "choice", "advice", "to_gain")
        trials = {name: trial.to_dict() for name, trial in self.trials.items()}
        return {name: getattr(self, name) for name in names} | {"trials": trials}
