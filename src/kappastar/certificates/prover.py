"""From a solver's estimates to claims that the checker accepts.

Nothing here is trusted. Each bound comes back from the checker, by the code that `verify` runs, and
is only ever loosened. Each certificate is then checked as a whole.
"""

import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np

from kappastar.certificates.ends import LowerEnd, UpperEnd, numbered
from kappastar.certificates.planning import DENSE_FRAME_LIMIT, approach_to, approach_with
from kappastar.certificates.subject import given_of
from kappastar.certificates.widening import Proposal, Widening
from kappastar.certificates.witnesses import Cut, Pair, Phases, RangePair, Ritz, Witness
from kappastar.checker.claims import MOST_LOOSENING, loosened
from kappastar.checker.condition import condition_bound
from kappastar.checker.distance import distance_ends
from kappastar.checker.failure import ProofError
from kappastar.checker.lower import lower_end
from kappastar.checker.pencil import PencilSides, quotient_bound
from kappastar.checker.upper import MetricCheck, SandwichCheck, has_frame, left_out
from kappastar.errors import InputError
from kappastar.families import Family, FamilyMetric, Metric
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.bracket import Bracket
from kappastar.runtime.budget import Budget

# Margins for a cut whose frame is too ill-conditioned to do without.
_CUT_MARGINS = (1e-14, 1e-13, 1e-12, 1e-11)
# For an operator, a claim gives up at least this share of `tol`.
_OPERATOR_SHARE = 0.02
# A proof that bounds a correction apart from its base is not made if it would lose more than this.
_MOST_LEFT_OUT = 0.01
# A claim allows for this much more than the rounding that was charged, for another machine's sake.
_OTHER_MACHINE = 0.125

_Stored: TypeAlias = tuple[dict[str, Any], dict[str, Array]]
"""A witness's claim and its arrays."""


def estimated_upper(
    metric: Metric, bottom: float, top: float, accuracy: float, *, rescale: bool = True
) -> UpperEnd:
    """For the multiple of the metric whose bottom is 1 or, without `rescale`, for itself."""
    value = float(max(top / bottom, 1.0) * (1 + accuracy) ** 2)
    metric, bottom = (metric.scaled(bottom), 1.0) if rescale else (metric, bottom)
    return UpperEnd(metric, value, floor=bottom / (1 + accuracy))


def prove_upper(
    matrix: SPDMatrix,
    metric: Metric,
    bottom: float,
    top: float,
    accuracy: float,
    tol: float,
    budget: Budget | None = None,
    *,
    factorise: bool = True,
    rescale: bool = True,
) -> UpperEnd:
    """Prove κ(G⁻¹H) near top/bottom, or fall back on that estimate where no proof is to be had.

    Without `factorise`, only dominance is tried, with no more work than has been done so far. Once
    the budget has expired, a long step raises `OutOfTime`. Without `rescale` the claim is about
    this very frame, which other claims may share.
    """
    estimate = estimated_upper(metric, bottom, top, accuracy, rescale=rescale)
    metric, unit, ratio = estimate.metric, 1.0 if rescale else bottom, max(top / bottom, 1.0)
    approach = approach_to(matrix, metric)
    if approach is None or not (factorise or approach.is_scaled):
        return estimate
    family, arrays = metric.family.to_data(), metric.arrays

    def attempt(*, bordered: bool) -> UpperEnd | None:
        with suppress(ProofError), np.errstate(all="ignore"):
            stretch = left_out(family, arrays, bordered=bordered)
            if stretch.ratio > 1 + max(tol, _MOST_LEFT_OUT):
                return None
            check = MetricCheck(given_of(matrix), family, arrays, bordered=bordered)
            highest = unit * ratio / max(stretch.floor, UNIT_ROUNDOFF)
            ends = unit / stretch.ceiling, highest, accuracy
            limits = tol, budget or Budget()
            search = Widening(matrix, check, approach, ends, *limits, metric, factorise=factorise)
            if proposal := search.propose():
                upper = _claimed(metric, ratio, check, proposal)
                return upper if upper.value < math.inf else None
        return None

    upper = attempt(bordered=approach.is_bordered)
    # A strong correction magnifies the rounding in a product with it, and a border takes none.
    excess = upper.value / estimate.value - 1 if upper else math.inf
    if "basis" in arrays and not approach.is_bordered and has_frame(family) and excess > tol:
        second = attempt(bordered=True)
        if second is not None and second.value < estimate.value * (1 + excess / 2):
            return second
    return upper or estimate


