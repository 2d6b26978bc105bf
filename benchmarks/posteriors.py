"""Posteriors to time samplers on, as log densities of unconstrained sites.

The normal linear models use sufficient statistics, so that a million gradients take seconds.
Three need posteriordb's data files: diamonds.json.zip, kilpisjarvi.json.zip and arK.json.zip.
"""

import json
import zipfile
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from sklearn import datasets


class Posterior(NamedTuple):
    shapes: dict[str, tuple[int, ...]]
    log_density: Callable


def normal(x, scale=1.0):
    """Zero-mean normal log densities, summed, with one scale for all."""
    return -0.5 * jnp.sum((x / scale) ** 2) - jnp.size(x) * jnp.log(scale)


def half_normal(log_x, scale=1.0):
    return jnp.sum(log_x - 0.5 * (jnp.exp(log_x) / scale) ** 2)


def half_cauchy(log_x, scale=1.0):
    return jnp.sum(log_x - jnp.logaddexp(0, 2 * (log_x - jnp.log(scale))))


def linear_likelihood(X, y):
    """The log likelihood of (coefficients, log σ), from the QR factors of X."""
    Q, R = np.linalg.qr(X)
    projected = Q.T @ y
    rest = np.sum((y - Q @ projected) ** 2)

    def likelihood(beta, log_sigma):
        squares = jnp.sum((R @ beta - projected) ** 2) + rest
        return -0.5 * squares * jnp.exp(-2 * log_sigma) - len(y) * log_sigma

    return likelihood


def with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])


def read(folder, name):
    with zipfile.ZipFile(folder / f"{name}.json.zip") as archive:
        return {k: np.array(v) for k, v in json.loads(archive.read(archive.namelist()[0])).items()}


def regression(X, y, mean, scale, error_prior):
    likelihood = linear_likelihood(with_intercept(X), y)

    def log_density(p):
        prior = normal((p["beta"] - mean) / scale) + error_prior(p["sigma"])
        return prior + likelihood(p["beta"], p["sigma"])

    return Posterior({"beta": (len(scale),), "sigma": ()}, log_density)


def diamonds(folder):
    data = read(folder, "diamonds")
    X = data["X"][:, 1:] - data["X"][:, 1:].mean(axis=0)
    mean, scale = np.r_[8, np.zeros(24)], np.r_[10, np.ones(24)]
    return regression(X, data["Y"], mean, scale, lambda s: half_normal(s, 10))


def kilpisjarvi(folder):
    data = read(folder, "kilpisjarvi")
    mean, scale = (np.r_[data[f"{kind}alpha"], data[f"{kind}beta"]] for kind in ("pmu", "ps"))
    return regression(data["x"], data["y"], mean, scale, lambda s: s)


def autoregression(folder):
    windows = np.lib.stride_tricks.sliding_window_view(read(folder, "arK")["y"], 6)
    X, y = windows[:, -2::-1], windows[:, -1]
    return regression(X, y, 0, np.full(6, 10.0), lambda s: half_cauchy(s, 2.5))


def eight_schools(_):
    effects = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
    errors = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])

    def log_density(p):
        misfit = (effects - p["mu"] - jnp.exp(p["tau"]) * p["theta"]) / errors
        return normal(p["mu"], 5) + half_cauchy(p["tau"], 5) + normal(p["theta"]) + normal(misfit)

    return Posterior({"mu": (), "tau": (), "theta": (8,)}, log_density)


def logistic(_):
    """On the breast-cancer features as they come, whose scales span five orders."""
    X, y = datasets.load_breast_cancer(return_X_y=True)
    signed = with_intercept(X) * (2 * y - 1)[:, None]

    def log_density(p):
        return normal(p["beta"], 2.5) + jnp.sum(jax.nn.log_sigmoid(signed @ p["beta"]))

    return Posterior({"beta": (31,)}, log_density)


def crossed_effects(_):
    rng, levels, count = np.random.default_rng(1), 50, 5000
    rows, columns = rng.integers(levels, size=(2, count))
    a, b = rng.standard_normal((2, levels))
    y = 2 + a[rows] + b[columns] + 0.5 * rng.standard_normal(count)
    X = with_intercept(np.hstack([np.eye(levels)[rows], np.eye(levels)[columns]]))
    likelihood = linear_likelihood(X, y)

    def log_density(p):
        scales = jnp.exp(p["scales"])
        prior = normal(p["mu"], 10) + normal(p["a"], scales[0]) + normal(p["b"], scales[1])
        beta = jnp.concatenate([p["mu"][None], p["a"], p["b"]])
        return prior + half_normal(p["scales"], 2) + likelihood(beta, p["scales"][2])

    return Posterior({"a": (levels,), "b": (levels,), "mu": (), "scales": (3,)}, log_density)


