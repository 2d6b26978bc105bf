"""Work that a compiled chain does only now and then."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

# JAX copies a callback's larger arguments on a thread of its pool. On one core the callback may be
# holding the only such thread, and would wait for ever. So none is over 64 kB.
_PIECE = 2**13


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

    arrays, structure = jax.tree.flatten(given)
    shapes = [jnp.shape(A) for A in arrays]

    def call(pieces: Any) -> Any:
        whole = (np.concatenate(own).reshape(s) for own, s in zip(pieces, shapes, strict=True))
        return function(*jax.tree.unflatten(structure, whole))

    flat = map(jnp.ravel, arrays)
    pieces = [[A[i : i + _PIECE] for i in range(0, A.size, _PIECE)] for A in flat]
    return jax.pure_callback(call, like, pieces, vmap_method="sequential")
