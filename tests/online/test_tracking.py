import json
import math
import pickle

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose
from support import kappa, random_spd

from kappastar import online
from kappastar.cli import main
from kappastar.errors import InputError, Interrupted
from kappastar.io import read_stream
from kappastar.manifolds import SPD


@pytest.fixture
def stream(rng):
    """Sample covariances of a distribution that drifts."""
    start, end = random_spd(rng, 4, 30), random_spd(rng, 4, 30)
    roots = (np.linalg.cholesky(SPD(4).geodesic(start, end, t)) for t in np.linspace(0, 1, 24))
    samples = [root @ rng.standard_normal((4, 30)) for root in roots]
    return np.array([X @ X.T / 30 for X in samples])


def distance(G, H):
    return np.linalg.norm(np.log(scipy.linalg.eigvalsh(H, G)))


def log_kappa(G, H):
    return math.log(kappa(H, G))


def played(stream, family, **options):
    metrics = []
    report = online.track(stream, family, on_round=lambda G, _: metrics.append(G), **options)
    return report, [G.toarray() for G in metrics]


@pytest.mark.parametrize("family", ["full", "diagonal", "block:3", "kron:2x2"])
@pytest.mark.parametrize(("loss", "measure"), [("condition", log_kappa), ("distance", distance)])
def test_the_report_is_true_and_the_tracker_keeps_up(stream, family, loss, measure):
    report, metrics = played(iter(stream), family, loss=loss)
    assert report.mean_loss == pytest.approx(np.mean(list(map(measure, metrics, stream))))
    assert report.baselines["none"] == pytest.approx(np.mean([measure(None, H) for H in stream]))
    assert report.mean_loss < 1.1 * report.baselines["moving_average"]
    assert (report.regret, report.baselines["best_fixed"]) == (None, None)


def test_baselines_agree_with_direct_sums(stream):
    jacobis = [np.eye(4), *(np.diag(H.diagonal()) for H in stream)]
    baselines = online.track(stream, "diagonal", hindsight=False).baselines
    assert baselines["previous"] == pytest.approx(np.mean(list(map(log_kappa, jacobis, stream))))

    # On multiples of one matrix, averages are scalar, and the best fixed metric is the median.
    logs = np.log(stream[:, 0, 0])
    report = online.track(np.exp(logs)[:, None, None] * np.eye(4), loss="distance")
    average, total = logs[0], abs(logs[0])
    for value in logs[1:]:
        total += abs(value - average)
        average += report.moving_average_rate * (value - average)
    assert report.baselines["moving_average"] == pytest.approx(2 * total / len(logs))
    least = 2 * abs(logs - np.median(logs)).mean()
    assert report.baselines["best_fixed"] == pytest.approx(least, rel=1e-3)
    assert report.regret == pytest.approx(
        24 * (report.mean_loss - least), abs=report.regret_gap + 1e-9
    )


@pytest.mark.parametrize("family", ["full", "diagonal"])
@pytest.mark.parametrize(("loss", "measure"), [("condition", log_kappa), ("distance", distance)])
def test_the_ordinary_average_is_one_line_of_code(stream, family, loss, measure):
    stream = stream * np.exp(np.sin(np.arange(24)))[:, None, None]
    if family == "diagonal" and loss == "distance":
        stream = stream * np.eye(4)  # Otherwise the nearest member is not the diagonal.
    report = online.track(iter(stream), family, loss=loss)
    G, losses = np.eye(4), []
    for t, H in enumerate(stream, 1):
        losses.append(measure(G if family == "full" else G * np.eye(4), H))
        G = G + max(report.arithmetic_average_rate, 1 / t) * (H - G)
    assert report.baselines["arithmetic_average"] == pytest.approx(np.mean(losses))
    assert "ordinary moving average" in str(report)


def test_it_keeps_up_where_the_ordinary_average_is_the_better_kind(rng):
    samples = rng.standard_normal((120, 4, 4))
    report = online.track(iter(samples @ samples.mT))
    arithmetic, geodesic = (report.baselines[f"{k}_average"] for k in ("arithmetic", "moving"))
    assert report.mean_loss < 1.01 * arithmetic < geodesic


