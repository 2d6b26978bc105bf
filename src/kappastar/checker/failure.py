"""How a proof fails."""

from typing import Any


class ProofError(Exception):
    """A certificate does not prove what it claims."""


class NotDefinite(ProofError):
    """One side of a sandwich aG ⪯ H ⪯ bG failed."""

    def __init__(self, side: str) -> None:
        super().__init__(f"the {side} on the eigenvalues of G⁻¹H does not hold for this matrix")
        self.side = side


def require(condition: Any, failure: str) -> None:
    """Conditions are always written so that a NaN fails them."""
    if not condition:
        raise ProofError(failure)
