"""A trajectory's coin tosses, each a hash of its seed and its number.

Splitting a key of JAX's for each toss would cost more than a cheap model's gradient.
"""

from enum import IntEnum
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


class Stream(IntEnum):
    SIDE = 0
    HALF = 1
    LEAF = 2
    HALVING = 3
    DEPTH = 4


def uniform(seed: jax.Array, stream: Stream, number: Any = 0) -> jax.Array:
    """A number strictly between 0 and 1. `seed` has two or more random words of 32 bits."""
    counter = jnp.uint32(number) * len(Stream) + stream.value
    bits = _mixed(_mixed(counter + seed[0]) ^ seed[-1])
    kept = min(np.finfo(jnp.result_type(float)).nmant, 32)
    return ((bits >> (32 - kept)).astype(float) + 0.5) / 2.0**kept


def _mixed(word: jax.Array) -> jax.Array:
    """MurmurHash3's finaliser: a bijection in which each bit flips about half of the others."""
    word = (word ^ word >> 16) * np.uint32(0x85EBCA6B)
    word = (word ^ word >> 13) * np.uint32(0xC2B2AE35)
    return word ^ word >> 16
