"""What `verify` returns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from kappastar.certificates.faithful import SUMMED, SYMMETRIC_PART
from kappastar.families import Family
from kappastar.results.bracket import Bracket
from kappastar.results.printable import Printable
from kappastar.results.rounding import format_bound
from kappastar.results.tables import plain

Verdict = Literal["reachable", "unreachable", "undecided"]


@dataclass(frozen=True, repr=False)
class Verified(Printable):
    """Claims that the checker has accepted: lower ≤ κ* ≤ κ(G⁻¹H) ≤ upper."""

    kind: str
    family: Family
    lower: float
    upper: float
    gram: bool
    shift: float
    triangle: bool
    operator: bool
    """Whether the matrix was an operator, whose symmetry and accuracy are assumed."""
    target: float | None = None
    distance: Bracket | None = None
    verdict: Verdict | None = None
    nullity: int = 0
    """How many directions the certificate's null basis leaves out."""
    null_residual: float | None = None
    """At most how far that moved the matrix, at a unit diagonal; None for an operator."""

    def to_dict(self) -> dict[str, Any]:
        names = ("kind", "lower", "upper", "gram", "shift", "triangle", "target", "verdict")
        distance = None if self.distance is None else self.distance.ends
        fields = {name: getattr(self, name) for name in names}
        null = {"nullity": self.nullity, "null_residual": self.null_residual}
        return {**fields, "family": self.family.spec, "distance": distance, **null}

    def __str__(self) -> str:
        lines = [
            f"Proved: no {self.family.name} metric has κ below {format_bound(self.lower, -1)}."
        ]
        if self.upper < math.inf:
            lines.append(f"Proved: the certificate's metric has κ ≤ {format_bound(self.upper, 1)}.")
        else:
            definite = "semidefinite" if self.nullity else "definite"
            lines.append(f"No upper end is claimed, nor that the matrix is positive {definite}.")
        if self.verdict in ("reachable", "unreachable"):
            lines.append(f"Proved: κ ≤ {self.target!r} is {self.verdict}.")
        if self.distance and self.distance.upper < math.inf:
            lines.append(f"Proved: its distance from the recorded start is {self.distance}.")
        lines += _recorded_form(self.gram, self.shift, self.triangle)
        if self.nullity:
            lines.append(
                f"κ is that of the nonzero spectrum: the certificate's null basis, of dimension "
                f"{self.nullity:,}, was projected off the matrix."
            )
        if self.null_residual is not None:
            moved = format_bound(self.null_residual, 1, 2)
            lines.append(f"At a unit diagonal, that moved it by at most {moved}.")
        if self.operator:
            lines.append("This assumes that the operator is symmetric and its products accurate.")
        return "\n".join(lines)


@dataclass(frozen=True, repr=False, kw_only=True)
class VerifiedSeveral(Verified):
    """Here κ is the worst over the matrices, and scales[i]·G ⪯ Hᵢ ⪯ kappas[i]·scales[i]·G."""

    names: tuple[str, ...]
    kappas: tuple[float, ...]
    scales: tuple[float | None, ...]
    """None where no upper end is claimed."""

    def to_dict(self) -> dict[str, Any]:
        matrices = matrix_records(self.names, self.kappas, self.scales)
        return super().to_dict() | {"matrices": matrices}

    def __str__(self) -> str:
        lines = ["The matrices share one metric, and κ is the worst of theirs.", super().__str__()]
        for name, kappa, scale in zip(self.names, self.kappas, self.scales, strict=True):
            if scale is not None:
                bounds = f"κ ≤ {format_bound(kappa, 1)}, and H ⪰ {format_bound(scale, -1)}·G"
                lines.append(f"Proved: {plain(name)} has {bounds}.")
        return "\n".join(lines)


@dataclass(frozen=True, eq=False, repr=False)
class VerifiedSolution(Printable):
    """Claims that the checker has accepted, about the exact solution x* for this `b`."""

    error: float
    """At least max|x − x*| / max|x|, for each column."""
    x: Any
    b: Any
    bounds: Any
    """At least |x − x*|, entry by entry."""
    proof: str
    """Either "dominance" or "floor"."""
    gram: bool
    shift: float
    triangle: bool
    least_squares: bool
    """Whether the right-hand side is Aᵀb."""
    symmetrised: bool
    """Whether H was not exactly symmetric, and stood for its symmetric part."""
    summed: bool
    """Whether it repeated entries, and stood for their rounded sums."""
    nullity: int
    """How many directions the certificate's null basis takes out of H."""
    null_residual: float | None
    """At most how far that moved H, at a unit diagonal."""
    kind: str = "solution"

    def to_dict(self) -> dict[str, Any]:
        """All but the vectors."""
        fields = {name: v for name, v in vars(self).items() if name not in ("x", "b", "bounds")}
        return fields | {"size": len(self.x), "largest_bound": float(self.bounds.max())}

    def __str__(self) -> str:
        error, largest = (format_bound(v, 1, 3) for v in (self.error, self.bounds.max()))
        which = "least-squares solution" if self.least_squares or self.nullity else "solution"
        which += " of a projected matrix" * bool(self.nullity)
        lines = [
            f"Proved: the certificate's x has max|x − x*| / max|x| ≤ {error}, where x* is the "
            f"exact {which} for the certificate's b.",
            f"Proved: no entry of x is off by more than {largest}.",
            *_recorded_form(self.gram, self.shift, self.triangle),
            *[SYMMETRIC_PART] * self.symmetrised,
            *[SUMMED] * self.summed,
        ]
        if self.null_residual is not None:
            lines.append(
                f"The certificate's null basis, of dimension {self.nullity:,}, was projected off "
                "H and b. At a unit diagonal, that moved H by at most "
                f"{format_bound(self.null_residual, 1, 2)}. It is not proved that H is singular."
            )
        return "\n".join(lines)


def _recorded_form(gram: bool, shift: float, triangle: bool) -> list[str]:
    matrix = "AᵀA" if gram else "A with its triangle mirrored" if triangle else "A"
    matrix += f" + {shift!r}·I" if shift else ""
    options = " --gram" * gram + " --triangle" * triangle + " --shift" * bool(shift)
    return [f"This is for {matrix}, as the certificate records ({options[1:]})."] * bool(options)


def matrix_records(
    names: Sequence[str], kappas: Sequence[float], scales: Sequence[float | None]
) -> list[dict[str, Any]]:
    """The key `matrices` in the JSON of both `best` and `verify`."""
    rows = zip(names, kappas, scales, strict=True)
    return [{"name": name, "kappa": kappa, "scale": scale} for name, kappa, scale in rows]


def verdict_of(claim: dict[str, Any]) -> Verdict:
    """What the claim of a distance certificate says about its target."""
    target = float(claim["target"])
    if float(claim["upper"]) <= target or float(claim["distance_upper"]) < math.inf:
        return "reachable"
    unreachable = float(claim["lower"]) > target or float(claim["distance_lower"]) == math.inf
    return "unreachable" if unreachable else "undecided"
