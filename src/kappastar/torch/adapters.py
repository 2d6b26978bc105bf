"""From an optimiser's state to the metric G that it steps in: Δθ = −step_size · G⁻¹ · direction.

The direction is the gradient or its momentum. Parameters flatten row-major.
"""

import inspect
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from math import prod
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.optim import Optimizer

from kappastar.errors import InputError
from kappastar.families import (
    Diagonal,
    DirectSum,
    ExpFamily,
    Family,
    FamilyMetric,
    Full,
    Kronecker,
    Metric,
)
from kappastar.families.exp import on_any_axis, product_metric
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, Mask, symmetric_part
from kappastar.torch.rotated import RotatedMetric
from kappastar.torch.settings import SUPPLY_METRICS, refuse_unknown_settings, unknown_setting
from kappastar.torch.shapes import diagonal_metric, identity_metric
from kappastar.torch.tensors import on_tensors, to_array

Settings: TypeAlias = dict[str, Any]

# Adafactor factors each trailing matrix of a tensor apart. The solvers loop over those matrices
# in Python, which is too slow for more of them than this.
_MOST_SLICES = 64
# A bias before batch normalisation, or on attention's keys, cancels out of the loss. Rounding in
# float32 still leaves it a gradient, of less than about this.
_ROUNDING_GRADIENT = 1e-8


class NoMetricError(InputError):
    """The optimiser is known, but holds no metric for this parameter."""

    reason = "no metric was given"


class NotSteppedError(NoMetricError):
    reason = "not stepped by the optimiser"


class ClearedGradientError(NoMetricError):
    reason = "its gradient is cleared or zero; audit between step() and zero_grad()"


@dataclass(frozen=True)
class Reading:
    """What an optimiser's state says of one parameter."""

    metric: Metric
    family: Family
    """Where the optimiser looks for its metric; for a rotated metric, in the rotated basis."""
    step_size: float = 1.0
    unseen: Mask | None = None
    """The weights that have never had a gradient, where the state shows it."""
    family_is_partial: bool = False
    """Whether the true family lies somewhere between `family` and the diagonal one."""
    note: str | None = None
    step_size_is_known: bool = True
    """False if it depends on a gradient that has been cleared. Only a joint metric needs it."""


def optimizer_metric(optimizer: Optimizer, parameter: torch.Tensor) -> Metric:
    """The metric G for which the step is a multiple of −G⁻¹·(gradient or momentum).

    G is a float64 copy, over the parameter flattened row-major, and leaves out the learning rate.
    It knows SGD, Adam, AdamW, Adagrad, RMSprop, Adafactor and Muon from `torch.optim`, and Shampoo
    and SOAP from `pytorch_optimizer`. RMSprop applies its momentum after G⁻¹, not before.
    """
    reading = read(optimizer, parameter)
    if reading.note:
        warnings.warn(reading.note, stacklevel=2)
    return on_tensors(reading.metric, [parameter.shape])


def read(optimizer: Optimizer, parameter: torch.Tensor) -> Reading:
    adapter = _adapter_for(optimizer)
    if not isinstance(parameter, torch.Tensor):
        raise InputError(f"give the parameter itself, as in model.weight, not {parameter!r}")
    if parameter.is_complex():
        raise InputError("the parameter is complex, and only real parameters are supported")
    if not (group := group_of(optimizer, parameter)):
        raise NoMetricError(
            "the optimiser does not hold this parameter. Give the optimiser that trains this model"
        )
    refuse_unknown_settings(optimizer, group)
    # The state is a defaultdict, which indexing would change.
    reading = adapter(optimizer, parameter, optimizer.state.get(parameter, {}), group)
    # In float16 an ordinary gradient's square underflows, so a zero in the state shows nothing.
    return replace(reading, unseen=None) if parameter.dtype == torch.float16 else reading


def group_of(optimizer: Optimizer, parameter: torch.Tensor) -> Settings | None:
    groups: list[Settings] = getattr(optimizer, "param_groups", [])
    return next((group for group in groups if any(p is parameter for p in group["params"])), None)


