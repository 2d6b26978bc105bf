"""A command among signals, narrow encodings and doubtful tables."""

import io
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import kappastar as ks
from kappastar.results.spelling import spelt_out


@pytest.fixture
def years(kappastar, rng):
    X = rng.standard_normal((60, 3))
    np.savetxt("X.csv", X, delimiter=",", header="2019,2020,2021", comments="")
    return X


@pytest.mark.parametrize(
    "line",
    [
        "best X.csv --gram --family scalar",
        "reach X.csv --gram --family scalar --target 2",
        "compare X.csv --gram --family scalar",
        "compare X.csv --draws --family diagonal",
        "track X.csv --loss likelihood --family scalar --no-hindsight",
    ],
)
def test_every_command_says_what_it_read_and_takes_the_flags(kappastar, years, line):
    doubtful, settled = kappastar(f"{line} --json"), kappastar(f"{line} --json --header")
    remark, shape = doubtful.err.splitlines()
    assert remark.startswith("note: X.csv: its first row, line 1 (2019, 2020, 2021)")
    assert shape.startswith("Read X.csv as 61 × 3")
    assert settled.err.startswith("Read X.csv as 60 × 3")
    assert doubtful.json != settled.json
    assert kappastar(f"{line} --header").out.endswith(settled.err)


def test_a_proof_is_for_the_table_as_it_was_read(kappastar, years):
    found = kappastar("best X.csv --gram --family scalar --header --out p.npz --json").json
    assert found["lower"] <= np.linalg.cond(years) ** 2 <= found["upper"]
    assert kappastar("verify X.csv p.npz --header").status == 0
    assert kappastar("verify X.csv p.npz --no-header").status == 1


def test_a_collection_brings_its_workers_remarks_home(years):
    with ThreadPoolExecutor(1) as pool:
        with pytest.warns(UserWarning, match="X.csv: its first row"):
            ks.compare_files("X.csv", "scalar", gram=True, executor=pool)
        (outcome,) = ks.compare_files("X.csv", "scalar", gram=True, header=True, executor=pool)
    assert (outcome.shape, outcome.doubts) == ((60, 3), ())


def test_sigterm_is_ctrl_c(kappastar, monkeypatch):
    def terminated(metric):
        if next(rounds) == 3:
            assert signal.getsignal(signal.SIGTERM) is not signal.SIG_DFL
            signal.raise_signal(signal.SIGTERM)
        return metric.toarray()

    rounds = iter(range(9))
    monkeypatch.setattr("kappastar.cli.track._dense", terminated)
    np.save("stream.npy", [np.eye(2)] * 9)
    assert kappastar("track stream.npy --out G.npy").status == 130
    assert np.load("G.npy").shape == (3, 2, 2)
    assert {path.name for path in Path().iterdir()} == {"stream.npy", "G.npy"}
    assert signal.getsignal(signal.SIGTERM) is signal.SIG_DFL


def test_ctrl_c_waits_for_no_thread():
    script = """
import sys, threading, time
from kappastar import cli
def command(**_):
    threading.Thread(target=time.sleep, args=(600,)).start()
    print("so far", end="")
    raise KeyboardInterrupt
cli._application = lambda: command
sys.exit(cli.main())
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=300)
    assert (done.returncode, done.stdout) == (130, b"so far")


@pytest.mark.parametrize(
    ("encoding", "spelt"),
    [
        ("utf-8", "κ(G⁻¹H) ≤ 2 for AᵀA − λ₁, 3 × 3"),
        ("cp1252", "kappa(G^-1 H) <= 2 for A^T A - lambda1, 3 × 3"),
        ("ascii", "kappa(G^-1 H) <= 2 for A^T A - lambda1, 3 x 3"),
    ],
)
def test_symbols_are_spelt_out_where_they_must_be(monkeypatch, encoding, spelt):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding=encoding))
    assert spelt_out("κ(G⁻¹H) ≤ 2 for AᵀA − λ₁, 3 × 3") == spelt


@pytest.mark.parametrize("encoding", ["cp1252", "ascii"])
def test_every_result_can_be_printed(monkeypatch, rng, encoding):
    H, X = np.array([[4.0, 1], [1, 3]]), rng.standard_normal((200, 2))
    best, comparison = ks.best(H, "diagonal"), ks.compare(H, "diagonal")
    draws = ks.compare_draws(X, "diagonal")
    results = [best, best.certificate, best.metric, ks.verify(H, best.certificate), ks.condition(H)]
    results += [comparison, *comparison, draws, *draws, ks.reach(H, "diagonal", 2)]
    results += [ks.online.track([H, 2 * H], hindsight=False)]
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding=encoding))
    for result in results:
        print(result, repr(result), flush=True)
    printed = sys.stdout.buffer.getvalue()
    assert b"kappa" in printed
    assert b"\\u" not in printed


@pytest.mark.parametrize(
    ("dtype", "repeated", "kappa"),
    [("int8", [100, 100, 100], 300), ("float32", [2**24, 1, 1], 2**24 + 2)],
)
def test_repeated_entries_in_a_file_are_added_in_float64(kappastar, dtype, repeated, kappa):
    places = [1, 0, 0, 0]
    sp.save_npz("H.npz", sp.coo_array((np.array([1, *repeated], dtype), (places, places))))
    found = kappastar("best H.npz --family scalar --json").json
    assert kappa - 1 < found["lower"] <= kappa <= found["upper"] < kappa * (1 + 1e-6)


def test_a_lone_null_vector(kappastar):
    np.save("H.npy", 4 * np.eye(4) - 1)
    np.save("N.npy", np.ones(4))
    found = kappastar("best H.npy --family scalar --nullspace N.npy --json").json
    assert (found["nullity"], found["upper"]) == (1, pytest.approx(1))


@pytest.mark.parametrize("line", ["best --out", "reach --target 2 --out", "compare --report"])
def test_the_file_of_a_null_space_is_no_output(kappastar, line):
    np.save("H.npy", 4 * np.eye(4) - 1)
    np.savez("N.npz", basis=np.ones((4, 1)))
    outcome = kappastar(f"{line} N.npz H.npy --family scalar --nullspace N.npz")
    assert outcome.status == 2
    assert "named twice" in outcome.err
