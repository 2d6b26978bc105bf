"""Running a user's model in float64 without leaving a trace on it."""

import random
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

_NARROWING = (torch.Tensor.float, torch.Tensor.half, torch.Tensor.bfloat16)


def _map_nested(function: Callable[[Any], Any], value: Any) -> Any:
    """Apply a function to everything inside tuples, lists and dicts."""
    if type(value) in (tuple, list):
        return type(value)(_map_nested(function, item) for item in value)
    if type(value) is dict:
        return {key: _map_nested(function, item) for key, item in value.items()}
    return function(value)


class Float64(TorchFunctionMode):
    """Keeps all arithmetic in float64, even where a model casts or holds plain float32 tensors.

    copies: what stands for each parameter, by its `id`, where a list or a closure still holds it.
    """

    def __init__(self, copies: Mapping[int, torch.Tensor]) -> None:
        super().__init__()
        self._copies = copies

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        func = torch.Tensor.double if func in _NARROWING else func
        args, named = _map_nested(
            lambda x: _widen(self._copies.get(id(x), x)), (args, kwargs or {})
        )
        return _widen(func(*args, **named))


def _widen(value: Any) -> Any:
    if isinstance(value, torch.dtype) and value.is_floating_point:
        return torch.float64
    if isinstance(value, torch.Tensor) and value.is_floating_point():
        return value.double()
    return value


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Evaluation mode; afterwards every module's attributes are back, caches included.

    So are its parameters: `functional_call` leaves its own in a module that is listed twice.
    """
    modules = list(model.modules())
    held = (value for module in modules for value in (vars(module), *vars(module).values()))
    saved = [(table, dict(table)) for table in held if type(table) in (dict, OrderedDict)]
    try:
        for module in modules:
            # Not `eval()`, which some modules override to merge weights in place.
            module.training = False
            if isinstance(module, nn.Embedding):
                module.sparse = False
        yield
    finally:
        for table, entries in saved:
            table.clear()
            table.update(entries)


def uncompiled() -> AbstractContextManager[object]:
    """A compiled graph has no second derivative. Before 2.6, PyTorch cannot set it aside."""
    return getattr(torch.compiler, "set_stance", nullcontext)("force_eager")


class WholeGraph(TorchFunctionMode):
    """Keeps what the backward pass needs, even under a checkpoint.

    A checkpoint would compute it again later, from the model's own weights and in its own mode.
    """

    def __init__(self, pack: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.hooks = torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with self.hooks:  # The innermost hooks are those that count.
            return func(*args, **kwargs or {})


@contextmanager
def own_randomness(device: torch.device, seed: int, loader: Any = None) -> Iterator[None]:
    """Seed Python's, NumPy's and PyTorch's generators, then put them and a loader's own back."""
    sampler = getattr(getattr(loader, "batch_sampler", None), "sampler", None)
    owners = (loader, getattr(loader, "sampler", None), sampler)
    found = (getattr(owner, "generator", None) for owner in owners)
    generators = [(g, g.get_state()) for g in found if isinstance(g, torch.Generator)]
    # Data sets draw from NumPy's global generator, so that is the one to protect.
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    accelerators = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(accelerators, device_type=device.type):
            random.seed(seed)
            np.random.seed(seed % 2**32)  # noqa: NPY002
            torch.default_generator.manual_seed(seed % 2**64)
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
        for generator, state in generators:
            generator.set_state(state)


@contextmanager
def differentiating() -> Iterator[None]:
    """Autograd on, whatever the caller's mode."""
    with torch.inference_mode(False), torch.enable_grad():
        yield
