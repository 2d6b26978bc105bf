import tracemalloc

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.signal
from support import kappa, random_spd

from kappastar.draws.fisher import Fitter
from kappastar.draws.pairs import Pairs
from kappastar.draws.refit import Window, default_families, refit
from kappastar.draws.selection import CrossValidation
from kappastar.draws.warmup import Schedule
from kappastar.families import FamilyMetric, parse_family


def gaussian(rng, covariance, count):
    draws = rng.standard_normal((count, len(covariance))) @ np.linalg.cholesky(covariance).T
    return draws, -np.linalg.solve(covariance, draws.T).T


def window(draws, gradients, steps=30.0):
    ones = np.ones(len(draws))
    return Window(draws, gradients, ones, 4 * ones, steps * ones)


def shuffled_blocks(rng, count, width):
    order = rng.permutation(count * width)
    blocks = [np.eye(width) + 30 * np.outer(v, v) for v in rng.choice([-1, 1], (count, width))]
    return scipy.linalg.block_diag(*blocks)[np.ix_(order, order)]


def factor_model(rng, size, rank):
    loadings = 3 * rng.standard_normal((size, rank))
    return np.diag(rng.uniform(0.5, 2, size)) + loadings @ loadings.T


@pytest.mark.parametrize(
    ("spec", "count", "member"),
    [
        ("diagonal", 3, lambda rng: np.diag(np.geomspace(1e-8, 1e8, 24))),
        (
            "block:3",
            5,
            lambda rng: scipy.linalg.block_diag(*(random_spd(rng, 3) for _ in range(8))),
        ),
        ("kron:4x6", 8, lambda rng: np.kron(random_spd(rng, 4), random_spd(rng, 6))),
        ("cluster:4", 60, lambda rng: shuffled_blocks(rng, 30, 4)),
        ("lowrank:2", 25, lambda rng: np.diag([1e3, 1e-3, *[1] * 22])),
        ("full", 25, lambda rng: random_spd(rng, 24, 1e4)),
    ],
)
def test_a_gaussian_in_the_family_is_recovered_from_a_few_pairs(rng, spec, count, member):
    covariance = member(rng)
    pairs = Pairs.from_rows(*gaussian(rng, covariance, count))
    metric = Fitter(pairs).fit(parse_family(spec, len(covariance)), 1e-12)
    assert scipy.linalg.eigvalsh(covariance, metric.toarray()) == pytest.approx(1, rel=0.05)


def test_the_chain_need_not_have_mixed(rng):
    covariance = random_spd(rng, 6, 1e4)
    crawl = 50 + 1e-3 * np.cumsum(rng.standard_normal((7, 6)), axis=0)
    pairs = Pairs.from_rows(crawl, -np.linalg.solve(covariance, crawl.T).T)
    assert kappa(covariance, Fitter(pairs).fit(parse_family("full", 6), 0).toarray()) < 1.01


def test_a_diagonal_is_fitted_together_with_its_correction(rng):
    covariance = factor_model(rng, 40, 2)
    fitter = Fitter(Pairs.from_rows(*gaussian(rng, covariance, 200)))
    family = parse_family("diagonal+lowrank:2", 40)
    assert kappa(covariance, fitter.fit(family, 1e-7).toarray()) > 5
    assert kappa(covariance, fitter.fit_jointly(family, 1e-7).toarray()) < 1.3


@pytest.mark.parametrize("spec", ["scalar", "block:2,4", "kron:2x3", "sum(kron:2x2,diagonal:2)"])
def test_no_member_has_a_lower_divergence(rng, spec):
    family = parse_family(spec, 6)
    X, G = (rng.standard_normal((6, 6)) @ rng.standard_normal((6, 30)) for _ in range(2))

    def divergence(S):
        return np.sum(X * np.linalg.solve(S, X)) + np.sum(G * (S @ G))

    def member(coordinates):
        return scipy.linalg.expm(family.apply_tangent(family.unpack(coordinates), np.eye(6)))

    least = scipy.optimize.minimize(lambda c: divergence(member(c)), np.zeros(family.storage)).fun
    ours = divergence(Fitter(Pairs(X, G)).fit(family, 0).toarray())
    assert ours == pytest.approx(least, rel=2e-3)


