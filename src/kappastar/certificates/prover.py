"""From a solver's estimates to claims that the checker accepts.

Nothing here is trusted: every number that enters a claim comes back from the checker.
"""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.sparse import issparse

from kappastar.certificates.certificate import FORMAT, Certificate
from kappastar.certificates.witnesses import Pair, Ritz, Witness
from kappastar.checker.cut import HalfSpace
from kappastar.checker.distance import distance_ends
from kappastar.checker.enclosure import Enclosure, applied, formed
from kappastar.checker.failure import NotDefinite, ProofError
from kappastar.checker.frames import metric_parts
from kappastar.checker.given import Given
from kappastar.checker.header import least_version
from kappastar.checker.lower import lower_end
from kappastar.checker.ritz import ritz_bound
from kappastar.checker.sandwich import Sandwich, sandwich
from kappastar.families import Family, FamilyMetric, LowRankMetric, Metric
from kappastar.families.slots import Stacks
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.factor import is_affordable
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.bracket import Bracket

# No slack is below this, since a factorisation must survive another machine's rounding too.
_LEAST_SLACK = 1e-14
# The slack of a side that fails grows by this factor, up to `_MOST_SLACK`.
_SLACK_GROWTH, _MOST_SLACK = 4.0, 1e3
# What a margin costs the floor is sought in finer steps.
_MARGIN_GROWTH = 2.0
# Margins for a cut whose frame is too ill-conditioned to do without.
_CUT_MARGINS = (1e-14, 1e-13, 1e-12, 1e-11)
# A second pair of factorisations is worth it once rounding takes this share of the tolerance.
_ROUNDING_SHARE = 0.05
# A claim gives up at most this much of a bound; for an operator, at least this share of `tol`.
_MOST_LOOSENING, _OPERATOR_SHARE = 2e-4, 0.02
# Up to this size the checker may make a sparse matrix dense, to whiten it by full factors.
DENSE_FRAME_LIMIT = 2500


@dataclass(frozen=True)
class UpperEnd:
    metric: Metric
    """The metric as the certificate holds it."""
    value: float
    sandwich: dict[str, float] | None = None
    """What the checker is to factor; None if the value is only an estimate."""
    floor: float = 1.0
    margin: Array | None = None
    widening: float = 0.0
    """By how much, relatively, the value exceeds the estimate."""
    refuted: bool = False
    """Whether the factorisations showed the estimates to be wrong by more than rounding."""

    @property
    def arrays(self) -> dict[str, Array]:
        return self.metric.arrays | ({} if self.margin is None else {"margin": self.margin})

    @property
    def normalised(self) -> Metric:
        """The multiple with G ⪯ H ⪯ value·G. The checker allows for this one more rounding."""
        return self.metric.scaled(self.floor * (1 - 8 * UNIT_ROUNDOFF))

    @property
    def proved(self) -> bool:
        return self.sandwich is not None


@dataclass(frozen=True)
class LowerEnd:
    value: float = 1.0
    witness: dict[str, Any] | None = None
    arrays: dict[str, Array] = field(default_factory=dict)
    cut: HalfSpace | None = None


def problem_of(matrix: SPDMatrix) -> Given:
    return Given(matrix.source, bool(matrix.gram), matrix.shift)


def can_prove_upper(matrix: SPDMatrix, metric: Metric) -> bool:
    """Whether T H Tᵀ can be formed and factored."""
    if matrix.solve is None or not isinstance(metric, FamilyMetric | LowRankMetric):
        return False
    if not matrix.is_sparse or matrix.size <= DENSE_FRAME_LIMIT:
        return True
    if isinstance(metric, LowRankMetric):
        return False
    return metric.family.is_linear or all(slot.size == 1 for slot in metric.family.slots)


def estimated_upper(metric: Metric, bottom: float, top: float, accuracy: float) -> UpperEnd:
    value = max(top / bottom, 1.0) * (1 + accuracy) ** 2
    return UpperEnd(metric.scaled(bottom), float(value), floor=1 / (1 + accuracy))


