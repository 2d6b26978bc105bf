"""One NUTS trajectory under a metric's root: its steps, and the weight of each point."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kappastar.numpyro import halving
from kappastar.numpyro.tree import Depths, Leaf, Phase, grown
from kappastar.numpyro.uniforms import Stream, uniform

# An energy is a long sum, so it is off by a few roundings.
_ROUNDINGS = 4
# A trajectory that errs by less than this share of its fall is still well on its way down.
_SHARE_OF_FALL = 0.1
# A Gaussian's bulk is d/2 above its mode, so no trajectory there falls by d and this much more.
_FALL_IN_BULK = 20


class Point(NamedTuple):
    position: Any
    energy: Any
    """The potential energy."""
    gradient: Any


class Transition(NamedTuple):
    point: Point
    total_energy: Any
    steps: Any
    duration: Any
    accept_prob: Any
    diverged: Any


class Dynamics(NamedTuple):
    energy_and_gradient: Callable[[jax.Array], tuple[jax.Array, jax.Array]]
    times: Callable[[jax.Array], jax.Array]
    """By the root W of the inverse mass matrix. The momentum is whitened: velocity is W p."""
    transpose_times: Callable[[jax.Array], jax.Array]


def _forgivable(start: Point, energy: jax.Array) -> jax.Array:
    """The error in energy that says nothing against the step size. In the bulk, next to none.

    Far from it, rounding alone can exceed 1. Short steps are then rejected as often as long ones,
    so the search for a step would shrink it until nothing moved. And on a steep slope, a step that
    errs by less than 1 is far too short to get down.
    """
    size = abs(start.energy) + abs(start.gradient) @ abs(start.position)
    rounding = _ROUNDINGS * np.finfo(start.position.dtype).eps * size
    fall = jnp.maximum(start.energy - energy - start.position.size - _FALL_IN_BULK, 0)
    return jnp.nan_to_num(rounding + _SHARE_OF_FALL * fall)


def transition(
    dynamics: Dynamics,
    start: Point,
    step_size: jax.Array,
    keys: jax.Array,
    *,
    depths: tuple[jax.Array, int],
    duration: jax.Array,
    forgives: jax.Array,
    may_halve: jax.Array,
) -> Transition:
    """The posterior is kept exactly unless it `forgives`, which is for warm-up alone.

    No U-turn ends it in fewer steps than whole ones would need for this `duration`, rounded at
    random to a power of two.
    """
    dtype, seed = start.position.dtype, jax.random.key_data(keys[1])
    momentum = jax.random.normal(keys[0], start.position.shape, dtype)
    kinetic, force = momentum @ momentum / 2, dynamics.transpose_times(start.gradient)
    halvings = halving.drawn(uniform(seed, Stream.HALVING), step_size, force)
    halvings = jnp.where(may_halve, halvings, 0)
    length = (step_size / 2**halvings).astype(dtype)

    def log_chance(force: jax.Array) -> jax.Array:
        return jnp.where(may_halve, halving.log_chance(halvings, step_size, force), 0)

    first_chance = log_chance(force)

    def leapfrog(phase: Phase, force: jax.Array, sign: jax.Array) -> Leaf:
        # Steps are summed apart from the position, whose rounding would swallow short ones.
        step = sign * length
        momentum = phase.momentum - step / 2 * force
        shift = phase.shift + step * momentum
        position = start.position + dynamics.times(shift)
        energy, gradient = dynamics.energy_and_gradient(position)
        force = dynamics.transpose_times(gradient)
        momentum -= step / 2 * force
        error = (energy - start.energy) + (momentum @ momentum / 2 - kinetic)
        forgiven = jnp.where(forgives, _forgivable(start, energy), 0)
        counted = error - jnp.clip(error, -forgiven, forgiven) + (first_chance - log_chance(force))
        point = Point(position, energy, gradient), error
        return Leaf(Phase(shift, momentum), force, counted.astype(error.dtype), point)

    no_error = jnp.zeros_like(start.energy + kinetic)
    first = Leaf(Phase(0 * momentum, momentum), force, no_error, (start, no_error))
    least = jnp.floor(jnp.log2(duration / step_size) + uniform(seed, Stream.DEPTH))
    tree = grown(leapfrog, first, seed, Depths(least, *depths))
    point, error = tree.drawn
    total, accept_prob = start.energy + kinetic + error, tree.accepted / tree.steps
    return Transition(point, total, tree.steps, tree.steps * length, accept_prob, tree.diverged)
