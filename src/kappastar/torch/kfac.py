"""K-FAC's metric for linear layers, computed from the batches."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from kappastar.errors import InputError
from kappastar.families import FamilyMetric, Full
from kappastar.linalg.arrays import Array
from kappastar.torch.adapters import to_array
from kappastar.torch.isolation import differentiating
from kappastar.torch.operators import Curvature, check_curvature
from kappastar.torch.problem import LossFunction, Problem
from kappastar.torch.shapes import product_metric


def kfac_metrics(
    model: nn.Module,
    loss_fn: LossFunction,
    batches: Iterable[Any],
    *,
    kind: str = "gauss-newton",
    damping: float = 1e-3,
    seed: int = 0,
) -> dict[str, FamilyMetric]:
    """The metric (B + √damping/π · I) ⊗ (A + π√damping · I) of each trainable linear weight.

    A is the second moment of the layer's inputs and B the curvature in its outputs, exact rather
    than sampled; π² is the ratio of their mean eigenvalues. Where a layer acts at many positions
    of a sequence, its inputs are averaged over them first. Give the result to `audit` in the
    optimiser's place.
    """
    check_curvature(kind, damping)
    problem = Problem(model, loss_fn, batches, seed)
    layers: dict[str, list[nn.Linear]] = {}
    for module in model.modules():
        weight = dict(module.named_parameters(recurse=False)).get("weight")
        if isinstance(module, nn.Linear) and weight is not None and weight.requires_grad:
            layers.setdefault(problem.name_of(weight), []).append(module)
    metrics = {}
    for name, sharing in layers.items():
        if factors := _factors(problem, sharing, kind):
            metrics[name] = _damped_product(name, *factors, damping)
    if not metrics:
        raise InputError(
            "the model calls no trainable torch.nn.Linear layer, and K-FAC is computed only for "
            "those. For other layers, give audit() your own factors as a tuple"
        )
    return metrics


def _factors(
    problem: Problem, layers: Sequence[nn.Linear], kind: str
) -> tuple[Array, Array] | None:
    """B and A of the layers that share one weight; None if the model never calls them."""
    with differentiating():
        # B is the curvature of a bias, which the layer need not have.
        offset = torch.zeros(
            layers[0].out_features, dtype=torch.float64, device=problem.device, requires_grad=True
        )
    inputs: list[Array] = []

    def observe(_: nn.Module, args: Any, kwargs: Any, output: Tensor) -> Tensor:
        rows = np.atleast_2d(to_array(args[0] if args else kwargs["input"]))
        inputs.append(rows.reshape(len(rows), -1, rows.shape[-1]).mean(1))
        return output + offset

    hooks = [
        layer.register_forward_hook(observe, with_kwargs=True, prepend=True) for layer in layers
    ]
    try:
        passes = problem.passes({})
    finally:
        for hook in hooks:
            hook.remove()
    if not inputs:
        return None
    rows = np.concatenate(inputs)
    return Curvature(passes, [offset], kind).toarray(), rows.T @ rows / len(rows)


def _damped_product(name: str, B: Array, A: Array, damping: float) -> FamilyMetric:
    input_scale, output_scale = np.trace(A) / len(A), np.trace(B) / len(B)
    balance = (input_scale / output_scale) ** 0.5 if min(input_scale, output_scale) > 0 else 1.0
    shifted = [
        B + damping**0.5 / balance * np.eye(len(B)),
        A + damping**0.5 * balance * np.eye(len(A)),
    ]
    try:
        return product_metric([FamilyMetric.from_factors(Full(len(M)), M) for M in shifted])
    except InputError:
        raise InputError(
            f"a K-FAC factor of {name} is not positive definite with damping={damping:g}. "
            'Raise the damping, or use kind="gauss-newton"'
        ) from None
