"""Is a target within reach? A member that meets it is the witness that it is."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from kappastar.families import Family, FamilyMetric
from kappastar.families.exp import baseline, parse_exp_family
from kappastar.linalg.labels import check_order
from kappastar.linalg.spectral import checked_target, kappa_of_width
from kappastar.theory.distances import distance, log_spectrum, meets
from kappastar.theory.inputs import dense_spd, member_of, start_in


@dataclass(frozen=True)
class Sandwich:
    """E ⪯ H ⪯ condition·E, with both sides touching."""

    metric: FamilyMetric
    """E."""
    condition: float


@dataclass(frozen=True)
class Candidate:
    """One member tried against a target. That it fails says nothing about the other members."""

    passes: bool
    condition: float
    """κ(G⁻¹H)."""
    distance: float
    """From the start to the candidate."""
    distance_bound: float
    """On the restricted complexity: the distance to the candidate's nearest multiple, or inf."""


@dataclass(frozen=True)
class BlockJacobi:
    """κ* ≤ condition ≤ coupling_bound."""

    metric: FamilyMetric
    condition: float
    coupling: float
    """δ = ‖H̃ − I‖₂, where H̃ is H whitened by the metric."""
    coupling_bound: float
    """(1 + δ)/(1 − δ), or inf if δ ≥ 1."""


def sandwich(H: Any, metric: Any, family: str | Family) -> Sandwich:
    """The multiple E of a member with E ⪯ H ⪯ K·E for the least K (Theorems 2, 4 and 8)."""
    check_order(H, metric)
    H = dense_spd(H)
    member = member_of(parse_exp_family(family, len(H)), metric)
    logs = log_spectrum(H, member)
    return Sandwich(member.scaled(math.exp(logs[0])), kappa_of_width(np.ptp(logs)))


def check_candidate(
    H: Any, candidate: Any, family: str | Family, target: float, *, start: Any = None
) -> Candidate:
    """Try a member against κ(G⁻¹H) ≤ target, and bound the restricted complexity (Proposition 10).

    The start is the identity by default. `project(H, family).metric` is a natural candidate.
    """
    check_order(H, candidate, start)
    H, target = dense_spd(H), checked_target(target)
    members = parse_exp_family(family, len(H))
    member, origin = member_of(members, candidate, "the candidate"), start_in(members, start)
    logs = log_spectrum(H, member)
    passes = meets(logs, target)
    bound = distance(origin, member, up_to_scale=True) if passes else math.inf
    return Candidate(passes, kappa_of_width(np.ptp(logs)), distance(origin, member), bound)


def block_jacobi_bounds(H: Any, family: str | Family = "diagonal") -> BlockJacobi:
    """The two upper bounds on the threshold from H's own diagonal blocks (Proposition 4).

    For a Kronecker family the metric is the analogue that whitens H's partial traces.
    """
    H = dense_spd(H)
    metric = baseline(parse_exp_family(family, len(H)), H)
    logs = log_spectrum(H, metric)
    coupling = float(np.abs(np.expm1(logs)).max())
    bound = (1 + coupling) / (1 - coupling) if coupling < 1 else math.inf
    return BlockJacobi(metric, kappa_of_width(np.ptp(logs)), coupling, bound)
