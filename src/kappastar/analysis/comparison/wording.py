"""Names and numbers as a comparison words them."""

from collections.abc import Callable
from decimal import Decimal

from kappastar.analysis.comparison.rows import Row
from kappastar.analysis.tables import shortened
from kappastar.families import Diagonal, ExpFamily, Family, Scalar


def baseline_name(family: Family) -> str:
    if isinstance(family, Scalar):
        return "none"
    if isinstance(family, Diagonal):
        return "Jacobi"
    return (
        "block Jacobi" if isinstance(family, ExpFamily) and family.is_linear else "partial traces"
    )


def phrase(row: Row) -> str:
    """The preconditioner, as it is named in a sentence."""
    if row.role == "candidate":
        return f"your candidate “{shortened(row.name, 40)}”"
    if isinstance(row.family, Scalar):
        return "no preconditioner"
    if row.role == "best":
        return f"the best {shortened(row.name)} metric"
    if isinstance(row.family, Diagonal):
        return row.name
    return f"{row.name} ({shortened(str(row.family))})"


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e3, "ms") if seconds < 0.9995 else (seconds, "s")
    return f"{value:.0f} {unit}" if value >= 9.95 else f"{value:.2g} {unit}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def rounded(value: float, direction: Callable[[Decimal], int], digits: int = 2) -> str:
    """A positive number in a few digits, rounded by `math.floor` or `math.ceil`."""
    exact = Decimal(repr(float(value)))
    step = Decimal(10) ** (exact.adjusted() + 1 - digits)
    return f"{(direction(exact / step) * step).normalize():,f}"