def test_units_do_not_matter(rng):
    draws, gradients = rng.standard_normal((2, 5, 8))
    units, family = np.geomspace(1e-9, 1e9, 8), parse_family("diagonal+lowrank:3", 8)
    plain = Fitter(Pairs.from_rows(draws, gradients)).fit(family, 0.1).toarray()
    scaled = Fitter(Pairs.from_rows(draws * units, gradients / units)).fit(family, 0.1).toarray()
    assert scaled / np.outer(units, units) == pytest.approx(plain, abs=1e-6)


def test_no_structured_family_forms_a_square_matrix(rng):
    size, pairs = 3000, Pairs.from_rows(*rng.standard_normal((2, 20, 3000)))
    specs = ["block:3", "cluster:4", "kron:50x60", "diagonal+lowrank:5", "block:3+lowrank:5"]
    Fitter(Pairs(pairs.X[:9], pairs.G[:9])).fit(parse_family("cluster:4", 9), 0.1)  # compiles
    tracemalloc.start()
    CrossValidation(pairs, lambda _: 1.0).best([parse_family(spec, size) for spec in specs])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * size**2 / 4


def test_the_steps_of_a_trajectory_follow_the_spectrum(rng):
    variances = np.r_[400, 0.01, np.ones(298)]
    pairs = Pairs.from_rows(*gaussian(rng, np.diag(variances), 100))
    exact = FamilyMetric.from_factors(parse_family("diagonal", 300), variances)
    assert pairs.whitened(exact).leapfrog_steps() == pytest.approx(300**0.25)
    assert pairs.leapfrog_steps() == pytest.approx(20 * np.sum(variances**-2.0) ** 0.25, rel=0.25)


def test_a_dearer_metric_is_chosen_only_for_a_dear_gradient(rng):
    noise = rng.standard_normal((300, 300)) / 400
    draws = window(*gaussian(rng, np.eye(300) + noise + noise.T, 450))
    families = [parse_family(spec, 300) for spec in ("diagonal", "full")]
    assert refit(draws, families, 2e-5).chosen.family.spec == "diagonal"
    assert refit(draws, families, 1.0).chosen.family.spec == "full"


def test_a_search_costs_no_more_than_the_steps_that_it_could_save(rng):
    pairs, families = gaussian(rng, np.eye(120) + 50, 80), default_families([(120,)], 2e-6)
    dear = refit(window(*pairs, steps=1000), families, 2e-6, stake=50).chosen
    assert dear.family.spec.startswith("diagonal+lowrank")
    assert refit(window(*pairs, steps=10), families, 2e-6, stake=50).chosen.family.is_diagonal
    assert refit(window(*pairs, steps=10), families, 2e-6, stake=50, last=dear).chosen == dear
    for allowance in 0.003, 0.03:
        validation = CrossValidation(Pairs.from_rows(*pairs), lambda _: 1.0)
        validation.best(families, allowance)
        assert allowance / 2 < validation.spent <= allowance


def test_only_a_chain_that_mixes_in_few_cheap_steps_goes_without_a_refit(rng):
    draws, gradients = gaussian(rng, np.eye(5), 60)
    assert window(draws, gradients, steps=7).is_good_enough(2e-6, stake=50)
    assert not window(draws, gradients, steps=100).is_good_enough(2e-6, stake=50)
    assert not window(draws, gradients, steps=7).is_good_enough(1e-3, stake=50)
    wandering = window(np.cumsum(draws, axis=0), gradients, steps=7)
    assert wandering.needless_work(1) > 3 * window(draws, gradients, steps=7).needless_work(1)
    for stray in np.cumsum(draws[:, 0]), 0, np.inf:
        draws[:, 0] = stray
        assert not window(draws, gradients, steps=7).is_good_enough(2e-6, stake=50)


