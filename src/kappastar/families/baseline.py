"""The usual choice from each family, and recognising a matrix as a member."""

from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.families.base import ExpFamily
from kappastar.families.metrics import FamilyMetric, Metric
from kappastar.linalg.arrays import whitening
from kappastar.linalg.validation import asymmetry_tolerance, symmetric_entries

# The flip-flop iteration for Kronecker factors has all but settled after this many sweeps.
_SWEEPS = 3


def baseline(family: ExpFamily, H: Any) -> FamilyMetric:
    """Jacobi, block Jacobi, or for Kronecker factors their analogue by partial traces.

    Each slot in turn is whitened by the mean of H's blocks on it. H is dense or CSR. Where a
    Kronecker product has full factors, a sparse H fills in.
    """
    frame = family.identity()
    for _ in range(1 if family.is_linear else _SWEEPS):
        for i, slot in enumerate(family.slots):
            whitened = H if family.is_linear else family.congruence(frame, H)
            frame[i] = whitening(slot.partial_trace(whitened) / slot.copies) @ frame[i]
    return FamilyMetric(family, frame)


def as_metric(family: ExpFamily, G: Any, name: str = "the metric") -> FamilyMetric:
    """G as a member of the family. G is a metric, a matrix, or a vector of diagonal entries."""
    if isinstance(G, FamilyMetric) and G.family == family:
        return G
    if isinstance(G, Metric):
        G = G.tosparse() if isinstance(G, FamilyMetric) else G.toarray()
    elif np.ndim(G) == 1:
        G = scipy.sparse.diags_array(np.asarray(G) * 1.0)
    entries = symmetric_entries(G, name)
    if entries.shape[0] != family.size:
        raise InputError(f"{name} has size {entries.shape[0]}, but it must have size {family.size}")
    if not family.is_linear and any(slot.size > 1 for slot in family.slots):
        entries = entries.toarray() if scipy.sparse.issparse(entries) else entries
    diagonal = entries.diagonal()
    try:
        if diagonal.min() <= 0:
            raise np.linalg.LinAlgError
        metric = baseline(family, entries)
    except np.linalg.LinAlgError:
        raise InputError(f"{name} is not positive definite; add damping to it") from None
    rebuilt = metric.tosparse() if scipy.sparse.issparse(entries) else metric.toarray()
    weights = scipy.sparse.diags_array(diagonal**-0.5)
    mismatch = abs(weights @ (rebuilt - entries) @ weights).max()
    if not mismatch <= asymmetry_tolerance(G):
        raise InputError(
            f"{name} is not in the family {family}: its entries miss that structure by "
            f"{mismatch:.2g} of their scale. Give a member of the family, or choose a larger family"
        )
    return metric
