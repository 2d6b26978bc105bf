"""What earlier solves have left for the next. It never changes, so no failure can spoil it."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from kappastar.families.family import Metric
from kappastar.families.offers import Offer
from kappastar.linalg.matrix import SPDMatrix
from kappastar.linalg.preconditioner import Preconditioner
from kappastar.solving.forecast import Forecast


class Tenure(NamedTuple):
    """The work that a kind of preconditioner took, with its renewals, on so many matrices."""

    work: float = 0.0
    matrices: int = 0
    renewals: int = 0
    """On how many of them keeping it would not do."""


@dataclass(frozen=True)
class Record:
    """A kind's offer, and the iterations of a whole solve that it really took, if it was used."""

    offer: Offer
    built: float | None = None
    refreshed: float | None = None
    tenure: Tenure = Tenure()  # noqa: RUF009


class Ageing(NamedTuple):
    """What keeping has lost. Its loss on the first matrix would recur after any renewal."""

    loss: float
    """Beyond that."""
    first_loss: float
    """For each right-hand side."""
    first_drift: float
    recurring: float = 1.0
    """The share of the first loss that would recur, which is less if the drift has slowed."""
    matrices: int = 1


@dataclass(frozen=True)
class Held:
    """The preconditioner that the last solve ended with."""

    built: Preconditioner
    offer: Offer
    planned_for: SPDMatrix
    """The matrix for which it was built."""
    filled_for: SPDMatrix
    """That for which its numbers were last computed."""
    used_for: SPDMatrix
    iterations: float
    """Those of a whole solve with that."""
    least: float = math.inf
    """The least eigenvalue of MH that was seen there."""
    is_probed: bool = False
    ageing: Ageing | None = None
    """Since `filled_for`."""
    loss_by_refreshing: float = 0.0
    """The work that a new plan would have saved since `planned_for`."""


class Setback(NamedTuple):
    """Keeping lost on the very next matrix, which had drifted so far."""

    drift: float
    debt: float
    """What is still to be paid off of the work lost."""


@dataclass(frozen=True)
class Experience:
    held: Held | None = None
    records: Mapping[str, Record] = field(default_factory=dict)
    setback: Setback | None = None
    share: float = 1.0
    """Of a whole solve's digits, those that CG last had to gain after its start."""
    jacobi: Forecast | None = None
    is_dominant: bool = False
    """Whether Gershgorin's discs bounded Jacobi's κ."""
    work: float = 0.0
    """That of all solves so far."""
    work_at_survey: float = 0.0
    """That, when the families were last asked for their offers."""
    usual: float = 0.0
    """The work of the solve in which they were."""
    factor_is_due: bool = False
    """Whether a determinant is expected to need the factor in any case."""

    def for_determinant(self, matrix: SPDMatrix) -> "Experience":
        """Without the iterations of solves, and without a preconditioner that cannot serve."""
        held = self.held
        if held and held.planned_for is matrix and isinstance(held.built, Metric):
            return Experience(held, {held.offer.kind: Record(held.offer)}, work=self.work)
        return Experience(work=self.work)

    def with_factor(self, found: "Experience") -> "Experience":
        """Holding the factor that a determinant has paid for."""
        assert found.held is not None
        own = {found.held.offer.kind: Record(found.held.offer)}
        return replace(self, held=found.held, records={**own, **self.records}, work=found.work)
