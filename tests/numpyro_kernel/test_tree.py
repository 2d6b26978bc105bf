"""The tree beside the textbook's recursion, and the coins that it tosses."""

import numpy as np
import pytest
import scipy.stats

pytest.importorskip("numpyro")

import jax
import jax.numpy as jnp

from kappastar.numpyro.tree import Depths, Leaf, Phase, grown
from kappastar.numpyro.uniforms import Stream, uniform


def has_turned(leaves, least):
    """Whether any aligned subtree of 2^least or more of these (shift, momentum) has."""
    if len(leaves) < 2**least:
        return False
    half = len(leaves) // 2
    spans = [leaves[list(ends)] for ends in ((0, -1), (0, half), (half - 1, -1))]
    shrinks = any((span[:, 1] @ (span[1, 0] - span[0, 0]) <= 0).any() for span in spans)
    return shrinks or has_turned(leaves[:half], least) or has_turned(leaves[half:], least)


def test_a_tree_stops_where_the_recursion_does_and_draws_by_weight(rng):
    """The orbit is a random table, so that subtrees of every size turn, and at any leaf."""
    count, limit = 3000, 5
    momenta = 1 + rng.uniform(0, 1.5, (count, 1, 1)) * rng.standard_normal((count, 2 << limit, 3))
    orbits = np.stack([np.cumsum(momenta, axis=1), momenta], axis=2).astype(np.float32)
    errors = rng.standard_normal(2 << limit).astype(np.float32)
    errors[1 << limit] = 0
    seeds, leasts = rng.integers(2**32, size=(count, 2), dtype=np.uint32), rng.integers(2, 5, count)

    @jax.jit
    @jax.vmap
    def tree(orbit, seed, least):
        def leaf(place):  # the force holds the place in the table
            i = jnp.int32(place[0])
            return Leaf(Phase(*orbit[i]), place, jnp.asarray(errors)[i], i)

        start, depths = leaf(jnp.full(3, 2.0**limit)), Depths(least, limit, limit)
        found = grown(lambda _, place, sign: leaf(place + sign), start, seed, depths)
        return found.steps, found.drawn, uniform(seed, Stream.SIDE, jnp.arange(limit)) < 0.5

    steps, drawn, flips = jax.device_get(tree(orbits, seeds, leasts))
    expected, halves = np.zeros(len(errors)), set()
    for i in range(count):
        low = high = 1 << limit
        chances = np.eye(len(errors))[low]
        for level, sign in enumerate(np.cumprod(1 - 2 * flips[i])):
            size, old = 1 << level, np.exp(-errors[low : high + 1]).sum()
            new = slice(high + 1, high + 1 + size) if sign > 0 else slice(low - size, low)
            if has_turned(orbits[i, new], leasts[i]):
                assert size - 1 < steps[i] <= 2 * size - 1
                halves.add(size)
                break
            weights = np.exp(-errors[new])
            taken = min(weights.sum() / old, 1)
            chances *= 1 - taken
            chances[new] = taken * weights / weights.sum()
            low, high = min(low, new.start), max(high, new.stop - 1)
            if level == limit - 1 or has_turned(orbits[i, low : high + 1], leasts[i]):
                assert steps[i] == 2 * size - 1
                break
        assert chances[drawn[i]] > 0
        expected += chances
    assert halves == {4, 8, 16}
    often = expected > 5
    misfit = (np.bincount(drawn, minlength=len(errors)) - expected)[often] ** 2 / expected[often]
    assert scipy.stats.chi2.sf(misfit.sum(), often.sum()) > 0.01


def test_coins_are_uniform_and_unrelated_to_their_neighbours():
    numbers, seeds = np.arange(20_000), np.array([[0, 0], [0, 1]], np.uint32)
    tosses = jax.jit(lambda seed: [uniform(seed, stream, numbers) for stream in Stream][::2])
    rows = np.vstack([row for seed in seeds for row in tosses(seed)])
    assert 0 < rows.min() < rows.max() < 1
    assert scipy.stats.kstest(rows.ravel(), "uniform").pvalue > 0.01
    both = np.vstack([rows[:, 1:], rows[:, :-1]])
    assert np.corrcoef(both) == pytest.approx(np.eye(len(both)), abs=0.03)
