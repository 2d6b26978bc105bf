"""Signs that draws are not on the scale that the sampler moves on, where a metric must act."""

import re
from collections.abc import Iterator

import numpy as np
from scipy.special import ndtr
from scipy.stats import skew

from kappastar.draws.checks import Sample
from kappastar.errors import InputError
from kappastar.io.chains import Chains, is_transformed, stans_variances
from kappastar.io.stan_layout import STANS_RIDGE

_USE_DIAGNOSTIC = "Run CmdStan with diagnostic_file=…, and give that file"
_UNCONSTRAIN = (
    "Give the unconstrained draws: CmdStan's diagnostic_file, nutpie's store_unconstrained=True, "
    "or in NumPyro those of MCMC(…, postprocess_fn=lambda z: z)"
)
# Stan's variances come from a few hundred draws, and are seldom off by this factor.
_MISMATCH = 4.0
# A limit, and the side of it on which scales, probabilities and correlations lie.
_WALLS = ((0, 1), (0, -1), (1, -1), (-1, 1))
# If this many independent draws should have crossed a limit and none did, it is not by chance.
_MISSING = 25
# The first percentile's distance over the fifth's is 1/5 at a wall. It is nearer 1/2 for a steep
# tail, such as a log scale has, that happens to end there.
_CROWDED = 0.35
_SCALE = re.compile(
    r"(?i)(?!.*(log|raw))(.*_)?(sigma|tau|scale|sd|var|variance|precision)(?![a-z])"
)
# A deviation of this many standard errors is not chance, even among thousands of parameters.
SURE = 5.0


def refuse_stans_size(sample: Sample, given: Chains) -> None:
    """Stan's own metric has an entry for each unconstrained parameter."""
    size = len(sample.names)
    for metric in given.stan_metrics:
        if len(metric.variances) < size:
            raise InputError(
                f"there are {size:,} columns, but Stan's own metric in the file is for "
                f"{len(metric.variances):,} parameters. So these are constrained values, with "
                f"transformed parameters or generated quantities. {_USE_DIAGNOSTIC}"
            )


def refuse_stans_variances(sample: Sample, given: Chains) -> None:
    """Each entry of Stan's own metric is about the variance of an unconstrained parameter."""
    if (stans := stans_variances(given)) is None:
        return
    by_name = dict(zip(given.labels, stans, strict=True))
    ratios = (sample.values.var(axis=0) + STANS_RIDGE) / [by_name[name] for name in sample.names]
    # Heavy tails and unmixed chains upset a variance too, but seldom keep to one sign.
    one_sided = (sample.values.min(axis=0) > 0) | (sample.values.max(axis=0) < 0)
    wrong = one_sided & (np.maximum(ratios, 1 / ratios) > _MISMATCH) & (sample.mixing.r_hat < 1.1)
    if wrong.any():
        raise InputError(
            f"the variance of {sample.listed(np.flatnonzero(wrong))} is far from that "
            f"in Stan's own metric, so these are constrained values. {_USE_DIAGNOSTIC}"
        )


def refuse_bounded(sample: Sample) -> None:
    """Refuse draws that crowd against a limit, by a Gaussian fitted to their nearer side."""
    for limit, side in _WALLS:
        inside = np.flatnonzero((side * (sample.values - limit) > 0).all(axis=0))
        if not inside.size:
            continue
        distances = side * (sample.values[:, inside] - limit)
        first, fifth, near, middle = np.quantile(distances, [0.01, 0.05, ndtr(-1), 0.5], axis=0)
        share = ndtr(-middle / np.maximum(middle - near, np.finfo(float).eps * middle))
        missing = share * sample.effective[inside]
        if (walled := inside[(missing > _MISSING) & (first < _CROWDED * fifth)]).size:
            raise InputError(
                f"the draws of {sample.listed(walled)} crowd against {limit} and never "
                f"cross it, so they are constrained. {_UNCONSTRAIN}. If these are, say "
                "unconstrained=True in Python"
            )


def refuse_foreign_gradients(sample: Sample) -> None:
    """Integration by parts makes the covariance of each parameter with its own gradient −1."""
    assert sample.gradients is not None
    products = (sample.values - sample.values.mean(axis=0)) * sample.gradients
    # The gradient of the potential has the other sign, and is as good.
    covariances = products.mean(axis=0) * np.sign(np.median(products.mean(axis=0)))
    allowed = 0.5 + SURE * products.std(axis=0) / np.sqrt(sample.effective)
    if (wrong := np.flatnonzero(abs(covariances - 1) > allowed)).size:
        raise InputError(
            f"the gradients of {sample.listed(wrong)} do not belong to these draws: their "
            f"covariance has size {abs(covariances[wrong[0]]):.2g}, where it must be 1. Give the "
            f"gradient of the log density at each draw, in the same order, or none. If the draws "
            f"are constrained, that is the cause. {_UNCONSTRAIN}"
        )


def likely_constrained(sample: Sample) -> Iterator[str]:
    """Positive parameters that are named as scales are, or whose logarithm is more symmetric."""
    may_be = [not is_transformed(name) for name in sample.names]
    positive = np.flatnonzero((sample.values.min(axis=0) > 0) & may_be)
    if not positive.size:
        return
    values = sample.values[:, positive]
    lean = skew((values - values.mean(axis=0)) / values.std(axis=0))
    is_skewed = lean > SURE * np.sqrt(6 / sample.effective[positive])
    is_skewed[is_skewed] = abs(skew(np.log(values[:, is_skewed]))) < lean[is_skewed] / 2
    suspects = positive[is_skewed | [bool(_SCALE.match(sample.names[i])) for i in positive]]
    if suspects.size:
        yield (
            f"{sample.listed(suspects)} is always positive, and looks constrained. If it "
            "is, this metric is wrong for it, and may ruin the sampler: give unconstrained draws."
        )
