"""Warm-up inside a compiled sampler: it tunes the step size, and calls out to refit the metric."""

import math
import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import dual_averaging

from kappastar.draws.refit import Refit, Window, refit
from kappastar.draws.selection import RIDGES, Candidate
from kappastar.draws.warmup import Schedule
from kappastar.families import Family, Metric
from kappastar.numpyro.control import on_host, when
from kappastar.numpyro.roots import Root, Roots
from kappastar.numpyro.trajectory import Transition
from kappastar.numpyro.trouble import ChainWarning, Trouble, Watch
from kappastar.numpyro.windows import Latest, Windows

_restart_averaging, _average = dual_averaging()
# Where a usual step diverges, chains stick. So the target acceptance rises towards this, and
# reaches it once that share of about so many recent draws have done so.
_CAUTIOUS_TARGET, _DIVERGENT_SHARE, _REMEMBERED_DRAWS = 0.95, 0.003, 600
# The search leaves a stiff region by short steps, so it diverges there only with longer ones than
# its mean. Up to this many times the mean, a step does not diverge on a Gaussian.
_USUAL_EXCESS = 1.5
_NO_CHOICE = -1

Shapes = tuple[tuple[str, tuple[int, ...]], ...]
"""The name and the shape of each site, in the order of the metric."""


def rows_of(sites: Shapes) -> dict[str, slice]:
    ends = pairwise(accumulate((math.prod(shape) for _, shape in sites), initial=0))
    return {name: slice(*end) for (name, _), end in zip(sites, ends, strict=True)}


class Fit(NamedTuple):
    """What a refit changes."""

    step_size: Any
    averaging: Any
    root: Root
    duration: Any
    """For how long trajectories ignore U-turns. Only the last refit sets it."""
    choice: Any
    """The number of the root's family and ridge among the `candidates`."""
    refits: Any
    """How many windows gave a metric. Each of the others left the previous one in place."""


class AdaptState(NamedTuple):
    """It holds its own plan, so it can be read or resumed without the kernel that made it."""

    plan: "Adaptation"
    fit: Fit
    divergent_share: Any
    latest: Latest
    watch: Watch
    trouble: Any
    """The first `Trouble` that the chain showed."""

    @property
    def step_size(self) -> Any:
        return self.fit.step_size

    # NumPyro's three matrices are formed when asked for: d × d, unless every family is diagonal.

    @property
    def inverse_mass_matrix(self) -> Any:
        return self._formed(0)

    @property
    def mass_matrix_sqrt(self) -> Any:
        return self._formed(1)

    @property
    def mass_matrix_sqrt_inv(self) -> Any:
        return self._formed(2)

    def _formed(self, which: int) -> Any:
        matrix = _matrix(self.plan, self.fit.root, which)
        return {tuple(dict(self.plan.sites)): matrix} if self.plan.has_model else matrix


@partial(jax.jit, static_argnums=2)
def _matrix(plan: "Adaptation", root: Root, which: int) -> Any:
    """W Wᵀ, W⁻ᵀ or Wᵀ, for each chain."""
    if jnp.ndim(root.rank):
        return jax.vmap(lambda root: _matrix(plan, root, which))(root)
    if plan.roots.is_diagonal:
        return root.plain ** (2, -1, 1)[which]
    W = jax.vmap(partial(plan.roots.transpose_times, root))(
        jnp.eye(plan.roots.size, dtype=plan.dtype)
    )
    return W.T if which == 2 else jnp.linalg.inv(W).T if which else W @ W.T


