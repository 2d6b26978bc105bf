"""Printing bounds so that they stay true: lower ends round down, and upper ends up."""

import math
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal


def format_bound(value: float, direction: int, digits: int = 9) -> str:
    """The value to that many digits, rounded down if `direction` is negative and up otherwise."""
    if not math.isfinite(value):
        return str(value)
    context = Context(prec=digits, rounding=ROUND_FLOOR if direction < 0 else ROUND_CEILING)
    return f"{float(context.plus(Decimal(float(value)))):.{digits}g}"


def format_bracket(lower: float, upper: float, most_digits: int = 12) -> str:
    """As in 19.93 to 19.95, with just enough digits to show its width."""
    digits = 6
    if 0 < lower < upper < math.inf:
        digits = min(most_digits, max(4, 2 + math.ceil(math.log10(upper / (upper - lower)))))
    return f"{format_bound(lower, -1, digits)} to {format_bound(upper, 1, digits)}"


def format_exact(value: float) -> str:
    """With every digit that tells it from its neighbours, for a claim about the value itself."""
    return repr(float(value)).removesuffix(".0")