def random_walk(_):
    """Poisson counts whose log rate is a random walk, centred: a funnel."""
    rng = np.random.default_rng(2)
    counts = rng.poisson(np.exp(1 + np.cumsum(0.05 * rng.standard_normal(200))))

    def log_density(p):
        rate = p["rate"]
        prior = normal(rate[0], 5) + normal(jnp.diff(rate), jnp.exp(p["step"]))
        return prior + half_normal(p["step"]) + jnp.sum(counts * rate - jnp.exp(rate))

    return Posterior({"rate": (200,), "step": ()}, log_density)


def softmax(_):
    """Three classes of wine from 13 standardised features; the classes can be separated."""
    X, y = datasets.load_wine(return_X_y=True)
    X, classes = with_intercept((X - X.mean(axis=0)) / X.std(axis=0)), np.eye(3)[y]

    def log_density(p):
        return normal(p["weights"], 2.5) + jnp.sum(classes * jax.nn.log_softmax(X @ p["weights"]))

    return Posterior({"weights": (14, 3)}, log_density)


def horseshoe(_):
    """The diabetes data under a horseshoe prior, non-centred: far from Gaussian."""
    X, y = datasets.load_diabetes(return_X_y=True)
    likelihood = linear_likelihood(X / X.std(axis=0), (y - y.mean()) / y.std())

    def log_density(p):
        prior = normal(p["z"]) + half_cauchy(p["local"]) + half_cauchy(p["global"], 0.1)
        beta = p["z"] * jnp.exp(p["local"] + p["global"])
        return prior + half_normal(p["sigma"]) + likelihood(beta, p["sigma"])

    return Posterior({"global": (), "local": (10,), "sigma": (), "z": (10,)}, log_density)


def volatility(_):
    """Stochastic volatility over 100 days, non-centred."""
    rng, days = np.random.default_rng(5), 100
    lags = np.maximum(np.subtract.outer(np.arange(days), np.arange(days)), 0)

    def log_variances(level, persistence, shocks):
        return level + jnp.tril(jnp.exp(lags * jnp.log(persistence))) @ shocks

    y = np.exp(log_variances(-1, 0.9, 0.4 * rng.standard_normal(days)) / 2)
    y *= rng.standard_normal(days)

    def log_density(p):
        prior = normal(p["z"]) + normal(p["level"], 5) + normal(p["logit"] - 2)
        h = log_variances(p["level"], jax.nn.sigmoid(p["logit"]), p["z"] * jnp.exp(p["sigma"]))
        return prior + half_normal(p["sigma"]) - jnp.sum(h + y**2 * jnp.exp(-h)) / 2

    return Posterior({"level": (), "logit": (), "sigma": (), "z": (days,)}, log_density)


def growth_curves(_):
    """A line through each of 497 subjects' measurements at ages 8 to 14: 1,000 parameters."""
    rng, subjects, visits = np.random.default_rng(3), 497, 12
    ages = rng.uniform(8, 14, (subjects, visits))
    a, b = rng.normal([[20], [1]], [[4], [0.5]], (2, subjects))
    y = a[:, None] + b[:, None] * ages + 0.5 * rng.standard_normal(ages.shape)
    middle, level = ages.mean(axis=1), y.mean(axis=1)
    ages, y = ages - middle[:, None], y - level[:, None]
    spread = (ages**2).sum(axis=1)
    slope = (ages * y).sum(axis=1) / spread
    rest = ((y - slope[:, None] * ages) ** 2).sum()

    def log_density(p):
        a, b, scales = p["intercept"], p["slope"], jnp.exp(p["scales"])
        centred = a - p["means"][0]
        prior = normal(centred, scales[0]) + normal(
            b - p["means"][1] - p["tilt"] * centred, scales[1]
        )
        prior += normal(p["means"], 50) + normal(p["tilt"]) + half_normal(p["scales"], 5)
        squares = rest + jnp.sum(visits * (a + b * middle - level) ** 2 + spread * (b - slope) ** 2)
        return prior - 0.5 * squares / scales[2] ** 2 - y.size * p["scales"][2]

    shapes = {"intercept": (subjects,), "slope": (subjects,), "means": (2,), "scales": (3,)}
    return Posterior(shapes | {"tilt": ()}, log_density)


NEED_DATA = {"diamonds": diamonds, "kilpisjarvi": kilpisjarvi, "arK": autoregression}
TUNED_ON = NEED_DATA | {
    "eight-schools": eight_schools,
    "logistic": logistic,
    "crossed-effects": crossed_effects,
    "random-walk": random_walk,
    "horseshoe": horseshoe,
}
FRESH = {"softmax": softmax, "volatility": volatility, "growth-curves": growth_curves}
POSTERIORS = TUNED_ON | FRESH
