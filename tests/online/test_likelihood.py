import math
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.optimize
from scipy.stats import multivariate_normal
from support import random_spd

from kappastar import online
from kappastar.errors import InputError
from kappastar.online.tracking.likelihood import LikelihoodGoal

FAMILIES = [
    "scalar",
    "diagonal",
    "full",
    "block:[0,2],[1,3,4,5]",
    "kron:2x3",
    "kron-diag:2x3",
    "sum(kron:2x2,diagonal:2)",
    "kron(full:2,sum(scalar:1,full:2))",
]


def likelihood(G, X):
    return -np.mean(multivariate_normal(cov=G).logpdf(X)) - len(G) * math.log(2 * math.pi) / 2


def draws(rng, G, count):
    return rng.standard_normal((count, len(G))) @ np.linalg.cholesky(G).T


def tracker_of(family, size=6, **options):
    return online.Tracker(family, loss="likelihood", size=size, **options)


def member(family, rng):
    space = LikelihoodGoal(family, 6).space
    return space.matrix(space.exp(space.origin, 3 * space.random_direction(space.origin, rng)))


@pytest.mark.parametrize(("family", "batch"), [*((f, 9) for f in FAMILIES), ("kron:2x3", 1)])
def test_it_pays_the_likelihood_of_what_it_played_and_learns_the_truth(family, batch, rng):
    truth, tracker = 1e4 * member(family, rng), tracker_of(family)
    for _ in range(100 if batch == 1 else 15):
        G, X = tracker.metric.toarray(), draws(rng, truth, batch).squeeze()
        assert tracker.update(X) == pytest.approx(likelihood(G, X))
    ratio = np.linalg.solve(tracker.metric.toarray(), truth)
    divergence = (np.trace(ratio) - 6 - np.linalg.slogdet(ratio)[1]) / 2
    assert divergence < 0.3


@pytest.mark.parametrize("family", FAMILIES)
def test_the_gradient(family, rng):
    goal = LikelihoodGoal(family, 6)
    space, loss = goal.space, goal.loss(rng.standard_normal((6, 2)))
    x = space.point(member(family, rng))
    u = space.random_direction(x, rng)
    ahead, behind = (loss.value(space.exp(x, h * u)) for h in (1e-5, -1e-5))
    assert space.inner(x, loss.gradient(x), u) == pytest.approx((ahead - behind) / 2e-5, abs=1e-6)


def test_the_report_is_true(rng, monkeypatch):
    monkeypatch.setattr("kappastar.online.tracking.reading.CHUNK_ENTRIES", 100)
    X = draws(rng, random_spd(rng, 3, 30), 80)
    report = online.track(X, loss="likelihood")
    assert report.baselines["none"] == pytest.approx(likelihood(np.eye(3), X))
    assert report.baselines["best_fixed"] == pytest.approx(likelihood(X.T @ X / 80, X), abs=1e-3)
    assert report.mean_loss < report.baselines["arithmetic_average"] + 0.1


def test_it_follows_a_jump_as_well_as_a_tuned_average(rng):
    X = np.vstack([draws(rng, random_spd(rng, 3, 100), 150) for _ in range(2)])

    def average(logs):
        (rate, ridge), G, total = np.exp(logs), np.eye(3) * X.var(), 0
        for t, x in enumerate(X, 1):
            played = G + ridge * np.eye(3)
            total += (t > 1) * (x @ np.linalg.solve(played, x) + np.linalg.slogdet(played)[1]) / 2
            G = G + max(rate, 1 / (t + 1)) * (np.outer(x, x) - G)
        return total / (len(X) - 1)

    tuned = scipy.optimize.minimize(average, [-3, 0], bounds=[(-7, -1), (-9, 3)], tol=1e-3).fun
    assert np.mean(list(map(tracker_of("full", 3).update, X))[1:]) < tuned + 0.1


@pytest.mark.parametrize("family", ["kron:100x100", "diagonal"])
def test_no_dense_matrix_is_formed(family, rng):
    X = rng.standard_normal((3, 10_000))
    tracemalloc.start()
    online.track(X, family, loss="likelihood", hindsight=family == "diagonal")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.2 * 8 * 10_000**2


@pytest.mark.parametrize("family", ["full", "diagonal", "kron:2x3", "sum(kron:2x2,diagonal:2)"])
@pytest.mark.parametrize("learner", ["drift", "separation"])
def test_the_cap_holds_in_every_round(family, learner, rng):
    X = rng.standard_normal((25, 6)) * np.geomspace(1, 1e3, 6)
    X[10] *= 1e4
    tracker, conditions = tracker_of(family, max_condition=20, learner=learner), []
    for x in X:
        tracker.update(x)
        conditions.append(np.linalg.cond(tracker.metric.toarray()))
    assert 10 < max(conditions) <= 20


