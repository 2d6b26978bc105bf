"""Each MCMC takes seconds to compile, so there are few, and each is asked several things."""

import pickle
import warnings
from unittest.mock import Mock

import numpy as np
import pytest
import scipy.linalg
from scipy.special import polygamma
from support import kappa

numpyro = pytest.importorskip("numpyro")
numpyro.set_host_device_count(2)

# ruff: noqa: E402
import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.infer import MCMC

import kappastar as ks
from kappastar.draws.fisher import Fitter
from kappastar.draws.pairs import Pairs
from kappastar.draws.warmup import Schedule
from kappastar.errors import InputError
from kappastar.families import Diagonal, parse_family
from kappastar.numpyro import NUTS
from kappastar.numpyro.adaptation import Adaptation
from kappastar.numpyro.control import on_host
from kappastar.numpyro.roots import Roots
from kappastar.numpyro.trajectory import Point, Transition
from kappastar.numpyro.windows import Windows

pytestmark = pytest.mark.filterwarnings("error::kappastar.numpyro.ChainWarning")

COUNTS = np.array([3, 7, 4, 6, 5])
ROWS, COLUMNS = np.eye(2) + 50, np.diag([1e-4, 1, 1e4])
COVARIANCE = np.kron(ROWS, COLUMNS)


def model(counts):
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
    numpyro.deterministic("wait", 1 / rate)
    numpyro.sample("counts", dist.Poisson(rate), obs=counts)
    numpyro.sample("B", dist.MatrixNormal(jnp.ones((2, 3)), np.linalg.cholesky(ROWS), COLUMNS**0.5))


def test_a_conjugate_model_in_float32_with_vectorised_chains(monkeypatch):
    calls = Mock(wraps=Windows.window)
    monkeypatch.setattr(Windows, "window", lambda *given: calls(*given))
    kernel = NUTS(model)
    fields = "num_steps", "adapt_state.step_size", "adapt_state.inverse_mass_matrix"
    sizes = {"num_warmup": 300, "num_samples": 2000, "num_chains": 2}
    mcmc = MCMC(kernel, chain_method="vectorized", progress_bar=False, **sizes)
    mcmc.warmup(jax.random.key(0), COUNTS, extra_fields=fields)
    warmed = kernel.adapted(mcmc.last_state)
    mcmc.run(jax.random.key(1), COUNTS, extra_fields=fields)
    draws, extra = mcmc.get_samples(), mcmc.get_extra_fields()

    assert calls.call_count == 2 * len(Schedule(300, 7).refits)
    assert draws["rate"].dtype == np.float32
    assert (draws["rate"].mean(), draws["rate"].var()) == pytest.approx((27 / 6, 27 / 36), rel=0.1)
    white = np.linalg.solve(np.linalg.cholesky(COVARIANCE), np.reshape(draws["B"] - 1, (-1, 6)).T)
    assert white.mean(axis=1) == pytest.approx(0, abs=0.07)
    assert np.cov(white) == pytest.approx(np.eye(6), abs=0.12)
    assert extra["num_steps"].mean() < 8
    assert len(np.unique(extra["adapt_state.step_size"])) == 2

    exact = scipy.linalg.block_diag(COVARIANCE, polygamma(1, 27))
    for before, after in zip(warmed, kernel.adapted(mcmc.last_state), strict=True):
        assert (before.metric.toarray() == after.metric.toarray()).all()
        assert kappa(exact, after.metric.toarray()) < 1.5
    matrices = np.array([chain.metric.toarray() for chain in warmed])
    sd = np.diag(exact) ** 0.5
    state = mcmc.last_state.adapt_state
    (held,), (recorded,) = state.inverse_mass_matrix.items(), extra[fields[-1]].values()
    assert held[0] == ("B", "rate")
    for found in held[1], recorded[::2000]:
        assert (found - matrices) / np.outer(sd, sd) == pytest.approx(0, abs=1e-4)
    root, inverse = state.mass_matrix_sqrt[held[0]][0], state.mass_matrix_sqrt_inv[held[0]][0]
    assert np.asarray(root.T @ held[1][0] @ root) == pytest.approx(np.eye(7), abs=1e-3)
    assert np.asarray(inverse @ root) == pytest.approx(np.eye(7), abs=1e-3)

    restored = NUTS(model).adapted(pickle.loads(pickle.dumps(mcmc.last_state)))
    assert list(map(str, restored)) == list(map(str, warmed))
    assert restored[0].sites == {"B": slice(0, 6), "rate": slice(6, 7)}
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # ArviZ's news
        arviz = pytest.importorskip("arviz")
    data = arviz.from_numpyro(mcmc, log_likelihood=False)
    assert dict(data.posterior["wait"].sizes) == {"chain": 2, "draw": 2000}


