"""The two ends of a bracket, and each kind of certificate that is made of them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kappastar.certificates.certificate import FORMAT, Certificate
from kappastar.certificates.subject import description, source_of
from kappastar.checker.claims import check
from kappastar.checker.header import version_for
from kappastar.checker.lower import LowerBound
from kappastar.checker.receipts import Receipt
from kappastar.checker.sandwich import Sandwich
from kappastar.families import FamilyMetric, Metric
from kappastar.families.exp import Stacks
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array
from kappastar.linalg.matrix import SPDMatrix
from kappastar.results.bracket import Bracket


@dataclass(frozen=True)
class UpperEnd:
    metric: Metric
    """The metric as the certificate holds it."""
    value: float
    sandwich: dict[str, Any] | None = None
    """The floor and ceiling for the checker; None if the value is only an estimate."""
    floor: float = 1.0
    evidence: dict[str, Any] = field(default_factory=dict)
    """The weights, margins and order that their proofs need."""
    widening: float = 0.0
    """By how much, relatively, the value exceeds the estimate."""
    refuted: bool = False
    """Whether the proof showed the estimates to be wrong by more than rounding."""
    receipt: Receipt[Sandwich] | None = None

    @property
    def arrays(self) -> dict[str, Any]:
        return self.metric.arrays | self.evidence

    @property
    def normalised(self) -> Metric:
        """The multiple with G ⪯ H ⪯ value·G. The checker allows for this one more rounding."""
        return self.metric.scaled(self.floor * (1 - 8 * UNIT_ROUNDOFF))

    @property
    def proved(self) -> bool:
        return self.receipt is not None

    @property
    def claimed(self) -> float:
        return self.value if self.proved else math.inf


@dataclass(frozen=True)
class LowerEnd:
    value: float = 1.0
    witness: dict[str, Any] | None = None
    arrays: dict[str, Array] = field(default_factory=dict)
    receipt: Receipt[LowerBound] | None = None


def threshold_certificate(matrix: SPDMatrix, lower: LowerEnd, upper: UpperEnd) -> Certificate:
    fields = {"kind": "threshold", "sandwich": upper.sandwich}
    return _checked_certificate([matrix], lower, [upper], fields, upper.evidence)


def distance_certificate(
    matrix: SPDMatrix,
    lower: LowerEnd,
    upper: UpperEnd,
    target: float,
    start: FamilyMetric | None,
    distance: Bracket,
) -> Certificate:
    claim = {"target": target, "distance_lower": distance.lower, "distance_upper": distance.upper}
    fields = {"kind": "distance", "sandwich": upper.sandwich, "claim": claim}
    arrays = upper.evidence | (numbered("start", start.stacks) if start else {})
    return _checked_certificate([matrix], lower, [upper], fields, arrays)


def several_certificate(
    matrices: Sequence[SPDMatrix], lower: LowerEnd, uppers: Sequence[UpperEnd]
) -> Certificate:
    """The upper ends are all for one metric."""
    entries = [{"upper": upper.claimed, "sandwich": upper.sandwich} for upper in uppers]
    evidence = {
        f"{name}_{i}": array
        for i, upper in enumerate(uppers)
        for name, array in upper.evidence.items()
    }
    fields = {"kind": "several", "sandwich": None, "matrices": entries}
    if lower.witness is not None:  # A witness of one matrix does not say which.
        lower = replace(lower, witness={"matrices": [0]} | lower.witness)
    return _checked_certificate(matrices, lower, uppers, fields, evidence)


def _checked_certificate(
    matrices: Sequence[SPDMatrix],
    lower: LowerEnd,
    uppers: Sequence[UpperEnd],
    fields: dict[str, Any],
    arrays: dict[str, Any],
) -> Certificate:
    """A certificate of these ends, with the fields and arrays of its kind, that `verify` accepts.

    It gets the same check. That costs little, since the ends' receipts spare all factorisations.
    """
    (described, null_arrays), metric = description(matrices[0]), uppers[0].metric
    claim = {"lower": lower.value, "upper": max(upper.claimed for upper in uppers)}
    header = {
        "format": FORMAT,
        "version": version_for(fields | {"witness": lower.witness}),
        **fields,
        "family": metric.family.to_data(),
        **described,
        "triangle": any(matrix.triangle for matrix in matrices),
        "witness": lower.witness,
        "claim": claim | fields.get("claim", {}),
    }
    arrays = metric.arrays | lower.arrays | null_arrays | arrays
    receipts: list[Any] = [lower.receipt, *(upper.receipt for upper in uppers)]
    check([source_of(m) for m in matrices], header, arrays, receipts=[*filter(None, receipts)])
    return Certificate(header, arrays)


def numbered(name: str, stacks: Stacks) -> dict[str, Array]:
    return {f"{name}_{i}": np.ascontiguousarray(stack) for i, stack in enumerate(stacks)}