@pytest.mark.parametrize("family", ["full", "kron:2x3"])
def test_zero_and_bad_observations_change_nothing(family, rng):
    X = rng.standard_normal((8, 6))
    plain, disturbed = tracker_of(family), tracker_of(family)
    for x in X:
        assert disturbed.update(np.zeros(6)) == pytest.approx(plain.metric.logdet() / 2)
        for bad, cause in [
            (np.append(x[1:], np.nan), "NaN"),
            (np.ma.masked_greater(x, x.min()), "masked"),
            (x * 1e200, "the limit"),
            (x.reshape(2, 3), "ravel"),
            (np.empty((0, 6)), "shape"),
            (X.T @ X, "covariances=True"),
        ]:
            with pytest.raises(InputError, match=f"round {disturbed.rounds + 1}: .*{cause}"):
                disturbed.update(bad)
        disturbed = pickle.loads(pickle.dumps(disturbed))
        assert disturbed.update(x) == plain.update(x)


@pytest.mark.parametrize("family", ["full", "sum(kron:2x2,diagonal:2)"])
def test_channels_that_fall_silent_and_wake(family, rng):
    X = rng.standard_normal((100, 6))
    X[:5, 4:] = X[20:80, :4] = 0
    losses = list(map(tracker_of(family).update, X))
    assert max(losses) < 500
    assert np.mean(losses[-10:]) < 6


@pytest.mark.parametrize("family", ["full", "kron:2x3"])
def test_it_recovers_from_an_outlier_and_from_a_stuck_signal(family, rng):
    X = rng.standard_normal((260, 6))
    X[10] *= 1e8
    X[30:70] = X[30]
    assert np.mean(list(map(tracker_of(family).update, X))[-20:]) < 6


def test_it_learns_not_to_trust_the_quiet_between_bursts(rng):
    X = rng.standard_normal((240, 4)) * np.where(np.arange(240) % 30 < 25, 0.01, 1)[:, None]
    losses = list(map(tracker_of("scalar", 4).update, X))
    assert np.mean(losses[120:]) < likelihood(X.var() * np.eye(4), X[120:]) + 2


def test_a_safeguard_that_reaches_a_singular_matrix_voids_the_bound_and_no_more(monkeypatch):
    monkeypatch.setattr("kappastar.online.tracking.likelihood._SAFEGUARD_REACH", 30)
    tracker = tracker_of("full", 2, radius=200)
    losses = [tracker.update([1, 1]) for _ in range(30)]
    assert tracker.regret_bound(1) == math.inf
    assert max(losses[1:]) < 1.01


def test_a_square_batch_with_one_large_entry_is_no_covariance():
    X = np.array([[1e8, 1, 2], [3, 1, 0.9], [0, -4, 1]])
    assert tracker_of("full", 3).update(X) == pytest.approx((X**2).sum() / 6)


def test_units_do_not_matter(rng):
    X = draws(rng, random_spd(rng, 6, 30), 20)
    plain, tiny = (np.array(list(map(tracker_of("kron:2x3").update, s * X))) for s in (1, 1e-20))
    assert tiny[1:] - 6 * math.log(1e-20) == pytest.approx(plain[1:])


def test_covariances_have_the_loss_of_their_batches(rng):
    tracker = tracker_of("block:3", covariances=True)
    for X in rng.standard_normal((4, 20, 6)):
        expected = likelihood(tracker.metric.toarray(), X)
        assert tracker.update(X.T @ X / 20) == pytest.approx(expected)


def test_the_regret_bound_needs_bounded_observations(rng):
    X, radius = rng.uniform(-1, 1, (300, 2)), 1.0
    tracker = tracker_of("diagonal", 2, center=np.eye(2) / 2, radius=radius)
    regret = sum(map(tracker.update, X)) - 300 * likelihood(np.diag(np.mean(X**2, axis=0)), X)
    assert tracker.regret_bound() == math.inf
    # ½(√d + eᴿ·xᵀC⁻¹x)
    assert regret < tracker.regret_bound((math.sqrt(2) + math.exp(radius) * 4) / 2) < 300


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"shift": 1}, "max_condition"),
        ({"learner": "linear-oracle", "horizon": 5}, "bound on the gradients"),
        ({"size": 10**5}, "smaller blocks"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        tracker_of("full", **options)


def test_collinear_observations_still_get_a_report(rng):
    X = rng.standard_normal((60, 1)) * [1, 2, 3]
    report = online.track(X, loss="likelihood", center=np.eye(3), radius=100)
    assert report.mean_loss < report.baselines["none"]
    assert report.regret is None or report.regret > 0


def test_a_stream_of_zeros_is_named():
    with pytest.raises(InputError, match="every observation is zero"):
        online.track(np.zeros((3, 2)), loss="likelihood")
