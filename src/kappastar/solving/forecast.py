"""How many iterations CG will take, from as few of them as will do."""

import math
from typing import NamedTuple

from kappastar.families.offers import iterations_for
from kappastar.linalg.cg import ConjugateGradients

# The rate of the residual so far foretells the end to within a third, once the steps have reached
# the bottom of the spectrum. Until then √κ grows in step with them and is about their number, and
# the rate falls ever further. These ranges of log₂ of its growth over a doubling of the steps, and
# of its ratio to the steps, divide the two cases on 25 meshes, structures and graphs.
_GROWTH, _REACH = (0.4, 0.9), (0.45, 1.05)
# A residual can rise for long. Its rate then counts as no more than this many times κ's forecast.
_MOST_OVER_KAPPA = 4.0
# While κ still grows, the prior has this weight beside the rate.
_PRIOR_WEIGHT = 0.9
# A random b has a weight of about 1/d on each eigenvector. Under the first of these many weights
# left in the residual, only outliers remain; over the second, a stretch of the spectrum does.
_FEW_MODES = math.log(3), math.log(9)
# How far out a forecast may be: while κ still grows, and afterwards.
WIDE, _NARROW = 3.0, 1.3


class Forecast(NamedTuple):
    low: float
    expected: float
    high: float

    @classmethod
    def about(cls, expected: float, doubt: float = 1.0) -> "Forecast":
        return cls(expected / doubt, expected, expected * doubt)


def digits_done(run: ConjugateGradients, rtol: float) -> float:
    """The share of the way to `rtol`, on a logarithmic scale."""
    return max(0.0, math.log(max(run.reduction, rtol)) / math.log(rtol))


def forecast(run: ConjugateGradients, rtol: float, prior: float) -> Forecast:
    """For a run under way. The `prior` stands for as long as the steps cannot refute it."""
    steps, lanczos, done = run.steps, run.lanczos(), digits_done(run, rtol)
    kappa, earlier = (_kappa(*lanczos.leading(n).extremes()) for n in (steps, (steps + 1) // 2))
    by_kappa = iterations_for(kappa, rtol)
    by_rate = steps / done if done > 0 else math.inf
    by_rate = max(steps + 1, min(by_rate, _MOST_OVER_KAPPA * by_kappa))
    growth = math.log2(kappa / earlier) / 2
    openness = _ramp(growth, *_GROWTH) * _ramp(math.sqrt(kappa) / steps, *_REACH)
    expected = by_rate * max(prior / by_rate, _NARROW) ** (_PRIOR_WEIGHT * openness)
    # CG resolves a few outlying eigenvalues soon, however far out they lie, as on an expander.
    smoothed = run.reduction**2 * run.phi  # The least that any iterate so far could have left.
    if 0 < smoothed < 1 and (few := 1 - _ramp(math.log(smoothed * len(run.r)), *_FEW_MODES)):
        by_smoothed = steps * max(1, 2 * math.log(rtol) / math.log(smoothed))
        expected *= min(1, by_smoothed / expected) ** few
        by_rate, openness = min(by_rate, expected), openness * (1 - few)
    low = max(steps, min(by_rate, by_kappa) / _NARROW)
    high = expected * (_NARROW + (WIDE - _NARROW) * openness)
    # Time is paid by the mean, and an open forecast errs further upwards than downwards.
    return Forecast(low, max(expected, (low + expected + high) / 3), high)


def _kappa(least: float, greatest: float) -> float:
    return greatest / max(least, math.ulp(greatest))


def _ramp(value: float, low: float, high: float) -> float:
    return min(1.0, max(0.0, (value - low) / (high - low)))
