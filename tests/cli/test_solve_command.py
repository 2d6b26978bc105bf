import json
from pathlib import Path

import numpy as np
import pytest
import scipy.io

import kappastar as ks
from kappastar.cli import main

H = ks.io.gallery.fibre_sheet(5)
X = np.random.default_rng(0).standard_normal((50, 2))


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scipy.io.mmwrite("H.mtx", H, precision=17)
    np.savetxt("b.txt", H @ X[:, 0])
    np.savetxt("B.csv", H @ X, delimiter=",", header="wind,snow", comments="")
    np.savetxt("nodes.txt", np.random.default_rng(1).random((25, 2)))


@pytest.mark.parametrize("out", ["x.npy", "x.mtx", "x.CSV", "x.txt"])
def test_x_is_written_to_every_digit(out, capsys):
    assert main(f"solve H.mtx --rhs b.txt --out {out} --coordinates nodes.txt --json".split()) == 0
    assert json.loads(capsys.readouterr().out)["converged"]
    np.testing.assert_allclose(ks.io.read_vector(out), X[:, 0], atol=1e-11)
    assert main(["solve", "H.mtx", "--rhs", "B.csv", "--out", out]) == 0
    np.testing.assert_allclose(ks.io.read_matrix(out, gram=True), X, atol=1e-11)


def test_an_x_that_did_not_converge_is_not_written(capsys):
    Path("x.txt").write_text("earlier")
    assert main(["solve", "H.mtx", "--rhs", "b.txt", "--out", "x.txt", "--time-limit", "0"]) == 4
    assert "time limit" in capsys.readouterr().err
    assert Path("x.txt").read_text() == "earlier"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--rhs b.txt --out b.txt", "named twice"),
        ("--rhs b.txt --out x.xlsx", "end the name in"),
        ("--rhs nodes.txt", "Give 50 numbers"),
        ("--rhs b.txt --coordinates B.csv", "2 or 3 coordinates for each node"),
    ],
)
def test_bad_files_are_named(words, message, capsys):
    assert main(["solve", "H.mtx", *words.split()]) == 2
    assert message in capsys.readouterr().err


def test_the_nodes_of_a_regular_grid_are_no_labels():
    np.savetxt("grid.txt", np.mgrid[:5, :5].T.reshape(25, 2) / 4)
    assert (
        main(["solve", "H.mtx", "--rhs", "b.txt", "--coordinates", "grid.txt", "--out", "x.npy"])
        == 0
    )
    np.testing.assert_allclose(np.load("x.npy"), X[:, 0], atol=1e-7)
