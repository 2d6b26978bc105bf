"""Metrics that have their structure in another basis, as SOAP's does."""

from typing import Any

from kappastar.families import ExpFamily, Family, FamilyMetric, Metric
from kappastar.linalg.arrays import Array


class Rotated(Family):
    """The members of a family, read in a fixed basis."""

    def __init__(self, inner: ExpFamily, bases: ExpFamily) -> None:
        self.inner = inner
        self.bases = bases
        self.size = inner.size

    @property
    def spec(self) -> str:
        return f"rotated {self.inner}"

    @property
    def storage(self) -> int:
        return self.inner.storage + sum(slot.count * slot.size**2 for slot in self.bases.slots)

    def to_data(self) -> dict[str, Any]:
        return {"kind": "rotated", "inner": self.inner.to_data(), "bases": self.bases.to_data()}


class RotatedMetric(Metric):
    """The metric with G⁻¹ = Q D⁻¹ Qᵀ. Its factors are those of D, and the blocks of Q.

    Q is used as stored. In low precision it is not quite orthogonal, and nothing here assumes so.
    """

    def __init__(self, inner: FamilyMetric, rotation: FamilyMetric) -> None:
        self.inner = inner
        self.rotation = rotation
        """Its frame is Qᵀ."""
        self.family = Rotated(inner.family, rotation.family)

    @property
    def factors(self) -> tuple[Any, Any]:
        bases = self.rotation.family.factors_of([stack.mT for stack in self.rotation.frame])
        return self.inner.factors, bases

    def scaled(self, scale: float) -> "RotatedMetric":
        return RotatedMetric(self.inner.scaled(scale), self.rotation)

    def whiten(self, X: Array, *, transpose: bool = False) -> Array:
        first, second = (self.inner, self.rotation) if transpose else (self.rotation, self.inner)
        return second.whiten(first.whiten(X, transpose=transpose), transpose=transpose)

    def unwhiten(self, X: Array, *, transpose: bool = False) -> Array:
        first, second = (self.rotation, self.inner) if transpose else (self.inner, self.rotation)
        return second.unwhiten(first.unwhiten(X, transpose=transpose), transpose=transpose)
