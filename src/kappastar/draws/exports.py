"""A fitted metric in the form and the order that each sampler takes."""

import warnings
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from kappastar.draws.fisher import base_of, rank_of
from kappastar.draws.sites import Sites
from kappastar.families import Family, Metric
from kappastar.linalg.arrays import Array, Indices
from kappastar.linalg.memory import require_memory


def is_diagonal(family: Family) -> bool:
    return family.is_diagonal or family.is_scalar


def for_numpyro(metric: Metric, sites: Sites) -> dict[str, Any]:
    """Keyed by the sites' names, so that NumPyro itself refuses a metric for other sites."""
    entries = _entries(metric, sites.jax_order())
    key, is_dense = tuple(sorted(site.name for site in sites.sites)), entries.ndim == 2
    return {
        "inverse_mass_matrix": {key: entries} if sites.is_named else entries,
        "dense_mass": [key] if is_dense and sites.is_named else is_dense,
        "adapt_mass_matrix": False,
    }


def for_blackjax(metric: Metric, sites: Sites) -> dict[str, Any]:
    """BlackJAX has a low-rank form of its own, which is ours."""
    order = sites.jax_order()
    if not (rank_of(metric.family) and is_diagonal(base_of(metric.family))):
        return {"inverse_mass_matrix": _entries(metric, order)}
    from blackjax.mcmc.metrics import LowRankInverseMassMatrix

    diagonal, basis, values = metric.factors
    scales = np.sqrt(np.broadcast_to(diagonal, order.shape))
    return {"inverse_mass_matrix": LowRankInverseMassMatrix(scales[order], basis[order], values)}


def for_cmdstanpy(
    metric: Metric, sites: Sites, declared: Sequence[str] | None, arrays: Collection[str] | None
) -> dict[str, Any]:
    if arrays is None and sites.doubt_for_stan:
        warnings.warn(sites.doubt_for_stan, stacklevel=3)
    entries = _entries(metric, sites.stan_order(declared, arrays))
    return {
        "metric": "dense_e" if entries.ndim == 2 else "diag_e",
        "inv_metric": entries,
        # A first window that ends before warm-up begins never ends, so Stan keeps the metric.
        "adapt_init_phase": 0,
        "adapt_metric_window": 0,
    }


def _entries(metric: Metric, order: Indices) -> Array:
    """The diagonal of a diagonal metric, and otherwise the dense matrix."""
    size = metric.family.size
    if is_diagonal(metric.family):
        return (metric @ np.ones(size))[order]
    require_memory(
        32.0 * size**2,
        f"a dense metric of size {size:,}, the only form in which this sampler takes it,",
        "Export the diagonal row, or sample with kappastar.numpyro.NUTS, which keeps the structure",
    )
    return metric.toarray()[np.ix_(order, order)]
