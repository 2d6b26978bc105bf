"""What does it cost to know the curvature only through an estimate?"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np
import scipy.special

from kappastar.errors import InputError
from kappastar.families import Family
from kappastar.linalg.labels import check_order
from kappastar.linalg.scalars import probability, whole_number
from kappastar.linalg.spectral import checked_target
from kappastar.theory.distances import log_spectrum, meets, path_length, whole_path
from kappastar.theory.inputs import dense_spd


def loewner_error(H: Any, proxy: Any, *, up_to_scale: bool = False) -> float:
    """The least ε with (1 − ε)H ⪯ proxy ⪯ (1 + ε)H. It is of use only below 1.

    With `up_to_scale` it is that of the best multiple of the proxy, which is always below 1. That
    serves as well, since scaling the proxy changes no condition number.
    """
    check_order(H, proxy)
    H = dense_spd(H)
    logs = log_spectrum(dense_spd(proxy, "the proxy", len(H)), H)
    if up_to_scale:
        return math.tanh((logs[-1] - logs[0]) / 2)
    return float(np.abs(np.expm1(logs)).max())


def proxy_target(target: float, error: float) -> float:
    """The stricter target K(1 − ε)/(1 + ε): meeting it on the proxy meets K on H (Proposition 14).

    A result below 1 cannot be met, and means that a proxy this rough cannot show that K is met.
    """
    return checked_target(target) / proxy_inflation(error)


def proxy_inflation(error: float) -> float:
    """(1 + ε)/(1 − ε): κ(G⁻¹H) is at most this times κ(G⁻¹·proxy), for any G (Proposition 14)."""
    error = _checked_error(error)
    return (1 + error) / (1 - error)


def gaussian_error(
    size: int, samples: int, *, failure: float = 0.05, proxies: int = 1, known_mean: bool = False
) -> float:
    """An ε that each of `proxies` Gaussian sample covariances meets, but for a chance `failure`.

    Whitened, n samples form a standard Gaussian matrix, whose singular values lie within
    √size + t of √n but for a chance 2·exp(−t²/2) (Gordon's theorem with Gaussian concentration).
    The covariance divides by n − 1, or by n if the mean is known. The result may exceed 1.
    """
    freedom = whole_number(samples, "the number of samples", least=2 - known_mean) - 1 + known_mean
    spread = _gaussian_spread(size, failure, proxies) / math.sqrt(freedom)
    return spread * (2 + spread)


def gaussian_sample_size(
    size: int, error: float, *, failure: float = 0.05, proxies: int = 1, known_mean: bool = False
) -> int:
    """The fewest samples for which `gaussian_error` is at most `error`: about 4·size/error²."""
    if (error := _checked_error(error)) == 0:
        raise InputError("no number of samples gives an error of 0; allow a positive error")
    allowed = error / (1 + math.sqrt(1 + error))
    root = Fraction(_gaussian_spread(size, failure, proxies)) / Fraction(allowed)
    return math.ceil(root**2) + (not known_mean)


def run_length(
    metrics: Iterable[Any],
    H: Any,
    target: float,
    *,
    error: float = 0.0,
    family: str | Family | None = None,
    up_to_scale: bool = False,
) -> float:
    """The `path_length` of one run of a controller, or inf if it does not end within the target.

    If H is only a proxy, with this Loewner `error`, the run must meet the stricter target.
    """
    stricter, path = proxy_target(target, error), whole_path(metrics, family, H)
    if stricter < 1 or not meets(log_spectrum(H, path[-1]), stricter):
        return math.inf
    return path_length(path, up_to_scale=up_to_scale)


@dataclass(frozen=True)
class StochasticBound:
    """The controller meets its target within `length`, but for a chance `failure`.

    The length is inf if too many runs missed the target.
    """

    length: float
    failure: float
    confidence: float
    """The chance, over the runs, that the statement is true; at least the one asked for."""
    lengths: tuple[float, ...] = field(repr=False)
    """Of each run, in the order of the runs."""


def stochastic_bound(
    controller: Callable[[np.random.Generator], float],
    *,
    runs: int = 100,
    failure: float = 0.1,
    proxy_failure: float = 0.0,
    confidence: float = 0.95,
    seed: int = 0,
) -> StochasticBound:
    """An upper bound on the stochastic restricted complexity, from repeated runs (Proposition 15).

    `controller(rng)` makes one independent run from the common start, and returns its `run_length`.
    If that was judged on a proxy, `proxy_failure` is the chance that the proxy's error was larger
    than stated; it is a part of `failure`. The bound is an order statistic of the lengths, so it
    assumes nothing about their distribution.
    """
    if not callable(controller):
        raise InputError("the controller must be a function from a generator to its run's length")
    runs = whole_number(runs, "the number of runs")
    failure, confidence = probability(failure, "failure"), probability(confidence, "confidence")
    if not isinstance(proxy_failure, Real) or not 0 <= proxy_failure < failure:
        raise InputError(
            f"proxy_failure must be at least 0 and below failure, not {proxy_failure!r}"
        )
    success = 1 - (failure - proxy_failure)
    # The k-th shortest run, from 0, is under the quantile only if more than k runs are.
    confidences = scipy.special.bdtr(np.arange(runs), runs, success)
    if confidences[-1] < confidence:
        needed = math.ceil(math.log1p(-confidence) / math.log1p(proxy_failure - failure))
        raise InputError(
            f"{runs} runs cannot give a confidence of {confidence} at this chance of failure. "
            f"Make at least {needed}"
        )
    streams = np.random.default_rng(whole_number(seed, "the seed", least=0)).spawn(runs)
    lengths = tuple(_checked_length(controller(rng)) for rng in streams)
    rank = int(np.searchsorted(confidences, confidence))
    return StochasticBound(sorted(lengths)[rank], failure, float(confidences[rank]), lengths)


def _checked_error(error: float) -> float:
    if not isinstance(error, Real) or not 0 <= error < 1:
        raise InputError(
            f"the proxy's error must be at least 0 and below 1, not {error!r}: from 1 on, the "
            "proxy bounds no condition number. Take it from "
            "loewner_error(H, proxy, up_to_scale=True), or use more samples"
        )
    return float(error)


def _checked_length(length: float) -> float:
    if not isinstance(length, Real) or not length >= 0:
        raise InputError(
            "the controller must return the length of its run, or inf if it missed the target, "
            f"not {type(length).__name__ if np.ndim(length) else repr(length)}. Use `run_length`"
        )
    return float(length)


def _gaussian_spread(size: int, failure: float, proxies: int) -> float:
    tails = 2 * whole_number(proxies, "the number of proxies") / probability(failure, "failure")
    return math.sqrt(whole_number(size, "the size")) + math.sqrt(2 * math.log(tails))
