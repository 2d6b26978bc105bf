"""Reasons to distrust advice from a sample that was fit to be compared on."""

import math
from collections.abc import Iterator

import numpy as np
from scipy.special import chdtri

from kappastar.draws.checks import Sample
from kappastar.draws.constraints import SURE
from kappastar.families import Metric
from kappastar.linalg.arrays import Array
from kappastar.results.tables import counted

# Looser than is asked of a final run, since a pilot need only show the posterior's shape.
_HIGHEST_R_HAT, _FEWEST_EFFECTIVE = 1.05, 100
# About the skewness and excess kurtosis of a log variance with 8 degrees of freedom.
_SKEWNESS, _KURTOSIS = 0.5, 0.6


def unmixed(sample: Sample) -> Iterator[str]:
    r_hat, effective = sample.mixing
    if (apart := np.flatnonzero(r_hat > max(_HIGHEST_R_HAT, _chance_r_hat(sample)))).size:
        yield (
            f"The chains have not mixed: split R-hat is up to {r_hat.max():.2f}, for "
            f"{sample.listed(apart[np.argsort(-r_hat[apart])])}. Run them for longer, and "
            "look for one that is stuck or in another mode."
        )
    if effective.min() < _FEWEST_EFFECTIVE:
        yield (
            f"The effective sample size of {sample.names[effective.argmin()]!r} is only about "
            f"{effective.min():.0f}, so the widest directions may have gone unseen."
        )


def _chance_r_hat(sample: Sample) -> float:
    """What the worst parameter would pass once in a hundred runs of independent draws."""
    freedom, length = 2 * len(sample.chains) - 1, min(map(len, sample.chains)) // 2
    return math.sqrt(1 + chdtri(freedom, 0.01 / (2 * len(sample.names))) / (freedom * length))


def not_gaussian(sample: Sample, metric: Metric, divergences: int) -> Iterator[str]:
    """Judged on the parameters and their gradients, as they are and as the metric whitens them."""
    if divergences:
        yield (
            f"The run had {counted(divergences, 'divergent transition')}. No constant "
            "metric mends a funnel, and longer steps may bring more of them."
        )
    views = [sample.values, metric.whiten(sample.values.T).T]
    if sample.gradients is not None:
        views += [sample.gradients, metric.unwhiten(sample.gradients.T, transpose=True).T]
    effective = min(float(np.median(sample.mixing.effective)), len(sample.values))
    far = np.flatnonzero(np.any([_is_far(view, effective) for view in views], axis=0))
    if far.size:
        yield (
            f"The draws are far from Gaussian around {sample.listed(far)}. The gain may be "
            "much less than κ suggests, with divergences: check both in a short run."
        )


def _is_far(values: Array, effective: float) -> Array:
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    squares = standard**2
    skewness, kurtosis = (squares * standard).mean(axis=0), (squares**2).mean(axis=0) - 3
    error = SURE * math.sqrt(6 / effective)
    # The sample kurtosis has twice that standard error, and a long tail of its own.
    return (abs(skewness) > max(_SKEWNESS, error)) | (abs(kurtosis) > _KURTOSIS + 4 * error)
