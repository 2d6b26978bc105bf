"""Names and numbers as a comparison words them."""

from collections.abc import Callable
from decimal import Decimal

from kappastar.comparison.rows import Row
from kappastar.families import Diagonal, ExpFamily, Family, Scalar
from kappastar.results.tables import counted as counted
from kappastar.results.tables import duration as duration
from kappastar.results.tables import shortened

INTERRUPTED = "The comparison was interrupted, so this covers only the rows above."

_LONGEST_NAME = 40
# Whatever the tolerance, a metric that may be this many times off is not called the best.
_WIDEST_OPTIMAL = 1.1


def baseline_name(family: Family) -> str:
    if isinstance(family, Scalar):
        return "none"
    if isinstance(family, Diagonal):
        return "Jacobi"
    return (
        "block Jacobi" if isinstance(family, ExpFamily) and family.is_linear else "partial traces"
    )


def label(row: Row) -> str:
    """The preconditioner, as it is named in a table or a legend."""
    if row.role == "candidate":
        return f"yours: {row.name}"
    if isinstance(row.family, Scalar):
        return "none"
    if row.role == "best":
        return f"best {row.name}" if is_optimal(row) else row.name
    return row.name if isinstance(row.family, Diagonal) else f"{row.name} ({row.family})"


def phrase(row: Row) -> str:
    """The preconditioner, as it is named in a sentence."""
    if row.role == "candidate":
        return f"your candidate “{shortened(row.name, _LONGEST_NAME)}”"
    if isinstance(row.family, Scalar):
        return "no preconditioner"
    if row.role == "best":
        return f"the best {kind(row)}" if is_optimal(row) else f"the {kind(row)} found"
    return shortened(label(row), _LONGEST_NAME)


def kind(row: Row) -> str:
    """Any member of the row's family."""
    if isinstance(row.family, Diagonal):
        return "diagonal scaling"
    return f"{shortened(row.name)} metric"


def is_optimal(row: Row) -> bool:
    """A metric is called the best only where a lower bound closed in on it."""
    if row.role != "best" or row.lacks_lower_bound or not (row.lower and row.upper):
        return False
    return row.upper <= _WIDEST_OPTIMAL * row.lower


def rounded(value: float, direction: Callable[[Decimal], int], digits: int = 2) -> str:
    """A positive number in a few digits, rounded by `math.floor` or `math.ceil`."""
    exact = Decimal(repr(float(value)))
    step = Decimal(10) ** (exact.adjusted() + 1 - digits)
    return f"{(direction(exact / step) * step).normalize():,f}"
