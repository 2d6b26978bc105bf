"""Two offline minimisers on a manifold. Both yield their iterates; the caller decides to stop."""

from collections.abc import Callable, Iterator
from itertools import islice

import numpy as np

from kappastar.linalg.arrays import Array
from kappastar.manifolds import Manifold
from kappastar.manifolds.base import length

Objective = Callable[[Array], tuple[float, Array]]

# A step that still fails after shrinking by 4¹⁰ has met a kink, a wall or rounding.
_BACKTRACKS = 10
# A local search ends when a step gains this little, relatively, or after this many steps:
# the first is a few digits above rounding, and the second four times the usual need.
_SETTLED, _STEPS = 1e-12, 500
# Shor's usual settings: the dilation, and how the step follows the length of each line search.
_DILATION = 3.0
_SHORTEN, _LENGTHEN, _PATIENCE = 0.95, 1.2, 3
# Steps this much shorter than the longest are lost in rounding.
_RESOLUTION = 1e-15
# The method keeps a dense square matrix of this size: 50 MB.
MAX_DILATION_DIM = 2500


def smooth_descent(
    space: Manifold,
    objective: Objective,
    x: Array,
    longest: float,
    project: Callable[[Array], Array] = np.asarray,
) -> Iterator[tuple[Array, float, Array]]:
    """Projected gradient descent with Barzilai–Borwein steps, until the value stops falling.

    Yields each point with its value and gradient. No step is longer than `longest`.
    """
    value, gradient = objective(x)
    rate = np.inf
    while True:
        yield x, value, gradient
        size = space.norm(x, gradient)
        if size == 0:
            return
        rate = min(rate, longest / size)
        for _ in range(_BACKTRACKS):
            trial = project(space.exp(x, -rate * gradient))
            trial_value, trial_gradient = objective(trial)
            if trial_value < value:
                break
            rate /= 4
        else:
            return
        move = space.log(x, trial)
        bend = space.inner(x, move, space.transport(trial, x, trial_gradient) - gradient)
        rate = space.inner(x, move, move) / bend if bend > 0 else 4 * rate
        x, value, gradient = trial, trial_value, trial_gradient


def dilation_search(
    space: Manifold,
    uphill: Callable[[Array], Array],
    x: Array,
    longest: float,
    center: Array,
    reach: float,
) -> Iterator[Array]:
    """Shor's r-algorithm, in the manifold's moving frame. It needs no values and no smoothness.

    `uphill(x)` points away from every better point. Space is squeezed along the difference of
    successive directions, which turns a zigzag across a kink into progress along it. Yields after
    every call to `uphill`, and ends at a zero direction, or when its steps vanish. It keeps within
    `reach` of `center`: in negative curvature, steps across the slope would drift off for ever.
    """
    space = space.framed_at(x)

    def heading(x: Array) -> Array:
        coordinates = space.coordinates(x, uphill(x))
        return coordinates / (length(coordinates) or 1)

    squeeze, step, current = np.eye(space.dim), longest / 4, heading(x)
    travelled = space.dist(center, x)  # From now on, at least that distance.
    yield x
    while (size := length(seen := current @ squeeze)) > 0:
        direction = squeeze @ seen / size
        if step * length(direction) < _RESOLUTION * longest:
            return
        previous, moves = current, 0
        while moves == 0 or direction @ current > 0:
            step = min(step, longest / length(direction))
            x = space.exp(x, space.tangent(x, -step * direction))
            if (travelled := travelled + step * length(direction)) > reach:
                travelled = space.dist(center, x)
                x = space.geodesic(center, x, reach / travelled) if travelled > reach else x
            current = heading(x)
            yield x
            moves += 1
            step *= _LENGTHEN if moves >= _PATIENCE else 1
        step *= _SHORTEN if moves == 1 else 1
        axis = (current - previous) @ squeeze
        axis /= length(axis)
        squeeze -= np.outer(squeeze @ axis, (1 - 1 / _DILATION) * axis)


def local_minimum(
    space: Manifold,
    objective: Objective,
    x: Array,
    longest: float,
    project: Callable[[Array], Array] = np.asarray,
) -> tuple[Array, float]:
    """Where `smooth_descent` settles, and the value there."""
    best = np.inf
    for point, value, _ in islice(smooth_descent(space, objective, x, longest, project), _STEPS):
        x, gain, best = point, best - value, value
        if gain <= _SETTLED * abs(value):
            break
    return x, best
