"""How a proof fails."""

from typing import Any

# Forming a symmetric product holds at least three copies of it.
BYTES_TO_FORM = 24


class ProofError(Exception):
    """A certificate does not prove what it claims."""


class NotDefinite(ProofError):
    """One side of a sandwich aG ⪯ H ⪯ bG failed."""

    def __init__(self, side: str) -> None:
        super().__init__(f"the {side} on the eigenvalues of G⁻¹H does not hold for this matrix")
        self.side = side


class TooLarge(Exception):
    """A check would not fit in the memory allowed. That says nothing of the claim."""

    def __init__(self, job: str, needed_bytes: float) -> None:
        super().__init__(job, needed_bytes)
        self.job, self.needed_bytes = job, needed_bytes


def require_room(needed_bytes: float, most_bytes: float, job: str) -> None:
    if needed_bytes > most_bytes:
        raise TooLarge(job, needed_bytes)


def require_room_to_form(entries: float, most_bytes: float, name: str) -> None:
    require_room(BYTES_TO_FORM * entries, most_bytes, f"forming {name} for the certificate")


def require(condition: Any, failure: str) -> None:
    """Conditions are always written so that a NaN fails them."""
    if not condition:
        raise ProofError(failure)
