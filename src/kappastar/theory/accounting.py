"""Where does an algorithm lose against the shortest path to its target?"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

import kappastar as ks
from kappastar.errors import InputError
from kappastar.families import Family
from kappastar.linalg.spectral import checked_target
from kappastar.theory.distances import checked_path, full_distance, log_spectrum, path_length
from kappastar.theory.flow import gradient_flow
from kappastar.theory.inputs import dense_spd, probability
from kappastar.theory.proxy import loewner_error, proxy_target
from kappastar.theory.ratios import Accounting, Lengths, chain

_UNDECIDED = "the {} is too near the family's threshold to decide"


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
    H, target, tol = dense_spd(H), checked_target(target), probability(tol, "tol")
    path = list(checked_path(metrics, family))
    if not path:
        raise InputError("the path has no metrics; give at least the one that it starts from")
    seen = H if proxy is None else dense_spd(proxy, "the proxy", len(H))
    actual_error = 0.0 if proxy is None else loewner_error(H, seen, up_to_scale=True)
    stricter = proxy_target(target, actual_error if error is None else error)
    start, full = path[0], full_distance(H, target, start=path[0])

    unknown = {
        "restricted": _UNDECIDED.format("target"),
        "proxy": _UNDECIDED.format("stricter target"),
    }
    restricted = on_proxy = _shortest(H, start, target, tol)
    flow = None
    if stricter < 1:
        on_proxy = (0.0, None)
        unknown["proxy"] = unknown["flow"] = f"the stricter target is {stricter:.4g}, below 1"
    else:
        if seen is not H or stricter != target:
            on_proxy = _shortest(seen, start, stricter, tol)
        flow = gradient_flow(
            seen, start.family, start=start, target=stricter, up_to_scale=up_to_scale, tol=tol
        )
    discrete = path_length(path, up_to_scale=up_to_scale)
    return chain(
        Lengths(full, restricted[1], on_proxy[1], flow and flow.length, discrete),
        # With a true error, Proposition 14 puts the proxy's target set inside the real one.
        proxy_is_harder=error is None
        or error >= actual_error
        or on_proxy[0] >= (restricted[1] or 0),
        flow_reaches=flow is not None and flow.status == "reached",
        discrete_reaches=bool(np.ptp(log_spectrum(H, path[-1])) <= math.log(target)),
        unknown=unknown,
    )


def _shortest(H: Any, start: Any, target: float, tol: float) -> tuple[float, float | None]:
    """A lower bound on the restricted complexity, and its value if that is known."""
    result = ks.reach(H, start.family, target, start=start, tol=tol)
    if result.verdict == "unreachable":
        return math.inf, math.inf
    if result.verdict == "undecided" or result.distance.upper is None:
        return 0.0, None
    return result.distance.lower or 0.0, result.distance.upper
