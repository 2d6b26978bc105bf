"""An earlier answer, as a start for the solvers."""

import math
from contextlib import suppress
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from kappastar.certificates.certificate import Certificate
from kappastar.certificates.witnesses import Cut, Pair, Phases, Ritz, Witness
from kappastar.errors import InputError
from kappastar.families import Corrected, ExpFamily, Family, FamilyMetric, Metric, as_metric
from kappastar.families.exp import Stacks
from kappastar.families.stored import Arrays, stored, stored_stacks
from kappastar.linalg.matrix import SPDMatrix, described_matrix
from kappastar.search.iterate import Start
from kappastar.search.several.working_set import widened

# A start's frame is rescaled only by powers of two to this exponent, so most are left alone.
_SCALE_STEP = 32


def certificate_of(earlier: Any) -> Certificate | None:
    certificate = getattr(earlier, "certificate", earlier)
    return certificate if isinstance(certificate, Certificate) else None


def start_from(
    earlier: Any, family: Family, count: int, *, is_read_from_matrix: bool
) -> Start | None:
    """From a `Best`, a certificate, a metric, or a matrix that is a member of the family.

    It is for a question about `count` matrices. A family that is read from H, as `cluster:K` is,
    may have changed with it. The earlier metric is then fitted, and not refused.
    """
    if earlier is None:
        return None
    if isinstance(earlier, str | PathLike):
        raise InputError(
            "the start is a file name. Read a proof with kappastar.load_certificate, and a matrix "
            "with kappastar.io.read_matrix"
        )
    certificate = certificate_of(earlier)
    metric = earlier if certificate is None else certificate.metric
    if isinstance(metric, Metric) and metric.family == family:
        return Start(metric, None if certificate is None else _witness(certificate, count))
    if isinstance(metric, Metric) and metric.family.size != family.size:
        raise InputError(
            f"the start has size {metric.family.size}, but it must have size {family.size}"
        )
    if not isinstance(family, ExpFamily):
        raise InputError(f"the start must be a {family} metric, such as an earlier answer gives")
    if is_read_from_matrix and isinstance(metric, Metric):
        return Start(family.fit(described_matrix(metric.tomatrix())))
    return Start(as_metric(family, metric, "the start"))


def at_scale_of(matrix: SPDMatrix, start: Start | None) -> Start | None:
    """A start from other units could leave H̃ out of range. A power of two changes no digit."""
    if start is None or not isinstance(metric := start.metric, FamilyMetric):
        return start
    x = metric.whiten(np.random.default_rng(0).standard_normal(matrix.size), transpose=True)
    x /= (length := abs(x).max())
    energy = abs(x @ (matrix @ x)) or 1.0
    exponent = _SCALE_STEP * round((math.log2(energy) / 2 + math.log2(length)) / _SCALE_STEP)
    if not exponent:
        return start
    shrink = 2.0**-exponent
    witness, family = start.witness, metric.family
    if isinstance(witness, Pair | Cut):
        own = len(witness.frame) - len(family.slots)  # a list's frame begins with its scales
        frame = [*witness.frame[:own], *family.scaled(witness.frame[own:], shrink)]
        witness = replace(witness, frame=frame)
    return Start(family.member(family.scaled(metric.frame, shrink)), witness)


def _witness(certificate: Certificate, count: int) -> Witness | None:
    """Its witness, if that is of a kind that a solver can go on from. Nothing rests on it."""
    family, claim, arrays = certificate.family, certificate.header["witness"], certificate.arrays
    with suppress(InputError, LookupError, TypeError, ValueError):
        kind, size = claim["kind"], family.size
        if (kind == "joint cut") != (count > 1):
            return None
        if kind == "phases" and isinstance(family, Corrected):
            phases = stored(arrays, "witness_phases", (size, 2))
            Y = stored(arrays, "Y", (size, 2 * (family.rank + 1)))
            frame = _frame(arrays, family.base)
            return Phases(frame, phases[:, 0] + 1j * phases[:, 1], Y[:, ::2] + 1j * Y[:, 1::2])
        members = claim["matrices"] if count > 1 else [0]
        X, Y = (stored(arrays, name, (len(members) * size, None)) for name in "XY")
        if not (X.any() and Y.any()):
            return None
        if kind == "ritz":
            return Ritz(X, Y)
        if kind == "pair":
            return Pair(_frame(arrays, family), X, Y)
        if kind == "cut":
            return Cut(_frame(arrays, family), float(claim["floor"]), float(claim["ceiling"]), X, Y)
        if kind == "joint cut":  # for the matrices that are now in those positions
            frame = _frame(arrays, family, (len(members), 1, 1))
            return widened(Cut(frame, 1.0, 1.0, X, Y, thin=True), members, count)
    return None


def _frame(arrays: Arrays, family: Family, *before: tuple[int, ...]) -> Stacks:
    if not isinstance(family, ExpFamily):
        raise TypeError(f"no witness has a frame of {family}")
    return stored_stacks(arrays, "witness_frame", [*before, *(T.shape for T in family.identity())])
