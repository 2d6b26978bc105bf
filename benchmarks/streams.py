"""Streams to track, and moving averages tuned in hindsight, written without the library."""

import numpy as np
import pandas as pd
import scipy.linalg
from sklearn.datasets import load_digits, load_sample_image

RATES = np.geomspace(1, 0.002, 19)
RIDGES = np.append(0, np.geomspace(1e-8, 1, 17))


def spd(rng, d, condition):
    basis = np.linalg.qr(rng.standard_normal((d, d)))[0]
    return (basis * np.geomspace(1, condition, d)) @ basis.T


def toeplitz(d, correlation):
    return scipy.linalg.toeplitz(correlation ** np.arange(d))


# Each of these yields the roots W of T covariances WWᵀ.


def steady(rng, T, d, condition=100):
    return [np.linalg.cholesky(spd(rng, d, condition))] * T


def wandering(rng, T, d, speed=0.03):
    start, state = np.linalg.cholesky(spd(rng, d, 100)), np.zeros((d, d))
    for _ in range(T):
        state = 0.995 * state + speed / d**0.5 * rng.standard_normal((d, d))
        yield start @ scipy.linalg.expm(state)


def jumping(rng, T, d, regimes=5):
    for _ in range(regimes):
        yield from steady(rng, T // regimes, d)


def rotating(rng, T, d):
    skew = rng.standard_normal((d, d))
    turn, root = scipy.linalg.expm(0.01 / d**0.5 * (skew - skew.T)), np.diag(np.geomspace(1, 30, d))
    for _ in range(T):
        yield (root := turn @ root)


def bursting(rng, T, d):
    """One shape, whose loudness follows a stochastic volatility."""
    level = 0
    for root in steady(rng, T, d):
        level = 0.97 * level + 0.15 * rng.standard_normal()
        yield np.exp(level) * root


def mixed_units(rng, T, d):
    return (np.geomspace(1e-3, 1e3, d)[:, None] * root for root in wandering(rng, T, d))


def seasonal(rng, T, d):
    first, second = spd(rng, d, 30), spd(rng, d, 300)
    shares = (1 + np.sin(2 * np.pi * np.arange(T) / 150)) / 2
    return (np.linalg.cholesky(s * first + (1 - s) * second) for s in shares)


def factors(rng, T, d):
    """Two common factors with moving loadings, and noise of its own in each channel."""
    loadings, noise = rng.standard_normal((d, 2)), np.diag(rng.uniform(0.05, 0.5, d))
    for _ in range(T):
        loadings = 0.998 * loadings + 0.04 * rng.standard_normal((d, 2))
        yield np.linalg.cholesky(loadings @ loadings.T + noise)


def observations(rng, roots, freedom=None):
    """Gaussian, or Student's t with these degrees of freedom."""
    X = np.array([root @ rng.standard_normal(len(root)) for root in roots])
    return X if freedom is None else X / np.sqrt(rng.chisquare(freedom, (len(X), 1)) / freedom)


def returns(rng, roots, drift, freedom=None, jumps=False):
    """Returns of about 1% a day, whose mean has `drift` times their deviation and a year's memory.

    With `jumps` the mean stands still, and is drawn afresh four times a year on average.
    """
    X = observations(rng, roots, freedom)
    X *= 0.01 / X.std()
    means, keep = [rng.standard_normal(X.shape[1])], 1 - 1 / 250
    for _ in X[1:]:
        share = (rng.random() > 4 / 250) if jumps else keep
        means.append(share * means[-1] + (1 - share**2) ** 0.5 * rng.standard_normal(X.shape[1]))
    return X + drift * X.std(axis=0) * np.array(means)


def covariances(rng, roots, samples):
    batches = np.array([root @ rng.standard_normal((len(root), samples)) for root in roots])
    return batches @ batches.mT / samples


def channels_by_time(rng, T):
    """Windows of 8 samples of 8 channels, autoregressive in time, under a wandering mixture."""
    time = np.linalg.cholesky(toeplitz(8, 0.8))
    return observations(rng, (np.kron(root, time) for root in wandering(rng, T, 8)))


def independent_groups(rng, T):
    groups = zip(*(wandering(rng, T, 8) for _ in range(8)), strict=True)
    return observations(rng, (scipy.linalg.block_diag(*roots) for roots in groups))


def photograph(name, T):
    """The 8 × 8 patches of a photograph in reading order, dithered to undo their rounding."""
    grey = load_sample_image(name).mean(axis=2)[:424]
    patches = grey.reshape(53, 8, 80, 8).swapaxes(1, 2).reshape(-1, 64)[:T]
    return patches + np.random.default_rng(0).uniform(-0.5, 0.5, patches.shape) - patches.mean()


def digits(T):
    images = load_digits().data[:T]
    return images + np.random.default_rng(0).uniform(-0.5, 0.5, images.shape) - images.mean(axis=0)


def tuned_matrix_average(stream, loss):
    """The least mean loss after round 1, among full arithmetic and geodesic averages.

    Each rate r runs twice: as it is, and as max(r, 1/t), which forgets the first matrix sooner.
    """
    count = 2 * len(RATES)
    G, totals = np.array([stream[0]] * 2 * count), 0
    for t, H in enumerate(stream[1:], 2):
        root = np.linalg.cholesky(G)
        frame = np.linalg.inv(root)
        values, vectors = np.linalg.eigh(frame @ H @ frame.mT)
        logs = np.log(values)
        totals += np.ptp(logs, axis=1) if loss == "condition" else np.linalg.norm(logs, axis=1)
        rates = np.append(RATES, np.maximum(RATES, 1 / t))[:, None]
        moved = np.vstack([1 + rates * (values[:count] - 1), values[count:] ** rates])
        G = (root @ vectors * moved[:, None]) @ (root @ vectors).mT
    return totals.min() / (len(stream) - 1)


def tuned_likelihood_average(batches):
    """The least mean loss after round 1, among full averages of xxᵀ with a ridge.

    The rate is max(r, 1/t). The ridge has a constant part, and one that fades as a start would.
    Both are in units of the variance of the whole stream.
    """
    rates, d = RATES[::2] if batches.shape[1] == 1 else RATES, batches.shape[2]
    rates, unit = np.append(rates, 0), np.mean(batches**2)
    starts = np.array([1e-3, 0.1, 1, 10, 100])[:, None]
    G, fading, totals = np.zeros((len(rates), d, d)), np.ones(len(rates)), 0
    for t, X in enumerate(batches, 1):
        if t > 1:
            values, vectors = np.linalg.eigh(G)
            ridges = unit * (RIDGES + starts * fading[:, None, None])
            spectra = np.maximum(values, 1e-100)[:, None, None] + ridges[..., None]
            squares = np.mean((X @ vectors) ** 2, axis=1)[:, None, None]
            totals += (squares / spectra + np.log(spectra)).sum(axis=-1) / 2
        G += np.maximum(rates, 1 / t)[:, None, None] * (X.T @ X / len(X) - G)
        fading *= 1 - np.maximum(rates, 1 / (t + 1))
    return totals.min() / (len(batches) - 1)


def tuned_pandas_forecast(X, start):
    """The least mean loss from row `start` on, of `ewm(alpha).mean()` and `.cov()` a row earlier.

    First with one rate, as pandas is used; then with a rate for each of the two. The loss is the
    negative Gaussian log-likelihood.
    """
    (T, d), averages = X.shape, [pd.DataFrame(X).ewm(alpha=r) for r in np.geomspace(0.2, 5e-4, 19)]
    errors = np.stack([X[start:] - a.mean().to_numpy()[start - 1 : -1] for a in averages], axis=2)
    table = []
    for average in averages:
        C = average.cov().to_numpy().reshape(T, d, d)[start - 1 : -1]
        squares = (errors * np.linalg.solve(C, errors)).sum(axis=1).mean(axis=0)
        table.append((squares + np.linalg.slogdet(C)[1].mean() + d * np.log(2 * np.pi)) / 2)
    return np.diagonal(table).min(), np.min(table)
