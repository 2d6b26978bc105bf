"""Small NumPyro models on seeded synthetic data, to try a warm-up on from bad starts.

Each function makes the data and returns the model. Where the parameters are not identified, or
their tails are too heavy for a sample's variance, a site named `judged` stands in for them.
"""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import deterministic, sample
from scipy.special import expit


def normals(name, *shape, loc=0.0, scale=1.0):
    return sample(name, dist.Normal(loc, scale).expand(shape))


def precise_line(rng):
    x = np.linspace(0, 1, 100)
    y = 3 + 2 * x + 1e-4 * rng.standard_normal(100)

    def model():
        sample("y", dist.Normal(normals("a", scale=10) + normals("b", scale=10) * x, 1e-4), obs=y)

    return model


def precise_decay(rng):
    t = np.linspace(0, 4, 50)
    y = 0.5 + 5 * np.exp(-1.3 * t) + 1e-3 * rng.standard_normal(50)

    def model():
        height, rate = sample("curve", dist.LogNormal(0, 1).expand([2]))
        mean = normals("floor") + height * jnp.exp(-rate * t)
        sample("y", dist.Normal(mean, sample("noise", dist.HalfNormal(1))), obs=y)

    return model


def item_response(rng, people=150, items=20):
    slopes, ability = np.exp(0.4 * rng.standard_normal(items)), rng.standard_normal((people, 1))
    y = rng.binomial(1, expit(slopes * (ability - rng.standard_normal(items))))

    def model():
        s, t = sample("s", dist.HalfNormal(1)), sample("t", dist.HalfNormal(2))
        b = normals("b", items, loc=normals("m", scale=2), scale=t)
        logits = jnp.exp(s * normals("a", items)) * (normals("theta", people)[:, None] - b)
        sample("y", dist.Bernoulli(logits=logits), obs=y)

    return model


def varying_intercepts(rng):
    group, x = rng.integers(12, size=120), rng.standard_normal(120)
    y = rng.normal(50, 5, 12)[group] + 3 * x + rng.standard_normal(120)

    def model():
        spread, noise = sample("scales", dist.HalfNormal(10).expand([2]))
        level = normals("level", 12, loc=normals("mean", scale=100), scale=spread)
        sample("y", dist.Normal(level[group] + normals("slope", scale=10) * x, noise), obs=y)

    return model


def batting(rng):
    hits = rng.binomial(45, rng.beta(8, 22, 18))

    def model():
        mean, count = sample("mean", dist.Uniform(0, 1)), sample("count", dist.Pareto(1, 1.5))
        chance = sample("chance", dist.Beta(mean * count, (1 - mean) * count).expand([18]))
        sample("hits", dist.Binomial(45, chance), obs=hits)

    return model


def funnel(_):
    def model():
        y = normals("y", scale=3)
        x = normals("x", 9, scale=jnp.exp(y / 2))
        deterministic("judged", jnp.append(x / jnp.exp(y / 2), y))

    return model


def raw_counts(rng):
    """Covariates in their own units, so that a start's rates reach e³⁰."""
    X = np.column_stack([np.ones(80), rng.uniform(0, 12, 80), rng.normal(3, 1, 80)])
    y = rng.poisson(np.exp(X @ [1, 0.2, -0.3]))

    def model():
        sample("y", dist.Poisson(jnp.exp(X @ normals("beta", 3, scale=5))), obs=y)

    return model


def gaussian_process(rng):
    x = np.linspace(-1, 1, 15)
    y, squares = x + np.sin(4 * x) + 0.15 * rng.standard_normal(15), np.subtract.outer(x, x) ** 2

    def model():
        variance, length, noise = sample("kernel", dist.LogNormal(0, 2).expand([3]))
        K = variance * jnp.exp(-squares / (2 * length**2)) + (noise + 1e-6) * np.eye(15)
        sample("y", dist.MultivariateNormal(np.zeros(15), K), obs=y)

    return model


def disease_map(rng):
    """Counts on a 5 × 5 grid, whose log risks are a conditional autoregression."""
    path = np.diag([1.0, 2, 2, 2, 1]) - np.eye(5, k=1) - np.eye(5, k=-1)
    precision = np.kron(path, np.eye(5)) + np.kron(np.eye(5), path) + 0.1 * np.eye(25)
    root, expected = np.linalg.cholesky(np.linalg.inv(precision)), rng.uniform(20, 200, 25)
    y = rng.poisson(expected * np.exp(0.5 * root @ rng.standard_normal(25)))

    def model():
        field = sample("spread", dist.HalfNormal(1)) * (root @ normals("field", 25))
        sample("y", dist.Poisson(expected * jnp.exp(normals("level") + field)), obs=y)

    return model


