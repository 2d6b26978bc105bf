"""Shorter steps where the posterior is far stiffer than warm-up saw, as in a funnel's neck.

Each trajectory halves its step k times, for k drawn from p(k | x) at its start x. The tree then
weighs each of its points x' by p(k | x') as well as by its energy. That is a Gibbs sampler for x
and k together, so the posterior is kept exactly.

k is log₂ of how much too long the step looks, plus logistic noise, rounded up.
"""

import jax
import jax.numpy as jnp

# On a Gaussian, a tuned step has step · ‖force‖ / d^¼ near √2. Twice that is mostly rejected.
_TOO_LONG = 3.0
# Wide enough for a trajectory to cross from one k to the next, yet a Gaussian's is seldom halved.
_NOISE = 0.3
# Any more would leave a tree of the usual greatest depth, 10, hardly one whole step.
_MOST_HALVINGS = 8


def drawn(uniform: jax.Array, step_size: jax.Array, force: jax.Array) -> jax.Array:
    """k, at a point with this whitened gradient, from a uniform number."""
    noisy = _excess(step_size, force) + _NOISE * jnp.log(uniform / (1 - uniform))
    return jnp.clip(jnp.ceil(noisy), 0, _MOST_HALVINGS)


def log_chance(halvings: jax.Array, step_size: jax.Array, force: jax.Array) -> jax.Array:
    """log p(k | x), up to a term in k alone: σ(a) − σ(b) = σ(a) σ(−b) (1 − exp(b − a))."""
    margin = halvings - _excess(step_size, force)
    at_most = jnp.where(halvings < _MOST_HALVINGS, jax.nn.log_sigmoid(margin / _NOISE), 0)
    at_least = jnp.where(halvings > 0, jax.nn.log_sigmoid((1 - margin) / _NOISE), 0)
    return at_most + at_least


def _excess(step_size: jax.Array, force: jax.Array) -> jax.Array:
    return jnp.log2(jnp.linalg.norm(step_size * force) / (_TOO_LONG * force.size**0.25))
