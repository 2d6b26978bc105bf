"""Chains reach the posterior from far starts in float32, or say that they did not."""

from functools import partial

import numpy as np
import pytest
import scipy.stats
from scipy.special import expit

numpyro = pytest.importorskip("numpyro")

# ruff: noqa: E402
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.flatten_util import ravel_pytree
from numpyro.infer import MCMC

from kappastar.numpyro import NUTS, ChainWarning
from kappastar.numpyro.trajectory import Dynamics, Point, transition
from kappastar.numpyro.trouble import Trouble, Watch

pytestmark = pytest.mark.filterwarnings("error::kappastar.numpyro.ChainWarning")


def test_a_line_through_very_precise_data(rng):
    x = np.linspace(0, 1, 100)
    y = 3 + 2 * x + 1e-4 * rng.standard_normal(100)

    def model():
        a, b = numpyro.sample("line", dist.Normal(0, 10).expand([2]))
        numpyro.sample("y", dist.Normal(a + b * x, 1e-4), obs=y)

    sizes = {"num_warmup": 500, "num_samples": 500, "num_chains": 6}
    mcmc = MCMC(NUTS(model), chain_method="vectorized", progress_bar=False, **sizes)
    mcmc.run(jax.random.key(0))
    draws = np.asarray(mcmc.get_samples(group_by_chain=True)["line"], float)

    X = np.column_stack([np.ones(100), x])
    covariance = np.linalg.inv(X.T @ X / 1e-8 + np.eye(2) / 100)
    mean, sd = covariance @ X.T @ y / 1e-8, np.diag(covariance) ** 0.5
    assert (mean[0], sd[0]) == pytest.approx((3, 2e-5), rel=0.01)
    assert (draws.mean(axis=1) - mean) / sd == pytest.approx(0, abs=0.25)
    assert draws.std(axis=1) / sd == pytest.approx(1, abs=0.2)


def test_item_response_from_the_starts_with_the_highest_energy(rng):
    truth = {"theta": rng.standard_normal(150), "m": 0.0, "log_s": np.log(0.4), "log_t": 0.0}
    truth |= {"a": rng.standard_normal(20), "b": rng.standard_normal(20)}
    y = rng.binomial(1, expit(np.exp(0.4 * truth["a"]) * (truth["theta"][:, None] - truth["b"])))
    true_point, sites = ravel_pytree(truth)

    def energy(point):
        p = sites(point)
        s, t = jnp.exp(p["log_s"]), jnp.exp(p["log_t"])
        logits = jnp.exp(s * p["a"]) * (p["theta"][:, None] - p["b"])
        normals = jnp.r_[p["a"], p["theta"], (p["b"] - p["m"]) / t, s, t / 2, p["m"] / 2]
        prior = normals @ normals / 2 + 19 * p["log_t"] - p["log_s"]
        return prior + jnp.sum(jax.nn.softplus(logits) - y * logits)

    kernel = NUTS(potential_fn=energy)

    @jax.jit
    def after(count, seed, start):
        state = kernel.init(jax.random.key(seed), 500, start, (), {})
        return jax.lax.fori_loop(0, count, lambda _, state: kernel.sample(state, (), {}), state)

    starts = rng.uniform(-2, 2, (200, true_point.size)).astype(np.float32)
    energies = np.asarray(jax.jit(jax.vmap(energy))(np.vstack([starts, true_point])))
    worst = starts[np.argsort(-energies[:-1])[:20]]
    # The point that made the data is as good as a draw, and two draws' energies differ by about √d.
    in_the_bulk = pytest.approx(energies[-1], abs=5 * true_point.size**0.5)
    for seed, start in enumerate(worst):
        assert after(60, seed, start).potential_energy == in_the_bulk
    state = after(250, 0, worst[0])
    assert state.potential_energy == in_the_bulk
    assert state.adapt_state.fit.refits > 2
    assert state.adapt_state.step_size > 0.05


def run(potential, start, warmup=200):
    kernel = NUTS(potential_fn=potential, families="diagonal")
    mcmc = MCMC(kernel, num_warmup=warmup, num_samples=300, progress_bar=False)
    mcmc.run(jax.random.key(0), init_params=np.array(start))
    return np.asarray(mcmc.get_samples(), float), kernel.adapted(mcmc.last_state)[0]


