"""Riemannian Frank–Wolfe (Algorithm 9)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import count

import scipy  # loads scipy.optimize on first use; it is slow to import
from numpy.typing import ArrayLike

from kappastar.linalg.arrays import Array
from kappastar.linalg.scalars import whole_number
from kappastar.manifolds import Manifold
from kappastar.manifolds.base import finite_array
from kappastar.online.domains.base import Domain, feasible_start, require_bounded, require_convex
from kappastar.online.losses import Loss, checked_gradient, checked_value


@dataclass(frozen=True)
class FrankWolfeResult:
    """The last iterate, with the value and the duality gap of every iterate.

    With an exact oracle, the least value on the domain is at least `value − gap`. With an
    approximate one (`exact_oracle` is false) the gap is an estimate, and may be too small.
    """

    point: Array
    value: float
    gap: float
    converged: bool
    exact_oracle: bool
    oracle_calls: int
    values: list[float] = field(repr=False)
    gaps: list[float] = field(repr=False)


def frank_wolfe(
    domain: Domain,
    loss: Loss,
    *,
    start: ArrayLike | None = None,
    tol: float = 1e-6,
    max_iterations: int = 1000,
    line_search: bool = True,
) -> FrankWolfeResult:
    """Minimise a smooth convex loss over a domain with a linear oracle, until the gap is `tol`.

    Step i follows the geodesic towards the oracle's point: as far as is best or, without
    `line_search`, for the share 2/(i + 2) of the way.
    """
    space = require_bounded(domain).space
    require_convex(domain, loss)
    whole_number(max_iterations, "max_iterations", 0)
    tol = float(finite_array(tol, (), "tol"))
    x = domain.center.copy() if start is None else feasible_start(domain, start)
    values, gaps = [], []
    for i in count():
        values.append(checked_value(loss, x))
        vertex, gap = best_vertex(domain, x, checked_gradient(space, loss, x))
        gaps.append(gap)
        if gap <= tol or i == max_iterations:
            break
        if line_search:
            x = lowest_between(space, lambda z: checked_value(loss, z), x, vertex)
        else:
            x = space.geodesic(x, vertex, 2 / (i + 2))
    exact = domain.linear_oracle_kind == "exact"
    return FrankWolfeResult(x, values[-1], gap, gap <= tol, exact, len(gaps), values, gaps)


def best_vertex(domain: Domain, x: Array, gradient: Array) -> tuple[Array, float]:
    """The linear oracle's point, and the duality gap that it shows."""
    vertex = domain.linear_oracle(x, gradient)
    return vertex, max(0.0, -domain.space.inner(x, gradient, domain.space.log(x, vertex)))


def lowest_between(space: Manifold, value: Callable[[Array], float], x: Array, y: Array) -> Array:
    """The minimum of a convex function on the geodesic from x to y."""
    # A smooth minimum shows in the values only to half of the digits.
    inside = scipy.optimize.minimize_scalar(
        lambda t: value(space.geodesic(x, y, t)), bounds=(0, 1), options={"xatol": 1e-8}
    )
    if value(y) <= inside.fun:
        return y
    return space.geodesic(x, y, inside.x) if inside.fun < value(x) else x
