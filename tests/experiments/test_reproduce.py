import csv
import json
from concurrent.futures import BrokenExecutor, Executor, Future

import numpy as np
import pytest

from kappastar import InputError
from kappastar.cli import main
from kappastar.experiments import STUDIES, reproduce

SMALL = """
seeds = [3, 4]
sanity = { grid_step = 0.01, targets = [1.2, 4] }
block-phases = { coupling = [0, 0.5], targets = [2, 4] }
kronecker-width = { mismatch = [0, 2] }
kronecker-candidate = { rows = 2, columns = 2, distortion = [1.5, 90] }
lowrank-width = { size = 8 }
online-regret = { guarantee = "two-point", horizon = [20, 40], anchors = 2 }
online-counterexamples = { points = 5 }
kronecker-projection = { rows = 2, columns = 3, distortion = 30 }
"""


@pytest.fixture
def config(tmp_path):
    path = tmp_path / "small.toml"
    path.write_text(SMALL)
    return path


@pytest.fixture
def run(tmp_path, config):
    return lambda name, plots=True: reproduce(tmp_path / "out", name, config=config, plots=plots)[0]


def test_sanity_and_the_files_of_a_study(run):
    outcome = run("sanity")
    table, record, plot = outcome.files
    assert outcome.summary["finite 2 × 2 distances"] == 2
    assert outcome.summary["largest error, 2 × 2 formula"] <= 0.01 / 2**0.5
    assert outcome.summary["largest error, block sandwich"] < 1e-14
    assert outcome.summary["largest error, double centring"] < 1e-14
    rows = list(csv.DictReader(table.read_text(encoding="utf-8").splitlines()))
    assert [float(row["error"]) for row in rows] == outcome.table["error"].tolist()
    stored = json.loads(record.read_text(encoding="utf-8"))
    assert (stored["seeds"], stored["settings"]["grid_step"]) == ([3, 4], 0.01)
    assert stored["versions"]["numpy"] == np.__version__
    assert plot.read_bytes().startswith(b"\x89PNG")


def test_diagonal_gap(run):
    table = run("diagonal-gap").table
    assert table.where(coupling=0)["gap"] == pytest.approx(1)
    assert (table["gap"] > 1 - 1e-12).all()
    threshold = (1 + table["coupling"]) / (1 - table["coupling"])
    assert (np.isinf(table["gap"]) == (table["target"] < threshold)).all()


def test_block_phases(run):
    table = run("block-phases").table
    assert table["witness"].tolist() == ["primal"] * 4 + ["dual", "primal"] * 2


def test_kronecker_width(run):
    table = run("kronecker-width").table
    assert table["residual_norm"] == pytest.approx(table["mismatch"])
    widths = [table[name] for name in ("lower_bound", "least_width", "centred_width")]
    assert (np.diff(widths, axis=0) > -1e-12).all()


def test_kronecker_candidate(run):
    table = run("kronecker-candidate").table
    assert table["candidate_condition"] == pytest.approx(table["distortion"])
    assert table["verdict"].tolist() == ["reachable"] * 2 + ["unreachable"] * 2
    assert not table["identity_passes"].any()
    assert (table["full_distance"] <= table["distance_upper"]).all()
    assert (table["distance_lower"] <= table["candidate_bound"]).all()


def test_lowrank_width(run):
    table = run("lowrank-width").table.where(seed=3)
    assert (np.diff(table["width"]) <= 0).all()
    assert (table["width"][-1], table["gap"][-1]) == (0, 1)


def test_kronecker_projection(run):
    table = run("kronecker-projection").table
    assert (table["projection_condition"] > table["threshold_upper"]).all()
    assert (table["projection_distance"] < table["optimum_distance"]).all()


def test_the_online_studies_are_drawn_and_only_the_random_one_has_seeds(run):
    regret, examples = run("online-regret"), run("online-counterexamples")
    assert regret.table["seed"].tolist() == [3, 4] * 4
    assert regret.summary["largest regret over its bound"] < 1
    assert len(examples.table) == 4 * 5
    assert all(
        outcome.files[2].read_bytes().startswith(b"\x89PNG") for outcome in (regret, examples)
    )


def test_local_processes_give_the_same_table(run, config, tmp_path, capsys):
    expected = run("kronecker-width", plots=False).files[0].read_bytes()
    options = ["--out", str(tmp_path / "pool"), "--config", str(config), "--no-plots", "--json"]
    assert main(["reproduce", "kronecker-width", *options, "--workers", "1"]) == 0
    (study,) = json.loads(capsys.readouterr().out)["studies"]
    assert len(study["files"]) == 2
    assert (tmp_path / "pool" / "kronecker-width.csv").read_bytes() == expected