def test_a_posterior_too_narrow_for_float32_warns_and_the_remedy_works():
    def potential(x):
        return jnp.sum(((x - 1000) / 1e-5) ** 2) / 2

    with pytest.warns(ChainWarning, match="hardly moves.*enable_x64") as caught:
        _, adapted = run(potential, [0.0, 1.0])
    assert len(caught) == 1
    assert "hardly moves" in adapted.trouble
    assert adapted.trouble in str(adapted)

    numpyro.enable_x64()
    try:
        draws, adapted = run(potential, [0.0, 1.0])
    finally:
        numpyro.enable_x64(False)
    assert adapted.trouble is None
    assert np.mean((draws - 1000) ** 2) ** 0.5 == pytest.approx(1e-5, rel=0.2)


def test_a_steep_slope_is_descended_unless_warm_up_is_too_short():
    def potential(x):
        return jnp.sum(((jnp.exp(x) - 10) / 1e-3) ** 2) / 2

    with pytest.warns(ChainWarning, match="still falling.*Raise num_warmup"):
        run(potential, [-2.0, -1.0], warmup=8)
    draws, _ = run(potential, [-2.0, -1.0])
    assert np.mean((np.exp(draws) - 10) ** 2) ** 0.5 == pytest.approx(1e-3, rel=0.2)


@jax.jit
def trouble_in(draws, step):
    def watched(place, watch):
        return watch.after(jax.tree.map(lambda A: A[place], draws), place)

    stale = jax.tree.map(lambda A: A + 1e6, Watch.of(100, 2, "float32"))
    return jax.lax.fori_loop(0, 100, watched, stale).trouble(step, is_kept=True)


@pytest.mark.parametrize(
    ("change", "step", "expected"),
    [
        (lambda x: x, 0.5, Trouble.NONE),
        (lambda x: x, 1e-6, Trouble.COLLAPSED),
        (lambda x: x * [1, 1e-3], np.inf, Trouble.STILL),
        (lambda x: x * [1, 0], 0.5, Trouble.STILL),
        (lambda x: x + np.linspace(500, 40, 100)[:, None], 0.5, Trouble.FALLING),
    ],
)
def test_each_trouble_is_told_from_a_standard_normals_draws(rng, change, step, expected):
    draws = change(rng.standard_normal((100, 2)))
    window = Point(draws, np.sum(draws**2, axis=1) / 2, draws)
    assert trouble_in(window, step) == expected


def test_an_energy_that_other_sites_shake_is_not_taken_to_fall(rng):
    draws, energies = rng.standard_normal((100, 2)), 500 * rng.standard_normal(100)
    energies[0] = energies[-1] + 1000
    assert trouble_in(Point(draws, energies, draws), 0.5) == Trouble.NONE


def test_halved_steps_keep_a_funnel_exact_where_whole_ones_would_stick(rng):
    """Exact draws must stay exact, so none of this depends on mixing."""

    def energy(point):
        y, x = point[0], point[1:]
        return y**2 / 18 + x @ x / 2 * jnp.exp(-y) + x.size * y / 2

    dynamics = Dynamics(jax.value_and_grad(energy), lambda v: v, lambda v: v)

    @jax.jit
    @partial(jax.vmap, in_axes=(0, 0, None, None))
    def chain(start, key, may_halve, duration):
        def step(point, keys):
            options = {"depths": (4, 4), "forgives": False, "may_halve": may_halve}
            return transition(dynamics, point, 0.7, keys, duration=duration, **options).point, None

        first = Point(start, *dynamics.energy_and_gradient(start))
        return jax.lax.scan(step, first, jax.random.split(key, (20, 2)))[0].position

    y = 3 * rng.standard_normal((4000, 1))
    starts = np.hstack([y, np.exp(y / 2) * rng.standard_normal((4000, 4))]).astype(np.float32)
    keys, in_the_neck = jax.random.split(jax.random.key(0), 4000), y[:, 0] < -5
    assert (chain(starts, keys, False, 0.0) == starts)[in_the_neck].all()
    for duration in 0.0, 4.0:
        ends = np.asarray(chain(starts, keys, True, duration))
        standard = ends[:, 1:] / np.exp(ends[:, :1] / 2)
        assert (ends != starts)[in_the_neck].mean() > 0.9
        assert scipy.stats.kstest(ends[:, 0] / 3, "norm").pvalue > 0.01
        assert scipy.stats.kstest(standard.ravel(), "norm").pvalue > 0.01
