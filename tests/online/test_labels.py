"""Labelled input is matched by label, or refused. Plain arrays in one order are the reference."""

import io
import pickle

import numpy as np
import pytest
import scipy.sparse
from support import random_spd

from kappastar import manifolds, online
from kappastar.errors import InputError

pd = pytest.importorskip("pandas")
xr = pytest.importorskip("xarray")

NAMES = np.array(list("wxyz"))
SCALES = np.array([1.0, 3, 10, 30])


def frame(H, rows, columns):
    return pd.DataFrame(H[np.ix_(rows, columns)], NAMES[rows], NAMES[columns])


def batch(X, order):
    return pd.DataFrame(X[:, order], columns=NAMES[order])


def vector(rng):
    return rng.standard_normal(4) * SCALES


def table(rng):
    return rng.standard_normal((6, 4)) * SCALES


def matrix(rng):
    return random_spd(rng, 4, 10) * np.outer(SCALES, SCALES)


LIKELIHOOD = {"loss": "likelihood"}
FORMS = {
    "row": (LIKELIHOOD, vector, lambda x, p: pd.Series(x[p], NAMES[p])),
    "numbered row": (LIKELIHOOD, vector, lambda x, p: pd.Series(x).iloc[p]),
    "named tuple": (LIKELIHOOD, vector, lambda x, p: next(batch(x[None], p).itertuples(False))),
    "xarray row": (LIKELIHOOD, vector, lambda x, p: xr.DataArray(x[p], {"name": NAMES[p]})),
    "batch": (LIKELIHOOD, table, batch),
    "list of rows": (LIKELIHOOD, table, lambda X, p: [pd.Series(x[p], NAMES[p]) for x in X]),
    "gram": ({"gram": True}, table, batch),
    "matrix": ({}, matrix, lambda H, p: frame(H, p, p)),
    "rows apart": ({"loss": "distance"}, matrix, lambda H, p: frame(H, p[::-1], p)),
    "no row labels": ({}, matrix, lambda H, p: frame(H, p, p).reset_index(drop=True)),
    "xarray matrix": ({}, matrix, lambda H, p: xr.DataArray(frame(H, p, p))),
    "covariance": (LIKELIHOOD | {"covariances": True}, matrix, lambda H, p: frame(H, p, p)),
}


@pytest.mark.parametrize("form", FORMS)
def test_items_are_put_in_the_order_of_the_first(rng, form):
    options, draw, labelled = FORMS[form]
    tracker, plain = (online.Tracker("block:2", **options) for _ in range(2))
    for order in np.arange(4), np.arange(4)[::-1], np.array([2, 0, 3, 1]):
        item = draw(rng)
        assert tracker.update(labelled(item, order)) == pytest.approx(plain.update(item))
        tracker = pickle.loads(pickle.dumps(tracker))
    assert tracker.metric.toarray() == pytest.approx(plain.metric.toarray())
    assert tracker.labels == (tuple(range(4)) if form == "numbered row" else tuple(NAMES))


def test_a_triangle_is_mirrored_before_it_is_put_in_order(rng):
    H, order = matrix(rng), [2, 0, 3, 1]
    tracker = online.Tracker(loss="distance", triangle=True, center=frame(H, range(4), range(4)))
    assert tracker.update(frame(H, order, order) * np.tri(4)) == pytest.approx(0, abs=1e-9)


def test_numbers_are_positions_in_a_stream_of_plain_arrays(rng):
    tracker, plain = (online.Tracker("diagonal", **LIKELIHOOD) for _ in range(2))
    first, second = vector(rng), vector(rng)
    for item, same in (first, first), (pd.Series(second)[::-1], second):
        tracker.update(item), plain.update(same)
    assert tracker.metric.factors == pytest.approx(plain.metric.factors)


def test_a_whole_stream_is_matched_in_hindsight_too(rng):
    X = table(rng)
    expected = online.track(X, "diagonal", **LIKELIHOOD)
    rows = [row[::-1] if t else row for t, row in batch(X, np.arange(4)).iterrows()]
    for stream in rows, batch(X, np.arange(4)):
        report = online.track(stream, "diagonal", **LIKELIHOOD)
        assert (report.labels, report.rounds) == (tuple(NAMES), 6)
        assert report.baselines == pytest.approx(expected.baselines)


@pytest.mark.parametrize(
    ("labels", "words"), [("wxyq", "lack 'z'"), ("wxyzq", "also have 'q'"), ("wxyzz", "repeat")]
)
def test_other_labels_are_refused_and_change_nothing(rng, labels, words):
    tracker = online.Tracker("diagonal", **LIKELIHOOD)
    with pytest.raises(InputError, match="NaN"):
        tracker.update(pd.Series(np.nan, list("abcd")))
    tracker.update(pd.Series(vector(rng), NAMES))
    with pytest.raises(InputError, match=words):
        tracker.update(pd.Series(1.0, list(labels)))
    assert (tracker.rounds, tracker.labels) == (1, tuple(NAMES))


SPD, FLAT = manifolds.SPD(2), manifolds.Euclidean(2)
MATRIX = pd.DataFrame([[2.0, 1], [1, 3]], ["a", "b"], ["a", "b"])
ROW = pd.Series([0.25, 0.5], ["a", "b"])


