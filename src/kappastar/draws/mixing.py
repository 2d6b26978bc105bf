"""Whether chains have mixed: split R-hat and the effective sample size, both on normal scores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.special import ndtri
from scipy.stats import rankdata

from kappastar.linalg.arrays import Array

# Parameters are taken this many entries at a time, since the FFT holds several copies.
_AT_ONCE = 2**20


class Mixing(NamedTuple):
    """A figure for each parameter."""

    r_hat: Array
    effective: Array


def mixing(chains: Sequence[Array]) -> Mixing:
    """For chains of draws in rows, each cut to the last draws that all of them have."""
    half = min(map(len, chains)) // 2
    size, width = chains[0].shape[1], max(_AT_ONCE // (2 * half * len(chains)), 1)
    r_hat, effective = np.empty((2, size))
    for columns in (slice(start, start + width) for start in range(0, size, width)):
        split = np.stack([chain[-2 * half :, columns].T for chain in chains], axis=1)
        split = split.reshape(len(split), -1, half)  # parameters × half chains × draws
        scores = _normal_scores(split)
        # Chains may agree in their centres and differ in their spreads.
        spreads = _normal_scores(abs(split - np.median(split, axis=(1, 2), keepdims=True)))
        r_hat[columns] = np.fmax(_r_hat(scores), _r_hat(spreads))
        effective[columns] = _effective(scores)
    return Mixing(r_hat, effective)


def _normal_scores(split: Array) -> Array:
    ranks = rankdata(split.reshape(len(split), -1), axis=1)
    return ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(split.shape)


def _variances(split: Array) -> tuple[Array, Array]:
    """Within the chains, and over all of them."""
    within = split.var(axis=2, ddof=1).mean(axis=1)
    return within, within * (1 - 1 / split.shape[2]) + split.mean(axis=2).var(axis=1, ddof=1)


def _r_hat(split: Array) -> Array:
    within, pooled = _variances(split)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(pooled / within)


def _effective(split: Array) -> Array:
    """Autocorrelations are summed in pairs while those are positive and falling, after Geyer."""
    _, chains, length = split.shape
    padded = scipy.fft.next_fast_len(2 * length, real=True)
    spectrum = abs(scipy.fft.rfft(split - split.mean(axis=2, keepdims=True), padded)) ** 2
    covariances = scipy.fft.irfft(spectrum.mean(axis=1), padded)[:, : length - length % 2] / length
    within, pooled = (variance[:, None] for variance in _variances(split))
    correlations = 1 - (within - covariances) / np.maximum(pooled, np.finfo(float).tiny)
    correlations[:, 0] = 1
    sums = np.minimum.accumulate(correlations[:, ::2] + correlations[:, 1::2], axis=1)
    time = 2 * np.maximum(sums, 0).sum(axis=1) - 1
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
