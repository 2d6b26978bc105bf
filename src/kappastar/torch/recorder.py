"""The path of an optimiser's metric through training, and where its length goes."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import nn

from kappastar import theory
from kappastar.errors import InputError
from kappastar.families import FamilyMetric
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import whole_number
from kappastar.linalg.spectral import checked_target
from kappastar.results.rounding import compact
from kappastar.results.tables import Grid, Table, shortened
from kappastar.torch.adapters import NotSteppedError
from kappastar.torch.damping import check_definite, undamped_ends
from kappastar.torch.loss import LossFunction, MeanLoss, ParameterKey
from kappastar.torch.operators import DENSE_LIMIT, Curvature, check_curvature, damped
from kappastar.torch.shapes import diagonal_metric
from kappastar.torch.sources import MetricReader, MetricSource, source_name

# The projection's residual, which bounds the error of each distance. They are shown to 3 digits.
_PROJECTION_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Snapshot:
    """Proposition 12 at one step. P is the member of the family nearest to the curvature H.

    Distances are affine-invariant and leave out G's scale, which the learning rate sets.
    """

    step: int
    """How many times `record` had been called."""
    family: str
    mismatch: float
    """d(H, P): what the family cannot express."""
    lag: float
    """d(P, G): how far the estimate is from that member."""
    error: float
    """d(H, G), which is at least √(mismatch² + lag²)."""
    self_conditioning: float | None
    """The distance from P to the members with κ(G) ≤ `self_target`, if that was given."""
    condition: float
    """κ(G⁻¹H), which the distances alone do not settle."""
    length: float
    """Of the metric's path so far."""
    status: str
    """That of the projection. Unless it is "converged", mismatch and lag are rough."""


class Recorder:
    """Call `record()` after each `optimizer.step()`; it changes nothing in the training.

    It keeps the metric of `parameters` (one, or several together) at every call, in `path`. At the
    first call and each multiple of `every`, it also forms their curvature on the batches, which
    are read once, and adds to `snapshots`. Other arguments are as for `audit`.
    """

    def __init__(
        self,
        model: nn.Module,
        loss_fn: LossFunction,
        batches: Iterable[Any],
        optimizer: MetricSource,
        parameters: ParameterKey | Iterable[ParameterKey],
        *,
        every: int = 10,
        damping: float = 1e-3,
        kind: str = "gauss-newton",
        self_target: float | None = None,
        seed: int = 0,
    ) -> None:
        check_curvature(kind, damping)
        self._every = whole_number(every, "every")
        self._self_target = None if self_target is None else checked_target(self_target)
        self._loss = MeanLoss(model, loss_fn, batches, seed)
        self._names = self._loss.names_of(parameters)
        size = self._loss.size_of(self._names)
        if size > DENSE_LIMIT:
            raise InputError(
                f"the recorder works on dense matrices, of up to {DENSE_LIMIT:,} weights, and "
                f"this is {size:,}. Record a smaller parameter, or call audit() now and then"
            )
        self._source, self._damping, self._kind = optimizer, damping, kind
        self._steps = 0
        self.path: list[FamilyMetric] = []
        self.length = 0.0
        """Of the geodesics that join the path's metrics, leaving out changes of scale."""
        self.snapshots: list[Snapshot] = []

    def record(self) -> None:
        """Keep the present metric. Until the optimiser has one, only count the step."""
        self._steps += 1
        try:
            metric = MetricReader(self._source, self._loss).reading(self._names).metric
        except NotSteppedError:
            return
        if not isinstance(metric, FamilyMetric):
            raise InputError(
                f"{metric.family} metrics have no family with projections and paths, so they "
                "cannot be recorded. Call audit() now and then instead"
            )
        if self.path and self.path[0].family != metric.family:
            # Adafactor's floor takes its metric out of its family, into the diagonal one.
            metric = _as_diagonal(metric)
            if self.path[0].family != metric.family:
                self.path = [_as_diagonal(earlier) for earlier in self.path]
        if self.path:
            self.length += theory.distance(self.path[-1], metric, up_to_scale=True)
        self.path.append(metric)
        if not self.snapshots or self._steps % self._every == 0:
            self.snapshots.append(self._snapshot(metric))

    def account(
        self, target: float, *, proxy: Any = None, error: float | None = None, tol: float = 1e-3
    ) -> theory.Accounting:
        """Theorem 9's four ratios for the path so far, towards κ ≤ target on the present curvature.

        `proxy` is the curvature that the method sees in place of that one: a matrix, a metric, or
        a kind of curvature such as "empirical-fisher". `error` is as for `theory.account`.
        """
        if not self.path:
            raise InputError("nothing is recorded yet. Call record() after each optimizer.step()")
        if isinstance(proxy, str):
            check_curvature(proxy, self._damping)
            proxy = self._curvature(proxy)
        H, family = self._curvature(self._kind), self.path[0].family
        return theory.account(
            H, self.path, family, target, proxy=proxy, error=error, up_to_scale=True, tol=tol
        )

    def __str__(self) -> str:
        return str(self._table())

    def _repr_html_(self) -> str:
        return self._table().html()

    def _table(self) -> Table:
        columns = ["mismatch", "lag", "error", "condition", "length"]
        columns += ["self_conditioning"] if self._self_target else []
        title = (
            f"Path of {source_name(self._source)} for {', '.join(self._names)}, against "
            f"{self._kind} curvature with damping {self._damping:g}"
        )
        lines = [
            [
                shortened(shot.family),
                str(shot.step),
                *(compact(getattr(shot, column)) for column in columns),
            ]
            for shot in self.snapshots
        ]
        rough = [str(shot.step) for shot in self.snapshots if shot.status != "converged"]
        notes = [f"The projection did not converge at step {', '.join(rough)}."] if rough else []
        return Table(title, [Grid(["family", "step", *columns], lines, 1)], notes, "")

    def _curvature(self, kind: str) -> Array:
        H = Curvature.of(self._loss, self._names, kind).toarray()
        check_definite({", ".join(self._names): undamped_ends(H)}, kind, self._damping)
        return damped(H, self._damping)

    def _snapshot(self, metric: FamilyMetric) -> Snapshot:
        found = theory.diagnose(
            self._curvature(self._kind),
            metric,
            self_target=self._self_target,
            up_to_scale=True,
            tol=_PROJECTION_TOLERANCE,
        )
        distances = found.mismatch, found.lag, found.error, found.self_conditioning
        return Snapshot(
            self._steps,
            metric.family.spec,
            *distances,
            found.condition,
            self.length,
            found.projection.status,
        )


def _as_diagonal(metric: FamilyMetric) -> FamilyMetric:
    if metric.family.widest_block > 1:
        raise InputError(
            f"the metric moved into or out of the family {metric.family}. A path must keep to one"
        )
    return diagonal_metric(metric @ np.ones(metric.shape[0]))
