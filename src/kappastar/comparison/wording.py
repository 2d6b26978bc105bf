"""Names and numbers as a comparison words them."""

from kappastar.comparison.rows import Row
from kappastar.results.tables import shortened

INTERRUPTED = "The comparison was interrupted, so this covers only the rows above."

_LONGEST_NAME = 40
# Whatever the tolerance, a metric that may be this many times off is not called the best.
_WIDEST_OPTIMAL = 1.1


def label(row: Row) -> str:
    """The preconditioner, as it is named in a table or a legend."""
    if row.role == "candidate":
        return row.name if row.made_by else f"yours: {row.name}"
    if row.is_none:
        return "none"
    if row.made_by == "choose":
        return f"choose: {row.name}"
    if row.role == "best":
        return f"best {row.name}" if is_optimal(row) else row.name
    return row.name if row.is_diagonal else f"{row.name} ({row.family})"


def phrase(row: Row) -> str:
    """The preconditioner, as it is named in a sentence."""
    if row.role == "candidate" and not row.made_by:
        return f"your candidate “{shortened(row.name, _LONGEST_NAME)}”"
    if row.is_none:
        return "no preconditioner"
    if row.made_by == "choose":
        return f"the {row.name} metric of ks.choose"
    if row.is_direct:
        return f"a direct solve ({row.name})"
    if row.role == "best" and row.made_by != "fit":
        return f"the best {kind(row)}" if is_optimal(row) else f"the {kind(row)} found"
    return shortened(label(row), _LONGEST_NAME)


def kind(row: Row) -> str:
    """Any member of the row's family."""
    return row.family.noun if row.family else f"{shortened(row.name)} metric"


def listed(words: list[str], link: str = "and") -> str:
    return f"{', '.join(words[:-1])} {link} {words[-1]}" if len(words) > 1 else words[0]


def is_optimal(row: Row) -> bool:
    """A metric is called the best only where a lower bound closed in on it."""
    if row.role != "best" or row.lacks_lower_bound or not (row.lower and row.upper):
        return False
    return row.upper <= _WIDEST_OPTIMAL * row.lower