def prove_upper(
    matrix: SPDMatrix, metric: Metric, bottom: float, top: float, accuracy: float, tol: float
) -> UpperEnd:
    """Prove κ(G⁻¹H) near top/bottom, or fall back on that estimate where no proof is to be had."""
    estimate = estimated_upper(metric, bottom, top, accuracy)
    metric, ratio = estimate.metric, max(top / bottom, 1.0)
    if not can_prove_upper(matrix, metric):
        return estimate
    try:
        with np.errstate(all="ignore"):
            stages = metric_parts(metric.family.to_data(), metric.arrays)
            framed = formed(problem_of(matrix), stages)
    except ProofError:
        return estimate
    # Blocks that cut across the graph of H can fill in far more than H does.
    denser = matrix.is_sparse and issparse(framed.A) and framed.A.nnz > matrix.entries.nnz
    if denser and not is_affordable(framed.A):
        return estimate
    # Less slack than rounding costs anyway would gain nothing, and might fail on another machine.
    slack = max(accuracy, framed.error * (1 + framed.scale.min() ** 2), _LEAST_SLACK)
    first = _widen_until_accepted(framed, ratio, slack, slack, _SLACK_GROWTH)
    if first is None:
        return estimate
    (claim, proved), margin = first, None
    lost = 1 - proved.floor / claim["floor"]
    refuted = claim["ceiling"] / claim["floor"] > ratio * (1 + slack + _SLACK_GROWTH * lost) ** 2.01
    if lost > max(_ROUNDING_SHARE * tol, accuracy):
        # Every row was charged the worst row's rounding; with a margin each pays only its own.
        wanted = np.minimum(1.05 * proved.rounding, 0.5)
        least_cost = (wanted * framed.scale**2).min()
        slacks = 1 / claim["floor"] - 1 + least_cost, claim["ceiling"] / ratio - 1
        second = _widen_until_accepted(framed, ratio, *slacks, _MARGIN_GROWTH, wanted)
        if second is not None and second[1].ratio < proved.ratio:
            (claim, proved), margin = second, wanted
    if proved.ratio == math.inf:
        return estimate
    # What the checker charged for rounding may itself be a little more on another machine.
    charged = proved.ratio * claim["floor"] / claim["ceiling"] - 1
    value = _loosened(proved.ratio * (1 + charged / 8), 1)
    return UpperEnd(metric, value, claim, proved.floor, margin, value / ratio - 1, refuted)


def _widen_until_accepted(
    framed: Enclosure,
    ratio: float,
    floor_slack: float,
    ceiling_slack: float,
    growth: float,
    margin: Array | float = 0.0,
) -> tuple[dict[str, float], Sandwich] | None:
    """The first floor and ceiling, outwards from 1 and `ratio`, that the checker accepts."""
    slack = {"floor": floor_slack, "ceiling": ceiling_slack}
    while max(slack.values()) < _MOST_SLACK:
        claim = {"floor": 1 / (1 + slack["floor"]), "ceiling": ratio * (1 + slack["ceiling"])}
        try:
            with np.errstate(all="ignore"):
                return claim, sandwich(framed, claim, margin)
        except NotDefinite as failure:
            slack[failure.side] *= growth
        except ProofError:
            break
    return None


def prove_lower(matrix: SPDMatrix, family: Family, witness: Witness | None, tol: float) -> LowerEnd:
    """What the checker makes of a witness. One that it rejects proves only K* ≥ 1."""
    if witness is None:
        return LowerEnd()
    for claim, arrays in _witness_data(matrix, witness):
        with suppress(ProofError, ValueError, ArithmeticError), np.errstate(all="ignore"):
            bound, cut = lower_end(problem_of(matrix), family.to_data(), claim, arrays)
            break
    else:
        return LowerEnd()
    if not bound > 1 and cut is None:
        return LowerEnd()
    value = _loosened(bound, -1)
    if matrix.is_operator:
        # Its entries, if they are ever given to `verify`, will be charged more for rounding.
        value *= 1 - min(_OPERATOR_SHARE * tol + 16 * matrix.precision * bound, _MOST_LOOSENING)
    return LowerEnd(max(1.0, value), claim, arrays, cut)


def prove_condition(
    matrix: SPDMatrix, metric: Metric, bottom: float, witness: Ritz | None
) -> float | None:
    """A lower bound on this one metric's κ, from Ritz vectors of T H Tᵀ; None if none is proved."""
    if witness is None:
        return 1.0
    metric = metric.scaled(bottom)
    try:
        with np.errstate(all="ignore"):
            formable = can_prove_upper(matrix, metric)
            parts = metric_parts(metric.family.to_data(), metric.arrays, formed=formable)
            framed = (formed if formable else applied)(problem_of(matrix), parts)
            return max(1.0, _loosened(ritz_bound(framed, 0, witness.X, witness.Y), -1))
    except ProofError:
        return 1.0


