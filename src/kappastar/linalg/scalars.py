"""The checks on a single number that a user gives, such as a count or a tolerance."""

import math
from numbers import Integral, Real
from typing import Any

from kappastar.errors import InputError


def whole_number(value: Any, name: str, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def positive(value: Any, name: str) -> float:
    value = _item(value)
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise InputError(f"{name} must be a finite number above 0, not {value!r}")
    return float(value)


def at_least(value: Any, name: str, least: float = 0, *, or_infinite: bool = False) -> float:
    value = _item(value)
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and least <= value and (or_infinite or value < math.inf)):
        finite, or_inf = ("", ", or inf") if or_infinite else ("finite ", "")
        raise InputError(
            f"{name} must be a {finite}number of at least {least}{or_inf}, not {value!r}"
        )
    return float(value)


def upper_bound(value: Any, name: str) -> float:
    """A bound on a length, which is infinite if there is none."""
    return at_least(value, name, or_infinite=True)


def probability(value: float, name: str) -> float:
    if not isinstance(value, Real) or not 0 < value < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}")
    return float(value)


def _item(value: Any) -> Any:
    """A number may come as an array or a tensor with no axes."""
    return value.item() if getattr(value, "shape", None) == () else value
