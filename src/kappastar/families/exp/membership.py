"""Recognising a matrix as a member of an exp(L) family."""

from typing import Any

import numpy as np
import scipy.sparse

from kappastar.errors import InputError
from kappastar.families.exp.algebra import blockwise
from kappastar.families.exp.family import ExpFamily, FamilyMetric, baseline, parse_exp_family
from kappastar.families.family import Metric
from kappastar.linalg.remedies import NotDefiniteError
from kappastar.linalg.validation import (
    asymmetry_tolerance,
    diagonal_if_vector,
    epsilon,
    symmetric_entries,
)

# Each entry of a member that a user forms, and of its copy here, is this many roundings off.
_ROUNDINGS = 32


def as_metric(family: ExpFamily | str, G: Any, name: str = "the metric") -> FamilyMetric:
    """G as a member of the family. G is a metric, a matrix, or a vector of diagonal entries."""
    if isinstance(G, FamilyMetric):
        family = parse_exp_family(family, G.family.size) if isinstance(family, str) else family
        if G.family == family:
            return G
    G = G.tomatrix() if isinstance(G, Metric) else diagonal_if_vector(G, name)
    entries = symmetric_entries(G, name)
    if not isinstance(family, ExpFamily):
        family = parse_exp_family(family, entries.shape[0])
    if entries.shape[0] != family.size:
        raise InputError(f"{name} has size {entries.shape[0]}, but it must have size {family.size}")
    try:
        if entries.diagonal().min() <= 0:
            raise np.linalg.LinAlgError
        metric = baseline(family, entries)
    except np.linalg.LinAlgError:
        raise NotDefiniteError(f"{name} is not positive definite; add damping to it") from None
    misfit = _misfit(metric, entries, asymmetry_tolerance(G), epsilon(G))
    if misfit:
        raise InputError(
            f"{name} is not in the family {family}: {misfit}. Give a member of the family, or "
            "choose a larger family"
        )
    return metric


def _misfit(metric: FamilyMetric, G: Any, tolerance: float, precision: float) -> str | None:
    """How G differs from the member nearest to it, if by more than rounding explains."""
    family = metric.family
    if scipy.sparse.issparse(G) and not family.is_linear and family.widest_block > 1:
        G = G.toarray()
    difference = (metric.tosparse() if scipy.sparse.issparse(G) else metric.toarray()) - G
    weights = scipy.sparse.diags_array(G.diagonal() ** -0.5)
    mismatch = abs(weights @ difference @ weights).max()
    if not mismatch <= tolerance:
        return f"its entries miss that structure by {mismatch:.2g} of their scale"
    # A change that is small beside the entries can be large beside the smallest eigenvalue.
    framed, allowed = abs(family.congruence(metric.frame, difference)), precision**0.5
    if framed.max() <= allowed:
        return None
    rounding = _ROUNDINGS * precision * family.congruence(blockwise(abs, metric.frame), abs(G))
    if (framed - rounding).max() <= allowed:
        return None
    return (
        f"its entries outside that structure are small, but change it by {framed.max():.2g} of "
        "its own size in some direction"
    )
