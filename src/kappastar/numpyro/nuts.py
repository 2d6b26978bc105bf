"""The kernel. NumPyro sets the model up and runs the chains; the draws and warm-up are ours."""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.infer
from jax.extend.core import jaxprs_in_params
from jax.flatten_util import ravel_pytree
from numpyro.infer.hmc import HMCState
from numpyro.infer.hmc_util import euclidean_kinetic_energy

from kappastar.draws.fisher import check_pair_fit
from kappastar.draws.refit import default_families
from kappastar.draws.warmup import Schedule
from kappastar.errors import InputError
from kappastar.families import Diagonal, DirectSum, Family, FamilyMetric, Full, Metric, parse_family
from kappastar.numpyro.adaptation import Adaptation, AdaptState, rows_of
from kappastar.numpyro.adapted import Adapted, adapted_in
from kappastar.numpyro.trajectory import Dynamics, Point, transition
from kappastar.runtime.budget import cost

# Measured on compiled chains: the tree's part of a step takes as long as reading this many
# entries, and makes this many passes over the parameters.
_TREE_ENTRIES, _TREE_PASSES = 4000, 8
# Most of a traced program's arrays are fused away, and the rest stay in the cache.
_UNFUSED_SHARE = 0.3


class NUTS(numpyro.infer.NUTS):  # type: ignore[misc]
    """`numpyro.infer.NUTS`, with the metric fitted from warm-up's draws and their gradients.

    families: the specs to choose among. By default these are diagonal, clusters and a Kronecker
        product for each site with several axes, each with or without a low rank, and full.

    The other arguments are NumPyro's. `inverse_mass_matrix` may also be a `Metric`. `dense_mass`,
    `regularize_mass_matrix` and `find_heuristic_step_size` steer the adaptation that this one
    replaces, and have no effect.
    """

    def __init__(
        self,
        *args: Any,
        families: Iterable[str | Family] | str | Family | None = None,
        **options: Any,
    ) -> None:
        super().__init__(*args, **options)
        if self._kinetic_fn is not euclidean_kinetic_energy:
            raise InputError("a fitted metric needs the usual kinetic energy. Leave out kinetic_fn")
        if isinstance(families, str | Family):
            families = [families]
        self._families = None if families is None else list(families)
        if self._families == []:
            raise InputError("there is no family to choose. Name one, or leave out families")
        # NumPyro is left with a unit diagonal, which is never used.
        self._inverse_mass_matrix: Any
        self._start, self._inverse_mass_matrix = self._inverse_mass_matrix, None
        self._dense_mass = self._find_heuristic_step_size = False

    def adapted(self, state: Any) -> list[Adapted]:
        """The metric and the step size of each chain in `mcmc.last_state`."""
        return adapted_in(state)

    def init(
        self,
        rng_key: jax.Array,
        num_warmup: int,
        init_params: Any = None,
        model_args: tuple[Any, ...] = (),
        model_kwargs: dict[str, Any] | None = None,
    ) -> HMCState:
        state = super().init(rng_key, num_warmup, init_params, model_args, model_kwargs or {})
        sites = jax.tree.map(lambda A: A[0], state.z) if state.i.ndim else state.z
        flat = ravel_pytree(sites)[0]
        if not flat.size:
            return state
        named = tuple(
            (jax.tree_util.keystr(path, simple=True, separator=".") or "x", jnp.shape(A))
            for path, A in jax.tree.leaves_with_path(sites)
        )
        gradient = partial(self._energy_and_gradient, sites, model_args, model_kwargs)
        entries = _UNFUSED_SHARE * _entries_touched(jax.make_jaxpr(gradient)(flat).jaxpr)
        step_cost = cost(entries=entries + _TREE_ENTRIES + _TREE_PASSES * flat.size)
        try:
            start = _as_metric(self._start, rows_of(named), flat.size)
        except InputError as error:
            shapes = ", ".join(f"{name} {shape}" for name, shape in named)
            raise InputError(
                f"inverse_mass_matrix cannot serve the unconstrained sites {shapes}: {error}"
            ) from None
        plan = Adaptation(
            Schedule(num_warmup, flat.size),
            start.family,
            self._candidates([shape for _, shape in named], step_cost),
            float(self._target_accept_prob) if self._adapt_step_size else None,
            flat.dtype,
            step_cost,
            named,
            has_model=self._model is not None,
        )
        return _for_each_chain(
            lambda own: own._replace(adapt_state=plan.begun(start, own.adapt_state.step_size)),
            state,
        )

    def sample(self, state: HMCState, model_args: Any, model_kwargs: Any) -> HMCState:
        if not isinstance(state.adapt_state, AdaptState):
            return super().sample(state, model_args, model_kwargs)
        return _for_each_chain(partial(self._next, model_args, model_kwargs), state)

    def _candidates(self, shapes: list[tuple[int, ...]], step_cost: float) -> tuple[Family, ...]:
        if not self._adapt_mass_matrix:
            return ()
        if self._families is None:
            return tuple(default_families(shapes, step_cost))
        families = [parse_family(spec, sum(map(math.prod, shapes))) for spec in self._families]
        for family in families:
            check_pair_fit(family)
        return tuple(families)

    def _energy_and_gradient(
        self, sites: Any, model_args: Any, model_kwargs: Any, position: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        potential, unravel = self.get_potential_fn(model_args, model_kwargs), ravel_pytree(sites)[1]
        differentiate = jax.jacfwd if self._forward_mode_differentiation else jax.grad
        gradient, energy = differentiate(lambda x: (potential(unravel(x)),) * 2, has_aux=True)(
            position
        )
        return energy, gradient

    def _next(self, model_args: Any, model_kwargs: Any, state: HMCState) -> HMCState:
        adaptation, own = state.adapt_state.plan, state.adapt_state
        dynamics = Dynamics(
            partial(self._energy_and_gradient, state.z, model_args, model_kwargs),
            partial(adaptation.roots.times, own.fit.root),
            partial(adaptation.roots.transpose_times, own.fit.root),
        )
        position, unravel = ravel_pytree(state.z)
        start = Point(position, state.potential_energy, ravel_pytree(state.z_grad)[0])
        depths, warmup = np.broadcast_to(self._max_tree_depth, 2), adaptation.schedule.iterations
        depth = adaptation.depth(state.i, jnp.where(state.i < warmup, depths[0], depths[1]))
        keys = jax.random.split(state.rng_key, 3)
        moved = transition(
            dynamics,
            start,
            own.step_size,
            keys[1:],
            depths=(depth, int(depths.max())),
            duration=own.fit.duration,
            forgives=state.i < adaptation.schedule.settling_from,
            may_halve=(state.i >= warmup) & adaptation.is_fitted(own),
        )
        in_phase = state.i + 1 - jnp.where(state.i < warmup, 0, warmup)
        following = state._replace(
            i=state.i + 1,
            z=unravel(moved.point.position),
            z_grad=unravel(moved.point.gradient),
            potential_energy=moved.point.energy,
            energy=moved.total_energy,
            num_steps=moved.steps,
            accept_prob=moved.accept_prob,
            mean_accept_prob=state.mean_accept_prob
            + (moved.accept_prob - state.mean_accept_prob) / in_phase,
            diverging=moved.diverged,
            adapt_state=adaptation.updated(own, state.i, moved),
            rng_key=keys[0],
        )
        # A model in float32 may be run with float64 enabled, and a loop keeps its types.
        return jax.tree.map(_like, following, state)


def _like(new: Any, old: Any) -> Any:
    return new if new.dtype == old.dtype else new.astype(old.dtype)


def _for_each_chain(function: Callable[[HMCState], HMCState], state: HMCState) -> HMCState:
    return jax.vmap(function)(state) if jnp.ndim(state.i) else function(state)


def _entries_touched(program: Any) -> float:
    """How many numbers a traced function reads and writes, with each pass of a scan counted."""
    total = 0.0
    for equation in program.eqns:
        inner = sum(map(_entries_touched, jaxprs_in_params(equation.params)))
        own = sum(getattr(value.aval, "size", 0) for value in (*equation.invars, *equation.outvars))
        total += inner * equation.params.get("length", 1) if inner else own
    return total


def _as_metric(given: Any, sites: dict[str, slice], size: int) -> Metric:
    """`inverse_mass_matrix`: a metric, an array, or NumPyro's arrays for tuples of sites."""
    if isinstance(given, Metric):
        check_pair_fit(parse_family(given.family, size))
        return given
    if not isinstance(given, Mapping):
        entries = np.ones(size) if given is None else np.asarray(given)
        return FamilyMetric.from_factors((Full if entries.ndim == 2 else Diagonal)(size), entries)
    named = [name for names in given for name in names]
    if not set(named) <= set(sites):
        raise InputError(
            f"it is for {', '.join(named)}, but the model samples "
            f"{', '.join(sites)}. Leave out whatever is not sampled"
        )
    where = {name: np.r_[rows] for name, rows in sites.items()}
    blocks = dict(given) | {(n,): np.ones(len(where[n])) for n in sites if n not in named}
    indices = [np.concatenate([where[name] for name in names]).tolist() for names in blocks]
    pairs = zip(blocks.values(), indices, strict=True)
    parts = [(Full if np.ndim(block) == 2 else Diagonal)(len(rows)) for block, rows in pairs]
    return FamilyMetric.from_factors(DirectSum(*parts, indices=indices), list(blocks.values()))
