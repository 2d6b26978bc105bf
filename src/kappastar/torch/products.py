"""Products with the curvature of one batch, by differentiating a graph that is built once.

With outputs z(θ), J = ∂z/∂θ and a loss ℓ(z), the Gauss-Newton matrix is Jᵀ ∇²ℓ J. The empirical
Fisher has one outer product of ∇ℓ for each example in place of ∇²ℓ.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import torch
from torch import Tensor

from kappastar.errors import InputError
from kappastar.torch.loss import OWN_LOSS_REMEDY, Pass

LinearMap: TypeAlias = Callable[[Sequence[Tensor]], list[Tensor]]

# Far above float64's rounding in a deep network, and far below a missing term.
_ADJOINT_TOLERANCE = 1e-8


def pullback(outputs: Sequence[Tensor], inputs: Sequence[Tensor], keep: bool = False) -> LinearMap:
    """v ↦ (∂outputs/∂inputs)ᵀ v, which is zero where nothing depends on an input."""
    live = [i for i, output in enumerate(outputs) if output.requires_grad]

    def apply(vectors: Sequence[Tensor]) -> list[Tensor]:
        images: Sequence[Tensor | None] = [None] * len(inputs)
        if live and inputs:
            images = torch.autograd.grad(
                [outputs[i] for i in live],
                inputs,
                [vectors[i] for i in live],
                retain_graph=True,
                create_graph=keep,
                allow_unused=True,
            )
        pairs = zip(images, inputs, strict=True)
        return [torch.zeros_like(x) if image is None else image for image, x in pairs]

    return apply


def hessian(run: Pass, variables: Sequence[Tensor]) -> LinearMap:
    return pullback(_gradient(run.loss, variables), variables)


def gauss_newton(run: Pass, variables: Sequence[Tensor]) -> LinearMap:
    return _through_outputs(run, variables, hessian(run, run.outputs))


def empirical_fisher(run: Pass, variables: Sequence[Tensor]) -> LinearMap:
    slopes = [slope.detach() for slope in _gradient(run.loss, run.outputs)]
    _check_not_own_loss(run)
    if any(slope.any() and slope.shape[:1] != (run.size,) for slope in slopes):
        raise InputError(
            "the empirical Fisher needs the model's outputs to have one row for each example. "
            'Reshape them inside loss_fn instead, or use "gauss-newton"'
        )
    used = [i for i, slope in enumerate(slopes) if slope.any()]

    def outer_products(vectors: Sequence[Tensor]) -> list[Tensor]:
        images = [torch.zeros_like(slope) for slope in slopes]
        along = sum((slopes[i] * vectors[i]).reshape(run.size, -1).sum(1) for i in used)
        for i in used:
            # The mean loss has put 1/size in both slopes, where the Fisher has it once.
            images[i] = run.size * torch.einsum("n,n...->n...", along, slopes[i])
        return images

    return _through_outputs(run, variables, outer_products)


KINDS = {"gauss-newton": gauss_newton, "hessian": hessian, "empirical-fisher": empirical_fisher}


def check_second_derivatives(run: Pass, variables: Sequence[Tensor]) -> None:
    """Test ⟨u, Jv⟩ = ⟨Jᵀu, v⟩, since autograd can drop a term that it cannot differentiate."""
    u, v = noise_like(run.outputs), noise_like(variables)
    remedy = "Replace that operation, or name only the layers after it in `parameters`"
    try:
        forward = _pushforward(run.outputs, variables)(v)
    except RuntimeError as error:
        cause = str(error).rstrip(".")
        raise InputError(f"the model has no second derivative: {cause}. {remedy}") from None
    backward = pullback(run.outputs, variables)(u)
    terms = [a * b for a, b in zip([*u, *backward], [*forward, *(-x for x in v)], strict=True)]
    # The 1 is for weights that cancel out of the outputs, and leave only rounding in the terms.
    scale = sum(float(term.norm()) for term in terms) + 1
    if abs(sum(float(term.sum()) for term in terms)) > _ADJOINT_TOLERANCE * scale:
        raise InputError(f"the model's backward pass cannot be differentiated. {remedy}")


def check_curved_loss(passes: Sequence[Pass], kind: str) -> None:
    """Refuse a loss with no second derivative, or that leaves Gauss-Newton only its damping."""
    images = (hessian(run, run.outputs)(noise_like(run.outputs)) for run in passes)
    try:
        is_curved = any(z.any() for zs in images for z in zs)
    except RuntimeError as error:
        cause = str(error).rstrip(".")
        raise InputError(
            f'the loss has no second derivative: {cause}. Use kind="empirical-fisher"'
        ) from None
    if kind == "gauss-newton" and any(run.outputs for run in passes) and not is_curved:
        _check_not_own_loss(passes[0])
        raise InputError(
            "the loss is linear in the model's outputs, so its Gauss-Newton curvature is zero. "
            "After a log-softmax, give cross_entropy in place of nll_loss: the value is the same. "
            'Otherwise use kind="empirical-fisher" or "hessian"'
        )


def _check_not_own_loss(run: Pass) -> None:
    if run.outputs and all(output.ndim == 0 for output in run.outputs):
        raise InputError(
            "the loss is computed inside the model, as outputs.loss is, so it cannot be told "
            f'apart from the network. {OWN_LOSS_REMEDY}. Or use kind="hessian"'
        )


def noise_like(tensors: Sequence[Tensor]) -> list[Tensor]:
    generator = torch.Generator().manual_seed(0)
    return [torch.randn(t.shape, generator=generator, dtype=t.dtype).to(t) for t in tensors]


def _gradient(loss: Tensor, inputs: Sequence[Tensor]) -> list[Tensor]:
    return pullback([loss], inputs, keep=True)([torch.ones_like(loss)])


def _pushforward(outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> LinearMap:
    """v ↦ Jv. As Jᵀu is linear in u its pullback is J, and no forward pass need be repeated."""
    probes = [torch.zeros_like(output, requires_grad=True) for output in outputs]
    return pullback(pullback(outputs, inputs, keep=True)(probes), probes)


def _through_outputs(run: Pass, variables: Sequence[Tensor], middle: LinearMap) -> LinearMap:
    """v ↦ Jᵀ middle J v."""
    forward, backward = _pushforward(run.outputs, variables), pullback(run.outputs, variables)
    return lambda vectors: backward(middle(forward(vectors)))