@pytest.mark.parametrize(
    ("given", "use"),
    [
        (MATRIX, lambda H: online.condition_loss(SPD, H).value(SPD.origin)),
        (MATRIX, lambda H: online.Ball(SPD, H, 1).center),
        (MATRIX, lambda H: online.LoewnerInterval(np.eye(2), H).center),
        (MATRIX, lambda H: online.ConditionCap(SPD, 5, H).center),
        (MATRIX, lambda H: manifolds.FamilyManifold("full", 2).point(H)),
        (MATRIX, lambda H: SPD.riemannian_gradient(SPD.origin, H)),
        (ROW, lambda b: online.Polytope([[1.0], [-1]], b).center),
        (ROW, lambda x: online.distance_loss(FLAT, x).value(FLAT.origin)),
        (ROW, lambda v: FLAT.check_tangent(FLAT.origin, v)),
        (ROW, lambda x: manifolds.Hyperbolic(2).from_poincare(x)),
    ],
)
def test_a_space_has_only_positions(given, use):
    with pytest.raises(InputError, match=r"has labels.*to_numpy"):
        use(given)
    unlabelled = type(given)(given.to_numpy())
    assert np.asarray(use(unlabelled)) == pytest.approx(use(given.to_numpy()))


TABLE = pd.DataFrame(
    np.random.default_rng(1).standard_normal((8, 4)), pd.date_range("2020", periods=8), NAMES
)
TABLES = {
    "frame": TABLE,
    "nullable frame": TABLE.astype("Float64"),
    "dictionaries": TABLE.to_dict("records"),
    "records": TABLE.to_records(index=False),
    "xarray": xr.DataArray(TABLE),
    "lists": TABLE.to_numpy().tolist(),
    "sparse": scipy.sparse.csr_array(TABLE.to_numpy()),
}


@pytest.mark.parametrize("form", TABLES)
def test_a_table_is_a_stream_of_its_rows_and_needs_the_likelihood(form):
    report, plain = (
        online.track(table, "diagonal", **LIKELIHOOD) for table in (TABLES[form], TABLE.to_numpy())
    )
    assert (report.mean_loss, report.regret) == pytest.approx((plain.mean_loss, plain.regret))
    assert report.labels == (None if form in ("lists", "sparse") else tuple(NAMES))
    with pytest.raises(InputError, match=r'round 1: .*say loss="likelihood"'):
        online.track(TABLES[form])


@pytest.mark.parametrize("item", [2.0, (1, 2), TABLE, TABLE[:1], TABLE.to_numpy()[:4]])
def test_an_observation_or_a_batch_is_told_of_the_likelihood(item):
    with pytest.raises(InputError, match='say loss="likelihood"'):
        online.Tracker("full").update(item)
    assert np.isfinite(online.Tracker("full", **LIKELIHOOD).update(item))


@pytest.mark.parametrize("item", [np.full((2, 3), np.nan), np.ones((2, 3)) + 1j, np.ones((2, 2))])
def test_what_could_be_no_batch_is_not(item):
    with pytest.raises(InputError) as caught:
        online.Tracker("full").update(item)
    assert "likelihood" not in str(caught.value)


def test_columns_with_their_rows_in_different_orders_are_refused():
    columns = {"w": TABLE["w"], "x": TABLE["x"][::-1]}
    with pytest.raises(InputError, match=r"pandas\.DataFrame"):
        online.Tracker(**LIKELIHOOD).update(columns)
    aligned = online.Tracker(**LIKELIHOOD).update(columns | {"x": TABLE["x"]})
    assert aligned == pytest.approx((TABLE[["w", "x"]] ** 2).mean().sum() / 2)


@pytest.mark.parametrize("order", [NAMES, NAMES[[2, 0, 3, 1]]])
def test_pandas_rolling_covariances_are_a_stream_of_matrices(order):
    stacked = TABLE.rolling(6).cov().dropna()[order]
    expected = online.track([np.cov(TABLE[t : t + 6].T) for t in range(3)], "diagonal")
    report = online.track(stacked, "diagonal")
    assert (report.mean_loss, report.labels) == (pytest.approx(expected.mean_loss), tuple(order))
    with pytest.raises(InputError, match="covariances=True"):
        online.track(stacked, "diagonal", **LIKELIHOOD)


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (TABLE.reset_index(names="day"), "column 'day' .* Move dates"),
        (TABLE.diff().astype("Float64"), "column 'w' .* missing values"),
        (TABLE.to_dict("list"), "mapping has no rows"),
        (TABLE.to_xarray(), "mapping has no rows"),
        (TABLE.iterrows(), "with its key or index"),
        (TABLE.reset_index(drop=True).itertuples(), r"itertuples\(index=False\)"),
        (TABLE.groupby(np.arange(8) // 2), "without their keys"),
        (io.StringIO("1,2\n3,4\n"), "or the path"),
        (np.array(1.0), "or the path"),
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_is_not_rows_of_numbers_is_refused_with_the_remedy(stream, words):
    with pytest.raises(InputError, match=words):
        online.track(stream, "diagonal", **LIKELIHOOD)


def test_rolling_covariances_of_columns_with_two_levels_are_matrices_too():
    table = TABLE.set_axis(pd.MultiIndex.from_product([["open", "close"], ["A", "B"]]), axis=1)
    report, expected = (
        online.track(frame.rolling(6).cov().dropna(), "diagonal", hindsight=False)
        for frame in (table, TABLE)
    )
    assert (report.mean_loss, report.labels) == (expected.mean_loss, tuple(table.columns))
