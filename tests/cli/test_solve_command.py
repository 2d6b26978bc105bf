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


@pytest.mark.parametrize(
    ("arrays", "b"),
    [
        ({"F": H @ X}, X),
        ({"f": H @ X[:, 0], "mesh": np.ones((9, 3))}, X[:, 0]),
        ({"F": H @ X, "free": np.arange(50)}, "'free' (1 × 50), 'F' (50 × 2)"),
        ({"n": 50}, "no right-hand side"),
    ],
)
def test_nothing_else_in_the_matrixs_file_is_taken_for_b(kappastar, arrays, b):
    scipy.io.savemat("all.mat", {"K": H} | arrays)
    outcome = kappastar("solve all.mat --key K --rhs all.mat --out x.npy")
    if isinstance(b, str):
        assert b in outcome.err
    else:
        np.testing.assert_allclose(np.load("x.npy"), b, atol=1e-7)


def test_evenly_spaced_loads_and_solutions_are_no_labels(kappastar):
    ramps = np.outer(np.linspace(1, 2, 50), [1, 2, 3])
    np.savetxt("steps.csv", H @ ramps, delimiter=",")
    assert kappastar("solve H.mtx --rhs steps.csv --out x.csv --certificate x.npz").status == 0
    np.testing.assert_allclose(np.loadtxt("x.csv", delimiter=","), ramps)
    assert kappastar("verify H.mtx x.npz --rhs steps.csv --solution x.csv").status == 0
    assert "is a certificate" in kappastar("solve H.mtx --rhs steps.csv --start x.npz").err


def test_a_b_that_float64_cannot_hold_is_refused(kappastar):
    np.save("b.npy", np.full(50, 2**60 + 1))
    assert "float64 cannot hold" in kappastar("solve H.mtx --rhs b.npy --prove").err


def test_a_null_vector_may_be_a_row_but_takes_no_key(kappastar):
    np.save("L.npy", [[1, -1], [-1, 1]])
    np.save("b.npy", [2, -2])
    scipy.io.savemat("z.mat", {"z": np.ones(2)})
    assert kappastar("solve L.npy --rhs b.npy --nullspace z.mat --out x.npy").status == 0
    np.testing.assert_allclose(np.load("x.npy"), [1, -1])
    np.savez("z.npz", z=np.ones(2), y=np.ones(2))
    assert "Save the right one in" in kappastar("solve L.npy --rhs b.npy --nullspace z.npz").err


def test_the_nodes_of_a_regular_grid_are_no_labels():
    np.savetxt("grid.txt", np.mgrid[:5, 1:6].T.reshape(25, 2), "%d")
    assert (
        main(["solve", "H.mtx", "--rhs", "b.txt", "--coordinates", "grid.txt", "--out", "x.npy"])
        == 0
    )
    np.testing.assert_allclose(np.load("x.npy"), X[:, 0], atol=1e-7)
