"""K-FAC's metric for linear layers and attention's projections, computed from the batches.

Martens and Grosse, ICML 2015, arXiv:1503.05671.
"""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from inspect import signature
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear, multi_head_attention_forward
from torch.overrides import TorchFunctionMode

from kappastar.errors import InputError
from kappastar.families import FamilyMetric, Full
from kappastar.families.exp import product_metric
from kappastar.linalg.arrays import Array
from kappastar.torch.isolation import differentiating
from kappastar.torch.loss import LossFunction, MeanLoss, Pass
from kappastar.torch.operators import Curvature, check_curvature
from kappastar.torch.products import noise_like, pullback
from kappastar.torch.tensors import on_tensors, to_array

_PROJECTIONS = ("q_proj_weight", "k_proj_weight", "v_proj_weight")
# A sum this far below its terms is what rounding leaves when they cancel.
_CANCELLED_SUM = 1e-10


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
    of a sequence, its inputs are averaged over them first. A shift of all of attention's keys
    changes nothing, so there each position counts as an example, and B is sampled.

    Give the result to `audit` in the optimiser's place.
    """
    check_curvature(kind, damping)
    loss = MeanLoss(model, loss_fn, batches, seed)
    users: dict[str, list[nn.Module]] = {}
    for module in model.modules():
        for name, weight in module.named_parameters(recurse=False):
            if weight.requires_grad and name in _linear_weights(module):
                users.setdefault(loss.name_of(weight), []).append(module)
    metrics = {}
    for name, modules in users.items():
        if moments := _moments(loss, name, modules, kind):
            factors = _damped_factors(name, *moments, damping, kind)
            metric = product_metric(factors[::-1] if _is_transposed(modules[0]) else factors)
            metrics[name] = on_tensors(metric, [loss.parameters[name].shape])
    if not metrics:
        raise InputError(
            "the model calls no trainable torch.nn.Linear or attention layer, and K-FAC is "
            "computed only for those. For other layers, give audit() your own factors as a tuple"
        )
    return metrics


def _linear_weights(module: nn.Module) -> Sequence[str]:
    if isinstance(module, nn.MultiheadAttention):
        return ("in_proj_weight", *_PROJECTIONS)
    return ("weight",) if isinstance(module, nn.Linear) or _is_transposed(module) else ()


def _is_transposed(module: nn.Module) -> bool:
    """GPT-2's linear layer, whose weight has a row for each input."""
    return type(module).__name__ == "Conv1D" and type(module).__module__.startswith("transformers")


def _moments(
    loss: MeanLoss, name: str, modules: Sequence[nn.Module], kind: str
) -> tuple[Array, Array] | None:
    """B and A of one weight; None if the model never uses it."""
    weight = loss.variables([name])[name].detach()
    tap = _Tap(weight, weight.shape[_is_transposed(modules[0])], loss)
    with ExitStack() as stack:
        stack.enter_context(tap)
        for module in modules:
            if not isinstance(module, nn.MultiheadAttention):
                hook = module.register_forward_hook(tap.hook, with_kwargs=True, prepend=True)
                stack.enter_context(hook)
        passes = loss.passes({name: weight})
    if not tap.inputs:
        return None
    if tap.shift_cancels(passes[0]):
        offset, rows = tap.scatter, np.concatenate([x.reshape(-1, x.shape[2]) for x in tap.inputs])
    else:
        offset, rows = tap.shift, np.concatenate([x.mean(1) for x in tap.inputs])
    return Curvature(passes, [offset], kind).toarray(), rows.T @ rows / len(rows)


