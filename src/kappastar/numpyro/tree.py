"""The No-U-Turn tree (Hoffman and Gelman), with multinomial draws, in whitened coordinates.

XLA pays for every operation in a loop, however small, and on a cheap model those of the tree
outweigh the gradient. So a step here has no branch and splits no key.
"""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from kappastar.numpyro.uniforms import Stream, uniform

# An error in energy above this is a divergence, as in NumPyro.
_DIVERGENT = 1000.0
# One step alone has seldom gone far enough, and half of all checks for a U-turn would be for that.
_LEAST_DEPTH = 2


class Depths(NamedTuple):
    least: Any
    """U-turns count only in subtrees this deep. The rule is the same from every leaf."""
    most: Any
    limit: int
    """A constant that `most` never exceeds."""


class Phase(NamedTuple):
    shift: Any
    """From the start of the trajectory."""
    momentum: Any


class Leaf(NamedTuple):
    phase: Phase
    force: Any
    error: Any
    """Minus the log of its weight, which is 0 at the start."""
    point: Any
    """What the caller wants back of the leaf that is drawn."""


class Tree(NamedTuple):
    drawn: Any
    weight: Any
    """The log of the sum of its leaves' weights."""
    steps: Any
    accepted: Any
    """The sum of its leaves' chances of acceptance."""
    turned: Any
    diverged: Any

    @property
    def is_open(self) -> Any:
        return ~(self.turned | self.diverged)


Leapfrog = Callable[[Phase, jax.Array, jax.Array], Leaf]
"""From a phase and its force, one step in the direction ±1."""


def grown(leapfrog: Leapfrog, start: Leaf, seed: jax.Array, depths: Depths) -> Tree:
    """Doubles until it turns, diverges or is as deep as it may be."""
    least = jnp.int32(jnp.clip(depths.least, _LEAST_DEPTH, max(depths.limit, _LEAST_DEPTH)))

    def doubled(carry: Any) -> Any:
        tree, level, (latest, other), last_sign, marks = carry
        sign = jnp.where(uniform(seed, Stream.SIDE, level) < 0.5, -last_sign, last_sign)
        near, far = _either(sign == last_sign, (latest, other), (other, latest))
        half, end, marks = _subtree(leapfrog, tree, near, sign, (least, level), marks, seed)
        # The new half is favoured, since it is farther from the start.
        chance = uniform(seed, Stream.HALF, level)
        is_taken = half.is_open & (jnp.log(chance) < half.weight - tree.weight)
        turns = _turns(far[0], near[0], _marked(marks, jnp.int32(0)), end[0], sign)
        whole = half._replace(
            drawn=_either(is_taken, half.drawn, tree.drawn),
            weight=jnp.logaddexp(tree.weight, half.weight),
            turned=half.turned | (turns & (level + 1 >= least)),
        )
        return whole, level + 1, (end, far), sign, marks

    zero, end = jnp.zeros_like(start.error), (start.phase, start.force)
    tree = Tree(start.point, zero, jnp.int32(0), zero, jnp.bool(False), jnp.bool(False))
    blank = jnp.zeros((max(2 * depths.limit - 1, 1), start.force.size), start.force.dtype)
    return jax.lax.while_loop(
        lambda carry: carry[0].is_open & (carry[1] < depths.most),
        doubled,
        (tree, jnp.int32(0), (end, end), jnp.ones((), blank.dtype), Phase(blank, blank)),
    )[0]


def _subtree(
    leapfrog: Leapfrog, old: Tree, end: Any, sign: Any, levels: Any, marks: Phase, seed: Any
) -> tuple[Tree, Any, Phase]:
    """2^level leaves beyond this end, or fewer if they turn or diverge. The counts run on."""
    least, level = levels

    def extended(carry: Any) -> Any:
        tree, (phase, force), marks = carry
        leaf, number = leapfrog(phase, force, sign), tree.steps - old.steps
        error = jnp.where(jnp.isnan(leaf.error), jnp.inf, leaf.error)
        weight = jnp.logaddexp(tree.weight, -error)
        is_taken = jnp.log(uniform(seed, Stream.LEAF, tree.steps)) < -error - weight
        store = partial(jax.lax.dynamic_update_index_in_dim, index=_slot(marks, number), axis=0)
        marks = jax.tree.map(store, marks, leaf.phase)
        tree = Tree(
            _either(is_taken, leaf.point, tree.drawn),
            weight,
            tree.steps + 1,
            tree.accepted + jnp.exp(-jnp.maximum(error, 0)),
            _ends_a_turn(marks, leaf.phase, number, sign, least),
            error > _DIVERGENT,
        )
        return tree, (leaf.phase, leaf.force), marks

    return jax.lax.while_loop(
        lambda carry: carry[0].is_open & (carry[0].steps - old.steps < 1 << level),
        extended,
        (old._replace(weight=old.weight - jnp.inf), end, marks),
    )


def _slot(marks: Phase, number: Any) -> Any:
    """Where leaf `number` is marked: by the largest subtree that it begins, or else that it ends.

    No other leaf takes that place until every subtree that needs this one is finished.
    """
    top = len(marks.shift) // 2
    begins = _trailing_zeros(number | 1 << top)
    return jnp.uint32(jnp.where(number & 1, top + _trailing_zeros(number + 1), begins))


def _marked(marks: Phase, number: Any) -> Phase:
    slot = _slot(marks, number)
    return Phase(marks.shift[slot], marks.momentum[slot])


def _ends_a_turn(marks: Phase, last: Phase, number: Any, sign: Any, least: Any) -> Any:
    """Whether any subtree that ends at the `last` leaf, of this number, makes a U-turn."""

    def checked(carry: Any) -> Any:
        size = carry[0]
        a, b, c = (_marked(marks, number - back) for back in (size - 1, size >> 1, size - 1 >> 1))
        return 2 * size, _turns(a, b, c, last, sign)

    return jax.lax.while_loop(
        lambda carry: ~carry[1] & ((number + 1) & (carry[0] - 1) == 0),
        checked,
        (1 << least, jnp.bool(False)),
    )[1]


def _turns(a: Phase, b: Phase, c: Phase, d: Phase, sign: Any) -> Any:
    """For a tree whose halves are a…b and c…d: whether a…d, a…c or b…d has begun to shrink.

    The first alone misses an orbit that closes between two doublings, as a good metric's may.
    """
    spans = (a, d), (a, c), (b, d)
    terms = tuple((to.shift - at.shift) * end.momentum for at, to in spans for end in (at, to))
    # One pass makes all six sums.
    zeros = (np.zeros((), a.shift.dtype),) * len(terms)
    rates = jax.lax.reduce(terms, zeros, partial(jax.tree.map, jnp.add), [0])
    return reduce(jnp.logical_or, [sign * rate <= 0 for rate in rates])


def _trailing_zeros(number: Any) -> Any:
    return jax.lax.population_count((number & -number) - 1)


def _either(is_first: Any, first: Any, second: Any) -> Any:
    return jax.tree.map(lambda a, b: jnp.where(is_first, a, b), first, second)