@pytest.mark.parametrize("learner", ["drift", "separation"])
def test_the_regret_is_within_the_trackers_bound(stream, learner):
    options = {"loss": "distance", "learner": learner, "center": stream[0], "radius": 1}
    tracker, report = online.Tracker(**options), online.track(stream, **options)
    total = sum(map(tracker.update, stream))
    assert report.regret + report.regret_gap < tracker.regret_bound() < total


def test_the_cap_holds_in_every_round_of_the_default_learner(stream):
    _, metrics = played(stream[:12], "full", max_condition=2, hindsight=False)
    assert 1.7 < max(map(np.linalg.cond, metrics)) <= 2


def test_play_does_not_see_the_matrix_that_it_is_played_on(stream):
    tracker = online.Tracker("kron:2x2", size=4)
    for H in stream[:12]:
        G = tracker.metric.toarray()
        assert tracker.update(H) == pytest.approx(log_kappa(G, H))


def test_it_learns_a_better_diagonal_than_jacobi(rng):
    H = random_spd(rng, 5, 1000)
    tracker = online.Tracker("diagonal")
    losses = [tracker.update(H) for _ in range(60)]
    assert losses[-1] < log_kappa(np.diag(H.diagonal()), H) - 0.02


def test_a_perfect_metric_is_left_alone():
    assert online.track([np.eye(3)] * 3, "diagonal").mean_loss == 0


@pytest.mark.parametrize("learner", ["drift", "separation", "projected", "linear-oracle"])
def test_play_keeps_to_the_ball(stream, learner):
    options = {"learner": learner, "center": stream[0], "radius": 0.3, "hindsight": False}
    report, metrics = played(stream[:12], "full", loss="distance", **options)
    assert max(distance(G, stream[0]) for G in metrics) <= 0.3 + 1e-9
    assert learner == "drift" or report.boundary_rounds > 0


@pytest.mark.parametrize("family", ["full", "kron:2x2"])
def test_play_keeps_to_the_cap(stream, family):
    report, metrics = played(
        stream[:10], family, max_condition=1.5, learner="separation", hindsight=False
    )
    assert 1.4 < max(map(np.linalg.cond, metrics)) <= 1.5
    assert "holds the tracker back" in str(report)
    assert json.loads(json.dumps(report.to_dict()))["boundary_rounds"] > 0


def test_the_default_ball_grows_with_a_stream_that_wanders_off(stream):
    growth = np.exp(np.maximum(np.arange(24) - 12, 0))[:, None, None]
    report = online.track(iter(stream * growth**2), loss="distance")
    assert report.boundary_rounds == 0
    assert report.mean_loss < 1.1 * report.baselines["moving_average"]


@pytest.mark.parametrize("family", ["full", "kron:2x2"])
def test_large_matrices_are_tracked_alike_without_batches(stream, family, monkeypatch):
    batched = online.track(iter(stream[:5]), family)
    for module in "online.losses", "manifolds.spd":
        monkeypatch.setattr(f"kappastar.{module}.LARGEST_BATCHED", 0)
    assert online.track(iter(stream[:5]), family).mean_loss == pytest.approx(batched.mean_loss)


def test_rounding_in_the_stream_does_not_steer_play(stream):
    double, single = (online.track(iter(stream.astype(kind))) for kind in "df")
    assert single.mean_loss == pytest.approx(double.mean_loss, rel=1e-4)


@pytest.mark.parametrize("family", ["full", "diagonal"])
def test_badly_scaled_and_unrelated_matrices(family, stream, rng):
    scale = np.array([1e-9, 1, 1e4, 1e9])
    plain, scaled = ([], [])
    for losses, matrices in (plain, stream[:5]), (scaled, stream[:5] * np.outer(scale, scale)):
        online.track(
            matrices, family, loss="distance", on_round=lambda _, f, to=losses: to.append(f)
        )
    assert_allclose(scaled[1:], plain[1:], rtol=1e-3)
    unrelated = [random_spd(rng, 4, 1e11) for _ in range(4)]
    assert online.track(unrelated, family, hindsight=False).mean_loss < 2 * math.log(1e11)