def test_only_a_slow_parameter_that_the_fit_starves_lengthens_trajectories(rng):
    def duration(r, correlation):
        """The first parameter's draws and gradients both have variance r, so its scale is 1."""
        draws, gradients = gaussian(rng, np.eye(4), 4000)
        x = scipy.signal.lfilter([1], [1, -correlation], draws[:, 0])
        draws[:, 0], gradients[:, 0] = r**0.5 * x / x.std(), r**0.5 * gradients[:, 0]
        return refit(window(draws, gradients), [parse_family("diagonal", 4)], 1.0).duration

    assert duration(1, 0.9) == pytest.approx(np.pi, rel=0.07)
    assert duration(4, 0.9) == pytest.approx(4 * np.pi, rel=0.07)
    # The window's trajectories lasted 4, and no more is added than the jumps show to be lacking.
    assert duration(50, 0.5) == pytest.approx(4 * 2 / np.arccos(0.5), rel=0.05)
    assert duration(50, 0.999) == 16


@pytest.mark.parametrize(
    ("member", "shape", "kind"),
    [
        (lambda rng: np.diag(np.geomspace(1, 1e6, 120)), (120,), "diagonal"),
        (lambda rng: shuffled_blocks(rng, 30, 4), (120,), "cluster"),
        (lambda rng: np.kron(random_spd(rng, 10), random_spd(rng, 12)), (10, 12), "kronecker"),
        (lambda rng: np.eye(120) + 50, (120,), "diagonal+lowrank"),
    ],
)
def test_the_true_structure_is_chosen_from_fewer_draws_than_parameters(rng, member, shape, kind):
    covariance = member(rng)
    found = refit(window(*gaussian(rng, covariance, 80)), default_families([shape], 5e-6), 5e-6)
    assert found.chosen.family.to_data()["kind"] == kind
    assert kappa(covariance, found.metric.toarray()) < 2


@pytest.mark.parametrize(
    "spoil",
    [
        lambda X, G: (X[[0] * 20], G[[0] * 20]),
        lambda X, G: (X[:3].repeat(7, axis=0), G[:3].repeat(7, axis=0)),
        lambda X, G: (X, np.where(G.max() == G, np.nan, G)),
        lambda X, G: (X, 1e200 * G),
    ],
)
def test_a_bad_window_gives_no_metric(rng, spoil):
    pairs, families = gaussian(rng, np.eye(3), 20), default_families([(3,)], 1.0)
    assert refit(window(*pairs), families, 1.0)
    assert refit(window(*spoil(*pairs)), families, 1.0) is None


def test_a_parameter_with_a_constant_gradient_gets_its_variance(rng):
    draws, gradients = gaussian(rng, np.diag([1.0, 4, 9]), 20)
    gradients[:, 1] = 0.3
    found = refit(window(draws, gradients), [parse_family("diagonal", 3)], 1.0)
    assert found.metric.factors == pytest.approx([1, draws[:, 1].var(), 9])


def test_a_parameter_that_rounding_held_still_gets_a_scale_that_moves_it(rng):
    draws, gradients = (A.astype(np.float32) for A in gaussian(rng, np.eye(3), 20))
    draws[:, 1] = 5
    found = refit(window(draws, gradients), [parse_family("diagonal", 3)], 1.0)
    assert found.step_size * found.metric.factors[1] ** 0.5 > 100 * np.spacing(np.float32(5))


@pytest.mark.parametrize("spread", [1, 1e4])
def test_the_step_size_does_not_depend_on_how_far_the_draws_fell(rng, spread):
    draws, gradients = gaussian(rng, random_spd(rng, 16), 200)
    found = refit(window(spread * draws, spread * gradients), [parse_family("full", 16)], 1.0)
    assert found.step_size == pytest.approx(2**0.5 / 16**0.25, rel=0.1)


@pytest.mark.parametrize("iterations", [0, 5, 12, 100, 1000, 20_000])
@pytest.mark.parametrize("size", [1, 10**7])
def test_every_window_fits_and_the_step_size_has_the_last_word(iterations, size):
    schedule = Schedule(iterations, size)
    assert all(schedule.window(n) <= min(n, schedule.capacity) for n in schedule.refits)
    assert all(n <= 0.85 * iterations for n in schedule.refits)
    assert bool(schedule.refits) == (iterations >= 12)
