"""What a tracker should be compared with."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.manifolds.matrices import whitened_log_eigenpairs
from kappastar.online.domains.base import Domain
from kappastar.online.minimise import Minimum, minimise
from kappastar.online.tracking.task import Reading, Task

# The first rate is the previous matrix. Near its best rate an average changes by well under 1%
# from one of these to the next.
RATES = (1.0, 0.7, 0.5, 0.35, 0.25, 0.17, 0.1, 0.05, 0.02, 0.005)
# A pass over the stream holds this many entries at a time: 32 MB.
_CHUNK_ENTRIES = 2**22
# The hindsight search ends at this relative gap, or after 100 passes over the stream. A short
# stream gets up to 2,000, so long as they read no more than this many entries in all.
_TOL, _FEWEST_PASSES, _MOST_PASSES, _ENTRIES = 1e-4, 100, 2000, 10**7


class RunningBaselines:
    """The total losses of the identity, and then of geodesic moving averages at each of `RATES`.

    Like the tracker, they play the identity first. Unlike it, they keep to no domain.
    """

    def __init__(self, task: Task) -> None:
        self._task = task
        self._points = np.array([task.space.origin] * (1 + len(RATES)))
        self._started = False
        self.totals = np.zeros(len(self._points))

    def update(self, H: Array, target: Array) -> None:
        points = self._points.copy()
        losses = self._task.loss(H)._values(points)
        points[1:] = target
        if self._started:
            slower = self._points[2:]
            points[2:] = self._task.space.geodesic_each(slower, target, np.array(RATES[1:]))
        self.totals, self._points, self._started = self.totals + losses, points, True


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
            logs, vectors = whitened_log_eigenpairs(frame, chunk)
            losses, weights = task.function(logs)
            total += losses.sum()
            slope += ((vectors * weights[:, None, :]) @ vectors.mT).sum(axis=0)
        weights, vectors = np.linalg.eigh(slope / len(stream))
        return total / len(stream), space.spectral_gradient(x, frame.T @ vectors, weights)

    passes = min(max(_ENTRIES // (len(stream) * space.size**2), _FEWEST_PASSES), _MOST_PASSES)
    # A flat family allows a step across the whole ball, which could leave the range of doubles.
    return minimise(domain, mean_loss, tol=_TOL, budget=passes, stride=2 * space.size**0.5)
