"""Printing bounds so that they stay true: lower ends round down, and upper ends up."""

import math
from collections.abc import Callable
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal

# Beyond so many, a bracket would print the rounding of its ends.
_MOST_DIGITS = 12


def format_bound(value: float, direction: int, digits: int = 9) -> str:
    """The value to that many digits, rounded down if `direction` is negative and up otherwise."""
    if not math.isfinite(value):
        return str(value)
    context = Context(prec=digits, rounding=ROUND_FLOOR if direction < 0 else ROUND_CEILING)
    return f"{float(context.plus(Decimal(float(value)))):.{digits}g}"


def format_bracket(lower: float, upper: float) -> str:
    """As in 19.93 to 19.95, with just enough digits to show its width."""
    digits = 6
    if 0 < lower < upper < math.inf:
        digits = min(_MOST_DIGITS, max(4, 2 + math.ceil(math.log10(upper / (upper - lower)))))
    return f"{format_bound(lower, -1, digits)} to {format_bound(upper, 1, digits)}"


def format_exact(value: float) -> str:
    """With every digit that tells it from its neighbours, for a claim about the value itself."""
    return repr(float(value)).removesuffix(".0")


def rounded(value: float, direction: int, digits: int = 2) -> str:
    """A bound as it reads in a sentence: rounded down if `direction` is negative, and else up."""
    number = Decimal(format_bound(value, direction, digits)).normalize()
    return f"{number:,f}" if number < 10**9 else f"{number:e}".replace("+", "")


def compact(value: float, rounding: Callable[[Decimal], int] = round, digits: int = 3) -> str:
    """Short enough for a wide table, as 19.9, 8500 or 1.6e6."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    exact = Decimal(repr(float(value)))
    step = Decimal(10) ** (exact.adjusted() + 1 - digits)
    number = (rounding(exact / step) * step).normalize()
    return f"{number:f}" if -4 < number.adjusted() < 4 else f"{number:e}".replace("+", "")
