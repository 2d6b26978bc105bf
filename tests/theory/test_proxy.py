import numpy as np
import pytest
import scipy.stats
from support import kappa, random_spd
from theory import direct

from kappastar import theory


def test_the_loewner_error_is_the_least_that_holds(rng):
    H = random_spd(rng, 5)
    proxy = direct.moved(H, direct.symmetric(rng, 5) / 8)
    error = theory.loewner_error(H, proxy)
    margins = np.linalg.eigvalsh([proxy - (1 - error) * H, (1 + error) * H - proxy])
    assert margins.min() == pytest.approx(0, abs=1e-11)
    scaled = [theory.loewner_error(H, scale * proxy) for scale in np.linspace(0.7, 1.3, 121)]
    best = theory.loewner_error(H, 100 * proxy, up_to_scale=True)
    assert best <= min(scaled) <= best + 5e-3


@pytest.mark.parametrize("up_to_scale", [False, True])
def test_a_proxy_inflates_no_condition_number_beyond_the_bound(rng, up_to_scale):
    """Proposition 14."""
    for _ in range(20):
        H, G = random_spd(rng, 4), random_spd(rng, 4)
        proxy = direct.moved(H, direct.symmetric(rng, 4) / 8)
        error = theory.loewner_error(H, proxy, up_to_scale=up_to_scale)
        assert kappa(H, G) <= theory.proxy_inflation(error) * kappa(proxy, G)
        assert theory.proxy_target(kappa(H, G), error) <= kappa(proxy, G)


def test_the_inflation_is_attained_and_can_leave_no_target():
    H, proxy = np.diag([1.0, 10]), np.diag([1.5, 5])
    assert theory.proxy_target(10, theory.loewner_error(H, proxy)) == pytest.approx(5 / 1.5)
    assert theory.proxy_target(2, 0.5) < 1
    assert theory.run_length([np.eye(2), proxy], proxy, 2, error=0.5) == np.inf


@pytest.mark.parametrize("known_mean", [False, True])
def test_the_gaussian_sample_size_holds_in_simulation_and_is_not_absurd(rng, known_mean):
    size, error, failure = 8, 0.5, 0.1
    samples = theory.gaussian_sample_size(size, error, failure=failure, known_mean=known_mean)
    enough, too_few = (
        theory.gaussian_error(size, count, failure=failure, known_mean=known_mean)
        for count in (samples, samples - 1)
    )
    assert enough <= error < too_few

    def failure_rate(count):
        draws = rng.standard_normal((300, count, size))
        draws -= 0 if known_mean else draws.mean(axis=1, keepdims=True)
        values = np.linalg.eigvalsh(draws.mT @ draws / (count - 1 + known_mean))
        return np.mean(np.abs(values - 1).max(axis=1) > error)

    assert failure_rate(samples) <= failure < failure_rate(samples // 6)


def test_the_gaussian_error_bounds_the_exact_tail_in_one_dimension():
    for samples in (3, 30, 3000):
        error, law = theory.gaussian_error(1, samples, proxies=5), scipy.stats.chi2(samples - 1)
        outside = law.sf((1 + error) * law.mean()) + law.cdf((1 - error) * law.mean())
        assert 5 * outside <= 0.05


def test_the_stochastic_bound_has_the_confidence_that_it_states():
    """Lengths are uniform, so a bound covers exactly its own value of them."""
    options = {"runs": 20, "failure": 0.35, "proxy_failure": 0.05, "confidence": 0.7}
    bounds = [
        theory.stochastic_bound(lambda rng: rng.random(), seed=s, **options) for s in range(300)
    ]
    stated = bounds[0].confidence
    assert 0.7 <= stated < 0.9
    assert np.mean([bound.length >= 0.7 for bound in bounds]) == pytest.approx(stated, abs=0.07)


def test_a_controller_that_misses_too_often_gets_no_bound():
    def controller(rng):
        return 1.0 if rng.random() < 0.85 else np.inf

    assert theory.stochastic_bound(controller, failure=0.1).length == np.inf
    assert theory.stochastic_bound(controller, failure=0.3).length == 1
    with pytest.raises(ValueError, match="at least 29"):
        theory.stochastic_bound(controller, runs=28)
    assert theory.stochastic_bound(lambda _: 2.0, runs=29).length == 2


def test_a_controller_that_sees_only_samples_meets_the_true_target(rng):
    """Proposition 15, from end to end."""
    H, start, target, error = random_spd(rng, 3), np.eye(3), 6, 0.3
    samples, root = theory.gaussian_sample_size(3, error), np.linalg.cholesky(H)
    conditions = []

    def controller(rng):
        proxy = np.cov(root @ rng.standard_normal((3, samples)))
        end = theory.full_endpoint(proxy, theory.proxy_target(target, error))
        conditions.append(kappa(H, end))
        return theory.run_length([start, end], proxy, target, error=error)

    bound = theory.stochastic_bound(controller, runs=30, failure=0.15, proxy_failure=0.05)
    assert max(conditions) <= target
    assert theory.full_distance(H, target) <= bound.length < theory.full_distance(H, 2)