def _witness_data(
    matrix: SPDMatrix, witness: Witness
) -> Iterator[tuple[dict[str, Any], dict[str, Array]]]:
    """The claims to try for a witness, each with its arrays."""
    arrays = {"X": np.ascontiguousarray(witness.X), "Y": np.ascontiguousarray(witness.Y)}
    if isinstance(witness, Ritz):
        ends = [abs(V[:, 0] @ (matrix @ V[:, 0])) for V in (witness.X, witness.Y)]
        scale = np.array([(ends[0] ** 0.5 * ends[1] ** 0.5 or 1.0) ** -0.5])
        yield {"kind": "ritz"}, arrays | {"witness_scale": scale}
        return
    arrays |= numbered("witness_frame", witness.frame)
    if isinstance(witness, Pair):
        yield {"kind": "diagonal pair" if witness.on_diagonal else "pair"}, arrays
        return
    if witness.thin:
        yield {"kind": "thin cut"}, arrays
        return
    # The cut's sandwich enters only through small terms, so a crude one will do.
    kind = "restricted cut" if witness.restricted else "cut"
    claim = {"kind": kind, "floor": witness.bottom / 2, "ceiling": witness.top * 2}
    yield claim, arrays
    for margin in _CUT_MARGINS:
        yield claim | {"margin": margin}, arrays


def _loosened(bound: float, direction: int) -> float:
    """A claim slightly weaker than the bound, so that it survives another machine's rounding."""
    relative = 1e-13 + min(16 * UNIT_ROUNDOFF * bound, _MOST_LOOSENING)
    return float(bound * (1 + direction * relative))


def numbered(name: str, stacks: Stacks) -> dict[str, Array]:
    return {f"{name}_{i}": np.ascontiguousarray(stack) for i, stack in enumerate(stacks)}


def threshold_certificate(matrix: SPDMatrix, lower: LowerEnd, upper: UpperEnd) -> Certificate:
    header = {
        "format": FORMAT,
        "version": 1,
        "kind": "threshold",
        "family": upper.metric.family.to_data(),
        "gram": bool(matrix.gram),
        "shift": matrix.shift,
        "triangle": matrix.triangle,
        "sandwich": upper.sandwich,
        "witness": lower.witness,
        "claim": {"lower": lower.value, "upper": upper.value if upper.proved else math.inf},
    }
    header["version"] = least_version(header)
    return Certificate(header, upper.arrays | lower.arrays)


def prove_distance(
    matrix: SPDMatrix, lower: LowerEnd, upper: UpperEnd, target: float, start: FamilyMetric
) -> Bracket:
    """What these two ends prove about the distance from the start to the target."""
    arrays = upper.arrays | lower.arrays | numbered("start", start.stacks)
    kappa = upper.value if upper.proved else math.inf
    try:
        with np.errstate(all="ignore"):
            family = start.family.to_data()
            low, high = distance_ends(problem_of(matrix), family, arrays, target, kappa, lower.cut)
    except ProofError:
        return Bracket(0.0, math.inf, True, True)
    # As in `_loosened`. The cut's rounding is divided by its slope, and the metric's is not.
    wobble = 4 * UNIT_ROUNDOFF * target / lower.cut.slope if lower.cut else 0.0
    low = max(0.0, low * (1 - 1e-13) - min(wobble, 1e-4 * low))
    return Bracket(float(low), float(high * (1 + 1e-13) + (1e-14 if high else 0)), True, True)


def distance_certificate(
    matrix: SPDMatrix,
    lower: LowerEnd,
    upper: UpperEnd,
    target: float,
    start: FamilyMetric | None,
    distance: Bracket,
) -> Certificate:
    base = threshold_certificate(matrix, lower, upper)
    claim = {"target": target, "distance_lower": distance.lower, "distance_upper": distance.upper}
    header = base.header | {"kind": "distance", "claim": base.header["claim"] | claim}
    return Certificate(header, base.arrays | (numbered("start", start.stacks) if start else {}))