class _Tap(TorchFunctionMode):
    """Records what one weight multiplies, and adds two zero biases whose curvature can be B.

    `shift` is the same at all positions. `scatter` has a random sign at each, so that the terms
    between positions average out. Attention calls no layer for its projections, and is taken apart.
    """

    def __init__(self, weight: Tensor, outputs: int, loss: MeanLoss) -> None:
        super().__init__()
        self._weight, self._rng = weight, np.random.default_rng(loss.seed)
        self._batch_sizes = {batch.size for batch in loss.batches}
        with differentiating():
            self.shift, self.scatter = (weight.new_zeros(outputs).requires_grad_() for _ in "ab")
        self.inputs: list[Array] = []
        """Each by example, position and feature."""

    def hook(self, _: nn.Module, args: Any, kwargs: Any, output: Tensor) -> Tensor:
        x = np.atleast_2d(to_array(next(iter([*args, *kwargs.values()]))))
        if x.ndim > 2 and len(x) not in self._batch_sizes and x.shape[1] in self._batch_sizes:
            x = x.swapaxes(0, 1)  # PyTorch's transformers put positions first, unless told not to.
        self.inputs.append(x.reshape(len(x), -1, x.shape[-1]))
        return self._biased(output, slice(None))

    def shift_cancels(self, run: Pass) -> bool:
        with differentiating():
            together, apart = pullback(run.outputs, [self.shift, self.scatter])(
                noise_like(run.outputs)
            )
        return bool((together.abs() < _CANCELLED_SUM * apart.abs()).any())

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is multi_head_attention_forward:
            return self._attend(signature(func).bind(*args, **kwargs).arguments)
        return func(*args, **kwargs)

    def _attend(self, given: dict[str, Any]) -> tuple[Tensor, Tensor | None]:
        size, bias = given["embed_dim_to_check"], given["in_proj_bias"]
        identity = torch.eye(size).to(self._weight)
        bare: dict[str, Any] = {
            "use_separate_proj_weight": True,
            "in_proj_bias": None,
            "out_proj_bias": None,
        }
        bare |= dict.fromkeys((*_PROJECTIONS, "out_proj_weight"), identity)
        for i, role in enumerate(("query", "key", "value")):
            third = slice(i * size, (i + 1) * size)
            weight, rows = given["in_proj_weight"], third
            if given.get("use_separate_proj_weight"):
                weight, rows = given[_PROJECTIONS[i]], slice(None)
            bare[role] = self._project(
                given[role], weight, rows, bias if bias is None else bias[third]
            )
        mixed, weights = multi_head_attention_forward(**given | bare)
        projected = self._project(
            mixed, given["out_proj_weight"], slice(None), given["out_proj_bias"]
        )
        return projected, weights

    def _project(self, x: Tensor, weight: Tensor, rows: slice, bias: Tensor | None) -> Tensor:
        """Here positions come first, and there may be no axis for examples."""
        output = linear(x, weight[rows], bias)
        if weight is not self._weight:
            return output
        self.inputs.append(to_array(x).reshape(len(x), -1, x.shape[-1]).swapaxes(0, 1))
        return self._biased(output, rows)

    def _biased(self, output: Tensor, rows: slice) -> Tensor:
        signs = torch.tensor(self._rng.choice([-1.0, 1.0], (*output.shape[:-1], 1))).to(output)
        return output + self.shift[rows] + signs * self.scatter[rows]


def _damped_factors(name: str, B: Array, A: Array, damping: float, kind: str) -> list[FamilyMetric]:
    input_scale, output_scale = np.trace(A) / len(A), np.trace(B) / len(B)
    balance = (input_scale / output_scale) ** 0.5 if min(input_scale, output_scale) > 0 else 1.0
    shifted = [
        B + damping**0.5 / balance * np.eye(len(B)),
        A + damping**0.5 * balance * np.eye(len(A)),
    ]
    try:
        return [FamilyMetric.from_factors(Full(len(M)), M) for M in shifted]
    except InputError:
        other = ', or use kind="gauss-newton"' if kind == "hessian" and damping else ""
        raise InputError(
            f"a K-FAC factor of {name} is not positive definite with damping={damping:g}. "
            f"Raise the damping{other}"
        ) from None
