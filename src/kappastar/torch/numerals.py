"""Numbers short enough for a wide table."""

import math
from collections.abc import Callable
from decimal import Decimal


def number(value: float, rounding: Callable[[Decimal], int] = round, digits: int = 3) -> str:
    """Such as 19.9, 8500 or 1.6e6."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    exact = Decimal(repr(float(value)))
    step = Decimal(10) ** (exact.adjusted() + 1 - digits)
    rounded = (rounding(exact / step) * step).normalize()
    return f"{rounded:f}" if -4 < rounded.adjusted() < 4 else f"{rounded:e}".replace("+", "")
