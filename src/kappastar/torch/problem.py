"""A model, its loss and its data, checked once at the door."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, fields, is_dataclass
from itertools import chain, islice
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from kappastar.errors import InputError
from kappastar.families.base import whole_number
from kappastar.linalg.memory import require_memory
from kappastar.torch.isolation import (
    Float64,
    differentiating,
    evaluating,
    own_randomness,
)

LossFunction: TypeAlias = Callable[[Any, Any], Tensor]
ParameterKey: TypeAlias = str | Tensor
"""A parameter, or its name in `model.named_parameters()`."""

# Every product with the curvature visits every batch, and an endless stream must end somewhere.
_MOST_BATCHES = 4096
_FEWER_BATCHES = "Give a few batches, as in itertools.islice(loader, 8)"


@dataclass(frozen=True)
class Batch:
    inputs: Any
    targets: Any
    size: int


@dataclass(frozen=True)
class Pass:
    """One batch's forward pass, with its graph."""

    loss: Tensor
    outputs: list[Tensor]
    """Those of the model's outputs that depend on the variables."""
    size: int
    share: float
    """The batch's share of all the examples."""
    graph_bytes: int


class Problem:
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
        self._objective = _Objective(model, loss_fn)
        with own_randomness(self.device, seed, batches):
            self.batches = _read_batches(batches)
        self.examples = sum(batch.size for batch in self.batches)

    @property
    def parameters(self) -> dict[str, Tensor]:
        """Tied parameters appear once, under their first name."""
        return dict(self.model.named_parameters())

    def name_of(self, key: ParameterKey) -> str:
        aliases = dict(self.model.named_parameters(remove_duplicate=False))
        wanted = aliases.get(key) if isinstance(key, str) else key
        for name, parameter in self.parameters.items():
            if parameter is wanted:
                if not parameter.is_floating_point() or parameter.numel() == 0:
                    raise InputError(f"{name} holds no real numbers. Leave it out of `parameters`")
                return name
        described = repr(key) if isinstance(key, str) else f"this {type(key).__name__}"
        known = ", ".join(islice(aliases, 12)) + (", …" if len(aliases) > 12 else "")
        raise InputError(f"{described} is not a parameter of the model, which has {known}")

    def names_of(self, keys: ParameterKey | Iterable[ParameterKey]) -> tuple[str, ...]:
        several = isinstance(keys, Iterable) and not isinstance(keys, str | Tensor)
        listed: Any = keys if several else [keys]
        names = tuple(dict.fromkeys(self.name_of(key) for key in listed))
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
        """Run every batch in evaluation mode, with the variables in place of their parameters."""
        objective = self._objective
        with (
            differentiating(),
            evaluating(objective),
            own_randomness(self.device, self.seed),
            # The fused kernels have no second derivative.
            sdpa_kernel(SDPBackend.MATH),
            torch.backends.cudnn.flags(enabled=False),
        ):
            tensors = chain(objective.named_parameters(), objective.named_buffers())
            state = {name: self._copy(tensor) for name, tensor in tensors}
            state |= {f"model.{name}": variable for name, variable in variables.items()}
            first = self._run(self.batches[0], state)
            # The backward graph, which is kept too, is about as large again.
            needed = 2 * first.graph_bytes / first.share
            require_memory(needed, f"the graph of {self.examples:,} examples", _FEWER_BATCHES)
            return [first, *(self._run(batch, state) for batch in self.batches[1:])]

    def _run(self, batch: Batch, state: dict[str, Tensor]) -> Pass:
        shared = {tensor.untyped_storage().data_ptr() for tensor in state.values()}
        saved: dict[int, int] = {}

        def measure(tensor: Tensor) -> Tensor:
            if not tensor.is_sparse and tensor.untyped_storage().data_ptr() not in shared:
                saved[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
            return tensor.detach()

        arguments = _with_tensors(self._copy, (batch.inputs, batch.targets))
        with torch.autograd.graph.saved_tensors_hooks(measure, lambda tensor: tensor):
            outputs, loss = torch.func.functional_call(self._objective, state, arguments)
        _check_loss(loss)
        return Pass(
            loss.sum(), outputs, batch.size, batch.size / self.examples, sum(saved.values())
        )

    def _copy(self, value: Tensor) -> Tensor:
        dtype = torch.float64 if value.is_floating_point() else value.dtype
        return value.detach().to(self.device, dtype, copy=True)


class _Objective(nn.Module):
    """Model and loss as one module, so that a loss which reads the weights sees the copies."""

    def __init__(self, model: nn.Module, loss_fn: LossFunction) -> None:
        super().__init__()
        self.model = model
        self.loss_fn = loss_fn

    def forward(self, inputs: Any, targets: Any) -> tuple[list[Tensor], Any]:
        with Float64():
            if isinstance(inputs, Mapping):
                outputs = self.model(**inputs)
            else:
                outputs = (
                    self.model(*inputs) if type(inputs) in (tuple, list) else self.model(inputs)
                )
            # A copy for each output keeps them apart where one is computed from another.
            outputs = _with_tensors(torch.clone, outputs)
            varying = {id(z): z for z in _tensors(outputs) if z.requires_grad}
            return list(varying.values()), self.loss_fn(outputs, targets)


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)
    elif is_dataclass(value):
        yield from _tensors([getattr(value, field.name) for field in fields(value)])


def _with_tensors(function: Callable[[Tensor], Tensor], value: Any) -> Any:
    """A copy of a structure of any type, with the function applied to its tensors."""
    return deepcopy(value, {id(tensor): function(tensor) for tensor in _tensors(value)})


def _read_batches(batches: Iterable[Any]) -> list[Batch]:
    if isinstance(batches, tuple | list) and batches and isinstance(batches[0], Tensor):
        batches = [batches]
    if not isinstance(batches, Iterable):
        raise InputError("batches must be a DataLoader, or a list of (inputs, targets) pairs")
    read, stored = [], 0
    for count, item in enumerate(batches):
        if count == _MOST_BATCHES:
            raise InputError(f"there are more than {_MOST_BATCHES:,} batches. {_FEWER_BATCHES}")
        batch = _read_batch(item)
        stored += sum(8 * tensor.numel() for tensor in _tensors(item))
        require_memory(stored, "holding the batches", _FEWER_BATCHES)
        if batch.size:
            read.append(batch)
    if not read:
        raise InputError(
            "the batches hold no examples. Give at least one (inputs, targets) pair; a generator "
            "that was read before is empty, so make a list of it"
        )
    return read


def _read_batch(item: Any) -> Batch:
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise InputError(
            f"each batch must be a pair (inputs, targets), not this {type(item).__name__}. Put "
            "several inputs in a tuple or a dict, and None where there are no targets"
        )
    inputs, targets = item
    inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    first = next((tensor for tensor in _tensors([inputs, targets]) if tensor.ndim), None)
    if first is None:
        raise InputError("a batch holds no tensor. Convert its arrays with torch.as_tensor")
    return Batch(inputs, targets, len(first))


def _check_loss(loss: Any) -> None:
    if not isinstance(loss, Tensor) or loss.numel() != 1:
        found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
        raise InputError(
            f"loss_fn must return a tensor with one number, the batch's mean loss, not {found}"
        )
    if not loss.isfinite():
        raise InputError("the loss is NaN or infinite on a batch. Check the data and the weights")
