"""A model, its loss and its data, checked once at the door."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kappastar.errors import InputError
from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import whole_number
from kappastar.results.tables import first_few
from kappastar.runtime.memory import require_memory
from kappastar.torch.batches import FEWER_BATCHES, Batch, map_tensors, read_batches
from kappastar.torch.isolation import (
    Float64,
    WholeGraph,
    differentiating,
    evaluating,
    own_randomness,
    uncompiled,
)

LossFunction: TypeAlias = Callable[[Any, Any], Tensor]
ParameterKey: TypeAlias = str | Tensor
"""A parameter, or its name in `model.named_parameters()`."""

OWN_LOSS_REMEDY = (
    "Compute it in loss_fn from the logits, as in "
    "lambda outputs, labels: cross_entropy(outputs.logits, labels)"
)


def one_or_several(keys: Any) -> Iterable[Any]:
    return keys if isinstance(keys, Iterable) and not isinstance(keys, str | Tensor) else [keys]


@dataclass(frozen=True)
class Pass:
    """One batch's forward pass, with its graph."""

    loss: Tensor
    outputs: list[Tensor]
    """Those of the model's outputs that depend on the variables, and that the loss reads."""
    size: int
    share: float
    """The batch's share of all the examples."""
    graph_bytes: int


class MeanLoss:
    """The mean loss over some batches, as a float64 function of the model's present parameters."""

    def __init__(
        self, model: nn.Module, loss_fn: LossFunction, batches: Iterable[Any], seed: int = 0
    ) -> None:
        if not isinstance(model, nn.Module) or next(model.parameters(), None) is None:
            raise InputError("the model must be a torch.nn.Module that has parameters")
        if any(map(nn.parameter.is_lazy, model.parameters())):
            raise InputError("the model has lazy parameters. Run it on a batch first")
        if not callable(loss_fn):
            raise InputError("loss_fn must be a function loss_fn(outputs, targets)")
        self.model = model
        self.seed = whole_number(seed, "the seed", least=0)
        self.device = next(model.parameters()).device
        self._module = _ModelAndLoss(model, loss_fn)
        with own_randomness(self.device, self.seed, batches):
            self.batches = read_batches(batches, model)
        self.examples = sum(batch.size for batch in self.batches)

    @property
    def parameters(self) -> dict[str, Tensor]:
        """Tied parameters appear once, under their first name."""
        return dict(self.model.named_parameters())

    def name_of(self, key: ParameterKey) -> str:
        aliases = dict(self.model.named_parameters(remove_duplicate=False))
        wanted = aliases.get(key) if isinstance(key, str) else key
        for name, parameter in aliases.items():
            if parameter is wanted:
                if not parameter.is_floating_point() or parameter.numel() == 0:
                    raise InputError(f"{name} holds no real numbers. Leave it out of `parameters`")
                return name
        described = repr(key) if isinstance(key, str) else f"this {type(key).__name__}"
        known = first_few(aliases, 12)
        raise InputError(f"{described} is not a parameter of the model, which has {known}")

    def names_of(self, keys: ParameterKey | Iterable[ParameterKey]) -> tuple[str, ...]:
        names = tuple(dict.fromkeys(map(self.name_of, one_or_several(keys))))
        if not names:
            raise InputError("no parameters were given. Name one or more")
        return names

    def size_of(self, names: Iterable[str]) -> int:
        parameters = self.parameters
        return sum(parameters[name].numel() for name in names)

    def variables(self, names: Sequence[str]) -> dict[str, Tensor]:
        """Float64 copies of these parameters, to differentiate by."""
        parameters = self.parameters
        with differentiating():
            return {name: self._copy(parameters[name]).requires_grad_() for name in names}

    def passes(self, variables: Mapping[str, Tensor]) -> list[Pass]:
        """Run every batch, with the variables in place of their parameters."""
        with self._isolated():
            state = self._state(variables)
            first = self._run(self.batches[0], state)
            # The backward graph, which is kept too, is about as large again.
            needed = 2 * first.graph_bytes / first.share
            require_memory(needed, f"the graph of {self.examples:,} examples", FEWER_BATCHES)
            return [first, *(self._run(batch, state) for batch in self.batches[1:])]

    def after_moving(self, names: Sequence[str]) -> Callable[[Array], float]:
        """The loss as a function of a flat move of these parameters. It may be NaN or infinite."""
        with differentiating():
            state, keys = self._state({}), [f"model.{name}" for name in names]
        sizes = [state[key].numel() for key in keys]

        def value(move: Array) -> float:
            with self._isolated():
                pieces = torch.split(torch.tensor(move, device=self.device), sizes)
                moved = {
                    k: state[k] + p.view_as(state[k]) for k, p in zip(keys, pieces, strict=True)
                }
                # A model may write to its buffers, and every call must find them the same.
                moved |= {name: state[name].clone() for name, _ in self._module.named_buffers()}
                losses = (b.size * self._call(b, state | moved)[1].item() for b in self.batches)
                return sum(losses) / self.examples

        return value

    @contextmanager
    def _isolated(self) -> Iterator[None]:
        with (
            # Even for the loss alone, since a model may take derivatives of its own.
            differentiating(),
            uncompiled(),
            own_randomness(self.device, self.seed),
            # The fused kernels have no second derivative.
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.cudnn.flags(enabled=False),
        ):
            yield

    def _state(self, variables: Mapping[str, Tensor]) -> dict[str, Tensor]:
        tensors = chain(self._module.named_parameters(), self._module.named_buffers())
        state = {name: self._copy(tensor) for name, tensor in tensors}
        return state | {f"model.{name}": variable for name, variable in variables.items()}

    def _call(self, batch: Batch, state: dict[str, Tensor]) -> tuple[list[Tensor], Tensor]:
        arguments, _ = map_tensors(self._copy, (batch.inputs, batch.targets))
        copies = {id(p): state[name] for name, p in self._module.named_parameters()}
        with evaluating(self._module):
            outputs, loss = torch.func.functional_call(self._module, state, (*arguments, copies))
        _check_loss(loss)
        return outputs, loss.sum()

    def _run(self, batch: Batch, state: dict[str, Tensor]) -> Pass:
        shared = {tensor.untyped_storage().data_ptr() for tensor in state.values()}
        saved: dict[int, int] = {}

        def measure(tensor: Tensor) -> Tensor:
            if not tensor.is_sparse and tensor.untyped_storage().data_ptr() not in shared:
                saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        with WholeGraph(measure) as graph, graph.hooks:
            outputs, loss = self._call(batch, state)
        if not loss.isfinite():
            raise InputError(
                "the loss is NaN or infinite on a batch. Check the data and the weights, and leave "
                "out any batch whose targets are all ignored"
            )
        share = batch.size / self.examples
        return Pass(loss, _read_by(loss, outputs), batch.size, share, sum(saved.values()))

    def _copy(self, value: Tensor) -> Tensor:
        dtype = torch.float64 if value.is_floating_point() else value.dtype
        return value.detach().to(self.device, dtype, copy=True)


