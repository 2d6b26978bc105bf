"""How the default learner weighs its moving averages under the likelihood."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.manifolds.family import flattened
from kappastar.online.domains.base import Domain
from kappastar.online.learners.experts import NEGLIGIBLE, Pull, shared
from kappastar.online.losses import Loss
from kappastar.online.projections import Projection
from kappastar.online.tracking.gaussian import Likelihood

# Bayes's own power, 1, chases noise among experts that are all a little wrong. On slow drifts half
# of it halved the excess loss, and a quarter was late at jumps.
_TEMPERING = 0.5
# A noisy estimate predicts best when inflated, by n/(n − d − 1) from n samples. Each expert learns
# its factor, at a rate that adds under 0.005 to a round's loss. Beyond these bounds a surprise is
# an outlier or a jump, and the averages must answer it.
_INFLATION_RATE, _INFLATION_BOUNDS = 1 / 128, (0.5, 4.0)
# The lasting mean's share in each blend. A little of it already bounds the cost of a surprise.
_BLENDS = np.array([0, 1 / 16, 1 / 2, 1])
# A point's worst round counts for at most this much loss to a dimension, as 200 ordinary rounds
# do. So one outlier does not decide the rest of the stream, but surprises that recur do.
_FIRST_SURPRISE = 100


@dataclass(frozen=True)
class Posterior:
    """The advice, weighted by Bayes's rule. Means are arithmetic, as a mixture's covariance is.

    A hopeless expert can lose by any amount, which would stop a rate such as AdaHedge's. Weights
    that forget follow a drift, but a quiet spell lures them to experts that the next burst ruins.
    So a nimble mean is blended with a lasting one, whose weights never forget.

    Attributes:
        points: The advice, inflated, and then the blends.
        weights: Those of the nimble mean.
        record: For each point, the logarithm of its likelihood so far, but for a constant.
        worst: For each point, the most that it has lost to the best in one round.
    """

    proposal: Array
    points: Array | None = None
    weights: Array | float = 1.0
    inflations: Array | float = 1.0
    record: Array | float = 0.0
    worst: Array | float = 0.0

    def after(
        self, domain: Domain, loss: Loss, t: int, pull: Pull, steady: Array
    ) -> tuple[Self, list[Projection]]:
        assert isinstance(loss, Likelihood) and loss._advice is not None  # noqa: PT018
        space, count = loss.space, len(loss._advice)
        excess, inflations = np.zeros(count + len(_BLENDS)), np.ones(count)
        if self.points is not None:
            quadratics, logdets = loss.terms(self.points)
            excess = (quadratics + logdets - (quadratics + logdets).min()) / 2
            surprises = np.minimum(quadratics[:count] / space.size, _INFLATION_BOUNDS[1])
            moved = self.inflations * (1 + _INFLATION_RATE * (surprises - 1))
            inflations = np.clip(moved, *_INFLATION_BOUNDS)
        power = _TEMPERING * loss.X.shape[1]
        weights = shared(self.weights * _relative(-power * excess[:count]), t)
        counted = np.minimum(excess, np.maximum(self.worst, _FIRST_SURPRISE * space.size))
        record, worst = self.record - power * counted, np.maximum(self.worst, excess)

        scales: Any = inflations[:, None, None, None]
        advice = flattened(space.family.scaled(space._stacks(loss._advice), scales))
        nimble, lasting = _mean(advice, weights), _mean(advice, _relative(record[:count]))
        blends = np.outer(1 - _BLENDS, nimble) + np.outer(_BLENDS, lasting)
        mean = pull(_mean(blends, _relative(record[count:])))
        proposal = mean.point if mean.finished else self.proposal
        points = np.vstack([advice, blends])
        return type(self)(proposal, points, weights, inflations, record, worst), [mean]


def _relative(logs: Array) -> Array:
    return np.asarray(np.exp(logs - logs.max()))


def _mean(points: Array, weights: Array) -> Array:
    # A negligible expert may be too large by any factor, as after an outlier.
    kept = np.where(weights > NEGLIGIBLE * weights.max(), weights, 0)
    return np.asarray(kept / kept.sum() @ points)
