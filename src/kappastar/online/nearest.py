"""The true projection onto a domain, which the baseline learner pays for in every round."""

from kappastar.linalg.arrays import Array
from kappastar.online.domains.base import Domain
from kappastar.online.minimise import minimise
from kappastar.online.projections import MAX_CALLS, Projection

# A landing this far inside, as a share of the slack, survives rounding.
_CLEARANCE = 1e-12
# About the least gap that values in double precision can show at a smooth minimum.
_TOL = 1e-7


def nearest_point(domain: Domain, y: Array, max_calls: int = MAX_CALLS) -> Projection:
    """The point of the domain nearest to y, by the quickest route that applies."""
    space = domain.space
    cut = domain.separate(y)
    if cut is None:
        return Projection(y, 1)
    calls = cut.calls
    if cut.straight:
        # The nearest point of a larger set is the answer whenever it lies in the domain.
        landing = space.exp(y, -(cut.violation + _CLEARANCE * cut.slack) * cut.normal)
        if (second := domain.separate(landing)) is None:
            return Projection(landing, calls + 1)
        calls += second.calls
    if (point := domain.project(y)) is not None:
        return Projection(point, calls + 1)
    minimum = minimise(
        domain,
        lambda x: (space.dist(x, y) ** 2 / 2, -space.log(x, y)),
        tol=_TOL,
        budget=max_calls,
        max_calls=max_calls,
    )
    return Projection(minimum.point, calls + minimum.oracle_calls, not minimum.exhausted)