def _claimed(metric: Metric, estimate: float, check: MetricCheck, proposal: Proposal) -> UpperEnd:
    claim, evidence, refuted = proposal
    receipt = check.receipt(claim, evidence)
    bounds = receipt.found
    charged = bounds.ratio * claim["floor"] / claim["ceiling"] - 1
    value = loosened(bounds.ratio, 1, _OTHER_MACHINE * charged)
    widening = value / estimate - 1
    return UpperEnd(metric, value, claim, bounds.floor, evidence, widening, refuted, receipt)


def prove_pencil(
    matrix: SPDMatrix,
    G: SPDMatrix,
    bottom: float,
    top: float,
    accuracy: float,
    vectors: Sequence[Array],
    tol: float,
    budget: Budget | None = None,
    *,
    factorise: bool = True,
) -> Bracket:
    """Bracket κ(G⁻¹H) for a metric that is given by its entries, at any size.

    The two vectors nearly solve Hx = λGx, at the top and at the bottom. An end that cannot be
    proved is the estimate.
    """
    given, ratio = given_of(matrix), max(top / bottom, 1.0)
    if G.is_operator:
        return Bracket(ratio, ratio * (1 + accuracy) ** 2, False, False)
    metric, (x, y), unit = given_of(G), vectors, 2.0 ** round(math.log2(bottom) / 2)
    lower, upper = 1.0, math.inf
    with suppress(ProofError), np.errstate(all="ignore"):
        lower = loosened(quotient_bound(given, metric, x, y, unit), -1)
    nonzeros = G.entries.nnz if G.is_sparse else G.size**2
    if factorise and not matrix.is_operator and (approach := approach_with(matrix, nonzeros)):
        ends = bottom / unit**2, bottom / unit**2 * ratio, accuracy
        with suppress(ProofError), np.errstate(all="ignore"):
            check = SandwichCheck(PencilSides(given, metric, unit))
            search = Widening(matrix, check, approach, ends, tol, budget or Budget())
            if proposal := search.propose():
                upper = check.sandwich(proposal.claim, proposal.evidence).ratio
    if upper < math.inf:
        return Bracket(float(lower), float(upper), True, True)
    return Bracket(float(lower), max(lower, ratio * (1 + accuracy) ** 2), True, False)


def prove_lower(matrix: SPDMatrix, family: Family, witness: Witness | None, tol: float) -> LowerEnd:
    """What the checker makes of a witness. One that it rejects proves only κ* ≥ 1."""
    if witness is None:
        return LowerEnd()
    return _first_accepted([matrix], family, _witness_data(matrix, witness), tol)


def prove_joint_cut(
    matrices: Sequence[SPDMatrix], family: Family, cut: Cut, tol: float
) -> LowerEnd:
    """What the checker makes of a thin cut of the lifted problem, less the matrices it ignores."""
    X, Y = (M.reshape(len(matrices), family.size, -1) for M in (cut.X, cut.Y))
    used = np.flatnonzero(X.any(axis=(1, 2)) | Y.any(axis=(1, 2))).tolist()
    claim = {"kind": "joint cut", "matrices": used}
    arrays = numbered("witness_frame", [cut.frame[0][used], *cut.frame[1:]])
    arrays |= {"X": X[used].reshape(-1, X.shape[2]), "Y": Y[used].reshape(-1, Y.shape[2])}
    return _first_accepted(matrices, family, [(claim, arrays)], tol)


