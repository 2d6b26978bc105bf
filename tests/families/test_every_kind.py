"""What every family and its metrics offer, exp(L) or not."""

import pickle

import numpy as np
import pytest
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import aslinearoperator
from support import random_spd
from zoo import ALL_SPECS, SIZE, family_of

import kappastar as ks
from kappastar.families import Family, Metric, parse_family
from kappastar.families.reading import family_from_data

_scales = np.exp(np.random.default_rng(1).standard_normal(SIZE))
H = random_spd(np.random.default_rng(2), SIZE) * np.outer(_scales, _scales)


@pytest.fixture(params=ALL_SPECS, scope="module")
def spec(request):
    return request.param


@pytest.fixture(scope="module")
def metric(spec):
    return ks.fit(H, spec)


def test_spec_and_data_give_the_family_back(metric):
    family = metric.family
    assert parse_family(family.spec, SIZE) == family
    assert family_from_data(family.to_data()) == family
    assert metric.storage <= family.storage


def test_operations_agree_with_the_dense_form(metric, rng):
    G = metric.toarray()
    for X in rng.standard_normal(SIZE), rng.standard_normal((SIZE, 3)):
        np.testing.assert_allclose(metric @ X, G @ X)
        np.testing.assert_allclose(G @ metric.solve(X), X)
        np.testing.assert_allclose(G @ (metric.aspreconditioner() @ X), X)
        np.testing.assert_allclose(metric.tomatrix() @ X, G @ X)
        for frame in metric, metric.prepared():
            np.testing.assert_allclose(frame.whiten(G @ frame.whiten(X, transpose=True)), X)
            np.testing.assert_allclose(frame.unwhiten(frame.unwhiten(X, transpose=True)), G @ X)
    W, V = pickle.loads(pickle.dumps((metric.factor(), metric.inverse_factor())))
    np.testing.assert_allclose(W @ (W.T @ X), G @ X)
    np.testing.assert_allclose(W.T @ (V @ X), X)
    assert metric.scaled(3).logdet() == pytest.approx(np.linalg.slogdet(3 * G)[1])
    np.testing.assert_allclose(metric.scaled(3).toarray(), 3 * G, atol=1e-10)


def test_a_fit_has_the_best_scale(metric):
    assert scipy.linalg.eigvalsh(H, metric.toarray()).mean() == pytest.approx(1, rel=0.02)


def test_every_form_of_the_matrix_has_the_same_fit(spec, metric):
    if "sparse" in spec:
        pytest.skip("the pattern is chosen in one way for dense matrices and another for sparse")
    root = np.linalg.cholesky(H - 0.01 * np.eye(SIZE)).T
    for again in (
        ks.fit(scipy.sparse.coo_array(np.triu(H)), spec, triangle=True),
        ks.fit(root, spec, gram=True, shift=0.01),
    ):
        ratios = scipy.linalg.eigvalsh(again.toarray(), metric.toarray())
        assert ratios == pytest.approx(1, abs=0.02)


def test_an_operator_is_fitted_or_refused_for_want_of_entries(spec, metric):
    try:
        G, refusal = ks.fit(aslinearoperator(H), spec).toarray(), ""
    except ks.InputError as error:
        G, refusal = None, str(error)
    if G is None:
        assert "entries" in refusal
        assert spec.startswith(("sparse", "cluster", "cholesky"))
    else:
        assert scipy.linalg.eigvalsh(G, metric.toarray()) == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("size", [SIZE, 20 * SIZE])
@pytest.mark.parametrize(
    "bad", ["diagonal", "block:3", "cluster:4", "lowrank:1", "block:3+lowrank:1"]
)
def test_an_indefinite_matrix_gets_the_error_of_best(bad, size):
    M = np.eye(size)
    M[0, 1] = M[1, 0] = 2
    M[2, 2] = -1 if bad == "diagonal" else 1
    with pytest.raises(ks.InputError, match=r"matrix is not positive definite.*--shift"):
        ks.fit(M, bad)


