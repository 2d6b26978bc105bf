"""Metrics that take a gradient as PyTorch holds it, and answer in its shape, type and place."""

from collections.abc import Sequence
from math import prod
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np
import torch

from kappastar.errors import InputError
from kappastar.families import FamilyMetric, Metric
from kappastar.linalg.arrays import Apply, Array, Mask
from kappastar.torch.rotated import RotatedMetric

Shapes: TypeAlias = Sequence[Sequence[int]]
_Metric = TypeVar("_Metric", bound=Metric)


def to_array(values: Any) -> Array:
    """A float64 copy of a tensor of any type, on any device."""
    if isinstance(values, torch.Tensor):
        values = values.detach().to_dense().cpu().double().numpy()
    return np.array(values, dtype=np.float64)


def on_tensors(metric: _Metric, shapes: Shapes, kept: Mask | None = None) -> _Metric:
    """The same metric, for parameters of these shapes. It may cover only the `kept` weights."""
    shaped: _OnTensors
    if isinstance(metric, FamilyMetric):
        shaped = ParameterMetric(metric.family, metric.frame)
    elif isinstance(metric, RotatedMetric):
        shaped = RotatedParameterMetric(metric.inner, metric.rotation)
    else:
        return metric
    shaped.shapes = [tuple(shape) for shape in shapes]
    shaped.kept = np.ones(metric.shape[0], bool) if kept is None else kept
    is_same = isinstance(metric, _OnTensors) and metric.shapes == shaped.shapes
    return metric if is_same else cast(_Metric, shaped)


class _OnTensors(Metric):
    """`solve` and `@` take a parameter's gradient, or for a joint row a list of them."""

    shapes: list[tuple[int, ...]]
    kept: Mask

    def solve(self, B: Any) -> Any:
        return self._applied(super().solve, B)

    def __matmul__(self, X: Any) -> Any:
        return self._applied(super().__matmul__, X)

    def scaled(self, scale: float) -> Any:
        return on_tensors(super().scaled(scale), self.shapes, self.kept)  # type: ignore[safe-super]

    def _applied(self, apply: Apply, given: Any) -> Any:
        if isinstance(given, list | tuple) and [np.shape(g) for g in given] == self.shapes:
            flat = self._padded(apply, np.concatenate([to_array(g).ravel() for g in given]))
            ends = np.cumsum([prod(shape) for shape in self.shapes])
            return list(map(_like, given, np.split(flat, ends[:-1])))
        array = to_array(given) if isinstance(given, torch.Tensor) else np.asarray(given)
        if array.shape[:1] == self.shape[:1] and array.ndim <= 2 and [array.shape] != self.shapes:
            return _like(given, apply(array))
        if given is not None and ([array.shape] == self.shapes or array.shape == self.kept.shape):
            return _like(given, self._padded(apply, array.ravel()))
        wanted = " and ".join(map(str, self.shapes))
        if given is None:
            raise InputError(f"the gradient of shape {wanted} is None. Call loss.backward() first")
        raise InputError(
            f"this metric is for {'a list of ' * (len(self.shapes) > 1)}shape {wanted}, or "
            f"{self.shape[0]} rows, not shape {array.shape}. Give its own parameter's gradient"
        )

    def _padded(self, apply: Apply, flat: Array) -> Array:
        """Weights that the metric leaves out get zero."""
        image = apply(flat[self.kept])
        padded = np.zeros(len(flat), image.dtype)
        padded[self.kept] = image
        return padded


class ParameterMetric(_OnTensors, FamilyMetric):
    pass


class RotatedParameterMetric(_OnTensors, RotatedMetric):
    pass


def _like(given: Any, values: Array) -> Any:
    values = values.reshape(np.shape(given))
    if not isinstance(given, torch.Tensor):
        return values
    dtype = given.dtype if given.is_floating_point() else torch.float64
    return torch.from_numpy(values).to(given.device, dtype)
