"""The audit: which parameters get a row, and how the rows spend their time."""

import math
import time
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from numbers import Real
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from kappastar.errors import InputError
from kappastar.linalg.memory import memory_limit
from kappastar.torch.adapters import NoMetricError, Reading
from kappastar.torch.bench import Bench, Budget
from kappastar.torch.brackets import Conditioning
from kappastar.torch.loss import LossFunction, MeanLoss, ParameterKey
from kappastar.torch.operators import DENSE_LIMIT, Curvature, check_curvature
from kappastar.torch.results import Audit, AuditRow
from kappastar.torch.shapes import Mask, kronecker_family
from kappastar.torch.sources import MetricSource, reading_of, source_name
from kappastar.torch.spectrum import check_definite, extremes, is_definite

Names = tuple[str, ...]

# The verdict is tried again with the damping times each of these.
_DAMPING_FACTORS = (0.1, 10.0)
# Those rounds need only a verdict, whose rule turns on factors of 2.
_ROUGH_TOL = 0.1
# Shares of a row's time: for the verdict, for all the weights, and for each other damping.
_VERDICT_SHARE, _WHOLE_SHARE, _DAMPING_SHARE = 4, 2.5, 1
# The matrix-free solvers and their certificates hold up to about this many vectors.
_WORKING_VECTORS = 300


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
) -> Audit:
    """For each parameter: is the optimiser held back by its family, or by its estimate?

    `batches` yields pairs (inputs, targets), and `loss_fn(model(inputs), targets)` is a batch's
    mean loss. `kind` and `damping` are as for `curvature`. In the optimiser's place may stand a
    dict from parameter names to metrics, or a function from a parameter to its metric.

    `parameters` lists the rows; an entry that is itself a list audits those parameters together.
    By default each trainable parameter that has a metric gets a row. `time_limit` is in seconds
    for the whole call, and `tol` is the wanted width of the brackets.

    Model, optimiser and random state are left as they were, after an error too.
    """
    began = time.monotonic()
    check_curvature(kind, damping)
    if not isinstance(tol, Real) or not 0 < tol < math.inf:
        raise InputError(f"tol must be a finite number above 0, not {tol!r}")
    if time_limit is not None and not (isinstance(time_limit, Real) and time_limit > 0):
        raise InputError(f"time_limit must be a number of seconds above 0, not {time_limit!r}")
    loss = MeanLoss(model, loss_fn, batches, seed)
    readings, skipped = _select(loss, optimizer, parameters)
    if kind == "hessian":
        # Fail before the long work, and with one damping that suits every row.
        ends = {_label(names): extremes(Curvature.of(loss, names, kind)) for names in readings}
        check_definite(ends, kind, damping)
    shares = {names: math.sqrt(loss.size_of(names)) for names in readings}
    budget = Budget((time_limit or math.inf) - (time.monotonic() - began), sum(shares.values()))
    # Small rows go first, since they finish early and leave their time to the large ones.
    found = {}
    for names, share in sorted(shares.items(), key=lambda item: item[1]):
        with _threads_for(loss.size_of(names)):
            seconds = budget.take(share)
            found[names] = _row(loss, names, readings[names], kind, float(damping), tol, seconds)
    rows = tuple(found[names] for names in readings)
    return Audit(source_name(optimizer), kind, float(damping), loss.examples, rows, skipped)


def _threads_for(size: int) -> AbstractContextManager[object]:
    """A large row's work is in PyTorch's products, and the idle threads of a BLAS slow them."""
    return nullcontext() if size <= DENSE_LIMIT else threadpool_limits(1, user_api="blas")


def _select(
    loss: MeanLoss, source: MetricSource, chosen: Any
) -> tuple[dict[Names, Reading], dict[str, str]]:
    """The metric of each row, and why other parameters have none. A chosen one must have one."""
    if chosen is None:
        return _select_all(loss, source)
    several = isinstance(chosen, Iterable) and not isinstance(chosen, str | Tensor)
    rows = [loss.names_of(entry) for entry in (chosen if several else [chosen])]
    if not rows:
        raise InputError("`parameters` is empty. Name one or more, or leave it out to audit all")
    for names in rows:
        if not _fits(loss, names):
            raise InputError(
                f"{_label(names)} is too large for this machine's memory. Leave it out"
            )
    return {names: reading_of(source, loss, names) for names in rows}, {}


def _select_all(
    loss: MeanLoss, source: MetricSource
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
                readings[name,] = reading_of(source, loss, [name])
            except NoMetricError as error:
                skipped[name] = error.reason
                errors.append(error)
    if readings:
        return readings, skipped
    if errors:
        raise errors[0]
    reasons = " or ".join(dict.fromkeys(skipped.values()))
    raise InputError(f"nothing to audit: every parameter is {reasons}. Name some in `parameters`")


def _fits(loss: MeanLoss, names: Iterable[str]) -> bool:
    return 8 * _WORKING_VECTORS * loss.size_of(names) <= memory_limit()


def _label(names: Names) -> str:
    return " + ".join(names)


def _row(
    loss: MeanLoss,
    names: Names,
    reading: Reading,
    kind: str,
    damping: float,
    tol: float,
    seconds: float,
) -> AuditRow:
    began = time.monotonic()
    shapes = tuple(tuple(loss.parameters[name].shape) for name in names)
    operator = Curvature.of(loss, names, kind)
    bench = Bench(operator, reading, kronecker_family(shapes), seconds, loss.seed)
    check_definite({_label(names): bench.ends}, kind, damping)
    idle, note = bench.idle, reading.note
    if idle.all():
        idle, note = ~idle, "none of its weights gets a gradient"
    others = [float(f"{factor * damping:.12g}") for factor in _DAMPING_FACTORS if damping]
    variants: dict[float, Conditioning | None] = dict.fromkeys(others)
    others = [other for other in others if is_definite(bench.ends, other)]
    shares = _VERDICT_SHARE + _WHOLE_SHARE * bool(idle.any()) + _DAMPING_SHARE * len(others)
    budget = Budget(seconds - (time.monotonic() - began), shares)

    def measured(
        how: Callable[..., Conditioning], value: float, wanted: Mask, width: float, share: float
    ) -> Conditioning | None:
        """None if the products reveal negative curvature that the first look at them missed."""
        try:
            return how(value, wanted, width, budget.take(share))
        except (np.linalg.LinAlgError, InputError) as error:
            if "definite" not in str(error):
                raise
            return None

    # The verdict comes first, so that no other round's overrun can starve it.
    whole = active = measured(bench.measure, damping, ~idle, tol, _VERDICT_SHARE)
    if idle.any():
        whole = measured(bench.measure, damping, np.ones_like(idle), tol, _WHOLE_SHARE)
    if whole is None or active is None:
        raise InputError(
            f"the {kind} curvature of {_label(names)} is still indefinite or singular with "
            f"damping={damping:g}. Raise the damping"
        )
    for other in others:
        variants[other] = measured(bench.settle, other, ~idle, max(tol, _ROUGH_TOL), _DAMPING_SHARE)
    elapsed = time.monotonic() - began
    return AuditRow(_label(names), shapes, whole, active, idle, variants, note, elapsed)