def test_memory_is_constant_and_a_pickle_resumes(stream):
    tracker = online.Tracker()
    for H in stream[:12]:
        tracker.update(H)
    saved = pickle.dumps(tracker)
    resumed = pickle.loads(saved)
    assert [tracker.update(H) for H in stream] == [resumed.update(H) for H in stream]
    assert len(pickle.dumps(tracker)) < 1.1 * len(saved)


@pytest.mark.parametrize("learner", ["drift", "separation"])
def test_a_stream_may_fill_one_array_again_and_again(stream, learner):
    growing, buffer = stream[:6] * np.exp(2 * np.arange(6))[:, None, None], np.empty((4, 4))
    plain, refilled = (online.Tracker(loss="distance", learner=learner) for _ in range(2))
    for H in growing:
        buffer[:] = H
        assert refilled.update(buffer) == plain.update(H)


@pytest.mark.parametrize("form", [np.array, list])
def test_hindsight_is_the_same_in_chunks(stream, form, monkeypatch):
    whole = online.track(stream[:8], "diagonal", loss="distance", shift=0.1)
    monkeypatch.setattr("kappastar.online.tracking.reading.CHUNK_ENTRIES", 50)
    chunked = online.track(form(stream[:8]), "diagonal", loss="distance", shift=0.1)
    assert chunked.regret == pytest.approx(whole.regret)


