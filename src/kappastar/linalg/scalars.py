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


def upper_bound(value: Any, name: str) -> float:
    """A bound on a length: zero or more, and infinite if there is none."""
    value = _item(value)
    if not isinstance(value, Real) or not float(value) >= 0:
        raise InputError(f"{name} must be a number of at least 0, or inf, not {value!r}")
    return float(value)


def probability(value: float, name: str) -> float:
    if not isinstance(value, Real) or not 0 < value < 1:
        raise InputError(f"{name} must lie strictly between 0 and 1, not {value!r}")
    return float(value)


def _item(value: Any) -> Any:
    """A number may come as an array or a tensor with no axes."""
    return value.item() if getattr(value, "shape", None) == () else value
