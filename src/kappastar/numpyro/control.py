"""Work that a compiled chain does only now and then."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def when(is_due: Any, change: Callable[[Any], Any], value: Any) -> Any:
    """`change(value)` if it is due, and else `value`.

    A `cond` copies the value, and under vmap it does the work whether or not it is due. A loop does
    neither, provided that the work depends on the value: XLA would otherwise hoist it out.
    """
    return jax.lax.while_loop(
        lambda carry: carry[0],
        lambda carry: (jnp.bool(False), change(carry[1])),
        (jnp.bool(is_due), value),
    )[1]


def on_host(function: Callable[..., Any], like: Any, *given: Any) -> Any:
    """Calls NumPy code, for one chain at a time. It returns arrays `like` these."""

    def call(*arrays: Any) -> Any:
        return function(*jax.tree.map(np.asarray, arrays))

    return jax.pure_callback(call, like, *given, vmap_method="sequential")