@jax.tree_util.register_static
@dataclass(frozen=True)
class Adaptation:
    schedule: Schedule
    start: Family
    families: tuple[Family, ...]
    """With none, the metric is kept."""
    target: float | None
    """The chance of acceptance to aim for. With none, the step size is kept."""
    dtype: Any
    step_cost: float
    """The work of a leapfrog step, apart from its metric."""
    sites: Shapes = ()
    has_model: bool = False

    @cached_property
    def refits(self) -> list[int]:
        return self.schedule.refits if self.families else []

    @cached_property
    def roots(self) -> Roots:
        return Roots([self.start, *self.families], self.dtype)

    @cached_property
    def windows(self) -> Windows:
        return Windows(self.schedule, max(self.refits, default=0))

    @cached_property
    def candidates(self) -> list[Candidate]:
        return [Candidate(family, ridge) for family in self.families for ridge in RIDGES]

    def begun(self, start: Metric, step_size: jax.Array) -> Any:
        root = self.roots.packed(start, self.start)
        step_size = jnp.asarray(step_size, self.dtype)
        zero, nothing = np.int32(0), np.zeros((), self.dtype)
        averaging = _restart_averaging(jnp.log(step_size))
        fit = Fit(step_size, averaging, root, nothing, np.int32(_NO_CHOICE), zero)
        watch = Watch.of(self.schedule.checked_draws, self.roots.size, self.dtype)
        latest = self.windows.begun(self.dtype)
        return jax.device_put(AdaptState(self, fit, nothing, latest, watch, zero))

    def depth(self, done: jax.Array, usual: jax.Array) -> jax.Array:
        until, depth = self.schedule.short_trajectories
        return jnp.where(done < until, jnp.minimum(depth, usual), usual) if self.refits else usual

    def is_fitted(self, state: AdaptState) -> Any:
        """Whether warm-up found both the metric and the step size."""
        return (state.fit.refits > 0) & (self.target is not None)

    def updated(self, state: AdaptState, done: jax.Array, moved: Transition) -> AdaptState:
        """The state after draw number `done`, from 0. Warm-up's end freezes the root and step."""
        count = done + 1
        if self.target is not None:
            state = self._step_size_updated(state, done, moved, self.target)
        if self.refits:
            latest = self.windows.after(state.latest, count, moved)
            is_due = jnp.isin(count, jnp.array(self.refits))
            fit = when(is_due, partial(self._refitted, latest, count), state.fit)
            state = state._replace(latest=latest, fit=fit)
        place = (done - self.schedule.iterations) % self.schedule.checked_draws
        state = state._replace(watch=state.watch.after(moved.point, place))
        is_due = self.schedule.is_checked(count) & (state.trouble == Trouble.NONE)
        return state._replace(
            trouble=when(is_due, partial(self._checked, state, count), state.trouble)
        )

    def _step_size_updated(
        self, state: AdaptState, done: jax.Array, moved: Transition, target: float
    ) -> AdaptState:
        # Divergences of the first draws, or of the search's long steps, happen on any posterior.
        fit, last = state.fit, self.schedule.iterations - 1
        is_usual = jnp.log(fit.step_size / _USUAL_EXCESS) <= fit.averaging[1]
        counts = moved.diverged & is_usual & (done >= self.schedule.short_trajectories[0])
        share = state.divergent_share + (counts - state.divergent_share) / _REMEMBERED_DRAWS
        caution = jnp.minimum(share / _DIVERGENT_SHARE, 1) * max(_CAUTIOUS_TARGET - target, 0)
        averaging = _average(target + caution - moved.accept_prob, fit.averaging)
        limits = np.finfo(fit.step_size.dtype)
        step_size = jnp.exp(jnp.where(done == last, averaging[1], averaging[0]))
        step_size = jnp.clip(step_size, limits.tiny, limits.max)
        step_size = jnp.where(done <= last, step_size.astype(self.dtype), fit.step_size)
        fit = fit._replace(step_size=step_size, averaging=averaging)
        return state._replace(fit=fit, divergent_share=share)

    def _refitted(self, latest: Latest, count: jax.Array, fit: Fit) -> Fit:
        like = fit.root, fit.step_size, fit.duration, fit.choice
        root, step_size, duration, choice = on_host(
            self._fit_on_host, like, latest, count, fit.choice
        )
        new = fit._replace(root=root, duration=duration, choice=choice, refits=fit.refits + 1)
        if self.target is not None:
            averaging = _restart_averaging(jnp.log(step_size))
            new = new._replace(step_size=step_size, averaging=averaging)
        return jax.tree.map(partial(jnp.where, choice != _NO_CHOICE), new, fit)

    def _fit_on_host(self, latest: Latest, count: Any, choice: Any) -> tuple[Any, ...]:
        """The root, step size, duration and choice. The last is none if there is no new metric."""
        last = None if choice == _NO_CHOICE else self.candidates[choice]
        found = self._refit(self.windows.window(latest, int(count)), int(count), last)
        if found is not None:
            root = self.roots.packed(found.metric, found.chosen.family)
            step_size, duration = np.array([found.step_size, found.duration], self.dtype)
            if all(np.isfinite(A).all() for A in jax.tree.leaves((root, step_size))):
                return root, step_size, duration, np.int32(self.candidates.index(found.chosen))
        return self.roots.blank(), *np.ones((2,), self.dtype), np.int32(_NO_CHOICE)

    def _refit(self, window: Window, count: int, last: Candidate | None) -> Refit | None:
        if count not in self.refits or self.schedule.waits(count, window.energies):
            return None
        stake, is_final = self.schedule.stake(count), count == self.refits[-1]
        return refit(window, self.families, self.step_cost, stake, last, is_final=is_final)

    def _checked(self, state: AdaptState, count: jax.Array, known: jax.Array) -> Any:
        fitted_step = jnp.where(self.is_fitted(state), state.step_size, jnp.inf)
        found = state.watch.trouble(fitted_step, count > self.schedule.iterations)
        found = jnp.where(known == Trouble.NONE, found, Trouble.NONE)
        return when(found != Trouble.NONE, lambda code: on_host(self._warned, code, code), found)

    def _warned(self, code: Any) -> Any:
        """Warns once for each chain. `MCMC.run` gives a kernel no later turn to do so."""
        if code:
            message = (
                f"do not use this chain's draws: {Trouble(code).explained(self.dtype)}. "
                "kernel.adapted(mcmc.last_state) shows which chain it is"
            )
            warnings.warn(message, ChainWarning, stacklevel=1)
        return code
