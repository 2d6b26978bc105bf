"""A user's data, read once, whatever structures hold its tensors."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, fields, is_dataclass
from inspect import signature
from typing import Any

from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from kappastar.errors import InputError
from kappastar.runtime.memory import require_memory

# Every product with the curvature visits every batch, and an endless stream must end somewhere.
_MOST_BATCHES = 4096
FEWER_BATCHES = "Give a few batches, as in itertools.islice(loader, 8)"


@dataclass(frozen=True)
class Batch:
    inputs: Any
    targets: Any
    size: int


def read_batches(batches: Iterable[Any], model: nn.Module) -> list[Batch]:
    """One batch may stand for a list of it."""
    is_pair = isinstance(batches, tuple | list) and batches and isinstance(batches[0], Tensor)
    if is_pair or isinstance(batches, Mapping):
        batches = [batches]
    if not isinstance(batches, Iterable):
        raise InputError("batches must be a DataLoader, or a list of (inputs, targets) pairs")
    read, stored = [], 0
    for count, item in enumerate(batches):
        if count == _MOST_BATCHES:
            raise InputError(f"there are more than {_MOST_BATCHES:,} batches. {FEWER_BATCHES}")
        batch = _read_batch(item, model)
        stored += sum(8 * tensor.numel() for tensor in _tensors(item))
        require_memory(stored, "holding the batches", FEWER_BATCHES)
        if batch.size:
            read.append(batch)
    if not read:
        raise InputError(
            "the batches hold no examples. Give at least one (inputs, targets) pair; a generator "
            "that was read before is empty, so make a list of it"
        )
    return read


def _read_batch(item: Any, model: nn.Module) -> Batch:
    if isinstance(item, Mapping) and "labels" in item:
        inputs, targets = dict(item), item["labels"]
        # A model that asks for the labels may need them, as a decoder does for its inputs.
        if "labels" not in signature(model.forward).parameters:
            del inputs["labels"]
    elif isinstance(item, tuple | list) and len(item) == 2:
        inputs, targets = item
        inputs = dict(inputs) if isinstance(inputs, Mapping) else inputs
    else:
        raise InputError(
            'each batch must be a pair (inputs, targets) or a dict with "labels", not this '
            f"{type(item).__name__}. In a pair, put several inputs in a tuple or a dict, and None "
            "where there are no targets"
        )
    first = next((tensor for tensor in _tensors([inputs, targets]) if tensor.ndim), None)
    if first is None:
        raise InputError("a batch holds no tensor. Convert its arrays with torch.as_tensor")
    return Batch(inputs, targets, len(first))


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _tensors(item)
    elif is_dataclass(value):
        yield from _tensors([getattr(value, field.name) for field in fields(value)])


def map_tensors(function: Callable[[Tensor], Tensor], value: Any) -> tuple[Any, list[Tensor]]:
    """A copy of a structure of any type, with the function applied to its tensors; and those."""
    images = {id(tensor): function(tensor) for tensor in _tensors(value)}

    class Hidden(TorchFunctionMode):
        """Meets the tensors inside other objects, such as a transformer's cache."""

        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if func is Tensor.__deepcopy__:
                return images.setdefault(id(args[0]), function(args[0]))
            return func(*args, **kwargs or {})

    with Hidden():
        copy = deepcopy(value, dict(images))
    return copy, list(images.values())