def test_a_dask_cluster_gives_the_same_table(run, config, tmp_path):
    distributed = pytest.importorskip("distributed")
    expected = run("kronecker-width", plots=False).files[0].read_bytes()
    options = ["--out", str(tmp_path / "dask"), "--config", str(config), "--no-plots"]
    with distributed.LocalCluster(
        n_workers=1,
        processes=False,
        host="127.0.0.1",
        protocol="tcp",
        dashboard_address="127.0.0.1:0",
    ) as cluster:
        address = cluster.scheduler_address
        assert main(["reproduce", "kronecker-width", *options, "--scheduler", address]) == 0
        assert cluster.workers[0].state.executed_count == 4
    assert (tmp_path / "dask" / "kronecker-width.csv").read_bytes() == expected


def test_the_printed_settings_are_a_valid_configuration(run, config, capsys):
    assert main(["reproduce", "--show-config"]) == 0
    config.write_text(capsys.readouterr().out, encoding="utf-8-sig")
    assert len(run("diagonal-gap", plots=False).table) == 100
    assert main(["reproduce", "--list"]) == 0
    assert "kronecker-projection" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("sanity-check", "", "Choose from: sanity"),
        ("sanity", "seeds = [", "not valid TOML"),
        ("sanity", "seed = 1", "not a setting"),
        ("sanity", "seeds = []", "empty"),
        ("sanity", "seeds = [-1]", "at least 0"),
        ("sanity", "sanity.size = 2.5", "whole number"),
        ("sanity", "sanity.targets = [0.5]", "at least 1"),
        ("sanity", "sanity.grid_step = 1e-14", "GB of memory"),
        ("block-phases", "block-phases.coupling = 1", "below 1"),
        ("block-phases", "block-phases.first_size = 1000000", "GB of memory"),
        ("kronecker-width", "kronecker-width.rows = 10000000000", "GB of memory"),
        ("kronecker-candidate", "kronecker-candidate.rows = 1000000", "GB of memory"),
        ("lowrank-width", "lowrank-width.spread = 1e4", "do not work"),
        ("kronecker-projection", 'kronecker-projection.spectrum = "flat"', "spread"),
        ("block-phases", "block-phases.condition = 1e300", "Lower its condition"),
        ("kronecker-candidate", "kronecker-candidate.condition = 1e12", "Lower its condition"),
        ("online-counterexamples", "online-counterexamples.points = 1000000000000", "of memory"),
        ("online-regret", "online-regret.horizon = 1000000000000", "of memory"),
        ("online-regret", "online-regret.anchors = 1000000000000", "of memory"),
    ],
)
def test_bad_settings_are_refused(run, config, name, text, message):
    config.write_text(text)
    with pytest.raises(InputError, match=message):
        run(name)


def test_a_bad_folder_is_refused(config, capsys):
    assert main(["reproduce", "sanity"]) == 2
    assert main(["reproduce", "sanity", "--out", str(config)]) == 2
    assert "cannot make the folder" in capsys.readouterr().err


@pytest.mark.parametrize(("kind", "mark"), [("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_plots_as_vector_graphics(tmp_path, kind, mark):
    (outcome,) = reproduce(tmp_path, "diagonal-gap", plot_format=kind)
    assert outcome.files[2].name == f"diagonal-gap.{kind}"
    assert outcome.files[2].read_bytes().startswith(mark)
    with pytest.raises(InputError, match="png, svg, pdf"):
        reproduce(tmp_path, "diagonal-gap", plot_format="csv")


def test_what_the_plots_show(run):
    def panels(name):
        figure = pytest.importorskip("matplotlib.figure").Figure()
        STUDIES[name].steps.draw(figure, run(name, plots=False).table)
        return figure.axes

    formula_errors = panels("sanity")[1].lines[0].get_xdata()
    assert len(formula_errors) == 2  # the other two targets are out of reach
    assert min(formula_errors) > 1e-6

    left, right = panels("kronecker-candidate")
    shared = {line.get_color() for line in left.lines} & {line.get_color() for line in right.lines}
    for line in *left.lines, *right.lines:
        assert (line.get_color() in shared) == ("the candidate" in line.get_label())
    assert "range over the seeds" in left.get_legend().get_texts()[-1].get_text()

    edges = panels("diagonal-gap")[0].collections[0].get_coordinates()[:, 0, 1]
    targets = np.unique(run("diagonal-gap", plots=False).table["target"])
    assert ((edges[:-1] < targets) & (targets < edges[1:])).all()


def test_a_killed_worker_is_one_message(tmp_path):
    class Killing(Executor):
        def submit(self, *_):
            future = Future()
            future.set_exception(BrokenExecutor())
            return future

    with pytest.raises(InputError, match="sanity was not finished: its worker died"):
        reproduce(tmp_path, "sanity", executor=Killing(), plots=False)