@pytest.mark.parametrize("chain_method", ["sequential", "parallel"])
def test_clusters_are_found_and_never_held_as_a_square(chain_method):
    def potential(x):
        first, second = x.reshape(2, 40)
        return 0.5 * jnp.sum(first**2 + 2500 * (second - first) ** 2)

    kernel = NUTS(potential_fn=potential, families=["diagonal", "cluster:2"])
    sizes = {"num_warmup": 150, "num_samples": 500, "num_chains": 2}
    mcmc = MCMC(kernel, chain_method=chain_method, progress_bar=False, **sizes)
    mcmc.run(jax.random.key(0), init_params=np.zeros((2, 80), np.float32))
    first, second = np.reshape(mcmc.get_samples(), (-1, 2, 40)).transpose(1, 0, 2)
    assert (first.var(), 2500 * (second - first).var()) == pytest.approx((1, 1), rel=0.05)
    assert [chain.spec for chain in kernel.adapted(mcmc.last_state)] == ["cluster:2"] * 2
    root = mcmc.last_state.adapt_state.fit.root
    assert max(array[0].size for array in jax.tree.leaves(root)) == 160


def test_a_chain_holds_a_few_draws_and_the_host_the_rest_until_the_last_refit(rng):
    windows, draws = Windows(Schedule(200, 1000), 170), rng.standard_normal((170, 1000), "float32")

    @jax.jit
    def after(latest, count, draw):
        return windows.after(latest, count, Transition(Point(draw, count, -draw), 0, 1, 2, 0, 0))

    chains = [windows.begun("float32")] * 2
    for count, draw in enumerate(draws, 1):
        chains = [after(latest, count, draw + i) for i, latest in enumerate(chains)]
        if count in (9, 85, 170):
            for i, latest in enumerate(jax.device_get(chains)):
                found, length = windows.window(latest, count), max(count // 2, 8)
                assert (found.draws == draws[count - length : count] + i).all()
                assert (found.gradients == -found.draws).all()
                assert found.energies.tolist() == list(range(count - length + 1, count + 1))
    assert len(chains[0].rows) == 8
    assert not windows._kept


@pytest.mark.parametrize("size", [24, 72])
def test_every_root_is_that_of_its_metric(rng, size):
    specs = ["scalar", "block:5", f"kron:4x{size // 4}", "cluster:3+lowrank:20", "full"]
    families = [parse_family(spec, size) for spec in (*specs, "diagonal+lowrank:2")]
    draws, noise = rng.standard_normal((2, 200, size))
    gradients = draws @ np.kron(np.eye(size // 2), [[1, 0.9], [0.9, 1]]) + noise / 9
    fitter, roots = Fitter(Pairs.from_rows(draws, gradients)), Roots(families, np.float32)

    @jax.jit
    def squared(root):
        return jax.vmap(lambda v: roots.times(root, roots.transpose_times(root, v)))(jnp.eye(size))

    for family in families:
        metric = fitter.fit(family, 0.1)
        root = roots.packed(metric, family)
        assert np.asarray(squared(root)) == pytest.approx(metric.toarray(), abs=1e-4)
        assert roots.unpacked(root)[0].toarray() == pytest.approx(metric.toarray(), abs=1e-4)
        assert roots.unpacked(root)[1] == family


def test_a_bad_window_leaves_the_previous_metric(rng):
    diagonal, schedule = parse_family("diagonal", 2), Schedule(12, 2)
    adaptation = Adaptation(schedule, diagonal, (diagonal,), None, np.dtype("float32"), 1.0)
    update = jax.jit(adaptation.updated)

    def after(state, draws, gradients):
        for done, (draw, gradient) in enumerate(zip(draws, gradients, strict=True)):
            state = update(state, done, Transition(Point(draw, 0, gradient), 0, 1, 1, 0.8, False))
        return state

    draws = rng.standard_normal((12, 2))
    good = after(adaptation.begun(diagonal.unit(), jnp.float32(1)), draws, -draws / 9)
    for bad in (0 * draws, 0 * draws), (draws, draws * [1, np.inf]):
        assert np.asarray(after(good, *bad).inverse_mass_matrix) == pytest.approx([9, 9])


def test_exports_mean_the_same_to_each_sampler(rng):
    scales = np.geomspace(0.1, 10, 9)
    values = rng.multivariate_normal(np.zeros(9), (np.eye(9) + 9) * np.outer(scales, scales), 500)
    row = ks.compare_draws({"z": values[:, :3], "a": values[:, 3:].reshape(-1, 2, 3)})[2]
    momentum = rng.standard_normal(9)
    sites = {"z": momentum[:3], "a": momentum[3:].reshape(2, 3)}
    energy = pytest.approx(momentum @ (row.metric @ momentum) / 2, rel=1e-4)

    kinetic = numpyro.infer.hmc_util.euclidean_kinetic_energy
    assert kinetic(row.for_numpyro()["inverse_mass_matrix"], sites) == energy
    kernel = NUTS(potential_fn=lambda p: p["z"].sum(), **row.for_numpyro())
    (kept,) = kernel.adapted(kernel.init(jax.random.key(0), 100, sites))
    flat = np.r_[momentum[3:], momentum[:3]]
    assert flat @ (kept.metric @ flat) / 2 == energy
    low_rank = row.for_blackjax()["inverse_mass_matrix"]
    assert low_rank.U.shape == (9, 1)
    blackjax = pytest.importorskip("blackjax")
    assert blackjax.mcmc.metrics.default_metric(low_rank).kinetic_energy(sites) == energy


def test_numpyro_takes_a_diagonal_export_for_a_potential(rng):
    draws = {"z": rng.standard_normal(50), "a": 9 * rng.standard_normal(50)}
    options = ks.compare_draws(draws, []).for_numpyro()
    begin, _ = numpyro.infer.hmc_util.warmup_adapter(
        0, dense_mass=options["dense_mass"], adapt_step_size=False
    )
    at = numpyro.infer.hmc_util.IntegratorState({"z": 0.0, "a": 0.0})
    state = begin(at, jax.random.key(0), inverse_mass_matrix=options["inverse_mass_matrix"])
    expected = [draws[name].std() for name in "az"]
    np.testing.assert_allclose(state.mass_matrix_sqrt_inv["a", "z"], expected, rtol=0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"families": "sparse:2"}, "no fit from gradients"),
        ({"families": "kron:2x2"}, "this one has size 3"),
        ({"families": []}, "no family"),
        ({"kinetic_fn": np.sum}, "kinetic_fn"),
        ({"inverse_mass_matrix": {("wait",): np.ones(1)}}, "the model samples x"),
        ({"inverse_mass_matrix": -np.ones(3)}, "not positive definite"),
        ({"inverse_mass_matrix": np.ones(4)}, r"inverse_mass_matrix .* sites x \(3,\)"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        NUTS(potential_fn=lambda p: p["x"].sum(), **options).init(
            jax.random.key(0), 100, {"x": np.ones(3)}
        )


def test_what_was_adapted_under_gibbs_is_told_by_site():
    def model():
        for name, shape in {"a": (), "b": (), "c": (2, 3), "d": (2,)}.items():
            numpyro.sample(name, dist.Normal().expand(shape))

    family = ks.families.DirectSum("kron:2x3", "diagonal:3", indices=[range(1, 7), [0, 7, 8]])
    kernel = NUTS(model, inverse_mass_matrix=family.unit())
    gibbs = numpyro.infer.HMCGibbs(kernel, lambda **given: given["gibbs_sites"], ["b"])
    state = jax.jit(lambda key: gibbs.init(key, 100, None, (), {}))(jax.random.key(0))
    for given in state, state.hmc_state:
        assert str(*kernel.adapted(given)).startswith("kron:2x3 for c; diagonal for a, d in ")
    with pytest.raises(InputError, match="Run the MCMC"):
        kernel.adapted(None)


def test_a_divergence_counts_unless_its_step_is_far_above_the_searchs_mean():
    adaptation = Adaptation(Schedule(1000, 1), Diagonal(1), (), 0.8, np.dtype("float32"), 1.0)
    moved, update = (
        Transition(Point(np.ones(1), 0, np.ones(1)), 0, 1, 1, 0, True),
        jax.jit(adaptation.updated),
    )
    for step, counts in (0.7, True), (1.3, True), (2.0, False):
        state = adaptation.begun(Diagonal(1).unit(), jnp.float32(step))  # its mean begins at 1
        assert (update(state, 500, moved).divergent_share > 0) == counts


@pytest.mark.parametrize(
    ("diverges", "acceptance"),
    [
        (lambda done, step: False, 0.8),
        (lambda done, step: (done < 50) | (step > 0.5), 0.8),
        (lambda done, step: done % 10 == 0, 0.95),
    ],
)
def test_only_divergences_of_usual_steps_raise_the_target(diverges, acceptance):
    adaptation = Adaptation(Schedule(1000, 1), Diagonal(1), (), 0.8, np.dtype("float32"), 1.0)

    def draw(done, state):
        point = Point(jnp.ones(1) * done, 0, jnp.ones(1))
        diverged = jnp.bool(diverges(done, state.step_size))
        moved = Transition(point, 0, 1, 1, jnp.exp(-state.step_size), diverged)
        return adaptation.updated(state, done, moved)

    state = jax.lax.fori_loop(0, 1000, draw, adaptation.begun(Diagonal(1).unit(), jnp.float32(1)))
    assert jnp.exp(-state.step_size) == pytest.approx(acceptance, abs=0.02)


def test_no_argument_of_a_callback_is_large_enough_to_deadlock_one_core(rng):
    rows = rng.standard_normal((3, 20_000), "float32")
    traced = jax.jit(lambda A: on_host(np.negative, A, A)).trace(rows)
    (call,) = (e for e in traced.jaxpr.eqns if e.primitive.name == "pure_callback")
    assert max(value.aval.size for value in call.invars) * 8 < 100_000
    assert (traced.lower().compile()(rows) == -rows).all()
