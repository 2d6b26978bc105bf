"""What a chain's warm-up chose, read from its state."""

from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

from kappastar.draws.fisher import base_of, rank_of
from kappastar.errors import InputError
from kappastar.families import DirectSum, Metric
from kappastar.numpyro.adaptation import AdaptState, rows_of
from kappastar.numpyro.trouble import Trouble
from kappastar.results.spelling import legible
from kappastar.results.tables import shortened


@legible
@dataclass(frozen=True)
class Adapted:
    """What one chain's warm-up chose."""

    spec: str
    metric: Metric
    """The inverse mass matrix. It is for the sites sorted by name, each flattened by rows."""
    step_size: float
    refits: int
    skipped: int
    """Windows that changed nothing: still falling, stuck, not finite, or not worth a fit."""
    trouble: str | None = None
    """If the chain's draws are not from the posterior, the cause and the remedy."""
    sites: dict[str, slice] = field(default_factory=dict)
    """Each site's rows of the metric."""

    def __str__(self) -> str:
        return (
            f"{self._by_site()} in {self.metric.storage:,} numbers, step size "
            f"{self.step_size:.3g}; {self.refits} of {self.refits + self.skipped} windows fitted"
            + (f". DO NOT USE THIS CHAIN: {self.trouble}" if self.trouble else "")
        )

    def _by_site(self) -> str:
        base, rank = base_of(self.metric.family), rank_of(self.metric.family)
        if not (isinstance(base, DirectSum) and self.sites):
            return shortened(self.spec)
        parts = [
            f"{shortened(part.spec)} for {', '.join(self._sites_among(rows))}"
            for part, rows in zip(base.parts, base.index_lists, strict=True)
        ]
        return "; ".join(parts + [f"lowrank:{rank} for all"] * (rank > 0))

    def _sites_among(self, rows: Any) -> list[str]:
        return [
            n for n, own in self.sites.items() if ((own.start <= rows) & (rows < own.stop)).any()
        ]


def adapted_in(state: Any) -> list[Adapted]:
    """For each chain. The state may be that of a Gibbs sampler with one block of ours."""
    found = [part for part in jax.tree.leaves(state, is_leaf=_is_ours) if _is_ours(part)]
    if not found:
        raise InputError(
            "this state holds nothing that kappastar's NUTS adapted. Run the MCMC, then give its "
            "last_state"
        )
    if len(found) > 1:
        raise InputError("several blocks adapted. Give the state of one, from block_states")
    done, own = jax.device_get((found[0].i, found[0].adapt_state))
    chains = np.ndindex(done.shape)
    return [_of_chain(done[i], jax.tree.map(lambda A, i=i: A[i], own)) for i in chains]


def _is_ours(state: Any) -> bool:
    return isinstance(getattr(state, "adapt_state", None), AdaptState)


def _of_chain(done: int, state: AdaptState) -> Adapted:
    plan, refits = state.plan, int(state.fit.refits)
    metric, family = plan.roots.unpacked(state.fit.root)
    skipped = sum(count <= done for count in plan.refits) - refits
    trouble = Trouble(state.trouble).explained(plan.dtype) if state.trouble else None
    step_size, sites = float(state.step_size), rows_of(plan.sites)
    return Adapted(family.spec, metric, step_size, refits, int(skipped), trouble, sites)
