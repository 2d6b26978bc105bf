"""Which inverse mass matrix the draws support: fit on one half, and judge on the other."""

import math
import time
from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean
from typing import Any

import numpy as np
import scipy.linalg

from kappastar.analysis.best import best
from kappastar.analysis.search import Limits
from kappastar.comparison.deadline import Deadline
from kappastar.comparison.first_look import named_families
from kappastar.draws.checks import checked_draws, halves
from kappastar.draws.result import BASELINE, DrawsComparison, DrawsRow
from kappastar.draws.shrinkage import shrunk_covariance, shrunk_spectrum
from kappastar.errors import InputError, Interrupted
from kappastar.families import Diagonal, Family, FamilyMetric, Full, Metric
from kappastar.io import Draws
from kappastar.linalg.arrays import Array
from kappastar.linalg.budget import Progress

# A rank is tried if it is at most this share of the size; above that, dense costs little more.
_RANKS, _RANK_SHARE = (1, 5, 20), 1 / 8


def compare_draws(
    draws: Any,
    families: Iterable[str | Family] | str | Family | None = None,
    *,
    names: Sequence[str] | None = None,
    tol: float = 1e-2,
    time_limit: float | None = None,
    seed: int = 0,
    progress: Callable[[Progress], None] | None = None,
) -> DrawsComparison:
    """Compare kinds of inverse mass matrix on a sampler's unconstrained draws.

    draws: draws × parameters or chains × draws × parameters, in the order drawn; or what
        `kappastar.io.read_draws` returns.
    families: by default diagonal, diagonal plus a few ranks, and full. The variances, which
        samplers use by default, always get the first row.

    Each metric G approximates the covariance itself, so it is the *inverse* mass matrix. `tol`,
    `time_limit`, `seed`, `progress` and Ctrl-C work as in `compare`.
    """
    Limits(tol, time_limit, seed)  # Refuses bad values now, not once for each row.
    started, deadline = time.monotonic(), Deadline(time_limit)
    if isinstance(draws, Draws):
        draws, names = draws.values, draws.names if names is None else names
    values, labels = checked_draws(draws, names)
    size = len(labels)
    chosen = named_families(_default_families(size) if families is None else families, size)
    rows: list[DrawsRow] = []

    def announce(stage: str) -> None:
        if progress:
            progress(Progress(stage, len(rows), 1.0, math.inf, time.monotonic() - started))

    def result(*, interrupted: bool = False) -> DrawsComparison:
        seconds = time.monotonic() - started
        return DrawsComparison(tuple(rows), len(values), labels, seconds, interrupted)

    try:
        announce("estimating the covariance")
        samples = [*halves(values), values]
        covariances = [shrunk_covariance(sample) for sample in samples]
        variances = [sample.var(axis=0, ddof=1) for sample in samples]
        usual = [FamilyMetric.from_factors(Diagonal(size), diagonal) for diagonal in variances]
        rows.append(_judged(BASELINE, usual, values, covariances[-1]))
        for position, family in enumerate(chosen):
            announce(f"fitting {family}")
            if deadline.passed:
                rows.append(DrawsRow(family.spec, family, error="the time limit had passed"))
                continue
            seconds = deadline.share(len(samples) * (len(chosen) - position))
            try:
                fits = [_fit(C, family, tol, seconds, seed) for C in covariances]
            except InputError as error:
                rows.append(DrawsRow(family.spec, family, error=str(error)))
            else:
                rows.append(_judged(family.spec, fits, values, covariances[-1]))
    except KeyboardInterrupt:
        raise Interrupted(result(interrupted=True) if rows else None) from None
    return result()


def _default_families(size: int) -> list[str]:
    ranked = [f"diagonal+lowrank:{rank}" for rank in _RANKS if rank <= _RANK_SHARE * size]
    return ["diagonal", *ranked, "full"]


def _fit(covariance: Array, family: Family, tol: float, seconds: float | None, seed: int) -> Metric:
    if isinstance(family, Full):
        return FamilyMetric.from_factors(family, covariance)
    return best(covariance, family, tol=tol, time_limit=seconds, seed=seed).metric


def _judged(name: str, fits: Sequence[Metric], draws: Array, covariance: Array) -> DrawsRow:
    """The row for metrics fitted to the first half, to the second, and to all of the draws."""
    *partial, final = fits
    unseen = reversed(halves(draws))
    spectra = [shrunk_spectrum(G.whiten(X.T).T) for G, X in zip(partial, unseen, strict=True)]
    held_out = geometric_mean(spectrum[0] / spectrum[-1] for spectrum in spectra)
    fitted = scipy.linalg.eigvalsh(final.whiten(final.whiten(covariance).T))
    # A sampler's first step size assumes that whitened draws have about unit variance.
    scaled = final.scaled(float(np.var(final.whiten(draws.T), axis=1, ddof=1).mean()))
    return DrawsRow(name, final.family, float(fitted[-1] / fitted[0]), held_out, scaled)
