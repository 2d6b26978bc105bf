"""Is a target out of reach? For diagonal and block families, a pair of matrices shows that it is.

If P, Q ⪰ 0, Π(P − K·Q) = 0 and ⟨P − Q, H⟩ < 0, then no member E has E ⪯ H ⪯ K·E (Proposition 3).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse

from kappastar.analysis.best import best
from kappastar.certificates.certificate import Certificate
from kappastar.certificates.witnesses import Pair
from kappastar.errors import InputError
from kappastar.families import ExpFamily, Family, FamilyMetric
from kappastar.families.exp import baseline, blockwise, parse_exp_family, transposed
from kappastar.linalg.arrays import UNIT_ROUNDOFF, Array, spectral
from kappastar.linalg.labels import check_order
from kappastar.linalg.spectral import checked_target
from kappastar.linalg.validation import asymmetry_tolerance, symmetric_entries
from kappastar.search.pair import dominated_pair
from kappastar.theory.inputs import dense_spd

# The threshold's bracket is narrowed through these until the target falls outside it.
_TOLERANCES = (1e-2, 1e-5, 1e-8)


@dataclass(frozen=True)
class DualPair:
    excludes: bool
    """Whether `value` is negative by more than the residual could explain."""
    value: float
    """⟨P − Q, H⟩."""
    residual: float
    """‖Π(P − K·Q)‖_F."""
    P: Array = field(repr=False)
    Q: Array = field(repr=False)


def dual_pair(H: Any, family: str | Family, target: float) -> DualPair:
    """The solver's witness for a diagonal or block family, as the pair of Proposition 3.

    It excludes a target that is below the threshold by a relative 1e-8 or more, if the solver can
    bracket the threshold that narrowly.
    """
    H, target = dense_spd(H), checked_target(target)
    members = _linear_family(family, len(H))
    for tol in _TOLERANCES:
        threshold = best(H, members, tol=tol)
        top, bottom = _matched(members, _witness(H, members, threshold.certificate))
        pair = check_dual_pair(H, target * bottom, top, members, target)
        if pair.excludes or threshold.upper <= target:
            break
    return pair


def check_dual_pair(H: Any, P: Any, Q: Any, family: str | Family, target: float) -> DualPair:
    """Evaluate a pair against Proposition 3, without asking that Π(P − K·Q) be exactly zero.

    A feasible E gives 0 ≤ ⟨P − Q, H⟩ + ⟨Π(K·Q − P), E⟩, and 0 ⪯ E ⪯ Π(H) bounds the last term.
    """
    check_order(H, P, Q)
    H, target = dense_spd(H), checked_target(target)
    members = _linear_family(family, len(H))
    jacobi = baseline(members, H)
    (P, white_P), (Q, white_Q) = _semidefinite(P, "P", jacobi), _semidefinite(Q, "Q", jacobi)
    excess = members.project(target * white_Q - white_P)
    allowance = members.trace([spectral(lambda values: values.clip(0), Z) for Z in excess])
    # Whitening an ill-conditioned block magnifies the rounding of its entries by this much.
    growth = members.apply(blockwise(np.abs, jacobi.frame), np.sqrt(H.diagonal())).max() ** 2
    rounding = 4 * UNIT_ROUNDOFF * len(H) * growth * np.trace(white_P + target * white_Q)
    worst = np.vdot(white_P - white_Q, members.congruence(jacobi.frame, H)) + allowance + rounding
    residual = members.norm(members.project(P - target * Q))
    return DualPair(bool(worst < 0), float(np.vdot(P - Q, H)), residual, P, Q)


def _linear_family(family: str | Family, size: int) -> ExpFamily:
    members = parse_exp_family(family, size)
    if not members.is_linear:
        raise InputError(
            f"{members} is not a linear cone, so no such pair can exclude a target for it. "
            "Use `reach`, whose certificate covers Kronecker families"
        )
    return members


def _semidefinite(matrix: Any, name: str, jacobi: FamilyMetric) -> tuple[Array, Array]:
    """The matrix, and WᵀMW in the frame where Π(H) = I, lifted by what rounding made negative."""
    entries = symmetric_entries(matrix, name)
    entries = entries.toarray() if scipy.sparse.issparse(entries) else entries
    if entries.shape != jacobi.shape:
        raise InputError(f"{name} has size {len(entries)}, but H has size {jacobi.shape[0]}")
    whitened = jacobi.family.congruence(transposed(jacobi.root), entries)
    smallest, largest = np.linalg.eigvalsh(whitened)[[0, -1]]
    if smallest < -asymmetry_tolerance(matrix) * largest:
        raise InputError(f"{name} has a negative eigenvalue, but it must be positive semidefinite")
    return entries, whitened + max(-smallest, 0) * np.eye(len(entries))


def _witness(H: Array, family: ExpFamily, certificate: Certificate) -> Pair:
    """Factors X and Y that lie, in some frame, on the top and the bottom of the spectrum."""
    arrays, claim = certificate.arrays, certificate.header["witness"]
    if claim is None:
        return Pair(family.identity(), np.eye(len(H), 1), np.eye(len(H), 1))
    if claim["kind"] == "ritz":
        return Pair(family.identity(), arrays["X"][:, :1], arrays["Y"][:, :1])
    metric = family.member([arrays[f"witness_frame_{i}"] for i in range(len(family.slots))])
    X = arrays["X"]
    if claim["kind"] == "cut":
        X = metric.whiten(H @ metric.whiten(X, transpose=True))
    return Pair(metric.frame, X, arrays["Y"])


def _matched(family: ExpFamily, witness: Pair) -> tuple[Array, Array]:
    """XXᵀ and YYᵀ in H's own coordinates, with the first adjusted to the second's projection.

    The top of the spectrum is the end that bears adjusting: it changes only in proportion.
    """
    pair = dominated_pair(family, witness.frame, witness.X, witness.Y)
    top, bottom = pair.X @ pair.X.T, pair.Y @ pair.Y.T
    # The blocks of X are now just below those of Y, so what is missing is semidefinite.
    top += family.apply_tangent(family.project(bottom - top), np.eye(family.size))
    back = transposed(pair.frame)
    return family.congruence(back, top), family.congruence(back, bottom)
