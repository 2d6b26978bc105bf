"""What a tracker should be compared with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.manifolds.matrices import not_definite
from kappastar.online.domains.base import Domain
from kappastar.online.minimise import Minimum, minimise
from kappastar.online.tracking.task import Reading, Task

# The first rate is the previous matrix. Near its best rate an average changes by well under 1%
# from one of these to the next.
RATES = (1.0, 0.7, 0.5, 0.35, 0.25, 0.17, 0.1, 0.05, 0.02, 0.005)
# A pass over the stream holds this many entries at a time: 32 MB.
_CHUNK_ENTRIES = 2**22
# The hindsight search ends at this relative gap, or after this many passes over the stream.
_TOL, _PASSES = 1e-4, 100


class RunningBaselines:
    """The total losses of the identity, and of geodesic moving averages at each of `RATES`.

    Like the tracker, they play the identity first. Unlike it, they keep to no domain.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._averages: list[Array] = []
        self.identity = 0.0
        self.totals = np.zeros(len(RATES))

    def update(self, H: Array, target: Array) -> None:
        space, loss = self._task.space, self._task.loss(H)
        plain = loss.value(space.origin)
        self.identity += plain
        if not self._averages:
            self.totals += plain
            self._averages = [target] * len(RATES)
            return
        self.totals += [loss.value(x) for x in self._averages]
        pairs = zip(self._averages[1:], RATES[1:], strict=True)
        self._averages = [target, *(space.geodesic(x, target, rate) for x, rate in pairs)]


def best_fixed_metric(
    task: Task, domain: Domain, stream: Sequence[Any], reading: Reading
) -> Minimum:
    """The member of the domain with the least mean loss on a stream that is known to be valid."""
    space = task.space
    length = max(1, _CHUNK_ENTRIES // space.size**2)
    starts = range(0, len(stream), length)
    kept = [reading.stack(stream, 0, length)] if len(starts) == 1 else None

    def mean_loss(x: Array) -> tuple[float, Array]:
        frame = space.metric(x).whiten(np.eye(space.size))
        total, slope = 0.0, np.zeros_like(frame)
        for chunk in kept or (reading.stack(stream, t, t + length) for t in starts):
            values, vectors = np.linalg.eigh(frame @ chunk @ frame.T)
            if not values.min() > 0:
                raise not_definite()
            losses, weights = task.function(np.log(values))
            total += losses.sum()
            slope += ((vectors * weights[:, None, :]) @ vectors.mT).sum(axis=0)
        weights, vectors = np.linalg.eigh(slope / len(stream))
        return total / len(stream), space.spectral_gradient(x, frame.T @ vectors, weights)

    return minimise(domain, mean_loss, tol=_TOL, budget=_PASSES)
