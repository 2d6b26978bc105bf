"""Posteriors to time samplers on, as log densities of unconstrained sites.

The first eleven are written by hand, and their normal linear models use sufficient statistics.
The rest are NumPyro models on seeded synthetic data, as a statistician would write them.
Three need posteriordb's data files: diamonds.json.zip, kilpisjarvi.json.zip and arK.json.zip.
"""

import json
import zipfile
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from models import by_name, normals
from numpyro import sample
from numpyro.infer.util import initialize_model
from scipy.special import expit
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


def of_model(model):
    found = initialize_model(jax.random.key(0), model, validate_grad=False)
    shapes = {name: value.shape for name, value in found.param_info.z.items()}
    return Posterior(shapes, lambda sites: -found.potential_fn(sites))


def varying_slopes(_):
    """Three correlated coefficients for each of 30 groups, non-centred, with an LKJ prior."""
    rng, groups, rows = np.random.default_rng(4), 30, 600
    group, X = rng.integers(groups, size=rows), with_intercept(rng.standard_normal((rows, 2)))
    covariance = np.array([[1, 0.4, -0.15], [0.4, 0.64, 0.08], [-0.15, 0.08, 0.25]])
    effects = rng.multivariate_normal([1, 2, -1], covariance, groups)
    y = rng.normal(np.sum(X * effects[group], axis=1), 0.7)

    def model():
        scales = sample("scales", dist.HalfNormal(2).expand([3]))
        root = scales[:, None] * sample("correlation", dist.LKJCholesky(3, 2.0))
        effects = normals("means", 3, scale=5) + normals("z", groups, 3) @ root.T
        noise = sample("noise", dist.HalfNormal(2))
        sample("y", dist.Normal(jnp.sum(X * effects[group], axis=1), noise), obs=y)

    return of_model(model)


def claims(_):
    """Negative binomial counts on age, its square, income, and a region's dummies."""
    rng, rows = np.random.default_rng(11), 500
    decades = rng.uniform(2, 8, rows)
    income = 3 + 0.1 * decades + 0.4 * rng.standard_normal(rows)
    regions = np.eye(6)[rng.integers(6, size=rows), 1:]
    X = with_intercept(np.column_stack([decades, decades**2 / 10, income, regions]))
    mean = np.exp(X @ np.r_[1, -0.5, 0.45, 0.3, rng.normal(0, 0.3, 5)])
    y = rng.poisson(rng.gamma(3, mean / 3))

    def model():
        mean, shape = jnp.exp(X @ normals("beta", 9, scale=3)), sample("shape", dist.Gamma(2, 0.2))
        sample("y", dist.NegativeBinomial2(mean, shape), obs=y)

    return of_model(model)


def survey(_):
    """Votes by state, age and education, each a non-centred varying intercept."""
    rng, rows, sizes = np.random.default_rng(12), 1200, {"state": 40, "age": 5, "education": 4}
    levels = {name: rng.integers(size, size=rows) for name, size in sizes.items()}
    X = with_intercept(rng.integers(2, size=(rows, 2)))
    effects = sum(rng.normal(0, 0.5, sizes[name])[level] for name, level in levels.items())
    y = rng.binomial(1, expit(X @ [0.2, -0.4, 0.7] + effects))

    def model():
        logits = X @ normals("beta", 3, scale=2.5)
        for name, level in levels.items():
            logits += sample(f"{name}_sd", dist.HalfNormal(1)) * normals(name, sizes[name])[level]
        sample("y", dist.Bernoulli(logits=logits), obs=y)

    return of_model(model)


def smooth_curve(_):
    """A Gaussian process in 30 sine functions, non-centred, with its height and length unknown."""
    rng, frequencies = np.random.default_rng(13), np.pi * np.arange(1, 31) / 3
    x = rng.uniform(-1, 1, 200)
    y = np.sin(5 * x) + 0.5 * x**2 + 0.4 * rng.standard_normal(200)
    basis = np.sin(np.outer(x + 1.5, frequencies)) / 1.5**0.5

    def model():
        height, noise = sample("scales", dist.HalfNormal(1).expand([2]))
        length = sample("length", dist.InverseGamma(5, 2))
        weights = height * (2.5 * length) ** 0.5 * jnp.exp(-((length * frequencies) ** 2) / 4)
        mean = normals("level") + basis @ (weights * normals("z", 30))
        sample("y", dist.Normal(mean, noise), obs=y)

    return of_model(model)


def drug_levels(_):
    """One compartment with absorption; each of 12 patients has a clearance and a volume."""
    rng, hours = np.random.default_rng(14), np.array([0.25, 0.5, 1, 2, 3.5, 5, 7, 9, 12, 24])

    def log_level(absorption, own):
        clearance, volume = jnp.exp(own.T[..., None])
        rate = clearance / volume
        gap = jnp.exp(-rate * hours) * -jnp.expm1(-absorption * hours)
        return jnp.log(300 / volume * (1 + rate / absorption) * gap)

    y = rng.normal(log_level(1.4, rng.normal([1, 3.5], [0.3, 0.2], (12, 2))), 0.15)

    def model():
        scales = sample("scales", dist.HalfNormal(0.5).expand([3]))
        typical = normals("typical", 2, loc=np.array([1.0, 3]))
        own = normals("own", 12, 2, loc=typical, scale=scales[:2])
        mean = log_level(sample("absorption", dist.LogNormal()), own)
        sample("y", dist.Normal(mean, scales[2]), obs=y)

    return of_model(model)


def league(_):
    """A season's goals, from the attack and the defence of 20 teams, centred."""
    rng, (home, away) = np.random.default_rng(15), np.nonzero(1 - np.eye(20))

    def rates(level, advantage, attack, defence):
        logs = [advantage + attack[home] - defence[away], attack[away] - defence[home]]
        return jnp.exp(level + jnp.stack(logs))

    goals = rng.poisson(rates(0.15, 0.25, *rng.normal(0, 0.3, (2, 20))))

    def model():
        spreads = sample("spreads", dist.HalfNormal(1).expand([2, 1]))
        skills = normals("skills", 2, 20, scale=spreads)
        sample("y", dist.Poisson(rates(normals("level"), normals("home"), *skills)), obs=goals)

    return of_model(model)


def garch(_):
    """GARCH(1, 1) over 250 days: four parameters, and a gradient that is a loop."""
    rng, variance, returns = np.random.default_rng(16), 1.0, []
    for shock in rng.standard_normal(250):
        returns.append(0.1 + variance**0.5 * shock)
        variance = 0.2 + variance * (0.3 * shock**2 + 0.5)
    returns = np.array(returns)

    def model():
        mean, floor = normals("mean"), sample("floor", dist.HalfNormal(1))
        news, memory, _ = sample("shares", dist.Dirichlet(np.ones(3)))

        def day(variance, surprise):
            return floor + news * surprise**2 + memory * variance, variance

        variances = jax.lax.scan(day, 1.0, returns - mean)[1]
        sample("y", dist.Normal(mean, variances**0.5), obs=returns)

    return of_model(model)


NEED_DATA = {"diamonds": diamonds, "kilpisjarvi": kilpisjarvi, "arK": autoregression}
TUNED_ON = NEED_DATA | by_name(
    *(eight_schools, logistic, crossed_effects, random_walk, horseshoe),
    *(softmax, volatility, growth_curves, varying_slopes),
)
FRESH = by_name(claims, survey, smooth_curve, drug_levels, league, garch)
POSTERIORS = FRESH | TUNED_ON