@pytest.mark.parametrize("scale", [0, -1.0, np.nan, np.inf])
def test_only_a_positive_multiple_is_a_metric(metric, scale):
    with pytest.raises(ks.InputError, match="scale of a metric"):
        metric.scaled(scale)


@pytest.mark.parametrize("spec", ["diagonal", "lowrank:1", "sparse:2", "incomplete", "cholesky"])
def test_a_multiple_still_projects_off_the_null_space(spec, rng):
    edges = np.diff(np.eye(SIZE), axis=0) * rng.uniform(1, 3, (SIZE - 1, 1))
    metric, identity = ks.fit(edges.T @ edges, spec, nullspace="constant"), np.eye(SIZE)
    off, M = identity - 1 / SIZE, metric.scaled(2).aspreconditioner() @ identity
    np.testing.assert_allclose(M, off @ np.linalg.inv(2 * metric.toarray()) @ off, atol=1e-10)


def test_a_start_leaves_its_null_space_behind():
    edges = np.diff(np.eye(SIZE), axis=0)
    start = ks.fit(edges.T @ edges, "diagonal", nullspace="constant")
    found = ks.best(edges.T @ edges + 1e-3 * np.eye(SIZE), "diagonal", start=start, time_limit=0)
    ones = np.ones(SIZE)
    np.testing.assert_allclose(found.metric @ (found.aspreconditioner() @ ones), ones)
    np.testing.assert_allclose(start.aspreconditioner() @ ones, 0, atol=1e-14)


@pytest.mark.parametrize("make", [ks.fit, ks.baseline])
def test_a_bad_seed_is_named(make):
    with pytest.raises(ks.InputError, match="the seed"):
        make(H, "diagonal", seed=-1)


def test_a_metric_is_saved_exactly(metric, tmp_path):
    ks.io.write_metric(tmp_path / "G.npz", metric)
    again = ks.io.read_metric(tmp_path / "G.npz")
    assert again.family == metric.family
    np.testing.assert_equal(again.arrays, metric.arrays)
    ks.io.write_metric(tmp_path / "G.mtx", metric)
    G = ks.io.read_metric(tmp_path / "G.mtx") @ np.eye(SIZE)
    np.testing.assert_allclose(G, metric.toarray(), atol=1e-10)
    np.testing.assert_equal(pickle.loads(pickle.dumps(metric)).arrays, metric.arrays)


def test_spoilt_arrays_are_refused(metric):
    for name, array in metric.arrays.items():
        if array.size > 1:
            for spoilt in array[:-1], np.full(array.shape, np.nan):
                with pytest.raises(ks.InputError):
                    metric.family.metric_from(metric.arrays | {name: spoilt})


def test_the_baseline_needs_no_search(spec):
    usual = ks.baseline(H, spec)
    assert usual.family.has_lower_bound
    assert usual.family == usual.family.baseline_family
    if spec.startswith(("diagonal", "sparse")):
        assert usual.factors == pytest.approx(H.diagonal())
        assert family_of(spec).baseline_name == "Jacobi"


def test_a_user_s_own_family_and_metric_need_only_the_abstract_methods():
    class Halves(Family):
        size, spec, storage = SIZE, "halves", 1

        def to_data(self):
            return {"kind": "halves"}

    class Times(Metric):
        family, factors = Halves(), None

        def __init__(self, root):
            self.root = root

        def scaled(self, scale):
            return Times(self.root * scale**0.5)

        def whiten(self, X, *, transpose=False):
            return X / self.root

        def unwhiten(self, X, *, transpose=False):
            return X * self.root

    assert ks.condition(H, Times(2.0)).upper == pytest.approx(np.linalg.cond(H), rel=0.01)
    assert ks.baseline(H, Halves()).toarray() == pytest.approx(np.eye(SIZE))
    with pytest.raises(ks.InputError, match="has no fit"):
        ks.fit(H, Halves())