class _ModelAndLoss(nn.Module):
    """Model and loss as one module, so that a loss which reads the weights sees the copies."""

    def __init__(self, model: nn.Module, loss_fn: LossFunction) -> None:
        super().__init__()
        self.model = model
        self.loss_fn = loss_fn

    def forward(
        self, inputs: Any, targets: Any, copies: Mapping[int, Tensor]
    ) -> tuple[list[Tensor], Any]:
        with Float64(copies):
            if isinstance(inputs, Mapping):
                outputs = self.model(**inputs)
            elif type(inputs) in (tuple, list):
                outputs = self.model(*inputs)
            else:
                outputs = self.model(inputs)
            # A copy for each output keeps them apart where one is computed from another.
            outputs, tensors = map_tensors(torch.clone, outputs)
            return [z for z in tensors if z.requires_grad], self.loss_fn(outputs, targets)


def _read_by(loss: Tensor, outputs: list[Tensor]) -> list[Tensor]:
    """Hidden states and caches would only slow each product. A loss that reads none keeps all."""
    if len(outputs) < 2 or not loss.requires_grad:
        return outputs
    slopes = torch.autograd.grad(loss, outputs, retain_graph=True, allow_unused=True)
    return [z for z, slope in zip(outputs, slopes, strict=True) if slope is not None] or outputs


def _check_loss(loss: Any) -> None:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        hint = f". If it returns outputs.loss, the model had no labels. {OWN_LOSS_REMEDY}"
        raise InputError(
            f"loss_fn must return a tensor with one number, the batch's mean loss, not {found}"
            + (hint if loss is None else "")
        )