def mixture(rng):
    y = np.r_[rng.normal(-2, 0.5, 40), rng.normal(3, 1, 60)]

    def model():
        weights = dist.Categorical(sample("weights", dist.Dirichlet(np.full(2, 2.0))))
        means, scales = normals("means", 2, scale=5), sample("sd", dist.LogNormal().expand([2]))
        deterministic("judged", jnp.r_[jnp.sort(means), jnp.log(scales[jnp.argsort(means)])])
        sample("y", dist.MixtureSameFamily(weights, dist.Normal(means, scales)), obs=y)

    return model


def network(rng):
    X = np.column_stack([np.ones(30), np.linspace(-1, 1, 30)])
    y = np.sin(3 * X[:, 1]) + 0.1 * rng.standard_normal(30)

    def model():
        mean = deterministic("judged", jnp.tanh(X @ normals("inner", 2, 4)) @ normals("outer", 4))
        sample("y", dist.Normal(mean, sample("precision", dist.Gamma(3, 0.1)) ** -0.5), obs=y)

    return model


def horseshoe(rng):
    X = rng.standard_normal((40, 8))
    y = X[:, :2] @ [3, -2] + 0.5 * rng.standard_normal(40)

    def model():
        scales = sample("global", dist.HalfCauchy()) * sample("own", dist.HalfCauchy().expand([8]))
        mean = X @ (scales * normals("z", 8))
        sample("y", dist.Normal(mean, sample("noise", dist.HalfNormal(2))), obs=y)

    return model


def volatility(rng):
    returns = 0.01 * np.exp(np.cumsum(0.25 * rng.standard_normal(40))) * rng.standard_t(8, 40)

    def model():
        walk = sample("step", dist.Exponential(5)) * jnp.cumsum(normals("shocks", 40))
        scale = jnp.exp(normals("level", scale=5) + walk)
        sample("y", dist.StudentT(sample("freedom", dist.Exponential(0.1)), 0, scale), obs=returns)

    return model


def ordinal(rng):
    X = rng.normal(0, [1, 20], (100, 2))
    y = np.digitize(X @ [1, 0.05] + rng.logistic(size=100), [-1, 0.5, 2])

    def model():
        ordered = dist.transforms.OrderedTransform()
        cuts = sample("cuts", dist.TransformedDistribution(dist.Normal(0, 2).expand([3]), ordered))
        sample("y", dist.OrderedLogistic(X @ normals("beta", 2), cuts), obs=y)

    return model


def survival(rng):
    """Weibull lifetimes in days, censored at a thousand."""
    x = rng.standard_normal(80)
    days = np.minimum(np.exp(6.5 + 0.5 * x) * rng.weibull(1.5, 80), 1000)

    def model():
        shape, (level, slope) = sample("shape", dist.Gamma(2, 1)), normals("beta", 2, scale=10)
        log_hazard = shape * (np.log(days) - level - slope * x)
        seen = jnp.where(days < 1000, jnp.log(shape) + log_hazard, 0)
        sample("y", dist.Unit(jnp.sum(seen - jnp.exp(log_hazard))), obs=np.empty(0))

    return model


def precise_weighings(rng):
    """Six masses, weighed in random groups to five digits."""
    X = rng.integers(2, size=(40, 6))
    y = X @ rng.uniform(1, 20, 6) + 1e-3 * rng.standard_normal(40)

    def model():
        sample("y", dist.Normal(X @ sample("mass", dist.LogNormal(2, 1).expand([6])), 1e-3), obs=y)

    return model


def varying_slopes(rng):
    days = np.arange(6.0)
    y = rng.normal(250, 25, (8, 1)) + rng.normal(10, 6, (8, 1)) * days + rng.normal(0, 10, (8, 6))

    def model():
        scales = sample("scales", dist.HalfNormal(50).expand([3]))
        root = scales[:2, None] * sample("correlation", dist.LKJCholesky(2, 2.0))
        a, b = (normals("means", 2, scale=300) + normals("z", 8, 2) @ root.T).T
        sample("y", dist.Normal(a[:, None] + b[:, None] * days, scales[2]), obs=y)

    return model


def zero_inflated(rng):
    x = rng.uniform(0, 8, 100)
    y = rng.poisson(np.exp(1 + 0.4 * x)) * rng.binomial(1, 0.7, 100)

    def model():
        level, slope, logit = normals("beta", 3, scale=3)
        counts = dist.ZeroInflatedPoisson(jax.nn.sigmoid(logit), jnp.exp(level + slope * x))
        sample("y", counts, obs=y)

    return model


def by_name(*makers):
    return {make.__name__.replace("_", "-"): make for make in makers}


TUNED_ON = by_name(
    *(precise_line, precise_decay, item_response, varying_intercepts, batting, funnel),
    *(raw_counts, gaussian_process, disease_map, mixture, network, horseshoe, precise_weighings),
    volatility,
    varying_slopes,
)
FRESH = by_name(ordinal, survival, zero_inflated)
MODELS = TUNED_ON | FRESH
