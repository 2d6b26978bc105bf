"""What Stan writes beside the draws of its parameters: warm-up draws, and columns of its own."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from kappastar.errors import InputError

Line: TypeAlias = tuple[int, str]  # its number in the file, and its text

_END_OF_WARM_UP = "# Adaptation terminated"
_SETTING = re.compile(r"#\s*(\w+)\s*=\s*(\d{1,12}|true|false)\b")
_NAME = re.compile(r"\b(?!nan\b|inf\b)[a-z]", re.IGNORECASE)  # only a header has such a word
# What R's posterior package and ArviZ add to the draws. Stan's own columns end in two underscores.
_BOOKKEEPING = {".chain", ".iteration", ".draw", "chain", "draw"}


def after_warm_up(before: Sequence[str], run: list[Line], after: Sequence[str]) -> list[Line]:
    """A run of lines without its warm-up draws, given the comments on either side of it."""
    if after and after[0].startswith(_END_OF_WARM_UP):
        return [line for line in run if _NAME.search(line[1])]
    # Nothing marks the end of warm-up in a diagnostic file, so its draws have to be counted.
    settings = {match[1]: match[2] for match in map(_SETTING.match, before) if match}
    if settings.get("save_warmup") not in ("1", "true"):
        return run
    header = run[:1] if _NAME.search(run[0][1]) else []
    draws = run[len(header) :]
    warm_up = _saved(settings, "num_warmup") or _saved(settings, "warmup")  # CmdStan's or RStan's
    if len(draws) == _saved(settings, "num_samples"):  # it has been removed already
        return run
    if len(draws) <= warm_up:
        raise InputError(f"it ends within its {warm_up:,} warm-up draws. Let the sampler finish.")
    return header + draws[warm_up:]


def parameter_columns(names: Sequence[str]) -> list[int]:
    kept = [i for i, name in enumerate(names) if not (name.endswith("__") or name in _BOOKKEEPING)]
    if not kept:
        raise InputError("there are only the sampler's own columns. Give the parameters too.")
    # A diagnostic file follows the unconstrained parameters with momenta and gradients.
    third = kept[: len(kept) // 3]
    diagnostic = [prefix + names[i] for prefix in ("", "p_", "g_") for i in third]
    return third if diagnostic == [names[i] for i in kept] else kept


def _saved(settings: Mapping[str, str], iterations: str) -> int:
    """How many of those iterations are left after thinning."""
    numbers = {name: int(value) for name, value in settings.items() if value.isdecimal()}
    return math.ceil(numbers.get(iterations, 0) / (numbers.get("thin") or 1))