def _sgd(_: Optimizer, parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    metric = identity_metric(parameter.numel())
    return Reading(metric, metric.family, float(group["lr"]))


def _adam(_: Optimizer, parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    correction = 1 - float(group["betas"][1]) ** _steps(state)
    moment = to_array(state["max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"])
    return _root_reading(moment / correction, group["eps"], group["lr"])


def _adagrad(_: Optimizer, parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    step_size = float(group["lr"]) / (1 + (_steps(state) - 1) * group["lr_decay"])
    return _root_reading(to_array(state["sum"]), group["eps"], step_size)


def _rmsprop(_: Optimizer, parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    _steps(state)
    moment = to_array(state["square_avg"])
    variance = moment - to_array(state["grad_avg"]) ** 2 if group["centered"] else moment
    entries = np.sqrt(variance.clip(0)) + group["eps"]
    return _diagonal_reading(entries, group["lr"], _only_rounding(moment, group["eps"]))


def _adafactor(_: Optimizer, parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    """It shortens an update whose root mean square is above d."""
    reading, gradient = _unclipped_adafactor(parameter, state, group), _last_gradient(parameter)
    if gradient is None:
        return replace(reading, step_size_is_known=False)
    excess = _root_mean_square(reading.metric.solve(gradient.ravel())) / group["d"]
    return replace(reading, step_size=reading.step_size / max(excess, 1))


def _unclipped_adafactor(parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    floor, least_scale = group["eps"]
    floor = torch.finfo(parameter.dtype).eps if floor is None else floor
    scale = max(least_scale, _root_mean_square(to_array(parameter)))
    step_size = scale * min(float(group["lr"]), _steps(state) ** -0.5)
    if parameter.ndim < 2:
        variance = to_array(state["variance"])
        return _diagonal_reading(np.sqrt(variance).clip(floor), step_size, variance == 0)
    rows, columns = to_array(state["row_var"]), to_array(state["col_var"])
    rows = np.sqrt(rows / rows.mean(axis=-2, keepdims=True).clip(floor))
    columns = np.sqrt(columns)
    entries = rows * columns
    if parameter.ndim == 2 and entries.min() > floor:
        metric = product_metric([diagonal_metric(rows), diagonal_metric(columns)])
    else:
        metric = diagonal_metric(_positive(entries.clip(floor)))
    family, is_partial = _adafactor_family(parameter.shape)
    return Reading(metric, family, step_size, entries.ravel() == 0, is_partial)


def _adafactor_family(shape: Sequence[int]) -> tuple[ExpFamily, bool]:
    slices, rows, columns = prod(shape[:-2]), *shape[-2:]
    if rows == 1 or columns == 1:
        return Diagonal(prod(shape)), False
    matrix = Kronecker(Diagonal(rows), Diagonal(columns))
    if slices > _MOST_SLICES:
        return Kronecker(Diagonal(slices), *matrix.parts), True
    return matrix if slices == 1 else DirectSum(*[matrix] * slices), False


def _muon(_: Optimizer, parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    """Newton-Schulz turns the update M into p(MMᵀ)·M, so G⁻¹ = p(MMᵀ) on the smaller side."""
    if not state:
        raise _not_stepped()
    M = _finite(to_array(state["momentum_buffer"]))
    if group["nesterov"] and group["momentum"] and M.any():
        if (gradient := _last_gradient(parameter)) is None:
            raise ClearedGradientError(
                "Muon's metric includes the last gradient, for its Nesterov term, and that is "
                "cleared or zero. Read the metric between step() and zero_grad()"
            )
        M = group["momentum"] * M + (1 - group["momentum"]) * gradient
    rows, columns = M.shape
    norm = max(float(np.linalg.norm(M)), group["eps"]) or 1.0
    wide = (M.T if rows > columns else M) / norm
    squares, vectors = np.linalg.eigh(wide @ wide.T)
    gains = _newton_schulz_gains(squares.clip(0), group) / norm
    side = _with_inverse_root(vectors * np.sqrt(gains))
    other = identity_metric(max(rows, columns))
    metric = product_metric([other, side] if rows > columns else [side, other])
    step_size = float(group["lr"]) * _muons_factor(group["adjust_lr_fn"], rows, columns)
    unseen = on_any_axis([np.all(M == 0, axis=1), np.all(M == 0, axis=0)])
    return Reading(metric, metric.family, step_size, unseen)


def _muons_factor(rule: Any, rows: int, columns: int) -> float:
    by_shape = {
        "original": max(1, rows / columns) ** 0.5,
        "match_rms_adamw": 0.2 * max(rows, columns) ** 0.5,
        "spectral_unclamped": (rows / columns) ** 0.5,
    }
    if rule is not None and not (isinstance(rule, str) and rule in by_shape):
        raise unknown_setting("Muon", "adjust_lr_fn", rule, " or ".join(map(repr, by_shape)))
    return float(by_shape[rule or "original"])


def _newton_schulz_gains(squares: Array, group: Settings) -> Array:
    """What Muon's iteration multiplies each singular value by, given their squares."""
    gains = np.ones_like(squares)
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(group["ns_steps"]):
            gains *= np.polyval(group["ns_coefficients"][::-1], squares * gains**2)
    if not (np.isfinite(gains) & (gains > 0)).all():
        raise InputError(
            "Muon's iteration diverges or reverses a direction, so its step has no metric. "
            "Use other ns_coefficients"
        )
    return gains


def _shampoo(_: Optimizer, parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    if not state:
        raise _not_stepped()
    factors, unseen, note = [], [], None
    for axis in range(parameter.ndim):
        # The stored inverse may be stale, but it is what the step uses.
        inverse = _finite(to_array(state[f"inv_pre_cond_{axis}"]))
        if not inverse.any():
            raise NotSteppedError(
                "Shampoo has not computed its preconditioner yet. Take "
                "preconditioning_compute_steps steps first"
            )
        values, vectors = np.linalg.eigh(symmetric_part(inverse))
        if values[0] <= 0:
            note = (
                "rounding has made Shampoo's stored inverse indefinite, so its step has no metric; "
                "this one takes the eigenvalues' absolute values. Make the optimiser "
                "with a larger matrix_eps"
            )
        magnitudes = abs(values).clip(UNIT_ROUNDOFF * abs(values).max())
        factors.append(_with_inverse_root(vectors * np.sqrt(magnitudes)))
        statistics = state[f"pre_cond_{axis}"]
        unseen.append((statistics.diagonal() == group["matrix_eps"]).cpu().numpy())
    metric = product_metric(factors)
    return Reading(metric, metric.family, float(group["lr"]), on_any_axis(unseen), note=note)


def _soap(optimizer: Any, parameter: torch.Tensor, state: Settings, group: Settings) -> Reading:
    reading = _unnormalised_soap(optimizer, parameter, state, group)
    if not group["normalize_gradient"]:
        return reading
    update = reading.metric.solve(_finite(to_array(state["exp_avg"])).ravel())
    return replace(
        reading, step_size=reading.step_size / (_root_mean_square(update) + group["eps"])
    )


def _unnormalised_soap(
    optimizer: Any, parameter: torch.Tensor, state: Settings, group: Settings
) -> Reading:
    # The first call only sets up the basis.
    steps = group.get("step", 0) - 1
    if not state or steps < 1:
        raise _not_stepped("SOAP's first call makes no update: call optimizer.step() twice")
    step_size = float(group["lr"])
    if group["correct_bias"]:
        step_size *= (1 - group["betas"][1] ** steps) ** 0.5
    moment = to_array(state["exp_avg_sq"])
    scales = _root_reading(moment, group["eps"], step_size)
    if not any(len(basis) for basis in state["Q"]):
        return scales
    positions = torch.arange(parameter.numel()).reshape(parameter.shape)
    if group["merge_dims"]:
        positions = _merged(optimizer, positions, group["max_precondition_dim"])
    order = positions.ravel().numpy()
    rotation = _rotation(state["Q"], positions.shape, order)
    unseen = on_any_axis(
        [
            to_array(statistics.diagonal()) == 0 if len(statistics) else np.zeros(length, bool)
            for statistics, length in zip(state["GG"], positions.shape, strict=True)
        ]
    )
    assert isinstance(scales.metric, FamilyMetric)
    metric = RotatedMetric(scales.metric, rotation)
    return Reading(metric, scales.family, step_size, unseen[np.argsort(order)])


def _merged(optimizer: Any, tensor: torch.Tensor, longest: int) -> torch.Tensor:
    """The tensor with the axes that SOAP gives it under `merge_dims`."""
    if hasattr(optimizer, "merge_dims"):
        return optimizer.merge_dims(tensor, longest)
    if optimizer.data_format == "channels_last" and tensor.ndim == 4:
        raise InputError(
            "before pytorch-optimizer 4.1, SOAP with merge_dims and channels_last permutes its "
            "step, which then has no metric. Upgrade it, or use channels_first"
        )
    soap = import_module("pytorch_optimizer.optimizer.soap")
    return tensor.reshape(soap.merge_small_dims(tensor.shape, longest))


def _rotation(bases: Sequence[Any], shape: Sequence[int], order: Any) -> FamilyMetric:
    """A metric whose frame is ⊗ Qᵢᵀ on the weights in this order; `[]` marks a skipped axis."""
    product = product_metric(
        [
            _with_inverse_root(_finite(to_array(basis))) if len(basis) else identity_metric(length)
            for basis, length in zip(bases, shape, strict=True)
        ]
    )
    if (np.diff(order) == 1).all():
        return product
    return FamilyMetric(DirectSum(product.family, indices=[order]), product.frame)


def _with_inverse_root(Q: Array) -> FamilyMetric:
    """The full metric with G⁻¹ = Q Qᵀ."""
    return FamilyMetric(Full(len(Q)), [Q.T[None]])


def _last_gradient(parameter: torch.Tensor) -> Array | None:
    """None after `zero_grad`, in either of its forms."""
    if parameter.grad is None or not parameter.grad.any():
        return None
    return _finite(to_array(parameter.grad))


def _root_mean_square(values: Array) -> float:
    return float(np.sqrt(np.mean(values**2)))


def _root_reading(moment: Array, eps: float, step_size: Any) -> Reading:
    return _diagonal_reading(np.sqrt(moment) + eps, step_size, _only_rounding(moment, eps))


def _only_rounding(moment: Array, eps: float) -> Mask:
    return moment <= min(eps, _ROUNDING_GRADIENT) ** 2


def _diagonal_reading(entries: Array, step_size: Any, unseen: Mask) -> Reading:
    metric = diagonal_metric(_positive(entries))
    return Reading(metric, metric.family, float(step_size), np.ravel(unseen))


def _finite(values: Array) -> Array:
    if not np.isfinite(values).all():
        raise InputError(
            "the optimiser's state holds NaN or infinity, so training has diverged. "
            "Use an earlier checkpoint"
        )
    return values


def _positive(entries: Array) -> Array:
    if _finite(entries).min() <= 0:
        raise InputError(
            "the optimiser divides by zero, because its eps is 0 and some weights have had no "
            "gradient. Give it a positive eps"
        )
    return entries


def _steps(state: Settings) -> float:
    steps = float(state.get("step", 0))
    if steps < 1:
        raise _not_stepped()
    return steps


def _not_stepped(remedy: str = "Call loss.backward() and optimizer.step() first") -> InputError:
    return NotSteppedError(
        f"the optimiser has not stepped this parameter yet, so it has no metric. {remedy}"
    )


_Adapter: TypeAlias = Callable[[Optimizer, torch.Tensor, Settings, Settings], Reading]
_ADAPTERS: dict[tuple[str, str], _Adapter] = {
    ("torch", "SGD.step"): _sgd,
    ("torch", "Adam.step"): _adam,
    ("torch", "AdamW.step"): _adam,
    ("torch", "Adagrad.step"): _adagrad,
    ("torch", "RMSprop.step"): _rmsprop,
    ("torch", "Adafactor.step"): _adafactor,
    ("torch", "Muon.step"): _muon,
    ("pytorch_optimizer", "Shampoo.step"): _shampoo,
    ("pytorch_optimizer", "SOAP.step"): _soap,
}


def _adapter_for(optimizer: Optimizer) -> _Adapter:
    """Go by who wrote `step`: a subclass with its own step may not use its parent's metric."""
    kind = type(optimizer)
    if isinstance(optimizer, Optimizer):
        step = inspect.unwrap(kind.step)
        if adapter := _ADAPTERS.get((step.__module__.partition(".")[0], step.__qualname__)):
            return adapter
    raise InputError(
        f"cannot read a metric from {kind.__module__}.{kind.__qualname__}. The known optimisers "
        "are SGD, Adam, AdamW, Adagrad, RMSprop, Adafactor and Muon from torch.optim, and Shampoo "
        f"and SOAP from pytorch_optimizer. For any other, {SUPPLY_METRICS}"
    )
