"""A fitted metric in the form and the order that each sampler takes."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import scipy.linalg

from kappastar.draws.fisher import base_of, is_coupled, rank_of
from kappastar.draws.sites import Sites
from kappastar.errors import InputError
from kappastar.families import Metric
from kappastar.io import atomic_path
from kappastar.io.read import FilePath
from kappastar.linalg.arrays import Array, Indices
from kappastar.results.json import strict_json
from kappastar.runtime.memory import require_memory

# A wrong order that raises κ by less than this costs a trajectory under √2 times the steps.
_HARMLESS = 2.0
# Past this size, finding that out for a dense metric takes longer than saying the order would.
_LARGEST_COMPARED = 2_000


class Exportable(ABC):
    """A row hands over its own metric, and a whole comparison its winner's."""

    @abstractmethod
    def _exported(self) -> tuple[Metric, Sites]: ...

    def for_numpyro(self) -> dict[str, Any]:
        """Keywords that keep the metric, as in `NUTS(model, **table.for_numpyro())`.

        It is keyed by the sites' names, so that NumPyro itself refuses a metric for other sites.
        """
        metric, sites = self._exported()
        entries = _entries(metric, _jax_order(metric, sites))
        key, is_dense = tuple(sites.in_jax()), entries.ndim == 2
        return {
            "inverse_mass_matrix": {key: entries} if sites.is_named else entries,
            "dense_mass": [key] * is_dense if sites.is_named else is_dense,
            "adapt_mass_matrix": False,
        }

    def for_blackjax(self) -> dict[str, Any]:
        """The keyword `inverse_mass_matrix`, for a position that is a dict of the sites.

        Use it as in `blackjax.nuts(log_density, step_size, **table.for_blackjax())`.
        """
        metric, sites = self._exported()
        order = _jax_order(metric, sites)
        if sites.may_be_a_vector and (np.diff(order) < 0).any():
            raise InputError(
                f"{sites.sites[0].name} to {sites.sites[-1].name} may number a vector's entries, "
                "or name sites, which BlackJAX takes with 10 before 2. Give compare_draws the "
                "draws as the position is: an array without names, or a dict of sites"
            )
        if not rank_of(metric.family) or is_coupled(base_of(metric.family)):
            return {"inverse_mass_matrix": _entries(metric, order)}
        # BlackJAX has a low-rank form of its own, which is ours.
        from blackjax.mcmc.metrics import LowRankInverseMassMatrix

        diagonal, basis, values = metric.factors
        scales = np.sqrt(np.broadcast_to(diagonal, order.shape))[order]
        return {"inverse_mass_matrix": LowRankInverseMassMatrix(scales, basis[order], values)}

    def for_cmdstanpy(
        self, declared: Sequence[str] | None = None, *, arrays: Collection[str] | None = None
    ) -> dict[str, Any]:
        """Keywords for `CmdStanModel.sample` that keep the metric and adapt the step size.

        declared: the parameters in the model's order, if the draws had them in another.
        arrays: those with several axes that are arrays of reals or of vectors, not matrices.
        """
        metric, sites = self._exported()
        if arrays is None and not sites.is_stans_order:
            _refuse_open_layouts(metric, sites, ", or give CmdStan's diagnostic_file")
        entries = _entries(metric, sites.stan_order(declared, arrays))
        return {
            "metric": "dense_e" if entries.ndim == 2 else "diag_e",
            "inv_metric": entries,
            # A first window that ends before warm-up begins never ends, so Stan keeps the metric.
            "adapt_init_phase": 0,
            "adapt_metric_window": 0,
        }

    def save_inv_metric(
        self,
        path: FilePath,
        declared: Sequence[str] | None = None,
        *,
        arrays: Collection[str] | None = None,
    ) -> None:
        """Write the JSON that Stan reads as its `metric_file`, with `metric=` as `stan_metric`."""
        entries = self.for_cmdstanpy(declared, arrays=arrays)["inv_metric"]
        with atomic_path(path) as scratch:
            scratch.write_text(strict_json({"inv_metric": entries.tolist()}) + "\n", "utf-8")


def _jax_order(metric: Metric, sites: Sites) -> Indices:
    for name in sorted(sites.by_position):
        raise InputError(
            f"the elements of {name} are numbered in Stan's order, which may not be this "
            f"sampler's. Read the draws with arrays=[{name!r}] if it is an array of reals or of "
            "vectors, and with arrays=[] if it is a matrix or an array of matrices"
        )
    if sites.is_stans_order:
        _refuse_open_layouts(metric, sites)
    return np.concatenate(list(sites.in_jax().values()))


def _refuse_open_layouts(metric: Metric, sites: Sites, other_remedy: str = "") -> None:
    """Refuse to guess whether Stan holds a site by rows or by columns, if the guess matters."""
    names = [name for name, columns in sites.rival_layouts() if _order_matters(metric, columns)]
    if names:
        raise InputError(
            f"the draws do not show whether Stan holds {', '.join(names)} by rows or by columns, "
            "and the metric depends on it. Give compare_draws arrays=[…] with the parameters that "
            "are arrays of reals or of vectors, which is arrays=[] if all are matrices or arrays "
            f"of matrices{other_remedy}"
        )


def _order_matters(metric: Metric, columns: Indices) -> bool:
    if is_coupled(metric.family) and len(columns) > _LARGEST_COMPARED:
        return True
    entries, moved = _entries(metric, np.arange(len(columns))), _entries(metric, columns)
    ratios = moved / entries if entries.ndim == 1 else scipy.linalg.eigvalsh(moved, entries)
    return bool(ratios.max() > _HARMLESS * ratios.min())


def _entries(metric: Metric, order: Indices) -> Array:
    """The diagonal of a diagonal metric, and otherwise the dense matrix."""
    size = metric.family.size
    if not is_coupled(metric.family):
        return (metric @ np.ones(size))[order]
    require_memory(
        32.0 * size**2,
        f"a dense metric of size {size:,}, the only form in which this sampler takes it,",
        "Export the diagonal row, or sample with kappastar.numpyro.NUTS, which keeps the structure",
    )
    return metric.toarray()[np.ix_(order, order)]