@pytest.mark.parametrize("rounds", [0, 2, 11])
def test_a_bad_matrix_names_the_round_and_changes_nothing(stream, rounds):
    tracker = online.Tracker("diagonal", size=4)
    for H in stream[:rounds]:
        tracker.update(H)
    before = pickle.dumps(tracker)
    for bad, cause in [
        (np.full((4, 4), np.nan), "NaN"),
        (np.ma.masked_equal(np.eye(4), 0), "masked"),
        (np.eye(3), "size 3"),
        (np.ones(4), "a vector, not a matrix"),
        (np.ones((4, 4)), "singular.*--shift"),
        (np.diag([1, 1, 1, -1]), "indefinite"),
        (np.triu(np.ones((4, 4))), "not symmetric"),
    ]:
        with pytest.raises(InputError, match=f"round {rounds + 1}: .*{cause}"):
            tracker.update(bad)
    assert pickle.dumps(tracker) == before


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"loss": "kl"}, "no loss 'kl'"),
        ({"learner": "adam"}, "no learner 'adam'"),
        ({"radius": 0}, "above 0"),
        ({"radius": 1e6}, "at most 200"),
        ({"max_condition": 1}, "above 1"),
        ({"learner": "linear-oracle"}, "needs the horizon"),
        ({"family": "lowrank:1", "size": 4}, "no distances"),
        ({"size": 10**6}, "up to 2,000"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(InputError, match=cause):
        online.Tracker(**options)


def test_an_interrupt_keeps_the_rounds_so_far(stream):
    def interrupted():
        yield from stream[:3]
        raise KeyboardInterrupt

    with pytest.raises(Interrupted) as caught:
        online.track(interrupted())
    assert caught.value.result.to_dict() == online.track(iter(stream[:3])).to_dict()


def test_emg_needs_no_tuning(shared):
    report = online.track(shared / "learning" / "emg_covariances.npy", loss="distance")
    baselines = report.baselines
    assert (baselines["best_fixed"], baselines["previous"]) == pytest.approx((3.51, 1.42), abs=0.01)
    assert baselines["moving_average"] == pytest.approx(1.20, abs=0.01)
    assert report.mean_loss < 1.02 * min(
        baselines["moving_average"], baselines["arithmetic_average"]
    )


class TestTheCommand:
    @pytest.fixture
    def run(self, tmp_path, monkeypatch, capsys):
        monkeypatch.chdir(tmp_path)
        return lambda line: (main(["track", *line.split()]), *capsys.readouterr())

    def test_json_and_the_metrics_played(self, run, stream):
        np.save("s.npy", stream)
        status, out, _ = run("s.npy --loss distance --out G.npy --json")
        report = json.loads(out)
        assert status == 0
        assert report.keys() >= {"rounds", "mean_loss", "regret", "oracle_calls", "baselines"}
        losses = list(map(distance, np.load("G.npy"), stream))
        assert (report["rounds"], report["mean_loss"]) == pytest.approx((24, np.mean(losses)))

    def test_a_folder_is_read_in_natural_order(self, run, stream, tmp_path):
        np.save("s.npy", np.asfortranarray(stream[:11]).astype(">f8"))
        (tmp_path / "run").mkdir()
        (tmp_path / "run" / ".DS_Store").write_text("")
        for t, H in enumerate(stream[:11]):
            scipy.io.mmwrite(f"run/H{t}.mtx", scipy.sparse.coo_array(H))
        stack, folder = (
            json.loads(run(f"{s} --loss distance --json")[1]) for s in ("s.npy", "run")
        )
        assert folder["mean_loss"] == pytest.approx(stack["mean_loss"])
        assert folder["baselines"] == pytest.approx(stack["baselines"])

    @pytest.mark.parametrize("rounds", [0, 3])
    def test_an_interrupt_saves_the_metrics_so_far(
        self, run, stream, rounds, monkeypatch, tmp_path
    ):
        def interrupted(*_, **__):
            yield from stream[:rounds]
            raise KeyboardInterrupt

        monkeypatch.setattr("kappastar.online.tracking.report.read_stream", interrupted)
        np.save("s.npy", stream)
        status, out, err = run("s.npy --out G.npy --json")
        assert status == 130
        assert ("G.npy" in err) == (tmp_path / "G.npy").exists() == (rounds > 0)
        if rounds:
            assert json.loads(out)["rounds"] == rounds
            assert_allclose(np.load("G.npy"), played(iter(stream[:rounds]), "full")[1])

    def test_observations_in_each_form(self, run, rng, tmp_path):
        X = rng.standard_normal((12, 3))
        np.save("rows.npy", X)
        np.save("batches.npy", X[:, None])
        np.savetxt("rows.csv", X, delimiter=",", header="a,b,c", comments="")
        (tmp_path / "folder").mkdir()
        for t, x in enumerate(X):
            np.save(f"folder/{t}.npy", x[None])
        expected = online.track(X, loss="likelihood", hindsight=False).mean_loss
        for name in "rows.npy", "batches.npy", "rows.csv", "folder":
            report = json.loads(run(f"{name} --loss likelihood --json --no-hindsight")[1])
            assert report["mean_loss"] == pytest.approx(expected)
        assert "and ridge" in run("rows.npy --loss likelihood --out G.npy")[1]
        assert np.load("G.npy").shape == (12, 3, 3)
        assert "--loss likelihood" in run("rows.npy")[2]

    def test_an_ambiguous_order_is_refused(self, tmp_path):
        for time in ("0.25", "0.5"):
            np.save(tmp_path / f"t{time}.npy", np.eye(2))
        with pytest.raises(InputError, match="decimal"):
            read_stream(tmp_path)

    def test_a_singular_stream_needs_a_shift(self, run, stream, tmp_path):
        stream[2] = 1
        np.save("s.npy", stream[:4])
        status, out, err = run("s.npy --out G.npy")
        assert (status, out) == (2, "")
        assert "round 3" in err
        assert "--shift" in err
        assert [path.name for path in tmp_path.iterdir()] == ["s.npy"]
        assert "previous matrix" in run("s.npy --shift 0.1 --no-hindsight")[1]

    @pytest.mark.parametrize(
        ("array", "line", "cause"),
        [
            (np.eye(3), "s.npy", "shape (3, 3)"),
            (np.ones((2, 2, 5)), "s.npy", "Put time first"),
            (np.ones((0, 2, 2)), "s.npy", "no matrices"),
            (np.eye(2)[None] + 0j, "s.npy", "complex"),
            (np.eye(2)[None], "absent.npy", "No such file"),
            (np.eye(2)[None], "s.npy --out s.npy", "overwritten"),
            (np.eye(2)[None], "s.npy --out G.csv", "with .npy"),
            (np.eye(2)[None], "s.npy --family kron:2x3", "2"),
        ],
    )
    def test_bad_input(self, run, array, line, cause):
        np.save("s.npy", array)
        status, out, err = run(line)
        assert (status, out) == (2, "")
        assert cause in err


def test_a_spec_that_states_its_size_has_a_metric_before_the_first_matrix():
    assert np.array_equal(online.Tracker("kron:2x3").metric.toarray(), np.eye(6))
    assert online.Tracker("block:2").metric is None
