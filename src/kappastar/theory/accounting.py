"""Where does an algorithm lose against the shortest path to its target?"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

from kappastar.analysis.reach import reach
from kappastar.families import Family, FamilyMetric
from kappastar.families.exp import parse_exp_family
from kappastar.linalg.scalars import probability
from kappastar.linalg.spectral import checked_target
from kappastar.theory.distances import full_distance, log_spectrum, meets, path_length, whole_path
from kappastar.theory.flow import gradient_flow
from kappastar.theory.inputs import dense_spd, size_of
from kappastar.theory.proxy import loewner_error, proxy_target
from kappastar.theory.ratios import Accounting, Lengths, chain

# A bracket that stalls short of the tolerance still serves for a ratio, if it is this narrow.
_USABLE_WIDTH, _NEGLIGIBLE_LENGTH = 1e-3, 1e-9


@dataclass(frozen=True)
class LengthBounds:
    """If the path reaches the target, its length is at least both bounds (Proposition 16)."""

    length: float
    reaches: bool
    full: float
    """The shortest path from the same start through all metrics."""
    restricted: float | None
    """The lower end of `reach`'s bracket on the shortest within the family, if one was given."""


def length_bounds(
    H: Any,
    metrics: Iterable[Any],
    target: float,
    *,
    family: str | Family | None = None,
    up_to_scale: bool = False,
    tol: float = 1e-6,
) -> LengthBounds:
    """The `path_length` of a sequence of metrics, beside the least that it could have been.

    With a `family`, every metric must be a member. Both bounds hold `up_to_scale` too.
    """
    path = whole_path(metrics, family, H)
    H, target, tol = dense_spd(H), checked_target(target), probability(tol, "tol")
    return LengthBounds(
        length=path_length(path, up_to_scale=up_to_scale),
        reaches=meets(log_spectrum(H, path[-1]), target),
        full=full_distance(H, target, start=path[0]),
        restricted=None if family is None else _shortest(H, path[0], target, tol).lower,
    )


def account(
    H: Any,
    metrics: Iterable[Any],
    family: str | Family,
    target: float,
    *,
    proxy: Any = None,
    error: float | None = None,
    up_to_scale: bool = False,
    tol: float = 1e-6,
) -> Accounting:
    """Split the length of an algorithm's path into Theorem 9's four ratios.

    `metrics` are the algorithm's members of an exp(L) family, from its start to its end. `proxy` is
    the curvature that it saw in place of H, and `error` the Loewner error to allow for: by default
    the proxy's actual one, at its best scale. The continuous reference is the `gradient_flow`
    towards the proxy. `up_to_scale` leaves changes of overall scale out of both paths.

    The shortest paths are the upper ends of `reach`'s brackets, at tolerance `tol`.
    """
    path = whole_path(metrics, parse_exp_family(family, size_of(H)), H, proxy)
    H, target, tol = dense_spd(H), checked_target(target), probability(tol, "tol")
    start, steps = path[0], length_bounds(H, path, target, up_to_scale=up_to_scale)
    seen = H if proxy is None else dense_spd(proxy, "the proxy", len(H))
    actual_error = 0.0 if proxy is None else loewner_error(H, seen, up_to_scale=True)
    allowed_error = actual_error if error is None else error
    # An error below 1 can round to 1, if the proxy is very far off.
    stricter = 0.0 if actual_error == 1 and error is None else proxy_target(target, allowed_error)

    restricted = on_proxy = _shortest(H, start, target, tol)
    flow = None
    if stricter < 1:
        on_proxy = _Shortest(0.0, None, f"the stricter target is {stricter:.4g}, below 1")
    else:
        if seen is not H or stricter != target:
            on_proxy = _shortest(seen, start, stricter, tol)
        flow = gradient_flow(
            seen, start.family, start=start, target=stricter, up_to_scale=up_to_scale, tol=tol
        )
    flow_length = None if flow is None else flow.length
    return chain(
        Lengths(steps.full, restricted.value, on_proxy.value, flow_length, steps.length),
        # With a true error, Proposition 14 puts the proxy's target set inside the real one.
        proxy_is_harder=allowed_error >= actual_error or on_proxy.lower >= (restricted.value or 0),
        flow_reaches=flow is not None and flow.status == "reached",
        discrete_reaches=steps.reaches,
        unknown={"restricted": restricted.doubt, "proxy": on_proxy.doubt, "flow": on_proxy.doubt},
    )


class _Shortest(NamedTuple):
    """What is known of a restricted complexity."""

    lower: float
    value: float | None
    doubt: str = ""
    """Why there is no value."""


def _shortest(H: Any, start: FamilyMetric, target: float, tol: float) -> _Shortest:
    result = reach(H, start.family, target, start=start, tol=tol)
    if result.verdict == "undecided":
        return _Shortest(0.0, None, f"{target:.6g} is too near the family's threshold to decide")
    if (bracket := result.distance) is None:
        return _Shortest(0.0, None, "the family is too large for the distance solver")
    if bracket.upper > bracket.lower * (1 + max(tol, _USABLE_WIDTH)) + _NEGLIGIBLE_LENGTH:
        return _Shortest(bracket.lower, None, f"the shortest path is known only as {bracket}")
    return _Shortest(bracket.lower, bracket.upper)
