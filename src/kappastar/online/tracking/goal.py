"""What a tracker needs to know about a loss. `matrices` and `likelihood` each answer it."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.manifolds import MatrixManifold
from kappastar.online.domains.base import Domain
from kappastar.online.learners.drift import DriftLearner
from kappastar.online.losses import Loss

# A step across a larger ball could leave the range of doubles.
LARGEST_RADIUS = 200.0


@dataclass(frozen=True)
class Sample:
    """One item of the stream, as `StreamReader.read` gave it, and a member that fits it.

    Where the loss ignores scale, `target` has the centre's, and `scale` times it has the item's.
    """

    data: Array
    target: Array
    scale: float = 1.0


class Averages(Protocol):
    """Moving averages at several rates. A round makes a new object."""

    @property
    def rates(self) -> Array:
        """Each has an equal run of the `points`."""

    @property
    def points(self) -> Array:
        """What each would play next."""

    def after(self, sample: Sample, best: Array) -> Self:
        """The averages with the sample in them. `best` is a good metric for it, from before."""


class Goal(ABC):
    """A family as a manifold, with a loss.

    Attributes:
        lipschitz: A bound on the norm of every gradient; infinite if there is none.
        largest_radius: The most that the default learner's ball may grow to.
    """

    space: MatrixManifold
    lipschitz: float
    largest_radius = LARGEST_RADIUS

    @abstractmethod
    def loss(self, data: Array, target: Array | None = None) -> Loss: ...

    @abstractmethod
    def sample(self, data: Array, center: Array | None = None) -> Sample | None:
        """None if there is nothing to learn from the item."""

    @abstractmethod
    def advisers(self, cap: float | None) -> Averages:
        """The ordinary moving averages among the default learner's experts."""

    @abstractmethod
    def rivals(self) -> dict[str, Averages]:
        """The averages to compare with, by their names in a report."""

    @abstractmethod
    def total_loss(self, x: Array, chunks: Iterable[tuple[int, Array]]) -> tuple[float, Array]:
        """The sum of the losses at x on a stream's `StreamReader.chunks`, and its gradient."""

    def drift_learner(self, domain: Domain) -> DriftLearner:
        return DriftLearner(domain)

    def multiple_of_identity(self, scale: float) -> Array:
        return self.space.point(self.space.family.unit().scaled(scale))

    def level(self, x: Array) -> Array:
        """The multiple of the identity that has the determinant of x."""
        return self.multiple_of_identity(np.exp(self.space.metric(x).logdet() / self.space.size))
