"""What each metric gains from the real gradient, and the advice that rests on it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

from scipy.linalg import norm

from kappastar.families import ExpFamily, Metric
from kappastar.torch.rotated import RotatedMetric
from kappastar.torch.tensors import to_array

Advice: TypeAlias = Literal["keep", "unpreconditioned", "estimate", "family"]

# A metric must gain this many times as much as a simpler one to be preferred. Less than that is
# within what a learning rate's tuning changes.
MARGIN = 1.25

_SGD = "torch.optim.SGD"
# Diagonal metrics: from squared gradients, and from the curvature, as the trials' are.
_ADAM, _ADAHESSIAN = "torch.optim.Adam", "pytorch_optimizer.AdaHessian"
# Metrics with a matrix for each axis.
_SOAP, _PSGD = "pytorch_optimizer.SOAP", "pytorch_optimizer.Kron"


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
    step_size: float
    """A fixed η for the step η·G⁻¹·gradient, with no momentum, that is stable at these weights."""
    longest_step: float
    """The Euclidean length of that step, for the gradient of the audit's batches."""

    def step(self, gradient: Any) -> Any:
        """What to subtract from the parameter: η·G⁻¹·gradient, cut to `longest_step`.

        As training goes on, the curvature outgrows a frozen G. Uncut, the steps then diverge.
        A joint row takes a list of gradients, and gives a list.
        """
        solved: Any = self.metric.solve(gradient)
        parts = solved if isinstance(solved, list) else [solved]
        length = math.hypot(*(norm(to_array(part).ravel(), check_finite=False) for part in parts))
        scale = min(self.step_size, self.longest_step / length) if length else 0.0
        return [scale * part for part in parts] if parts is solved else scale * solved

    @property
    def decrease(self) -> float:
        """The mean of the two real decreases. One step shows speed, and ten how far it gets."""
        return (self.real_one_step + self.real_ten_steps) / 2

    def to_dict(self) -> dict[str, Any]:
        measured = {name: value for name, value in vars(self).items() if name != "metric"}
        return {"family": self.metric.family.spec, **measured, "decrease": self.decrease}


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
    def optimizers(self) -> tuple[str, ...]:
        """Existing optimisers that keep a metric of the chosen kind up to date, if it is new."""
        if self.advice == "keep":
            return ()
        family = self.trials[self.choice].metric.family
        if family.is_scalar:
            return (_SGD,)
        if isinstance(family, ExpFamily) and family.widest_block == 1:
            return (_ADAHESSIAN,) if self.advice == "estimate" else (_ADAM, _ADAHESSIAN)
        uses_soap = isinstance(self.trials["optimizer"].metric, RotatedMetric)
        return (_PSGD,) if uses_soap else (_SOAP, _PSGD)

    @property
    def to_gain(self) -> float:
        """How much further the real loss falls under the chosen metric than the optimiser's."""
        return self.trials[self.choice].decrease - self.trials["optimizer"].decrease

    def to_dict(self) -> dict[str, Any]:
        names = ("attainable", "loss", "noise", "choice", "advice", "optimizers", "to_gain")
        trials = {name: trial.to_dict() for name, trial in self.trials.items()}
        return {name: getattr(self, name) for name in names} | {"trials": trials}
