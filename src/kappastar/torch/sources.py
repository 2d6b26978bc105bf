"""Metrics from wherever the user keeps them, for one parameter or for several together."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from math import prod
from operator import mul
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.optim import Optimizer

from kappastar.errors import InputError
from kappastar.families import Diagonal, ExpFamily, FamilyMetric, Full, Metric, as_metric
from kappastar.families.exp import product_metric, sum_metric, sum_of
from kappastar.linalg.arrays import Array
from kappastar.torch.adapters import NoMetricError, Reading, group_of, read
from kappastar.torch.loss import MeanLoss
from kappastar.torch.rotated import RotatedMetric
from kappastar.torch.shapes import identity_metric
from kappastar.torch.tensors import on_tensors, to_array

MetricSource: TypeAlias = (
    Optimizer | Sequence[Optimizer] | Mapping[Any, Any] | Callable[[torch.Tensor], Any]
)
"""Optimisers, a dict from parameters or their names to metrics, or a function of a parameter."""


def source_name(source: MetricSource) -> str:
    if isinstance(source, Sequence):
        return " and ".join(dict.fromkeys(map(source_name, source)))
    return type(source).__name__ if isinstance(source, Optimizer) else "the supplied metric"


class MetricReader:
    """Reads a source as it is now."""

    def __init__(self, source: MetricSource, loss: MeanLoss) -> None:
        if isinstance(source, Mapping):
            source = {loss.name_of(key): metric for key, metric in source.items()}
        self._source, self._parameters = source, loss.parameters

    def reading(self, names: Sequence[str]) -> Reading:
        readings = []
        for name in names:
            try:
                readings.append(self._read_one(name))
            except NoMetricError as error:
                raise type(error)(f"{name}: {error}") from None
        reading = readings[0] if len(readings) == 1 else _joined(readings)
        shapes = [self._parameters[name].shape for name in names]
        return replace(reading, metric=on_tensors(reading.metric, shapes))

    def _read_one(self, name: str) -> Reading:
        source, parameter = self._source, self._parameters[name]
        if isinstance(source, list | tuple) and source:
            # If none of them trains it, the first one's error says so.
            return read(next((o for o in source if group_of(o, parameter)), source[0]), parameter)
        if isinstance(source, Mapping):
            given = source.get(name)
        elif callable(source) and not isinstance(source, torch.nn.Module | type):
            given = source(parameter)
        else:
            return read(source, parameter)  # type: ignore[arg-type]
        if given is None:
            raise NoMetricError("no metric was supplied for it. Supply one, or leave it out")
        metric = _as_metric(given, parameter.shape, f"the metric for {name}")
        unrotated = metric.inner if isinstance(metric, RotatedMetric) else metric
        return Reading(metric, unrotated.family)


def _as_metric(given: Any, shape: Sequence[int], name: str) -> Metric:
    """A metric, diagonal entries, a full matrix, or a tuple of Kronecker factors."""
    if isinstance(given, Metric):
        metric = given
    elif isinstance(given, tuple):
        metric = product_metric([_factor(_numbers(factor, name), name) for factor in given])
        sizes, axes = [len(f) for f in given if len(f) > 1], [n for n in shape if n > 1]
        if _are_misordered(sizes, axes):
            raise InputError(
                f"{name} has factors of sizes {sizes}, but the parameter has shape {list(shape)}. "
                "Give them in the order of its axes"
            )
    else:
        entries = _numbers(given, name)
        metric = _factor(entries.ravel() if entries.shape == tuple(shape) else entries, name)
    if metric.shape[0] != prod(shape):
        raise InputError(f"{name} has size {metric.shape[0]}, but it must have size {prod(shape)}")
    return metric


def _are_misordered(sizes: list[int], axes: list[int]) -> bool:
    """Whether factors fit only in another order. One may span several axes, as K-FAC's do."""
    cuts = set(accumulate(axes, mul))
    fits, fits_reversed = (set(accumulate(order, mul)) <= cuts for order in (sizes, sizes[::-1]))
    return not fits and (fits_reversed or sorted(sizes) == sorted(axes))


def _numbers(given: Any, name: str) -> Any:
    """An array that keeps a low precision's type, by which its asymmetry is judged."""
    try:
        entries = to_array(given)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be a kappastar metric, a tensor, or a tuple of Kronecker factors, "
            f"not {type(given).__name__}"
        ) from None
    narrow = getattr(getattr(given, "dtype", None), "itemsize", 8) < 8
    return entries.astype(np.float32) if narrow else entries


def _factor(entries: Array, name: str) -> FamilyMetric:
    if entries.ndim == 1:
        return as_metric(Diagonal(len(entries)), entries, name)
    if entries.ndim != 2 or entries.shape[0] != entries.shape[1]:
        raise InputError(
            f"{name} has shape {entries.shape}. Give diagonal entries in the parameter's shape, a "
            "square matrix, or a tuple with a vector or a square matrix for each axis"
        )
    return as_metric(Full(len(entries)), entries, name)


def _joined(readings: Sequence[Reading]) -> Reading:
    """The block-diagonal metric. Step sizes leave one tensor's κ alone, but here they matter."""
    if not all(reading.step_size_is_known for reading in readings):
        raise InputError(
            "a joint metric needs the length of Adafactor's step, which it clipped by a gradient "
            "that is now cleared or zero. Read the metric between step() and zero_grad()"
        )
    steps = np.array([reading.step_size for reading in readings])
    if steps.min() <= 0 < steps.max():
        raise InputError(
            "some of these parameters have a learning rate of 0, so they have no joint metric. "
            "Audit them apart"
        )
    scales = steps.max() / steps if steps.max() > 0 else np.ones(len(steps))
    metrics = [r.metric.scaled(float(scale)) for r, scale in zip(readings, scales, strict=True)]
    inner = _block_diagonal([getattr(m, "inner", m) for m in metrics])
    metric: Metric = inner
    if any(isinstance(m, RotatedMetric) for m in metrics):
        rotations = [getattr(m, "rotation", None) or identity_metric(m.shape[0]) for m in metrics]
        metric = RotatedMetric(inner, _block_diagonal(rotations))
    unseen = [np.zeros(r.family.size, bool) if r.unseen is None else r.unseen for r in readings]
    return Reading(
        metric,
        sum_of([r.family for r in readings if isinstance(r.family, ExpFamily)]),
        float(steps.max()),
        np.concatenate(unseen),
        any(reading.family_is_partial for reading in readings),
        next((reading.note for reading in readings if reading.note), None),
    )


def _block_diagonal(metrics: Sequence[Metric]) -> FamilyMetric:
    members = [metric for metric in metrics if isinstance(metric, FamilyMetric)]
    if len(members) < len(metrics):
        raise InputError("low-rank metrics cannot be joined. Audit those parameters apart")
    return sum_metric(members)