def _first_accepted(
    matrices: Sequence[SPDMatrix],
    family: Family,
    witnesses: Iterable[_Stored],
    tol: float,
) -> LowerEnd:
    """The lower end of the first witness that the checker accepts."""
    for claim, arrays in witnesses:
        with suppress(ProofError, ValueError, ArithmeticError), np.errstate(all="ignore"):
            receipt = lower_end(list(map(given_of, matrices)), family.to_data(), claim, arrays)
            break
    else:
        return LowerEnd()
    bound, cut = receipt.found
    if not bound > 1 and cut is None:
        return LowerEnd()
    spare = max(_spare(matrices[i], bound, tol) for i in claim.get("matrices", [0]))
    return LowerEnd(loosened(bound, -1, spare), claim, arrays, receipt)


def _spare(matrix: SPDMatrix, bound: float, tol: float) -> float:
    """An operator's entries, if they are ever given to `verify`, are charged more for rounding."""
    if not matrix.is_operator:
        return 0.0
    return min(_OPERATOR_SHARE * tol + 16 * matrix.precision * bound, MOST_LOOSENING)


def prove_condition(
    matrix: SPDMatrix, metric: Metric, bottom: float, witness: Ritz | None
) -> float:
    """A lower bound on this one metric's κ, from a Ritz vector at each end of T H Tᵀ."""
    if witness is None:
        return 1.0
    metric, x, y = metric.scaled(bottom), witness.X[:, 0], witness.Y[:, 0]
    is_small = matrix.size <= DENSE_FRAME_LIMIT and not matrix.is_operator
    with suppress(ProofError, InputError), np.errstate(all="ignore"):
        family, arrays = metric.family.to_data(), metric.arrays
        if not has_frame(family):
            x, y = (metric.whiten(v, transpose=True) for v in (x, y))
        return loosened(condition_bound(given_of(matrix), family, arrays, x, y, form=is_small), -1)
    return 1.0


def _witness_data(matrix: SPDMatrix, witness: Witness) -> list[_Stored]:
    """The ways to store a witness, in the order in which to try them."""
    if isinstance(witness, Phases):
        parts = {"Y": witness.Y, "witness_phases": witness.phases[:, None]}
        real = {name: np.ascontiguousarray(Z).view(np.float64) for name, Z in parts.items()}
        return [({"kind": "phases"}, real | numbered("witness_frame", witness.frame))]
    arrays = {"X": np.ascontiguousarray(witness.X), "Y": np.ascontiguousarray(witness.Y)}
    if isinstance(witness, Ritz):
        ends = [abs(V[:, 0] @ (matrix @ V[:, 0])) for V in (witness.X, witness.Y)]
        scale = np.array([(ends[0] ** 0.5 * ends[1] ** 0.5 or 1.0) ** -0.5])
        return [({"kind": "ritz"}, arrays | {"witness_scale": scale})]
    arrays |= numbered("witness_frame", witness.frame)
    if isinstance(witness, Pair):
        return [({"kind": "pair"}, arrays)]
    if isinstance(witness, RangePair):
        return [({"kind": "range pair"}, arrays | {"A": witness.A, "B": witness.B})]
    if witness.thin:
        return [({"kind": "thin cut"}, arrays)]
    # The cut's sandwich enters only through small terms, so a crude one will do.
    claim = {"kind": "cut", "floor": witness.bottom / 2, "ceiling": witness.top * 2}
    return [(claim, arrays), *((claim | {"margin": margin}, arrays) for margin in _CUT_MARGINS)]


def prove_distance(
    matrix: SPDMatrix, lower: LowerEnd, upper: UpperEnd, target: float, start: FamilyMetric
) -> Bracket:
    """What these two ends prove about the distance from the start to the target."""
    arrays = upper.arrays | lower.arrays | numbered("start", start.stacks)
    cut = lower.receipt.found.cut if lower.receipt else None
    try:
        with np.errstate(all="ignore"):
            family = start.family.to_data()
            low, high = distance_ends(given_of(matrix), family, arrays, target, upper.claimed, cut)
    except ProofError:
        return Bracket(0.0, math.inf, True, True)
    # As in `loosened`. The cut's rounding is divided by its slope, and the metric's is not.
    wobble = 4 * UNIT_ROUNDOFF * target / cut.slope if cut else 0.0
    low = max(0.0, low * (1 - 1e-13) - min(wobble, 1e-4 * low))
    return Bracket(float(low), float(high * (1 + 1e-13) + (1e-14 if high else 0)), True, True)
