"""The table of kinds of family. Specs, the scheduler and `compare` know a kind only from here."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from kappastar.families.family import Family
from kappastar.families.offers import Offer, Offers, Request
from kappastar.linalg.cg import ConjugateGradients
from kappastar.linalg.preconditioner import Preconditioner


@dataclass(frozen=True)
class Kind:
    family: type[Family]
    offers: Callable[[Request], Offers] | None = None
    """For the least time. It returns at once, and leaves anything slow to a lead."""
    improvements: Callable[[Request, Preconditioner, ConjugateGradients], Offers] | None = None
    """Offers that build on another preconditioner, from a whole solve with that."""
    first_look: Callable[[Request], Iterable[str]] | None = None
    """The specs that `compare` shows unasked. By default it shows the kind's first offer."""
    offered_as: str | None = None
    """The `kind` of its offers, where their specs do not begin with that of the family."""


KINDS: dict[str, Kind] = {}


def register(*kinds: Kind) -> None:
    KINDS.update((kind.family.kind, kind) for kind in kinds)


def maker_of(offer: Offer) -> Kind | None:
    """None for an improvement that no kind offers on its own."""
    return next((k for name, k in KINDS.items() if offer.kind == (k.offered_as or name)), None)
