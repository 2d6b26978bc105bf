"""The audit: which parameters get a row, and how the rows spend their time."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from torch import nn

from kappastar.errors import InputError
from kappastar.linalg.remedies import NotDefiniteError
from kappastar.linalg.scalars import positive
from kappastar.runtime.budget import Budget, OutOfTime
from kappastar.runtime.memory import memory_limit
from kappastar.runtime.threads import serial_blas
from kappastar.torch.adapters import NoMetricError, Reading
from kappastar.torch.brackets import Conditioning
from kappastar.torch.conditioning import Survey
from kappastar.torch.damping import check_definite, is_definite, undamped_ends
from kappastar.torch.layer import Layer
from kappastar.torch.loss import LossFunction, MeanLoss, ParameterKey, one_or_several
from kappastar.torch.operators import DENSE_LIMIT, Curvature, check_curvature
from kappastar.torch.results import Audit
from kappastar.torch.rows import AuditRow
from kappastar.torch.shares import Shares
from kappastar.torch.sources import MetricReader, MetricSource, source_name
from kappastar.torch.trials import contenders, try_metrics

Names = tuple[str, ...]

# The verdict is tried again with the damping times each of these.
_DAMPING_FACTORS = (0.1, 10.0)
# Those rounds need only a verdict, whose rule turns on factors of 2.
_ROUGH_TOL = 0.1
# Products can reveal negative curvature that the first look at them missed.
_INDEFINITE = np.linalg.LinAlgError, NotDefiniteError
# Shares of a row's time: for all the weights, the fits, the active weights, and each other damping.
_WHOLE_SHARE, _FITS_SHARE, _ACTIVE_SHARE, _DAMPING_SHARE = 4, 1, 2.5, 1.25
# Without proofs, no step begins after this multiple of the time limit, so that the last ends
# within twice the limit.
_CUTOFF = 1.3
# The share of the time for a first look at every row's Hessian.
_FIRST_LOOK_SHARE = 0.2
# The matrix-free solvers and their certificates hold up to about this many vectors.
_WORKING_VECTORS = 300


@dataclass(frozen=True)
class _Request:
    """What all the rows of an audit share."""

    loss: MeanLoss
    real_loss: MeanLoss
    held_out: int
    """How many examples the real loss has, or 0 if they are those of `loss`."""
    kind: str
    damping: float
    tol: float
    prove: bool
    cutoff: Budget

    def curvature(self, names: Names) -> Curvature:
        self.cutoff.check()
        operator = Curvature.of(self.loss, names, self.kind)
        operator.cutoff = self.cutoff
        return operator


def audit(
    model: nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Any],
    optimizer: MetricSource,
    *,
    damping: float = 1e-3,
    kind: str = "gauss-newton",
    parameters: Iterable[ParameterKey | Iterable[ParameterKey]] | None = None,
    tol: float = 1e-2,
    time_limit: float | None = 45.0,
    seed: int = 0,
    held_out: Iterable[Any] | None = None,
    prove: bool = True,
) -> Audit:
    """For each parameter: what another metric would gain, and what holds the optimiser back.

    `batches` yields pairs (inputs, targets) or dicts with "labels", and `loss_fn(model(inputs),
    targets)` is a batch's mean loss. Real decreases are measured on the `held_out` batches, or
    without those on the same ones. `kind` and `damping` are as for `curvature`. In the optimiser's
    place may stand a list of optimisers, a dict from parameter names to metrics, or a function
    from a parameter to its metric.

    `parameters` lists the rows; an entry that is itself a list audits those parameters together.
    By default each trainable parameter that has a metric gets a row. `time_limit` is in seconds
    for the whole call, and `tol` is the wanted width of the brackets. Every row is finished
    and proved, however late; with `prove=False` the limit holds, and late rows are skipped.

    Model, optimiser and random state are left as they were, after an error too.
    """
    check_curvature(kind, damping)
    positive(tol, "tol")
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
        raise InputError(f"time_limit must be a number of seconds above 0, not {time_limit!r}")
    budget = Budget(time_limit)
    cutoff = budget.unlimited() if prove else budget.share(_CUTOFF)
    loss = MeanLoss(model, loss_fn, batches, seed)
    real_loss = loss if held_out is None else MeanLoss(model, loss_fn, held_out, seed)
    apart = 0 if held_out is None else real_loss.examples
    request = _Request(loss, real_loss, apart, kind, float(damping), tol, bool(prove), cutoff)
    readings, skipped = _select(loss, MetricReader(optimizer, loss), parameters)
    if kind == "hessian":
        _check_every_hessian(request, readings, budget.share(_FIRST_LOOK_SHARE))
    weights = {names: math.sqrt(loss.size_of(names)) for names in readings}
    shares, found = Shares(budget, sum(weights.values())), {}
    # Small rows go first, since they finish early and leave their time to the large ones.
    for names in sorted(weights, key=weights.__getitem__):
        try:
            with _threads_for(loss.size_of(names)):
                found[names] = _row(request, names, readings[names], shares.take(weights[names]))
        except OutOfTime:
            skipped[_label(names)] = "out of time"
    rows = tuple(found[names] for names in readings if names in found)
    return Audit(source_name(optimizer), kind, float(damping), loss.examples, rows, skipped, apart)


def _check_every_hessian(request: _Request, rows: Iterable[Names], budget: Budget) -> None:
    """Fail before the long work, and with one damping that suits every row."""
    ends = {}
    for names in rows:
        if request.prove or not budget.expired:
            with suppress(OutOfTime):
                ends[_label(names)] = undamped_ends(request.curvature(names))
    check_definite(ends, request.kind, request.damping)


def _threads_for(size: int) -> AbstractContextManager[object]:
    """A large row's work is in PyTorch's products, and the idle threads of a BLAS slow them."""
    return nullcontext() if size <= DENSE_LIMIT else serial_blas()


def _select(
    loss: MeanLoss, reader: MetricReader, chosen: Any
) -> tuple[dict[Names, Reading], dict[str, str]]:
    """The metric of each row, and why other parameters have none. A chosen one must have one."""
    if chosen is None:
        return _select_all(loss, reader)
    rows = [loss.names_of(entry) for entry in one_or_several(chosen)]
    if not rows:
        raise InputError("`parameters` is empty. Name one or more, or leave it out to audit all")
    for names in rows:
        if not _fits(loss, names):
            raise InputError(
                f"{_label(names)} is too large for this machine's memory. Leave it out"
            )
    return {names: reader.reading(names) for names in rows}, {}


def _select_all(
    loss: MeanLoss, reader: MetricReader
) -> tuple[dict[Names, Reading], dict[str, str]]:
    readings: dict[Names, Reading] = {}
    skipped, errors = {}, []
    for name, parameter in loss.parameters.items():
        if not parameter.requires_grad or parameter.numel() == 0:
            skipped[name] = "empty" if parameter.requires_grad else "frozen"
        elif not _fits(loss, [name]):
            skipped[name] = "too large for this machine's memory"
        else:
            try:
                readings[name,] = reader.reading([name])
            except NoMetricError as error:
                skipped[name] = error.reason
                errors.append(error)
    if readings:
        return readings, skipped
    if errors:
        raise errors[0]
    reasons = " or ".join(dict.fromkeys(skipped.values()))
    remedy = (
        "Call requires_grad_() on those to audit, and train them for a step"
        if "frozen" in skipped.values()
        else "Use a machine with more memory, or a model with smaller layers"
    )
    raise InputError(f"nothing to audit: every parameter is {reasons}. {remedy}")


def _fits(loss: MeanLoss, names: Iterable[str]) -> bool:
    return 8 * _WORKING_VECTORS * loss.size_of(names) <= memory_limit()


def _label(names: Names) -> str:
    return " + ".join(names)


def _row(request: _Request, names: Names, reading: Reading, budget: Budget) -> AuditRow:
    loss, kind, damping, tol = request.loss, request.kind, request.damping, request.tol
    shapes = tuple(tuple(loss.parameters[name].shape) for name in names)
    operator = request.curvature(names)
    layer = Layer.of(operator, budget, loss.seed, request.prove)
    check_definite({_label(names): layer.ends}, kind, damping)
    idle = operator.unused() | (False if reading.unseen is None else reading.unseen)
    note, has_gradient = reading.note, not idle.all()
    if not has_gradient:
        idle, note = ~idle, "none of its weights gets a gradient"
    others = [float(f"{factor * damping:.12g}") for factor in _DAMPING_FACTORS if damping]
    variants: dict[float, Conditioning | None] = dict.fromkeys(others)
    others = [other for other in others if is_definite(layer.ends, other)]
    later = _FITS_SHARE + _ACTIVE_SHARE * bool(idle.any()) + _DAMPING_SHARE * len(others)
    shares, survey = Shares(budget, _WHOLE_SHARE + later), Survey(layer, reading, shapes)

    gains = None
    try:
        everything = np.ones_like(idle)
        whole = active = survey.measure(damping, everything, tol, shares.take(_WHOLE_SHARE))
        if has_gradient:
            with suppress(OutOfTime):
                allowed = shares.take(_FITS_SHARE)
                gains = try_metrics(
                    contenders(layer, reading, shapes, whole, damping, allowed),
                    layer.matrix(~idle, damping),
                    operator.gradient(),
                    ~idle,
                    request.real_loss.after_moving(names),
                    request.held_out,
                    request.cutoff,
                    loss.seed,
                )
        if idle.any():
            active = survey.measure(damping, ~idle, tol, shares.take(_ACTIVE_SHARE))
    except _INDEFINITE:
        raise InputError(
            f"the {kind} curvature of {_label(names)} is still indefinite or singular with "
            f"damping={damping:g}. Raise the damping"
        ) from None
    for other in others:
        with suppress(*_INDEFINITE):
            variants[other] = survey.settle(
                other, ~idle, max(tol, _ROUGH_TOL), shares.take(_DAMPING_SHARE)
            )
    return AuditRow(
        _label(names), shapes, whole, active, idle, variants, note, budget.seconds, gains
    )
