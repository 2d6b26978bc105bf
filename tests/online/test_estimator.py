"""OnlineCovariance, against scikit-learn's own checks, SciPy's density and pandas' averages."""

import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import multivariate_normal
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from kappastar.errors import InputError
from kappastar.online import OnlineCovariance, Tracker

pd = pytest.importorskip("pandas")

ROOT = np.array([[1, 0, 0], [2, 1, 0], [-1, 1, 3]])


def data(rng, rows):
    return rng.standard_normal((rows, 3)) @ ROOT.T + [5, -100, 0]


@pytest.mark.filterwarnings("ignore:.*does not inherit from")
def test_scikit_learns_checks_pass():
    results = estimator_checks.check_estimator(OnlineCovariance(), on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 35
    estimator_checks.check_dataframe_column_names_consistency("it", OnlineCovariance())


def test_it_finds_a_steady_mean_and_covariance_and_scores_as_scipy_does(rng):
    model, test = OnlineCovariance().fit(data(rng, 400)), data(rng, 5)
    whitening = np.linalg.inv(ROOT)
    assert abs(whitening @ (model.location_ - [5, -100, 0])).max() < 0.2
    assert_allclose(whitening @ model.covariance_ @ whitening.T, np.eye(3), atol=0.25)
    assert_allclose(model.precision_ @ model.covariance_, np.eye(3), atol=1e-12)
    density = multivariate_normal(model.location_, model.covariance_)
    assert model.score(test) == pytest.approx(density.logpdf(test).mean())


def test_it_forecasts_a_drifting_mean_as_well_as_pandas_at_its_best_rate(rng):
    X = data(rng, 400) + np.cumsum(0.1 * rng.standard_normal((400, 3)), axis=0)
    model, total = OnlineCovariance().fit(X[:50]), 0
    for x in X[50:, None]:
        total += model.score(x)
        model.partial_fit(x)
    for rate in np.geomspace(0.2, 0.005, 8):
        average = pd.DataFrame(X).ewm(alpha=rate)
        C, errors = (
            average.cov().to_numpy().reshape(-1, 3, 3)[49:-1],
            X[50:] - average.mean()[49:-1],
        )
        squares = np.sum(
            errors.to_numpy() * np.linalg.solve(C, errors.to_numpy()[..., None])[..., 0]
        )
        assert total > -(squares + np.linalg.slogdet(2 * np.pi * C)[1].sum()) / 2


def test_neither_batches_nor_a_shift_nor_the_units_matter(rng):
    X = data(rng, 20)
    whole, pieces = OnlineCovariance().fit(X[::-1]).fit(X), OnlineCovariance()
    for batch in np.split(X, [1, 4]):
        pieces.partial_fit(batch)
    assert_array_equal(pieces.covariance_, whole.covariance_)
    assert pieces.n_samples_seen_ == 20
    moved = OnlineCovariance().fit(1e-8 * X + 1e-3)
    assert_allclose(moved.location_, 1e-8 * whole.location_ + 1e-3, rtol=1e-12)
    assert_allclose(moved.covariance_, 1e-16 * whole.covariance_, rtol=1e-6)


def test_centred_it_is_the_tracker(rng):
    X, tracker = data(rng, 10), Tracker("block:2", loss="likelihood", max_condition=50)
    model = OnlineCovariance("block:2", assume_centered=True, max_condition=50).fit(X)
    for x in X:
        tracker.update(x)
    assert_array_equal(model.covariance_, tracker.metric.toarray())
    assert not model.location_.any()
    assert repr(clone(model)) == repr(model) != "OnlineCovariance()" == repr(OnlineCovariance())


def test_constant_and_repeated_columns_leave_it_definite(rng):
    X = data(rng, 60)
    model = OnlineCovariance().fit(np.c_[X, X[:, 0], np.full(60, 0.1)])
    assert model.location_[-1] == 0.1
    assert np.linalg.eigvalsh(model.covariance_)[0] > 0


def test_a_search_over_a_pipeline_prefers_the_family_that_fits(rng):
    pipeline = make_pipeline(StandardScaler().set_output(transform="pandas"), OnlineCovariance())
    grid = {"onlinecovariance__family": ["diagonal", "full"]}
    search = GridSearchCV(pipeline, grid, cv=TimeSeriesSplit(2))
    search.fit(pd.DataFrame(data(rng, 60), columns=list("abc")))
    assert search.best_estimator_[-1].family == "full"
    assert list(search.best_estimator_[-1].feature_names_in_) == list("abc")


def test_bad_rows_change_nothing(rng):
    frame = pd.DataFrame(data(rng, 6))
    model = OnlineCovariance().fit(frame)
    before = model.covariance_
    for bad, cause in [
        (frame.shift(-1), "NaN"),
        (frame.shift(-1, fill_value=1e30), "the limit is 1e"),
        (frame * 1e-40, "count as zero"),
        (frame[[2, 1, 0]], "same order"),
        (frame.iloc[0], "single observation"),
        (frame.astype(str) + "%", "column 0 of X is not all numbers"),
    ]:
        with pytest.raises(InputError, match=cause):
            model.partial_fit(bad)
    assert_array_equal(model.covariance_, before)
    assert model.n_samples_seen_ == 6
    assert not hasattr(OnlineCovariance(), "covariance_")
    with pytest.raises(InputError, match="call fit"):
        OnlineCovariance().score(frame)


def test_the_first_frame_sets_the_columns_even_after_an_array(rng):
    frame = pd.DataFrame(data(rng, 4), columns=list("abc"))
    model = OnlineCovariance().fit(frame.to_numpy()).partial_fit(frame)
    with pytest.raises(InputError, match="same order"):
        model.partial_fit(frame[list("cba")])


def test_it_needs_neither_scikit_learn_nor_pandas():
    code = """
import sys
sys.modules["sklearn"] = sys.modules["pandas"] = None
from kappastar.online import OnlineCovariance
print(OnlineCovariance().fit([[2.0], [2.0]]).location_)
"""
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[2.]"


@pytest.mark.parametrize("change", ["level", "outlier", "scale"])
def test_a_jump_leaves_no_lasting_bias(change, rng):
    t, noise = np.arange(130)[:, None], rng.standard_normal((130, 2))
    X, mean = {
        "level": (noise + 1e8 * (t >= 20), 1e8),
        "outlier": (noise + 1e8 * (t == 20), 0),
        "scale": (noise * np.where(t < 20, 1e8, 1), 0),
    }[change]
    model = OnlineCovariance().fit(X)
    assert_allclose(model.location_, mean, rtol=0, atol=1.5)
    assert_allclose(np.log(model.covariance_.diagonal()), 0, atol=1.5)


def test_a_missing_value_is_located(rng):
    X = data(rng, 9)
    X[7:, 2] = np.nan
    with pytest.raises(InputError, match=r"NaN .* first at \[7, 2\]"):
        OnlineCovariance().fit(X)
